"""A verification method's public key, in each encoding met in the wild.

A method's key is in one of these members. Null is absent, and a string over 4,096 characters cannot be decoded.

- `publicKeyHex` holds the bare key, in either case.
- `publicKeyMultibase` holds the bare key, or the key after its multicodec prefix: `ed 01` for Ed25519, `91 24` for
  ML-DSA-65. The bases are `z` (base58btc), `f` and `F` (hex), `u` and `U` (base64url), `m` and `M` (base64).
- `publicKeyBase58` holds the same as multibase `z`, without the `z`.
- `publicKeyJwk` holds `{kty: "OKP", crv: "Ed25519", x}` or `{kty: "AKP", alg: "ML-DSA-65", pub}`, in base64 of either
  alphabet, padded or not.

Wherever base64 may be padded or not, any `=` at its end and the spare bits of its last digit are ignored. Multibase is
stricter: each base has its own alphabet, and spare bits are zero.

A bare key's length tells its algorithm. The method's `type` does not predict the encoding.
"""

from binascii import unhexlify
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from cryptography.exceptions import UnsupportedAlgorithm

from ..base.encoding import b64url, from_base64
from ..format.profile import BUILT_IN, Profile

# Base58 takes quadratic time. The longest key, ML-DSA-65 in hex, has 3,904 characters.
_MAX_CHARS = 4096
_BASES = tuple("zfFuUmM")  # base58btc, hex and base64
_REMEMBERED_JWKS = 512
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
    members = _members(profile, public_key)
    return dict(_imported(**members).export_public(as_dict=True)) if profile.alg in BUILT_IN else members


def _members(profile: Profile, public_key: bytes) -> dict[str, str]:
    return {**profile.jwk, profile.jwk_member: b64url(public_key)}


@lru_cache(_REMEMBERED_JWKS)  # a large pinned document is read again for every receipt
def _imported(**members: str) -> Any:
    """Only for our own algorithms: a plug-in's may be one that jwcrypto has never heard of."""
    from jwcrypto.jwk import JWK  # slow to import

    return JWK(**members)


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
            return Material(profile.alg, _jwk_key(jwk, profile), _jwk_fault(jwk))
    return Material("", b"", _UNSUPPORTED)


def _jwk_key(jwk: dict[str, Any], profile: Profile) -> bytes:
    """jwcrypto gets the key alone, respelled. It refuses padding and odd members, which must not hide a revocation."""
    key = from_base64(jwk[profile.jwk_member])
    if len(key) != profile.key_size:
        raise ValueError
    if profile.alg in BUILT_IN:
        with suppress(UnsupportedAlgorithm):  # cryptography may be built without ML-DSA
            return bytes(_imported(**_members(profile, key)).get_op_key("verify").public_bytes_raw())
    return key


def _jwk_fault(jwk: dict[str, Any]) -> str | None:
    """It must not raise: a key that cannot sign is still revoked, under all its ids, by the method that holds it."""
    if "d" in jwk or "priv" in jwk:
        return "its JWK gives away the private key"
    return None if is_for_signatures(jwk) else "its JWK is not meant for signatures"


def is_for_signatures(jwk: dict[str, Any]) -> bool:
    operations = jwk.get("key_ops", ["verify"])
    signs = isinstance(operations, list) and ("sign" in operations or "verify" in operations)
    return signs and jwk.get("use", "sig") == "sig"


_READERS: dict[str, Any] = {
    "publicKeyHex": lambda text, profiles: _raw(unhexlify(text), profiles),
    "publicKeyBase58": lambda text, profiles: _multibase("z" + text, profiles),
    "publicKeyMultibase": _multibase,
    "publicKeyJwk": _jwk,
}
