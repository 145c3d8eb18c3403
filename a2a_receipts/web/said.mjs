// The items behind the a2a.messages claim, and the exact integers that a digest of parts rounds.
import { digest } from "./canonical.mjs";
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

function largeNumbersIn(value) {
  if (value instanceof JsonNumber) return Math.abs(value.value) >= 2 ** 53 ? [value] : [];
  if (Array.isArray(value)) return value.flatMap(largeNumbersIn);
  const names = isObject(value) ? Object.keys(value).sort() : [];
  return names.flatMap((name) => largeNumbersIn(value[name]));
}

export async function digestsOfParts(parts) {
  const sha256 = await digest(parts); // first, since it refuses what no double can hold
  const inexact = parts.flatMap(({ data }, part) =>
    largeNumbersIn(data).flatMap(({ isIntegerLiteral, text, value }, place) =>
      isIntegerLiteral && BigInt(text) !== BigInt(value) ? [[part, place, text]] : [],
    ),
  );
  return { sha256, integers: inexact.length ? await digest(inexact) : "" };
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
  if (!isObject(message) || message.role !== (dialect === "0.3-jsonrpc" ? "user" : "ROLE_USER")) return null;
  const unlessRounded = async (parts) =>
    (await digestsOfParts(parts)).integers ? null : digest({ messageId: stringIn(message, "messageId"), parts });
  return unlessAmbiguous(
    () => unlessRounded(messageParts(message, dialect)),
    () => null,
  );
}

/** The items of a task's history, and the request digests of the caller's messages in it. */
export async function historyOf(found, statusItem) {
  const messages = [found.event.history ?? []].flat();
  const [items, heard] = [[], new Set()];
  for (const [place, message] of messages.entries()) {
    const request = heard.size < MAX_HEARD && (await requestDigest(message, found.dialect));
    if (request) {
      heard.add(request);
      continue;
    }
    const item = await itemOf(message, found);
    if (place < messages.length - 1 || (await digest(item)) !== (await digest(statusItem))) items.push(item);
  }
  return { items, heard };
}
