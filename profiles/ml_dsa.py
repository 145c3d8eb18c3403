"""ML-DSA-65: pure FIPS 204 with an empty context."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import pybase64  # the standard library's base64 would cost half as much as the signature check
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA65PrivateKey, MLDSA65PublicKey

from a2a_receipts.base.errors import ConfigError


# Expanding a key costs half as much as checking a signature with it.
@lru_cache(64)
def _parsed(public_key: bytes) -> MLDSA65PublicKey:
    return MLDSA65PublicKey.from_public_bytes(public_key)


def verify_with_cryptography(public_key: bytes, message: bytes, signature: bytes) -> bool:
    try:
        _parsed(public_key).verify(signature, message)
    except (InvalidSignature, ValueError):
        return False
    return True


def verify_with_pqcrypto(public_key: bytes, message: bytes, signature: bytes) -> bool:
    try:
        from pqcrypto import InvalidSignatureError
        from pqcrypto.sign import ml_dsa_65
    except ImportError:
        raise ConfigError("this build of cryptography lacks ML-DSA-65; install the pq extra to check it") from None
    try:
        ml_dsa_65.verify(public_key, message, signature)  # returns None, and raises on failure
    except (InvalidSignatureError, ValueError):
        return False
    return True


class MlDsa65:
    alg = jws_alg = "ML-DSA-65"
    key_size = 1952
    signature_size = 3309
    multicodec = b"\x91\x24"  # mldsa-65-pub, 0x1211
    jwk: Mapping[str, str] = {"kty": "AKP", "alg": "ML-DSA-65"}
    jwk_member = "pub"

    def encode(self, raw: bytes) -> str:
        return pybase64.b64encode_as_string(raw)

    def decode(self, text: str) -> bytes:
        return pybase64.b64decode(text, validate=True)

    def verify(self, public_key: bytes, message: bytes, signature: bytes) -> bool:
        try:
            return verify_with_cryptography(public_key, message, signature)
        except UnsupportedAlgorithm:
            return verify_with_pqcrypto(public_key, message, signature)

    def generate(self) -> MLDSA65PrivateKey:
        try:
            return MLDSA65PrivateKey.generate()
        except UnsupportedAlgorithm:
            raise ConfigError("this build of cryptography cannot sign with ML-DSA-65") from None

    def bind(self, private_key: Any) -> tuple[bytes, Callable[[bytes], bytes]] | None:
        if not isinstance(private_key, MLDSA65PrivateKey):
            return None
        return private_key.public_key().public_bytes_raw(), private_key.sign
