// The lists of actions: those that wait, and those that have ended.

import { now } from "./api.js";
import { badge, el, link, text, withAttributes } from "./dom.js";
import { listPage } from "./list.js";
import { askedBy, inOrder, keyFields, nameOf, outcomeOf, progress, revocations, riskBadge } from "./summary.js";
import { expiry, when } from "./words.js";

const SOON_SECONDS = 300;
const FILTERS = [["", "All"], ["decided", "Decided"], ["missed", "Missed"]];

const actionRow = (action, mark, ...lines) =>
  el(
    "div.card.linked",
    el("div.top", el("h2", link(`/actions/${action.id}`, text(action.type)), el("span.soft", " at ", text(action.audience))), mark),
    keyFields(action),
    el("p", el("span.soft", "Asked by "), askedBy(action)),
    lines,
  );

const pendingRow = (action) =>
  actionRow(
    action,
    riskBadge(action),
    el(
      "p.foot",
      el("span", progress(action), action.yours && " (yours)"),
      el(action.expires_at - now() < SOON_SECONDS ? "span.soon" : "span", expiry(action.expires_at)),
    ),
  );

function historyRow(action) {
  const { tone, words } = outcomeOf(action);
  const decided = (each) => ({ ...each, at: each.decided_at, words: [nameOf(each.label), ` ${each.decision}`] });
  const step = ({ at, words, withdrawn }) => el("p", words, at && ` on ${when(at)}`, withdrawn && ", and this no longer counts");
  const steps = inOrder([...action.decisions.map(decided), ...revocations(action)]);
  return actionRow(
    action,
    badge(tone, words),
    el("p", action.summary),
    action.refusal?.reason && el("blockquote", text(action.refusal.reason)),
    el(
      "div.foot.stacked",
      steps.length ? steps.map(step) : el("p", `Ended on ${when(action.ended_at)}`),
      action.runs.some((run) => run.has_receipt) && el("p", link(`/actions/${action.id}#receipt`, "See the receipt")),
      action.erased && el("p", "Its content is no longer kept."),
    ),
  );
}

export const pendingPage = () =>
  listPage({
    name: "pending",
    title: "Pending actions",
    intro: "None of these runs until it is approved. Open one to read it and decide.",
    empty: ["Nothing is waiting.", "When an agent needs approval, its request appears here by itself."],
    row: pendingRow,
    key: (action) => action.id,
    queue: true,
  });

export function historyPage() {
  const asked = new URLSearchParams(location.search).get("only");
  const [only] = FILTERS.find(([value]) => value === asked) ?? FILTERS[0];
  const tab = ([value, label]) => withAttributes(link(value ? `?only=${value}` : "/history", label), value === only ? { "aria-current": "true" } : {});
  const empty = {
    "": ["Nothing has ended yet.", "An action moves here when it is approved, refused or left to expire."],
    decided: ["Nothing has been decided yet.", "An action moves here when it is approved or refused."],
    missed: ["Nothing was missed.", "An action is missed when it expires before it is decided."],
  };
  return listPage({
    name: "history",
    title: "History",
    intro: "What was decided and what became of it, newest first.",
    tabs: withAttributes(el("nav.tabs", FILTERS.map(tab)), { "aria-label": "Show" }),
    only: only || undefined,
    empty: empty[only],
    row: historyRow,
    key: (action) => action.id,
  });
}
