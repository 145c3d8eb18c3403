"""Builds the DID document that an identity publishes."""

from typing import Any

from ..did.material import public_jwk
from ..format.profile import Profile


def new_document(did: str) -> dict[str, Any]:
    contexts = ["https://www.w3.org/ns/did/v1", "https://w3id.org/security/suites/jws-2020/v1"]
    return {"@context": contexts, "id": did, "verificationMethod": [], "assertionMethod": []}


def publish(document: dict[str, Any], name: str, profile: Profile, public_key: bytes) -> None:
    """Adds a key as a JWK, the one encoding that both the reference verifier and DID libraries read."""
    did, jwk = document["id"], public_jwk(profile, public_key)
    method = {"id": f"{did}#{name}", "type": "JsonWebKey2020", "controller": did, "publicKeyJwk": jwk}
    document["verificationMethod"].append(method)
    document["assertionMethod"].append(method["id"])
