// The six checks of a receipt, and the policy. docs/reference/receipt-format.md numbers them.
import { toHex } from "./bytes.mjs";
import { canonical, digest } from "./canonical.mjs";
import { isDid, keysIn, resolve } from "./did.mjs";
import { JsonNumber, Malformed, folded, isObject, isString, visit, without } from "./json.mjs";
import { ALGORITHMS, signatureFits } from "./signatures.mjs";
import { moment } from "./time.mjs";
import { Stop, Verdict, demandSignature } from "./verdict.mjs";

export const ANY_ISSUER = "whether the issuer deserves trust: anyone can make a DID";
export const NO_TASK = "any task: the receipt was checked by itself";
export const MAX_RECEIPT_TEXT = 8 * 2 ** 20;
const MAX_RECEIPT_BYTES = 2 ** 20;
const MAX_KID = 8192;
const CLOCK_SKEW_SECONDS = 300;
const TIME = /^\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(\.\d+)?([Zz]|[+-]\d\d:\d\d)$/;
const MEMBERS = "schema issuer subject_card task_id claims register issued_at content_id signature".split(" ");
export const SIGNATURE_MEMBERS = ["alg", "kid", "signer_public_key", "sig"];
const RECEIPT_CHECKS = [
  "The receipt is well formed",
  "Its content_id fits its content",
  "Its signature fits the key that it carries",
  "The signer's keys are known",
  "That key is among them",
  "That key is not revoked",
];

export const isHash = (value) => isString(value) && /^[0-9a-f]{64}$/.test(value);
export const claimsOf = (receipt, type) =>
  Array.isArray(receipt?.claims) ? receipt.claims.filter((claim) => claim?.type === type) : [];

function demandExactInteger(number) {
  if (!(number instanceof JsonNumber && number.isIntegerLiteral) || Number.isSafeInteger(number.value)) return;
  const exact = Number.isFinite(number.value) && BigInt(number.value) === BigInt(number.text);
  if (!exact && String(number.value) !== number.text) throw new Malformed("an integer is too large to be exact");
}

function readReceipt(receipt) {
  const need = (holds, problem) => {
    if (!holds) throw new Malformed(problem);
  };
  need(isObject(receipt), "a receipt is a JSON object");
  const { signature } = receipt;
  need(receipt.schema === "a2a.signed-receipt/0.1", "schema is not a2a.signed-receipt/0.1");
  for (const name of ["issuer", "subject_card", "task_id"]) need(isString(receipt[name]), `${name} is not a string`);
  need(Array.isArray(receipt.claims) && receipt.claims.every(isObject), "claims is not an array of objects");
  need(isString(receipt.issued_at) && TIME.test(receipt.issued_at), "issued_at is not an RFC 3339 time");
  need(isHash(receipt.content_id), "content_id is not 64 lowercase hex digits");
  need(isObject(signature), "signature is not an object");
  for (const name of SIGNATURE_MEMBERS) need(isString(signature[name]), `signature.${name} is not a string`);
  const did = signature.kid.length <= MAX_KID && /^([^#]+)#[\w.~!$&'()*+,;=:@/?%-]+$/.exec(signature.kid)?.[1];
  need(did && isDid(did), "signature.kid is not a DID, a # and a name");
  visit(receipt, demandExactInteger);
  const signed = canonical(without(receipt, "signature"));
  const unsigned = Object.keys(signature).length > SIGNATURE_MEMBERS.length ? canonical({ signature }).length : 0;
  need(signed.length + unsigned <= MAX_RECEIPT_BYTES, "the receipt is larger than 1 MiB");
  const algorithm = ALGORITHMS.get(signature.alg);
  if (!algorithm) throw new Stop("UNSUPPORTED_ALGORITHM", "signature.alg is neither Ed25519 nor ML-DSA-65");
  const [key, sig] = [signature.signer_public_key, signature.sig].map(algorithm.decode);
  need(key?.length === algorithm.keyBytes, "signature.signer_public_key is not a key of that algorithm");
  need(sig?.length === algorithm.signatureBytes, "signature.sig is not a signature of that algorithm");
  return { did, signed, key, sig };
}

function listedKey(verdict, did, { signer_public_key: key }, keys, pass) {
  if (![...keys.values()].some((list) => list.length)) {
    throw new Stop("DID_UNRESOLVABLE", "the list of trusted keys is empty", "UNVERIFIABLE_KEY");
  }
  pass();
  if (![...keys.values()].some((list) => list.includes(key))) {
    throw new Stop("KEY_NOT_IN_DID_DOCUMENT", "the signing key is not among the trusted keys");
  }
  pass();
  verdict.key_source = "your trusted keys";
  verdict.not_checked.push("whether the key is revoked or has expired");
  return { asserts: false, ofAnother: !keys.get(did)?.includes(key) };
}

function publishedKey(verdict, did, { kid }, key, trust, pass) {
  const found = resolve(did, trust);
  if (!found) {
    verdict.unresolved.push(did);
    throw new Stop("DID_UNRESOLVABLE", `no DID document of ${did} is at hand`, "UNVERIFIABLE_KEY");
  }
  verdict.key_source = found.source;
  if (found.source === "your documents") verdict.not_checked.push("revocations since your DID documents were saved");
  pass();
  const entry = keysIn(found.document).find((each) => each.id === kid && each.key === toHex(key));
  if (!entry) throw new Stop("KEY_NOT_IN_DID_DOCUMENT", `${did} does not publish the signing key under that kid`);
  pass();
  verdict.findings.ends = entry.ends;
  if (entry.revoked) throw new Stop("KEY_REVOKED", `${did} has revoked the signing key`);
  pass();
  return entry;
}

function policyProblems(receipt, did, entry, policy) {
  const mimics = (object, names) =>
    Object.keys(object).some((name) => !names.includes(name) && names.includes(folded(name)));
  const age = (Date.now() - moment(receipt.issued_at)) / 1000;
  return [
    [receipt.issuer !== did, "ISSUER_MISMATCH", `the receipt names another issuer than its signer, ${did}`],
    [
      mimics(receipt, MEMBERS) || mimics(receipt.signature, SIGNATURE_MEMBERS),
      "AMBIGUOUS_RECEIPT",
      "a member differs from a standard one only in case",
    ],
    [policy.trustedIssuers?.includes(did) === false, "UNTRUSTED_ISSUER", `${did} is not a trusted issuer`],
    [
      policy.algorithms?.includes(receipt.signature.alg) === false,
      "ALGORITHM_NOT_ALLOWED",
      "the algorithm is not allowed",
    ],
    [
      policy.maxAge != null && !(age <= policy.maxAge && age >= -CLOCK_SKEW_SECONDS),
      "NOT_FRESH",
      "issued_at is too long ago, in the future, or no real time",
    ],
    [policy.requireAssertionMethod && !entry.asserts, "NOT_ASSERTION_METHOD", "the key is not under assertionMethod"],
    [entry.ofAnother, "KEY_OF_ANOTHER_ISSUER", "the key is trusted, but for another DID"],
    [entry.expired, "KEY_EXPIRED", "the signing key has expired"],
  ]
    .filter(([applies]) => applies)
    .map((problem) => problem.slice(1));
}

/** `read` gives the parsed receipt, or throws why there is none. */
export async function checkReceipt(read, trust) {
  const verdict = Object.assign(new Verdict(RECEIPT_CHECKS), {
    kind: null,
    issuer: null,
    receipt: null,
    key_source: null,
    unresolved: [],
  });
  verdict.not_checked.push("whether the claims are true");
  if (!trust.trustedIssuers && !trust.keys) verdict.not_checked.push(ANY_ISSUER);
  if (trust.maxAge == null) verdict.not_checked.push("the receipt's age");
  return verdict.run("KEY_RESOLVED", async (pass) => {
    const receipt = read();
    const { did, signed, key, sig } = readReceipt(receipt);
    pass();
    if (receipt.content_id !== (await digest(without(receipt, "content_id", "signature")))) {
      throw new Stop("CONTENT_ID_MISMATCH", "the receipt was changed after it was issued");
    }
    pass();
    demandSignature(await signatureFits(receipt.signature.alg, key, sig, signed), receipt.signature.alg);
    verdict.receipt = JSON.parse(new TextDecoder().decode(canonical(receipt)));
    pass();
    const entry = trust.keys
      ? listedKey(verdict, did, receipt.signature, trust.keys, pass)
      : publishedKey(verdict, did, receipt.signature, key, trust, pass);
    verdict.issuer = entry.ofAnother ? null : did;
    verdict.demand("The issuer is the signer, and meets your policy", policyProblems(receipt, did, entry, trust));
    return trust.keys ? "the signing key is a trusted key" : `${did} publishes the signing key`;
  });
}

/** The verdict where `error` kept a receipt from being read. */
export const unchecked = (error, trust) =>
  checkReceipt(() => {
    throw error;
  }, trust);
