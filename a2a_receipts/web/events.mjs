// What an agent sends: a task, a message, an update or an error. What is ambiguous throws Malformed.
import { folded, isLongerThan, isNumber, isObject, isString, objectOf } from "./json.mjs";
import { inCamelCase, inExactCase, insist, isEmpty, member, objectIn, snakeCase, stringIn } from "./parts.mjs";

export const DIALECTS = ["1.0-jsonrpc", "1.0-rest", "0.3-jsonrpc", "0.3-rest"];
export const STATES = "unknown submitted working completed failed canceled input-required rejected auth-required".split(
  " ",
);
export const TERMINAL = ["completed", "failed", "canceled", "rejected"];
export const PAUSED = ["input-required", "auth-required"];
export const RECEIPT_KEY = "signed-receipts/v1";
export const WRAPPERS = new Map([
  ["task", "task"],
  ["message", "message"],
  ["msg", "message"],
  ["statusUpdate", "status-update"],
  ["status_update", "status-update"],
  ["artifactUpdate", "artifact-update"],
  ["artifact_update", "artifact-update"],
]);
export const FOREIGN_MEMBERS = new Map([
  ["task", ["artifact", "parts", "messageId"]],
  ["message", ["artifact", "artifacts", "status"]],
  ["status-update", ["artifact", "artifacts", "parts", "messageId"]],
  ["artifact-update", ["artifacts", "parts", "status", "messageId"]],
]);
export const PAYLOAD_NAMES = ["result", "tasks", "status", "artifacts", ...WRAPPERS.keys()];
export const ERROR_EVENT = { kind: "error", event: objectOf() };
const FOLDED_PAYLOADS = [...PAYLOAD_NAMES, "history"].map(folded);
const MAX_ID = 2048;

export const isContainer = (value) => isObject(value) || Array.isArray(value);
export const isRpc = (dialect) => dialect.endsWith("jsonrpc");
export const userRole = (dialect) => (dialect === "0.3-jsonrpc" ? "user" : "ROLE_USER");
export const receiptOf = ({ event }) => objectIn(event, "metadata")[RECEIPT_KEY];
export const replyReceiptOf = ({ event }) => objectIn(event, "metadata")[`${RECEIPT_KEY}/reply`];

export function idIn(object, name) {
  const id = stringIn(object, name);
  insist(!isLongerThan(id, MAX_ID), `${name} is too long`);
  return id;
}

/** `spelling` is there if it is not the dialect's own. */
export function stateOf({ event, dialect }) {
  const { state } = inExactCase(objectIn(event, "status"));
  const constantOf = (name) =>
    `TASK_STATE_${{ unknown: "unspecified", canceled: dialect === "0.3-rest" ? "cancelled" : name }[name] ?? name}`;
  const isSpelled = (name, number) =>
    dialect === "0.3-jsonrpc"
      ? state === name
      : state === constantOf(name).toUpperCase().replace("-", "_") || isNumber(state, number);
  const own = state == null ? "unknown" : STATES.find(isSpelled);
  if (own) return { state: own };
  const letters =
    isString(state) &&
    state
      .toLowerCase()
      .replace(/[-_]/g, "")
      .replace(/^taskstate/, "");
  const meant = letters === "cancelled" ? "canceled" : STATES.find((name) => name.replace("-", "") === letters);
  insist(meant, `the task's state is not one of ${dialect}`);
  return { state: meant, spelling: state };
}

export function statusMessageOf({ event, dialect }) {
  const [status, isOld] = [objectIn(event, "status"), dialect === "0.3-rest"];
  insist(isOld || status.update == null, "the status has a message in another dialect's member");
  return member(status, "message", isObject, isOld ? "update" : "message") ?? objectOf();
}

/**
 * `{kind, event, dialect, form}`, where `form` is "wrapped" or "bare" if that is not how the dialect gives the event.
 * `isBareTask` is for the calls whose answer is the task itself.
 */
export function readPayload(payload, dialect, isBareTask) {
  const wrappers = Object.keys(inExactCase(payload)).filter((name) => WRAPPERS.has(name));
  let [kind, event, form] = ["task", payload, ""];
  if (wrappers.length) {
    const filled = wrappers.filter((name) => payload[name] !== null);
    [kind, event] = [WRAPPERS.get(filled[0]), payload[filled[0]]];
    if (isBareTask || dialect === "0.3-jsonrpc") form = "wrapped";
    const isAlone =
      filled.length === 1 &&
      wrappers.filter((name) => WRAPPERS.get(name) === kind).length === 1 &&
      !["status", "artifacts", "kind"].some((name) => name in payload) &&
      (!form || Object.keys(payload).length === 1);
    insist(isAlone && isObject(event) && (!isBareTask || kind === "task"), "the payload is not exactly one event");
  } else if (!isBareTask) {
    const named = stringIn(payload, "kind");
    kind = named || ("id" in payload && isObject(payload.status) && "task");
    if (!named || dialect !== "0.3-jsonrpc") form = "bare";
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
  return { kind, event, dialect, form };
}

/** An error has a status and a message too, but as plain values. */
const payloadsIn = (reply) =>
  Object.entries(reply)
    .filter(([name]) => FOLDED_PAYLOADS.includes(folded(name)))
    .filter(([name, value]) => isContainer(value) || !["status", "message", "msg"].includes(folded(name)))
    .map(([, value]) => value);

/** Whether a reader could find a result in what a status or an event's name calls an error. */
export function mayShowPayload(value) {
  if (Array.isArray(value)) return value.some(mayShowPayload);
  const found = isObject(value) ? payloadsIn(value) : [value];
  return found.some((each) => isContainer(each) || (isString(each) && each.includes("{")));
}

/** The event in a whole reply, or in the data of one event of a stream. Its `whole` is that reply. */
export function readEvent(reply, dialect, isBareTask = false) {
  insist(isObject(reply), "a reply is not a JSON object");
  const { error, result } = inExactCase(reply);
  if (error != null) {
    const isPlain = (isObject(error) || isString(error)) && !isEmpty(error);
    insist(isPlain && payloadsIn(reply).every((each) => each === null), "an error is empty, or has a result beside it");
    return ERROR_EVENT;
  }
  insist(!isRpc(dialect) || isObject(result), "a reply holds neither a result nor an error");
  return { ...readPayload(isRpc(dialect) ? result : reply, dialect, isBareTask), whole: reply };
}
