#!/usr/bin/env python3
"""Checks A2A receipts and Seals, offline. It needs Python 3.11 and `cryptography`, and nothing else.

Exit codes: 0 accepted, 1 INVALID, 2 wrong usage or an unreadable file, 3 the key or the algorithm could not be had,
4 VALID but refused. A receipt shows what its issuer claimed; it is not a certification or an endorsement.
"""

import argparse
import base64
import codecs
import json
import math
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from hashlib import sha256
from typing import Any, BinaryIO, NamedTuple

try:
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
except ImportError:  # uncaught, it would exit with the code for INVALID
    print("this verifier needs the cryptography package: pip install cryptography", file=sys.stderr)
    sys.exit(2)

KIB, MIB = 2**10, 2**20
MAX_DEPTH, MAX_DIGITS, MAX_KID, MAX_KEY_TEXT, CLOCK_SKEW = 128, 4300, 8192, 4096, 300
MAX_RECEIPT, MAX_RECEIPT_TEXT, MAX_SEAL, MAX_ACTION, MAX_FILE = MIB, 8 * MIB, 64 * KIB, 256 * KIB, 128 * MIB

RESULTS = {
    "KEY_RESOLVED": "VALID",
    "KEY_TRUSTED": "VALID",
    "DID_UNRESOLVABLE": "UNVERIFIABLE_KEY",
    "KEY_UNRESOLVABLE": "UNVERIFIABLE_KEY",
    "ALGORITHM_UNAVAILABLE": "NOT_CHECKED",
}
Verdict = dict[str, Any]


class Stop(Exception):
    """A failed check: its reason, and the cause in words."""


class UsageError(Exception):
    pass


def need(holds: object, problem: str, reason: str = "MALFORMED") -> None:
    if not holds:
        raise Stop(reason, problem)


# JSON, and its two canonical forms


@dataclass(frozen=True)
class Number:
    text: str


def within(value: Any) -> Iterator[tuple[int, Any]]:
    """Every value inside this one, itself included, with its level."""
    level, values = 1, [value]
    while values:
        yield from ((level, each) for each in values)
        holders = [each.values() if isinstance(each, dict) else each for each in values if type(each) in (dict, list)]
        level, values = level + 1, [inner for holder in holders for inner in holder]


def parse(data: bytes, limit: int) -> Any:
    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        need(len(dict(pairs)) == len(pairs), "an object has a name twice")
        return dict(pairs)

    def integer(text: str) -> Number:
        need(len(text.lstrip("-")) <= MAX_DIGITS, "an integer has too many digits")
        return Number(text)

    def real(text: str) -> Number:
        need(math.isfinite(float(text)), "a number is not finite")
        return Number(text)

    need(len(data) <= limit, f"the text is longer than {limit} bytes")
    reader = json.JSONDecoder(object_pairs_hook=members, parse_int=integer, parse_float=real, parse_constant=real)
    try:
        value = reader.decode(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise Stop("MALFORMED", f"the text is not one JSON value in UTF-8: {error}") from None
    need(all(level <= MAX_DEPTH for level, each in within(value) if type(each) in (dict, list)), "nesting is too deep")
    return value


def ecmascript(number: float) -> str:
    if number == 0 or 1e-6 <= abs(number) < 1e21:
        return format(Decimal(repr(number + 0.0)), "f").removesuffix(".0")
    return re.sub(r"e([+-])0*", r"e\1", repr(number))


def receipt_number(text: str) -> str:
    number = float(text)
    need(math.isfinite(number), "an integer is too large")
    spelled = ecmascript(number)
    need(re.search("[.eE]", text) or int(text) == number or text == spelled, "an integer is too large to be exact")
    return spelled


def written(value: Any, *, seal: bool) -> str:
    if isinstance(value, Number):
        return value.text if seal else receipt_number(value.text)
    if isinstance(value, list):
        return "[" + ",".join(written(each, seal=seal) for each in value) + "]"
    if isinstance(value, dict):
        names = sorted(value) if seal else sorted(value, key=lambda name: name.encode("utf-16-be", "surrogatepass"))
        return "{" + ",".join(f"{written(name, seal=seal)}:{written(value[name], seal=seal)}" for name in names) + "}"
    return json.dumps(value, ensure_ascii=seal)


def canonical(value: Any, *, seal: bool = False) -> bytes:
    """RFC 8785, or the Seal's form v0.1. A lone surrogate becomes an escape."""
    return written(value, seal=seal).encode("utf-8", "backslashreplace")


def without(holder: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in holder.items() if name not in names}


def matches(pattern: str, text: Any) -> bool:
    return isinstance(text, str) and re.fullmatch(pattern, text, re.ASCII) is not None


DID = r"did:[a-z0-9]+:(?:[A-Za-z0-9._:-]|%[0-9A-Fa-f]{2})+(?<!:)"
DATE, CLOCK, ZONE = r"\d{4}-\d\d-\d\d", r"[Tt]\d\d:\d\d:\d\d(\.\d+)?", r"([Zz]|[+-]\d\d:\d\d)"
SEAL_TIME = DATE + r"T\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:[0-5]\d)"


def moment(text: Any, pattern: str = f"{DATE}({CLOCK}{ZONE}?)?") -> float:
    """NaN, for which every comparison is false, unless this is a real time."""
    with suppress(ValueError):
        if matches(pattern, text) and text[11:13] < "24":
            found = datetime.fromisoformat(text.upper())
            return found.replace(tzinfo=found.tzinfo or UTC).timestamp()
    return math.nan


# Keys and signatures. A decoder gives no bytes for text that it cannot read.


def from_hex(text: str) -> bytes:
    return bytes.fromhex(text) if matches("([0-9a-fA-F]{2})*", text) else b""


def from_base64(text: str) -> bytes:
    bare = text.rstrip("=")
    readable = matches(r"[\w+/-]*", bare) and len(bare) % 4 != 1
    return base64.urlsafe_b64decode(bare + "=" * (-len(bare) % 4)) if readable else b""


def from_base58(text: str) -> bytes:
    number = 0
    for character in text:
        if (digit := "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz".find(character)) < 0:
            return b""
        number = number * 58 + digit
    return bytes(len(text) - len(text.lstrip("1"))) + number.to_bytes((number.bit_length() + 7) // 8)


def to_base64(raw: bytes) -> str:
    return base64.b64encode(raw).decode()


class Algorithm(NamedTuple):
    key_size: int
    signature_size: int
    decode: Callable[[str], bytes]
    encode: Callable[[bytes], str]
    multicodec: bytes
    jwk: dict[str, str]
    jwk_member: str


ALGORITHMS = {
    "Ed25519": Algorithm(32, 64, from_hex, bytes.hex, b"\xed\x01", {"kty": "OKP", "crv": "Ed25519"}, "x"),
    "ML-DSA-65": Algorithm(1952, 3309, from_base64, to_base64, b"\x91\x24", {"kty": "AKP", "alg": "ML-DSA-65"}, "pub"),
}
PRIME, GROUP_ORDER = 2**255 - 19, 2**252 + 27742317777372353535851937790883648493
ORDER_8_Y = 2707385501144840649318225287225658788936804267575313519463743609750303402022


def is_weak_point(encoded: bytes) -> bool:
    """Non-canonical or of small order. `cryptography` takes these, and with them one signature fits any message."""
    y = int.from_bytes(encoded, "little") % 2**255
    return y >= PRIME or y in (0, 1, PRIME - 1, ORDER_8_Y, PRIME - ORDER_8_Y)


def check_signature(algorithm: str, key: bytes, signature: bytes, message: bytes) -> None:
    try:
        if algorithm == "Ed25519":
            unreduced = int.from_bytes(signature[32:], "little") >= GROUP_ORDER
            if unreduced or is_weak_point(key) or is_weak_point(signature[:32]):
                raise InvalidSignature
            Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
        else:
            from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA65PublicKey

            MLDSA65PublicKey.from_public_bytes(key).verify(signature, message)
    except (ImportError, UnsupportedAlgorithm):
        raise Stop("ALGORITHM_UNAVAILABLE", f"this build of cryptography lacks {algorithm}") from None
    except (InvalidSignature, ValueError):
        raise Stop("BAD_SIGNATURE", "the signature does not fit the content and the key") from None


# DID documents

SIGNING = ("assertionMethod", "authentication", "capabilityInvocation", "capabilityDelegation")
KEY_MEMBERS = ("publicKeyHex", "publicKeyMultibase", "publicKeyBase58", "publicKeyJwk")
FOREIGN_TYPE = re.compile("x25519|x448|keyagreement|secp|ecdsa|schnorr|rsa|bls|ed448|p-?(256|384|521)", re.I)
BASES = {"z": from_base58} | dict.fromkeys("fF", from_hex) | dict.fromkeys("uUmM", from_base64)


class Key(NamedTuple):
    id: str
    raw: bytes
    revoked: bool
    expired: bool
    asserts: bool


def key_in(member: str, value: Any) -> bytes:
    if member == "publicKeyJwk":
        for each in ALGORITHMS.values():
            if isinstance(value, dict) and all(value.get(name) == wanted for name, wanted in each.jwk.items()):
                raw = from_base64(text) if isinstance(text := value.get(each.jwk_member), str) else b""
                return raw if len(raw) == each.key_size else b""
        return b""
    if not isinstance(value, str) or len(value) > MAX_KEY_TEXT:
        return b""
    text = {"publicKeyHex": "f", "publicKeyBase58": "z"}.get(member, "") + value
    raw = BASES[text[0]](text[1:]) if text[:1] in BASES else b""
    if text.startswith(tuple("uUmM")):
        spelled = base64.b64encode(raw, b"-_" if text[0] in "uU" else b"+/").decode()
        raw = raw if spelled.rstrip("=") == text[1:].rstrip("=") else b""
    for each in ALGORITHMS.values():
        if len(raw) == each.key_size or (member != "publicKeyHex" and raw[: -each.key_size] == each.multicodec):
            return raw[-each.key_size :]
    return b""


def may_sign(method: dict[str, Any]) -> bool:
    jwk = method["publicKeyJwk"] if isinstance(method.get("publicKeyJwk"), dict) else {}
    operations = jwk.get("key_ops", ["verify"])
    return (
        not FOREIGN_TYPE.search(written(method.get("type"), seal=True))
        and jwk.keys().isdisjoint(("d", "priv"))
        and jwk.get("use", "sig") == "sig"
        and isinstance(operations, list)
        and ("sign" in operations or "verify" in operations)
    )


def ended(methods: list[tuple[str, dict[str, Any], set[bytes]]], member: str) -> set[bytes]:
    """Every key under an id whose `member` is a time that has come, or cannot be read."""
    ends = [(name, method.get(member)) for name, method, _ in methods]
    ids = {name for name, end in ends if not (end in (None, False) or moment(end) > time.time())}
    return {raw for name, _, held in methods if name in ids for raw in held}


def keys_in(document: dict[str, Any]) -> list[Key]:
    did = document["id"]
    uses: dict[str, set[str]] = {}
    methods = []
    for use in ("verificationMethod", "publicKey", "keyAgreement", *SIGNING):
        for entry in entries if isinstance(entries := document.get(use, []), list) else [entries]:
            name = entry.get("id") if isinstance(entry, dict) else entry
            name = "" if not isinstance(name, str) else did + name if name.startswith("#") else name
            uses.setdefault(name, set()).add(use)
            if isinstance(entry, dict):
                held = {key_in(member, entry[member]) for member in KEY_MEMBERS if entry.get(member) is not None}
                methods.append((name, entry, held))
    revoked, expired = ended(methods, "revoked"), ended(methods, "expires")
    return [
        Key(name, raw, raw in revoked, raw in expired, "assertionMethod" in uses[name])
        for name, method, held in methods
        if name.startswith(f"{did}#") and len(held) == 1 and may_sign(method)
        if "keyAgreement" not in uses[name] or not uses[name].isdisjoint(SIGNING)
        for raw in held
        if raw
    ]


def self_certified(did: str) -> dict[str, Any] | None:
    name = did.split(":", 2)[2]
    if matches(r"did:key:(z[1-9A-HJ-NP-Za-km-z]{46,}|u[\w-]{46,})", did):
        return {"id": did, "assertionMethod": {"id": f"#{name}", "publicKeyMultibase": name}}
    with suppress(Stop):
        jwk = did.startswith("did:jwk:") and parse(from_base64(name), MAX_KID)
        if isinstance(jwk, dict) and jwk.keys().isdisjoint(("d", "k", "priv")):
            return {"id": did, "assertionMethod": {"id": "#0", "publicKeyJwk": jwk}}
    return None


@dataclass
class Trust:
    documents: dict[str, Any] | None = None  # with these, nothing else is consulted
    keys: dict[str, list[str]] | None = None  # for receipts: each issuer's keys
    seal_keys: list[bytes] = field(default_factory=list)
    issuers: list[str] | None = None
    algorithms: list[str] | None = None
    max_age: float | None = None
    require_assertion_method: bool = False

    def keys_of(self, did: str) -> list[Key] | None:
        document = self_certified(did) if self.documents is None else self.documents.get(did)
        return keys_in(document) if isinstance(document, dict) and document.get("id") == did else None


def verdict(reason: str, detail: str, problems: Sequence[tuple[object, str, str]], not_checked: list[str]) -> Verdict:
    refusals = [{"code": code, "detail": why} for applies, code, why in problems if applies]
    result = RESULTS.get(reason, "INVALID")
    facts = {"result": result, "reason": reason, "accepted": result == "VALID" and not refusals, "detail": detail}
    return facts | {"refusals": refusals, "not_checked": not_checked}


# Receipts

MEMBERS = ("schema", "issuer", "subject_card", "task_id", "claims", "register", "issued_at", "content_id", "signature")
SIGNATURE_MEMBERS = ("alg", "kid", "signer_public_key", "sig")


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
    not_checked = ["whether the claims are true", "any task or artifact: the receipt was checked by itself"]
    not_checked += ["whether the issuer deserves trust"] if trust.issuers is None and trust.keys is None else []
    not_checked += ["the receipt's age"] if trust.max_age is None else []
    not_checked += (
        ["revocations since the DID document was saved"] if trust.keys is None else ["revocation", "key expiry"]
    )
    try:
        raw = check_integrity(receipt := parse(data, MAX_RECEIPT_TEXT))
        key = find_key(envelope := receipt["signature"], raw, trust)
    except Stop as stop:
        return verdict(stop.args[0], stop.args[1], [], not_checked)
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
    return verdict("KEY_RESOLVED", f"signed as {key.id} for task {receipt['task_id']}", problems, not_checked)


# Seals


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
        digest = sha256(canonical(parse(action, MAX_ACTION), seal=True)).hexdigest()
        need(seal["content_hash"] == f"sha256:{digest}", "the Seal is for another action", "ACTION_MISMATCH")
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


# The command

EVENTS = ("task", "message", "status-update", "artifact-update")
TRAFFIC = {"result", "tasks", "status", "artifacts", "artifact", "history", "parts", "task", "message", "msg"}
TRAFFIC |= {"statusupdate", "status_update", "artifactupdate", "artifact_update"}


def opened(path: str) -> BinaryIO:
    return open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-")


def read(path: str, limit: int) -> bytes:
    with opened(path) as file:
        return file.read(limit + 1)


def records(path: str, file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Texts and their line numbers. A file is JSON Lines if its first line is JSON by itself, and otherwise one text.

    There is always one, so that an empty file cannot pass.
    """
    is_first = True
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECEIPT_TEXT + 1), b""), 1):
        if len(line) > MAX_RECEIPT_TEXT:
            raise UsageError(f"{path}:{number} is longer than a receipt can be")
        if not line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n"):
            continue
        if is_first:
            try:
                parse(line, MAX_RECEIPT_TEXT)
            except Stop:
                line += file.read(MAX_RECEIPT_TEXT + 1)
                if len(line) > MAX_RECEIPT_TEXT:
                    raise UsageError(f"{path}:{number} is not JSON, and the rest is too long for a receipt") from None
        is_first = False
        yield number, line
    if is_first:
        yield 1, b""


def read_json(path: str, limit: int) -> tuple[bytes, Any]:
    try:
        return (data := read(path, limit)), parse(data, limit)
    except Stop as stop:
        raise UsageError(f"{path}: {stop.args[1]}") from None


def read_documents(paths: list[str]) -> dict[str, Any]:
    documents: dict[str, Any] = {}
    for path in paths:
        _, content = read_json(path, MAX_FILE)
        if isinstance(content, dict) and isinstance(content.get("id"), str):
            content = {content["id"]: content}
        if not (isinstance(content, dict) and all(did.startswith("did:") for did in content)):
            raise UsageError(f"{path} is neither a DID document nor a map from DID to document")
        if any(documents.setdefault(did, each) != each for did, each in content.items()):
            raise UsageError(f"{path} gives a second, different document for a DID; keep the newer one")
    return documents


def read_trust(args: argparse.Namespace) -> Trust:
    trust = Trust(issuers=args.trust_issuer, algorithms=args.algorithm, max_age=args.max_age)
    trust.require_assertion_method = args.require_assertion_method
    trust.documents = read_documents(args.did_documents) if args.did_documents else None
    if not all(matches(DID, did) for did in trust.issuers or []):
        raise UsageError("--trust-issuer takes a DID, such as did:web:agent.example")
    if args.action:
        trust.seal_keys = [seal_bytes(key, 32) for key in args.trust_key or []]
        if not all(trust.seal_keys):
            raise UsageError("for a Seal, --trust-key takes 32 bytes in hex or base64")
        if args.algorithm or args.max_age is not None or args.require_assertion_method:
            raise UsageError("--algorithm, --max-age and --require-assertion-method are for receipts")
    elif args.trust_key:
        trust.keys = {}
        for did, _, key in (each.partition("=") for each in args.trust_key):
            spelled = [
                each.encode(raw) for each in ALGORITHMS.values() if len(raw := each.decode(key)) == each.key_size
            ]
            if not (matches(DID, did) and spelled) or args.did_documents:
                raise UsageError("for receipts, --trust-key takes DID=KEY and replaces --did-documents")
            trust.keys.setdefault(did, []).extend(spelled)
    return trust


def is_not_a_receipt(value: Any) -> bool:
    """A receipt may have members of any name. Passed as one, a task would seem to have had its artifacts checked."""
    if isinstance(value, list):
        return True
    return isinstance(value, dict) and any(
        (name := spelled.casefold()) == "jsonrpc"
        or (name in TRAFFIC and isinstance(member, dict | list))
        or (name == "kind" and member in EVENTS)
        or (name == "metadata" and isinstance(member, dict) and "signed-receipts/v1" in member)
        or (name == "format" and member == "a2a-receipts/bundle")
        or (name == "signature_ed25519" and "signature" not in value)
        for spelled, member in value.items()
    )


def verify_file(path: str, action: bytes | None, trust: Trust) -> Iterator[tuple[int, Verdict]]:
    if action is not None:
        yield 1, verify_seal(read(path, MAX_SEAL), action, trust)
        return
    with opened(path) as file:
        for number, data in records(path, file):
            with suppress(Stop):
                if is_not_a_receipt(parse(data, MAX_RECEIPT_TEXT)):
                    advice = "A Seal needs --action, a task or bundle the page, and an array one receipt a line"
                    raise UsageError(f"{path}:{number} is not a lone receipt. {advice}")
            yield number, verify_receipt(data, trust)


def printable(text: str) -> str:
    return ascii(text)[1:-1]


def describe(place: str, found: Verdict) -> str:
    decision = "accepted" if found["accepted"] else "but refused" if found["result"] == "VALID" else "not accepted"
    lines = [f"{place}: {found['result']}, {decision}", f"  {found['reason']}: {found['detail']}"]
    lines += [f"  {each['code']}: {each['detail']}" for each in found["refusals"]]
    return "\n".join([*map(printable, lines), *(f"  not checked: {each}" for each in found["not_checked"])])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "files", nargs="+", metavar="FILE", help="a receipt or JSON Lines, or with --action a Seal; - is standard input"
    )
    add("--action", metavar="FILE", help="the action that the Seals are for")
    add("--did-documents", action="append", metavar="FILE", help="a DID document, or a map from DID to document")
    add("--trust-key", action="append", metavar="[DID=]KEY", help="a key; for receipts, after its issuer's DID")
    add("--trust-issuer", action="append", metavar="DID", help="accept only these issuers")
    add("--algorithm", action="append", choices=list(ALGORITHMS), help="accept only these algorithms")
    add("--max-age", type=float, metavar="SECONDS", help="refuse older receipts")
    add("--require-assertion-method", action="store_true", help="the key must be listed under assertionMethod")
    add("--json", action="store_true", help="print one JSON object for each verdict")
    # One base64url key in 64 starts with a hyphen, and would be taken for an option.
    args = parser.parse_args(
        re.sub(r"--trust-key\0(?=-[\w-]{42})", "--trust-key=", "\0".join(sys.argv)).split("\0")[1:]
    )
    codes = set()
    try:
        trust, action = read_trust(args), read_json(args.action, MAX_ACTION)[0] if args.action else None
        for path in args.files:
            for line, found in verify_file(path, action, trust):
                place = {"file": path, "line": line}
                print(json.dumps(place | found) if args.json else describe(f"{path}:{line}", found))
                codes.add(0 if found["accepted"] else {"INVALID": 1, "VALID": 4}.get(found["result"], 3))
    except (UsageError, OSError) as error:
        print(printable(str(error)), file=sys.stderr)
        return 2
    return min(codes - {0}, default=0)


if __name__ == "__main__":
    sys.exit(main())
