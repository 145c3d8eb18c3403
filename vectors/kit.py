"""Test keys, and builders of receipts and cases. Nothing here uses the code that the vectors test."""

import base64
import json
from functools import cache
from hashlib import sha256
from pathlib import Path

import rfc8785
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA65PrivateKey
from multiformats import multibase

FILE = Path(__file__).with_name("receipts.json")
SEED_PREFIX = "a2a-receipts test key: "
DID = "did:web:agent.example"
OTHER_DID = "did:web:other.example"
KID = f"{DID}#k1"
ABSENT = object()

GOOD = "VALID", "KEY_RESOLVED"
MALFORMED = "INVALID", "MALFORMED"
UNSUPPORTED = "INVALID", "UNSUPPORTED_ALGORITHM"
CHANGED = "INVALID", "CONTENT_ID_MISMATCH"
BAD_SIGNATURE = "INVALID", "BAD_SIGNATURE"
UNRESOLVED = "UNVERIFIABLE_KEY", "DID_UNRESOLVABLE"
NOT_LISTED = "INVALID", "KEY_NOT_IN_DID_DOCUMENT"
REVOKED = "INVALID", "KEY_REVOKED"


def b64(raw):
    return base64.b64encode(raw).decode()


def b64url(raw):
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def base58(raw):
    return multibase.encode(raw, "base58btc")


def digest(value):
    return sha256(rfc8785.dumps(value)).hexdigest()


class Ed25519Key:
    alg, spell = "Ed25519", staticmethod(bytes.hex)

    def __init__(self, label):
        private = Ed25519PrivateKey.from_private_bytes(sha256((SEED_PREFIX + label).encode()).digest())
        self.public, self.sign = private.public_key().public_bytes_raw(), private.sign


class MlDsaKey:
    alg, spell = "ML-DSA-65", staticmethod(b64)

    def __init__(self, label):
        self._private = MLDSA65PrivateKey.from_seed_bytes(sha256((SEED_PREFIX + label).encode()).digest())
        self.public = self._private.public_key().public_bytes_raw()
        self.sign = cache(self._sign)

    def _sign(self, message):
        """Signing is randomised, so a signature already in the file is kept if it fits this key and message."""
        for earlier in json.loads(FILE.read_bytes())["interop"]["cases"] if FILE.exists() else []:
            try:
                signature = base64.b64decode(earlier["receipt"]["signature"]["sig"])
                self._private.public_key().verify(signature, message)
            except (InvalidSignature, ValueError):
                continue
            return signature
        return self._private.sign(message)


ISSUER, STRANGER = Ed25519Key("issuer"), Ed25519Key("stranger")


def edited(value, **changes):
    return {name: member for name, member in (value | changes).items() if member is not ABSENT}


def receipt(key=ISSUER, kid=KID, write=rfc8785.dumps, **members):
    """A receipt that is well signed over whatever members it is given."""
    usual = {
        "schema": "a2a.signed-receipt/0.1",
        "issuer": DID,
        "subject_card": "https://agent.example/.well-known/agent-card.json",
        "task_id": "t-1",
        "claims": [{"type": "note", "detail": "sample"}],
        "issued_at": "2026-01-01T00:00:00Z",
    }
    body = edited(usual, **members)
    body["content_id"] = sha256(write(body)).hexdigest()
    spelled = {"signer_public_key": key.spell(key.public), "sig": key.spell(key.sign(write(body)))}
    return body | {"signature": {"alg": key.alg, "kid": kid, **spelled}}


def with_signature(signed, **changes):
    return signed | {"signature": edited(signed["signature"], **changes)}


def method(**members):
    """By default the issuer's key in hex, under KID."""
    key = {} if any(name.startswith("publicKey") for name in members) else {"publicKeyHex": ISSUER.public.hex()}
    return edited({"id": KID, "type": "JsonWebKey2020", "controller": DID, **key}, **members)


def documents(*methods, **members):
    listed = {"verificationMethod": list(methods)} if methods else {}
    return {DID: edited({"id": DID, **listed}, **members)}


def case(name, what, outcome, subject=None, did_documents=None, *, refusals=(), member="receipt", **more):
    """`outcome` and `refusals` are stated by the caller. A string as `subject` is its raw text."""
    result, reason = outcome
    if "trusted_public_keys" not in more:
        more["did_documents"] = documents(method()) if did_documents is None else did_documents
    return {
        "id": name,
        "what": what,
        f"{member}_text" if isinstance(subject, str) else member: receipt() if subject is None else subject,
        **more,
        "expected": result,
        "reason_code": reason,
        "accepted": outcome == GOOD and not refusals,
        **({"refusals": sorted(refusals)} if refusals else {}),
    }
