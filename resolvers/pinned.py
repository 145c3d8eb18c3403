"""DID documents that the operator holds: a map, a file or a folder. For tests and offline audits."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from a2a_receipts.base.encoding import printable
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.base.limits import Limits
from a2a_receipts.format import jsontext


class PinnedResolver:
    """A file holds one document, or a map from DID to document. A folder holds such files, named *.json."""

    name = "pinned documents"
    offline = True

    def __init__(
        self, documents: Mapping[str, Any] | str | PathLike[str] | None = None, *, limits: Limits | None = None
    ) -> None:
        if documents is None:
            raise ConfigError("the map resolver needs its documents (did_documents, --did-documents)")
        self.documents = documents if isinstance(documents, Mapping) else _read(Path(documents))

    async def resolve(self, did: str) -> dict[str, Any] | None:
        return self.documents.get(did)


def _read(path: Path) -> dict[str, Any]:
    documents: dict[str, Any] = {}
    in_folder = path.is_dir()
    files = sorted(path.glob("[!.]*.json")) if in_folder else [path]
    if not files:
        raise ConfigError(f"{path} holds no *.json files")
    for file in files:
        content = jsontext.load_file(file)
        if isinstance(content, dict) and isinstance(content.get("id"), str):
            content = {content["id"]: content}
        if not (isinstance(content, dict) and all(did.startswith("did:") for did in content)):
            if in_folder and file.name == "identity.json":  # so that an identity folder can be named as it is
                continue
            raise ConfigError(f"{file} is neither a DID document nor a map from DID to document")
        for did, document in content.items():
            # Choosing between two versions could pass over a revocation.
            if documents.setdefault(did, document) != document:
                raise ConfigError(f"{path} holds two different documents for {printable(did)}; keep the newer one")
    return documents
