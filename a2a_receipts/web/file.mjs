// The shape of an evidence file of any version, a released bundle included. See docs/reference/evidence-format.md.
import { sealText } from "./canonical.mjs";
import { JsonNumber, hasExactly, isNumber, isObject, isString } from "./json.mjs";
import { hasLogShape } from "./log.mjs";
import { insist } from "./parts.mjs";
import { isJsonLines } from "./replies.mjs";

const MAX_LISTED = 100_000;
const TRANSCRIPT = ["request", "replies"];
const LOG = ["checkpoint", "entries", "consistency"];
const LISTS = "replies entries consistency receipts upstream acknowledgements timestamps".split(" ");
const FILE_MEMBERS = new Map([
  ...LISTS.map((name) => [name, Array.isArray]),
  ...["request", "checkpoint", "did_documents", "did_logs"].map((name) => [name, isObject]),
  ["task_id", isString],
]);
const FIRST_VERSIONS = new Map([
  ["a2a-receipts/evidence", TRANSCRIPT],
  ["a2a-receipts/bundle", [...LOG, "task_id", "upstream", "did_documents"]],
]);

export const isEvidence = (value) => isObject(value) && FIRST_VERSIONS.has(value.format);

/** A member that is not ours is refused: it would seem to have been checked. */
export function demandFileShape(file) {
  insist(isEvidence(file), "this is not an evidence file");
  const isFirst = isNumber(file.version, 1);
  insist(
    isFirst || (isNumber(file.version, 2) && file.format === "a2a-receipts/evidence"),
    "the file is of a version that this verifier does not read",
  );
  const names = Object.keys(file).filter((name) => name !== "format" && name !== "version");
  const together = [TRANSCRIPT, LOG].filter((group) => group.some((name) => name in file)).flat();
  const required = isFirst ? FIRST_VERSIONS.get(file.format) : together;
  for (const name of names) {
    insist(isFirst ? required.includes(name) : FILE_MEMBERS.has(name), `the file must have no member ${name}`);
  }
  for (const name of [...names, ...required, ...(file.entries || file.receipts ? ["task_id"] : [])]) {
    insist(FILE_MEMBERS.get(name)(file[name]), `the file's ${name} is missing or of the wrong type`);
  }
  insist(
    file.entries?.length || file.receipts?.length || (file.request && !("task_id" in file)),
    "the file holds no receipts",
  );
  const listed = LISTS.reduce((sum, name) => sum + (file[name]?.length ?? 0), 0);
  insist(listed <= MAX_LISTED, `the file has more than ${MAX_LISTED} receipts and proofs`);
  insist(!file.entries || hasLogShape(file), "an entry or a consistency proof does not have the form of one");
}

/** As it came over the wire: `{status, contentType, text, fetched}`. */
function replyOf(saved, mayFetch) {
  const content = ["body", "events", "text"].find((name) => isObject(saved) && name in saved);
  const fetches = mayFetch && content && "fetched" in saved;
  const fits =
    content &&
    hasExactly(saved, ["status", "content_type", content, ...(fetches ? ["fetched"] : [])]) &&
    saved.status instanceof JsonNumber &&
    saved.status.isIntegerLiteral &&
    isString(saved.content_type) &&
    { body: true, events: Array.isArray(saved.events), text: isString(saved.text) }[content];
  insist(fits, "a reply must be exactly a status, a content_type, and a body, events or text");
  const [before, after] = isJsonLines(saved.content_type) ? ["", "\n"] : ["data: ", "\n\n"];
  return {
    status: saved.status.value,
    contentType: saved.content_type,
    text: saved.text ?? saved.events?.map((each) => before + sealText(each) + after).join("") ?? sealText(saved.body),
    fetched: fetches ? replyOf(saved.fetched, false) : null,
  };
}

export function transcriptOf({ request, replies }) {
  const { url, a2a_version: version, body } = request;
  const fits =
    hasExactly(request, ["url", "a2a_version", "body"]) && isString(url) && isString(version) && isObject(body);
  insist(fits, "the request must be exactly a url, an a2a_version and a body");
  return { url, version, body, replies: replies.map((each) => replyOf(each, true)) };
}
