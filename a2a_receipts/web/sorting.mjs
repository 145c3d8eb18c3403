// What a file is, by its content. This decides which checks a file gets, and never that it passes one.
import { RECEIPT_KEY, WRAPPERS, isContainer } from "./events.mjs";
import { isEvidence } from "./file.mjs";
import { MAX_INPUT_BYTES, Malformed, folded, isObject, isString, textOf } from "./json.mjs";
import { claimsOf } from "./receipt.mjs";
import { bodyOf, recordsIn } from "./records.mjs";
import { signsOfTraffic } from "./saved.mjs";

const GIVE_EVIDENCE = "Give a receipt, a task, a stream or an evidence file.";
const BINARY_FORMS = [
  [/^PK\x03\x04.*(xl\/|opendocument\.spreadsheet)/s, "a spreadsheet"],
  [/^PK\x03\x04|^\x1f\x8b/, "an archive", "Unpack it, and give the files in it."],
  [/^\xd0\xcf\x11\xe0/, "an office document"],
  [/^%PDF-/, "a PDF"],
  [/^(\x89PNG|\xff\xd8\xff|GIF8|RIFF....WEBP)/s, "an image"],
  [/^(\xff\xfe|\xfe\xff|[^\0]\0[^\0]\0|\0[^\0]\0[^\0])/, "text in UTF-16, as Windows PowerShell saves it", "Save it as UTF-8."],
];
const TEXT_FORMS = [
  [/^\s*</, "a web page or other markup"],
  [/^\s*-----BEGIN /, "a key or a certificate"],
  [/^\s*[^\s{[][^\n,;\t]*[,;\t][^\n]*\n[^\n,;\t]*[,;\t]/, "a spreadsheet"],
];
const SIGNS_IN_TEXT = /a2a\.signed-receipt|signed-receipts\/v1|a2a-receipts\/(evidence|bundle)|["“”](schema|content_id|subject_card|artifacts|jsonrpc|contextId|task)["“”]\s*:/;
const STREAM_START = /^[\r\n]*(data|event|id|retry)?:/;
const RECEIPT_SIGNS = ["subject_card", "claims", "content_id"];
const USER_ROLES = ["user", "ROLE_USER"];

const none = (what, where = GIVE_EVIDENCE, role = "other") => ({ role, what, advice: `This seems to be ${what}. ${where}` });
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
export function messageIn(body) {
  const holder = isObject(body.params) ? body.params : body;
  return [holder.message, holder.request, body].find((each) => isObject(each) && USER_ROLES.includes(each.role));
}

function isRequest(value) {
  if (isString(value.method) && !("result" in value)) return true;
  return Boolean(messageIn(value)) && !carriesReceipt(messageIn(value)) && !carriesReceipt(value) && !("status" in value);
}

function didsIn(value) {
  if (isDocument(value)) return [value.id];
  const names = Object.keys(value);
  return names.length && names.every((name) => name.startsWith("did:")) ? names : null;
}

export function sortValue(value) {
  if (!isObject(value)) return none("JSON of another kind");
  if (isEvidence(value)) return evidence("bundle", "request" in value ? "an evidence file" : "a bundle");
  if (isSeal(value)) return none("a Seal", "Give the action that it is for as well.", "seal");
  const isReceipt = Object.keys(value).some((name) => RECEIPT_SIGNS.includes(folded(name))) || /^a2a\.signed-receipt/.test(isString(value.schema) ? value.schema : "") || (isObject(value.signature) && "issuer" in value);
  if (!isReceipt && isRequest(value)) return none("a request", "Give it as the request, beside the answer that it got.", "request");
  if (taskListIn(value)) return evidence("list", "a list of tasks");
  if (signsOfTraffic(value).length) return evidence("task", "a task or a message");
  if (claimsOf(value, "ledger.checkpoint").length) return { ...evidence("receipt", "a checkpoint"), role: "checkpoint" };
  if (isReceipt) return evidence("receipt", "a receipt");
  const dids = didsIn(value);
  if (dids) {
    const what = isDocument(value) ? "a DID document" : "a map of DID documents";
    return { ...none(what, "Give it as a DID document, beside the evidence that it has the keys for.", "documents"), dids };
  }
  if (isLogEntry(value)) return none("a did:webvh log", "It is not read here. For its DID document, run: a2a-receipts resolve DID --log FILE --document");
  if ("skills" in value && "name" in value) return none("an agent card");
  if ("kty" in value || Array.isArray(value.keys)) return none("a key or a certificate");
  return none("JSON with no sign of a receipt, a task or an evidence file", GIVE_EVIDENCE, "action");
}

function startOf(input) {
  return isString(input) ? input.slice(0, 4096) : String.fromCharCode(...input.subarray(0, 4096));
}

function formIn(forms, text) {
  const [, ...words] = forms.find(([pattern]) => pattern.test(text)) ?? [];
  return words.length ? none(...words) : null;
}

function broken(text, error) {
  const other = formIn(TEXT_FORMS, text.slice(0, 4096));
  if (SIGNS_IN_TEXT.test(text) && !/^\s*</.test(text)) return { ...evidence("broken", "broken JSON"), error };
  return other ?? (/^\s*([{[`]|HTTP\/)/.test(text) ? none(`broken JSON (${error.message})`) : none("plain text"));
}

/** An event of a stream that was saved as JSON Lines, and that no list holds. */
function isUpdate({ value }) {
  const payload = isObject(value?.result) ? value.result : value;
  const kinds = isObject(payload) ? [payload.kind, ...Object.keys(payload).filter((name) => isContainer(payload[name])).map((name) => WRAPPERS.get(name))] : [];
  return kinds.includes("status-update") || kinds.includes("artifact-update");
}

function sortBody(body) {
  if (!body.text.trim()) return none(body.headers ? "an HTTP response without a body" : "an empty file");
  if (STREAM_START.test(body.text) && /^data:/m.test(body.text)) return evidence("stream", "an event stream");
  const records = recordsIn(body);
  const [first] = records;
  if (records.length > 1 && records.some(isUpdate)) return { ...evidence("stream", "an event stream"), isJsonLines: true };
  if (records.length === 1 && first.error) return broken(body.text, first.error);
  if (records.length === 1 && !Array.isArray(first.value)) return { ...sortValue(first.value), records };
  const sorts = records.flatMap(({ value, error, text }) => (error ? broken(text, error) : [value].flat().map(sortValue)));
  if (!sorts.length) return none("an empty list");
  const isAlike = sorts.every(({ role }) => role === sorts[0].role);
  if (isAlike && records.length === 1 && sorts[0].role === "documents") return { ...sorts[0], dids: sorts.flatMap(({ dids }) => dids) };
  if (!sorts.some(({ form }) => form)) return isAlike && sorts[0].role === "other" ? sorts[0] : none("a list with no sign of a receipt, a task or an evidence file");
  const areCheckpoints = isAlike && records.length === 1 && sorts[0].role === "checkpoint";
  return { ...evidence("list", "a list"), ...(areCheckpoints && { role: "checkpoint", what: "a list of checkpoints" }), records };
}

/** `{role, form, what, advice, dids}`, and for the checks the `body`, its `records`, and the `error` of a broken one. */
export function sortInput(input) {
  const binary = formIn(BINARY_FORMS, startOf(input));
  if (binary) return binary;
  try {
    const body = bodyOf(textOf(input, MAX_INPUT_BYTES));
    return { ...sortBody(body), body };
  } catch (error) {
    if (!(error instanceof Malformed)) throw error;
    const start = isString(input) ? input.slice(0, 2 ** 20) : new TextDecoder().decode(input.subarray(0, 2 ** 20));
    return SIGNS_IN_TEXT.test(start) ? { ...evidence("broken", "a broken file"), error } : none(`a file of another kind (${error.message})`);
  }
}
