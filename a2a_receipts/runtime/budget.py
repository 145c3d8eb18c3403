"""One bound on the memory that the bodies in flight take in a server process.

A request never waits for room, since its caller can try again. A reply waits, since the agent has done the work.
These rules keep replies from waiting for each other in a circle:

1. A body has a share of the pool `held` for the bytes that have really come. One reply at a time may go past that
   pool's end, so neither open requests nor half-read replies can stop all progress.
2. Once whole, a body takes its share of the pool `reading` all at once, and then waits for no more of either pool.
3. A body that is being read may need the whole task fetched, so fetched tasks have two pools of their own.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Self

from ..base import memory
from ..base.errors import Malformed
from ..base.limits import KIB, MIB, Limits
from ..base.threads import to_its_end
from ..wire.cost import PER_ASCII_BYTE, measure

# A plain body this small is not counted, since its connection takes more memory.
FREE_BYTES = 4 * KIB
CHUNK_OVERHEAD = 64  # of a bytes object in a list, which counts where a body comes a few bytes at a time
_DEPOSIT_BYTES = 16 * MIB
# A reply that waits has filled its connection's buffers. So only one may wait for each of these in the budget.
_BYTES_PER_WAITER = 2 * MIB
_waiters: set["Share"] = set()  # in any pool


class Busy(Exception):
    """There is no room for the request now."""


class Pool:
    def __init__(self, size: int) -> None:
        self.size = size
        self.largest = size - size // 16
        self.used = 0
        self.waiting: dict[Share, tuple[int, Callable[[], object]]] = {}  # in order: what each wants, and its bell
        self.overdrawn = False

    def has_room(self, share: "Share", size: int) -> bool:
        """Each share leaves room for smaller ones, and only a small one goes ahead of the first that waits."""
        spare = min(size, self.size - self.largest)
        if size > self.size // 64 and (first := next(iter(self.waiting), share)) is not share:
            spare += self.waiting[first][0]
        return self.used - share.size + size + spare <= self.size

    def wake(self) -> None:
        for _, bell in list(self.waiting.values()):
            with suppress(RuntimeError):  # its event loop has closed
                bell()


class Share:
    __slots__ = ("overdraws", "pool", "size")

    def __init__(self, pool: Pool) -> None:
        self.pool, self.size, self.overdraws = pool, 0, False

    def take(self, size: int) -> bool:
        """Grows to `size` if there is room now."""
        if size > self.size:
            if not self.overdraws:
                if not self.pool.has_room(self, size):
                    return False
                self.pool.used += size - self.size
            self.size = size
        return True

    async def wait_for(self, size: int, seconds: float, *, may_overdraw: bool = False) -> None:
        """Grows to `size`, or raises Malformed."""
        if self.take(size):
            return
        pool, changed = self.pool, asyncio.Event()
        pool.waiting[self] = size - self.size, partial(asyncio.get_running_loop().call_soon_threadsafe, changed.set)
        _waiters.add(self)
        try:
            async with asyncio.timeout(seconds):
                while not self.take(size):
                    if may_overdraw and not pool.overdrawn and next(iter(pool.waiting)) is self:
                        pool.overdrawn = self.overdraws = True
                        pool.used -= self.size
                    else:
                        await changed.wait()
                        changed.clear()
        except TimeoutError:
            raise Malformed(f"for {seconds:g} seconds there was no room for it within in_flight_bytes") from None
        finally:
            del pool.waiting[self]
            _waiters.remove(self)
            pool.wake()

    def shrink(self, size: int = 0) -> None:
        if size >= self.size:
            return
        pool = self.pool
        if self.overdraws:
            pool.overdrawn = self.overdraws = False
            pool.used += self.size
        freed, self.size = self.size - size, size
        pool.used -= freed
        pool.wake()
        memory.note_freed(freed)

    def __del__(self) -> None:
        """A host may drop a response without ever finishing it."""
        self.shrink()


@cache  # interceptors with the same limit share them
def pools(budget: int, for_fetches: bool) -> tuple[Pool, Pool]:
    """`held` and `reading`. The eighth that they leave is for the reply that overdraws."""
    size = budget // 3 if for_fetches else budget * 2 // 3
    return Pool(size // 4), Pool(size * 5 // 8)


def is_crowded(limits: Limits) -> bool:
    """Whether so many replies wait that no further one should be asked for, however small its request."""
    return bool(_waiters) and len(_waiters) * _BYTES_PER_WAITER > _budget(limits)


def _budget(limits: Limits) -> int:
    return limits.in_flight_bytes or memory.default_budget()


class Room:
    """What one body has of the budget. Reading it takes `weight` times as much as reading a whole reply does."""

    def __init__(self, limits: Limits, most_bytes: int, *, weight: int = 1, for_fetches: bool = False) -> None:
        self.held, self.reading = map(Share, pools(_budget(limits), for_fetches))
        self.most_bytes = min(most_bytes, max(self.reading.pool.largest // (weight * PER_ASCII_BYTE), FREE_BYTES))
        self._weight, self._limits = weight, limits

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        self.held.shrink()
        self.reading.shrink()

    def keep_only(self, size: int) -> None:
        """For bytes on their way out. A slow caller should not keep other bodies from being read."""
        self.held.shrink()
        self.reading.shrink(0 if self.held.take(size) else size)

    async def measure(
        self, chunks: list[bytes], coding: str | None = None, *, may_refuse: bool = False
    ) -> tuple[int, int]:
        """The size after inflating, and what reading takes. Raises Malformed if the body cannot be inflated."""
        inline = min(self._limits.inline_bytes, self.most_bytes)
        if (size := sum(map(len, chunks))) <= inline:
            size, cost = measure(chunks, coding, inline)
        if size > inline:
            # Inflating takes time, so only as many requests may wait for a thread as can pay a deposit.
            if coding and may_refuse and not self.reading.take(min(self.reading.pool.size // 8, _DEPOSIT_BYTES)):
                raise Busy
            size, cost = await to_its_end(measure, chunks, coding, self.most_bytes)
            self.reading.shrink()
        return size, 0 if size <= FREE_BYTES else cost * self._weight

    def excess(self, size: int, cost: int = 0) -> str | None:
        """Why such a body can never be read, if so."""
        if size > self.most_bytes:
            return f"is larger than {self.most_bytes} bytes"
        return "takes more memory to read than in_flight_bytes allows" if cost > self.reading.pool.largest else None

    async def wait_to_hold(self, size: int, overhead: int = 0) -> None:
        """For a reply of which `size` bytes have come. Raises Malformed."""
        if excess := self.excess(size):
            raise Malformed(f"the reply {excess}")
        if size > FREE_BYTES:
            await self.held.wait_for(size + overhead, self._limits.room_seconds, may_overdraw=True)

    async def wait_to_read(self, chunks: list[bytes], coding: str | None = None) -> None:
        """For a whole reply or event. Raises Malformed."""
        size, cost = await self.measure(chunks, coding)
        if excess := self.excess(size, cost):
            raise Malformed(f"the reply {excess}")
        await self.reading.wait_for(cost, self._limits.room_seconds)
        self.held.shrink()


# Set while a server fetches a task from its agent. The task stays in that room until it has been signed.
fetch_room: ContextVar[Room | None] = ContextVar("a2a_receipts.fetch_room", default=None)
