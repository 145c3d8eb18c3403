// Strict JSON. Objects have no prototype, so any name is ordinary, and numbers keep their spelling.

export const MAX_INPUT_BYTES = 128 * 2 ** 20;
const MAX_DEPTH = 128;
const MAX_VALUES = 6_000_000;
const MAX_INTEGER_DIGITS = 4300;

export class Malformed extends Error {}

export class JsonNumber {
  constructor(text) {
    this.text = text;
    this.value = Number(text);
  }

  get isIntegerLiteral() {
    return !/[.eE]/.test(this.text);
  }
}

export const isString = (value) => typeof value === "string";
export const isObject = (value) => typeof value === "object" && value !== null && !Object.getPrototypeOf(value);
export const isNumber = (value, wanted) => value instanceof JsonNumber && value.value === wanted;
export const isListOf = (list, test) => Array.isArray(list) && list.every(test);
export const hasExactly = (value, names) =>
  isObject(value) && Object.keys(value).length === names.length && names.every((name) => name in value);
export const isLongerThan = (text, characters) => text.length > characters && [...text].length > characters;
export const objectOf = (...sources) => Object.assign(Object.create(null), ...sources);

export function without(object, ...names) {
  const rest = objectOf(object);
  for (const name of names) delete rest[name];
  return rest;
}

/** Unicode case folding, as far as it can lead to ASCII. A dotless i folds to itself. */
export const folded = (name) => name.replace(/[^\u0131]+/g, (run) => run.toLowerCase().toUpperCase().toLowerCase());

export function textOf(input, maxBytes) {
  if (!isString(input) && !(input instanceof Uint8Array)) throw new TypeError("give JSON as a string or a Uint8Array");
  const mayBeTooLong = isString(input) && input.length <= maxBytes && input.length * 3 > maxBytes;
  if ((mayBeTooLong ? new TextEncoder().encode(input) : input).length > maxBytes) {
    throw new Malformed(`the text is longer than ${maxBytes} bytes`);
  }
  if (isString(input)) {
    if (!input.isWellFormed()) throw new Malformed("the text is not UTF-8");
    return input;
  }
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(input);
  } catch {
    throw new Malformed("the text is not UTF-8");
  }
}

/** `mayRepeat` is asked about the two values of a name that an object has twice. */
export function parseJson(input, maxBytes, mayRepeat = () => false) {
  const text = textOf(input, maxBytes);
  const SPACE = /[ \t\n\r]*/y;
  const NUMBER = /-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y;
  const WORD = /true|false|null/y;
  let at = text.startsWith("\ufeff") ? 1 : 0;
  let values = 0;

  function fail(problem) {
    let line = 1;
    for (let index = 0; index < at; index++) if (text[index] === "\n") line++;
    throw Object.assign(new Malformed(`${problem} on line ${line}`), { problem, at });
  }

  function take(pattern) {
    pattern.lastIndex = at;
    const found = pattern.exec(text)?.[0];
    if (found) at += found.length;
    return found;
  }

  function skip(mark) {
    take(SPACE);
    if (text[at] !== mark) return false;
    at++;
    return true;
  }

  /** Reads on from an opening quote. */
  function string() {
    const start = at - 1;
    while (at < text.length && text[at] !== '"') at += text[at] === "\\" ? 2 : 1;
    try {
      return JSON.parse(text.slice(start, ++at));
    } catch {
      at = start;
      fail("a broken string");
    }
  }

  function items(close, depth, readItem) {
    if (depth > MAX_DEPTH) fail(`more than ${MAX_DEPTH} levels of nesting`);
    if (skip(close)) return;
    do readItem();
    while (skip(","));
    if (!skip(close)) fail(`a missing comma or ${close}`);
  }

  function value(depth) {
    if (++values > MAX_VALUES) fail(`more than ${MAX_VALUES} values`);
    if (skip('"')) return string();
    if (skip("[")) {
      const array = [];
      items("]", depth, () => array.push(value(depth + 1)));
      return array;
    }
    if (skip("{")) {
      const object = objectOf();
      items("}", depth, () => {
        const name = skip('"') ? string() : fail("a missing name");
        const inner = skip(":") ? value(depth + 1) : fail("a missing colon");
        if (name in object && !mayRepeat(object[name], inner)) fail("a name that its object already has");
        object[name] = inner;
      });
      return object;
    }
    const word = take(WORD);
    if (word) return JSON.parse(word);
    const number = new JsonNumber(take(NUMBER) ?? fail("something that is not JSON"));
    const digits = number.text.replace("-", "").length;
    if (number.isIntegerLiteral ? digits > MAX_INTEGER_DIGITS : !Number.isFinite(number.value)) {
      fail("a number that is too large");
    }
    return number;
  }

  const whole = value(1);
  take(SPACE);
  if (at < text.length) fail("more text after the JSON value");
  return whole;
}

/** Every value inside `value`, itself included. */
export function visit(value, see) {
  see(value);
  if (Array.isArray(value) || isObject(value)) for (const inner of Object.values(value)) visit(inner, see);
}
