"""Takes content to the archive behind the traffic's back: no call waits for it, and none fails because of it."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ..base import telemetry
from ..base.errors import LedgerUnavailable
from ..base.limits import KIB, MIB, Limits
from ..ledger import archive
from ..ledger.database import Database
from ..ledger.protocol import TaskKey
from ..ledger.sql import SqlLedger
from .budget import Pool, Room, Share

Write = Callable[[Database, archive.Entry], None]

_GATHER_SECONDS = 0.01
_RETRY_SECONDS = 0.25
_ENTRIES_AT_ONCE, _BYTES_AT_ONCE = 64, MIB  # they share a commit with receipts that callers are waiting for
_ENTRY_OVERHEAD = KIB
_COPIES_IN_WRITING = 3


class Space:
    """What some content has of the memory budget. All such content together may take only a part of it."""

    __slots__ = ("_most", "_shares", "size")

    def __init__(self, own: Pool, budget: Pool, most: int) -> None:
        self._shares, self._most, self.size = (Share(own), Share(budget)), most, 0

    def take(self, size: int) -> bool:
        """Grows by `size` if there is room now."""
        total = self.size + size
        if fits := total <= self._most and all(each.take(total + _ENTRY_OVERHEAD) for each in self._shares):
            self.size = total
        return fits

    def release(self) -> None:
        self.size = 0
        for each in self._shares:
            each.shrink()


class _Job(NamedTuple):
    write: Write
    entry: archive.Entry
    space: Space


class Archiver:
    def __init__(self, ledger: SqlLedger, seconds: int, limits: Limits) -> None:
        self._ledger = ledger
        self.store: Write = partial(archive.store, seconds=seconds)
        self._room = Room(limits, limits.archived_bytes)  # for the copies that writing makes
        self._pool = Pool(self._room.held.pool.size // 4)
        self.most_bytes = min(limits.archived_bytes, self._pool.size // 2)
        self._jobs: deque[_Job] = deque()
        self._storing: asyncio.Task[None] | None = None

    def space(self) -> Space:
        return Space(self._pool, self._room.held.pool, self.most_bytes)

    def put(self, write: Write, entry: archive.Entry, space: Space) -> None:
        self._jobs.append(_Job(write, entry, space))
        self._start()

    def _start(self) -> None:
        with suppress(RuntimeError):  # without an event loop, it is stored by `flush`
            loop = asyncio.get_running_loop()
            if self._storing is None or self._storing.done() or self._storing.get_loop() is not loop:
                self._storing = loop.create_task(self._keep_storing(), context=telemetry.fresh_context())

    async def awaited_dialect(self, task: TaskKey, content_id: str) -> str | None:
        """Waits until the task's request has been stored."""
        while any(each.entry.task == task for each in self._jobs):
            if not await self._ledger.is_up():
                raise LedgerUnavailable("its content is waiting for the ledger")
            self._start()
            await asyncio.sleep(_RETRY_SECONDS)
        return await self._ledger.run(partial(archive.awaited_dialect, task=task, content_id=content_id), writes=False)

    def flush(self) -> None:
        """Hands all that waits to a ledger that is about to close. Any thread may call it."""
        jobs, self._jobs = list(self._jobs), deque()
        if jobs and not self._ledger.run_later(partial(_write, jobs)):
            for each in jobs:
                report_missing(each.entry.task.task_id, "the ledger was down when the process stopped")

    async def _keep_storing(self) -> None:
        await asyncio.sleep(_GATHER_SECONDS)
        while waiting := self._jobs:
            jobs, size = [], 0
            for each in waiting:
                jobs.append(each)
                if (size := size + each.space.size) >= _BYTES_AT_ONCE or len(jobs) == _ENTRIES_AT_ONCE:
                    break
            if not await self._store(jobs, size):
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            for _ in jobs:
                waiting.popleft().space.release()
            if len(waiting) < _ENTRIES_AT_ONCE:
                await asyncio.sleep(_GATHER_SECONDS)

    async def _store(self, jobs: list[_Job], size: int) -> bool:
        with self._room, suppress(LedgerUnavailable):
            if self._room.reading.take(_COPIES_IN_WRITING * size):
                await self._ledger.run(partial(_write, jobs))
                return True
        return False


def report_missing(task_id: str, cause: str) -> None:
    telemetry.count("ledger_failures", operation="archive")
    telemetry.event(logging.ERROR, "content_not_archived", task_id=task_id[:200], cause=cause)


def _write(jobs: list[_Job], database: Database) -> None:
    """A fault of the archive's own must not fail the receipts in the same commit."""
    database.execute("SAVEPOINT archiving")
    try:
        for write, entry, _ in jobs:
            write(database, entry)
    except LedgerUnavailable as error:
        database.execute("ROLLBACK TO archiving")
        for each in jobs:
            report_missing(each.entry.task.task_id, str(error))
