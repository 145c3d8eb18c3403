// What an evidence file holds of its issuer's log. A proof that fails throws Malformed.
import { JsonNumber, Malformed, hasExactly, isListOf, isNumber, isString } from "./json.mjs";
import { isConsistent, isIncluded, leafOf } from "./merkle.mjs";
import { insist } from "./parts.mjs";
import { checkReceipt, claimsOf, isHash } from "./receipt.mjs";
import { moment } from "./time.mjs";
import { advising } from "./verdict.mjs";

const isCount = (number) =>
  number instanceof JsonNumber && Number.isInteger(number.value) && number.value >= 0 && number.value <= 2 ** 53;
const isProof = (proof, count, ...more) =>
  hasExactly(proof, ["path", count, ...more]) && isCount(proof[count]) && isListOf(proof.path, isHash);

export const hasLogShape = ({ entries, consistency }) =>
  entries.every((each) => isProof(each, "position", "receipt")) &&
  consistency.every((each) => isProof(each, "old_size"));

/** The issuer publishes this key, even if revoked or expired, and the policy has nothing against the receipt. */
export const wasGenuine = ({ result, reason, refusals }) =>
  (result === "VALID" || reason === "KEY_REVOKED") && refusals.every(({ code }) => code === "KEY_EXPIRED");

export function treeHead(receipt) {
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
  return { issuer: receipt.issuer, log: claim.log_id, size: BigInt(claim.size.value), root: claim.root, date: receipt.issued_at };
}

export async function demandInclusion(entries, head) {
  for (const { receipt, position, path } of entries) {
    const isOutcome = receipt.issuer === head.issuer && claimsOf(receipt, "a2a.outcome").length === 1;
    const isProved = isOutcome && (await isIncluded(await leafOf(receipt), BigInt(position.value), path, head));
    insist(isProved, `the entry at position ${position.text} is not proved to be in the log`);
  }
}

/** The `size` of the largest checkpoint that the auditor holds, and the verdicts on those that have no weight. */
export async function compareHeld(consistency, head, trust) {
  const held = { size: 0n, doubted: [] };
  let obstacle; // it waits, so as not to hide a proof that fails
  for (const checkpoint of trust.checkpoints) {
    const old = treeHead(checkpoint);
    const path = consistency.find(({ old_size }) => BigInt(old_size.value) === old.size)?.path;
    if (old.issuer !== head.issuer || old.log !== head.log) {
      obstacle = advising("OTHER_LOG", new Malformed("a checkpoint that you hold is of another log"));
      continue;
    }
    if (!(await isConsistent(old, path ?? [], head))) {
      if (old.size > head.size && moment(head.date) > moment(old.date)) {
        throw advising("OTHER_HISTORY", new Malformed("the bundle's checkpoint is later than yours, but counts fewer entries"));
      }
      if (old.size === head.size || !old.size || (path && old.size < head.size)) {
        throw advising("OTHER_HISTORY", new Malformed("the bundle's log does not grow from a checkpoint that you hold"));
      }
      const unproved = new Malformed("nothing proves that the log grew from a checkpoint that you hold");
      obstacle ??= advising(old.size < head.size ? "NEEDS_PROOF" : "OLDER_BUNDLE", unproved);
      continue;
    }
    const verdict = await checkReceipt(() => checkpoint, { ...trust, maxAge: null }); // it is meant to be old
    const signer = verdict.receipt?.signature.kid.split("#")[0] ?? head.issuer;
    insist(signer === head.issuer, "a checkpoint that you hold is not signed by the log's issuer");
    if (!wasGenuine(verdict)) held.doubted.push(verdict);
    else if (old.size > held.size) held.size = old.size;
  }
  if (obstacle) throw obstacle;
  return held;
}
