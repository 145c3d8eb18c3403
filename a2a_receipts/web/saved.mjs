// Finding the one event in a saved task or reply, and telling its dialect.
import { folded, isObject, without } from "./json.mjs";
import { inCamelCase, inExactCase, insist, isEmpty, objectIn, snakeCase } from "./parts.mjs";

export const DIALECTS = ["1.0-jsonrpc", "1.0-rest", "0.3-jsonrpc", "0.3-rest"];
export const STATES =
  "unknown submitted working completed failed canceled input-required rejected auth-required".split(" ");
const RECEIPT_KEY = "signed-receipts/v1";
const WRAPPERS = new Map([
  ["task", "task"],
  ["message", "message"],
  ["msg", "message"],
  ["statusUpdate", "status-update"],
  ["status_update", "status-update"],
  ["artifactUpdate", "artifact-update"],
  ["artifact_update", "artifact-update"],
]);
const FOREIGN_MEMBERS = new Map([
  ["task", ["artifact", "parts", "messageId"]],
  ["message", ["artifact", "artifacts", "status"]],
  ["status-update", ["artifact", "artifacts", "parts", "messageId"]],
  ["artifact-update", ["artifacts", "parts", "status", "messageId"]],
]);
const PAYLOAD_NAMES = ["result", "tasks", "status", "artifacts", ...WRAPPERS.keys()];
const TRAFFIC_NAMES = [...PAYLOAD_NAMES, "artifact", "history", "parts"].map(folded);
const RECEIPT_NAMES = ["issuer", "subject_card", "claims", "issued_at", "content_id", "signature"];

const isContainer = (value) => isObject(value) || Array.isArray(value);
const holdsPayload = (object) => PAYLOAD_NAMES.some((name) => isContainer(object[name]));
const listOf = (value) => (Array.isArray(value) ? value : []);

/** The members by which any reader, even one that ignores case, could take this for A2A traffic. */
export function signsOfTraffic(object) {
  const isSign = (name, value) =>
    name === "jsonrpc" ||
    (TRAFFIC_NAMES.includes(name) && isContainer(value)) ||
    (name === "kind" && FOREIGN_MEMBERS.has(value)) ||
    (name === "metadata" && isObject(value) && RECEIPT_KEY in value);
  return Object.keys(object).filter((name) => isSign(folded(name), object[name]));
}

/** Members that anyone could have added, and that would pass for a receipt's or for a second payload. */
export function straysIn(object, wrappers = ["result", "task", "message", "msg"]) {
  const found = [
    ...signsOfTraffic(object),
    ...Object.keys(object).filter((name) => RECEIPT_NAMES.includes(folded(name))),
  ];
  const wrapper = wrappers.find((name) => isObject(object[name]));
  const content = "status" in object ? ["status", "artifacts", "history"] : ["parts"];
  const expected = wrapper ? [wrapper, "jsonrpc"] : ["kind", "metadata", ...content];
  const within = wrapper ? straysIn(object[wrapper], wrapper === "result" ? wrappers.slice(1) : []) : [];
  return [...found.filter((name) => !expected.includes(name)), ...within];
}

function guessDialect(event, isReply) {
  const { status, kind, artifact, artifacts, history } = isObject(event) ? event : {};
  if (STATES.includes(status?.state) || (status?.state == null && !isEmpty(kind))) return "0.3-jsonrpc";
  const parts = [artifact, ...listOf(artifacts)].flatMap((each) => listOf(each?.parts));
  const isOld =
    status?.state === "TASK_STATE_CANCELLED" ||
    listOf((isObject(status) ? status.message : status == null && event)?.content).length ||
    (parts.every((part) => part?.data == null) && listOf(history).some((each) => listOf(each?.content).length)) ||
    parts.some((part) => !isEmpty(part?.file));
  return isOld && !isReply ? "0.3-rest" : "1.0-rest";
}

/** `form` is "wrapped" or "bare" if that is not how the dialect gives such an event. */
export function readEvent(saved, namedDialect) {
  const isReply = isObject(saved?.result);
  insist(
    !isReply || (inExactCase(saved).error == null && !holdsPayload(without(saved, "result"))),
    "a reply holds more than its result",
  );
  const payload = isReply ? saved.result : saved;
  insist(
    isObject(payload) && (holdsPayload(payload) || "kind" in payload),
    "this is neither a task nor a reply with one",
  );
  const isList = Array.isArray(payload.tasks) || (Array.isArray(saved.result) && "jsonrpc" in saved);
  insist(!isList, "this is a list of tasks; give one task");
  const wrappers = Object.keys(payload).filter((name) => WRAPPERS.has(name));
  const dialect = namedDialect ?? guessDialect(wrappers.length ? payload[wrappers[0]] : payload, isReply);
  let [kind, event] = [inExactCase(payload).kind ?? "task", payload];
  if (wrappers.length) {
    insist(dialect !== "0.3-jsonrpc" || Object.keys(payload).length === 1, "the payload is not exactly one event");
    const filled = wrappers.filter((name) => payload[name] !== null);
    [kind, event] = [WRAPPERS.get(filled[0]), payload[filled[0]]];
    const isAlone = filled.length === 1 && wrappers.filter((name) => WRAPPERS.get(name) === kind).length === 1;
    insist(
      isAlone && isObject(event) && !["status", "artifacts", "kind"].some((name) => name in payload),
      "the payload is not exactly one event",
    );
  }
  insist(
    FOREIGN_MEMBERS.has(kind) && (inExactCase(event).kind ?? kind) === kind,
    "the event's kind is unknown, or another's",
  );
  const foreign = [...FOREIGN_MEMBERS.get(kind), ...WRAPPERS.keys()];
  insist(
    !foreign.some((name) => name in event || snakeCase(name) in event),
    "the event has members of another kind of event",
  );
  if (kind !== "message") inCamelCase(event, dialect);
  const form = dialect === "0.3-jsonrpc" ? wrappers.length && "wrapped" : !wrappers.length && kind !== "task" && "bare";
  const metadata = objectIn(event, "metadata");
  return { kind, event, dialect, form, receipt: metadata[RECEIPT_KEY], replyReceipt: metadata[`${RECEIPT_KEY}/reply`] };
}
