// What a file is, by its content. This decides which checks a file gets, and never that it passes one.
import { PAYLOAD_NAMES, RECEIPT_KEY, TERMINAL, isContainer, stateOf } from "./events.mjs";
import { isEvidence } from "./file.mjs";
import { MAX_INPUT_BYTES, Malformed, isObject, isString, textOf } from "./json.mjs";
import { claimsOf } from "./receipt.mjs";
import { bodyOf, fenceIn, recordsIn } from "./records.mjs";
import { readSaved, signsOfTraffic } from "./saved.mjs";

const GIVE_EVIDENCE = "Give a receipt, a task, a stream or an evidence file.";
const BINARY_FORMS = [
  [/^PK\x03\x04.*(xl\/|opendocument\.spreadsheet)/s, "a spreadsheet"],
  [/^PK\x03\x04|^\x1f\x8b/, "a compressed file", "Unpack it, and give the files in it."],
  [/^\xd0\xcf\x11\xe0/, "an office document"],
  [/^%PDF-/, "a PDF"],
  [/^(\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP)/s, "an image"],
  [
    /^(\xff\xfe|\xfe\xff|[^\0]\0[^\0]\0|\0[^\0]\0[^\0])/,
    "text in UTF-16, as Windows PowerShell saves it",
    "Save it as UTF-8.",
  ],
];
const TEXT_FORMS = [
  [/^\s*-----BEGIN /, "a key or a certificate"],
  [/^\s*[^\s{[][^\n,;\t]*[,;\t][^\n]*\n[^\n,;\t]*[,;\t]/, "a spreadsheet"],
];
const SIGNS_IN_TEXT =
  /"(content_id|signature|subject_card|claims|task_id|replies|checkpoint|jsonrpc|artifacts|contextId|messageId)"\s*:/;
const OPENS_AS_JSON = /^[ \t\r\n]*(\{|\[[ \t]*([{["\]\r\n]|$))/;
const OPENS_AS_STREAM = /^[\r\n]*:|(^|[\r\n])[ \t]*data: ?\{/;
const MAX_SNIFFED = 2 ** 20;
const RECEIPT_SIGNS = ["signature", "subject_card", "claims"];
const WEAKER_SIGNS = ["content_id", "task_id", "replies", "checkpoint"];
const MESSAGE_NAMES = ["message", "msg", "parts", "content"];
const REPLY_NAMES = PAYLOAD_NAMES.filter((name) => !MESSAGE_NAMES.includes(name));
const USER_ROLES = ["user", "ROLE_USER"];

const none = (what, where = GIVE_EVIDENCE, role = "other") => ({
  role,
  what,
  advice: `This seems to be ${what}. ${where}`,
});
const evidence = (form, what) => ({ role: "evidence", form, what });
const isDocument = (value) => isObject(value) && isString(value.id) && value.id.startsWith("did:");
const isLogEntry = (value) => isObject(value) && "versionId" in value && "parameters" in value;
const carriesReceipt = ({ metadata }) => Boolean(metadata?.[RECEIPT_KEY] ?? metadata?.[`${RECEIPT_KEY}/reply`]);

export const isSeal = (value) =>
  ("signature_ed25519" in value && !("signature" in value) && !carriesReceipt(value)) ||
  ("content_hash" in value && !("signature" in value) && !signsOfTraffic(value).length);

/** `{holder, items}` if this is a list of tasks as an agent gives it. */
export function taskListIn(value) {
  const holder = [value.result, value].find((each) => isObject(each) && Array.isArray(each.tasks));
  if (holder) return { holder, name: "tasks" };
  return Array.isArray(value.result) && "jsonrpc" in value ? { holder: value, name: "result" } : null;
}

/** The caller's message in the body of a request, or the bare message. */
function messageIn(body) {
  const holder = isObject(body.params) ? body.params : body;
  return [holder.message, holder.request, body].find((each) => isObject(each) && USER_ROLES.includes(each.role));
}

function isRequest(value) {
  if (MESSAGE_NAMES.some((name) => isObject(value[name]) && carriesReceipt(value[name]))) return false;
  return (isString(value.method) && "params" in value) || Boolean(messageIn(value) && !carriesReceipt(messageIn(value)));
}

function didsIn(value) {
  if (isDocument(value)) return [value.id];
  const names = Object.keys(value);
  return names.length && names.every((name) => name.startsWith("did:")) ? names : null;
}

/** Anyone can add a member to a reply. So whatever could be one is checked as one, and never set aside as another file. */
function foreign(value) {
  if (REPLY_NAMES.some((name) => isContainer(value[name])) || carriesReceipt(value)) return null;
  if (isRequest(value)) return none("a request", "Give it as the request, beside the answer that it got.", "request");
  if (MESSAGE_NAMES.some((name) => isContainer(value[name]))) return null;
  if (isSeal(value)) return none("a Seal", "Give the action that it is for as well.", "seal");
  if ("cursor" in value && "kind" in value) {
    return none("a ledger's feed", "Ask for the output of: a2a-receipts ledger export");
  }
  const dids = didsIn(value);
  if (dids && (signsOfTraffic(value).length || [...WEAKER_SIGNS, "error"].some((name) => name in value))) {
    return none("a DID document with members of a reply or an evidence file");
  }
  if (dids) {
    const what = isDocument(value) ? "a DID document" : "a map of DID documents";
    return {
      ...none(what, "Give it as a DID document, beside the evidence that it has the keys for.", "documents"),
      dids,
    };
  }
  if (isLogEntry(value)) {
    return none(
      "a did:webvh log",
      "It is not read here. For its DID document, run: a2a-receipts resolve DID --log FILE --document",
    );
  }
  if ("skills" in value && "name" in value) return none("an agent card");
  return "kty" in value || Array.isArray(value.keys) ? none("a key or a certificate") : null;
}

export function sortValue(value) {
  if (!isObject(value)) return none("JSON of another kind");
  if (isEvidence(value)) return evidence("bundle", "request" in value ? "an evidence file" : "a bundle");
  const isReceipt = RECEIPT_SIGNS.some((name) => name in value);
  const other = !isReceipt && foreign(value);
  if (other) return other;
  if (taskListIn(value)) return evidence("list", "a list of tasks");
  if (signsOfTraffic(value).length || (!isReceipt && isObject(value.error)))
    return evidence("task", "a task or a message");
  if (claimsOf(value, "ledger.checkpoint").length)
    return { ...evidence("receipt", "a checkpoint"), role: "checkpoint" };
  if (isReceipt || WEAKER_SIGNS.some((name) => name in value)) return evidence("receipt", "a receipt");
  return none("JSON with no sign of a receipt, a task or an evidence file", GIVE_EVIDENCE, "action");
}

function startOf(input) {
  return isString(input) ? input.slice(0, 4096) : String.fromCharCode(...input.subarray(0, 4096));
}

function formIn(forms, text) {
  const [, ...words] = forms.find(([pattern]) => pattern.test(text)) ?? [];
  return words.length ? none(...words) : null;
}

const broken = (error) => ({ ...evidence("broken", "a broken file"), error });

function kindOfEvent({ value }) {
  try {
    const found = readSaved(value);
    return { kind: found.kind, isWhole: found.kind === "message" || TERMINAL.includes(stateOf(found).state) };
  } catch (error) {
    if (!(error instanceof Malformed)) throw error;
  }
}

/** Events that were saved one after another, without their framing. No list of tasks holds an update. */
function isStreamOf(records) {
  const [first, second] = records.length > 1 ? records.slice(0, 2).map(kindOfEvent) : [];
  return first && !first.isWhole && [first, second].some((each) => each?.kind.endsWith("update"));
}

function sortBody(body) {
  if (!body.text.trim()) return none(body.headers ? "an HTTP response with no body" : "an empty file");
  const start = body.text.slice(0, MAX_SNIFFED);
  if (!OPENS_AS_JSON.test(start)) {
    const fence = fenceIn({ ...body, text: start });
    if (/^\s*</.test(start)) return none("HTML or other markup");
    if (fence) return SIGNS_IN_TEXT.test(start) ? broken(fence) : none("text with a Markdown fence");
    if (OPENS_AS_STREAM.test(start)) return evidence("stream", "an event stream");
    if (!SIGNS_IN_TEXT.test(start)) return formIn(TEXT_FORMS, start.slice(0, 4096)) ?? none("plain text");
  }
  const records = recordsIn(body);
  if (isStreamOf(records)) {
    const lines = records.map(({ text, error }) => (error ? text : text.replace(/[\r\n]/g, " ")));
    return { ...evidence("stream", "an event stream"), lines: lines.join("\n") };
  }
  const [first] = records;
  if (records.length === 1 && first.error) return broken(first.error);
  if (records.length === 1 && !Array.isArray(first.value)) return { ...sortValue(first.value), records };
  const sorts = records.flatMap(({ value, error }) => (error ? broken(error) : [value].flat().map(sortValue)));
  if (!sorts.length) return none("an empty list");
  const isAlike = sorts.every(({ role }) => role === sorts[0].role);
  if (isAlike && records.length === 1 && sorts[0].role === "documents")
    return { ...sorts[0], dids: sorts.flatMap(({ dids }) => dids) };
  if (!sorts.some(({ form }) => form))
    return isAlike && sorts[0].role === "other"
      ? sorts[0]
      : none("a list with no sign of a receipt, a task or an evidence file");
  if (!isAlike || sorts[0].role !== "checkpoint") return { ...evidence("list", "a list"), records };
  const asOneText = records.length > 1 ? `[${records.map(({ text }) => text)}]` : undefined;
  return { ...evidence("list", "a list of checkpoints"), role: "checkpoint", records, asOneText };
}

/** An HTTP header may hold any byte, but the body must be UTF-8. */
function withPlainHeaders(input) {
  if (isString(input)) return input;
  const start = new TextDecoder("latin1").decode(input.subarray(0, MAX_SNIFFED));
  const end = start.length - bodyOf(start).text.length;
  return end ? input.map((byte, place) => (place < end && byte > 127 ? "?".charCodeAt() : byte)) : input;
}

/** `{role, form, what, advice, dids}`, and for the checks the `body`, its `records`, and the `error` of a broken one. */
export function sortInput(input) {
  const binary = formIn(BINARY_FORMS, startOf(input));
  if (binary) return binary;
  try {
    const body = bodyOf(textOf(withPlainHeaders(input), MAX_INPUT_BYTES));
    return { ...sortBody(body), body };
  } catch (error) {
    if (!(error instanceof Malformed)) throw error;
    const start = isString(input)
      ? input.slice(0, MAX_SNIFFED)
      : new TextDecoder().decode(input.subarray(0, MAX_SNIFFED));
    const isOurs = OPENS_AS_JSON.test(start) || /^\s*HTTP\//.test(start) || SIGNS_IN_TEXT.test(start);
    return isOurs ? broken(error) : (formIn(TEXT_FORMS, start.slice(0, 4096)) ?? none("a file of another kind"));
  }
}
