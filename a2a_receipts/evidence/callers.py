"""What an evidence file shows of the caller: that it signed the request, and that it acknowledged the answer."""

from ..format.receipt import Receipt
from ..verify.callers import bind_acknowledgement, bind_signature, cites_signature
from ..verify.verdict import RefusalCode, Verdict
from ..verify.verifier import Verifier
from .exchange import Answered
from .file import Evidence

_NAMED = (RefusalCode.UNTRUSTED_ISSUER, RefusalCode.NOT_FRESH)


async def check_signature(answered: Answered, verifier: Verifier) -> Verdict | None:
    call, answer = answered.message.read_whole(), answered.verdict
    if call.signature is None or not (answer.issuer and answer.receipt):
        return None
    verdict = bind_signature(await _of_a_caller(call.signature, verifier), call, answer.issuer)
    if verdict and verdict.receipt and not cites_signature(answer.receipt, verdict.receipt):
        # Whoever holds the file could have signed the same request afterwards, as its sender.
        return verdict.refused(RefusalCode.ANSWER_MISMATCH, "the agent's receipt does not cite this signature")
    return verdict


async def check_acknowledgements(evidence: Evidence, receipts: list[Receipt], verifier: Verifier) -> list[Verdict]:
    by_id, verdicts = {each["content_id"]: each for each in receipts}, []
    for given in evidence.get("acknowledgements", ()):
        verdict = await _of_a_caller(given, verifier)
        named = (str(claim.get("evidence_sha256")) for claim in (verdict.receipt or {}).get("claims", ()))
        verdicts.append(bind_acknowledgement(verdict, next(filter(None, map(by_id.get, named)), receipts[0])))
    return verdicts


async def _of_a_caller(receipt: object, verifier: Verifier) -> Verdict:
    """The policy's issuers and age are about the answer. A caller is only named."""
    verdict = await verifier.verify_value(receipt)
    verdict.refusals = tuple(each for each in verdict.refusals if each.code not in _NAMED)
    return verdict
