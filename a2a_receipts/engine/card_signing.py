"""Signs the cards that we change, and checks such signatures: detached JWS with a DID URL as kid.

The official SDKs' payload differs from the specification's, so we sign both. As it leaves much of a card out, the
protected header holds a digest of all of it.
"""

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..base import telemetry
from ..base.encoding import b64url, from_base64
from ..base.errors import Malformed, Unresolvable, cause_of
from ..base.limits import MIB, Limits
from ..base.lru import Lru
from ..format import jsontext
from ..format.canonical import canonical
from ..format.did_syntax import KID, MAX_KID_CHARS
from ..format.results import Reason
from ..signing.identity import Identity
from ..verify.verdict import RefusalCode, Verdict
from ..verify.verifier import Verifier
from ..wire.card_payload import card_payload, literal_card_payload, payload_covers, whole_card_digest
from ..wire.cards import RewriteInterfaces, declare_extension, specified_payload
from ..wire.dialects import member, objects
from .offload import by_size

_MAX_SIGNATURES = 8
_WHOLE = "card_sha256"


class CardWriter:
    def __init__(self, identity: Identity, limits: Limits) -> None:
        self._identity = identity
        self._limits = limits
        # Anyone can fetch a card, and each signature may cost a call to a key store.
        self._signed: Lru[bytes, dict[str, str]] = Lru(64, 8 * MIB)

    async def rewrite(self, body: bytes, *, in_result: bool, move: RewriteInterfaces | None) -> bytes:
        reply = await by_size(len(body), self._limits, jsontext.loads, body)
        if in_result and type(reply) is dict and reply.get("result") is None:
            return body  # an error
        card = reply.get("result") if in_result and type(reply) is dict else reply
        if type(card) is not dict or "name" not in card:
            raise Malformed("this is not an agent card")
        before = json.dumps(card)
        declare_extension(card, self._identity.did)
        if move:
            move(card)
        if json.dumps(card) == before:
            return body
        card.pop("signatures", None)
        try:
            async with asyncio.timeout(self._limits.signing_seconds):
                payloads = dict.fromkeys((card_payload(card), literal_card_payload(card), specified_payload(card)))
                whole = whole_card_digest(card)
                card["signatures"] = [await self._signature(payload, whole) for payload in payloads]
        except Exception as error:
            telemetry.event(logging.ERROR, "card_unsigned", cause=cause_of(error))
        return json.dumps(reply).encode()

    async def _signature(self, payload: bytes, whole: str) -> dict[str, str]:
        key = self._identity.signing_key()
        protected = b64url(canonical({"alg": key.profile.jws_alg, "kid": key.kid, "typ": "JOSE", _WHOLE: whole}))
        if (signature := self._signed.get(message := _input(protected, payload))) is None:
            signature = {"protected": protected, "signature": b64url(await key.sign(message))}
            self._signed.put(message, signature, len(message))
        return signature


def _input(protected: str, payload: bytes) -> bytes:
    return f"{protected}.{b64url(payload)}".encode()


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
            verdict = await _check(verifier, header["kid"], header["alg"], _input(protected, signed), signature)
            if verdict.reason is Reason.BAD_SIGNATURE:
                continue
            if not (header[_WHOLE] == whole if _WHOLE in header else covers):
                return verdict.refused(
                    RefusalCode.UNSIGNED_MEMBERS, "the card has members that its signature does not cover"
                )
            return verdict if _WHOLE in header else replace(verdict, not_checked=("empty values",))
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
    try:
        found = await verifier.resolve(did, lambda cached: any(key.id == kid for key in cached.keys.keys))
    except Unresolvable as error:
        return Verdict(Reason.DID_UNRESOLVABLE, f"{did} could not be resolved: {error}")
    key = next((key for key in found.keys.keys if key.id == kid), None)
    if key is None:
        return Verdict(Reason.KEY_NOT_IN_DID_DOCUMENT, f"the DID document has no key {kid}")
    profile = verifier.profiles[key.alg]
    fitting = jws_alg == profile.jws_alg and len(signature) == profile.signature_size
    if not (fitting and profile.verify(key.public_key, message, signature)):
        return Verdict(Reason.BAD_SIGNATURE, "the signature does not fit this card")
    if key.revoked:
        return Verdict(Reason.KEY_REVOKED, f"{did} has revoked the key {kid}")
    refusals = policy.key_refusals(did, key.alg) + policy.use_refusals(key)
    detail = f"{did} signed this card"
    return Verdict(Reason.KEY_RESOLVED, detail, None, refusals, (), found.source, found.fetched_at, issuer=did)
