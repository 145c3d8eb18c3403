// What a verdict means, in the words of someone who has never heard of a DID.
import { didWebUrl, isSelfCertifying } from "./did.mjs";
import { moment } from "./time.mjs";

const CHANGED = "Tampered with";
const UNKNOWN_KEY = "Not signed with a known key";
// By the first code that explains the verdict: a title, and what it means.
const FAILURE_WORDS = {
  CONTENT_ID_MISMATCH: [CHANGED, "This is not the receipt that was signed."],
  BAD_SIGNATURE: [CHANGED, "The signature does not fit what the file says, so it was changed or forged."],
  OUTCOME_MISMATCH: [CHANGED, "The receipt is signed, but the answer in this file is not the one that was signed."],
  TASK_MISMATCH: [CHANGED, "The receipt is signed, but it belongs to another task than the one in this file."],
  REQUEST_MISMATCH: [CHANGED, "The receipt is signed, but it does not answer the request in this file."],
  AMBIGUOUS_TASK: ["Possibly tampered with", "The file holds something that was not signed, or that can be read in two ways."],
  ISSUER_MISMATCH: ["Signed by someone else", "It names one signer, and was signed with the key of another."],
  ACTION_MISMATCH: ["Not the action that was approved", "The Seal is for another action, or the action was changed."],
  KEY_NOT_IN_DID_DOCUMENT: [UNKNOWN_KEY, "The key that signed this is not among those that you have for its signer. It may be forged."],
  UNTRUSTED_KEY: [UNKNOWN_KEY, "The key that signed this is none of those that you trust. It may be forged."],
  KEY_REVOKED: ["Signed with a revoked key", "The signer has withdrawn this key, so someone else may have used it."],
  NO_RECEIPT: ["Not signed", "It carries no receipt, so nothing shows who said it."],
  UNSIGNED: ["Not signed", "It carries no signature, so nothing shows who approved it."],
  MALFORMED: ["Damaged or tampered with", "It looks like evidence, but it is not in the form in which evidence is signed."],
};
const REFUSAL_WORDS = {
  UNTRUSTED_ISSUER: "The signature holds, but the signer is not one that you expect.",
  NOT_FINISHED: "The signature holds, but the task had not finished.",
  REQUEST_MISMATCH: "The signature holds, but it does not answer the request that you gave.",
  KEY_EXPIRED: "The signature holds, but its key has expired.",
  NOT_IN_BUNDLE: "The signature holds, but the file cannot be compared with your checkpoint.",
  NOT_APPROVED: "The signature holds, but the decision is not an approval.",
  EXPIRED: "The signature holds, but the approval has expired.",
};
// By the code of the next step: what is missing.
const NEED_WORDS = {
  NEEDS_DOCUMENT: "The signer's keys are missing, so nothing shows yet who signed this, or whether it was changed.",
  KEY_DID: "The signer has no name but its key, and you have not allowed that key.",
  NEEDS_PROOF: "The file lacks the proof that connects it with your checkpoint.",
  NEEDS_TASK: "The file holds only a part of the task, so nothing shows yet whether that part was changed.",
  NEEDS_ARTIFACTS: "The list leaves out this task's answer, and so its receipt.",
};
const KEY_SOURCE_WORDS = {
  "your documents": "the DID document (a list of keys) that you gave",
  "your trusted keys": "the key that you gave",
  "the DID itself": "nothing but the key itself, which anyone could have made",
  "a fetch": "the DID document that you fetched from the signer's website",
  "the bundle's own documents": "the file's own DID documents",
};
export const STANDING_WORDS = {
  failed: "Does not hold",
  refused: "Not accepted",
  needs: "Needs more",
  none: "No verdict",
  accepted: "Accepted",
};
const IN_UTC = new Intl.DateTimeFormat("en-GB", { dateStyle: "long", timeStyle: "medium", timeZone: "UTC" });

export const asSentence = (text) => text.replace(/^[a-z]+\b(?![_.]|:\S)/, (word) => word[0].toUpperCase() + word.slice(1)).replace(/(?<![.?])$/, ".");
export const keySourceWords = (source) => KEY_SOURCE_WORDS[source] ?? source;
export const timeWords = (text) => (Number.isFinite(moment(text)) ? `${IN_UTC.format(moment(text))} UTC` : text);

/** Only a did:web is known by a website, since only its document is found there. */
export function signerName(did) {
  if (isSelfCertifying(did)) return "An unnamed signer";
  return didWebUrl(did)?.replace(/^https:\/\/|(\/\.well-known)?\/did\.json$/g, "") ?? did;
}

/** `[title, meaning]` of a verdict that is not accepted. */
export function troubleWords({ standing, result, reason, refusals, next, form }) {
  const codes = [...(result === "VALID" ? refusals : [{ code: reason }]), ...next].map(({ code }) => code);
  const first = (table) => table[codes.find((code) => code in table)];
  if (reason === "KEY_NOT_IN_DID_DOCUMENT" && codes.includes("STALE_DOCUMENT")) {
    const meaning = "The signer's DID document does not list the key that signed this. The document may be out of date, or the receipt is forged.";
    return [UNKNOWN_KEY, meaning];
  }
  if (standing === "failed" && codes.includes("CUT_SHORT")) return ["Cut short", "The file ends before its receipt, so nothing shows who said it."];
  if (codes.includes("AGENT_ERROR")) return ["An error, not an answer", "An agent's error carries no receipt, so nothing shows who said it."];
  if (codes.includes("OTHER_HISTORY")) {
    return ["The log does not fit your checkpoint", "The agent's log seems to have been shortened or rewritten since you got your checkpoint, or the bundle's proof was changed."];
  }
  if (form === "broken") return ["Damaged", "It looks like evidence, but cannot be read as it stands, so no signature was checked. Copying or editing can do this."];
  if (standing === "failed") return first(FAILURE_WORDS) ?? ["Does not hold", "Do not rely on this file."];
  if (standing === "refused") {
    return ["Signed, but not accepted", first(REFUSAL_WORDS) ?? "The signature holds, but a condition is not met."];
  }
  if (standing === "needs") {
    const meaning = first(NEED_WORDS) ?? "The check cannot be finished with what you have given.";
    return ["Something more is needed", `${meaning} An honest file can lack this too. Do not rely on the file until it has been checked in full.`];
  }
  if (result === "NOT_CHECKED") {
    return ["No verdict in this browser", "This browser cannot check this kind of signature. That says nothing about the file."];
  }
  if (codes.includes("OTHER_LOG")) return ["No verdict: the wrong checkpoint", "This says nothing for or against the evidence."];
  return result ? ["No verdict", "This says nothing for or against the evidence."] : ["Not something that this page reads", null];
}

/** The verdict as the command line and the format name it. */
export function verdictCodes({ accepted, result, reason, refusals }) {
  const decision = accepted ? "accepted" : result === "VALID" ? "but refused" : "not accepted";
  const causes = new Set(refusals.length ? refusals.map(({ code }) => code) : [reason]);
  return `${result}, ${decision} (${[...causes].join(", ")})`;
}
