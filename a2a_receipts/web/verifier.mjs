// The module's public face; see docs/auditors.md. Input is JSON text, as a string or bytes. It uses no network.
import { checkEvidence } from "./evidence.mjs";
import { isEvidence } from "./file.mjs";
import { MAX_INPUT_BYTES, Malformed, isObject, parseJson } from "./json.mjs";
import { MAX_RECEIPT_TEXT, NO_TASK, checkReceipt } from "./receipt.mjs";
import { signsOfTraffic } from "./saved.mjs";
import { checkSeal } from "./seal.mjs";
import { checkTask } from "./task.mjs";
import { UsageError, readTrust } from "./trust.mjs";

const reader =
  (text, maxBytes = MAX_INPUT_BYTES) =>
  () =>
    parseJson(text, maxBytes);

/** A checkpoint that could not be compared must not seem to have passed. */
function outsideBundle(verdict, trust) {
  if (verdict.result === "VALID" && trust.checkpoints.length) {
    verdict.demand("It is in the log of the checkpoints that you hold", [
      ["NOT_IN_BUNDLE", "only a bundle has proofs"],
    ]);
  }
  return verdict;
}

async function verifyReceipt(text, options) {
  const trust = readTrust(options);
  const verdict = await checkReceipt(reader(text, MAX_RECEIPT_TEXT), trust);
  verdict.not_checked.push(NO_TASK);
  return outsideBundle(verdict, trust);
}

async function verifyTask(text, options) {
  const trust = readTrust(options);
  return outsideBundle(await checkTask(reader(text), trust), trust);
}

const verifyBundle = async (text, options) => checkEvidence(reader(text), readTrust(options));

async function verifySeal(seal, action, options) {
  const trust = readTrust(options);
  return outsideBundle(await checkSeal(seal, action, trust), trust);
}

/**
 * "bundle", "task", "seal" or "receipt". Every evidence file is a "bundle", and what any reader could take for a task
 * or message is a "task".
 */
function kindOf(text) {
  try {
    const value = reader(text)();
    if (!isObject(value)) return "receipt";
    if (isEvidence(value)) return "bundle";
    const carried = value.metadata?.["signed-receipts/v1"] ?? value.metadata?.["signed-receipts/v1/reply"];
    if ("signature_ed25519" in value && !("signature" in value) && !carried) return "seal";
    if (signsOfTraffic(value).length) return "task";
    return "content_hash" in value && !("signature" in value) ? "seal" : "receipt";
  } catch (error) {
    if (error instanceof Malformed) return "receipt";
    throw error;
  }
}

export { UsageError, kindOf, verifyBundle, verifyReceipt, verifySeal, verifyTask };
