// Everything that happened to an action, in order, and its receipt.

import { button } from "./controls.js";
import { el, link, section, text, withAttributes } from "./dom.js";
import { revokeSealButton } from "./revoking.js";
import { endedOtherwise, inOrder, isVague, nameOf, revocations } from "./summary.js";
import { exactly } from "./words.js";

const RUNS = {
  consumed: ["info", "The gate sent it to the agent"],
  answered: ["good", "It ran, and the agent answered"],
  unknown: ["warn", "The gate sent it to the agent, which did not answer"],
};

function decisionEvent(action, decision) {
  const approved = decision.decision === "approved";
  return {
    at: decision.decided_at,
    tone: decision.withdrawn ? "plain" : approved ? "good" : "bad",
    words: [nameOf(decision.label), ` ${decision.decision}`, decision.withdrawn && ", and this no longer counts"],
    more: [
      !approved && action.refusal?.reason && el("blockquote", text(action.refusal.reason)),
      decision.revocable && el("p", revokeSealButton(decision)),
      decision.used && el("p.soft", `Already ${action.outcome === "ran" ? "ran" : "sent"}; revoking cannot undo it.`),
    ],
  };
}

function runEvent(run) {
  const [tone, words] = RUNS[run.state];
  if (!endedOtherwise(run)) return { at: run.at, tone: isVague(run) ? "plain" : tone, words };
  return { at: run.at, tone: "warn", words: [words, " with the state ", el("code", text(run.task_state))] };
}

const twinRefusal = ({ action, label, at, reason }) => ({
  at,
  tone: "bad",
  words: [nameOf(label), " refused ", link(`/actions/${action}`, "another request for the same action")],
  more: reason && el("blockquote", text(reason)),
});

export function timeline(action) {
  const revoked = revocations(action).map((each) => ({ ...each, tone: each.too_late ? "plain" : "bad" }));
  const inTime = revoked.filter((each) => !each.too_late);
  const events = [
    { at: action.parked_at, tone: "plain", words: "Approval was asked for" },
    inOrder([...action.decisions.map((decision) => decisionEvent(action, decision)), ...inTime]),
    action.refusal && action.refusal.action !== action.id && twinRefusal(action.refusal),
    action.runs.map(runEvent),
    revoked.filter((each) => each.too_late),
    action.outcome === "missed" && { at: action.ended_at, tone: "warn", words: action.opened ? "It expired undecided" : "It expired unopened" },
    action.outcome === "cancelled" && { at: action.ended_at, tone: "plain", words: "Its caller withdrew it" },
  ];
  const item = ({ at, tone, words, more }) => el(`li.${tone}`, el("p", words), at && el("p.soft", exactly(at)), more);
  // A gate reports whole seconds, by its own clock, so its events keep their place after the decisions.
  return section("What happened", el("ol.timeline", events.flat().filter(Boolean).map(item)));
}

/** `receipt` is a function, since a later receipt can replace the first while the button stays. */
export function receiptSection(action, receipt) {
  const save = () => {
    const href = URL.createObjectURL(new Blob([receipt()], { type: "application/json" }));
    withAttributes(link(href), { download: `receipt-${action.id}.json` }).click();
  };
  const shown = section(
    "Receipt",
    el("p", "The agent's signed record of this run, as the gate reported it. Keep it for an audit."),
    el("p", button("button.small", "Download the receipt", save)),
    el("details", el("summary", "Show its text"), el("pre.exact", receipt())),
  );
  return withAttributes(shown, { id: "receipt" });
}
