"""The ledger's one thread. The receipts of one turn of an event loop, and whatever arrives during a commit, go
into the next commit together.

A commit can hold although its process died or stopped waiting. The ledger may therefore hold a receipt that no caller
saw.
"""

import asyncio
import logging
import os
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakSet

from ..base import telemetry
from ..base.deadlines import Deadline
from ..base.errors import LedgerUnavailable, ReceiptsError
from ..base.limits import Limits
from .batch import Batch, Operation, any_write
from .database import Database
from .protocol import Keep
from .upkeep import Upkeep

Job = tuple[Operation, "asyncio.Future[Any] | None"]

_BATCH = 512
_RECONNECT_SECONDS = 0.25
_PATIENCE_WHILE_DOWN = 0.5


class _Failure(NamedTuple):
    at: float
    cause: str
    of_writing: bool  # a full disk can still be read, so only a write shows that this one is over


class _Inbox:
    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()
        self.bell: queue.SimpleQueue[bool] = queue.SimpleQueue()  # False ends the thread
        self._ringing: asyncio.AbstractEventLoop | None = None

    def put(self, job: Job) -> None:
        self.jobs.append(job)
        operation, future = job
        if future is None or not isinstance(operation, Keep):  # a note must not wait for a handler that blocks
            self.bell.put(True)
        elif self._ringing is not (loop := future.get_loop()):
            self._ringing = loop
            loop.call_soon(self._ring)

    def _ring(self) -> None:
        self._ringing = None
        self.bell.put(True)


class Writer:
    def __init__(self, connect: Callable[[], Database], limits: Limits) -> None:
        self._connect = connect
        self._limits = limits
        self._reset()
        _writers.add(self)

    def _reset(self) -> None:
        self._starting = threading.Lock()
        self._inbox: _Inbox | None = None  # of the thread that takes work, if one does
        self._thread: threading.Thread | None = None
        self._database: Database | None = None
        self._closed: Database | None = None  # the one before
        self._upkeep = Upkeep()
        self._busy_since: float | None = None
        self._failure: _Failure | None = None

    @property
    def failing(self) -> bool:
        return self._failure is not None

    async def submit(self, operation: Operation) -> Any:
        """Fails at once while the store hangs, so that outcomes do not each wait out their own timeout."""
        if self._is_stalled():
            raise self._not_answering()
        future = asyncio.get_running_loop().create_future()
        if not self._put((operation, future), self._limits.ledger_queue):
            raise LedgerUnavailable("the ledger is too far behind")
        try:
            with Deadline(self._patience()):
                return await future
        except TimeoutError:
            raise self._not_answering() from None

    def offer(self, operation: Operation) -> bool:
        """For what nobody waits for. It gets a small part of the queue, so it cannot crowd out signing."""
        return not self._is_stalled() and self._put((operation, None), max(1, self._limits.ledger_queue // 16))

    def close(self, last: Iterable[Operation] = ()) -> None:
        """Finishes what is queued, and then `last`. A later operation starts the thread again."""
        for operation in last:
            self._put((operation, None), sys.maxsize)
        with self._starting:
            self._stop()

    def hold_for_fork(self) -> None:
        self._starting.acquire()
        self._stop()

    def release_after_fork(self, *, in_child: bool) -> None:
        self._starting.release()
        if in_child:
            _inherited.append(self._database)
            self._reset()

    def _stop(self) -> None:
        if self._inbox and self._thread:
            self._inbox.bell.put(False)
            self._inbox = None
            self._thread.join(self._limits.ledger_stall_seconds)

    def _patience(self) -> float:
        usual = self._limits.ledger_stall_seconds
        return min(usual, _PATIENCE_WHILE_DOWN) if self._failure else usual

    def _is_stalled(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since > self._patience()

    def _not_answering(self) -> LedgerUnavailable:
        cause = "the ledger is not answering"
        if self._failure is None and self._is_stalled():
            self._fail(_Failure(0, cause, of_writing=False))
        return LedgerUnavailable(cause)

    def _put(self, job: Job, room: int) -> bool:
        with self._starting:
            if self._inbox is None:
                self._inbox = _Inbox()
                work = partial(telemetry.fresh_context().run, self._work, self._inbox, self._thread)
                self._thread = threading.Thread(target=work, name="a2a-receipts-ledger", daemon=True)
                self._thread.start()
            if fits := len(self._inbox.jobs) < room:
                self._inbox.put(job)
            return fits

    def _work(self, inbox: _Inbox, previous: threading.Thread | None) -> None:
        if previous:
            previous.join()  # it may still hang in the connection
        going_on = True
        while going_on:
            with suppress(queue.Empty):
                going_on = inbox.bell.get(timeout=self._upkeep.pause)
            waiting = len(inbox.jobs)
            for start in range(0, waiting, _BATCH):
                self._commit([inbox.jobs.popleft() for _ in range(min(_BATCH, waiting - start))])
            if going_on and self._upkeep.is_due:
                self._busy_since = time.monotonic()
                self._upkeep.step(None if self._failure else self._database)
                self._busy_since = None
        self._disconnect()

    def _commit(self, taken: list[Job]) -> None:
        # Whoever gave up has been told of a failure, so their operation had better not happen.
        if jobs := [job for job in taken if not (job[1] and job[1].cancelled())]:
            self._busy_since = time.monotonic()
            results = self._attempt([operation for operation, _ in jobs])
            self._busy_since = None
            _deliver([future for _, future in jobs], results)

    def _attempt(self, operations: list[Operation]) -> list[Any] | str:
        """The results, or why there are none."""
        writes, failure = any_write(operations), self._failure
        if failure and (writes or not failure.of_writing) and time.monotonic() - failure.at < _RECONNECT_SECONDS:
            return failure.cause
        try:
            results = self._run(operations)
        except Exception as error:
            cause = str(error) if isinstance(error, ReceiptsError) else f"the ledger failed: {type(error).__name__}"
            self._fail(_Failure(time.monotonic(), cause, of_writing=writes and self._database is not None))
            self._disconnect()
            return cause
        if self._failure and (writes or not self._failure.of_writing):
            telemetry.event(logging.WARNING, "ledger_back")
            self._failure = None
        return results

    def _fail(self, failure: _Failure) -> None:
        if self._failure is None:
            telemetry.event(logging.ERROR, "ledger_down", cause=failure.cause)
        telemetry.count("ledger_failures", operation="commit")
        self._failure = failure

    def _run(self, operations: list[Operation]) -> list[Any]:
        if self._database is not None:
            batch = Batch(self._database, operations, self._limits)
            try:
                return batch.run()
            except LedgerUnavailable:
                if batch.committing:
                    raise
                self._disconnect()  # perhaps it only went stale; nothing was committed, so try once more
        self._database = self._connect()
        self._database.allow_silence(self._limits.ledger_stall_seconds)
        if self._closed is not None:
            self._database.take_over_from(self._closed)
        return Batch(self._database, operations, self._limits).run()

    def _disconnect(self) -> None:
        if self._database is not None:
            self._database.close()
            self._closed, self._database = self._database, None


# No connection may cross a fork: a child would believe that it holds its parent's SQLite locks.
_writers: WeakSet[Writer] = WeakSet()
_paused: list[Writer] = []
_forking = threading.Lock()
_inherited: list[Database | None] = []  # one that hung could not be closed in time, and a child must never close it


def _before_fork() -> None:
    _forking.acquire()
    for writer in list(_writers):
        _paused.append(writer)
        writer.hold_for_fork()


def _after_fork(*, in_child: bool) -> None:
    while _paused:
        _paused.pop().release_after_fork(in_child=in_child)
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=partial(_after_fork, in_child=False),
        after_in_child=partial(_after_fork, in_child=True),
    )


def _deliver(futures: "list[asyncio.Future[Any] | None]", results: list[Any] | str) -> None:
    def settle(loop: asyncio.AbstractEventLoop) -> None:
        for index, future in enumerate(futures):
            if future and future.get_loop() is loop and not future.done():
                if isinstance(results, str):
                    future.set_exception(LedgerUnavailable(results))
                else:
                    future.set_result(results[index])

    for loop in {future.get_loop() for future in futures if future}:
        with suppress(RuntimeError):  # that loop has closed
            loop.call_soon_threadsafe(settle, loop)
