"""The receipt object: how one is made, and the checks that need nothing but the receipt.

See docs/reference/receipt-format.md.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from ..base.encoding import printable, timestamp
from ..base.errors import ConfigError, Malformed
from ..base.limits import Limits
from .canonical import CHARS_AT_ONCE, ITEMS_AT_ONCE, canonical, canonical_of_strings
from .did_syntax import KID, MAX_KID_CHARS
from .profile import Profile
from .results import Reason

SCHEMA = "a2a.signed-receipt/0.1"
EXT_URI = "https://councilof.ai/a2a/extensions/signed-receipts/v1"
SLOT = "signed-receipts/v1"
PRIOR_SLOT = SLOT + "/prior"
# Programs take a receipt in SLOT to mean that a task has ended, so every other kind has a place of its own.
REPLY_SLOT = SLOT + "/reply"
CALLER_SLOT = SLOT + "/caller"  # in a request's own metadata
# A caller names this beside the extension to have running tasks signed too.
PROGRESS_URI = "urn:a2a-receipts:progress"
CARD_PATH = "/.well-known/agent-card.json"
ACKNOWLEDGE_PATH = "/receipts:acknowledge"  # after the JSON-RPC endpoint, or in place of an HTTP+JSON route
REGISTER = "A record of what its issuer claimed, and when. It certifies and endorses nothing."

Receipt = dict[str, Any]

SHA256_HEX = re.compile("[0-9a-f]{64}")
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:\d\d)", re.ASCII)
_BAD_CONTENT_ID = "content_id is not 64 lowercase hex digits"
_TOO_LARGE = f"the receipt is larger than {Limits.receipt_bytes} bytes"


class CheckFailed(Exception):
    def __init__(self, reason: Reason, detail: str) -> None:
        self.reason = reason
        self.detail = detail


@dataclass(slots=True)
class Signed:
    """The key under which a receipt's signature holds, and whose key the receipt says it is."""

    did: str
    kid: str
    alg: str
    public_key: bytes


def draft(issuer: str, subject_card: str, task_id: str, claims: list[Any]) -> tuple[Receipt, bytes]:
    """A receipt without its signature, and the bytes to sign."""
    body = {
        "schema": SCHEMA,
        "issuer": issuer,
        "subject_card": subject_card,
        "task_id": task_id,
        "claims": claims,
        "register": REGISTER,
        "issued_at": timestamp(),
    }
    if type(issuer) is not str or type(subject_card) is not str or type(task_id) is not str or type(claims) is not list:
        unsigned = _checked_bytes(body)
    else:
        unsigned = canonical_of_strings(body) if _only_strings(claims) else canonical(body)
    body["content_id"] = content_id = sha256(unsigned).hexdigest()
    # content_id sorts just before issued_at. Only strings follow that member, and their quotes are escaped.
    at = unsigned.rindex(b',"issued_at":')
    message = b'%b,"content_id":"%b"%b' % (unsigned[:at], content_id.encode(), unsigned[at:])
    if len(message) > Limits.receipt_bytes:
        raise Malformed(_TOO_LARGE)
    return body, message


def signature_member(profile: Profile, kid: str, public_key: bytes, signature: bytes) -> dict[str, str]:
    return {
        "alg": profile.alg,
        "kid": kid,
        "signer_public_key": profile.encode(public_key),
        "sig": profile.encode(signature),
    }


def written(receipt: Receipt) -> bytes:
    """The canonical form of a receipt made from a `draft`, in which only claims can hold anything but strings."""
    return canonical_of_strings(receipt) if _only_strings(receipt["claims"]) else canonical(receipt)


def check_integrity(receipt: Any, profiles: Mapping[str, Profile]) -> Signed:
    """Steps 1 to 3 of the checks listed in verifier.py. Raises CheckFailed."""
    try:  # Step 1
        if not isinstance(receipt, dict):
            raise Malformed("a receipt must be a JSON object")
        body = {**receipt}
        envelope = body.pop("signature", None)
        if not isinstance(envelope, dict):
            raise Malformed("the receipt has no signature object")
        message = _checked_bytes(body)
        content_id, alg, kid = body.get("content_id"), envelope.get("alg"), envelope.get("kid")
        if not (isinstance(content_id, str) and content_id.isascii()):
            raise Malformed(_BAD_CONTENT_ID)
        if not (isinstance(kid, str) and len(kid) <= MAX_KID_CHARS and (named := KID.fullmatch(kid))):
            raise Malformed("signature.kid is not a DID followed by #fragment")
        if not isinstance(alg, str):
            raise Malformed("signature.alg is not a string")
        # Anyone can add members to the signature object, so they count towards the limits too.
        unsigned_bytes = len(canonical({"signature": envelope})) if len(envelope) > 4 else 0
        if len(message) + unsigned_bytes > Limits.receipt_bytes:
            raise Malformed(_TOO_LARGE)
        if (profile := profiles.get(alg)) is None:  # what is malformed under any algorithm comes first
            if not all(isinstance(envelope.get(name), str) for name in ("signer_public_key", "sig")):
                raise Malformed("signature.signer_public_key or signature.sig is not a string")
            if not SHA256_HEX.fullmatch(content_id):
                raise Malformed(_BAD_CONTENT_ID)
            raise CheckFailed(Reason.UNSUPPORTED_ALGORITHM, f"this verifier does not check {printable(alg)}")
        public_key = _decode(profile, envelope, "signer_public_key", profile.key_size)
        signature = _decode(profile, envelope, "sig", profile.signature_size)
    except Malformed as error:
        raise CheckFailed(Reason.MALFORMED, str(error)) from None

    # Step 2. Were the match a nested one, the hashed bytes would have to contain their own hash.
    before, _, after = message.rpartition(f'"content_id":"{content_id}",'.encode())
    if sha256(before + after).hexdigest() != content_id:
        if not SHA256_HEX.fullmatch(content_id):  # the rest of step 1, which an equal hash has passed anyway
            raise CheckFailed(Reason.MALFORMED, _BAD_CONTENT_ID)
        raise CheckFailed(Reason.CONTENT_ID_MISMATCH, "the receipt was changed after it was issued")

    try:  # Step 3
        fits = profile.verify(public_key, message, signature)
    except ConfigError as error:
        raise CheckFailed(Reason.UNSUPPORTED_ALGORITHM, str(error)) from None
    if not fits:
        raise CheckFailed(Reason.BAD_SIGNATURE, "the signature does not fit this receipt and key")
    return Signed(named[1], kid, alg, public_key)


def _checked_bytes(body: Receipt) -> bytes:
    """The canonical form of a body of the right shape. Raises Malformed."""
    if body.get("schema") != SCHEMA:
        raise Malformed(f"schema is not {SCHEMA}")
    for name in ("issuer", "subject_card", "task_id", "issued_at"):
        if not isinstance(body.get(name), str):
            raise Malformed(f"{name} is missing or not a string")
    if not _RFC_3339.fullmatch(body["issued_at"]):
        raise Malformed("issued_at is not an RFC 3339 time")
    claims = body.get("claims")
    if not isinstance(claims, list):
        raise Malformed("claims is missing or not a list")
    # Most receipts hold only strings, in the six members above and two more.
    usual = len(body) == 6 + (type(body.get("content_id")) is str) + (type(body.get("register")) is str)
    usual = usual and sum(map(len, body.values())) <= CHARS_AT_ONCE
    return canonical_of_strings(body) if _only_strings(claims) and usual else canonical(body)


def _only_strings(claims: list[Any]) -> bool:
    """Whether they suit `canonical_of_strings`. Raises Malformed."""
    only_strings, items = True, len(claims)
    for claim in claims:
        if not isinstance(claim, dict):
            raise Malformed("a claim is not an object")
        items += len(claim)
        for name, value in claim.items():
            if type(value) is not str or type(name) is not str or len(name) + len(value) > CHARS_AT_ONCE:
                only_strings = False
    return only_strings and items <= ITEMS_AT_ONCE


def _decode(profile: Profile, envelope: dict[str, Any], name: str, size: int) -> bytes:
    text = envelope.get(name)
    try:
        if isinstance(text, str) and len(raw := profile.decode(text)) == size and profile.encode(raw) == text:
            return raw
    except ValueError:
        pass
    raise Malformed(f"signature.{name} is not {size} bytes in the spelling that {profile.alg} uses")
