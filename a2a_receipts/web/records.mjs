// Cuts a saved file into what is to be checked: the body after any HTTP headers, and the JSON texts in that.
import { isContainer } from "./events.mjs";
import { MAX_INPUT_BYTES, Malformed, parseJson } from "./json.mjs";

const STATUS_LINE = /HTTP\/\d(?:\.\d)? \d{3}(?: [^\r\n]*)?\r?(?:\n|$)/y;
// A reader of streams would take a header named data for an event.
const HEADER_LINE = /(?!data:)[\w!#$%&'*+.^`|~-]+:[^\r\n]*\r?(?:\n|$)/iy;
const BLANK_LINE = /[\t\v\f\r ]*(?:\n|$)/y;
const BYTE_ORDER_MARK = /\ufeff/y;
const JSON_STRING = /"[^"\\]*(?:\\.[^"\\]*)*"?/g;
const FENCE = /^[ \t]*(```|~~~)/m;

const lineCount = (text) => text.split("\n").length;

/** `{text, headers, line}`: the body, the header blocks that `curl -i` wrote before it, and the body's first line. */
export function bodyOf(text) {
  let at = 0;
  const take = (pattern) => {
    pattern.lastIndex = at;
    return at < text.length && pattern.test(text) && Boolean((at = pattern.lastIndex));
  };
  const takeStatus = () => {
    do take(BYTE_ORDER_MARK);
    while (take(BLANK_LINE));
    return take(STATUS_LINE);
  };
  while (takeStatus()) {
    while (take(HEADER_LINE));
    if (!take(BLANK_LINE) && at < text.length) {
      throw new Malformed(`line ${lineCount(text.slice(0, at))} is among the HTTP headers, but is not a header`);
    }
  }
  const headers = text.slice(0, at);
  return { text: text.slice(at), headers: headers.trim(), line: lineCount(headers) };
}

function opened(line) {
  let depth = 0;
  for (const [mark] of line.replace(JSON_STRING, "").matchAll(/[{}[\]]/g)) depth += "{[".includes(mark) ? 1 : -1;
  return depth;
}

const indentOf = (line) => line.length - line.trimStart().length;

/** A line that was cut off where a value could follow has taken in the next lines, and gives them back. */
function unclosed(lines, line) {
  const isRecord = (each) => /^\{.*\}$/s.test(each.trim()) && indentOf(each) <= indentOf(lines[0]);
  if (!lines.slice(1).some(isRecord)) return [{ line, text: lines.join("\n") }];
  return lines.map((text, place) => ({ line: line + place, text })).filter(({ text }) => text.trim());
}

/** A text ends with the line on which its brackets close, or else where the next visibly begins. */
function* textsIn(lines, firstLine) {
  let [start, depth, wantsValue] = [0, 0, false];
  for (const [place, line] of lines.entries()) {
    if (/^[ \t\r]*$/.test(line)) continue;
    const content = line.trim();
    if (depth && content[0] === "{" && !wantsValue && indentOf(line) <= indentOf(lines[start])) {
      yield* unclosed(lines.slice(start, place), firstLine + start);
      depth = 0;
    }
    if (!depth) start = place;
    if (depth || /^[{[]/.test(content)) depth = Math.max(0, depth + opened(content));
    wantsValue = "[,:".includes(content.at(-1));
    if (!depth) yield { line: firstLine + start, text: lines.slice(start, place + 1).join("\n") };
  }
  if (depth) yield* unclosed(lines.slice(start), firstLine + start);
}

/** What a person or a word processor may have done to JSON, as a parser's failure shows it. */
function causeOf(text, { at, problem }) {
  const [before, after] = [text.slice(0, at).trimEnd(), text.slice(at, at + 2)];
  if (!text.slice(at).trim() || (problem === "a broken string" && !/["\n]/.test(text.slice(at + 1).trimEnd()))) {
    return "the JSON is cut short";
  }
  if (/^(\/[/*]|#)/.test(after)) return "a comment, which JSON does not allow";
  if (/^[\u2018\u2019\u201c-\u201e]/.test(after)) return "a smart quote, where JSON needs a straight one";
  return before.endsWith(",") && /^[}\]]/.test(after) ? "a trailing comma, which JSON does not allow" : problem;
}

/** With its `value`, or else the `error`. Nothing is repaired. */
function parsed({ line, text }) {
  try {
    return { line, text, value: parseJson(text, MAX_INPUT_BYTES) };
  } catch (error) {
    if (!(error instanceof Malformed)) throw error;
    const cause = causeOf(text, error);
    const end =
      cause.includes("trailing comma") || cause.includes("cut short")
        ? text.slice(0, error.at).trimEnd().length
        : error.at;
    return { line, text, error: new Malformed(`${cause} (line ${line + lineCount(text.slice(0, end)) - 1})`) };
  }
}

export function fenceIn({ text, line }) {
  const fence = FENCE.exec(text);
  return fence && new Malformed(`a Markdown fence (line ${line + lineCount(text.slice(0, fence.index)) - 1}); save only what stands inside it`);
}

/** `[{line, text, value or error}]`. Text in which no whole object or array stands is one broken record. */
export function recordsIn(body) {
  const whole = parsed(body);
  if (!whole.error) return [whole];
  const lines = body.text.split("\n").map((line) => line.replace(/^\ufeff/, ""));
  const records = [...textsIn(lines, body.line)].map(parsed);
  return records.some(({ value }) => isContainer(value)) ? records : [whole];
}
