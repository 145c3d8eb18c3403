// When things happened, and on whose word.
import { fromBase64 } from "./bytes.mjs";
import { isString } from "./json.mjs";
import { moment } from "./time.mjs";

const MAX_TOKENS = 1000;
const MAX_TOKEN_TEXT = 90_000;
// The object identifier of an RFC 3161 TSTInfo, and the first GeneralizedTime after it.
const TST_INFO = "\x2a\x86\x48\x86\xf7\x0d\x01\x09\x10\x01\x04";
const GENERALIZED_TIME = /\x18[\x0f-\x20](\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(?:\.\d+)?Z/;
const DOCUMENT_WORDS = {
  "your documents": "the DID document that you gave",
  "a fetch": "the DID document that was fetched",
  "the bundle's own documents": "the DID document inside the file",
};

const realTime = (text) => (Number.isNaN(moment(text)) ? null : text);

/** The time that a token states. Nothing about it is checked. */
function statedTime(token) {
  const bytes = (isString(token) && token.length <= MAX_TOKEN_TEXT && fromBase64(token)) || [];
  const [, content = ""] = Array.from(bytes, (byte) => String.fromCharCode(byte))
    .join("")
    .split(TST_INFO);
  const [, year, month, day, ...time] = GENERALIZED_TIME.exec(content) ?? [];
  return realTime(`${year}-${month}-${day}T${time.join(":")}Z`);
}

function subjectOf({ part, kind, receipt }) {
  if (part === "checkpoint") return "the log's checkpoint";
  if (part === "held checkpoint") return "a checkpoint that you hold";
  const named = {
    message: "the receipt for the message",
    request: "the caller's request",
    acknowledgement: "the caller's acknowledgement",
  };
  return named[kind] ?? `the receipt for task ${receipt.task_id}`;
}

function* eventsOf(verdict) {
  const { receipt, result, key_source: source, findings } = verdict;
  const { kid } = receipt.signature;
  const word = `the clock of its signer, ${result === "VALID" && verdict.issuer ? "" : "who claims to be "}${kid.split("#")[0]}`;
  yield {
    event: "signed",
    at: realTime(receipt.issued_at),
    what: subjectOf(verdict),
    word,
    checked: result === "VALID",
  };
  for (const [event, applies] of [
    ["revoked", verdict.reason === "KEY_REVOKED"],
    ["expires", verdict.refusals.some(({ code }) => code === "KEY_EXPIRED")],
  ]) {
    const at = realTime(findings.ends?.[event]);
    const checked = source !== "the bundle's own documents";
    if (at || applies) yield { event, at, what: `the key ${kid}`, word: DOCUMENT_WORDS[source], checked };
  }
}

/** `signed` are the verdicts on all the receipts of a file. What has no time comes last. */
export function timelineOf(signed, timestamps = []) {
  const stamped = timestamps.slice(0, MAX_TOKENS).map((each) => ({
    event: "timestamped",
    at: statedTime(each?.token),
    what: "some of the file's receipts",
    word: "a timestamp token in the file, which was not checked here",
    checked: false,
  }));
  const events = [...signed.filter((each) => each?.receipt).flatMap((each) => [...eventsOf(each)]), ...stamped];
  const rank = ({ at }) => (at ? moment(at) : Number.MAX_VALUE);
  return [...new Map(events.map((each) => [JSON.stringify(each), each])).values()].sort((a, b) => rank(a) - rank(b));
}
