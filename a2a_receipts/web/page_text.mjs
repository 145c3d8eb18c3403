// Elements from text. Every string enters the page through `element` or `quotation`, as a text node.

const UNSEEN = /((?:(?![\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/gu;
const UNSEEN_IN_A_LINE = /((?:(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/gu;
const MAX_SHOWN_CHARACTERS = 2000;
const MAX_SHOWN_ROWS = 200;
const MAX_MARKS = 500;
const RING = "M12 2a10 10 0 1 0 0 20a10 10 0 0 0 0-20z";
const ICON_PATHS = {
  accepted: `${RING}M7.5 12.5l3 3l6-6.5`,
  failed: "M8 2h8l6 6v8l-6 6H8l-6-6V8zM9 9l6 6M15 9l-6 6",
  refused: "M12 3L2 21h20zM12 10v5M12 18v.01",
  needs: `${RING}M9.2 9.2a2.9 2.9 0 1 1 4 2.7c-.8.4-1.2 1-1.2 1.8M12 17.2v.01`,
  none: "M5 2h9l5 5v15H5zM14 2v5h5M9 14h6",
};

const asEscapes = (run) => run.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** JSON text with what cannot be seen written as escapes. */
export const revealed = (text) =>
  text
    .replace(/^\ufeff/, "")
    .replace(/\r\n?/g, "\n")
    .replaceAll("\t", "  ")
    .replace(UNSEEN, asEscapes);

function markedRuns(text, unseen) {
  const runs = text.split(unseen).map((run, index) => (index % 2 ? asEscapes(run) : run));
  const mark = (run) => Object.assign(document.createElement("mark"), { textContent: run });
  const first = runs.slice(0, 2 * MAX_MARKS).map((run, index) => (index % 2 ? mark(run) : run));
  return [...first, runs.slice(2 * MAX_MARKS).join("")].filter(Boolean);
}

export const shortened = (text, length) => (text.length > length ? `${text.slice(0, length)}… (cut short)` : text);

/** Children are nodes, strings or lists of them. Those that are falsy are left out. */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  for (const child of children.flat(Infinity).filter(Boolean)) {
    if (child instanceof Node) made.append(child);
    else made.append(...markedRuns(shortened(child, MAX_SHOWN_CHARACTERS), UNSEEN_IN_A_LINE));
  }
  return made;
}

/** Text of several lines, with a notice if it has hidden characters or is longer than `room`. */
export function quotation(text, room) {
  const shown = element("pre", "words");
  shown.append(...markedRuns(text.slice(0, room).replaceAll("\r\n", "\n"), UNSEEN));
  const notices = [
    shown.childElementCount && "This text holds invisible or direction-changing characters. Each is shown as its code.",
    text.length > room && "This is only the start. Read the rest in the file.",
  ];
  return [shown, notices.map((notice) => notice && element("p", "notice", notice))];
}

/** Advice that ends in a command, with the command set apart. */
export function withCommand(advice) {
  const [, words, command] = /^([^]*: )(a2a-receipts [\w -]+)\.?$/.exec(advice) ?? [];
  return command ? [words, element("code", "command", command)] : advice;
}

export function iconOf(standing) {
  if (!ICON_PATHS[standing]) return null;
  const [icon, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  icon.setAttribute("viewBox", "0 0 24 24");
  icon.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICON_PATHS[standing]);
  icon.append(path);
  return icon;
}

export const pill = (standing, words) =>
  element("span", `pill ${standing}`, standing !== "none" && iconOf(standing), words);

export const banner = (standing, title, ...content) =>
  element("div", `banner ${standing}`, element("strong", "", iconOf(standing), title), content);

export const titledCard = (title, ...content) =>
  content.flat(Infinity).some(Boolean) && [element("h3", "", title), element("div", "card", content)];

/** The first of many items, and how many were left out. */
export function firstRows(items, row, limit = MAX_SHOWN_ROWS) {
  const more = items.length > limit && `${items.length - limit} more are not shown.`;
  return [items.slice(0, limit).map(row), more];
}

export function rowList(className, items, row, limit) {
  const [rows, more] = firstRows(items, row, limit);
  return rows.length > 0 && element("ul", className, rows, more && element("li", "soft", more));
}

/** Pairs of a name and its value. One without a value is left out. */
export function factList(pairs) {
  const present = pairs.filter(([, value]) => value);
  const [rows, more] = firstRows(present, ([name, value]) => [element("dt", "", name), element("dd", "", value)]);
  return rows.length > 0 && [element("dl", "", rows), more && element("p", "soft", more)];
}

export function actionButton(className, label, act) {
  const button = Object.assign(element("button", className, label), { type: "button" });
  button.addEventListener("click", () => act(button));
  return button;
}
