"""Checks a stream of items on every core, in order, holding only a few batches at a time."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from typing import Any, Generic, Self, TypeVar

from ..base import plugins
from ..base.errors import ReceiptsError
from ..base.limits import MIB
from .trust import Trust
from .verifier import Verifier

Item = TypeVar("Item")
Result = TypeVar("Result")
Check = Callable[[Verifier, Item], Awaitable[Result]]

ITEMS_BEFORE_POOL = 2000  # fewer are done before other processes could start
_BATCH_ITEMS = 500
_BATCH_BYTES = MIB
_BATCHES_PER_WORKER = 3


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def with_documents_read(trust: Trust) -> Trust:
    """Every process must see the same pinned documents, and a pipe can be read only once."""
    if not isinstance(trust.did_documents, os.PathLike):
        return trust
    return replace(trust, did_documents=plugins.load("resolvers", "map")(trust.did_documents).documents)


class Checker:
    """A verifier and its event loop, for code that blocks."""

    def __init__(self, trust: Trust) -> None:
        self.verifier = trust.verifier()
        self._runner = asyncio.Runner()

    def run(self, check: Check[Item, Result], items: list[Item]) -> list[Result]:
        async def each() -> list[Result]:
            return [await check(self.verifier, item) for item in items]

        # Runner.run would put off Ctrl-C until the loop next waits, which it never does with pinned documents.
        return self._runner.get_loop().run_until_complete(each())

    def close(self) -> None:
        self._runner.close()


class Bulk(Generic[Item, Result]):
    """`check` and its items and results must be fit for pickling."""

    def __init__(self, trust: Trust, check: Check[Item, Result], jobs: int | None = None) -> None:
        self._trust = with_documents_read(trust)
        self._check = check
        self._jobs = jobs or cores()
        self._here = Checker(self._trust)
        self._pool: ProcessPoolExecutor | None = None
        self._in_flight: deque[Future[list[Result]]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._here.close()

    def map(self, items: Iterable[tuple[Item, int] | None]) -> Iterator[list[Result]]:
        """Each item comes with its size in bytes. None says that the next may be slow to come: nothing is held back."""
        try:
            done = 0
            for batch, urgent in _batches(items):
                done += len(batch)
                if urgent or self._jobs == 1 or (self._pool is None and done <= ITEMS_BEFORE_POOL):
                    yield from self._drain(0)
                    yield self._here.run(self._check, batch)
                else:
                    self._in_flight.append(self._started().submit(_work, self._check, batch))
                    yield from self._drain(self._jobs * _BATCHES_PER_WORKER)
        except BrokenProcessPool:
            raise ReceiptsError("a worker process died, so the check is incomplete; try again with --jobs 1") from None

    def _drain(self, down_to: int) -> Iterator[list[Result]]:
        while len(self._in_flight) > down_to:
            yield self._in_flight.popleft().result()

    def _started(self) -> ProcessPoolExecutor:
        # Not forked: this process has threads, and may have a database open.
        context = multiprocessing.get_context("spawn")
        self._pool = self._pool or ProcessPoolExecutor(self._jobs, context, _start_worker, (self._trust,))
        return self._pool


def _batches(items: Iterable[tuple[Item, int] | None]) -> Iterator[tuple[list[Item], bool]]:
    """With each batch, whether it is to be done here and now. So is the last, and one too large to copy about."""
    batch: list[Item] = []
    size = 0
    for sized in items:
        if sized is not None:
            batch.append(sized[0])
            size += sized[1]
        if sized is None or len(batch) >= _BATCH_ITEMS or size >= _BATCH_BYTES:
            yield batch, sized is None or size > 4 * _BATCH_BYTES
            batch, size = [], 0
    yield batch, True


_checker: Checker


def _start_worker(trust: Trust) -> None:
    global _checker
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too, and ends the pool
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        _checker = Checker(trust)
    except ReceiptsError:  # the parent could use these settings a moment ago; it reports the death
        os._exit(1)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(check: Check[Item, Result], items: list[Item]) -> list[Result]:
    return _checker.run(check, items)
