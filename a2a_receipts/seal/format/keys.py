"""Ed25519 keys and signatures as Seals spell them, and the keys that an operator named."""

from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ...base.encoding import from_base64
from ...base.errors import ConfigError
from ...format.profile import load_profiles
from ...signing.identity import Identity, SigningKey

ALG = "Ed25519"
KEY_BYTES, SIGNATURE_BYTES = 32, 64


def read_bytes(text: Any, size: int) -> bytes | None:
    """Hex, base64 or base64url. Their lengths differ, so none can be taken for another."""
    if isinstance(text, str) and len(text) <= 2 * size:
        with suppress(ValueError):
            raw = bytes.fromhex(text) if len(text) == 2 * size else from_base64(text)
            padded = [b64encode(raw).decode(), urlsafe_b64encode(raw).decode()]
            exact = text.lower() == raw.hex() or any(text in (each, each.rstrip("=")) for each in padded)
            return raw if exact and len(raw) == size else None
    return None


def named_keys(keys: Iterable[str]) -> frozenset[bytes]:
    read = [read_bytes(key.strip(), KEY_BYTES) for key in ([keys] if isinstance(keys, str) else keys)]
    if None in read:
        raise ConfigError("a Seal issuer's key is 32 bytes in base64url, base64 or hex")
    return frozenset(filter(None, read))


def signature_holds(public_key: bytes, message: bytes, signature: bytes) -> bool:
    return load_profiles([ALG])[ALG].verify(public_key, message, signature)


def sealing_key(identity: Identity) -> SigningKey:
    if (key := identity.signing_key()).profile.alg != ALG:
        raise ConfigError(f"Seals are signed with {ALG}, and this identity's key is {key.profile.alg}")
    return key
