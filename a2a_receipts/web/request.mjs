// The request that sent a message, and whether a receipt answers it. What is ambiguous throws Malformed.
import { evidenceIn } from "./binding.mjs";
import { digest } from "./canonical.mjs";
import { FOREIGN_MEMBERS, RECEIPT_KEY, WRAPPERS, idIn } from "./events.mjs";
import { Malformed, folded, isLongerThan, isObject, isString, objectOf } from "./json.mjs";
import { inExactCase, insist, isEmpty, member, messageParts, objectIn, stringIn } from "./parts.mjs";
import { claimsOf } from "./receipt.mjs";
import { PartList } from "./said.mjs";

const SENDING_METHODS = new Map([
  ["SendMessage", { dialect: "1.0-jsonrpc", streams: false }],
  ["SendStreamingMessage", { dialect: "1.0-jsonrpc", streams: true }],
  ["message/send", { dialect: "0.3-jsonrpc", streams: false }],
  ["message/stream", { dialect: "0.3-jsonrpc", streams: true }],
]);
const ANY_METHOD = /Message$|Task|AgentCard$|^(message|tasks|agent)\//;
const RPC_MEMBERS = ["jsonrpc", "id", "method", "params"];
const ADDRESS_MEMBERS = ["contextid", "taskid", "referencetaskids"];
const PLAIN_URL = /^https?:\/\/(?:[\w.~-]+|\[[\da-f:.]+\])(?::(\d{1,5}))?(\/[^?#\0- ]*)?$/i;
// The first that fits a path counts. Only those with a verb send a message.
const POSTED_ROUTE =
  /\/(?:message:(send|stream)|tasks\/[^/]+?(:cancel|:subscribe|\/pushNotificationConfigs(?:\/[^/]+)?)?)\/?$/iu;
const MAX_TENANT = 2048;

const has = (holder, ...names) => isObject(holder) && names.some((name) => name in holder);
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
function routeOf(path, version) {
  const loose = path
    .replace(/;[^/]*/g, "")
    .replace(/[/\\]+/g, "/")
    .replace(/(?<![/ \t\r\n])[/ \t\r\n]+$/, "");
  const match = [path, loose].map((each) => POSTED_ROUTE.exec(each)).find((each) => each?.[1] || each?.[2]);
  if (!match) return undefined;
  insist(match[1], "the request sends no message");
  const base = match.input.slice(0, match.index);
  const isOld = /\/v1$/i.test(base) && !version.startsWith("1");
  const streams = folded(match[1]) === "stream";
  return { dialect: isOld ? "0.3-rest" : "1.0-rest", streams, prefix: isOld ? base.slice(0, -3) : base };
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
  const [method, ambiguous] = [SENDING_METHODS.get(body.method), "the request could be taken for two different calls"];
  insist(route || method, "the request sends no message");
  insist(!(isObject(body.result) && mayBePush(body.result)), ambiguous);
  if (route && !(method && Object.keys(body).every((name) => RPC_MEMBERS.includes(name)))) {
    insist(!mayBeRpc(body) && (route.dialect === "0.3-rest" || body.request == null), ambiguous);
    return { ...route, params: body, mayBlock: !route.streams, mayPoll: true };
  }
  insist(!mayBePush(body), ambiguous);
  const [params, streams] = [objectIn(inExactCase(body), "params"), method.streams || Boolean(route?.streams)];
  return { dialect: method.dialect, streams, prefix: "", params, mayBlock: !method.streams, mayPoll: !route };
}

function asksToWait(params, dialect) {
  const asked = objectIn(params, "configuration");
  return dialect.startsWith("0.3")
    ? member(asked, "blocking", isBoolean)
    : !member(asked, "returnImmediately", isBoolean);
}

/** The call, with its message's `parts`, and the `digest` and the `address` that a receipt must list for it. */
export async function readRequest(url, version, body) {
  const { dialect, streams, prefix, params, mayBlock, mayPoll } = callOf(routeOf(pathOf(url), version), body);
  const message = member(params, "message", isObject, dialect === "0.3-rest" ? "request" : "message") ?? objectOf();
  [params, params.message, params.request].filter(isObject).forEach(inExactCase);
  const inPath = prefix.replace(/^\/+|(?<!\/)\/+$/g, "");
  insist(!isLongerThan(inPath, MAX_TENANT), "the tenant is too long");
  if (!inPath && dialect.startsWith("1.0")) idIn(params, "tenant");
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
    ...{ dialect, streams, prefix, mayPoll, messageId, parts },
    taskId: stringIn(message, "taskId"),
    blocks: mayBlock && asksToWait(params, dialect),
    signature: isObject(params.metadata) ? params.metadata[`${RECEIPT_KEY}/caller`] : undefined,
    digest: facts.request,
    address: await digest({ ...facts, path: prefix.split("/").at(-1) }),
    tenantless: await digest({ ...facts, path: "" }),
  };
}

function addressProblem({ receipt, not_checked }, call) {
  const claims = claimsOf(receipt, "a2a.request").filter((each) => each.evidence_sha256 === call.digest);
  const bases = new Map(claims.map(({ address_sha256: address = "", base = "" }) => [address, base]));
  if (bases.has(call.address)) return null;
  if (bases.size === 1 && bases.has("")) {
    not_checked.push("the tenant, the ids and the exact large integers of your message");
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
  const listed = evidenceIn(verdict.receipt, "a2a.request");
  if (!listed.includes(call.digest))
    return [["REQUEST_MISMATCH", "the receipt does not answer the message that was sent"]];
  if (listed.some((each) => each !== call.digest)) {
    verdict.not_checked.push("the task's other messages, which this client did not send");
  }
  const why = addressProblem(verdict, call);
  return why ? [["REQUEST_MISMATCH", why]] : [];
}
