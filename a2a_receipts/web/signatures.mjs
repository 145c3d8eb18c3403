// Signatures are checked by WebCrypto. Platforms differ on weak Ed25519 values, so those are refused first, by value.
import { fromBase64, fromHex, standardBase64, toHex } from "./bytes.mjs";

const FIELD_PRIME = 2n ** 255n - 19n;
const GROUP_ORDER = 2n ** 252n + 27742317777372353535851937790883648493n;
const ORDER_8_Y = 2707385501144840649318225287225658788936804267575313519463743609750303402022n;
const SMALL_ORDER_YS = [0n, 1n, FIELD_PRIME - 1n, ORDER_8_Y, FIELD_PRIME - ORDER_8_Y];

const littleEndian = (bytes) => BigInt(`0x${toHex(bytes.toReversed())}`);

function isWeakPoint(bytes) {
  const y = BigInt.asUintN(255, littleEndian(bytes));
  return y >= FIELD_PRIME || SMALL_ORDER_YS.includes(y);
}

export const ALGORITHMS = new Map([
  [
    "Ed25519",
    {
      keyBytes: 32,
      signatureBytes: 64,
      multicodec: "ed01",
      format: "raw",
      decode: (text) => (text === text.toLowerCase() ? fromHex(text) : null),
      isWeak: (key, signature) =>
        isWeakPoint(key) ||
        isWeakPoint(signature.subarray(0, 32)) ||
        littleEndian(signature.subarray(32)) >= GROUP_ORDER,
    },
  ],
  [
    "ML-DSA-65",
    {
      keyBytes: 1952,
      signatureBytes: 3309,
      multicodec: "9124",
      format: "raw-public",
      decode: (text) => (standardBase64(text) === text ? fromBase64(text) : null),
      isWeak: () => false,
    },
  ],
]);

/** True or false, or null where this platform lacks the algorithm. */
export async function signatureFits(name, key, signature, message) {
  const { format, isWeak } = ALGORITHMS.get(name);
  if (isWeak(key, signature)) return false;
  try {
    const imported = await crypto.subtle.importKey(format, key, { name }, false, ["verify"]);
    return await crypto.subtle.verify({ name }, imported, signature, message);
  } catch (error) {
    // Platforms name what they lack in many ways. Only a key that was understood and rejected is a no.
    return error.name === "DataError" ? false : null;
  }
}
