"""DID documents that the operator holds: a map, a file or a folder. For tests and offline audits."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from a2a_receipts.base.encoding import printable
from a2a_receipts.base.errors import ConfigError, Unresolvable
from a2a_receipts.base.limits import Limits
from a2a_receipts.did.history import History
from a2a_receipts.format import jsontext


class PinnedResolver:
    """A file holds one document, a map from DID to document, or a did:webvh log if it is named *.jsonl.

    A folder holds such files, named *.json or *did.jsonl. In a mapping, a History may stand for a document.
    """

    name = "pinned documents"
    offline = True

    def __init__(
        self, documents: Mapping[str, Any] | str | PathLike[str] | None = None, *, limits: Limits | None = None
    ) -> None:
        if documents is None:
            raise ConfigError("the map resolver needs its documents (did_documents, --did-documents)")
        self.documents = documents if isinstance(documents, Mapping) else _read(Path(documents), limits or Limits())

    async def resolve(self, did: str) -> dict[str, Any] | None:
        found = self.documents.get(did)
        if isinstance(found, History):
            return None if found.is_deactivated else found.versions[-1].document
        return found

    async def history(self, did: str) -> History | None:
        return found if isinstance(found := self.documents.get(did), History) else None


def _read(path: Path, limits: Limits) -> dict[str, Any]:
    documents: dict[str, Any] = {}
    in_folder = path.is_dir()
    if in_folder:
        files = sorted(file for file in path.glob("[!.]*.json") if file.name != "did-witness.json")
        logs = sorted(file for file in path.glob("*did.jsonl") if not file.name.startswith("."))
    else:
        files, logs = ([], [path]) if path.suffix == ".jsonl" else ([path], [])
    if not (files or logs):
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
    for history in (_read_log(file, limits) for file in logs):
        if documents.get(history.did, history) not in (history, history.versions[-1].document):
            raise ConfigError(f"{path} holds two different documents for {history.did}; keep the newer one")
        documents[history.did] = history
    return documents


def _read_log(file: Path, limits: Limits) -> History:
    from a2a_receipts.did.log_text import read_files, require_library

    require_library()
    from a2a_receipts.did.log_check import check_log

    try:
        return check_log(None, *read_files(file, limits), limits)
    except Unresolvable as error:
        raise ConfigError(f"{file}: {error}") from None
