"""A verification method's public key, in each encoding met in the wild."""

from binascii import unhexlify
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..base.encoding import b64url, from_base64
from ..format.profile import Profile

# Base58 takes quadratic time. The longest key, ML-DSA-65 in hex, has 3,904 characters.
_MAX_CHARS = 4096
_BASES = tuple("zfFuUmM")  # base58btc, hex and base64
_UNSUPPORTED = "its key is not of a supported signature algorithm"


class Material(NamedTuple):
    alg: str
    public_key: bytes
    fault: str | None = None


def read_material(method: dict[str, Any], profiles: Mapping[str, Profile]) -> list[Material]:
    found = []
    for member, value in method.items():
        if member in _READERS and value is not None:
            try:
                if isinstance(value, str) and len(value) > _MAX_CHARS:
                    raise ValueError
                found.append(_READERS[member](value, profiles))
            except (ValueError, TypeError, KeyError, AttributeError):
                found.append(Material("", b"", f"its {member} cannot be decoded"))
    return found


def public_jwk(profile: Profile, public_key: bytes) -> dict[str, str]:
    return {**profile.jwk, profile.jwk_member: b64url(public_key)}


def _raw(key: bytes, profiles: Mapping[str, Profile]) -> Material:
    """Bare bytes name no algorithm; their length does, if only one fits."""
    fitting = [profile.alg for profile in profiles.values() if profile.key_size == len(key)]
    return Material(fitting[0], key) if len(fitting) == 1 else Material("", key, _UNSUPPORTED)


def _multibase(text: str, profiles: Mapping[str, Profile]) -> Material:
    if not text.startswith(_BASES):
        raise ValueError
    from multiformats import multibase  # slow to import

    key = multibase.decode(text)
    for profile in profiles.values():
        if key.startswith(profile.multicodec) and len(key) == len(profile.multicodec) + profile.key_size:
            return Material(profile.alg, key.removeprefix(profile.multicodec))
    return _raw(key, profiles)


def _jwk(jwk: dict[str, Any], profiles: Mapping[str, Profile]) -> Material:
    for profile in profiles.values():
        if profile.jwk.items() <= jwk.items():
            key = from_base64(jwk[profile.jwk_member])
            if len(key) != profile.key_size:
                raise ValueError
            return Material(profile.alg, key, _jwk_fault(jwk))
    return Material("", b"", _UNSUPPORTED)


def _jwk_fault(jwk: dict[str, Any]) -> str | None:
    """It must not raise: a key that cannot sign is still revoked, under all its ids, by the method that holds it."""
    if "d" in jwk or "priv" in jwk:
        return "its JWK gives away the private key"
    operations = jwk.get("key_ops", ["verify"])
    signs = isinstance(operations, list) and ("sign" in operations or "verify" in operations)
    return None if signs and jwk.get("use", "sig") == "sig" else "its JWK is not meant for signatures"


_READERS: dict[str, Any] = {
    "publicKeyHex": lambda text, profiles: _raw(unhexlify(text), profiles),
    "publicKeyBase58": lambda text, profiles: _multibase("z" + text, profiles),
    "publicKeyMultibase": _multibase,
    "publicKeyJwk": _jwk,
}
