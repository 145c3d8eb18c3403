"""Fetched DID documents, kept briefly and fetched sparingly.

A DID is *known* once its document has been used a second time, or when the operator named it. Known DIDs and
strangers have separate halves of the cache and separate fetch slots, so a flood of made-up DIDs competes only
with itself. A DID has at most one entry, and that is from its newest fetch.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from ..base import telemetry
from ..base.errors import Unresolvable
from ..base.limits import Limits
from ..base.lru import Lru
from .resolver import Resolution, Withdrawn


@dataclass(slots=True)
class _Entry:
    resolution: Resolution
    fetched: float  # these times are monotonic
    used: float
    refetched: float = -math.inf
    refetch_failure: str | None = None

    def is_younger(self, seconds: float) -> bool:
        # The monotonic clock stands still while a machine sleeps, and the wall clock can be set back.
        by_the_wall = time.time() - (self.resolution.fetched_at or math.inf)
        return by_the_wall < seconds and time.monotonic() - self.fetched < seconds


class _Lane:
    def __init__(self, limits: Limits) -> None:
        self.slots = asyncio.Semaphore(limits.concurrent_fetches)
        self.fetching = 0


class _Fetches:
    """What is under way on one event loop. One verifier may serve several asyncio.run calls in turn."""

    def __init__(self, limits: Limits) -> None:
        self.loop = asyncio.get_running_loop()
        self.known, self.strangers = _Lane(limits), _Lane(limits)
        self.tasks: dict[str, asyncio.Task[Resolution | str]] = {}


class DocumentCache:
    def __init__(self, fetch: Callable[[str], Awaitable[Resolution]], limits: Limits) -> None:
        self._fetch = fetch
        self._limits = limits
        half = max(1, limits.cached_documents // 2), limits.cached_document_bytes / 2
        self._known: Lru[str, _Entry] = Lru(*half)
        self._strangers: Lru[str, _Entry] = Lru(*half)
        self._failures: Lru[str, tuple[float, str]] = Lru(*half)
        self._under_way: _Fetches | None = None

    async def get(self, did: str, has_key: Callable[[Resolution], bool], *, named: bool = False) -> Resolution:
        """A document no older than the limit. A cached one without the wanted key is fetched again, rate-limited."""
        if entry := self._known.get(did) or self._promote(did):
            entry.used = time.monotonic()
        fresh = entry if entry and entry.is_younger(self._limits.document_seconds) else None
        if fresh and has_key(fresh.resolution):
            telemetry.count("did_cache", outcome="hit")
            return fresh.resolution
        known = named or self._known.get(did) is not None
        if fresh:
            return await self._refetch(did, fresh, known)
        try:
            if (failure := self._failures.get(did)) and time.monotonic() < failure[0]:
                telemetry.count("did_cache", outcome="remembered_failure")
                raise Unresolvable(failure[1])
            telemetry.count("did_cache", outcome="miss")
            return await self._join_fetch(did, known)
        except Unresolvable:
            entry = self._entry(did)  # not the one from before the fetch, which may have withdrawn it
            allowed = self._limits.document_seconds + self._limits.stale_document_seconds
            if entry and entry.is_younger(allowed) and has_key(entry.resolution):
                telemetry.count("did_cache", outcome="stale")
                return replace(entry.resolution, source=f"{entry.resolution.source} (stale)")
            raise

    def _entry(self, did: str) -> _Entry | None:
        return self._known.get(did) or self._strangers.get(did)

    def _promote(self, did: str) -> _Entry | None:
        if (entry := self._strangers.get(did)) and self._make_room(entry):
            self._strangers.pop(did)
            self._known.put(did, entry, entry.resolution.size)
        return entry

    def _make_room(self, entry: _Entry) -> bool:
        """Only an idle DID gives up its place among the known, or a flood could push in by naming each DID twice."""
        while not self._known.has_room(entry.resolution.size):
            oldest = self._known.oldest()
            if oldest is None or time.monotonic() - oldest[1].used < self._limits.document_seconds:
                return False
            self._known.pop(oldest[0])
        return True

    async def _refetch(self, did: str, entry: _Entry, known: bool) -> Resolution:
        if did not in self._fetches().tasks:
            if time.monotonic() - entry.refetched < self._limits.refetch_seconds:
                telemetry.count("did_cache", outcome="refetch_limited")
                if entry.refetch_failure:
                    raise Unresolvable(entry.refetch_failure)
                return entry.resolution
            # The key may be newer than our copy, so until a fetch replaces this entry its absence proves nothing.
            entry.refetched, entry.refetch_failure = time.monotonic(), "the last attempt to fetch it again failed"
        telemetry.count("did_cache", outcome="refetch")
        try:
            return await self._join_fetch(did, known)
        except Unresolvable as error:
            entry.refetch_failure = str(error)
            raise

    def _fetches(self) -> _Fetches:
        if self._under_way is None or self._under_way.loop is not asyncio.get_running_loop():
            self._under_way = _Fetches(self._limits)
        return self._under_way

    async def _join_fetch(self, did: str, known: bool) -> Resolution:
        fetches = self._fetches()
        if did not in fetches.tasks:
            lane = fetches.known if known else fetches.strangers
            if lane.fetching >= self._limits.concurrent_fetches + self._limits.waiting_fetches:
                telemetry.count("did_fetches", outcome="busy")
                raise Unresolvable("too many DID documents are being fetched at once")
            lane.fetching += 1
            fetches.tasks[did] = fetches.loop.create_task(self._fetch_and_keep(did, fetches, lane))
        # Shielded, so that one caller giving up does not cancel the fetch for the others.
        answer = await asyncio.shield(fetches.tasks[did])
        if isinstance(answer, str):
            raise Unresolvable(answer)
        return answer

    async def _fetch_and_keep(self, did: str, fetches: _Fetches, lane: _Lane) -> Resolution | str:
        started = time.monotonic()
        try:
            with telemetry.span("resolve", did=did):
                async with asyncio.timeout(self._limits.fetch_seconds), lane.slots:
                    resolution = await self._fetch(did)
        except (Unresolvable, TimeoutError) as error:
            cause = str(error) or f"no whole answer came within {self._limits.fetch_seconds:g} seconds"
            self._failures.put(did, (time.monotonic() + self._limits.failure_seconds, cause), len(did) + len(cause))
            if isinstance(error, Withdrawn):
                self._known.pop(did)
                self._strangers.pop(did)
            telemetry.count("did_fetches", outcome="failed")
            return cause
        finally:
            lane.fetching -= 1
            del fetches.tasks[did]
        telemetry.count("did_fetches", outcome="fetched")
        earlier = self._entry(did)
        if earlier and earlier.fetched > started:  # a later fetch, on another event loop, finished first
            return earlier.resolution
        if fetches is not self._under_way:  # such a fetch may also have been evicted since, so this one is not kept
            self._known.pop(did)
            self._strangers.pop(did)
            return resolution
        entry = _Entry(resolution, started, time.monotonic(), earlier.refetched if earlier else -math.inf)
        self._strangers.pop(did)
        known = self._known.pop(did) is not None or lane is fetches.known
        (self._known if known and self._make_room(entry) else self._strangers).put(did, entry, resolution.size)
        self._failures.pop(did)
        return resolution
