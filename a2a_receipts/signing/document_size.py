"""Keeps our DID document within the size that verifiers fetch.

A rotation that would pass that size is refused, but a revocation must always work. So the document first loses its
indentation, and then its oldest revoked keys, whose receipts stay INVALID as KEY_NOT_IN_DID_DOCUMENT.
"""

import json
from collections import Counter
from typing import Any

from ..base.limits import Limits
from ..did.document import SIGNING_USES, methods_in
from ..format.profile import BUILT_IN, load_profiles


def has_room_to_spare(document: dict[str, Any]) -> bool:
    """A rotation must leave the indentation in place, since that is the room which revocations use."""
    return len(_indented(document)) <= Limits.document_bytes


def fits(document: dict[str, Any]) -> bool:
    return len(document_text(document)) <= Limits.document_bytes


def document_text(document: dict[str, Any]) -> bytes:
    if len(text := _indented(document)) <= Limits.document_bytes:
        return text
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False).encode(errors="backslashreplace")


def _indented(document: dict[str, Any]) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"


def shrink_to_fit(document: dict[str, Any], alg: str, *, keep: str | None = None) -> None:
    """Takes out revoked keys, the oldest first. A missing key's receipts are INVALID too."""
    if fits(document):
        return
    did, listed = document["id"], document["verificationMethod"]
    methods = methods_in(document, did, load_profiles([*BUILT_IN, alg]))
    ids = Counter(method_id for method_id, _, _ in methods)
    keys = Counter(key for _, _, materials in methods for key in {each.public_key for each in materials})
    for method_id, method, materials in methods:
        # A method also revokes every other one that has its id or its key, and those must stay revoked.
        alone = ids[method_id] == 1 and all(keys[each.public_key] == 1 for each in materials)
        if method.get("revoked") is True and alone and method_id != f"{did}#{keep}" and method in listed:
            listed.remove(method)
            _drop_references(document, (method_id, method_id.removeprefix(did)))
            if fits(document):
                return


def _drop_references(document: dict[str, Any], ids: tuple[str, str]) -> None:
    for use in SIGNING_USES:
        if isinstance(document.get(use), list):
            document[use] = [each for each in document[use] if each not in ids]
