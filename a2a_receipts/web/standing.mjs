// What a verdict means to a person: "this was tampered with", "more is needed" and "no verdict" never look alike.
import { STATEMENTS } from "./binding.mjs";
import { didWebUrl, isSelfCertifying, resolve } from "./did.mjs";
import { isOfTheTask } from "./evidence.mjs";
import { isString } from "./json.mjs";
import { contentOf } from "./passages.mjs";
import { claimsOf } from "./receipt.mjs";
import { timelineOf } from "./timeline.mjs";

// Any other refusal says that the file is not what was signed.
const BY_POLICY = `UNTRUSTED_ISSUER ALGORITHM_NOT_ALLOWED NOT_FRESH NOT_ASSERTION_METHOD KEY_EXPIRED NOT_FINISHED
  NOT_APPROVED EXPIRED`.split(/\s+/);
const FOR_WANT_OF_MORE = { PARTIAL_VIEW: "NEEDS_TASK", NOT_IN_BUNDLE: "NEEDS_PROOF" };
const BUNDLE_COMMAND = "a2a-receipts ledger bundle TASK --from CHECKPOINT";
const ADVICE = {
  NEEDS_PROOF: `The file lacks the proof that its log grew from the checkpoint that you hold. Send its maker that checkpoint, and ask for a bundle made with: ${BUNDLE_COMMAND}`,
  OLDER_BUNDLE: `The checkpoint that you hold shows a longer log than this bundle does. Send its maker that checkpoint, and ask for a new bundle made with: ${BUNDLE_COMMAND}`,
  OTHER_LOG:
    "A checkpoint that you gave is of another log than this bundle. Give one of this log. If this agent should have only one log, ask its operator why it has another.",
  OTHER_HISTORY: "Keep both files, and ask the agent's operator to explain why they differ.",
  NEEDS_ARTIFACTS: "A list shows receipts only if it was asked for with includeArtifacts. Ask for such a list.",
  AGENT_ERROR: "Nobody signs an error. Ask for the reply to a call that the agent answered.",
  NEEDS_TASK:
    "The file shows only a part of the task. Ask for the finished task, as GetTask gives it, or for an evidence file from: a2a-receipts call --save",
  CUT_SHORT:
    "The stream seems cut short: it ends before its receipt. Ask for the whole stream, or for the finished task.",
  NO_ALGORITHM:
    "This platform cannot check this kind of signature, so there is no verdict. Use another browser, or a2a-receipts verify.",
  REVOKED_SINCE:
    "The signature holds, but its key has since been revoked. Only a timestamp from before then can save it: a2a-receipts verify FILE --as-of-timestamp --tsa-root PEM",
};

const step = (code) => ({ code: code === "OLDER_BUNDLE" ? "NEEDS_PROOF" : code, text: ADVICE[code] });
const wordOf = (value) => (isString(value) ? value : (JSON.stringify(value) ?? ""));

function standingOf(verdict) {
  if (verdict.accepted) return "accepted";
  if (verdict.result === "NOT_CHECKED") return "none";
  if (verdict.result === "UNVERIFIABLE_KEY" || verdict.findings.advice === "NEEDS_ARTIFACTS") return "needs";
  if (verdict.result === "INVALID") return "failed";
  // A request that the file itself names is part of the evidence. One that the auditor gave is only a question.
  const mild = [...BY_POLICY, ...(verdict.findings.isConsistent ? ["REQUEST_MISMATCH"] : [])];
  const codes = verdict.refusals.map(({ code }) => code).filter((code) => !(code in FOR_WANT_OF_MORE));
  return !codes.length ? "needs" : codes.every((code) => mild.includes(code)) ? "refused" : "failed";
}

function documentStep(did, trust) {
  if (isSelfCertifying(did) && resolve(did, {})) {
    const text = `${did} holds its own key, and anyone can make such a DID. It was not read, since you gave DID documents and none is for it. Allow this DID, or remove the documents.`;
    return { code: "KEY_DID", did, text };
  }
  const source = didWebUrl(did)
    ? `It is published at ${didWebUrl(did)}`
    : "To get it, run: a2a-receipts resolve DID --document";
  const text = trust.keys ? `Give a trusted key for ${did}.` : `Give the DID document of ${did}. ${source}`;
  return { code: "NEEDS_DOCUMENT", did, text };
}

function staleStep({ receipt }) {
  const did = receipt.signature.kid.split("#")[0];
  const text = `The DID document of ${did} does not list the signing key. Either the receipt is forged, or the document is out of date because the issuer has changed keys since it was saved. Check again with today's document.`;
  return { code: "STALE_DOCUMENT", did, text };
}

function nextSteps(verdict, trust) {
  const parts = verdict.parts ?? [verdict];
  const mayBeStale = ({ reason, key_source: source }) =>
    reason === "KEY_NOT_IN_DID_DOCUMENT" && ["your documents", "the bundle's own documents"].includes(source);
  const codes = [
    ...[verdict, ...parts].map(({ findings }) => findings.advice),
    ...verdict.refusals.map(({ code }) => FOR_WANT_OF_MORE[code]),
    verdict.result === "NOT_CHECKED" && "NO_ALGORITHM",
    verdict.reason === "KEY_REVOKED" && !("seal" in verdict) && "REVOKED_SINCE",
  ];
  const steps = [
    ...codes.filter(Boolean).map(step),
    ...(verdict.result === "UNVERIFIABLE_KEY" ? verdict.unresolved : []).map((did) => documentStep(did, trust)),
    ...parts.filter(mayBeStale).map(staleStep),
  ];
  return [...new Map(steps.map((each) => [each.text, each])).values()];
}

function tasksOf(verdict) {
  const rank = ({ part, receipt }) =>
    part === "answer" ? 0 : isOfTheTask({ part }) && receipt.task_id === verdict.findings.taskId ? 1 : 2;
  const entries = verdict.parts ? [...verdict.parts.entries()] : [[null, verdict]];
  return entries
    .filter(([, { receipt, part }]) => receipt && !part?.endsWith("checkpoint"))
    .sort(([, left], [, right]) => rank(left) - rank(right))
    .map(([index, { receipt, part = null, accepted, key_source }]) => {
      const [statement] = Object.values(STATEMENTS).flatMap((type) => claimsOf(receipt, type));
      const { issuer, task_id, issued_at, signature } = receipt;
      return {
        ...{ index, part, accepted, issuer, task_id, issued_at, key: signature.kid, key_source },
        outcome: statement ? wordOf(statement.detail) : null,
        claims: receipt.claims.map(({ type, detail }) => ({ type: wordOf(type), detail: wordOf(detail) })),
      };
    });
}

/** Adds to a verdict all that a report on it shows. */
export async function explained(verdict, trust) {
  const { caller, parts = [verdict], acknowledgements = [] } = verdict;
  const held = (callers) => callers.filter((each) => each?.accepted);
  const signed = [...held([caller]), ...parts, ...held(acknowledgements)]; // their order within one second
  return Object.assign(verdict, await contentOf(verdict), {
    standing: standingOf(verdict),
    next: nextSteps(verdict, trust),
    tasks: tasksOf(verdict),
    timeline: timelineOf(signed, verdict.findings.timestamps),
  });
}
