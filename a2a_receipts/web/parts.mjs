// The normal form of parts, in the four A2A dialects. What two readers could take differently is refused.
import { standardBase64 } from "./bytes.mjs";
import { Malformed, folded, isNumber, isObject, isString, objectOf } from "./json.mjs";

export function insist(holds, problem) {
  if (!holds) throw new Malformed(problem);
}

/** What `read` gives, or if that is ambiguous, what `otherwise` does. */
export async function unlessAmbiguous(read, otherwise) {
  try {
    return await read();
  } catch (error) {
    if (error instanceof Malformed) return otherwise(error);
    throw error;
  }
}

export const snakeCase = (name) => name.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);

const READ_NAMES =
  `jsonrpc method params result error request tenant metadata kind id taskId contextId task tasks message
  msg statusUpdate artifactUpdate status state update artifact artifacts artifactId append messageId parts content text
  data raw url file mediaType filename bytes uri mimeType name fileWithBytes fileWithUri history role description`.split(/\s+/);
const SPELLINGS = new Set(READ_NAMES.flatMap((name) => [name, snakeCase(name)]));
const FOLDED_SPELLINGS = new Set([...SPELLINGS].map(folded));

export function inCamelCase(object, dialect) {
  const hasSnakeCase = ["task_id", "context_id", "artifact_id", "mime_type"].some((name) => name in object);
  insist(!(dialect === "0.3-jsonrpc" && hasSnakeCase), "a member's name is in snake case");
  return object;
}

export function inExactCase(object) {
  const mimics = (name) => !SPELLINGS.has(name) && FOLDED_SPELLINGS.has(folded(name));
  insist(!Object.keys(object).some(mimics), "a member's name is in the wrong case");
  return object;
}

/** A member under either of its names. Null is absent. */
export function member(object, name, isRightType, otherName = snakeCase(name)) {
  insist(name === otherName || !(name in object && otherName in object), `${name} is there in two spellings`);
  const value = object[name] ?? object[otherName] ?? undefined;
  insist(value === undefined || isRightType(value), `${name} has the wrong type`);
  return value;
}

export const isEmpty = (value) =>
  !value || isNumber(value, 0) || ((Array.isArray(value) || isObject(value)) && !Object.keys(value).length);
export const stringIn = (object, name) => member(object, name, isString) ?? "";
export const objectIn = (object, name) => member(object, name, isObject) ?? objectOf();
export const objectsIn = (object, name) =>
  member(object, name, (list) => Array.isArray(list) && list.every(isObject)) ?? [];

function filePart(holder, [bytes, link, mediaType, filename], dialect) {
  const sources = [...new Set([bytes, snakeCase(bytes), link, snakeCase(link)])].filter((name) => holder[name] != null);
  insist(sources.length === 1, "a file needs exactly one source");
  const source = stringIn(holder, sources[0]);
  const [raw, url] = snakeCase(sources[0]) === snakeCase(bytes) ? [source] : [undefined, source];
  const part = raw === undefined ? { url } : { raw: standardBase64(raw) };
  insist(part.raw !== null && !(dialect === "0.3-jsonrpc" && /[_-]/.test(raw ?? "")), "a file's bytes are not base64");
  const labels = Object.entries({ mediaType: stringIn(holder, mediaType), filename: stringIn(holder, filename) });
  return { ...part, ...Object.fromEntries(labels.filter(([, label]) => label)) };
}

function dataOf(part, dialect) {
  let { data } = part;
  if (dialect.startsWith("1.0")) return data;
  if (dialect === "0.3-rest") {
    insist(isObject(data) && Object.keys(data).every((name) => name === "data"), "a data part is not wrapped in data");
    data = objectIn(data, "data");
  }
  if (!member(objectIn(part, "metadata"), "data_part_compat", (mark) => typeof mark === "boolean")) return data;
  insist(
    isObject(data) && Object.keys(data).join() === "value" && !isObject(data.value),
    "a marked data part is not a value",
  );
  return data.value;
}

function normalPart(part, dialect) {
  const isOld = dialect.startsWith("0.3");
  const present = (name) => (name === "data" && !isOld ? name in part : part[name] != null);
  const contents = ["text", "data", "file", "raw", "url"].filter(present);
  insist(contents.length === 1 && !(dialect === "0.3-rest" && part.data === null), "a part needs exactly one content");
  const [content] = contents;
  const kind = content === "raw" || content === "url" ? "file" : content;
  insist((inExactCase(part).kind ?? kind) === kind, "a part's kind is not that of its content");
  if (kind === "text") return { text: stringIn(part, "text") };
  if (kind === "data") return { data: dataOf(part, dialect) };
  insist(isOld === (content === "file"), "a part is of another dialect");
  if (!isOld) return filePart(part, ["raw", "url", "mediaType", "filename"], dialect);
  insist((part.mediaType ?? part.media_type ?? part.filename) == null, "a part is of another dialect");
  const [file, rest, rpc] = [inExactCase(objectIn(part, "file")), ["fileWithBytes", "fileWithUri"], ["bytes", "uri"]];
  const [sources, foreign] = dialect === "0.3-rest" ? [rest, rpc] : [rpc, rest];
  insist(!foreign.some((name) => (file[name] ?? file[snakeCase(name)]) != null), "a file needs exactly one source");
  return filePart(inCamelCase(file, dialect), [...sources, "mimeType", "name"], dialect);
}

const partsIn = (holder, name, dialect) =>
  objectsIn(inExactCase(holder), name).map((part) => normalPart(part, dialect));

export const artifactParts = (artifact, dialect) => partsIn(inCamelCase(artifact, dialect), "parts", dialect);

export function messageParts(message, dialect) {
  const [own, other] = dialect === "0.3-rest" ? ["content", "parts"] : ["parts", "content"];
  insist(isEmpty(message[other]), "a message has parts in another dialect's member");
  return partsIn(message, own, dialect);
}
