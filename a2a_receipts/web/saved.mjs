// Finding the one event in a saved task or reply, and telling its dialect.
import { FOREIGN_MEMBERS, PAYLOAD_NAMES, RECEIPT_KEY, STATES, WRAPPERS, isContainer, readPayload } from "./events.mjs";
import { folded, isObject, without } from "./json.mjs";
import { inExactCase, insist, isEmpty } from "./parts.mjs";

const TRAFFIC_NAMES = [...PAYLOAD_NAMES, "artifact", "history", "parts"].map(folded);
export const RECEIPT_NAMES = ["issuer", "subject_card", "claims", "issued_at", "content_id", "signature"];

const holdsPayload = (object) => PAYLOAD_NAMES.some((name) => isContainer(object[name]));
const listOf = (value) => (Array.isArray(value) ? value : []);
const artifactPartsIn = (event) =>
  [event?.artifact, ...listOf(event?.artifacts)].flatMap((each) => listOf(each?.parts));

/** The members by which any reader, even one that ignores case, could take this for A2A traffic. */
export function signsOfTraffic(object) {
  const isSign = (name, value) =>
    name === "jsonrpc" ||
    (TRAFFIC_NAMES.includes(name) && isContainer(value)) ||
    (name === "kind" && FOREIGN_MEMBERS.has(value)) ||
    (name === "metadata" && isObject(value) && RECEIPT_KEY in value);
  return Object.keys(object).filter((name) => isSign(folded(name), object[name]));
}

/** Members that anyone could have added, and that would pass for a receipt's, a second payload or a second id. */
export function straysIn(object, wrappedIn = "") {
  const found = [
    ...signsOfTraffic(object),
    ...Object.keys(object).filter((name) => RECEIPT_NAMES.includes(folded(name))),
  ];
  const wrappers = { "": ["result", ...WRAPPERS.keys()], result: [...WRAPPERS.keys()] }[wrappedIn] ?? [];
  const wrapper = wrappers.find((name) => isObject(object[name]));
  const isUpdate = [WRAPPERS.get(wrappedIn), object.kind].includes("status-update");
  const withStatus = isUpdate ? ["status"] : ["status", "artifacts", "history"];
  const content = "status" in object ? withStatus : [isObject(object.artifact) ? "artifact" : "parts"];
  const expected = wrapper ? [wrapper, "jsonrpc"] : ["kind", "metadata", ...content];
  const within = wrapper ? straysIn(object[wrapper], wrapper) : [];
  const isOtherId = (name) => ["taskid", "task_id"].includes(folded(name)) && ![object.id, null, ""].includes(object[name]);
  const otherIds = !wrapper && !isUpdate && "status" in object ? Object.keys(object).filter(isOtherId) : [];
  return [...found.filter((name) => !expected.includes(name)), ...otherIds, ...within];
}

function guessDialect(event, isReply) {
  const { status, kind, history } = isObject(event) ? event : {};
  if (STATES.includes(status?.state) || (status?.state == null && !isEmpty(kind))) return "0.3-jsonrpc";
  const parts = artifactPartsIn(event);
  const isOld =
    status?.state === "TASK_STATE_CANCELLED" ||
    listOf((isObject(status) ? status.message : status == null && event)?.content).length ||
    (parts.every((part) => part?.data == null) && listOf(history).some((each) => listOf(each?.content).length)) ||
    parts.some((part) => !isEmpty(part?.file));
  return isOld && !isReply ? "0.3-rest" : "1.0-rest";
}

/** One event may show no sign of its dialect, so any that does decides. A history counts as it does in a task. */
export function dialectOfStream(replies) {
  const isReply = replies.length > 0 && "result" in replies[0];
  const events = replies.map((reply) => {
    const payload = isObject(reply.result) ? reply.result : reply;
    const wrapper = Object.keys(payload).find((name) => WRAPPERS.has(name));
    return wrapper ? payload[wrapper] : payload;
  });
  if (isReply || "jsonrpc" in (replies[0] ?? {})) return guessDialect(events[0], true).replace("rest", "jsonrpc");
  const hasData = events.some((event) => artifactPartsIn(event).some((part) => part?.data != null));
  const isOld = (event) => guessDialect(hasData ? without(event, "history") : event, false) === "0.3-rest";
  return events.some(isOld) ? "0.3-rest" : "1.0-rest";
}

export function readSaved(saved, namedDialect) {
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
  const wrappers = Object.keys(payload).filter((name) => WRAPPERS.has(name));
  const dialect = namedDialect ?? guessDialect(wrappers.length ? payload[wrappers[0]] : payload, isReply);
  return { ...readPayload(payload, dialect, !wrappers.length && (payload.kind ?? "task") === "task"), whole: saved };
}
