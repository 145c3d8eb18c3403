// Finding a DID's document without a network, and the keys in it.
import { fromBase58, fromBase64, fromHex, standardBase64, toHex } from "./bytes.mjs";
import { JsonNumber, Malformed, isObject, isString, objectOf, parseJson } from "./json.mjs";
import { ALGORITHMS } from "./signatures.mjs";
import { moment } from "./time.mjs";

export const MAX_DOCUMENT_BYTES = 256 * 1024;
const MAX_KEY_TEXT = 4096;
const SIGNING = ["assertionMethod", "authentication", "capabilityInvocation", "capabilityDelegation"];
const FOREIGN_TYPE = /x25519|x448|keyagreement|secp|ecdsa|schnorr|rsa|bls|ed448|p-?(256|384|521)/iu;
const base64With = (plus, slash) => (text) => {
  const spelled = standardBase64(text)?.replaceAll("+", plus).replaceAll("/", slash).replaceAll("=", "");
  return spelled === text.replaceAll("=", "") ? fromBase64(text) : null;
};
const [URL_SAFE, STANDARD] = [base64With("-", "_"), base64With("+", "/")];
const BASES = { z: fromBase58, f: fromHex, F: fromHex, u: URL_SAFE, U: URL_SAFE, m: STANDARD, M: STANDARD };

export const isDid = (text) => /^did:[a-z0-9]+:(?:[A-Za-z0-9._:-]|%[0-9A-Fa-f]{2})+$/.test(text) && !text.endsWith(":");
export const isSelfCertifying = (did) => /^did:(key|jwk):/.test(did);

// A key is held as lowercase hex, whose length tells its algorithm.
const decoded = (text, decode) => {
  const bytes = isString(text) && text.length <= MAX_KEY_TEXT && decode(text);
  return bytes ? toHex(bytes) : "";
};
const sized = (hex, name) => (hex.length === 2 * ALGORITHMS.get(name).keyBytes ? hex : null);
const bareKey = (hex) => sized(hex, "Ed25519") ?? sized(hex, "ML-DSA-65");
const multibase = (text) => (Object.hasOwn(BASES, text[0]) ? BASES[text[0]](text.slice(1)) : null);

function prefixedKey(hex) {
  for (const [name, { multicodec }] of ALGORITHMS) if (hex.startsWith(multicodec)) return sized(hex.slice(4), name);
  return null;
}

function jwkKey(jwk) {
  if (!isObject(jwk)) return null;
  if (jwk.kty === "OKP" && jwk.crv === "Ed25519") return sized(decoded(jwk.x, fromBase64), "Ed25519");
  if (jwk.kty === "AKP" && jwk.alg === "ML-DSA-65") return sized(decoded(jwk.pub, fromBase64), "ML-DSA-65");
  return null;
}

const eitherKey = (hex) => bareKey(hex) ?? prefixedKey(hex);
const KEY_MEMBERS = Object.entries({
  publicKeyHex: (text) => bareKey(decoded(text, fromHex)),
  publicKeyMultibase: (text) => eitherKey(decoded(text, multibase)),
  publicKeyBase58: (text) => eitherKey(decoded(text, fromBase58)),
  publicKeyJwk: jwkKey,
});

function mayVerify(jwk) {
  if (!isObject(jwk)) return true;
  const operations = "key_ops" in jwk ? jwk.key_ops : ["verify"];
  const signs = Array.isArray(operations) && (operations.includes("sign") || operations.includes("verify"));
  return signs && !("d" in jwk || "priv" in jwk) && (!("use" in jwk) || jwk.use === "sig");
}

/** The usable keys of a document, each as `{id, key, revoked, expired, asserts, ends}`. */
export function keysIn(document) {
  const did = document.id;
  const absolute = (id) => (!isString(id) ? "" : id.startsWith("#") ? did + id : id);
  const methods = [];
  const lists = {};
  for (const list of ["verificationMethod", "publicKey", "keyAgreement", ...SIGNING]) {
    lists[list] = new Set();
    for (const entry of [document[list]].flat()) {
      if (isString(entry)) lists[list].add(absolute(entry));
      if (!isObject(entry)) continue;
      const keys = KEY_MEMBERS.filter(([name]) => entry[name] != null).map(([name, read]) => read(entry[name]));
      methods.push({ id: absolute(entry.id), entry, keys });
      lists[list].add(absolute(entry.id));
    }
  }
  const isLive = (end) => end == null || end === false || moment(end) > Date.now();
  const [revoked, expired] = ["revoked", "expires"].map((member) => {
    const ids = new Set(methods.filter(({ entry }) => !isLive(entry[member])).map(({ id }) => id));
    return new Set(methods.filter(({ id }) => ids.has(id)).flatMap(({ keys }) => keys));
  });
  const isUsable = ({ id, entry, keys }) =>
    id.startsWith(`${did}#`) &&
    !FOREIGN_TYPE.test(JSON.stringify(entry.type, (_, each) => (each instanceof JsonNumber ? 0 : each))) &&
    (!lists.keyAgreement.has(id) || SIGNING.some((list) => lists[list].has(id))) &&
    keys[0] &&
    keys.every((key) => key === keys[0]) &&
    mayVerify(entry.publicKeyJwk);
  return methods.filter(isUsable).map(({ id, entry, keys: [key] }) => ({
    id,
    key,
    revoked: revoked.has(key),
    expired: expired.has(key),
    asserts: lists.assertionMethod.has(id),
    ends: { revoked: entry.revoked, expires: entry.expires },
  }));
}

function selfCertified(did) {
  const [, method, name] = /^did:(key|jwk):(.*)$/.exec(did) ?? [];
  const documentWith = (key) => objectOf({ id: did, assertionMethod: [objectOf(key)] });
  if (method === "key" && /^(z[1-9A-HJ-NP-Za-km-z]{46,}|u[\w-]{46,})$/.test(name)) {
    return documentWith({ id: `#${name}`, publicKeyMultibase: name });
  }
  try {
    const jwk = method === "jwk" && parseJson(fromBase64(name) ?? "", MAX_DOCUMENT_BYTES);
    if (!isObject(jwk) || ["d", "k", "priv"].some((secret) => secret in jwk)) return undefined;
    return documentWith({ id: "#0", publicKeyJwk: jwk });
  } catch (error) {
    if (!(error instanceof Malformed)) throw error;
  }
}

/**
 * `{document, source}` or null. Anyone can make a did:key or did:jwk, and whoever pins documents may mean to exclude
 * all other signers. So beside pinned documents, only those in `keyDids` are read.
 */
export function resolve(did, { documents, fetched, bundled, keyDids }) {
  const sources = [
    ["your documents", documents?.get(did)],
    ["the DID itself", documents && !bundled && !keyDids?.includes(did) ? undefined : selfCertified(did)],
    ["a fetch", fetched?.get(did)],
    ["the bundle's own documents", isSelfCertifying(did) ? undefined : bundled?.[did]],
  ];
  const [source, document] = sources.find(([, each]) => each !== undefined) ?? [];
  return isObject(document) && document.id === did ? { document, source } : null;
}

/** Where a did:web's document is, or null if it is no did:web that may be fetched. */
export function didWebUrl(did) {
  if (!isDid(did) || !did.startsWith("did:web:")) return null;
  const [authority, ...path] = did.split(":").slice(2);
  const [, host, port] = /^((?:[a-z0-9-]+\.)*[a-z][a-z0-9-]*)(?:%3A([1-9]\d{0,4}))?$/i.exec(authority) ?? [];
  if (!host || port > 65535 || path.some((segment) => /^(\.|%2e){0,2}$|%2f|%5c/i.test(segment))) return null;
  return `https://${host.toLowerCase()}${port ? `:${port}` : ""}/${path.join("/") || ".well-known"}/did.json`;
}
