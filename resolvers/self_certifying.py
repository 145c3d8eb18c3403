"""did:key and did:jwk. The DID is the key, so it says nothing about who holds it, and it cannot be revoked."""

import re
from typing import Any

from a2a_receipts.base.encoding import from_base64
from a2a_receipts.base.errors import Unresolvable
from a2a_receipts.base.limits import Limits
from a2a_receipts.format import jsontext

_USES = ("assertionMethod", "authentication", "capabilityInvocation", "capabilityDelegation")


class _SelfCertifying:
    offline = True

    def __init__(self, *, limits: Limits | None = None) -> None:
        """The length of a DID already bounds the work."""


class KeyResolver(_SelfCertifying):
    name = "did:key"

    async def resolve(self, did: str) -> dict[str, Any] | None:
        if not did.startswith("did:key:"):
            return None
        key = did.removeprefix("did:key:")
        # A bare 32-byte key has at most 44 digits. The method always puts a multicodec prefix before it.
        if not re.fullmatch("z[1-9A-HJ-NP-Za-km-z]{46,}|u[A-Za-z0-9_-]{46,}", key):
            raise Unresolvable("the did:key is not a multicodec key in base58btc or base64url")
        return _document(did, {"id": f"{did}#{key}", "type": "Multikey", "publicKeyMultibase": key})


class JwkResolver(_SelfCertifying):
    name = "did:jwk"

    async def resolve(self, did: str) -> dict[str, Any] | None:
        if not did.startswith("did:jwk:"):
            return None
        try:
            jwk = jsontext.loads(from_base64(did.removeprefix("did:jwk:")))
        except ValueError:
            jwk = None
        if not isinstance(jwk, dict):
            raise Unresolvable("the did:jwk is not a JSON object in base64url")
        if not jwk.keys().isdisjoint(("d", "k", "priv")):
            raise Unresolvable("the did:jwk gives away a private key")
        return _document(did, {"id": f"{did}#0", "type": "JsonWebKey2020", "publicKeyJwk": jwk})


def _document(did: str, method: dict[str, Any]) -> dict[str, Any]:
    return {"id": did, "verificationMethod": [method | {"controller": did}]} | {use: [method["id"]] for use in _USES}
