"""Fetched DID documents, kept briefly and fetched sparingly.

A DID is *known* once its document has been used a second time, or when the operator named it. Known DIDs and
strangers have separate halves of the cache and separate fetch slots, so a flood of made-up DIDs competes only
with itself. A DID has at most one entry, and that is from its newest fetch.

A key may be newer than our copy of the document. So only a fetch that began after the key was first shown to us
can say that it is missing. Such refetches are rationed for each DID, and a check waits for the next one.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace

from ..base import telemetry
from ..base.errors import Unresolvable
from ..base.limits import Limits
from ..base.lru import Lru
from .resolver import Resolution, Withdrawn

_REFETCHES_AT_ONCE = 3
_LONGEST_WAIT_SECONDS = 5
_REMEMBERED_MISSING_KEYS = 4096
# Whoever checks many receipts in turn would otherwise wait anew for each made-up key.
_waited_in_vain_for: "ContextVar[_Entry | None]" = ContextVar("waited_in_vain_for", default=None)


@dataclass(slots=True)
class _Entry:
    resolution: Resolution
    number: int  # fetches are counted as they begin, since a coarse clock cannot put them in order
    fetched: float  # these times are monotonic
    used: float
    refetched: float = -math.inf
    rationed_until: float = -math.inf  # when all refetches so far will have been paid for, at refetch_seconds each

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
        self.tasks: dict[str, asyncio.Task[_Entry | str]] = {}


class DocumentCache:
    def __init__(self, fetch: Callable[[str], Awaitable[Resolution]], limits: Limits) -> None:
        self._fetch = fetch
        self._limits = limits
        half = max(1, limits.cached_documents // 2), limits.cached_document_bytes / 2
        self._known: Lru[str, _Entry] = Lru(*half)
        self._strangers: Lru[str, _Entry] = Lru(*half)
        self._failures: Lru[str, tuple[float, str]] = Lru(*half)
        self._missing_keys: Lru[int, bool] = Lru(_REMEMBERED_MISSING_KEYS, math.inf)
        self._begun = 0
        self._under_way: _Fetches | None = None

    async def get(
        self, did: str, has_key: Callable[[Resolution], bool], *, named: bool = False, key: bytes | None = None
    ) -> Resolution:
        """A document no older than the limit. `key` is the public key that `has_key` looks for, if that is known."""
        if entry := self._known.get(did) or self._promote(did):
            entry.used = time.monotonic()
        fresh = entry if entry and entry.is_younger(self._limits.document_seconds) else None
        if fresh and has_key(fresh.resolution):
            telemetry.count("did_cache", outcome="hit")
            return fresh.resolution
        known, asked = named or self._known.get(did) is not None, self._begun
        try:
            entry = fresh or await self._fetch_unless_failing(did, known)
        except Unresolvable:
            entry = self._entry(did)  # not the one from before the fetch, which may have withdrawn it
            allowed = self._limits.document_seconds + self._limits.stale_document_seconds
            if entry and entry.is_younger(allowed) and has_key(entry.resolution):
                telemetry.count("did_cache", outcome="stale")
                return replace(entry.resolution, source=f"{entry.resolution.source} (stale)")
            raise
        return (await self._look_for_key(did, entry, has_key, key, known, asked)).resolution

    async def _look_for_key(
        self, did: str, entry: _Entry, has_key: Callable[[Resolution], bool], key: bytes | None, known: bool, asked: int
    ) -> _Entry:
        """Until a copy has the key, or is from a later fetch than number `asked`."""
        # A stranger can guess the id of the next key, but not the key itself.
        mark, waited = hash((did, key)), False
        while not has_key(entry.resolution):
            if entry.number > asked:
                if key:
                    self._missing_keys.put(mark, True, 0)
                if waited:
                    _waited_in_vain_for.set(entry)
                break
            if did in self._fetches().tasks:
                entry = await self._join_fetch(did, known)
                continue
            failure, missing = self._remembered_failure(did), self._missing_keys.get(mark)
            if (delay := self._seconds_until_refetch(entry, urgent=not (failure or missing))) <= 0:
                entry = await self._refetch(did, entry, known)
                continue
            telemetry.count("did_cache", outcome="refetch_limited")
            if failure:
                raise Unresolvable(failure)
            if missing or delay > _LONGEST_WAIT_SECONDS or _waited_in_vain_for.get() is entry:
                break
            await asyncio.sleep(delay)
            entry, waited = self._entry(did) or await self._fetch_unless_failing(did, known), True
        return entry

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

    def _remembered_failure(self, did: str) -> str | None:
        failure = self._failures.get(did)
        return failure[1] if failure and time.monotonic() < failure[0] else None

    async def _fetch_unless_failing(self, did: str, known: bool) -> _Entry:
        if cause := self._remembered_failure(did):
            telemetry.count("did_cache", outcome="remembered_failure")
            raise Unresolvable(cause)
        telemetry.count("did_cache", outcome="miss")
        return await self._join_fetch(did, known)

    def _seconds_until_refetch(self, entry: _Entry, *, urgent: bool) -> float:
        interval = self._limits.refetch_seconds
        due = entry.rationed_until - (_REFETCHES_AT_ONCE - 1) * interval if urgent else entry.refetched + interval
        return due - time.monotonic()

    async def _refetch(self, did: str, entry: _Entry, known: bool) -> _Entry:
        telemetry.count("did_cache", outcome="refetch")
        entry.refetched = time.monotonic()
        entry.rationed_until = max(entry.rationed_until, entry.refetched) + self._limits.refetch_seconds
        return await self._join_fetch(did, known)

    def _fetches(self) -> _Fetches:
        if self._under_way is None or self._under_way.loop is not asyncio.get_running_loop():
            self._under_way = _Fetches(self._limits)
        return self._under_way

    async def _join_fetch(self, did: str, known: bool) -> _Entry:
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

    async def _fetch_and_keep(self, did: str, fetches: _Fetches, lane: _Lane) -> _Entry | str:
        started = time.monotonic()
        try:
            with telemetry.span("resolve", did=did):
                async with asyncio.timeout(self._limits.fetch_seconds), lane.slots:
                    number = self._begun = self._begun + 1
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
        if earlier and earlier.number > number:  # a later fetch, on another event loop, finished first
            return earlier
        entry = _Entry(resolution, number, started, time.monotonic())
        if earlier:
            entry.refetched, entry.rationed_until = earlier.refetched, earlier.rationed_until
        if fetches is not self._under_way:  # such a fetch may also have been evicted since, so this one is not kept
            self._known.pop(did)
            self._strangers.pop(did)
            return entry
        self._strangers.pop(did)
        known = self._known.pop(did) is not None or lane is fetches.known
        (self._known if known and self._make_room(entry) else self._strangers).put(did, entry, resolution.size)
        self._failures.pop(did)
        return entry
