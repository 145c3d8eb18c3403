// Whether the receipt in a saved task or message is for exactly that task or message.
import { DIFFERS, bindingProblems, mismatch } from "./binding.mjs";
import { receiptOf, replyReceiptOf } from "./events.mjs";
import { Malformed, isObject } from "./json.mjs";
import { unlessAmbiguous } from "./parts.mjs";
import { NO_TASK, checkReceipt } from "./receipt.mjs";
import { OPEN_REQUEST } from "./request.mjs";
import { readSaved, signsOfTraffic, straysIn } from "./saved.mjs";
import { Stop, advising } from "./verdict.mjs";
import { TaskView } from "./view.mjs";

const BINDING_CHECK = "The receipt is for exactly this task and outcome";
const MESSAGE_CHECK = "The receipt is for exactly this message";
const ROUNDING = "If it was saved by a protobuf reader, rounding may have changed an integer beyond 2^53";

async function savedProblems(verdict, found, trust) {
  const [view, hasOwn] = [new TaskView(), receiptOf(found) != null];
  await view.apply(found);
  if (found.kind.endsWith("update")) return [["PARTIAL_VIEW", "this is one event, not the whole task"]];
  if (!view.hasEnded && hasOwn) return [mismatch("the task has not finished")];
  const beside = { supplement: hasOwn ? replyReceiptOf(found) : null, checked: verdict.findings.checked };
  const problems = await bindingProblems(verdict, view, trust, beside);
  verdict.not_checked.push(OPEN_REQUEST);
  return [
    ...problems.map(([code, why]) => [code, Object.values(DIFFERS).includes(why) ? `${why}. ${ROUNDING}` : why]),
    ...(view.hasEnded ? [] : [["NOT_FINISHED", `the task's state is ${view.state}`]]),
  ];
}

export async function checkTask(read, trust) {
  let saved, found, carried;
  const verdict = await checkReceipt(() => {
    saved = read();
    if (isObject(saved?.error) && signsOfTraffic(saved).every((name) => name === "jsonrpc")) {
      throw advising("AGENT_ERROR", new Malformed("the agent answered with an error"));
    }
    found = readSaved(saved, trust.dialect);
    carried = receiptOf(found) ?? replyReceiptOf(found);
    if (carried == null) throw new Stop("NO_RECEIPT", "the task carries no receipt");
    return carried;
  }, trust);
  Object.assign(verdict.findings, { events: found ? [found] : [], checked: new Set(verdict.receipt && [carried]) });
  const check = found?.kind === "message" ? MESSAGE_CHECK : BINDING_CHECK;
  let problems;
  if (verdict.result === "VALID") {
    problems = await unlessAmbiguous(
      () => savedProblems(verdict, found, trust),
      (error) => [["AMBIGUOUS_TASK", error.message]],
    );
    const [stray] = verdict.accepted && !problems.length ? straysIn(saved) : [];
    if (stray) problems.push(["AMBIGUOUS_TASK", `the receipt does not cover the member ${stray}`]);
  }
  if (verdict.result === "VALID") verdict.demand(check, problems);
  else verdict.checks.push({ name: check, state: "skipped" });
  if (!verdict.kind) verdict.not_checked.push(NO_TASK);
  return verdict;
}
