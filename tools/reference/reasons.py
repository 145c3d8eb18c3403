"""What each code means. The codes, their results and their next steps come from the product."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping

from a2a_receipts.format.results import Reason
from a2a_receipts.seal.format.next_steps import NEXT_STEPS as GATE_STEPS
from a2a_receipts.seal.gate.checks import INTEGRITY, TERMS, TOGETHER
from a2a_receipts.seal.gate.refusals import BLOCKED, MAY_PASS_LATER
from a2a_receipts.verify.next_steps import NEXT_STEPS
from a2a_receipts.verify.verdict import RefusalCode
from a2a_receipts.wire.refusals import UNAVAILABLE

_OF_RECEIPTS = {
    "KEY_RESOLVED": "the signature holds, and the DID publishes the key",
    "DID_UNRESOLVABLE": "the signature holds, but the key's owner is unknown",
    "NO_RECEIPT": "the reply or card is not signed",
    "MALFORMED": "the JSON is unreadable, misshapen or past a limit",
    "UNSUPPORTED_ALGORITHM": "this verifier cannot check the algorithm",
    "CONTENT_ID_MISMATCH": "the receipt was changed",
    "BAD_SIGNATURE": "the signature does not fit the receipt and key",
    "KEY_NOT_IN_DID_DOCUMENT": "the DID does not publish this key",
    "KEY_REVOKED": "the key is revoked, whatever date the receipt shows",
    "KEY_EXPIRED": "the key has expired, whatever date the receipt shows",
    "ISSUER_MISMATCH": "the named issuer is not the DID that signed",
    "AMBIGUOUS_RECEIPT": "a member such as `Issuer` could pass for a standard one",
    "UNTRUSTED_ISSUER": "the signer is not in `trusted_issuers`",
    "ALGORITHM_NOT_ALLOWED": "the algorithm is not in `algorithms`",
    "NOT_FRESH": "the receipt is too old, or dated ahead",
    "NOT_ASSERTION_METHOD": "the key is not listed under `assertionMethod`",
    "KEY_OF_ANOTHER_ISSUER": "`trusted_keys` lists the key for another DID",
    "TASK_MISMATCH": "the receipt is for another task",
    "OUTCOME_MISMATCH": "the state or the answer is not what was signed",
    "REQUEST_MISMATCH": "the receipt is for another request",
    "UNEXPECTED_ISSUER": "the signer is neither the issuer you named nor the domain you called",
    "PARTIAL_VIEW": "only part of the task was seen",
    "AMBIGUOUS_TASK": "two programs could read the task differently",
    "NOT_FINISHED": "the task is paused or running",
    "WRONG_KIND": "a caller's receipt stands in for another kind, or the reverse",
    "AGENT_MISMATCH": "the caller signed for another agent",
    "ANSWER_MISMATCH": "the caller's receipt does not belong to this answer",
    "BROKEN_LINK": "a cited receipt could not be confirmed",
    "ALREADY_USED": "an earlier request used this receipt",
    "BUNDLE_NOT_ACCEPTED": "another part of the bundle does not hold",
    "NOT_IN_BUNDLE": "there is no proof to compare with your checkpoint",
    "UNSIGNED_MEMBERS": "the card's signature does not cover all its members",
    "NOT_TIMESTAMPED": "no timestamp that you trust covers the receipt",
}
_OF_SEALS = {
    **{code: failure for code, (failure, _) in (INTEGRITY | TERMS).items()},
    **{code: failure for code, (failure, _) in TOGETHER.items()},
    "NO_SEAL": "the action has no Seal",
    "ALREADY_USED": "the Seal is spent",
    "NOT_UNDERSTOOD": "the gate cannot read the request, or does not allow its kind",
    "MALFORMED_ACTION": "the action is not exactly `{type, payload}`, or is past a limit",
    "UNREGISTERED_ACTION": "the action's type is not declared",
    "DECOY_USED": "the request holds a decoy credential",
    "NO_APPROVER": "a Seal came without its approver",
    "MALFORMED": "a Seal is unreadable, or there are too many",
    "UNSIGNED": "the Seal has no signature",
    "REVOKED": "the revocation list names the Seal, its approver or its key",
    "KEY_REVOKED": "the issuer's key is revoked",
    "KEY_EXPIRED": "the issuer's key has expired",
    "UNTRUSTED_KEY": "the issuer or key is not trusted, or is the agent's own",
    "KEY_UNRESOLVABLE": "the issuer's key could not be found",
    "REVOCATIONS_UNAVAILABLE": "the revocation list is unreachable, stale or not genuine",
    "LEDGER_UNAVAILABLE": "the ledger cannot be written",
    "AGENT_PATH_WRONG": "the agent serves nothing at the gate's path",
    "AGENT_UNAVAILABLE": "the agent does not answer",
}
_FEWEST_IN_A_GROUP = 3


def page() -> str:
    refusals = [code for code in RefusalCode if code not in (RefusalCode.NOT_APPROVED, RefusalCode.EXPIRED)]
    blocks = [
        "# Reason codes",
        "Each code is followed by its meaning and your next step. In Python, `Verdict.next_step` gives the step for a "
        "receipt. [Troubleshooting](../troubleshooting.md) has worked examples.",
        "## Reasons",
        f"Every verdict on a receipt has one reason. `{Reason.KEY_RESOLVED}` gives the result `VALID`, "
        f"`{Reason.DID_UNRESOLVABLE}` gives `UNVERIFIABLE_KEY`, and all others give `INVALID`.",
        *_lists(Reason, _OF_RECEIPTS, NEXT_STEPS),
        "## Refusals",
        "A refusal leaves the result as it is, but the receipt is not accepted.",
        *_lists(refusals, _OF_RECEIPTS, NEXT_STEPS),
        "## Seals",
        f"A [gate](gate.md) blocks an action with JSON-RPC error `{BLOCKED.rpc_code}` or HTTP {BLOCKED.http_status}. "
        "The code is `reason` in the ErrorInfo's `metadata`, or in the error's `data` in 0.3 JSON-RPC. "
        "The [offline check](seal-format.md) shares some of these codes, and gives `KEY_TRUSTED` for a valid Seal.",
        *_lists([code for code in GATE_STEPS if code not in MAY_PASS_LATER], _OF_SEALS, GATE_STEPS),
        "### Temporary blocks",
        f"These come as error `{UNAVAILABLE.rpc_code}` or HTTP {UNAVAILABLE.http_status}, and may be retried.",
        *_lists(MAY_PASS_LATER, _OF_SEALS, GATE_STEPS),
    ]
    return "\n\n".join(block if block.startswith("- ") else textwrap.fill(block, 120) for block in blocks) + "\n"


def _lists(codes: Iterable[str], meanings: Mapping[str, str], steps: Mapping[str, str]) -> list[str]:
    """A step that several codes share is said once, above them."""
    by_step = defaultdict(list)
    for code in codes:
        meaning = meanings[code]
        by_step[steps.get(code, "")].append(f"- `{code}`: {meaning[0].upper()}{meaning[1:]}.")
    shared = {step: items for step, items in by_step.items() if len(items) >= _FEWEST_IN_A_GROUP}
    single = [f"{item} {step}".rstrip() for step, items in by_step.items() if step not in shared for item in items]
    blocks = ["\n".join(single)] if single else []
    for step, items in shared.items():
        blocks += [f"For these codes: **{step}**", "\n".join(items)]
    return blocks
