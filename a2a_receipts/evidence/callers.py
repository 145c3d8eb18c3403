"""What an evidence file shows of the caller: that it signed the request, and that it acknowledged the answer."""

from dataclasses import replace

from ..format.claims import CALLER, claims_of
from ..format.did_syntax import DID
from ..format.receipt import Receipt
from ..verify.callers import bind_acknowledgement, bind_signature, cites_signature
from ..verify.verdict import RefusalCode, Verdict
from ..verify.verifier import Verifier
from .exchange import Answered
from .file import Evidence


def for_callers(verifier: Verifier, receipts: list[Receipt]) -> Verifier:
    """The user's issuers and age are about the answer. A caller's key is fetched if an accepted receipt names it."""
    named = {str(claim.get("detail")) for each in receipts for claim in claims_of(each, CALLER)}
    issuers = None if verifier.policy.trusted_issuers is None else list(filter(DID.fullmatch, named))
    verifier = verifier.with_policy(replace(verifier.policy, trusted_issuers=issuers, max_age=None))
    verifier.names_its_issuers = False  # the agent chose these, and it may be a party to the dispute
    return verifier


async def check_signature(answered: Answered, verifier: Verifier) -> Verdict | None:
    call, answer = answered.message.read_whole(), answered.verdict
    if call.signature is None or not (answer.issuer and answer.receipt):
        return None
    verdict = bind_signature(await verifier.verify_value(call.signature), call, answer.issuer)
    if verdict and verdict.receipt and not cites_signature(answer.receipt, verdict.receipt):
        # Whoever holds the file could have signed the same request afterwards, as its sender.
        return verdict.refused(RefusalCode.ANSWER_MISMATCH, "the agent's receipt does not cite this signature")
    return verdict


async def check_acknowledgements(evidence: Evidence, receipts: list[Receipt], verifier: Verifier) -> list[Verdict]:
    by_id, verdicts = {each["content_id"]: each for each in receipts}, []
    for given in evidence.get("acknowledgements", ()):
        verdict = await verifier.verify_value(given)
        named = (str(claim.get("evidence_sha256")) for claim in (verdict.receipt or {}).get("claims", ()))
        verdicts.append(bind_acknowledgement(verdict, next(filter(None, map(by_id.get, named)), receipts[0])))
    return verdicts
