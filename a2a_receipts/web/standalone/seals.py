"""Seals."""

import base64
import time
from hashlib import sha256
from typing import Any

from .basics import MAX_ACTION, MAX_SEAL, SEAL_TIME, Stop, moment, need, without
from .documents import Key, Trust
from .jsontext import canonical, parse
from .signatures import check_signature, from_base64, from_hex, to_base64
from .verdicts import Verdict, verdict


def seal_bytes(text: Any, size: int) -> bytes:
    """Hex, or base64 as an encoder writes it."""
    if not isinstance(text, str):
        return b""
    if len(text) == 2 * size:
        return from_hex(text)
    raw = from_base64(text)
    padded = [to_base64(raw), base64.urlsafe_b64encode(raw).decode()]
    return raw if len(raw) == size and text in (*padded, *(each.rstrip("=") for each in padded)) else b""


def vouchers_of(raw: bytes, trust: Trust) -> dict[str, Key]:
    """Step 4. The key as each named issuer publishes it. There are none if it is itself a named key."""
    need(trust.seal_keys or trust.issuers, "no trusted key or issuer was named", "KEY_UNRESOLVABLE")
    if raw in trust.seal_keys:
        return {}
    published = {did: trust.keys_of(did) for did in trust.issuers or []}
    found = [(did, key) for did, keys in published.items() for key in keys or [] if key.raw == raw]
    need(not any(key.revoked for _, key in found), "the signing key is revoked", "KEY_REVOKED")
    need(found or None not in published.values(), "a named issuer's DID document was not given", "KEY_UNRESOLVABLE")
    need(found, "the signing key is none of those named", "UNTRUSTED_KEY")
    return dict(found)


def verify_seal(data: bytes, action: bytes, trust: Trust) -> Verdict:
    not_checked = ["single use and revocation, which take a gate", "the approver, tenant, audience and authority"]
    try:
        need(isinstance(seal := parse(data, MAX_SEAL), dict), "a Seal is a JSON object")
        need(seal.get("signature_ed25519") not in (None, ""), "the Seal has no signature", "UNSIGNED")
        raw, signature = seal_bytes(seal.get("public_key"), 32), seal_bytes(seal["signature_ed25519"], 64)
        need(raw and signature, "the key or the signature cannot be decoded")
        need(isinstance(seal.get("content_hash"), str), "content_hash is not a string")
        core = canonical(without(seal, "signature_ed25519", "public_key"), seal=True)
        check_signature("Ed25519", raw, signature, core)
        hashed = sha256(canonical(parse(action, MAX_ACTION), seal=True)).hexdigest()
        need(seal["content_hash"] == f"sha256:{hashed}", "the Seal is for another action", "ACTION_MISMATCH")
        vouchers = vouchers_of(raw, trust)
    except Stop as stop:
        return verdict(stop.args[0], stop.args[1], [], not_checked)
    expired = "expires_at" in seal and not moment(seal["expires_at"], SEAL_TIME) > time.time()
    problems = [
        (seal.get("decision") != "approved", "NOT_APPROVED", "the decision is not an approval"),
        (expired, "EXPIRED", "expires_at is not a time later than now"),
        (vouchers and "issuer" in seal and seal["issuer"] not in vouchers, "ISSUER_MISMATCH", "the key is another's"),
        (any(key.expired for key in vouchers.values()), "KEY_EXPIRED", "the signing key has expired"),
    ]
    return verdict("KEY_TRUSTED", "a trusted key signed this decision on exactly this action", problems, not_checked)
