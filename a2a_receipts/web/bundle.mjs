// Evidence bundles: all of one is accepted, or none. docs/ledger-format.md numbers the steps.
import { JsonNumber, Malformed, isNumber, isObject, isString } from "./json.mjs";
import { isConsistent, isIncluded, leafOf } from "./merkle.mjs";
import { checkReceipt, claimsOf, isHash } from "./receipt.mjs";
import { Stop, Verdict } from "./verdict.mjs";

export const BUNDLE_VERSIONS = new Map([
  ["a2a-receipts/bundle", 1],
  ["a2a-receipts/evidence", 2],
]);
const MAX_BUNDLE_ITEMS = 100_000;
const BUNDLE_MEMBERS = "format version task_id checkpoint entries upstream consistency did_documents".split(" ");
const BUNDLE_CHECKS = [
  "The bundle is well formed",
  "Its checkpoint has the form of one",
  "Each entry fits that checkpoint's root",
  "Each receipt is for the task, or is cited by one that is",
  "The log grew from the checkpoints that you hold",
  "The checkpoint and every receipt are VALID",
];

const hasExactly = (value, names) =>
  isObject(value) && Object.keys(value).length === names.length && names.every((name) => name in value);
const isCount = (number) =>
  number instanceof JsonNumber && Number.isInteger(number.value) && number.value >= 0 && number.value <= 2 ** 53;
const isListOf = (list, test) => Array.isArray(list) && list.every(test);
const identityOf = (issuer, contentId) => JSON.stringify([issuer, contentId]);
const holdsButForRevocation = (verdict) => verdict.result === "VALID" || verdict.reason === "KEY_REVOKED";
const wasGenuine = (verdict) =>
  holdsButForRevocation(verdict) && verdict.refusals.every(({ code }) => code === "KEY_EXPIRED");

function demandBundleShape(bundle) {
  const isReceipt = (each) => isObject(each) && isString(each.issuer) && isString(each.content_id);
  const isEntry = (each) =>
    hasExactly(each, ["receipt", "position", "path"]) && isReceipt(each.receipt) && isCount(each.position);
  const isProof = (each) => hasExactly(each, ["old_size", "path"]) && isCount(each.old_size);
  const fits =
    hasExactly(bundle, BUNDLE_MEMBERS) &&
    isNumber(bundle.version, BUNDLE_VERSIONS.get(bundle.format)) &&
    isString(bundle.task_id) &&
    isListOf(bundle.entries, (each) => isEntry(each) && isListOf(each.path, isHash)) &&
    isListOf(bundle.consistency, (each) => isProof(each) && isListOf(each.path, isHash)) &&
    isListOf(bundle.upstream, isReceipt) &&
    isObject(bundle.did_documents);
  if (!fits) throw new Malformed("this is not an evidence bundle");
  if (bundle.entries.length + bundle.upstream.length + bundle.consistency.length > MAX_BUNDLE_ITEMS) {
    throw new Malformed(`the bundle has more than ${MAX_BUNDLE_ITEMS} receipts and proofs`);
  }
  if (!bundle.entries.some(({ receipt }) => receipt.task_id === bundle.task_id)) {
    throw new Malformed("the bundle has no receipt for its task");
  }
}

function treeHead(receipt) {
  const [claim] = claimsOf(receipt, "ledger.checkpoint");
  const fits =
    claim &&
    receipt.claims.length === 1 &&
    isNumber(claim.version, 1) &&
    isString(claim.log_id) &&
    /^[0-9a-f]{32}$/.test(claim.log_id) &&
    receipt.task_id === `ledger:${claim.log_id}` &&
    isCount(claim.size) &&
    isHash(claim.root);
  if (!fits) throw new Malformed("a checkpoint does not have the form of one");
  return { issuer: receipt.issuer, log: claim.log_id, size: BigInt(claim.size.value), root: claim.root };
}

/** The rows of the tree, depth first: `{depth, index, issuer, content_id, repeated}`, with no index if absent. */
function citationTree(receipts, isRoot) {
  const indexes = new Map(receipts.map((each, index) => [identityOf(each.issuer, each.content_id), index]));
  if (indexes.size < receipts.length) throw new Malformed("a receipt is in the bundle twice");
  const [rows, seen] = [[], new Set()];
  const waiting = receipts
    .filter(isRoot)
    .map(({ issuer, content_id }) => ({ depth: 0, issuer, content_id }))
    .reverse();
  while (waiting.length) {
    const row = waiting.pop();
    const index = indexes.get(identityOf(row.issuer, row.content_id)) ?? null;
    rows.push({ ...row, index, repeated: seen.has(index) });
    if (index === null || seen.has(index)) continue;
    seen.add(index);
    for (const claim of claimsOf(receipts[index], "a2a.upstream").reverse()) {
      const [issuer, content_id] = [claim.detail, claim.evidence_sha256].map((each) => (isString(each) ? each : null));
      waiting.push({ depth: row.depth + 1, issuer, content_id });
    }
  }
  if (seen.size < receipts.length) throw new Malformed("a receipt is neither for the task nor cited");
  return rows;
}

async function compareHeld(checkpoints, bundle, head, trust) {
  const held = { size: 0n };
  for (const checkpoint of checkpoints) {
    const old = treeHead(checkpoint);
    const path = bundle.consistency.find(({ old_size }) => BigInt(old_size.value) === old.size)?.path ?? [];
    if (old.issuer !== head.issuer || old.log !== head.log) {
      throw new Malformed("a checkpoint that you hold is of another log");
    }
    if (!(await isConsistent(old, path, head))) {
      throw new Malformed("nothing proves that the log grew from a checkpoint that you hold");
    }
    const verdict = await checkReceipt(() => checkpoint, trust);
    if (!holdsButForRevocation(verdict)) {
      const stop = new Stop(verdict.reason, `a checkpoint that you hold: ${verdict.detail}`, verdict.result);
      if (verdict.result === "INVALID") throw stop;
      held.doubt = stop;
      continue;
    }
    if (verdict.receipt.signature.kid.split("#")[0] !== head.issuer) {
      throw new Malformed("a checkpoint that you hold is not signed by the log's issuer");
    }
    if (old.size > held.size) held.size = old.size;
  }
  return held;
}

/** A verdict on the whole, with `parts`: the verdicts on the entries, the upstream receipts and the checkpoint. */
export async function checkBundle(read, auditors) {
  const whole = Object.assign(new Verdict(BUNDLE_CHECKS), { parts: [], tree: [], unresolved: [] });
  await whole.run("KEY_RESOLVED", async (pass) => {
    const bundle = read();
    demandBundleShape(bundle);
    pass();
    const trust = { ...auditors, bundled: auditors.trustBundleDocuments ? bundle.did_documents : undefined };
    const head = treeHead(bundle.checkpoint);
    pass();
    for (const { receipt, position, path } of bundle.entries) {
      const isOutcome = receipt.issuer === head.issuer && claimsOf(receipt, "a2a.outcome").length === 1;
      if (!isOutcome || !(await isIncluded(await leafOf(receipt), BigInt(position.value), path, head))) {
        throw new Malformed(`the entry at position ${position.text} is not proved to be in the log`);
      }
    }
    pass();
    const receipts = [...bundle.entries.map(({ receipt }) => receipt), ...bundle.upstream];
    whole.tree = citationTree(
      receipts,
      (each, index) => index < bundle.entries.length && each.task_id === bundle.task_id,
    );
    pass();
    for (const [index, receipt] of [...receipts, bundle.checkpoint].entries()) {
      const part = index < bundle.entries.length ? "entry" : index < receipts.length ? "upstream" : "checkpoint";
      whole.parts.push(Object.assign(await checkReceipt(() => receipt, trust), { part }));
    }
    whole.unresolved = [...new Set(whole.parts.flatMap((part) => part.unresolved))];
    whole.not_checked = [
      ...new Set(whole.parts.flatMap((part) => part.not_checked)),
      "the task's content, which no bundle holds",
      "whether the log holds other receipts for this task",
    ];
    if (!trust.checkpoints.length)
      whole.not_checked.push("whether the log was rewritten: that takes a checkpoint that you hold");
    if (whole.tree.some(({ index }) => index === null))
      whole.not_checked.push("the cited receipts that the bundle lacks");
    if (whole.parts.some((part) => part.key_source === "the bundle's own documents")) {
      whole.not_checked.push("whether the bundle's DID documents are genuine: its maker could have written them");
    }
    const held = await compareHeld(trust.checkpoints, bundle, head, trust);
    const invalid = whole.parts.find(({ result }) => result === "INVALID");
    if (held.doubt && !invalid) throw held.doubt;
    pass(held.doubt ? "unknown" : trust.checkpoints.length ? "passed" : "skipped");
    bundle.entries.forEach(({ position }, index) => {
      const part = whole.parts[index];
      part.in_held_checkpoint = position.value < held.size && wasGenuine(part);
    });
    const worst = invalid ?? whole.parts.find(({ result }) => result !== "VALID");
    if (worst) throw new Stop(worst.reason, `${worst.part}: ${worst.detail}`, worst.result);
    pass();
    const refusals = whole.parts.flatMap((part) =>
      part.refusals.map(({ code, detail }) => [code, `${part.part}: ${detail}`]),
    );
    whole.demand("Each issuer is the signer, and meets your policy", refusals);
    return "the proofs hold, and every signing key is its issuer's";
  });
  for (const part of whole.parts) {
    if (part.accepted && !whole.accepted)
      part.refuse("BUNDLE_NOT_ACCEPTED", "another part of the bundle does not hold");
  }
  return whole;
}
