"""A JWK set that the user trusts to sign agent cards.

A key's own type and `alg` decide which algorithms it verifies. A signature's header only chooses among those.
"""

from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidSignature

from ..base.errors import ConfigError
from ..did.material import is_for_signatures, read_material
from ..format import jsontext
from ..format.profile import Profile, load_profiles

JwkSet = Mapping[str, Any] | str | PathLike[str]
_Verify = Callable[[bytes, bytes], bool]  # given a message and its signature

_MAX_KEYS = 64
_MIN_RSA_BITS = 2048  # RFC 7518, section 3.3
_RSA = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_CURVES = {"P-256": "ES256", "P-384": "ES384", "P-521": "ES512"}
_SECRETS = ("d", "p", "q", "k", "priv")


class _Key(NamedTuple):
    kid: str | None  # None fits a signature with any
    algorithms: dict[str, _Verify]


class CardKeys:
    def __init__(self, source: JwkSet) -> None:
        """`source` is a JWK set, a single JWK, or a file with either."""
        origin, content = "the card keys", source
        if isinstance(source, str | PathLike):
            origin, content = str(source), jsontext.load_file(Path(source))
        listed = content.get("keys", [content]) if isinstance(content, Mapping) else None
        if not (isinstance(listed, list) and all(isinstance(each, Mapping) and "kty" in each for each in listed)):
            raise ConfigError(f'{origin}: a JWK set is a JSON object like {{"keys": [{{"kty": "EC", ...}}]}}')
        if len(listed) > _MAX_KEYS:
            raise ConfigError(f"{origin}: a JWK set may hold at most {_MAX_KEYS} keys")
        self._keys: list[_Key] = []
        for number, jwk in enumerate(listed, 1):
            try:
                if algorithms := _algorithms(dict(jwk)):
                    self._keys.append(_Key(jwk.get("kid"), algorithms))
            except ValueError as error:
                raise ConfigError(f"{origin}: key {number} cannot be used: {error}") from None
        if not self._keys:
            raise ConfigError(f"{origin}: no key is an RSA, EC, Ed25519 or ML-DSA-65 key for signatures")

    def has(self, kid: str) -> bool:
        return any(key.kid in (kid, None) for key in self._keys)

    def verify(self, kid: str, alg: str, message: bytes, signature: bytes) -> bool:
        fitting = (key for key in self._keys if key.kid in (kid, None) and alg in key.algorithms)
        return any(key.algorithms[alg](message, signature) for key in fitting)


def _algorithms(jwk: dict[str, Any]) -> dict[str, _Verify]:
    """Empty for a key of another kind or purpose, which RFC 7517 has a reader pass over. Raises ValueError."""
    if not jwk.keys().isdisjoint(_SECRETS):
        raise ValueError("it holds a secret; give only public keys")
    if not all(isinstance(jwk.get(name, ""), str) for name in ("kty", "kid", "alg", "crv")):
        raise ValueError("its kty, kid, alg and crv must be strings")
    if not is_for_signatures(jwk):
        return {}
    if jwk["kty"] == "RSA":
        return _by_jwcrypto(jwk, ("n", "e"), _RSA)
    if jwk["kty"] == "EC" and jwk.get("crv") in _CURVES:
        return _by_jwcrypto(jwk, ("crv", "x", "y"), (_CURVES[jwk["crv"]],))
    # Our own algorithms are checked as in receipts, so that a key of small order is refused here too.
    for profile in load_profiles().values():
        if profile.jwk.items() <= jwk.items():
            return _by_profile(jwk, profile)
    return {}


def _by_jwcrypto(jwk: dict[str, Any], members: tuple[str, ...], algorithms: tuple[str, ...]) -> dict[str, _Verify]:
    from jwcrypto.common import JWException  # slow to import
    from jwcrypto.jwa import JWA
    from jwcrypto.jwk import JWK

    try:
        key = JWK(kty=jwk["kty"], **{name: jwk[name] for name in members if name in jwk})
        bits = key.get_op_key("verify").key_size
    except JWException as error:
        raise ValueError(error) from None
    if jwk["kty"] == "RSA" and bits < _MIN_RSA_BITS:
        raise ValueError(f"an RSA key needs at least {_MIN_RSA_BITS} bits")

    def verify(alg: str, message: bytes, signature: bytes) -> bool:
        try:
            JWA.signing_alg(alg).verify(key, message, signature)
        except InvalidSignature:
            return False
        return True

    return {alg: partial(verify, alg) for alg in algorithms if jwk.get("alg", alg) == alg}


def _by_profile(jwk: dict[str, Any], profile: Profile) -> dict[str, _Verify]:
    (material,) = read_material({"publicKeyJwk": jwk}, {profile.alg: profile})
    if material.fault:
        raise ValueError(f"its {profile.jwk_member} is not a key for {profile.alg}")
    names = (profile.jws_alg, profile.alg)  # RFC 9864 renames EdDSA to Ed25519

    def verify(message: bytes, signature: bytes) -> bool:
        return len(signature) == profile.signature_size and profile.verify(material.public_key, message, signature)

    return dict.fromkeys(names, verify) if jwk.get("alg", profile.alg) in names else {}
