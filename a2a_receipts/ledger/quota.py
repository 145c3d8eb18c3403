"""The bytes that strangers' large receipts may take in one UTC day, among all the replicas."""

import logging

from ..base import telemetry
from ..format import jsontext
from ..format.canonical import canonical
from .database import Database

_RECORD = "stranger-quota/1", "today"
_REPLACE = "ON CONFLICT (kind, name) DO UPDATE SET due = excluded.due, body = excluded.body"
_DAY = 24 * 3600


class Quota:
    """Lives inside one writing transaction."""

    def __init__(self, database: Database, now: int, bytes_per_day: int) -> None:
        self._database, self._bytes_per_day = database, bytes_per_day
        self._ends = (now // _DAY + 1) * _DAY
        self._stored = {"spent": 0, "reported": False}
        # A replica whose clock is behind joins the new day. A day further ahead comes from a clock that was wrong.
        current = "SELECT due, body FROM a2a_records WHERE kind = ? AND name = ? AND due BETWEEN ? AND ?"
        for ends, body in database.execute(current, [*_RECORD, self._ends, self._ends + _DAY]):
            self._ends, self._stored = ends, jsontext.loads(body)
        self._today = dict(self._stored)

    def take(self, size: int, *, cited: bool) -> bool:
        """Half is held back for cited receipts, so that callers whom the agent does not serve cannot use it all."""
        if self._today["spent"] + size <= self._bytes_per_day // (1 if cited else 2):
            self._today["spent"] += size
            return True
        if cited and not self._today["reported"]:
            self._today["reported"] = True
            telemetry.event(logging.WARNING, "stranger_quota_spent", bytes_per_day=self._bytes_per_day)
        return False

    def save(self) -> None:
        if self._today != self._stored:
            self._database.insert("a2a_records", [(*_RECORD, self._ends, canonical(self._today))], _REPLACE)
