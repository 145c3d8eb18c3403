// What the auditor trusts and demands. A mistake here is the caller's, so it throws and gives no verdict.
import { toHex } from "./bytes.mjs";
import { sealCanonical } from "./canonical.mjs";
import { isDid } from "./did.mjs";
import { DIALECTS } from "./events.mjs";
import { MAX_INPUT_BYTES, Malformed, isObject, isString, parseJson } from "./json.mjs";
import { sealBytes } from "./seal.mjs";
import { ALGORITHMS } from "./signatures.mjs";

const OPTIONS = `didDocuments fetchedDocuments trustedKeys sealKeys trustedIssuers algorithms maxAge
  requireAssertionMethod dialect checkpoints trustBundleDocuments keyDids`.split(/\s+/);

export class UsageError extends Error {}

function expect(holds, problem) {
  if (!holds) throw new UsageError(problem);
}

/** One value or an array of them, as JSON text or as ordinary values. */
function valuesIn(given, name) {
  try {
    return [
      parseJson(isString(given) || given instanceof Uint8Array ? given : JSON.stringify(given), MAX_INPUT_BYTES),
    ].flat();
  } catch (error) {
    throw error instanceof Malformed ? new UsageError(`${name}: ${error.message}`) : error;
  }
}

function documentsIn(given) {
  const documents = new Map();
  for (const each of valuesIn(given, "DID documents")) {
    const pairs = isObject(each) && (isString(each.id) ? [[each.id, each]] : Object.entries(each));
    expect(
      pairs && pairs.every(([did]) => did.startsWith("did:")),
      "give DID documents, or a map from DID to document",
    );
    for (const [did, document] of pairs) {
      const agrees = !documents.has(did) || toHex(sealCanonical(documents.get(did))) === toHex(sealCanonical(document));
      expect(agrees, `there are two different documents for ${did}; keep the newer one`);
      documents.set(did, document);
    }
  }
  return documents;
}

function keysByIssuer(given) {
  const isKey = (key) =>
    isString(key) && [...ALGORITHMS.values()].some((each) => each.decode(key)?.length === each.keyBytes);
  const keys = new Map(Object.entries(given));
  for (const [did, list] of keys) {
    expect(isDid(did) && Array.isArray(list), "a trusted key needs its issuer's DID");
    expect(
      list.every(isKey),
      "a trusted key is written as in a receipt: lowercase hex for Ed25519, base64 for ML-DSA-65",
    );
  }
  return keys;
}

export function readTrust(options = {}) {
  for (const name of Object.keys(options)) expect(OPTIONS.includes(name), `there is no option ${name}`);
  const { didDocuments, fetchedDocuments, trustedKeys, sealKeys, trustedIssuers, algorithms, maxAge, dialect } =
    options;
  expect(
    [sealKeys, trustedIssuers, algorithms, options.keyDids].every((list) => Array.isArray(list ?? [])),
    "a list is needed, not one value",
  );
  for (const did of trustedIssuers ?? []) expect(isDid(did), `${did} is not a DID, such as did:web:agent.example`);
  for (const key of sealKeys ?? []) expect(sealBytes(key, 32), "a Seal's key is 32 bytes in hex or base64, by itself");
  expect(didDocuments == null || trustedKeys == null, "give DID documents or trusted keys, not both");
  expect(maxAge == null || maxAge > 0, "maxAge is a number of seconds above 0");
  expect(dialect == null || DIALECTS.includes(dialect), `the dialect is one of ${DIALECTS.join(", ")}`);
  return {
    ...options,
    trustBundleDocuments: options.trustBundleDocuments === true,
    documents: didDocuments == null ? undefined : documentsIn(didDocuments),
    fetched: documentsIn(fetchedDocuments ?? []),
    keys: trustedKeys == null ? undefined : keysByIssuer(trustedKeys),
    sealKeys: (sealKeys ?? []).map((key) => toHex(sealBytes(key, 32))),
    checkpoints: valuesIn(options.checkpoints ?? [], "checkpoints"),
  };
}

/** A checkpoint that could not be compared must not seem to have passed. */
export function outsideBundle(verdict, trust) {
  if (verdict.result === "VALID" && trust.checkpoints.length) {
    verdict.demand("It is in the log of the checkpoints that you hold", [
      ["NOT_IN_BUNDLE", "only a bundle has proofs"],
    ]);
  }
  return verdict;
}
