// Finding the one event in a saved task or reply, and telling its dialect.
import { FOREIGN_MEMBERS, PAYLOAD_NAMES, RECEIPT_KEY, STATES, WRAPPERS, isContainer, readPayload } from "./events.mjs";
import { folded, isObject, without } from "./json.mjs";
import { inExactCase, insist, isEmpty } from "./parts.mjs";

const TRAFFIC_NAMES = [...PAYLOAD_NAMES, "artifact", "history", "parts"].map(folded);
export const RECEIPT_NAMES = ["issuer", "subject_card", "claims", "issued_at", "content_id", "signature"];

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

/** One event may show no sign of its dialect, so the first that does decides. */
export function dialectOfStream(replies) {
  const isRpc = replies.some((each) => "jsonrpc" in each || "result" in each);
  const guesses = replies.map((reply) => {
    const payload = isObject(reply.result) ? reply.result : reply;
    const wrapper = Object.keys(payload).find((name) => WRAPPERS.has(name));
    return guessDialect(wrapper ? payload[wrapper] : payload, isRpc);
  });
  if (isRpc) return guesses.includes("0.3-jsonrpc") ? "0.3-jsonrpc" : "1.0-jsonrpc";
  return guesses.includes("0.3-rest") ? "0.3-rest" : "1.0-rest";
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
  const isList = Array.isArray(payload.tasks) || (Array.isArray(saved.result) && "jsonrpc" in saved);
  insist(!isList, "this is a list of tasks; give one task");
  const wrappers = Object.keys(payload).filter((name) => WRAPPERS.has(name));
  const dialect = namedDialect ?? guessDialect(wrappers.length ? payload[wrappers[0]] : payload, isReply);
  return { ...readPayload(payload, dialect, !wrappers.length && (payload.kind ?? "task") === "task"), whole: saved };
}
