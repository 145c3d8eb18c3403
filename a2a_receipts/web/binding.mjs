// Whether a VALID receipt is for exactly the reply that a view shows. A problem is a refusal's code and its cause.
import { isString } from "./json.mjs";
import { checkReceipt, claimsOf } from "./receipt.mjs";

export const STATEMENTS = { task: "a2a.outcome", message: "a2a.message", pause: "a2a.pause", progress: "a2a.progress" };
export const DIFFERS = {
  messages: "what the agent said, or the form of its events, is not what was signed",
  details: "an artifact's name or description, or a large integer, is not what was signed",
};

export const mismatch = (why) => ["OUTCOME_MISMATCH", why];
export const hasRules = (receipt) => claimsOf(receipt, "a2a.rules").length > 0;
export const evidenceIn = (receipt, type) =>
  claimsOf(receipt, type).map(({ evidence_sha256: evidence }) => (isString(evidence) ? evidence : ""));
const furtherDigests = (receipt) => ({
  messages: evidenceIn(receipt, "a2a.messages").at(-1),
  details: evidenceIn(receipt, "a2a.details").at(-1),
});

async function statementProblem(receipt, view) {
  const claims = Object.values(STATEMENTS).flatMap((type) => claimsOf(receipt, type));
  if (claims.length !== 1 || claims[0].type !== STATEMENTS[view.kind]) {
    return mismatch(`the receipt does not have exactly one ${STATEMENTS[view.kind]} claim`);
  }
  const { detail, evidence } = await view.statement();
  if (claims[0].detail === detail && claims[0].evidence_sha256 === evidence) return null;
  return mismatch(
    view.kind === "task" ? "the task's artifacts or status are not those that were signed" : DIFFERS.messages,
  );
}

/** The verdict on the supplement, or null if it is for another receipt. */
async function checkSupplement(supplement, receipt, trust) {
  const cited = evidenceIn(supplement, "a2a.supplements");
  const isForIt = cited.length === 1 && cited[0] === receipt.content_id && supplement.issuer === receipt.issuer;
  return isForIt ? checkReceipt(() => supplement, trust) : null;
}

function firstRulesProblem(verdict, view) {
  if (view.isUnusual) return ["AMBIGUOUS_TASK", "the reply has a form that its receipt cannot vouch for"];
  if (view.isReordered) return mismatch("the artifacts came in another order than they were signed in");
  if (view.hasReplaced) verdict.not_checked.push("chunks that a later one replaced");
  return null;
}

async function furtherProblem(verdict, view, trust, { supplement, asked, checked }) {
  const shown = await view.furtherDigests(evidenceIn(verdict.receipt, "a2a.request"));
  let signed = furtherDigests(verdict.receipt);
  if (signed.messages === shown.messages && signed.details === shown.details) return null;
  if (supplement != null) {
    const { accepted, result, reason, detail } = (await checkSupplement(supplement, verdict.receipt, trust)) ?? {};
    if (result === "NOT_CHECKED") {
      Object.assign(verdict, { accepted, result, reason, detail });
      return null;
    }
    if (!accepted) {
      return mismatch("the reply receipt beside the task's own is not accepted, or is for another");
    }
    if (asked && !evidenceIn(supplement, "a2a.request").includes(asked)) {
      return mismatch("the reply was signed for another call");
    }
    signed = furtherDigests(supplement);
    checked?.add(supplement);
  }
  if (signed.details !== shown.details) return mismatch(DIFFERS.details);
  // A finished task that is read again may be shown without any of its messages.
  const mayBeBare = view.kind === "task" && !asked && !shown.messages;
  if (signed.messages !== shown.messages && !mayBeBare) return mismatch(DIFFERS.messages);
  if (!asked) verdict.not_checked.push("that the reply shows all of the agent's messages");
  return null;
}

/**
 * Also notes in the verdict what was compared. `beside.supplement` is the reply receipt beside a finished task's own.
 * `beside.asked` is the digest of the message that the reply answers: then no message of the agent's may be missing.
 * `beside.checked` is a set that gains the supplement if that was relied on.
 */
export async function bindingProblems(verdict, view, trust, beside = {}) {
  const { receipt } = verdict;
  const problems = [
    view.kind !== "message" && receipt.task_id !== view.id && ["TASK_MISMATCH", "the receipt is for another task"],
    (await statementProblem(receipt, view)) ??
      (hasRules(receipt) ? await furtherProblem(verdict, view, trust, beside) : firstRulesProblem(verdict, view)),
  ];
  const unbound = hasRules(receipt) ? "metadata" : "artifact names, descriptions, metadata, history";
  verdict.kind = view.kind;
  verdict.not_checked.push(`${unbound} and the content behind URLs`);
  return problems.filter(Boolean);
}
