// The lists of alerts, which are the desk's and the gates' words, and of concerns, which are callers' words.

import { badge, el, link, technical, text } from "./dom.js";
import { listPage } from "./list.js";
import { when } from "./words.js";

const SEVERITIES = {
  critical: ["alarm", "Critical: act now"],
  serious: ["bad", "Serious"],
  warning: ["warn", "Warning"],
  routine: ["plain", "Routine"],
};

const origin = (alert) =>
  el(
    "p.soft",
    when(alert.last_at),
    alert.count > 1 && ` · ${alert.count} times since ${when(alert.first_at)}`,
    alert.audience.length && [" · at ", text(alert.audience)],
    alert.source.length && [" · from ", text(alert.source), " (unverified)"],
  );

const alertRow = (alert) =>
  el(
    `div.card.${alert.old ? "routine" : alert.severity}`,
    el("div.top", el("h2", alert.title), alert.old ? badge("plain", "Older than a week") : badge(...SEVERITIES[alert.severity])),
    el("p", text(alert.summary)),
    alert.advice && el("p", el("strong", "What to do: "), alert.advice),
    alert.link && el("p", link(alert.link, alert.link_text)),
    origin(alert),
    technical([["Kind", alert.kind], ["Subject", alert.subject], ["Detail", alert.detail]].map(([name, value]) => [name, value.length && el("code", text(value))])),
  );

const concernRow = (concern) =>
  el("div.card", el("p.soft", "A caller wrote, unverified:"), el("blockquote", text(concern.detail)), origin(concern));

export const alertsPage = () =>
  listPage({
    name: "alerts",
    title: "Alerts",
    intro: "What the desk and its gates noticed: the most serious first, and then the newest.",
    empty: ["There are no alerts.", "Anything unusual at the desk or at a gate appears here, with what to do about it."],
    row: alertRow,
    key: (alert) => JSON.stringify([alert.kind, alert.subject, alert.audience, alert.source, alert.first_at]),
  });

export const concernsPage = () =>
  listPage({
    name: "concerns",
    title: "Concerns",
    intro: "Messages from agents to a person, newest first. Anyone can send one, so check before you act on it.",
    empty: ["No agent has reported a concern.", "An agent that thinks something is wrong can write to you through a gate."],
    row: concernRow,
    key: (concern) => JSON.stringify([concern.detail, concern.audience, concern.source, concern.first_at]),
  });
