// A verdict as elements. Every string enters the page through `element`, as text.
import { BEYOND_THIS_VERIFIER } from "./evidence.mjs";
import { ANY_ISSUER, claimsOf } from "./receipt.mjs";

const UNSEEN = /((?![\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/gu;
const UNSEEN_IN_A_LINE = new RegExp(`(\\n|${UNSEEN.source.slice(1)}`, "gu");
const MAX_SHOWN_CHARACTERS = 2000;
const MAX_SHOWN_CONTENT = 300_000;
const MAX_SHOWN_ROWS = 500;
const MAX_INDENT = 8;
const MARKS = {
  passed: "✓ passed",
  failed: "✕ failed",
  refused: "! refused",
  unknown: "? unknown",
  skipped: "not run",
};
const MEANINGS = {
  UNVERIFIABLE_KEY:
    "The signature holds, but whose key it is could not be learned. This neither proves nor disproves it.",
  NOT_CHECKED: "This browser cannot check the signature. This neither proves nor disproves it: use another verifier.",
};
const KINDS = {
  message: "This file is a message, not a task. It shows no outcome of any task.",
  pause: "This file is an unfinished task, which was waiting for its caller. It shows no outcome.",
  progress: "This file is an unfinished task. It shows no outcome.",
};

const escaped = (character) =>
  character.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** JSON text with what cannot be seen written as escapes. */
export const revealed = (text) =>
  text
    .replace(/^\ufeff/, "")
    .replace(/\r\n?/g, "\n")
    .replaceAll("\t", "  ")
    .replace(UNSEEN, escaped);

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  for (const child of children.flat().filter(Boolean)) {
    if (child instanceof Node) {
      made.append(child);
      continue;
    }
    const shown = child.length > MAX_SHOWN_CHARACTERS ? `${child.slice(0, MAX_SHOWN_CHARACTERS)}… (cut short)` : child;
    made.append(
      ...shown.split(UNSEEN_IN_A_LINE).map((run, index) => (index % 2 ? element("mark", "", escaped(run)) : run)),
    );
  }
  return made;
}

export const banner = (tone, title, ...lines) =>
  element(
    "div",
    `banner ${tone}`,
    element("strong", "", title),
    lines.filter(Boolean).map((line) => element("p", "", line)),
  );

const toneOf = ({ accepted, result }) =>
  accepted ? "accepted" : ({ VALID: "refused", INVALID: "failed" }[result] ?? "unknown");
const titleOf = ({ accepted, result }) =>
  `${result}, ${accepted ? "accepted" : result === "VALID" ? "but refused" : "not accepted"}`;
const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));
const titled = (title, content) => (content.hasChildNodes() ? [element("h2", "", title), content] : []);

function listed(className, items, row) {
  const more = items.length > MAX_SHOWN_ROWS && element("li", "skipped", `and ${items.length - MAX_SHOWN_ROWS} more`);
  return element("ul", className, items.slice(0, MAX_SHOWN_ROWS).map(row), more);
}

/** An acceptance that rests on nothing the auditor gave says so where it is seen first. */
function cautionsOn(verdict) {
  const sources = (verdict.parts ?? [verdict]).map((part) => part.key_source);
  return [
    sources.includes("the bundle's own documents") && "Whoever made the bundle could have written its keys.",
    verdict.not_checked.includes(ANY_ISSUER) &&
      sources.some((source) => source !== "your documents") &&
      "You named no trusted issuer. Anyone can make a DID and sign with it.",
  ];
}

function causesOf(verdict) {
  const refusals = verdict.refusals.slice(0, MAX_SHOWN_ROWS).map(({ code, detail }) => `${code}: ${detail}`);
  return refusals.length ? refusals : [`${verdict.reason}: ${verdict.detail}`];
}

export function headlineOf(verdict) {
  const notes = verdict.accepted ? cautionsOn(verdict) : [MEANINGS[verdict.result]];
  const beyond = Object.values(BEYOND_THIS_VERIFIER).filter((line) => verdict.not_checked.includes(line));
  notes.push(...beyond.map((line) => `Not checked: ${line}.`));
  return banner(toneOf(verdict), titleOf(verdict), KINDS[verdict.kind], ...causesOf(verdict), ...notes);
}

function treeRow(depth, tone, state, text) {
  const row = element("li", tone, element("b", "", state), element("p", "", text));
  row.style.setProperty("--depth", Math.min(depth, MAX_INDENT));
  return row;
}

function treeOf({ tree, parts, receipt }) {
  if (!tree) {
    return listed("tree", claimsOf(receipt, "a2a.upstream"), ({ detail, evidence_sha256: cited }) =>
      treeRow(0, "skipped", "Cited, not checked", `${asText(detail)}, receipt ${asText(cited)}`),
    );
  }
  return listed("tree", parts.length ? tree : [], ({ depth, index, issuer, content_id, repeated }) => {
    if (index === null)
      return treeRow(depth, "skipped", "Cited, but not in the bundle", `${issuer}, receipt ${content_id}`);
    const part = parts[index];
    const codes = [part.reason, ...part.refusals.map(({ code }) => code)];
    const notes = [...codes, part.in_held_checkpoint && "in a checkpoint that you hold", repeated && "also above"];
    const name = part.receipt ? `task ${part.receipt.task_id}` : `receipt ${content_id}`;
    return treeRow(depth, toneOf(part), titleOf(part), `${issuer}, ${name} (${notes.filter(Boolean).join("; ")})`);
  });
}

function plainText(className, text) {
  const [shown, isCut] = [element("pre", className), text?.length > MAX_SHOWN_CONTENT];
  if (text) shown.textContent = revealed(text.slice(0, MAX_SHOWN_CONTENT));
  return isCut
    ? element("div", "", element("p", "notice", "This is only the start. Read the rest in the file."), shown)
    : shown;
}

function callersOf({ caller, acknowledgements = [] }) {
  const signatures = acknowledgements.map((each) => ["acknowledgement of the answer", each]);
  return listed("callers", [...(caller ? [["request", caller]] : []), ...signatures], ([what, each]) => {
    if (!each.accepted) return element("li", "", `Nothing shows who signed the ${what}. ${causesOf(each).join("; ")}`);
    const word = each.key_source === "the bundle's own documents" ? ", by the file's own DID documents" : "";
    return element("li", "", `The ${what} was signed by ${each.issuer}${word}.`);
  });
}

export function findingsOf(verdict, actionText) {
  const { receipt, seal, checks } = verdict;
  const facts =
    seal ??
    (receipt && {
      issuer: receipt.issuer,
      task: verdict.kind !== "message" && receipt.task_id,
      issued: receipt.issued_at,
      key: receipt.signature.kid,
    });
  const rows = Object.entries({ ...facts, "key from": verdict.key_source }).filter(([, value]) => value);
  const check = ({ name, state }) => element("li", state, element("span", "", name, element("b", "", MARKS[state])));
  const claim = ({ type, detail }) => element("li", "", element("code", "", `${asText(type)}: ${asText(detail)}`));
  const says = verdict.accepted ? "What it says" : "What it says, which is anyone's word until accepted";
  const action = element("pre", "");
  if (verdict.result === "VALID" && seal) action.textContent = revealed(actionText);
  return [
    ...titled("Asked", plainText("asked", verdict.asked)),
    ...titled("Answered", plainText("answer", verdict.answer)),
    ...titled("The caller", callersOf(verdict)),
    ...titled("Checks", element("ol", "checks", checks.map(check))),
    ...titled(
      says,
      element(
        "dl",
        "",
        rows.flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]),
      ),
    ),
    ...titled("Claims", listed("", receipt?.claims ?? [], claim)),
    ...titled("The action", action),
    ...titled("Upstream tree", treeOf(verdict)),
    ...titled(
      "Not checked",
      listed("", verdict.not_checked, (line) => element("li", "", line)),
    ),
  ];
}
