"""The six checks of a receipt, and the policy."""

import time
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any

from .basics import (
    CLOCK,
    CLOCK_SKEW,
    DATE,
    DID,
    MAX_KID,
    MAX_RECEIPT,
    MAX_RECEIPT_TEXT,
    ZONE,
    Object,
    Stop,
    matches,
    moment,
    need,
    without,
)
from .documents import Key, Trust
from .jsontext import canonical, parse
from .signatures import ALGORITHMS, check_signature
from .verdicts import Verdict, verdict

MEMBERS = ("schema", "issuer", "subject_card", "task_id", "claims", "register", "issued_at", "content_id", "signature")
SIGNATURE_MEMBERS = ("alg", "kid", "signer_public_key", "sig")
NO_TASK = "any task: the receipt was checked by itself"
FILES_WORD = "whether the file's DID documents are genuine: its maker could have written them"


def check_integrity(receipt: Any) -> bytes:
    """Steps 1 to 3. Gives the key under which the signature holds."""
    need(isinstance(receipt, dict), "a receipt is a JSON object")
    need(receipt.get("schema") == "a2a.signed-receipt/0.1", "schema is not a2a.signed-receipt/0.1")
    for name in ("issuer", "subject_card", "task_id"):
        need(isinstance(receipt.get(name), str), f"{name} is not a string")
    claims, envelope = receipt.get("claims"), receipt.get("signature")
    need(isinstance(claims, list) and all(isinstance(each, dict) for each in claims), "claims is not a list of objects")
    need(matches(DATE + CLOCK + ZONE, receipt.get("issued_at")), "issued_at is not an RFC 3339 time")
    need(matches("[0-9a-f]{64}", receipt.get("content_id")), "content_id is not 64 lowercase hex digits")
    need(isinstance(envelope, dict), "signature is not an object")
    for name in SIGNATURE_MEMBERS:
        need(isinstance(envelope.get(name), str), f"signature.{name} is not a string")
    kid = envelope["kid"]
    need(len(kid) <= MAX_KID and matches(DID + r"#[\w.~!$&'()*+,;=:@/?%-]+", kid), "kid is not a DID, a # and a name")
    message = canonical(without(receipt, "signature"))
    unsigned = canonical({"signature": envelope}) if len(envelope) > len(SIGNATURE_MEMBERS) else b""
    need(len(message) + len(unsigned) <= MAX_RECEIPT, "the receipt is larger than 1 MiB")
    need(envelope["alg"] in ALGORITHMS, "alg is neither Ed25519 nor ML-DSA-65", "UNSUPPORTED_ALGORITHM")
    algorithm, decoded = ALGORITHMS[envelope["alg"]], []
    for name, size in (("signer_public_key", algorithm.key_size), ("sig", algorithm.signature_size)):
        decoded.append(raw := algorithm.decode(envelope[name]))
        need(len(raw) == size and algorithm.encode(raw) == envelope[name], f"signature.{name} is not well spelled")
    content_id = sha256(canonical(without(receipt, "signature", "content_id"))).hexdigest()
    need(content_id == receipt["content_id"], "the receipt was changed after it was issued", "CONTENT_ID_MISMATCH")
    check_signature(envelope["alg"], decoded[0], decoded[1], message)
    return decoded[0]


def find_key(envelope: dict[str, str], raw: bytes, trust: Trust) -> Key:
    """Steps 4 to 6."""
    kid, did = envelope["kid"], envelope["kid"].partition("#")[0]
    if trust.keys is not None:
        listed = [key for keys in trust.keys.values() for key in keys]
        need(listed, "the list of trusted keys is empty", "DID_UNRESOLVABLE")
        need(envelope["signer_public_key"] in listed, "the signing key is not trusted", "KEY_NOT_IN_DID_DOCUMENT")
        return Key(kid, raw, revoked=False, expired=False, asserts=False)
    keys = trust.keys_of(did)
    need(keys is not None, f"no DID document of {did} was given", "DID_UNRESOLVABLE")
    found = [key for key in keys or [] if (key.id, key.raw) == (kid, raw)]
    need(found, f"{did} does not publish the signing key under that kid", "KEY_NOT_IN_DID_DOCUMENT")
    need(not found[0].revoked, f"{did} has revoked the signing key", "KEY_REVOKED")
    return found[0]


def mimics(holder: dict[str, Any], names: Sequence[str]) -> bool:
    return any(name not in names and name.casefold() in names for name in holder)


def verify_receipt(data: bytes, trust: Trust) -> Verdict:
    return check_receipt(lambda: parse(data, MAX_RECEIPT_TEXT), trust)


def check_receipt(read: Callable[[], Any], trust: Trust) -> Verdict:
    not_checked = ["whether the claims are true", NO_TASK]
    if trust.issuers is None and trust.keys is None:
        not_checked += ["whether the issuer deserves trust: anyone can make a DID"]
    not_checked += ["the receipt's age"] if trust.max_age is None else []
    not_checked += (
        ["revocations since the DID document was saved"] if trust.keys is None else ["revocation", "key expiry"]
    )
    intact = {}
    try:
        raw = check_integrity(receipt := read())
        intact["receipt"] = receipt
        key = find_key(envelope := receipt["signature"], raw, trust)
    except Stop as stop:
        return verdict(stop.args[0], stop.args[1], [], not_checked) | intact
    did, age = key.id.partition("#")[0], time.time() - moment(receipt["issued_at"])
    has_twin = mimics(receipt, MEMBERS) or mimics(envelope, SIGNATURE_MEMBERS)
    of_another = trust.keys is not None and envelope["signer_public_key"] not in trust.keys.get(did, [])
    disallowed = trust.algorithms is not None and envelope["alg"] not in trust.algorithms
    stale = trust.max_age is not None and not -CLOCK_SKEW <= age <= trust.max_age
    problems = [
        (receipt["issuer"] != did, "ISSUER_MISMATCH", "the receipt names another issuer than its signer"),
        (has_twin, "AMBIGUOUS_RECEIPT", "a member differs from a standard one only in case"),
        (trust.issuers is not None and did not in trust.issuers, "UNTRUSTED_ISSUER", "the signer is not trusted"),
        (disallowed, "ALGORITHM_NOT_ALLOWED", "the algorithm is not allowed"),
        (stale, "NOT_FRESH", "issued_at is too long ago, in the future, or no real time"),
        (trust.require_assertion_method and not key.asserts, "NOT_ASSERTION_METHOD", "the key is not for assertions"),
        (of_another, "KEY_OF_ANOTHER_ISSUER", "the key is trusted, but for another DID"),
        (key.expired, "KEY_EXPIRED", "the signing key has expired"),
    ]
    not_checked += [FILES_WORD] if trust.is_files_word(did) else []
    found = verdict("KEY_RESOLVED", f"signed as {key.id} for task {receipt['task_id']}", problems, not_checked)
    return found | intact | {"issuer": None if of_another else did}


def signer_of(receipt: Object) -> str:
    return str(receipt["signature"]["kid"].partition("#")[0])


def claims_of(receipt: Object, *kinds: str) -> list[Object]:
    return [each for each in receipt["claims"] if each.get("type") in kinds]


def evidence_in(receipt: Object, kind: str) -> list[str]:
    return [str(each.get("evidence_sha256")) for each in claims_of(receipt, kind)]
