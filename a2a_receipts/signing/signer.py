"""A private key, wherever it lives."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from ..base.errors import ConfigError
from ..format.profile import Profile, load_profiles

PASSPHRASE_VARIABLE = "A2A_RECEIPTS_PASSPHRASE"
_PASSPHRASE_BYTES = 1023  # the most that OpenSSL takes
# One of OWASP's settings. It takes 16 MiB, and the openssl command refuses a file that takes more than 32.
_SCRYPT: Any = {"iteration_count": 2**14, "block_size": 8, "parallelization": 5, "salt_size": 16}


class Signer(Protocol):
    """Implement this to keep the key in a KMS or an HSM."""

    alg: str
    public_key: bytes

    async def sign(self, message: bytes) -> bytes: ...


class LocalSigner:
    def __init__(self, private_key: Any, profiles: Mapping[str, Profile] | None = None) -> None:
        profile, self.public_key, self._sign = bind_key(private_key, profiles or load_profiles())
        self.alg = profile.alg

    async def sign(self, message: bytes) -> bytes:
        return self._sign(message)


def bind_key(private_key: Any, profiles: Mapping[str, Profile]) -> tuple[Profile, bytes, Callable[[bytes], bytes]]:
    for profile in profiles.values():
        if bound := profile.bind(private_key):
            return profile, *bound
    raise ConfigError(f"the key is not a private key for {' or '.join(profiles)}")


def to_pem(private_key: Any, passphrase: str | None) -> bytes:
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    if not passphrase:
        return bytes(private_key.private_bytes(serialization.Encoding.PEM, *plain))
    if len(secret := os.fsencode(passphrase)) > _PASSPHRASE_BYTES:
        raise ConfigError(f"the key cannot be stored: its passphrase is longer than {_PASSPHRASE_BYTES} bytes")
    # cryptography reads such a file, but writes only ones with 2,048 rounds of PBKDF2.
    from Cryptodome.IO import PEM, PKCS8  # slow to import

    parameters: Any
    oid, key, parameters = PKCS8.unwrap(private_key.private_bytes(serialization.Encoding.DER, *plain))
    der = PKCS8.wrap(key, oid, secret, "scryptAndAES256-CBC", _SCRYPT, parameters)
    return PEM.encode(der, "ENCRYPTED PRIVATE KEY").encode() + b"\n"


def is_encrypted(pem: bytes) -> bool:
    return b"BEGIN ENCRYPTED" in pem


def from_pem(pem: bytes, passphrase: str | None, origin: str) -> Any:
    encrypted = is_encrypted(pem)
    if encrypted and not passphrase:
        raise ConfigError(f"{origin} is protected by a passphrase; set {PASSPHRASE_VARIABLE}")
    try:
        return serialization.load_pem_private_key(pem, os.fsencode(passphrase) if encrypted and passphrase else None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        problem = "does not open with this passphrase" if encrypted else "is not a supported private key in PEM"
        raise ConfigError(f"{origin} {problem}") from None
