"""What a DID's own signed log says of its past. Only some DID methods have such a log."""

from typing import Any, NamedTuple


class Version(NamedTuple):
    id: str  # it commits to this version and to all before it
    time: float  # from when it holds, by its controller's word
    document: dict[str, Any]  # from before a move to another host, it has the earlier DID as its id


class History(NamedTuple):
    """Others' logs become one only once every signature in them has been checked.

    A log is the word of whoever holds the DID's update key. A copy does not show that it is complete, nor that the
    host in the DID ever served it.
    """

    did: str
    versions: list[Version]  # oldest first, and never empty
    is_deactivated: bool  # by the last version
    log: str  # the log and its witnesses' proofs as they were published, so that others can check them again
    witness: str | None = None

    def published(self) -> dict[str, str]:
        """As an evidence file holds it."""
        return {"log": self.log} | ({"witness": self.witness} if self.witness else {})

    def at(self, time: float) -> Version | None:
        """The version that held then. None before the DID existed under this name, and once it is deactivated."""
        version = next((each for each in reversed(self.versions) if each.time <= time), None)
        if version is None or version.document.get("id") != self.did:
            return None
        return None if self.is_deactivated and version is self.versions[-1] else version

    def extends(self, earlier: "History") -> bool:
        """Whether this log is that one, or that one with more entries."""
        return any(version.id == earlier.versions[-1].id for version in self.versions)

    def __repr__(self) -> str:
        return f"<History of {self.did} up to {self.versions[-1].id}>"
