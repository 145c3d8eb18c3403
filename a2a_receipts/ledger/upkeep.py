"""What the ledger's thread does between commits: it extends the search index, and deletes expired content."""

import logging
import time

from ..base import telemetry
from ..base.errors import cause_of
from . import archive, spans
from .database import Database

_CHECK_SECONDS = 1.0
_WIPE_SECONDS = 10.0
_RETRY_SECONDS = 60.0
_REST = 3  # times as long as a step took, so that a large backlog leaves most of the time to signing


class Upkeep:
    def __init__(self) -> None:
        self._due = 0.0
        self._is_behind = False
        self._wipe_at: float | None = None

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    @property
    def pause(self) -> float | None:
        """How long the thread may wait for other work. Unless there is a backlog, that is for ever."""
        return max(0.001, self._due - time.monotonic()) if self._is_behind else None

    def step(self, database: Database | None) -> None:
        """Takes a few milliseconds, and never raises. Without a connection, the backlog waits for the next commit."""
        started, self._is_behind = time.monotonic(), False
        if database is None:
            return
        try:
            if expired := archive.expire_some(database):
                self._wipe_at = self._wipe_at or started + _WIPE_SECONDS
            if self._wipe_at and self._wipe_at <= started:
                self._wipe_at = None if database.wipe_deleted(0) else started + _WIPE_SECONDS
            self._is_behind = spans.extend(database) or bool(expired)
            pause = _REST * (time.monotonic() - started) if self._is_behind else _CHECK_SECONDS
        except Exception as error:
            telemetry.event(logging.WARNING, "ledger_upkeep_failed", cause=cause_of(error))
            pause = _RETRY_SECONDS
        self._due = time.monotonic() + pause
