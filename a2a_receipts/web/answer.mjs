// What the agent said in an accepted reply. A passage is the parts of an artifact, a message or a run of messages.
import { hasRules } from "./binding.mjs";
import { canonicalText } from "./canonical.mjs";
import { statusMessageOf, userRole } from "./events.mjs";
import { JsonNumber, isObject, without } from "./json.mjs";
import { artifactParts, messageParts, objectsIn, stringIn, unlessAmbiguous } from "./parts.mjs";
import { partsBy } from "./said.mjs";

const hasStatus = ({ kind }) => kind === "task" || kind === "status-update";

const shownStatus = (found) =>
  unlessAmbiguous(
    () => statusMessageOf(found),
    () => found.event.status,
  );

/** A message that has no normal form is bound as it stands, but for its metadata. */
async function shownParts(message, found) {
  if (!isObject(message)) return [{ data: message }];
  return unlessAmbiguous(
    () => partsBy(messageParts, message, found),
    () => [{ data: without(message, "metadata") }],
  );
}

async function artifactPassages(events) {
  const passages = new Map();
  for (const found of events) {
    const { kind, event } = found;
    if (kind === "task") passages.clear();
    const artifacts =
      kind === "task" ? objectsIn(event, "artifacts") : kind === "artifact-update" ? [event.artifact] : [];
    for (const artifact of artifacts.filter(isObject)) {
      const id = stringIn(artifact, "artifactId");
      if (!(event.append && passages.has(id))) passages.set(id, []);
      for (const part of await partsBy(artifactParts, artifact, found)) passages.get(id).push(part);
    }
  }
  return [...passages.values()];
}

/** The agent's messages as one passage, since some agents send one for each token. */
async function spokenPassage(events, askedId) {
  const spoken = [];
  for (const found of events.filter(({ kind }) => kind !== "artifact-update")) {
    const { kind, event, dialect } = found;
    const shownAs = async (message) => {
      const [id, parts] = [message?.messageId ?? null, await shownParts(message, found)];
      return { id, parts, text: canonicalText([id, parts]) };
    };
    const history = kind === "task" && Array.isArray(event.history) ? event.history : [];
    const shown = await Promise.all(history.filter((each) => each?.role !== userRole(dialect)).map(shownAs));
    const latest = await shownAs(kind === "message" ? event : await shownStatus(found));
    if ((latest.parts.length || latest.id !== null) && latest.text !== shown.at(-1)?.text) shown.push(latest);
    const repeats = kind === "task" && spoken.every(({ text }, place) => text === shown[place]?.text);
    for (const each of shown.slice(repeats ? spoken.length : 0)) spoken.push(each);
  }
  return spoken.filter(({ id }) => id !== askedId).flatMap(({ parts }) => parts);
}

/** None if the agent spoke only in messages that its receipt does not cover. */
export async function answerPassages(events, receipt, askedId) {
  if (events[0].kind === "message") return [await shownParts(events[0].event, events[0])];
  const last = events.findLast(hasStatus);
  const said = [...(await artifactPassages(events)), await shownParts(await shownStatus(last), last)];
  if (!said.some((parts) => parts.length) && hasRules(receipt)) said.push(await spokenPassage(events, askedId));
  return said.filter((parts) => parts.length);
}

/** Only an integer's digits are signed. Of any other number, it is the nearest double. */
export function dataText(value) {
  if (value instanceof JsonNumber) return value.isIntegerLiteral ? value.text : String(value.value);
  if (Array.isArray(value)) return `[${value.map(dataText).join(", ")}]`;
  if (!isObject(value)) return JSON.stringify(value);
  return `{${Object.entries(value)
    .map(([name, each]) => `${JSON.stringify(name)}: ${dataText(each)}`)
    .join(", ")}}`;
}

function partText({ text, data, url, raw, filename, mediaType }) {
  if (text !== undefined || data !== undefined) return text ?? dataText(data);
  const source = url ?? `${Math.floor((raw.replaceAll("=", "").length * 3) / 4)} bytes`;
  return `[file: ${[filename, mediaType, source].filter(Boolean).join(", ")}]`;
}

/** Text parts run on, and anything else has a line of its own. Nothing in it is escaped. */
export function passagesText(passages) {
  const runsOn = (parts, place) => !place || ("text" in parts[place] && "text" in parts[place - 1]);
  return passages
    .map((parts) => parts.map((part, place) => (runsOn(parts, place) ? "" : "\n") + partText(part)).join(""))
    .join("\n")
    .replaceAll("\r\n", "\n");
}
