"""Checks the signature on an agent card: a detached JWS with a DID URL as kid."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..base.encoding import from_base64
from ..base.errors import Malformed
from ..did.document import Wanted
from ..format import jsontext
from ..format.did_syntax import KID, MAX_KID_CHARS
from ..format.results import Reason
from ..wire.card_payload import (
    WHOLE_CARD,
    card_payload,
    payload_covers,
    signing_input,
    whole_card_digest,
)
from ..wire.cards import specified_payload
from ..wire.dialects import member, objects
from .verdict import RefusalCode, Verdict
from .verifier import Verifier

_MAX_SIGNATURES = 8


async def verify_card(card: Any, verifier: Verifier, is_expected: Callable[[str], bool]) -> Verdict:
    """Accepts a card that bears a signature by a DID for which `is_expected` is true. No other DID is fetched."""
    try:
        if type(card) is not dict:
            raise Malformed("the card is not a JSON object")
        payload, whole, covered = card_payload(card), whole_card_digest(card), payload_covers(card)
        specified = specified_payload(card)
        candidates = [_read_signature(each) for each in objects(card, "signatures")[:_MAX_SIGNATURES]]
    except Malformed as error:
        return Verdict(Reason.MALFORMED, str(error))
    verdict = Verdict(Reason.NO_RECEIPT, "the card has no signature by the expected issuer")
    for header, protected, signature in filter(None, candidates):
        if not is_expected(header["kid"].partition("#")[0]):
            continue
        for signed, covers in {payload: covered, specified: True}.items():
            verdict = await _check(verifier, header["kid"], header["alg"], signing_input(protected, signed), signature)
            if verdict.reason is Reason.BAD_SIGNATURE:
                continue
            if not (header[WHOLE_CARD] == whole if WHOLE_CARD in header else covers):
                return verdict.refused(
                    RefusalCode.UNSIGNED_MEMBERS, "the card has members that its signature does not cover"
                )
            return verdict if WHOLE_CARD in header else replace(verdict, not_checked=("empty values",))
    return verdict


def _read_signature(entry: dict[str, Any]) -> tuple[dict[str, Any], str, bytes] | None:
    with suppress(ValueError):
        protected = member(entry, "protected", str)
        header = jsontext.loads(from_base64(protected))
        if type(header) is dict and "crit" not in header:
            kid, alg = member(header, "kid", str), member(header, "alg", str)
            if alg and len(kid) <= MAX_KID_CHARS and KID.fullmatch(kid):
                return header, protected, from_base64(member(entry, "signature", str))
    return None


async def _check(verifier: Verifier, kid: str, jws_alg: str, message: bytes, signature: bytes) -> Verdict:
    did, policy = kid.partition("#")[0], verifier.policy
    verdict, key = await verifier.check_key(Wanted(did, kid))
    if key is None:
        return Verdict(verdict.reason, verdict.detail)
    profile = verifier.profiles[key.alg]
    fitting = jws_alg == profile.jws_alg and len(signature) == profile.signature_size
    if not (fitting and profile.verify(key.public_key, message, signature)):
        return Verdict(Reason.BAD_SIGNATURE, "the signature does not fit this card")
    if verdict.reason is not Reason.KEY_RESOLVED:
        return Verdict(verdict.reason, verdict.detail)
    refusals = policy.key_refusals(did, key.alg) + policy.use_refusals(key) + verdict.refusals
    return replace(verdict, detail=f"{did} signed this card", refusals=refusals, did_document=None, did_history=None)
