// The request that sent a message or read a task, and whether a receipt answers it. What is ambiguous throws Malformed.
import { evidenceIn } from "./binding.mjs";
import { digest } from "./canonical.mjs";
import { FOREIGN_MEMBERS, RECEIPT_KEY, WRAPPERS, idIn } from "./events.mjs";
import { Malformed, folded, isLongerThan, isObject, isString, objectOf, without } from "./json.mjs";
import { inExactCase, insist, isEmpty, member, messageParts, objectIn, stringIn } from "./parts.mjs";
import { claimsOf } from "./receipt.mjs";
import { PartList } from "./said.mjs";

const METHODS = new Map(
  Object.entries({
    send: ["SendMessage", "message/send"],
    stream: ["SendStreamingMessage", "message/stream"],
    get: ["GetTask", "tasks/get"],
    cancel: ["CancelTask", "tasks/cancel"],
    subscribe: ["SubscribeToTask", "tasks/resubscribe"],
  }).flatMap(([operation, [name, oldName]]) => [
    [name, { operation, dialect: "1.0-jsonrpc" }],
    [oldName, { operation, dialect: "0.3-jsonrpc" }],
  ]),
);
export const OTHER_TURNS = "the task's other messages, which this client did not send";
export const OPEN_REQUEST = "which request the task answers";
export const NO_ADDRESS = "the tenant, the ids and the exact large integers of your message";
const NO_CALL = "the request neither sends a message nor reads a task";
const ANY_METHOD = /Message$|Task|AgentCard$|^(message|tasks|agent)\//;
const RPC_MEMBERS = ["jsonrpc", "id", "method", "params"];
const ADDRESS_MEMBERS = ["contextid", "taskid", "referencetaskids"];
const PLAIN_URL = /^https?:\/\/(?:[\w.~-]+|\[[\da-f:.]+\])(?::(\d{1,5}))?(\/[^?#\0- ]*)?$/i;
const ROUTE =
  /\/(?:message:(send|stream)|tasks\/([^/]+?)(?::(cancel|subscribe)|(\/pushNotificationConfigs(?:\/[^/]+)?))?)\/?$/iu;
const MAX_TENANT = 2048;

const has = (holder, ...names) => isObject(holder) && names.some((name) => name in holder);
const isSending = ({ operation }) => operation === "send" || operation === "stream";
const isBoolean = (value) => typeof value === "boolean";

/** URL parsers differ, so only the form in which a client saves one is read. */
function pathOf(url) {
  const [fits, port = 0, encoded = "/"] = PLAIN_URL.exec(url) ?? [];
  try {
    const path = decodeURIComponent(encoded);
    if (fits && port <= 65535 && url.isWellFormed() && !/[/\\]\.\.?([/\\;]|$)/.test(path)) return path;
  } catch (error) {
    if (!(error instanceof URIError)) throw error;
  }
  throw new Malformed("the request's url is not a plain one; a2a-receipts verify may read it");
}

/** For HTTP+JSON, or else undefined. */
function routeOf(path, version, hasBody) {
  const loose = path
    .replace(/;[^/]*/g, "")
    .replace(/[/\\]+/g, "/")
    .replace(/(?<![/ \t\r\n])[/ \t\r\n]+$/, "");
  const isPosted = hasBody || /:(send|stream|cancel)\/?$/iu.test(path);
  for (const match of [path, loose].map((each) => ROUTE.exec(each)).filter(Boolean)) {
    const [, sending, taskId, verb, config] = match;
    insist(!config, NO_CALL);
    const operation = folded(sending ?? verb ?? "get");
    if (operation !== "subscribe" && isPosted === (operation === "get")) continue;
    const base = match.input.slice(0, match.index);
    const isOld = /\/v1$/i.test(base) && !version.startsWith("1");
    return { operation, taskId, dialect: isOld ? "0.3-rest" : "1.0-rest", prefix: isOld ? base.slice(0, -3) : base };
  }
}

function mayBePush(body) {
  const hasSlot = (holder) => has(holder?.metadata, RECEIPT_KEY);
  const wrapped = [...WRAPPERS.keys()].map((name) => body[name]);
  return (
    wrapped.some((each) => has(each, "status", "artifact", "artifacts", "parts")) ||
    [...wrapped, body.request].some((each) => hasSlot(each) || has(each, "messageId", "message_id")) ||
    hasSlot(body) ||
    has(body.status, "state") ||
    FOREIGN_MEMBERS.has(body.kind)
  );
}

function mayBeRpc(body) {
  const any = objectOf(Object.fromEntries(Object.entries(body).map(([name, value]) => [folded(name), value])));
  return "jsonrpc" in any || (isString(any.method) && ANY_METHOD.test(any.method)) || has(any.params, "message");
}

function callOf(route, body) {
  const [method, ambiguous] = [METHODS.get(body.method), "the request could be taken for two different calls"];
  insist(route ? !(isSending(route) && isEmpty(body)) : method, NO_CALL);
  insist(!(isObject(body.result) && mayBePush(body.result)), ambiguous);
  const isOnlyRpc = method && isSending(method) && Object.keys(body).every((name) => RPC_MEMBERS.includes(name));
  if (route && !(isSending(route) && isOnlyRpc)) {
    const hasTwin = isSending(route)
      ? route.dialect === "1.0-rest" && body.request != null
      : mayBePush(without(body, "metadata"));
    insist(!mayBeRpc(body) && !hasTwin, ambiguous);
    return { ...route, params: body, mayPoll: true };
  }
  insist(!mayBePush(body), ambiguous);
  const params = objectIn(inExactCase(body), "params");
  const taskId = isSending(method) ? undefined : stringIn(params, "id");
  insist(taskId !== "", NO_CALL);
  return { ...method, taskId, params, prefix: "", mayPoll: !route };
}

function asksToWait(params, dialect) {
  const asked = objectIn(params, "configuration");
  return dialect.startsWith("0.3")
    ? member(asked, "blocking", isBoolean)
    : !member(asked, "returnImmediately", isBoolean);
}

/** The call. One that sends a message has its `parts`, and the `digest` and `address` that a receipt must list. */
export async function readRequest(url, version, body) {
  const route = routeOf(pathOf(url), version, !isEmpty(body));
  const { operation, dialect, prefix, params, taskId, mayPoll } = callOf(route, body);
  const streams = operation === "subscribe" || operation === "stream" || route?.operation === "stream";
  const message = member(params, "message", isObject, dialect === "0.3-rest" ? "request" : "message") ?? objectOf();
  [params, params.message, params.request].filter(isObject).forEach(inExactCase);
  const inPath = prefix.replace(/^\/+|(?<!\/)\/+$/g, "");
  insist(!isLongerThan(inPath, MAX_TENANT), "the tenant is too long");
  if (!inPath && dialect.startsWith("1.0")) idIn(params, "tenant");
  if (taskId) return { dialect, streams, taskId, mayPoll, isBare: !streams };
  const [messageId, parts] = [stringIn(message, "messageId"), messageParts(message, dialect)];
  const isGiven = (value) => value !== null && value !== "" && !(Array.isArray(value) && !value.length);
  const facts = {
    ids: Object.keys(message)
      .sort()
      .map((name) => [folded(name).replaceAll("_", ""), message[name]])
      .filter(([name, value]) => ADDRESS_MEMBERS.includes(name) && isGiven(value)),
    integers: await new PartList(parts).integers(),
    messageId,
    request: await digest({ messageId, parts }),
    tenant: isEmpty(params.tenant) ? "" : params.tenant,
  };
  return {
    ...{ dialect, streams, prefix, mayPoll, messageId, parts, body, message },
    taskId: stringIn(message, "taskId"),
    blocks: operation === "send" && asksToWait(params, dialect),
    signature: isObject(params.metadata) ? params.metadata[`${RECEIPT_KEY}/caller`] : undefined,
    digest: facts.request,
    address: await digest({ ...facts, path: prefix.split("/").at(-1) }),
    tenantless: await digest({ ...facts, path: "" }),
  };
}

/** A request's body or its bare message. It has lost its URL, so it is read as sent to the root of its host. */
export async function readSavedRequest(saved) {
  insist(isObject(saved), "it is not a JSON object");
  let [path, body] = ["/", saved];
  if (!("jsonrpc" in saved)) {
    const params = has(saved, "message", "request") ? saved : objectOf({ message: saved });
    const { content, parts, role } = params.message ?? {};
    const hasKind = [params.message, parts].flat().some((each) => !isEmpty(each?.kind));
    if ("request" in params || (Array.isArray(content) && content.length)) [path, body] = ["/v1/message:send", params];
    else if (role === "user" || hasKind) body = objectOf({ method: "message/send", params });
    else [path, body] = ["/message:send", params];
  }
  const request = await readRequest(`http://agent${path}`, "", body);
  insist(has(request.message, "parts", "content"), "it sends no message");
  return request;
}

function addressProblem({ receipt, not_checked }, call) {
  const claims = claimsOf(receipt, "a2a.request").filter((each) => each.evidence_sha256 === call.digest);
  const bases = new Map(claims.map(({ address_sha256: address = "", base = "" }) => [address, base]));
  if (bases.has(call.address)) return null;
  if (bases.size === 1 && bases.has("")) {
    not_checked.push(NO_ADDRESS);
    return null;
  }
  const base = bases.get(call.tenantless);
  if (!isString(base)) return "the agent got the message with another tenant, context, task, reference or integer";
  // The agent saw no tenant in the path. That is right if the prefix dialled is where it says that it lives.
  const [, cardPath] = /^(?:[a-z][a-z\d+.-]*:)?(?:\/\/[^/?#]*)?([^?#]*)/i.exec(receipt.subject_card);
  const home = cardPath.replace(/\/\.well-known\/agent-card\.json$/, "");
  return [base, home + base].includes(call.prefix) ? null : "the agent saw no tenant in the path";
}

/** For a VALID verdict, in which it notes what stays open. */
export function requestProblems(verdict, call) {
  if (!call.digest || call.isSaved) verdict.not_checked.push(OPEN_REQUEST);
  if (!call.digest) return [];
  const listed = evidenceIn(verdict.receipt, "a2a.request");
  if (!listed.includes(call.digest))
    return [["REQUEST_MISMATCH", "the receipt does not answer the message that was sent"]];
  if (call.isSaved) return [];
  if (listed.some((each) => each !== call.digest)) {
    verdict.not_checked.push(OTHER_TURNS);
  }
  const why = addressProblem(verdict, call);
  return why ? [["REQUEST_MISMATCH", why]] : [];
}
