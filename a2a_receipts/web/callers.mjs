// A caller's receipts: its signature on the request, and its acknowledgement of the answer. See docs/reference/receipt-format.md.
import { STATEMENTS } from "./binding.mjs";
import { checkReceipt, claimsOf } from "./receipt.mjs";

const CALLERS_CLAIMS = { request: "a2a.asks", acknowledgement: "a2a.acknowledges" };
const KINDS_OF_CLAIM = [...Object.values(CALLERS_CLAIMS), ...Object.values(STATEMENTS), "a2a.supplements"];

export const isCallers = (receipt) => Object.values(CALLERS_CLAIMS).some((type) => claimsOf(receipt, type).length);

/** The auditor's issuers and age are about the answer. A caller is only named. */
async function checkCallers(given, kind, trust, problemsOf) {
  const verdict = await checkReceipt(() => given, { ...trust, trustedIssuers: null, maxAge: null });
  if (verdict.result !== "VALID") return verdict;
  const claims = KINDS_OF_CLAIM.flatMap((type) => claimsOf(verdict.receipt, type));
  const problems =
    claims.length === 1 && claims[0].type === CALLERS_CLAIMS[kind]
      ? problemsOf(claims[0], verdict)
      : [["WRONG_KIND", `it is not a receipt whose one statement is ${CALLERS_CLAIMS[kind]}`]];
  verdict.kind = kind;
  verdict.demand(`It is for exactly this ${kind === "request" ? kind : "answer"}`, problems.filter(Boolean));
  return verdict;
}

/** `answer` is the accepted verdict on the agent's receipt. */
export async function checkSignature(request, answer, trust) {
  const verdict = await checkCallers(request.signature, "request", trust, (asks) => [
    asks.detail !== answer.issuer && ["AGENT_MISMATCH", "the request was signed for another agent"],
    (asks.evidence_sha256 !== request.digest || asks.address_sha256 !== request.address) && [
      "REQUEST_MISMATCH",
      "the caller signed another message, or sent it elsewhere",
    ],
  ]);
  verdict.not_checked.push("the request's metadata and configuration, and the content behind URLs");
  // Whoever holds the file could have signed the same request afterwards, as its sender.
  const cites = (claim) => claim.detail === verdict.issuer && claim.evidence_sha256 === verdict.receipt.content_id;
  if (verdict.accepted && !claimsOf(answer.receipt, "a2a.caller").some(cites)) {
    verdict.refuse("ANSWER_MISMATCH", "the agent's receipt does not cite this signature");
  }
  return verdict;
}

/** `answers` maps a content_id to an accepted receipt of the agent's. */
export const checkAcknowledgement = (given, answers, trust) =>
  checkCallers(given, "acknowledgement", trust, (named, { receipt }) => {
    const answer = answers.get(named.evidence_sha256);
    if (!answer || named.detail !== answer.issuer || receipt.task_id !== answer.task_id) {
      return [["ANSWER_MISMATCH", "it acknowledges another receipt"]];
    }
    const isCited = claimsOf(answer, "a2a.caller").some(({ detail }) => detail === receipt.issuer);
    return [!isCited && ["ANSWER_MISMATCH", "its issuer is no caller whom the receipt cites"]];
  });
