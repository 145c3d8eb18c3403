// The request and the answer as passages of text, each marked as covered by the signature or not.
//
// A passage is made from the same normal form that was hashed, and is covered only in an accepted verdict. Whatever
// does not become a passage, and is not known to be bound, is listed as uncovered: there is no list of what to look for.
// docs/reference/receipt-format.md says what each of the two sets of rules binds.
import { dataText, passagesText } from "./answer.mjs";
import { hasRules } from "./binding.mjs";
import { TERMINAL, stateOf, statusMessageOf, userRole } from "./events.mjs";
import { JsonNumber, isObject, isString, objectOf, without } from "./json.mjs";
import { artifactParts, isEmpty, messageParts, objectIn, snakeCase, stringIn, unlessAmbiguous } from "./parts.mjs";
import { SIGNATURE_MEMBERS } from "./receipt.mjs";
import { NO_ADDRESS } from "./request.mjs";
import { largeNumbersIn, partsBy } from "./said.mjs";

const GAPS = {
  refused: "The file was not accepted, so nothing vouches for this text.",
  firstRules: "This receipt was made by an early version, which did not sign this kind of text.",
  rounded: "Only the rounded values of the very large numbers in this text are signed.",
  fetched: "This stands in a copy of the task that was fetched later, and is not signed there.",
};
const BEHIND_URL = "The address is signed, but not the content behind it.";
const FILE_NAMES = ["bytes", "uri", "fileWithBytes", "fileWithUri", "mimeType", "name"];

/** The order of members and the spelling of numbers are nobody's word, so they must not show. */
function asSigned(value) {
  if (Array.isArray(value)) return value.map(asSigned);
  if (value instanceof JsonNumber) {
    if (value.isIntegerLiteral) return new JsonNumber(String(BigInt(value.text)));
    return Number.isInteger(value.value) ? new JsonNumber(String(BigInt(value.value))) : value;
  }
  if (!isObject(value)) return value;
  const sorted = objectOf();
  for (const name of Object.keys(value).sort()) sorted[name] = asSigned(value[name]);
  return sorted;
}

const textOfParts = (parts) =>
  passagesText([parts.map((part) => ("data" in part ? { data: asSigned(part.data) } : part))]);

const keyOf = ({ id, parts }) => JSON.stringify([isString(id) ? id : "", textOfParts(parts)]);

/** The members that are accounted for, and so all the others. */
class Remainder {
  #taken = new WeakMap();

  take(object, ...names) {
    if (!isObject(object)) return;
    if (!this.#taken.has(object)) this.#taken.set(object, new Set());
    for (const name of names) this.#taken.get(object).add(name).add(snakeCase(name));
  }

  /** `parts` is the normal form of `list`. */
  takeParts(list, parts) {
    parts.forEach((part, place) => {
      const content = "text" in part ? ["text"] : "data" in part ? ["data"] : ["raw", "url", "mediaType", "filename"];
      this.take(list[place], "kind", ...content);
      this.take(list[place].file, ...FILE_NAMES);
    });
  }

  takeReceipt(receipt) {
    this.take(receipt, ...Object.keys(without(receipt, "signature")));
    this.take(receipt.signature, ...SIGNATURE_MEMBERS);
  }

  *in(value, path) {
    if (value === null || (isObject(value) && isEmpty(value))) return;
    if (Array.isArray(value) && value.every(isObject)) {
      for (const each of value) yield* this.in(each, `${path}[]`);
    } else if (isObject(value)) {
      for (const [name, inner] of Object.entries(value)) {
        if (!this.#taken.get(value)?.has(name)) yield* this.in(inner, path ? `${path}.${name}` : name);
      }
    } else {
      yield { path, text: isString(value) ? value : dataText(value) };
    }
  }
}

class Reading {
  rest = new Remainder();
  passages = [];
  #artifacts = new Map();
  #replaced = [];
  #told = new Map();

  constructor(isAccepted, bindsAll) {
    this.isAccepted = isAccepted;
    this.laterRulesOnly = bindsAll ? null : GAPS.firstRules;
  }

  /** `gap` says why the receipt would not cover these parts, if it would not. */
  add(side, label, parts, gap = null, bindsIntegers = !this.laterRulesOnly) {
    const runs = [];
    for (const part of parts) {
      const isRounded = !bindsIntegers && largeNumbersIn(part.data).length;
      const why = this.isAccepted ? (gap ?? (isRounded ? GAPS.rounded : null)) : GAPS.refused;
      if (runs.at(-1)?.why !== why) runs.push({ why, parts: [] });
      runs.at(-1).parts.push(part);
    }
    for (const { why, parts } of runs) {
      const note = why ?? (parts.some((part) => "url" in part) ? BEHIND_URL : null);
      this.passages.push({ side, label, text: textOfParts(parts), covered: !why, note });
    }
  }

  /** A task repeats the messages that came before it. An update never does: two tokens may well be the same. */
  #news(messages, isTask) {
    const counts = new Map();
    return messages.filter((message) => {
      const key = keyOf(message);
      const told = this.#told.get(key) ?? 0;
      counts.set(key, (counts.get(key) ?? 0) + 1);
      // How often a history repeats a caller's message is not signed.
      if (told && (message.side === "request" || (isTask && counts.get(key) <= told))) return false;
      this.#told.set(key, told + 1);
      return true;
    });
  }

  request({ message, messageId, parts, signature }, bindsAddress) {
    this.rest.takeParts(isEmpty(message.parts) ? message.content : message.parts, parts);
    this.rest.take(message, "messageId", ...(bindsAddress ? ["contextId", "taskId", "referenceTaskIds"] : []));
    if (isObject(signature)) this.rest.takeReceipt(signature);
    this.#news([{ id: messageId, parts }]);
    this.add("request", "Request", parts, null, bindsAddress);
  }

  /** A message that has no normal form is bound as it stands, but for its metadata. */
  async #partsOf(message, found) {
    const normal = async () => {
      const parts = await partsBy(messageParts, message, found);
      this.rest.takeParts(isEmpty(message.parts) ? message.content : message.parts, parts);
      this.rest.take(message, "kind");
      return parts;
    };
    return unlessAmbiguous(normal, () => {
      this.rest.take(message, ...Object.keys(without(message, "metadata")));
      return [{ data: without(message, "metadata") }];
    });
  }

  async #history(found) {
    const gap = found.fetched ? GAPS.fetched : this.laterRulesOnly;
    const messages = [(found.fetched ?? found.event).history].flat().filter(isObject);
    const said = [];
    for (const message of messages) {
      if (!gap) this.rest.take(message, "messageId", "role");
      const [side, label] =
        message.role === userRole(found.dialect) ? ["request", "Caller's message"] : ["other", "Earlier message"];
      said.push({ side, label, gap, id: message.messageId, parts: await this.#partsOf(message, found) });
    }
    return said;
  }

  async #status(found, isLast) {
    const [message, { state }] = [statusMessageOf(found), stateOf(found)];
    const isFinal = isLast || TERMINAL.includes(state);
    const gap = found.fetched ? GAPS.fetched : isFinal ? null : this.laterRulesOnly;
    if (!gap || found.fetched) this.rest.take(found.event.status, "state");
    if (isEmpty(message)) return [];
    if (!gap && !isFinal) this.rest.take(message, "messageId", "role");
    const [side, label] = isFinal && !gap ? ["answer", "Status message"] : ["other", "Earlier message"];
    return [{ side, label, gap, id: message.messageId, parts: await this.#partsOf(message, found) }];
  }

  async #artifact(artifact, found, appends) {
    const [id, parts] = [stringIn(artifact, "artifactId"), await partsBy(artifactParts, artifact, found)];
    const known = this.#artifacts.get(id);
    this.rest.take(artifact, "artifactId");
    this.rest.takeParts(artifact.parts, parts);
    if (known && found.kind !== "task" && !appends) {
      this.#replaced.push(known.parts);
    }
    const shown = { parts: known && appends ? known.parts : [], labels: known?.labels ?? new Map() };
    for (const part of parts) shown.parts.push(part);
    for (const name of ["name", "description"].filter((name) => isString(artifact[name]))) {
      this.rest.take(artifact, name);
      if (artifact[name]) shown.labels.set(`${name} ${artifact[name]}`, [name, artifact[name]]);
    }
    this.#artifacts.set(id, shown);
    return id;
  }

  /** Gives the event's messages. */
  async #event(found, isFirst, isLastStatus) {
    const { kind, event } = found;
    this.rest.take(found.fetched ?? event, "kind", "contextId", kind === "task" ? "id" : "taskId");
    if (kind === "message") {
      this.rest.take(event, "messageId", "role");
      const [side, label, gap] = isFirst ? ["answer", "Message"] : ["other", "Earlier message", this.laterRulesOnly];
      return [{ side, label, gap, id: event.messageId, parts: await this.#partsOf(event, found) }];
    }
    if (kind === "artifact-update") {
      this.rest.take(event, "append");
      await this.#artifact(objectIn(event, "artifact"), found, event.append);
      return [];
    }
    if (kind !== "task") return this.#status(found, isLastStatus);
    const ids = [];
    for (const each of [event.artifacts].flat().filter(isObject)) ids.push(await this.#artifact(each, found, false));
    this.#artifacts = new Map(ids.map((id) => [id, this.#artifacts.get(id)]));
    const [history, status] = [await this.#history(found), await this.#status(found, isLastStatus)];
    if (history.length && status.length && keyOf(history.at(-1)) === keyOf(status[0])) history.pop();
    return [...history, ...status];
  }

  async reply(events) {
    const last = events.findLast(({ kind, fetched }) => !fetched && (kind === "task" || kind === "status-update"));
    const [earlier, finals] = [[], new Map()];
    for (const found of events.filter(({ kind }) => kind !== "error")) {
      const read = () => this.#event(found, found === events[0], found === last);
      const messages = await unlessAmbiguous(read, () => []);
      for (const each of this.#news(messages, found.kind === "task")) if (each.side !== "answer") earlier.push(each);
      for (const each of messages)
        if (each.side === "answer" && each.parts.length) finals.set(textOfParts(each.parts), each);
    }
    const spokeOnly = !finals.size && ![...this.#artifacts.values()].some(({ parts }) => parts.length);
    // Some agents answer only in messages, and send one for each token.
    const tokens = new Set(earlier.filter(({ side, gap }) => spokeOnly && side === "other" && !gap));
    for (const each of earlier) if (!tokens.has(each)) this.add(each.side, each.label, each.parts, each.gap);
    this.add(
      "answer",
      "Messages",
      [...tokens].flatMap(({ parts }) => parts),
    );
    for (const parts of this.#replaced) this.add("other", "Replaced artifact", parts, this.laterRulesOnly);
    for (const { labels, parts } of this.#artifacts.values()) {
      for (const [name, text] of labels.values())
        this.add("answer", `Artifact's ${name}`, [{ text }], this.laterRulesOnly);
      this.add("answer", "Artifact", parts);
    }
    for (const { side, label, parts, gap } of finals.values()) this.add(side, label, parts, gap);
  }
}

/**
 * `{passages, uncovered}` from a verdict's findings: the `events` of the reply, the `request` that it was compared with,
 * the receipts that were `checked`, the `others` around it in a list, and the `{path, text}` of whatever else the file holds `beside` them.
 */
export async function contentOf(verdict) {
  const { events = [], request, checked = [], others = [], beside = [] } = verdict.findings;
  const reading = new Reading(verdict.accepted, [...checked].every(hasRules));
  for (const receipt of checked) reading.rest.takeReceipt(receipt);
  if (request?.parts) reading.request(request, !verdict.not_checked.includes(NO_ADDRESS));
  await reading.reply(events);
  const uncovered = new Map();
  const sources = events.length ? events.map(({ whole }) => whole ?? null) : [...checked];
  const lists = [
    reading.rest.in(request?.body ?? null, "request"),
    ...[...sources, ...others].map((each) => reading.rest.in(each, "")),
  ];
  for (const list of [...lists, beside]) for (const each of list) uncovered.set(JSON.stringify(each), each);
  return { passages: reading.passages, uncovered: [...uncovered.values()] };
}
