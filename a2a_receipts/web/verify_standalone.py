#!/usr/bin/env python3
"""Checks A2A receipts, saved tasks and messages, and Seals, offline. It needs only Python 3.11 and `cryptography`.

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
MAX_VALUES, MAX_ID, MAX_ARTIFACTS, MAX_HEARD = 6_000_000, 2048, 10_000, 1000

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
    for count, (level, each) in enumerate(within(value), 1):
        need(level <= MAX_DEPTH or type(each) not in (dict, list), "nesting is too deep")
        need(count <= MAX_VALUES, "the text has too many values")
    return value


def ecmascript(number: float) -> str:
    if number == 0 or 1e-6 <= abs(number) < 1e21:
        return format(Decimal(repr(number + 0.0)), "f").removesuffix(".0")
    return re.sub(r"e([+-])0*", r"e\1", repr(number))


def is_inexact(text: str) -> bool:
    return not re.search("[.eE]", text) and int(text) != float(text)


def nearest_double(text: str, *, rounding: bool) -> str:
    need(math.isfinite(float(text)), "an integer is too large")
    spelled = ecmascript(float(text))
    need(rounding or text == spelled or not is_inexact(text), "an integer is too large to be exact")
    return spelled


def in_utf16(name: str) -> bytes:
    return name.encode("utf-16-be", "surrogatepass")


def written(value: Any, *, seal: bool, rounding: bool = False) -> str:
    def write(value: Any) -> str:
        if isinstance(value, Number):
            return value.text if seal else nearest_double(value.text, rounding=rounding)
        if isinstance(value, list):
            return "[" + ",".join(map(write, value)) + "]"
        if isinstance(value, dict):
            names = sorted(value) if seal else sorted(value, key=in_utf16)
            return "{" + ",".join(f"{write(name)}:{write(value[name])}" for name in names) + "}"
        return json.dumps(value, ensure_ascii=seal)

    return write(value)


def canonical(value: Any, *, seal: bool = False, rounding: bool = False) -> bytes:
    """RFC 8785, or the Seal's form v0.1. A lone surrogate becomes an escape."""
    return written(value, seal=seal, rounding=rounding).encode("utf-8", "backslashreplace")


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
    return facts | {"refusals": refusals, "not_checked": not_checked, "kind": None}


# Receipts

MEMBERS = ("schema", "issuer", "subject_card", "task_id", "claims", "register", "issued_at", "content_id", "signature")
SIGNATURE_MEMBERS = ("alg", "kid", "signer_public_key", "sig")
NO_TASK = "any task: the receipt was checked by itself"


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
    try:
        raw = check_integrity(receipt := read())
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


# The normal form of parts. What two readers could take differently stops a reader here as MALFORMED.

Object = dict[str, Any]
RPC_1, REST_1, RPC_03, REST_03 = DIALECTS = "1.0-jsonrpc", "1.0-rest", "0.3-jsonrpc", "0.3-rest"
READ_NAMES = """jsonrpc method params result error request tenant metadata kind id taskId contextId task tasks message
    msg statusUpdate artifactUpdate status state update artifact artifacts artifactId append messageId parts content
    text data raw url file mediaType filename bytes uri mimeType name fileWithBytes fileWithUri history role
    description"""
SOURCES = dict.fromkeys(("bytes", "fileWithBytes", "file_with_bytes"), "raw")
SOURCES |= dict.fromkeys(("uri", "fileWithUri", "file_with_uri"), "url")


def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


SPELLINGS = {each for name in READ_NAMES.split() for each in (name, snake_case(name))}
FOLDED = {name.casefold() for name in SPELLINGS}


def exact_case(holder: Object) -> Object:
    need(all(name in SPELLINGS or name.casefold() not in FOLDED for name in holder), "a name is in the wrong case")
    return holder


def camel_case(holder: Object, dialect: str) -> Object:
    in_snake_case = holder.keys() & {"task_id", "context_id", "artifact_id", "mime_type"}
    need(not (dialect == RPC_03 and in_snake_case), "a name is in snake case")
    return holder


def member(holder: Object, name: str, kind: type, other: str = "") -> Any:
    """Under either of its names. Null is absent, and absent is empty."""
    given = [holder[each] for each in {name, other or snake_case(name)} if each in holder]
    need(len(given) < 2, f"{name} is there in two spellings")
    value = given[0] if given and given[0] is not None else kind()
    need(type(value) is kind, f"{name} has the wrong type")
    return value


def objects(holder: Object, name: str) -> list[Object]:
    found: list[Object] = member(holder, name, list)
    need(all(type(each) is dict for each in found), f"{name} holds something other than objects")
    return found


def is_empty(value: Any) -> bool:
    return not (float(value.text) if isinstance(value, Number) else value)


def data_of(part: Object, dialect: str) -> Any:
    data = part["data"]
    if dialect == REST_03:
        need(type(data) is dict and data.keys() <= {"data"}, "a data part is not wrapped in data")
        data = member(data, "data", dict)
    if dialect in (RPC_1, REST_1) or not member(member(part, "metadata", dict), "data_part_compat", bool):
        return data
    is_value = type(data) is dict and data.keys() == {"value"} and type(data["value"]) is not dict
    need(is_value, "a marked data part is not a value")
    return data["value"]


def file_of(part: Object, content: str, dialect: str) -> Object:
    need((content == "file") == (dialect in (RPC_03, REST_03)), "a part is of another dialect")
    if content == "file":
        need(all(part.get(name) is None for name in ("mediaType", "media_type", "filename")), "a label is misplaced")
        file = camel_case(exact_case(member(part, "file", dict)), dialect)
        given = [name for name in SOURCES if file.get(name) is not None]
        need(len(given) == 1 and (given[0] in ("bytes", "uri")) == (dialect == RPC_03), "a file needs one source")
        content, texts = SOURCES[given[0]], [member(file, name, str) for name in (given[0], "mimeType", "name")]
    else:
        texts = [member(part, name, str) for name in (content, "mediaType", "filename")]
    source, media_type, filename = texts
    if content == "raw":
        raw, is_url_safe = from_base64(source), "-" in source or "_" in source
        need((raw or not source.rstrip("=")) and not (dialect == RPC_03 and is_url_safe), "a file is not in base64")
        source = to_base64(raw)
    labels = {"mediaType": media_type, "filename": filename}
    return {content: source} | {name: label for name, label in labels.items() if label}


def normal_part(part: Object, dialect: str) -> Object:
    contents = {name for name in ("text", "data", "file", "raw", "url") if part.get(name) is not None}
    if "data" in part and dialect in (RPC_1, REST_1):
        contents.add("data")
    need(len(contents) == 1 and not (dialect == REST_03 and part.get("data", {}) is None), "a part needs one content")
    content = contents.pop()
    kind = "file" if content in ("raw", "url") else content
    need(exact_case(part).get("kind") in (None, kind), "a part's kind is not that of its content")
    if kind == "file":
        return file_of(part, content, dialect)
    return {"text": member(part, "text", str)} if kind == "text" else {"data": data_of(part, dialect)}


def artifact_parts(artifact: Object, dialect: str) -> list[Object]:
    return [normal_part(part, dialect) for part in objects(camel_case(exact_case(artifact), dialect), "parts")]


def message_parts(message: Object, dialect: str) -> list[Object]:
    own, other = ("content", "parts") if dialect == REST_03 else ("parts", "content")
    need(is_empty(exact_case(message).get(other)), "a message has parts in another dialect's member")
    return [normal_part(part, dialect) for part in objects(message, own)]


# The one event in a saved task or reply

SLOT, REPLY_SLOT = "signed-receipts/v1", "signed-receipts/v1/reply"
TERMINAL, PAUSED = ("completed", "failed", "canceled", "rejected"), ("input-required", "auth-required")
STATES = ("unknown", "submitted", "working", *TERMINAL[:3], "input-required", "rejected", "auth-required")  # by number
WRAPPERS = {"task": "task", "message": "message", "msg": "message"}
WRAPPERS |= dict.fromkeys(("statusUpdate", "status_update"), "status-update")
WRAPPERS |= dict.fromkeys(("artifactUpdate", "artifact_update"), "artifact-update")
FOREIGN_MEMBERS = {
    "task": ("artifact", "parts", "messageId", "message_id"),
    "message": ("artifact", "artifacts", "status"),
    "status-update": ("artifact", "artifacts", "parts", "messageId", "message_id"),
    "artifact-update": ("artifacts", "parts", "status", "messageId", "message_id"),
}
EVENTS = tuple(FOREIGN_MEMBERS)
PAYLOADS = ("result", "tasks", "status", "artifacts", *WRAPPERS)
TRAFFIC = {name.casefold() for name in (*PAYLOADS, "artifact", "history", "parts")}
SIGNS_OF_A_RECEIPT = ("issuer", "subject_card", "claims", "issued_at", "content_id", "signature")


class Event(NamedTuple):
    kind: str
    body: Object
    dialect: str
    form: str  # "wrapped" or "bare", if that is not how the dialect gives it

    def parts(self, read: Callable[[Object, str], list[Object]], holder: Object) -> list[Object]:
        """In an unusual form, they may be another version's."""
        try:
            return read(holder, self.dialect)
        except Stop:
            if not self.form:
                raise
            return read(holder, RPC_1 if self.dialect == RPC_03 else RPC_03)


def child(holder: Any, name: str) -> Any:
    return holder.get(name) if type(holder) is dict else None


def children(holder: Any, name: str) -> list[Any]:
    return found if type(found := child(holder, name)) is list else []


def holds_payload(holder: Object) -> bool:
    return any(type(holder.get(name)) in (dict, list) for name in PAYLOADS)


def guess_dialect(body: Any, *, is_reply: bool) -> str:
    state = child(status := child(body, "status"), "state")
    if state in STATES or (state is None and not is_empty(child(body, "kind"))):
        return RPC_03
    artifacts = [child(body, "artifact"), *children(body, "artifacts")]
    has_file = any(not is_empty(child(part, "file")) for each in artifacts for part in children(each, "parts"))
    has_content = children(body if status is None else child(status, "message"), "content")
    if all(child(part, "data") is None for each in artifacts for part in children(each, "parts")):
        has_content = has_content or [each for each in children(body, "history") if children(each, "content")]
    return REST_03 if not is_reply and (state == "TASK_STATE_CANCELLED" or has_content or has_file) else REST_1


def read_event(saved: Any, dialect: str | None) -> Event:
    body = saved
    if is_reply := type(child(saved, "result")) is dict:
        has_more = exact_case(saved).get("error") is not None or holds_payload(without(saved, "result"))
        need(not has_more, "a reply holds more than its result")
        body = saved["result"]
    need(type(body) is dict and (holds_payload(body) or "kind" in body), "this is neither a task nor a reply with one")
    is_list = type(body.get("tasks")) is list or (type(saved.get("result")) is list and "jsonrpc" in saved)
    need(not is_list, "this is a list of tasks; give one task")
    wrappers = [name for name in exact_case(body) if name in WRAPPERS]
    dialect = dialect or guess_dialect(body[wrappers[0]] if wrappers else body, is_reply=is_reply)
    if wrappers:
        need(dialect != RPC_03 or len(body) == 1, "this is not one event")
        filled = [name for name in wrappers if body[name] is not None]
        need(len(filled) == 1 and body.keys().isdisjoint(("status", "artifacts", "kind")), "this is not one event")
        kind, body, form = WRAPPERS[filled[0]], body[filled[0]], "wrapped" if dialect == RPC_03 else ""
        need(type(body) is dict and [WRAPPERS[name] for name in wrappers].count(kind) == 1, "this is not one event")
    else:
        kind = "task" if body.get("kind") is None else body["kind"]
        form = "" if kind == "task" or dialect == RPC_03 else "bare"
    need(kind in EVENTS and exact_case(body).get("kind") in (None, kind), "the event's kind is unknown, or another's")
    need(body.keys().isdisjoint((*FOREIGN_MEMBERS[kind], *WRAPPERS)), "the event has members of another kind of event")
    return Event(kind, body if kind == "message" else camel_case(body, dialect), dialect, form)


def signs_of_traffic(holder: Object) -> set[str]:
    """The members by which any reader, even one that ignores case, could take this for A2A traffic."""
    return {
        spelled
        for spelled, value in holder.items()
        if (name := spelled.casefold()) == "jsonrpc"
        or (name in TRAFFIC and type(value) in (dict, list))
        or (name == "kind" and value in EVENTS)
        or (name == "metadata" and type(value) is dict and SLOT in value)
    }


def strays(holder: Object, wrappers: Sequence[str] = ("result", "task", "message", "msg")) -> set[str]:
    """Members that anyone could have added, and that would pass for a receipt's or for a second payload."""
    found = signs_of_traffic(holder) | {name for name in holder if name.casefold() in SIGNS_OF_A_RECEIPT}
    for name in wrappers:
        if type(holder.get(name)) is dict:
            return (found - {name, "jsonrpc"}) | strays(holder[name], wrappers[1:] if name == "result" else ())
    return found - {"kind", "metadata"} - ({"status", "artifacts", "history"} if "status" in holder else {"parts"})


# What a receipt must claim for that event


@dataclass
class View:
    kind: str  # task, message, pause or progress
    detail: str
    evidence: str
    context_id: str
    unusual: list[Object]
    task_id: str = ""
    details: str | None = None
    said: str = ""  # the digest of the items, if there are any
    heard: set[str] = field(default_factory=set)  # the request digests of the caller's messages


def digest(value: Any) -> str:
    return sha256(canonical(value, rounding=True)).hexdigest()


def large_numbers(value: Any) -> Iterator[str]:
    if type(value) is dict:
        value = [value[name] for name in sorted(value, key=in_utf16)]
    if type(value) is list:
        for each in value:
            yield from large_numbers(each)
    elif isinstance(value, Number) and abs(float(value.text)) >= 2**53:
        yield value.text


def digests_of(parts: list[Object]) -> Object:
    inexact = [
        [index, place, text]
        for index, part in enumerate(parts)
        for place, text in enumerate(large_numbers(part.get("data")))
        if is_inexact(text)
    ]
    return {"sha256": digest(parts), "integers": digest(inexact) if inexact else ""}


def verbatim(value: Any) -> Object:
    integers = digests_of([{"data": value}])["integers"]
    return {"verbatim": value} | ({"integers": integers} if integers else {})


def item_of(message: Any, event: Event) -> Object:
    if type(message) is dict:
        with suppress(Stop):
            item = {"messageId": member(message, "messageId", str)} | digests_of(event.parts(message_parts, message))
            role = message.get("role")
            return item if role == ("agent" if event.dialect == RPC_03 else "ROLE_AGENT") else item | {"role": role}
        message = {name: value for name, value in message.items() if name != "metadata"}
    return verbatim(message)


def id_in(holder: Object, name: str) -> str:
    found: str = member(holder, name, str)
    need(len(found) <= MAX_ID, f"{name} is too long")
    return found


def state_of(spelled: Any, dialect: str) -> tuple[str, list[Object]]:
    """The state, and its item if the spelling is not the dialect's own."""
    if spelled is None:
        return "unknown", []
    names = {"unknown": "unspecified", "canceled": "cancelled" if dialect == REST_03 else "canceled"}
    for number, state in enumerate(STATES):
        constant = "TASK_STATE_" + names.get(state, state).upper().replace("-", "_")
        is_constant = spelled == constant or (isinstance(spelled, Number) and float(spelled.text) == number)
        if spelled == state if dialect == RPC_03 else is_constant:
            return state, []
    letters = re.sub("[-_]", "", spelled.lower()).removeprefix("taskstate") if type(spelled) is str else ""
    meant = {state.replace("-", ""): state for state in STATES} | {"cancelled": "canceled"}
    need(letters in meant, f"the task's state is not one of {dialect}")
    return meant[letters], [{"state": spelled}]


def status_message(status: Object, event: Event, *, is_finished: bool) -> tuple[Object | None, list[Object]]:
    """Its item, and its parts if the task has finished."""
    try:
        need(event.dialect == REST_03 or status.get("update") is None, "the status has another dialect's member")
        message = member(status, "message", dict, "update" if event.dialect == REST_03 else "")
    except Stop:
        if is_finished:
            raise
        return verbatim(status), []
    return item_of(message, event) if message else None, event.parts(message_parts, message) if is_finished else []


def artifact_of(artifact: Object, event: Event) -> Object:
    """Its details, with `sha256`."""
    labels = {name: "" if artifact.get(name) is None else artifact[name] for name in ("name", "description")}
    return {"artifactId": id_in(artifact, "artifactId")} | labels | digests_of(event.parts(artifact_parts, artifact))


def history_of(event: Event, status_item: Object | None) -> tuple[list[Object], set[str]]:
    history, user = event.body.get("history"), "user" if event.dialect == RPC_03 else "ROLE_USER"
    messages = history if type(history) is list else [] if history is None else [history]
    items: list[Object] = []
    heard: set[str] = set()
    for place, message in enumerate(messages, 1):
        with suppress(Stop):
            if child(message, "role") == user and len(heard) < MAX_HEARD:
                parts = message_parts(message, event.dialect)
                need(not digests_of(parts)["integers"], "its request digest would round them")
                heard.add(digest({"messageId": member(message, "messageId", str), "parts": parts}))
                continue
        item = item_of(message, event)
        if place < len(messages) or digest(item) != digest(status_item):
            items.append(item)
    return items, heard


def view_of(event: Event) -> View | None:
    """None for an update, which is only part of a task."""
    body, unusual = event.body, [{"form": event.form}] if event.form else []
    if event.kind == "message":
        ids = {name: member(body, name, str) for name in ("contextId", "taskId")}
        evidence, said = digest(ids | {"message": item_of(body, event)}), digest(unusual) if unusual else ""
        return View("message", "message", evidence, ids["contextId"], unusual, said=said)
    task_id, context_id = id_in(body, "id" if event.kind == "task" else "taskId"), id_in(body, "contextId")
    need(task_id, "the task has no id")
    if event.kind == "artifact-update":
        member(body, "append", bool)
        artifact_of(member(body, "artifact", dict), event)
        return None
    status = exact_case(member(body, "status", dict))
    state, respelled = state_of(status.get("state"), event.dialect)
    item, parts = status_message(status, event, is_finished=state in TERMINAL)
    integers = digests_of(parts)["integers"]
    if event.kind != "task":
        return None
    need(len(listed := objects(body, "artifacts")) <= MAX_ARTIFACTS, "the task has too many artifacts")
    artifacts = [artifact_of(each, event) for each in listed]
    need(len({each["artifactId"] for each in artifacts}) == len(artifacts), "two artifacts share an id")
    facts: Object = {"contextId": context_id, "state": state}
    details = None
    if state in TERMINAL:
        hashes = [{name: each[name] for name in ("artifactId", "sha256")} for each in artifacts]
        kind, facts = "task", facts | {"artifacts": hashes, "statusParts": parts}
        labels = ("name", "description", "integers")
        detailed = [without(each, "sha256") for each in artifacts if any(each[name] != "" for name in labels)]
        if detailed or integers:
            details = digest({"artifacts": detailed, "contextId": context_id, "statusIntegers": integers})
    else:
        kind = "pause" if state in PAUSED else "progress"
        facts |= {"artifacts": [each | {"append": False} for each in artifacts], "previous": "", "status": item}
    items, heard = history_of(event, item)
    said = digest(shown) if (shown := unusual + respelled + items) else ""
    return View(kind, state, digest(facts), context_id, unusual + respelled, task_id, details, said, heard)


# Whether the receipt is for exactly that event

STATEMENTS = {"task": "a2a.outcome", "message": "a2a.message", "pause": "a2a.pause", "progress": "a2a.progress"}
ROUNDING = "If it was saved by a protobuf reader, rounding may have changed an integer beyond 2^53"
MISMATCH = "OUTCOME_MISMATCH"


def evidence_in(receipt: Object, kind: str) -> list[str]:
    return [str(each.get("evidence_sha256")) for each in receipt["claims"] if each.get("type") == kind]


def further_digests(receipt: Object) -> list[str | None]:
    return [[None, *evidence_in(receipt, kind)][-1] for kind in ("a2a.messages", "a2a.details")]


def compare(receipt: Object, view: View, supplement: Any, trust: Trust) -> list[str]:
    """Stops with a refusal. Gives what it had to leave open."""
    due = STATEMENTS[view.kind]
    claims = [each for each in receipt["claims"] if each.get("type") in STATEMENTS.values()]
    need([each["type"] for each in claims] == [due], f"the receipt does not have exactly one {due} claim", MISMATCH)
    fits = (claims[0].get("detail"), claims[0].get("evidence_sha256")) == (view.detail, view.evidence)
    need(fits or view.kind != "task", "the task's artifacts or status are not those that were signed", MISMATCH)
    need(fits, f"the reply is not the one that was signed. {ROUNDING}", MISMATCH)
    if not evidence_in(receipt, "a2a.rules"):
        need(not view.unusual, "the reply has a form that its receipt cannot vouch for", "AMBIGUOUS_TASK")
        return []
    shown, unlisted = None, sorted(view.heard.difference(evidence_in(receipt, "a2a.request")))
    if view.said or unlisted:
        shown = digest({"contextId": view.context_id, "said": view.said or digest([]), "unlisted": unlisted})
    if further_digests(receipt) == [shown, view.details]:
        return []
    if supplement is not None:
        is_sound = check_receipt(lambda: supplement, trust)["accepted"] and supplement["issuer"] == receipt["issuer"]
        is_for_it = is_sound and evidence_in(supplement, "a2a.supplements") == [receipt["content_id"]]
        need(is_for_it, "the reply receipt beside the task's own is not accepted, or is for another", MISMATCH)
    messages, details = further_digests(supplement or receipt)
    need(details == view.details, f"an artifact's labels or a large integer are not as signed. {ROUNDING}", MISMATCH)
    fits = messages == shown or (shown is None and view.kind == "task")
    need(fits, f"the agent's messages, or the form of its events, are not as signed. {ROUNDING}", MISMATCH)
    return ["that the reply shows all of the agent's messages"]


def bind(found: Verdict, event: Event, own: Any, beside: Any, trust: Trust) -> Iterator[tuple[str, str]]:
    """Gives the refusals, and notes in the verdict what was compared."""
    try:
        view = view_of(event)
    except Stop as stop:
        yield "AMBIGUOUS_TASK", stop.args[1]
        return
    if view is None:
        yield "PARTIAL_VIEW", "this is one event, not the whole task"
        return
    if (is_unfinished := view.kind in ("pause", "progress")) and own is not None:
        yield MISMATCH, "the task has not finished"
        return
    receipt, supplement = (beside, None) if own is None else (own, beside)
    unbound = "metadata" if evidence_in(receipt, "a2a.rules") else "artifact names, descriptions, metadata, history"
    found["kind"] = view.kind
    found["not_checked"].remove(NO_TASK)
    found["not_checked"] += [f"{unbound} and the content behind URLs", "which request the task answers"]
    if view.kind != "message" and receipt["task_id"] != view.task_id:
        yield "TASK_MISMATCH", "the receipt is for another task"
    try:
        found["not_checked"] += compare(receipt, view, supplement, trust)
    except Stop as stop:
        yield stop.args[0], stop.args[1]
    if is_unfinished:
        yield "NOT_FINISHED", f"the task's state is {view.detail}"


def verify_task(data: bytes, trust: Trust, dialect: str | None = None) -> Verdict:
    try:
        event = read_event(saved := parse(data, MAX_FILE), dialect)
        own, beside = map(member(event.body, "metadata", dict).get, (SLOT, REPLY_SLOT))
        need(own is not None or beside is not None, "the task carries no receipt", "NO_RECEIPT")
    except Stop as stop:
        return verdict(stop.args[0], stop.args[1], [], [])
    found = check_receipt(lambda: beside if own is None else own, trust)
    if found["result"] == "VALID":
        problems = list(bind(found, event, own, beside, trust))
        if found["accepted"] and not problems and (added := strays(saved)):
            problems.append(("AMBIGUOUS_TASK", f"the receipt does not cover the member {min(added)}"))
        found["refusals"] += [{"code": code, "detail": why} for code, why in problems]
        found["accepted"] = not found["refusals"]
    return found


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


# The command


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
    for number, line in enumerate(iter(lambda: file.readline(MAX_FILE + 1), b""), 1):
        if len(line) > MAX_FILE:
            raise UsageError(f"{path}:{number} is too long")
        if not line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n"):
            continue
        if is_first:
            try:
                parse(line, MAX_FILE)
            except Stop:
                line += file.read(MAX_FILE + 1)
                if len(line) > MAX_FILE:
                    raise UsageError(f"{path}:{number} is not JSON, and the rest is too long") from None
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


def is_something_else(value: Any) -> bool:
    """An array, a bundle or a Seal."""
    if not isinstance(value, dict):
        return isinstance(value, list)
    return any(
        ((name := spelled.casefold()) == "format" and each == "a2a-receipts/bundle")
        or (name == "signature_ed25519" and "signature" not in value)
        for spelled, each in value.items()
    )


def verify_file(path: str, action: bytes | None, trust: Trust, dialect: str | None) -> Iterator[tuple[int, Verdict]]:
    if action is not None:
        yield 1, verify_seal(read(path, MAX_SEAL), action, trust)
        return
    with opened(path) as file:
        for number, data in records(path, file):
            value = None
            with suppress(Stop):
                value = parse(data, MAX_FILE)
            if is_something_else(value):
                advice = "A Seal needs --action, a bundle the page, and an array one item a line"
                raise UsageError(f"{path}:{number} is not a lone receipt, task or message. {advice}")
            # A receipt may have members of any name. Passed as one, a task would seem to have been compared.
            is_traffic = isinstance(value, dict) and signs_of_traffic(value)
            yield number, verify_task(data, trust, dialect) if is_traffic else verify_receipt(data, trust)


def printable(text: str) -> str:
    return ascii(text)[1:-1]


def describe(place: str, found: Verdict) -> str:
    decision = "accepted" if found["accepted"] else "but refused" if found["result"] == "VALID" else "not accepted"
    lines = [f"{place}: {found['result']}, {decision}", f"  {found['reason']}: {found['detail']}"]
    if found["kind"] not in (None, "task"):
        lines += [f"  this is {'a message' if found['kind'] == 'message' else 'an unfinished task'}, not an outcome"]
    lines += [f"  {each['code']}: {each['detail']}" for each in found["refusals"]]
    return "\n".join([*map(printable, lines), *(f"  not checked: {each}" for each in found["not_checked"])])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a receipt, task or message, JSON Lines, or a Seal; - is stdin")
    add("--dialect", choices=DIALECTS, help="the tasks' dialect, if it cannot be told")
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
            for line, found in verify_file(path, action, trust, args.dialect):
                place = {"file": path, "line": line}
                print(json.dumps(place | found) if args.json else describe(f"{path}:{line}", found))
                codes.add(0 if found["accepted"] else {"INVALID": 1, "VALID": 4}.get(found["result"], 3))
    except (UsageError, OSError) as error:
        print(printable(str(error)), file=sys.stderr)
        return 2
    return min(codes - {0}, default=0)


if __name__ == "__main__":
    sys.exit(main())
