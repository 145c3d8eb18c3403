// The module's public face; see docs/reference/files.md. Input is JSON text, as a string or bytes. It uses no network.
import { verifyFile } from "./anyfile.mjs";
import { checkEvidence } from "./evidence.mjs";
import { isEvidence } from "./file.mjs";
import { MAX_INPUT_BYTES, Malformed, isObject, parseJson } from "./json.mjs";
import { insist } from "./parts.mjs";
import { MAX_RECEIPT_TEXT, NO_TASK, checkReceipt } from "./receipt.mjs";
import { signsOfTraffic } from "./saved.mjs";
import { checkSeal } from "./seal.mjs";
import { isSeal, sortInput, taskListIn } from "./sorting.mjs";
import { checkTask } from "./task.mjs";
import { UsageError, outsideBundle, readTrust } from "./trust.mjs";

const reader =
  (text, maxBytes = MAX_INPUT_BYTES) =>
  () =>
    parseJson(text, maxBytes);

async function verifyReceipt(text, options) {
  const trust = readTrust(options);
  const verdict = await checkReceipt(reader(text, MAX_RECEIPT_TEXT), trust);
  verdict.not_checked.push(NO_TASK);
  return outsideBundle(verdict, trust);
}

async function verifyTask(text, options) {
  const trust = readTrust(options);
  const read = () => {
    const saved = reader(text)();
    insist(!(isObject(saved) && taskListIn(saved)), "this is a list of tasks; give one task");
    return saved;
  };
  return outsideBundle(await checkTask(read, trust), trust);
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
    return isSeal(value) ? "seal" : signsOfTraffic(value).length ? "task" : "receipt";
  } catch (error) {
    if (error instanceof Malformed) return "receipt";
    throw error;
  }
}

/** What a file is and where it belongs, and its `text` without any HTTP headers. */
function sortFile(input) {
  const { role, what, form = null, advice = null, dids = [], body, asOneText } = sortInput(input);
  return { role, form, what, advice, dids, text: asOneText ?? body?.text ?? null };
}

export { UsageError, kindOf, sortFile, verifyBundle, verifyFile, verifyReceipt, verifySeal, verifyTask };
