"""Time limits for the waits on every call's path, which nearly always end long before their limit.

asyncio.timeout sets and cancels a timer each time, at half the cost of a signature. These share one timer.
"""

import asyncio
import math
from contextvars import Context
from functools import lru_cache
from typing import Any, Self


class Deadline:
    """`with Deadline(seconds)` does what `async with asyncio.timeout(seconds)` does."""

    __slots__ = ("_cancellations", "_task", "_watch", "when")

    def __init__(self, seconds: float) -> None:
        self._watch = _watch_of(loop := asyncio.get_running_loop())
        self._task: Any = asyncio.current_task(loop)
        self.when = loop.time() + seconds  # once entered, it may be moved later but not earlier

    def __enter__(self) -> Self:
        self._cancellations = self._task.cancelling()
        self._watch.running[self] = self._task
        if self.when < self._watch.rings_at:
            self._watch.ring_at(self.when)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: Any) -> None:
        expired = self._watch.running.pop(self, None) is None
        if expired and self._task.uncancel() <= self._cancellations and kind is asyncio.CancelledError:
            raise TimeoutError


class _Watch:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.running: dict[Deadline, asyncio.Task[Any]] = {}
        self.rings_at = math.inf
        self._loop = loop
        self._timer: asyncio.TimerHandle | None = None

    def ring_at(self, when: float) -> None:
        if self._timer:
            self._timer.cancel()
        self.rings_at, self._timer = when, self._loop.call_at(when, self._ring, context=Context())

    def _ring(self) -> None:
        now, self.rings_at = max(self._loop.time(), self.rings_at), math.inf
        for deadline in [each for each in self.running if each.when <= now]:
            self.running.pop(deadline).cancel()
        if self.running:
            self.ring_at(min(each.when for each in self.running))


_watch_of = lru_cache(16)(_Watch)
