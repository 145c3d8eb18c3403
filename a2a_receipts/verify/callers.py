"""Whether a caller's receipt is for the very request, or the very answer, that it is presented with. Pure.

If the receipt's signature holds, these steps follow. They leave the result alone.

1. Its claims of the types `a2a.asks`, `a2a.acknowledges`, `a2a.outcome`, `a2a.message`, `a2a.pause`, `a2a.progress` and
   `a2a.supplements` must be exactly one, of the type that is due. Otherwise it is refused as WRONG_KIND, and the check
   stops.
2. A signature whose `detail` is not the agent's DID is refused as AGENT_MISMATCH. An acknowledgement is refused as
   ANSWER_MISMATCH if its `detail`, `evidence_sha256` or `task_id` differs, or if the agent's receipt has no
   `a2a.caller` claim whose `detail` is the acknowledgement's `issuer`.
3. A signature is refused as REQUEST_MISMATCH if the request sends no message or an ambiguous one, or either digest
   differs.

A signature's `address_sha256` is the request's address, with the whole prefix dialled taken for a tenant's. Its
`task_id` is `request:` and 32 random hex digits, so that no two signatures are the same, and its `subject_card` is the
card's URL on the origin dialled. Neither is compared. An acknowledgement has the `task_id` and `subject_card` of the
agent's receipt. The verdict's `kind` is `request` or `acknowledgement`.

A caller cannot tell a prefix from a tenant. So in HTTP+JSON, an agent that finds `path` empty also takes an address
whose `path` is the last segment of its own prefix, or of its public URL's path if it has no prefix. A verifier of a
saved request knows no prefix, and computes the address as the caller did.

A receipt with an `a2a.asks` or `a2a.acknowledges` claim is refused as `WRONG_KIND` where an upstream receipt is due.

An agent also refuses a signature whose `issued_at` is more than 300 seconds off, as `NOT_FRESH`. A verifier of a saved
request does not.
"""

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
