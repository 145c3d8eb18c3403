"""A did:webvh log as text: one JSON entry on each line, each with a whole DID document. Nothing here checks it."""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from ..base.encoding import from_timestamp
from ..base.errors import ConfigError, Malformed, Unresolvable
from ..base.limits import Limits
from ..format import jsontext
from .history import History, Version

LOG_NAME, WITNESS_NAME = "did.jsonl", "did-witness.json"
OWN_LIMITS = Limits(did_log_bytes=Limits.body_bytes)  # a revocation is written even if it passes the usual limit
_LINE = re.compile(r"\S[^\n]*")


def require_library() -> None:
    """To be called before importing log_check, or anything else that needs the extra."""
    try:
        import_module("did_webvh.core.state")
    except ImportError:
        raise ConfigError('did:webvh needs its extra: pip install "a2a-receipts[webvh]"') from None


def require_size(text: str, what: str, limit: int) -> None:
    if len(text) > limit or len(text.encode(errors="surrogatepass")) > limit:
        raise Unresolvable(f"{what} is larger than {limit} bytes")


def entries(log: str, limits: Limits) -> Iterator[dict[str, Any]]:
    """Raises Unresolvable. There is at least one."""
    require_size(log, "the log", limits.did_log_bytes)
    lines = []
    for match in _LINE.finditer(log.removeprefix("\ufeff")):
        lines.append(match[0])
        if len(lines) > Limits.did_log_entries:
            raise Unresolvable(f"the log has more than {Limits.did_log_entries} entries")
    if not lines:
        raise Unresolvable("the log is empty")
    for number, line in enumerate(lines, 1):
        require_size(line, f"entry {number} of the log", 2 * limits.document_bytes)
        try:
            entry = jsontext.loads(line)
        except Malformed as error:
            raise Unresolvable(f"entry {number} of the log is unreadable: {error}") from None
        if not (isinstance(entry, dict) and all(isinstance(entry.get(name), dict) for name in ("state", "parameters"))):
            raise Unresolvable(f"entry {number} of the log is not a did:webvh entry")
        yield entry


def read_files(path: Path, limits: Limits) -> tuple[str, str | None]:
    """A log that the operator named, and the witnesses' proofs if they lie beside it."""
    witness = path.with_name(WITNESS_NAME) if path.name else path
    return _read(path, limits.did_log_bytes), _read(witness, limits.document_bytes) if witness.is_file() else None


def own_history(path: Path) -> History:
    """The agent's own log, which is as trusted as its private key. So an agent runs without the extra."""
    log, witness = read_files(path, OWN_LIMITS)
    try:
        found = list(entries(log, OWN_LIMITS))
        versions = [Version(each["versionId"], from_timestamp(each["versionTime"]), each["state"]) for each in found]
        did = versions[-1].document["id"]
    except Unresolvable as error:
        raise ConfigError(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError):
        raise ConfigError(f"{path}: an entry lacks its versionId, its versionTime or its DID") from None
    return History(did, versions, found[-1]["parameters"].get("deactivated") is True, log, witness)


def _read(path: Path, limit: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise Malformed(f"the file is larger than {limit} bytes")
        return jsontext.decode(data)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except Malformed as error:
        raise ConfigError(f"{path}: {error}") from None
