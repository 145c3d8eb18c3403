// The digest of a JSON array that grows. Each pause of a stream signs all that came before it, and WebCrypto cannot
// carry a hash on. So the array's bytes are kept, and only the hashing, which is native and fast, is done again.
import { sha256, toHex, utf8 } from "./bytes.mjs";

export class GrowingDigest {
  #bytes = utf8("[]");
  #size = 2;
  #count = 0;
  #digest;

  /** The `items` must begin with all that it was given before. `textOf` gives an item's JSON text. */
  of(items, textOf = String) {
    const texts = items.slice(this.#count).map((item) => textOf(item));
    if (texts.length) this.#replaceBracket(utf8(`${this.#count ? "," : ""}${texts}]`));
    this.#count = items.length;
    return (this.#digest ??= sha256(this.#bytes.subarray(0, this.#size)).then(toHex));
  }

  #replaceBracket(ending) {
    const at = this.#size - 1;
    this.#size = at + ending.length;
    if (this.#size > this.#bytes.length) {
      const larger = new Uint8Array(Math.max(this.#size, 2 * this.#bytes.length));
      larger.set(this.#bytes);
      this.#bytes = larger;
    }
    this.#bytes.set(ending, at);
    this.#digest = undefined;
  }
}
