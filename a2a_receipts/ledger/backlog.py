"""Notes that wait in memory while the ledger is down, and go in as soon as it is back."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import islice

from ..base import telemetry
from ..base.limits import KIB, Limits
from ..base.lru import Lru
from ..format.canonical import canonical
from ..format.claims import Claim, merge
from .protocol import Citation, Note, TaskKey

_RETRY_SECONDS = 0.1
_AT_ONCE = 512


class Backlog:
    def __init__(self, submit: Callable[[Note], Awaitable[object]], limits: Limits) -> None:
        self._submit = submit
        self.cap = limits.claims_per_type
        self._notes: Lru[TaskKey, Note] = Lru(limits.followed_bytes, limits.followed_bytes / 2)
        self._storing: asyncio.Task[None] | None = None

    def claims(self, task: TaskKey) -> list[Claim]:
        return waiting.claims if (waiting := self._notes.peek(task)) else []

    def joined(self, note: Note) -> Note:
        """The note, behind whatever waits for the same task."""
        if (earlier := self._notes.peek(note.task)) is None:
            return note
        return Note(note.task, merge(earlier.claims, note.claims, self.cap), note.begun or earlier.begun)

    def add(self, note: Note) -> None:
        note = self.joined(note)
        for dropped in self._notes.put(note.task, note, 2 * KIB + sum(map(_weight, note.claims))):
            telemetry.count("ledger_failures", operation="drop")
            telemetry.event(logging.ERROR, "claims_dropped", task_id=dropped.task.task_id)
        with suppress(RuntimeError):  # without an event loop, it is stored when the ledger is closed
            loop = asyncio.get_running_loop()
            if self._storing is None or self._storing.done() or self._storing.get_loop() is not loop:
                self._storing = loop.create_task(self._store(), context=telemetry.fresh_context())

    def take_all(self) -> list[Note]:
        return self._notes.take_all()

    async def _store(self) -> None:
        at_once = _AT_ONCE
        while notes := list(islice(self._notes.values(), at_once)):
            results = await asyncio.gather(*map(self._submit, notes), return_exceptions=True)
            for note, result in zip(notes, results, strict=True):
                if result is None and self._notes.peek(note.task) is note:
                    self._notes.pop(note.task)
            at_once = 1 if any(results) else _AT_ONCE  # so that a long outage costs little
            await asyncio.sleep(_RETRY_SECONDS if any(results) else 0)


def _weight(claim: Claim) -> int:
    return KIB // 2 + len(canonical(claim.verdict.receipt if isinstance(claim, Citation) else claim))
