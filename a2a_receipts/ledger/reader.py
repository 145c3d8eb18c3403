"""Reads a ledger while agents go on writing to it. Every call blocks, and memory does not grow with the ledger."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Self

from ..base.errors import LedgerUnavailable, Malformed
from ..format import jsontext
from . import merkle
from .database import Location
from .protocol import Head
from .schema import open_database
from .search import EVERY_ROW, find
from .search import Filter as Filter
from .spans import ISSUED, RECEIVED, Side
from .tree import read_frontier, read_nodes, tree_size

_LAST_SECOND = 253402300799  # of the year 9999


class Issued(NamedTuple):
    position: int
    stored_at: int
    issuer: str
    task: bytes
    scope: bytes
    outcome: bytes
    content_id: bytes
    hashes: bytes
    receipt: bytes


class Received(NamedTuple):
    number: int
    stored_at: int
    issuer: str | None  # the DID in its kid, which is anyone's word unless the result is VALID
    result: str
    accepted: int
    pinned: int
    verdict: bytes
    receipt: bytes | None
    document: bytes | None


def is_a_time(stored_at: object) -> bool:
    return type(stored_at) is int and 0 <= stored_at <= _LAST_SECOND


def damaged(row: Issued | Received) -> LedgerUnavailable:
    if isinstance(row, Received):
        return LedgerUnavailable(f"the record of received receipt {row.number} is damaged")
    return LedgerUnavailable(f"entry {row.position} of the log is damaged; run: a2a-receipts ledger audit")


def stored_object(row: Issued | Received, text: object) -> dict[str, Any]:
    """One of the row's JSON columns."""
    try:
        if isinstance(text, bytes) and isinstance(value := jsontext.loads(text), dict):
            return value
    except Malformed:
        pass
    raise damaged(row)


def stored_receipt(row: Issued | Received) -> dict[str, Any]:
    """Has the members that are needed to show it and follow its links. Nothing else is checked."""
    receipt = stored_object(row, row.receipt)
    claims = receipt.get("claims")
    texts = all(type(receipt.get(name)) is str for name in ("issuer", "task_id", "content_id", "issued_at"))
    if not (texts and type(claims) is list and all(type(each) is dict for each in claims)):
        raise damaged(row)
    return receipt


class LedgerReader:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._open()

    def _open(self) -> None:
        self.database, self.log_id = open_database(self._location)
        self.database.allow_silence()  # a search can take long, and a person is there to stop it

    def reopen(self) -> None:
        self.database.close()
        self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.database.close()

    def size(self) -> int:
        return tree_size(self.database)

    def head(self, size: int | None = None) -> Head:
        frontier = read_frontier(self.database, size)
        return Head(self.log_id, frontier.size, frontier.root)

    def prove_inclusion(self, position: int, size: int) -> list[bytes]:
        return merkle.prove_inclusion(position, size, partial(read_nodes, self.database))

    def prove_consistency(self, old: int, new: int) -> list[bytes]:
        return merkle.prove_consistency(old, new, partial(read_nodes, self.database))

    def end(self, side: Side) -> int:
        """The number that the next row will get."""
        return int(self.database.execute(f"SELECT coalesce(max({side.key}) + 1, 0) FROM {side.table}")[0][0])

    def issued(self, only: Filter | None = None, rows: range = EVERY_ROW) -> Iterator[Issued]:
        return map(Issued._make, find(self.database, ISSUED, Issued._fields, only or Filter(), rows))

    def received(self, only: Filter | None = None, rows: range = EVERY_ROW) -> Iterator[Received]:
        return map(Received._make, find(self.database, RECEIVED, Received._fields, only or Filter(), rows))
