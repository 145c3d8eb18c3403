// The items behind the a2a.messages claim, and the exact integers that a digest of parts rounds.
import { canonicalText, digest } from "./canonical.mjs";
import { userRole } from "./events.mjs";
import { GrowingDigest } from "./growing.mjs";
import { JsonNumber, isObject, without } from "./json.mjs";
import { messageParts, stringIn, unlessAmbiguous } from "./parts.mjs";

const MAX_HEARD = 1000;

/** In an event of an unusual form, the parts may be another version's. */
export function partsBy(read, holder, { dialect, form }) {
  if (!form) return read(holder, dialect);
  const other = dialect === "0.3-jsonrpc" ? "1.0-jsonrpc" : "0.3-jsonrpc";
  return unlessAmbiguous(
    () => read(holder, dialect),
    () => read(holder, other),
  );
}

export function largeNumbersIn(value) {
  if (value instanceof JsonNumber) return Math.abs(value.value) >= 2 ** 53 ? [value] : [];
  if (Array.isArray(value)) return value.flatMap(largeNumbersIn);
  const names = isObject(value) ? Object.keys(value).sort() : [];
  return names.flatMap((name) => largeNumbersIn(value[name]));
}

/** Parts in normal form that may arrive in pieces, and beside them the integers that their digest rounds. */
export class PartList {
  #texts;
  #inexact;
  #textsDigest;
  #inexactDigest;

  constructor(parts) {
    this.#texts = parts.map(canonicalText); // first, since it refuses what no double can hold
    this.#inexact = parts.flatMap(({ data }, part) =>
      largeNumbersIn(data).flatMap(({ isIntegerLiteral, text, value }, place) =>
        isIntegerLiteral && BigInt(text) !== BigInt(value) ? [[part, place, text]] : [],
      ),
    );
  }

  append(more) {
    for (const [part, ...rest] of more.#inexact) this.#inexact.push([this.#texts.length + part, ...rest]);
    for (const text of more.#texts) this.#texts.push(text);
  }

  endsWith(tail) {
    return tail.#texts.every((text, place, { length }) => text === this.#texts.at(place - length));
  }

  equals(other) {
    return this.#texts.length === other.#texts.length && this.endsWith(other);
  }

  digest() {
    return (this.#textsDigest ??= new GrowingDigest()).of(this.#texts);
  }

  async integers() {
    return this.#inexact.length ? (this.#inexactDigest ??= new GrowingDigest()).of(this.#inexact, canonicalText) : "";
  }
}

async function digestsOfParts(parts) {
  const list = new PartList(parts);
  return { sha256: await list.digest(), integers: await list.integers() };
}

export async function verbatimItem(value) {
  const { integers } = await digestsOfParts([{ data: value }]);
  return integers ? { verbatim: value, integers } : { verbatim: value };
}

export async function itemOf(message, found) {
  if (!isObject(message)) return verbatimItem(message);
  const role = message.role ?? null;
  const normal = async () => ({
    messageId: stringIn(message, "messageId"),
    ...(await digestsOfParts(await partsBy(messageParts, message, found))),
    ...(role === (found.dialect === "0.3-jsonrpc" ? "agent" : "ROLE_AGENT") ? {} : { role }),
  });
  return unlessAmbiguous(normal, () => verbatimItem(without(message, "metadata")));
}

/** Null unless this is the caller's message. */
function requestDigest(message, dialect) {
  if (!isObject(message) || message.role !== userRole(dialect)) return null;
  const unlessRounded = async (parts) =>
    (await digestsOfParts(parts)).integers ? null : digest({ messageId: stringIn(message, "messageId"), parts });
  return unlessAmbiguous(
    () => unlessRounded(messageParts(message, dialect)),
    () => null,
  );
}

export class Said {
  #items = [];
  #itemsDigest = new GrowingDigest();
  #heard = new Set(); // the request digests of the caller's messages in a history

  get isEmpty() {
    return !this.#items.length;
  }

  add(item) {
    this.#items.push(canonicalText(item));
  }

  /** Some servers end the history with the status message, which is bound elsewhere. */
  async addHistory(task, statusItem) {
    const messages = [task.event.history ?? []].flat();
    for (const [place, message] of messages.entries()) {
      const request = this.#heard.size < MAX_HEARD && (await requestDigest(message, task.dialect));
      if (request) {
        this.#heard.add(request);
        continue;
      }
      const item = await itemOf(message, task);
      if (place < messages.length - 1 || canonicalText(item) !== canonicalText(statusItem)) this.add(item);
    }
  }

  /** For a receipt that lists these requests. Undefined if nothing is left to bind. */
  async digest(contextId, listed) {
    const unlisted = [...this.#heard].filter((request) => !listed.includes(request)).sort();
    if (this.isEmpty && !unlisted.length) return undefined;
    return digest({ contextId, said: await this.#itemsDigest.of(this.#items), unlisted });
  }
}
