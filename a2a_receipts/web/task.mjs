// Whether the receipt in a saved task or message is for exactly that task or message.
import { isString } from "./json.mjs";
import { unlessAmbiguous } from "./parts.mjs";
import { NO_TASK, checkReceipt, claimsOf } from "./receipt.mjs";
import { readEvent, straysIn } from "./saved.mjs";
import { Stop } from "./verdict.mjs";
import { messagesOf, viewOf } from "./view.mjs";

const BINDING_CHECK = "The receipt is for exactly this task and outcome";
const MESSAGE_CHECK = "The receipt is for exactly this message";
const STATEMENTS = { task: "a2a.outcome", message: "a2a.message", pause: "a2a.pause", progress: "a2a.progress" };
const ROUNDING = "If it was saved by a protobuf reader, rounding may have changed an integer beyond 2^53";

const mismatch = (why) => ["OUTCOME_MISMATCH", why];
const hasRules = (receipt) => claimsOf(receipt, "a2a.rules").length > 0;
const evidenceIn = (receipt, type) =>
  claimsOf(receipt, type).map(({ evidence_sha256: evidence }) => (isString(evidence) ? evidence : ""));
const furtherDigests = (receipt) => ({
  messages: evidenceIn(receipt, "a2a.messages").at(-1),
  details: evidenceIn(receipt, "a2a.details").at(-1),
});

function statementProblem(receipt, { kind, detail, evidence }) {
  const claims = Object.values(STATEMENTS).flatMap((type) => claimsOf(receipt, type));
  if (claims.length !== 1 || claims[0].type !== STATEMENTS[kind]) {
    return mismatch(`the receipt does not have exactly one ${STATEMENTS[kind]} claim`);
  }
  if (claims[0].detail === detail && claims[0].evidence_sha256 === evidence) return null;
  if (kind === "task") return mismatch("the task's artifacts or status are not those that were signed");
  return mismatch(`the reply is not the one that was signed. ${ROUNDING}`);
}

async function supplements(supplement, receipt, trust) {
  const cited = evidenceIn(supplement, "a2a.supplements");
  const isForIt = cited.length === 1 && cited[0] === receipt.content_id && supplement.issuer === receipt.issuer;
  return isForIt && (await checkReceipt(() => supplement, trust)).accepted;
}

async function furtherProblem(verdict, view, supplement, trust) {
  const { receipt } = verdict;
  if (!hasRules(receipt)) {
    return view.unusual.length ? ["AMBIGUOUS_TASK", "the reply has a form that its receipt cannot vouch for"] : null;
  }
  const messages = await messagesOf(view, evidenceIn(receipt, "a2a.request"));
  let signed = furtherDigests(receipt);
  if (signed.messages === messages && signed.details === view.details) return null;
  if (supplement != null) {
    if (!(await supplements(supplement, receipt, trust))) {
      return mismatch("the reply receipt beside the task's own is not accepted, or is for another");
    }
    signed = furtherDigests(supplement);
  }
  if (signed.details !== view.details) {
    return mismatch(`an artifact's name or description, or a large integer, is not what was signed. ${ROUNDING}`);
  }
  if (signed.messages !== messages && (messages || view.kind !== "task")) {
    return mismatch(`the agent's messages, or the form of its events, are not those that were signed. ${ROUNDING}`);
  }
  verdict.not_checked.push("that the reply shows all of the agent's messages");
  return null;
}

async function bindingProblems(verdict, found, trust) {
  const view = await viewOf(found);
  if (!view) return [["PARTIAL_VIEW", "this is one event, not the whole task"]];
  const isUnfinished = view.kind === "pause" || view.kind === "progress";
  if (isUnfinished && found.receipt != null) return [mismatch("the task has not finished")];
  const { receipt } = verdict;
  const unbound = hasRules(receipt) ? "metadata" : "artifact names, descriptions, metadata, history";
  verdict.kind = view.kind;
  verdict.not_checked.push(`${unbound} and the content behind URLs`, "which request the task answers");
  const supplement = found.receipt == null ? null : found.replyReceipt;
  return [
    view.kind !== "message" && receipt.task_id !== view.id && ["TASK_MISMATCH", "the receipt is for another task"],
    statementProblem(receipt, view) ?? (await furtherProblem(verdict, view, supplement, trust)),
    isUnfinished && ["NOT_FINISHED", `the task's state is ${view.detail}`],
  ].filter(Boolean);
}

export async function checkTask(read, trust) {
  let saved, found;
  const verdict = await checkReceipt(() => {
    saved = read();
    found = readEvent(saved, trust.dialect);
    const carried = found.receipt ?? found.replyReceipt;
    if (carried == null) throw new Stop("NO_RECEIPT", "the task carries no receipt");
    return carried;
  }, trust);
  const check = found?.kind === "message" ? MESSAGE_CHECK : BINDING_CHECK;
  if (verdict.result === "VALID") {
    const problems = await unlessAmbiguous(
      () => bindingProblems(verdict, found, trust),
      (error) => [["AMBIGUOUS_TASK", error.message]],
    );
    const [stray] = verdict.accepted && !problems.length ? straysIn(saved) : [];
    if (stray) problems.push(["AMBIGUOUS_TASK", `the receipt does not cover the member ${stray}`]);
    verdict.demand(check, problems);
  } else {
    verdict.checks.push({ name: check, state: "skipped" });
  }
  if (!verdict.kind) verdict.not_checked.push(NO_TASK);
  return verdict;
}
