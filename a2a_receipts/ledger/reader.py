"""Reads a ledger while agents go on writing to it. Every call blocks, and memory does not grow with the ledger."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple, Self

from ..base.errors import LedgerUnavailable, Malformed
from ..format import jsontext
from . import merkle
from .database import Location
from .protocol import Head
from .schema import hashed, open_database
from .tree import read_frontier, read_nodes, tree_size

_PAGE = 100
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


class Filter(NamedTuple):
    task_id: str | None = None
    content_id: bytes | None = None
    issuer: str | None = None
    since: float | None = None
    until: float | None = None  # exclusive
    result: str | None = None  # only received receipts have one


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
        self.database, self.log_id = open_database(location)
        self.database.allow_silence()  # a search can take long, and a person is there to stop it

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

    def issued(self, only: Filter | None = None) -> Iterator[Issued]:
        if only and only.result is not None:
            return iter(())
        return map(Issued._make, self._rows("a2a_issued", Issued._fields, only or Filter()))

    def received(self, only: Filter | None = None) -> Iterator[Received]:
        return map(Received._make, self._rows("a2a_received", Received._fields, only or Filter()))

    def _rows(self, table: str, columns: tuple[str, ...], only: Filter) -> Iterator[Any]:
        tests = {
            "task = ?": None if only.task_id is None else hashed(only.task_id),
            "content_id = ?": only.content_id,
            "issuer = ?": only.issuer,
            "stored_at >= ?": only.since,
            "stored_at < ?": only.until,
            "result = ?": only.result,
        }
        tests = {test: value for test, value in tests.items() if value is not None}
        # With an indexed test, +0 keeps the planner from walking the whole table in key order instead.
        key = columns[0] + (" + 0" if only.task_id is not None or only.content_id else "")
        where = " AND ".join([f"{key} > ?", *tests])
        sql = f"SELECT {', '.join(columns)} FROM {table} WHERE {where} ORDER BY {key} LIMIT {_PAGE}"
        after = -(2**63)
        while rows := self.database.execute(sql, [after, *tests.values()]):
            yield from rows
            if len(rows) < _PAGE:
                return
            after = rows[-1][0]
