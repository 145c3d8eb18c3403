// The offline check of a Seal. docs/reference/seal-format.md numbers the steps.
import { fromBase64, fromHex, sha256, standardBase64, toHex } from "./bytes.mjs";
import { sealCanonical } from "./canonical.mjs";
import { keysIn, resolve } from "./did.mjs";
import { Malformed, isObject, isString, parseJson, without } from "./json.mjs";
import { signatureFits } from "./signatures.mjs";
import { moment } from "./time.mjs";
import { Stop, Verdict, demandSignature } from "./verdict.mjs";

const MAX_SEAL_BYTES = 64 * 1024;
const MAX_ACTION_BYTES = 256 * 1024;
const SEAL_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:[0-5]\d)$/;
const SEAL_FACTS = "decision issuer action_type approver tenant audience issued_at expires_at".split(" ");
const SEAL_CHECKS = [
  "The Seal is well formed, and signed",
  "Its signature fits the key that it carries",
  "It is for exactly this action",
  "That key is one that you trust",
];

/** Hex, or base64 as an encoder writes it; otherwise null. */
export function sealBytes(text, length) {
  if (!isString(text)) return null;
  if (text.length === 2 * length) return fromHex(text);
  const standard = standardBase64(text) ?? "";
  const spellings = [standard, standard.replaceAll("+", "-").replaceAll("/", "_")];
  const bytes = spellings.some((each) => text === each || text === each.replaceAll("=", "")) && fromBase64(text);
  return bytes?.length === length ? bytes : null;
}

/** The named issuers that publish the key, each as `{did, expired}`, or null if it is itself a named key. */
function vouchersOf(key, trust, verdict) {
  const issuers = trust.trustedIssuers ?? [];
  if (!trust.sealKeys.length && !issuers.length) {
    throw new Stop("KEY_UNRESOLVABLE", "no trusted key or issuer was named", "UNVERIFIABLE_KEY");
  }
  if (trust.sealKeys.includes(key)) return null;
  const vouchers = [];
  for (const did of issuers) {
    const found = resolve(did, trust);
    const entry = found && keysIn(found.document).find((each) => each.key === key);
    if (!found) verdict.unresolved.push(did);
    if (entry?.revoked) throw new Stop("KEY_REVOKED", `${did} has revoked the signing key`);
    if (entry) vouchers.push({ did, expired: entry.expired });
  }
  if (vouchers.length) return vouchers;
  if (verdict.unresolved.length) {
    throw new Stop("KEY_UNRESOLVABLE", `no DID document of ${verdict.unresolved[0]} is at hand`, "UNVERIFIABLE_KEY");
  }
  throw new Stop("UNTRUSTED_KEY", "the signing key is none of those that you trust");
}

function decisionProblems(seal, vouchers) {
  const isLater = (time) => isString(time) && SEAL_TIME.test(time) && moment(time) > Date.now();
  return [
    seal.decision !== "approved" && ["NOT_APPROVED", "the decision is not an approval"],
    "expires_at" in seal && !isLater(seal.expires_at) && ["EXPIRED", "expires_at is not a time later than now"],
    vouchers &&
      "issuer" in seal &&
      !vouchers.some(({ did }) => did === seal.issuer) && ["ISSUER_MISMATCH", "the key is another issuer's"],
    vouchers?.some(({ expired }) => expired) && ["KEY_EXPIRED", "the signing key has expired"],
  ].filter(Boolean);
}

export function checkSeal(sealText, actionText, trust) {
  const verdict = Object.assign(new Verdict(SEAL_CHECKS), { seal: null, unresolved: [] });
  verdict.not_checked.push(
    "single use and revocation, which take a gate",
    "the approver, tenant, audience and authority",
  );
  return verdict.run("KEY_TRUSTED", async (pass) => {
    const seal = parseJson(sealText, MAX_SEAL_BYTES);
    if (!isObject(seal)) throw new Malformed("a Seal is a JSON object");
    if ((seal.signature_ed25519 ?? "") === "") throw new Stop("UNSIGNED", "the Seal has no signature");
    const [key, signature] = [sealBytes(seal.public_key, 32), sealBytes(seal.signature_ed25519, 64)];
    if (!key || !signature) throw new Malformed("the key or the signature cannot be decoded");
    if (!isString(seal.content_hash)) throw new Malformed("content_hash is not a string");
    pass();
    const core = sealCanonical(without(seal, "signature_ed25519", "public_key"));
    demandSignature(await signatureFits("Ed25519", key, signature, core), "Ed25519");
    verdict.seal = Object.fromEntries(
      SEAL_FACTS.filter((name) => isString(seal[name])).map((name) => [name, seal[name]]),
    );
    pass();
    const action = sealCanonical(parseJson(actionText, MAX_ACTION_BYTES));
    if (seal.content_hash !== `sha256:${toHex(await sha256(action))}`) {
      throw new Stop("ACTION_MISMATCH", "the Seal is for another action");
    }
    pass();
    const vouchers = vouchersOf(toHex(key), trust, verdict);
    pass();
    verdict.demand("It is an approval, in force, from its issuer", decisionProblems(seal, vouchers));
    return "a trusted key signed this decision on exactly this action";
  });
}
