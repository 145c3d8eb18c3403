"""Every receipt once, in the order of storing, from wherever a reader left off.

Writers take turns, and each numbers its rows after those before it. So no row ever appears behind a cursor.
"""

import re
from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

from ..base.errors import ConfigError
from .reader import Filter, Issued, LedgerReader, Received
from .received import last_dropped
from .spans import ISSUED, RECEIVED, Side

_PLACE = r"\.([0-9]{1,18})\.([0-9a-f]{8})"
_CURSOR = re.compile(rf"1\.([0-9a-f]{{32}}){_PLACE}{_PLACE}")
_UNKNOWN = "0" * 8
_PAGE = 100


class Gap(NamedTuple):
    """Received receipts with these numbers, if there were any, were dropped before they were read."""

    first: int
    last: int


class _Place(NamedTuple):
    ahead: int = 0  # the next row's number
    mark: str = _UNKNOWN  # of the row before that, by which a restored ledger is noticed


class Feed:
    def __init__(self, log_id: str, cursor: str, sides: list[Side], only: Filter) -> None:
        """An empty cursor stands for the start."""
        self._log_id, self._sides, self._only = log_id, sides, only
        self._places = {ISSUED: _Place(), RECEIVED: _Place()}
        if cursor:
            if not (found := _CURSOR.fullmatch(cursor)):
                raise ConfigError("that is not a cursor; give the member cursor of the last line that you have")
            self._log_id = found[1]
            self._places = {ISSUED: _Place(int(found[2]), found[3]), RECEIVED: _Place(int(found[4]), found[5])}
        self._searched = {side: place.ahead for side, place in self._places.items()}

    @property
    def cursor(self) -> str:
        """Stands just after what `news` gave last."""
        return ".".join(["1", self._log_id, *(f"{ahead}.{mark}" for ahead, mark in self._places.values())])

    def news(self, reader: LedgerReader) -> Iterator[Issued | Received | Gap]:
        """All that is stored by now. After a failure, a later call goes on where this one stopped."""
        reader.database.check_in_place()
        self._require_same_history(reader)
        for side in self._sides:
            rows = range(max(self._searched[side], self._places[side].ahead), reader.end(side))
            for each in reader.issued(self._only, rows) if side is ISSUED else self._received(reader, rows):
                self._places[side] = (
                    _Place(each.last + 1) if isinstance(each, Gap) else _Place(each[0] + 1, _mark(each))
                )
                yield each
            self._searched[side] = rows.stop

    def _received(self, reader: LedgerReader, rows: range) -> Iterator[Received | Gap]:
        database, start = reader.database, rows.start
        ahead = f"SELECT number FROM a2a_received WHERE number >= ? AND number < ? ORDER BY number LIMIT {_PAGE}"
        while start < rows.stop:
            stop = max((number + 1 for (number,) in database.execute(ahead, [start, rows.stop])), default=rows.stop)
            found = {row.number: row for row in reader.received(self._only, range(start, stop))}
            # Afterwards, since rows can be dropped at any moment.
            present = {*found, *(number for (number,) in database.execute(ahead, [start, stop]))}
            dropped = last_dropped(database)
            for number in [*sorted(present), stop]:
                if start <= (last := min(number - 1, dropped)):
                    yield Gap(start, last)
                if number in found:
                    yield found[number]
                start = number + 1
            start = stop

    def _require_same_history(self, reader: LedgerReader) -> None:
        if reader.log_id != self._log_id:
            raise ConfigError("the cursor is from another ledger")
        for side, (ahead, mark) in self._places.items():
            last = range(ahead - 1, ahead)
            marks = [_mark(row) for row in (reader.issued if side is ISSUED else reader.received)(None, last)]
            if ahead > reader.end(side) or (mark != _UNKNOWN and marks not in ([], [mark])):
                raise ConfigError(
                    "the ledger no longer holds what was read up to this cursor, as after a restore; "
                    "start again without a cursor, with --since the time of the backup"
                )


def _mark(row: Issued | Received) -> str:
    facts = row.stored_at, row.verdict if isinstance(row, Received) else row.receipt
    return sha256(repr(facts).encode()).hexdigest()[:8]
