"""Checks the signature on an agent card: a detached JWS, by a DID's key or by a key that the user trusts.

Of a signature's header, only `kid`, `alg` and our digest are used. Keys that it holds or points to never are.

The official SDKs sign a payload that leaves out empty values, members that A2A 1.0 does not define, and all but one
OAuth flow of a 0.3 scheme. So our signatures add `card_sha256` to the protected header: the hex SHA-256 of the card's
RFC 8785 form without `signatures`. Under a signature without it, a card may hold only the payload, empty values, and
the 0.3 members in which the Python SDK's server repeats the payload. Either failure is UNSIGNED_MEMBERS.

Section 8.4.1 of the A2A specification defines another payload, which keeps required members that are empty. Where the
two differ we sign both, and accept a signature over either.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ..base.encoding import from_base64, printable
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
from .card_keys import CardKeys
from .verdict import RefusalCode, Verdict
from .verifier import Verifier

_MAX_SIGNATURES = 8
_DOES_NOT_FIT = "the signature does not fit this card"


class _Signature(NamedTuple):
    kid: str
    alg: str
    header: dict[str, Any]
    protected: str
    value: bytes


async def verify_card(card: Any, verifier: Verifier, is_expected: Callable[[str], bool]) -> Verdict:
    """Accepts a card that bears a signature by a DID for which `is_expected` is true. No other DID is fetched."""

    def counts(signature: _Signature) -> bool:
        return bool(KID.fullmatch(signature.kid)) and is_expected(signature.kid.partition("#")[0])

    return await _verify(card, counts, partial(_check_by_did, verifier), "the expected issuer")


async def verify_card_by_keys(card: Any, keys: CardKeys) -> Verdict:
    """Accepts a card that bears a signature by one of `keys`. Nothing is fetched."""
    return await _verify(card, lambda each: keys.has(each.kid), partial(_check_by_keys, keys), "a trusted card key")


async def _verify(
    card: Any,
    counts: Callable[[_Signature], bool],
    check: Callable[[_Signature, bytes], Awaitable[Verdict]],
    signer: str,
) -> Verdict:
    try:
        if type(card) is not dict:
            raise Malformed("the card is not a JSON object")
        payload, whole, covered = card_payload(card), whole_card_digest(card), payload_covers(card)
        specified = specified_payload(card)
        candidates = [_read_signature(each) for each in objects(card, "signatures")[:_MAX_SIGNATURES]]
    except Malformed as error:
        return Verdict(Reason.MALFORMED, str(error))
    signatures = list(filter(None, candidates))
    others = f"; it names {printable(', '.join(each.kid or 'no kid' for each in signatures))}" if signatures else ""
    verdict = Verdict(Reason.NO_RECEIPT, f"the card has no signature by {signer}{others}")
    for signature in filter(counts, signatures):
        header = signature.header
        for signed, covers in {payload: covered, specified: True}.items():
            verdict = await check(signature, signing_input(signature.protected, signed))
            if verdict.reason is Reason.BAD_SIGNATURE:
                continue
            if not (header[WHOLE_CARD] == whole if WHOLE_CARD in header else covers):
                return verdict.refused(
                    RefusalCode.UNSIGNED_MEMBERS, "the card has members that its signature does not cover"
                )
            return verdict if WHOLE_CARD in header else verdict.leaving_open("empty values")
    return verdict


def _read_signature(entry: dict[str, Any]) -> _Signature | None:
    with suppress(ValueError):
        protected = member(entry, "protected", str)
        header = jsontext.loads(from_base64(protected))
        if type(header) is dict and "crit" not in header:
            kid, alg = member(header, "kid", str), member(header, "alg", str)
            if alg and len(kid) <= MAX_KID_CHARS:
                return _Signature(kid, alg, header, protected, from_base64(member(entry, "signature", str)))
    return None


async def _check_by_keys(keys: CardKeys, signature: _Signature, message: bytes) -> Verdict:
    if not await asyncio.to_thread(keys.verify, signature.kid, signature.alg, message, signature.value):
        return Verdict(Reason.BAD_SIGNATURE, _DOES_NOT_FIT)
    detail = "a trusted card key signed this card"
    return Verdict(Reason.KEY_RESOLVED, detail, not_checked=("revocation", "key expiry"), key_source="card keys")


async def _check_by_did(verifier: Verifier, signature: _Signature, message: bytes) -> Verdict:
    kid, value = signature.kid, signature.value
    did, policy = kid.partition("#")[0], verifier.policy
    verdict, key = await verifier.check_key(Wanted(did, kid))
    if key is None:
        return Verdict(verdict.reason, verdict.detail)
    profile = verifier.profiles[key.alg]
    fitting = signature.alg == profile.jws_alg and len(value) == profile.signature_size
    if not (fitting and profile.verify(key.public_key, message, value)):
        return Verdict(Reason.BAD_SIGNATURE, _DOES_NOT_FIT)
    if verdict.reason is not Reason.KEY_RESOLVED:
        return Verdict(verdict.reason, verdict.detail)
    refusals = policy.key_refusals(did, key.alg) + policy.use_refusals(key) + verdict.refusals
    return replace(verdict, detail=f"{did} signed this card", refusals=refusals, did_document=None, did_history=None)
