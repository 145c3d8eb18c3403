// The SHA-256 (FIPS 180-4) of a JSON array that grows. Each pause of a stream signs all that came before it, and
// WebCrypto cannot carry a hash on, so with it a long stream would take quadratic time.
import { toHex, utf8 } from "./bytes.mjs";

const BLOCK_BYTES = 64;
const FIRST_PRIMES = [];
for (let number = 2; FIRST_PRIMES.length < 64; number++) {
  if (FIRST_PRIMES.every((prime) => number % prime)) FIRST_PRIMES.push(number);
}
const fractionBits = (root) => (prime) => (root(prime) % 1) * 2 ** 32;
const FIRST_STATE = Int32Array.from(FIRST_PRIMES.slice(0, 8), fractionBits(Math.sqrt));
const ROUND_CONSTANTS = Int32Array.from(FIRST_PRIMES, fractionBits(Math.cbrt));
const SCHEDULE = new Int32Array(64);

const rotated = (word, by) => (word >>> by) | (word << (32 - by));

function compress(state, bytes, at) {
  for (let t = 0; t < 16; t++, at += 4) {
    SCHEDULE[t] = (bytes[at] << 24) | (bytes[at + 1] << 16) | (bytes[at + 2] << 8) | bytes[at + 3];
  }
  for (let t = 16; t < 64; t++) {
    const x = SCHEDULE[t - 15];
    const y = SCHEDULE[t - 2];
    const mixed = (rotated(x, 7) ^ rotated(x, 18) ^ (x >>> 3)) + (rotated(y, 17) ^ rotated(y, 19) ^ (y >>> 10));
    SCHEDULE[t] = SCHEDULE[t - 16] + SCHEDULE[t - 7] + mixed;
  }
  let [a, b, c, d, e, f, g, h] = state;
  for (let t = 0; t < 64; t++) {
    const choice = (rotated(e, 6) ^ rotated(e, 11) ^ rotated(e, 25)) + ((e & f) ^ (~e & g));
    const majority = (rotated(a, 2) ^ rotated(a, 13) ^ rotated(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    const sum = (h + choice + ROUND_CONSTANTS[t] + SCHEDULE[t]) | 0;
    h = g;
    g = f;
    f = e;
    e = (d + sum) | 0;
    d = c;
    c = b;
    b = a;
    a = (sum + majority) | 0;
  }
  [a, b, c, d, e, f, g, h].forEach((word, place) => (state[place] += word));
}

/** Takes in each whole block of `rest` and `more`, and gives what is left. */
function absorb(state, rest, more) {
  const bytes = new Uint8Array(rest.length + more.length);
  bytes.set(rest);
  bytes.set(more, rest.length);
  let at = 0;
  for (; at + BLOCK_BYTES <= bytes.length; at += BLOCK_BYTES) compress(state, bytes, at);
  return bytes.slice(at);
}

export class GrowingDigest {
  #state = FIRST_STATE.slice();
  #rest = utf8("[");
  #size = 1;
  #count = 0;

  /** The `items` must begin with all that it was given before. `textOf` gives an item's JSON text. */
  of(items, textOf = String) {
    const texts = items.slice(this.#count).map((item) => textOf(item));
    const added = utf8(`${this.#count && texts.length ? "," : ""}${texts}`);
    this.#rest = absorb(this.#state, this.#rest, added);
    this.#size += added.length;
    this.#count = items.length;
    // The closing bracket, a one bit, zeros, and the number of bits in eight bytes.
    const end = new Uint8Array(Math.ceil((this.#rest.length + 10) / BLOCK_BYTES) * BLOCK_BYTES - this.#rest.length);
    end.set([0x5d, 0x80]);
    new DataView(end.buffer).setBigUint64(end.length - 8, BigInt(this.#size + 1) * 8n);
    const state = this.#state.slice();
    absorb(state, this.#rest, end);
    return toHex([...state].flatMap((word) => [24, 16, 8, 0].map((by) => (word >>> by) & 255)));
  }
}
