"""DID documents, and what the auditor trusts."""

import base64
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .basics import MAX_KEY_TEXT, MAX_KID, Object, Stop, matches, moment
from .jsontext import parse, written
from .signatures import ALGORITHMS, from_base58, from_base64, from_hex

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
    checkpoints: list[Object] = field(default_factory=list)  # held beforehand
    believes_files: bool = False
    bundled: Object | None = None  # an evidence file's own documents, if they are believed

    def is_files_word(self, did: str) -> bool:
        is_known = did in (self.documents or ()) or did.startswith(("did:key:", "did:jwk:"))
        return self.bundled is not None and self.keys is None and not is_known

    def keys_of(self, did: str) -> list[Key] | None:
        if self.documents is not None and (self.bundled is None or did in self.documents):
            document = self.documents.get(did)
        else:
            document = self.bundled.get(did) if self.bundled and self.is_files_word(did) else self_certified(did)
        return keys_in(document) if isinstance(document, dict) and document.get("id") == did else None
