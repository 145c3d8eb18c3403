"""Whether a caller's receipt is for the very request, or the very answer, that it is presented with. Pure."""

from dataclasses import replace

from ..base.encoding import printable
from ..base.errors import Malformed
from ..format.claims import ACKNOWLEDGES, ASKS, CALLER, STATEMENTS, SUPPLEMENTS, Claim, claims_of
from ..format.receipt import Receipt
from ..wire.asked import read_addresses
from ..wire.calls import Call
from .binding import UNBOUND
from .verdict import RefusalCode, Verdict

_KINDS = (ASKS, ACKNOWLEDGES, SUPPLEMENTS, *STATEMENTS)
_NEVER_BOUND = "the request's metadata and configuration, and the content behind URLs"


def bind_signature(verdict: Verdict, call: Call, agent: str, home: str = "") -> Verdict:
    """`verdict` is on `call.signature`, and the call still has its message, as `parse_request` gives it.

    `home` is the path of the agent's public URL, which a gateway may have dropped from the request's.
    """
    if verdict.receipt is None:
        return verdict
    verdict, asks = _as_kind(verdict, ASKS, "request")
    if asks is None:
        return verdict
    if asks.get("detail") != agent:
        why = f"the request was signed for {printable(str(asks.get('detail')))}, and not for {printable(agent)}"
        verdict = verdict.refused(RefusalCode.AGENT_MISMATCH, why)
    if fault := _why_not_for(call, asks, home):
        verdict = verdict.refused(RefusalCode.REQUEST_MISMATCH, fault)
    return verdict.leaving_open(_NEVER_BOUND)


def bind_acknowledgement(verdict: Verdict, acknowledged: Receipt) -> Verdict:
    """`acknowledged` is the agent's receipt, which has been checked already."""
    if (receipt := verdict.receipt) is None:
        return verdict
    verdict, named = _as_kind(verdict, ACKNOWLEDGES, "acknowledgement")
    if named is None:
        return verdict
    given = named.get("detail"), named.get("evidence_sha256"), receipt["task_id"]
    if given != (acknowledged["issuer"], acknowledged["content_id"], acknowledged["task_id"]):
        return verdict.refused(RefusalCode.ANSWER_MISMATCH, "it acknowledges another receipt")
    if not names_caller(acknowledged, receipt["issuer"]):
        return verdict.refused(RefusalCode.ANSWER_MISMATCH, "its issuer is no caller whom the receipt cites")
    return verdict


def names_caller(receipt: Receipt, did: str) -> bool:
    return any(each.get("detail") == did for each in claims_of(receipt, CALLER))


def cites_signature(receipt: Receipt, signature: Receipt) -> bool:
    cited = [(each.get("detail"), each.get("evidence_sha256")) for each in claims_of(receipt, CALLER)]
    return (signature["issuer"], signature["content_id"]) in cited


def after_signing(verdict: Verdict, signature: Receipt | None) -> Verdict:
    """For the verdict on the answer to a request that we signed. Not every agent takes signatures, or knows us."""
    if signature and verdict.receipt and not cites_signature(verdict.receipt, signature):
        return verdict.leaving_open("that the agent accepted your signature: its receipt does not cite it")
    return verdict


def as_upstream(verdict: Verdict) -> Verdict:
    """Whoever has seen a caller's receipt could otherwise show it with any request, where nothing binds it."""
    if verdict.receipt and any(claims_of(verdict.receipt, kind) for kind in (ASKS, ACKNOWLEDGES)):
        return verdict.refused(RefusalCode.WRONG_KIND, "a caller's signature or acknowledgement is no upstream receipt")
    return verdict


def _as_kind(verdict: Verdict, due: str, kind: str) -> tuple[Verdict, Claim | None]:
    assert verdict.receipt
    claimed = [each for name in _KINDS for each in claims_of(verdict.receipt, name)]
    verdict = replace(verdict, kind=kind, not_checked=tuple(filter(UNBOUND.__ne__, verdict.not_checked)))
    if [each["type"] for each in claimed] == [due]:
        return verdict, claimed[0]
    return verdict.refused(RefusalCode.WRONG_KIND, f"it is not a receipt whose one statement is {due}"), None


def _why_not_for(call: Call, asks: Claim, home: str) -> str | None:
    if not call.sends:
        return "the request sends no message"
    try:
        said, addresses = read_addresses(call, home)
    except Malformed as error:
        return f"in its message, {error}"
    if asks.get("evidence_sha256") != said:
        return "the caller signed another message"
    if asks.get("address_sha256") not in addresses:
        return "the caller signed this message with another tenant, context, task, reference or integer"
    return None
