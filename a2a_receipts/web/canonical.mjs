// The two canonical forms: RFC 8785 for receipts, and v0.1 for Seals.
import { sha256, toHex, utf8 } from "./bytes.mjs";
import { JsonNumber, Malformed, isString } from "./json.mjs";

function write(value, form) {
  if (value instanceof JsonNumber) return form.number(value);
  if (isString(value)) return form.string(value);
  if (value === null || typeof value === "boolean" || typeof value === "number") return String(value);
  if (Array.isArray(value)) return `[${value.map((item) => write(item, form))}]`;
  const names = Object.keys(value).sort(form.order);
  return `{${names.map((name) => `${form.string(name)}:${write(value[name], form)}`)}}`;
}

const RFC_8785 = {
  string: JSON.stringify,
  number({ value }) {
    if (!Number.isFinite(value)) throw new Malformed("a number is too large for a double");
    return String(value);
  },
};

const SEAL_FORM = {
  string: (text) =>
    JSON.stringify(text).replace(/[^ -~]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`),
  number: ({ text }) => text,
  order(left, right) {
    for (let at = 0; ;) {
      const [a, b] = [left.codePointAt(at) ?? -1, right.codePointAt(at) ?? -1];
      if (a !== b || a < 0) return a - b;
      at += a > 0xffff ? 2 : 1;
    }
  },
};

export const canonicalText = (value) => write(value, RFC_8785);
export const canonical = (value) => utf8(canonicalText(value));
/** ASCII, with every number as it was spelled. */
export const sealText = (value) => write(value, SEAL_FORM);
export const sealCanonical = (value) => utf8(sealText(value));
export const digest = async (value) => toHex(await sha256(canonical(value)));
