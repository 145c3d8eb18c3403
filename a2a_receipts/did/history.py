"""What a DID's own signed log says of its past. Only some DID methods have such a log."""

from typing import Any, NamedTuple


class Version(NamedTuple):
    id: str  # it commits to this version and to all before it
    time: float  # from when it holds, by its controller's word
    document: dict[str, Any]


class History(NamedTuple):
    """Only a resolver that has checked every signature in the log makes one."""

    did: str
    versions: list[Version]  # oldest first, and never empty
    is_deactivated: bool  # by the last version
    log: str  # the log and its witnesses' proofs as they were published, so that others can check them again
    witness: str | None = None
