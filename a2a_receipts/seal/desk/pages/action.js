// One action. Its state is kept up to date; its content is drawn once, and the buttons stand below all of it.

import { api } from "./api.js";
import { content } from "./content.js";
import { button, confirmFirst } from "./controls.js";
import { el, facts, link, note, patchChildren, section, technical, text, withAttributes } from "./dom.js";
import { withPasskey } from "./passkeys.js";
import { showResult } from "./screen.js";
import { askedBy, keyFields, nameOf, outcomeOf, progress, riskBadge } from "./summary.js";
import { receiptSection, timeline } from "./timeline.js";
import { clock, exactly, expiry, when } from "./words.js";

const REASON_CHARACTERS = 500;

function standing(action) {
  const { tone, words } = outcomeOf(action);
  const given = action.decisions.filter((each) => !each.withdrawn && !each.revoked).map((each) => [", by ", nameOf(each.label)]);
  const soFar = given.length ? [`${progress(action)} so far`, given, "."] : "It will not run until it is approved.";
  const detail = action.state === "pending" ? soFar : action.summary;
  return el(`div.standing.${tone}`, el("strong", words), el("p", detail));
}

const overview = (action) =>
  facts([
    ["Asked by", askedBy(action)],
    ["Asked on", when(action.parked_at)],
    ["Runs at", text(action.audience)],
    ["Needs", `${action.needed === 1 ? "One person" : "Two people"} with authority ${action.min_authority} or more`],
    action.state === "pending"
      ? ["Deadline", `${expiry(action.expires_at)}, at ${clock(action.expires_at)}`]
      : [action.state === "expired" ? "Ended on" : "Decided on", when(action.ended_at)],
  ]);

function askWhy(action) {
  const field = withAttributes(el("textarea"), { id: "reason", rows: 3, maxlength: REASON_CHARACTERS });
  confirmFirst({
    question: ["Refuse this ", text(action.type), "?"],
    body: [
      el("p", "This request will not run. Other requests for the same action end too, unless the gate has already let them through."),
      withAttributes(el("label", "Reason ", el("span.soft", "Optional. The caller is told it, and History keeps it.")), { for: "reason" }),
      field,
    ],
    label: "Refuse with my passkey",
    act: () => withPasskey("decide", { action: action.id, decision: "refused", reason: field.value.trim() || undefined }),
  });
}

function decision(action) {
  const approve = () => withPasskey("decide", { action: action.id, decision: "approved" }).then(showResult);
  const twins = Object.entries(action.twins).map(([state, number]) => `${number} ${state}`).join(", ");
  const last = action.approvals + 1 >= action.needed;
  // Someone else may have approved since the page last heard, so it never promises that this approval is not the last.
  const effect = last ? "Approving lets it run once." : "It runs as soon as you and one other person have approved.";
  return el(
    "section.card.decision",
    el("h2", "Your decision"),
    el("div", twins && note("warn", `Other requests for this very action: ${twins}. Each approval lets it run once more.`)),
    el("p", action.obstacle ?? `${effect} You confirm with your passkey.`),
    el("div.buttons", el("span", !action.obstacle && button("button.primary", "Approve", approve)), el("span", button("button.danger", "Refuse", () => askWhy(action)))),
  );
}

const technicalDetails = (action) =>
  technical([
    ["Address", action.source.length && [text(action.source), " (unverified)"]],
    ["Caller", action.asker.mark && el("code", action.asker.mark)],
    ["Hash", el("code", action.content_hash)],
    ...action.decisions.map((each) => ["First shown", [text(each.label), ` on ${exactly(each.shown_at)}`]]),
    ...action.decisions.map((each) => ["Seal", each.seal_id && el("code", each.seal_id)]),
    ...action.runs.map((run) => ["Task", run.task_id && el("code", text(run.task_id))]),
  ]);

export async function actionPage(_, id) {
  const first = await api("show", { action: id });
  let { receipt, runs } = first;
  const regions = [];
  const live = (draw, attributes = {}) => {
    const node = withAttributes(el("div", draw(first)), attributes);
    regions.push([node, draw]);
    return node;
  };

  async function update() {
    const action = await api("status", { action: id });
    if (JSON.stringify(action.runs) !== JSON.stringify(runs)) ({ receipt, runs } = await api("show", { action: id }));
    for (const [node, draw] of regions) patchChildren(node, el("div", draw(action)));
  }

  const nodes = [
    el("p.back", first.state === "pending" ? link("/pending", "All pending actions") : link("/history", "All of History")),
    el("div.line", el("h1", text(first.type)), riskBadge(first)),
    live(standing, { role: "status" }),
    el("div.card", keyFields(first), live(overview)),
    first.lines ? content(first.lines) : section("What was asked", el("p.soft", "The content is no longer kept. Its hash is among the technical details.")),
    live((action) => action.content_until && el("p.soft", `The desk keeps this content until ${when(action.content_until)}.`)),
    // Whoever has read down to the buttons sees the outcome in their place.
    live((action) => (action.state === "pending" ? decision(action) : first.state === "pending" && standing(action))),
    live(timeline),
    live((action) => receipt && receiptSection(action, () => receipt)),
    live(technicalDetails),
  ];
  return { title: text(first.type).textContent, nodes, refresh: update };
}
