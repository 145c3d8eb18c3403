// The events in a reply's text, whether that is one JSON value, server-sent events or JSON Lines.
import { sealText } from "./canonical.mjs";
import { ERROR_EVENT, isRpc, mayShowPayload, readEvent } from "./events.mjs";
import { MAX_INPUT_BYTES, parseJson } from "./json.mjs";
import { insist } from "./parts.mjs";

const CHARSET = /charset[*0-9]*\s*=\s*["']?([^"';,\s]*)/gi;
const EXTENDS_ASCII = new RegExp(
  String.raw`^(iso-?8859-\d+|latin-?\d|(windows-|cp)(125\d|437|85\d|866|874|93[26]|949|950)|shift[-_]jis|windows-31j` +
    String.raw`|euc-..|gb(k|\d+)|big5|koi8-.|tis-620|macintosh|ascii|binary|unknown-8bit)$`,
  "i",
);
const OTHER_LINE_BREAKS = /[\v\f\x1c-\x1e\x85\u2028\u2029]/;
const HARMLESS_FIELD = /^(event|(?![dD][aA][tT][aA]|[eE][vV][eE][nN][tT])[a-zA-Z][\w-]*|)$/;
// Text in which no object can stand, or one object of plain values that is neither a result nor an error.
const KEEP_ALIVE = /^([^{\\]*|[\t-\r ]*\{(?!.*"(result|error)")[^{}[\\]*\}[\t-\r ]*)$/is;

const mediaTypeIn = (contentType) => contentType.split(";")[0].trim().toLowerCase();
export const isJsonLines = (contentType) => /(ndjson|jsonl|jsonlines)$/.test(mediaTypeIn(contentType));
export const isStream = (contentType) => mediaTypeIn(contentType) === "text/event-stream" || isJsonLines(contentType);

/** A member that is repeated with the very same value has one meaning. */
export const parseTraffic = (text) => parseJson(text, MAX_INPUT_BYTES, (a, b) => sealText(a) === sealText(b));

/** Some readers honour a declared charset and some do not, so it must make no difference. */
function demandUtf8({ contentType, text }) {
  const others = [...contentType.matchAll(CHARSET)].filter(([, name]) => !/^(utf[-_]?8|us-ascii)$/i.test(name));
  const isHarmless = others.every(([, name]) => EXTENDS_ASCII.test(name)) && !/[^\0-\x7f]/.test(text);
  insist(!others.length || isHarmless, "a reply declares another charset than UTF-8");
}

function* serverSentFrames(text) {
  insist(!(text.includes("\n") && /\r(?!\n|$)/.test(text)), "the stream mixes bare CR line ends with others");
  let [name, data] = ["", []];
  for (const line of [...text.replace(/^\ufeff/, "").split(/\r\n|\r|\n/), ""]) {
    const [, field, value] = /^([^:]*):? ?(.*)$/s.exec(line);
    if (!line) {
      yield { name, data: data.join("\n") };
      [name, data] = ["", []];
    } else if (field === "data") {
      data.push(value);
    } else {
      insist(HARMLESS_FIELD.test(field) && !OTHER_LINE_BREAKS.test(line), "the stream has an ambiguous line");
      if (field === "event") name = value;
    }
  }
}

function* lineFrames(text) {
  for (const line of text.split("\n")) {
    const data = line.replace(/^[\t-\r ]+|(?<![\t-\r ])[\t-\r ]+$/g, "");
    insist(!data.includes("\r"), "a line holds a bare CR");
    yield { name: "", data };
  }
}

export const isKeepAlive = ({ name, data }) => !["", "message", "error"].includes(name) && KEEP_ALIVE.test(data);

export function* framesIn(reply) {
  demandUtf8(reply);
  for (const frame of (isJsonLines(reply.contentType) ? lineFrames : serverSentFrames)(reply.text)) {
    if (frame.data) yield frame;
  }
}

/** One at a time, so that a refusal comes before whatever is broken further on. */
export function* streamedEvents(reply, dialect) {
  for (const { name, data } of framesIn(reply)) {
    if (name === "error") {
      insist(!(data.includes("{") && mayShowPayload(parseTraffic(data))), "an error event holds a result");
      yield ERROR_EVENT;
    } else if (!isKeepAlive({ name, data })) {
      yield readEvent(parseTraffic(data), dialect);
    }
  }
}

export function wholeEvent(reply, { dialect, streams, isBare }) {
  const hasFailed = reply.status < 200 || reply.status >= 300;
  if (hasFailed && !reply.text.includes("{")) return ERROR_EVENT;
  demandUtf8(reply);
  const value = parseTraffic(reply.text);
  if (hasFailed && !mayShowPayload(value)) return ERROR_EVENT;
  const found = readEvent(value, dialect, isBare);
  insist(found !== ERROR_EVENT || isRpc(dialect) || streams, "a reply holds an error, but its status says success");
  insist(!found.kind.endsWith("update"), "a reply is one event of a stream, where a task is due");
  return found;
}
