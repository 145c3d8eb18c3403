"""Builds and checks the DID document that an identity publishes, with pydid, which is slow to import.

Nobody else's document comes here: pydid refuses real ones, and lets a repeated id hide a revocation.
Nor is ours ever rewritten by it, so whatever an operator has added by hand stays as it is.
"""

import json
from typing import Any

from ..did.document import SIGNING_USES
from ..did.material import public_jwk
from ..format.profile import Profile

_CONTEXTS = ("https://www.w3.org/ns/did/v1", "https://w3id.org/security/suites/jws-2020/v1")
# Until its log begins, a did:webvh holds a placeholder that the syntax of DIDs does not allow.
_PLACEHOLDER, _ESCAPED = "did:webvh:{SCID}:", "did:webvh:%7BSCID%7D:"


def new_document(did: str) -> dict[str, Any]:
    return _built(_builder(did), did) | {"verificationMethod": [], "assertionMethod": []}


def publish(document: dict[str, Any], name: str, profile: Profile, public_key: bytes) -> None:
    """Adds a key as a JWK, the one encoding that both the reference verifier and DID libraries read."""
    from pydid.verification_method import JsonWebKey2020

    builder = _builder(document["id"])
    method = builder.verification_method.add(JsonWebKey2020, name, public_key_jwk=public_jwk(profile, public_key))
    builder.assertion_method.reference(method.id)
    built = _built(builder, document["id"])
    for member in ("verificationMethod", "assertionMethod"):
        document[member] += built[member]


def form_fault(document: dict[str, Any]) -> str | None:
    """Why a DID library that is stricter than our verifiers would refuse the document, if it would."""
    from pydantic import ValidationError
    from pydid import DIDDocument

    try:
        parsed = DIDDocument.deserialize(document)
        for use in (*SIGNING_USES, "keyAgreement"):
            for entry in document.get(use) or ():
                if isinstance(entry, str) and entry.startswith(("#", f"{document['id']}#")):
                    parsed.dereference(entry)
    except Exception as error:  # its validators let errors of many kinds through
        if isinstance(error.__cause__, ValidationError):
            first = error.__cause__.errors()[0]
            return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        return str(error)
    return None


def _builder(did: str) -> Any:
    from pydid import DIDDocumentBuilder

    return DIDDocumentBuilder(did.replace(_PLACEHOLDER, _ESCAPED), list(_CONTEXTS))


def _built(builder: Any, did: str) -> dict[str, Any]:
    built: dict[str, Any] = json.loads(builder.build().to_json().replace(builder.id, did))
    return built
