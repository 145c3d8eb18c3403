"""Keys and signatures. A decoder gives no bytes for text that it cannot read."""

import base64
import sys
from collections.abc import Callable
from typing import NamedTuple

from .basics import Stop, matches

try:
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
except ImportError:  # uncaught, it would exit with the code for INVALID
    print("this verifier needs the cryptography package: pip install cryptography", file=sys.stderr)
    sys.exit(2)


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
