// What lists and an action's own page both say of an action: what is asked, by whom, and what became of it.

import { badge, el, facts, spans, text } from "./dom.js";

const OUTCOMES = {
  pending: ["info", "Waiting"],
  ready: ["info", "Approved"],
  sent: ["info", "Sent to the agent"],
  ran: ["good", "Ran"],
  unknown: ["warn", "Check whether it ran"],
  unreported: ["plain", "Approved, use not reported"],
  never_collected: ["plain", "Approved, never sent"],
  lapsed: ["plain", "Approved, lapsed"],
  refused: ["bad", "Refused"],
  revoked: ["bad", "Revoked"],
  missed: ["warn", "Missed"],
  cancelled: ["plain", "Withdrawn by its caller"],
};
const TIER_TONES = { critical: "bad", high: "warn" };
const UNSHOWN = {
  absent: ["plain", "Not given"],
  long: ["plain", "Too long to show here"],
  ambiguous: ["warn", "Unclear: read the whole action"],
};

export const endedOtherwise = ({ task_state }) => Boolean(task_state) && text(task_state).textContent !== "completed";

/** An answer with neither a task's state nor a receipt may have been an error. */
export const isVague = (run) => run.state === "answered" && !run.task_state && !run.has_receipt;

export function outcomeOf(action) {
  if (action.outcome === "ran" && action.runs.some(endedOtherwise)) return { tone: "warn", words: "Ran, but did not complete" };
  if (action.outcome === "ran" && action.runs.every(isVague)) return { tone: "plain", words: "Ran, result not reported" };
  const [tone, words] = OUTCOMES[action.outcome] ?? ["plain", action.outcome];
  return { tone, words };
}

export const riskBadge = ({ tier }) => badge(TIER_TONES[tier] ?? "plain", `${tier[0].toUpperCase()}${tier.slice(1)} risk`);
export const progress = ({ approvals, needed }) => `${approvals} of ${needed} ${needed === 1 ? "approval" : "approvals"}`;
export const nameOf = (label) => (label?.length ? text(label) : "An approver with no name");

/** The members of the payload that the operator picked. */
export function keyFields({ fields }) {
  const name = (field) => text(field.name.map(([kind, part]) => [kind, part.replaceAll(/[._]/g, " ")]));
  const quietQuotes = (pieces) => pieces.map(([kind, part]) => [part === '"' ? "mark" : kind, part]);
  const value = (field) => (field.value ? el("span.exact", spans(quietQuotes(field.value))) : badge(...UNSHOWN[field.state]));
  return fields.length > 0 && facts(fields.map((field) => [name(field), value(field)]), "dl.fields");
}

/** Each mark is an element of ours, which no name can imitate. */
export function askedBy({ asker, source }) {
  const named = [
    asker.name && [el("strong", text(asker.name)), " ", badge("good", "Signed in")],
    asker.did && [el("strong", text(asker.did)), " ", badge("good", "Verified")],
  ].filter(Boolean);
  const caller = asker.mark ? ["caller ", el("code", asker.mark)] : "a caller";
  const unnamed = [caller, source.length && [" at ", text(source)], " ", badge("warn", "Unverified")];
  return el("span.asker", named.length ? named.map((each, index) => [index > 0 && " ", each]) : unnamed);
}

/** An event with no time comes last. */
export const inOrder = (events) => [...events].sort((one, other) => (one.at ?? Infinity) - (other.at ?? Infinity) || 0);

function revokedWords({ cause, by, too_late }) {
  const who = by ? nameOf(by) : "The desk's operator";
  const what = { seal: " revoked the approval", approver: " revoked the approver", twin: " ended the approval by refusing the same action" };
  return [who, what[cause], too_late && ", too late to stop it"];
}

/** The revocations among an action's decisions. One step can end both Seals, and is then told once. */
export function revocations({ decisions }) {
  const all = decisions.map((each) => each.revocation).filter(Boolean);
  const distinct = new Map(all.map((each) => [JSON.stringify(each), each]));
  return inOrder([...distinct.values()].map((each) => ({ ...each, words: revokedWords(each) })));
}
