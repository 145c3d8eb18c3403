"""Takes a client's exchanges to its folder or ledger. Nothing here raises into a call."""

import asyncio
import logging
import os
from contextvars import Context
from functools import cache, partial
from pathlib import Path

from ..base import telemetry
from ..base.errors import ConfigError, cause_of
from ..base.limits import KIB, Limits
from ..ledger.database import Location, resolve_location
from ..ledger.sql import SqlLedger
from ..runtime.authority import Authority
from ..runtime.stamping import Schedule
from . import kept
from .exchange import Request
from .folder import Folder
from .kept import ANSWER, WAITING, Exchange, Kept, Place, Store
from .kept_in_ledger import InLedger

_LEDGER_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_AT_ONCE = 4  # so that a disk which hangs cannot take all of the loop's threads
_OVERHEAD = 4 * KIB


def keeper_for(keep: Location, tsa: str | None, limits: Limits) -> "Keeper":
    if not isinstance(keep, str | os.PathLike) or not os.fspath(keep):
        raise ConfigError('keep names a folder, such as "evidence", or a ledger, such as "receipts.db"')
    return _shared(resolve_location(keep), tsa, limits)


@cache  # a program may make a client for each call, and they all need one connection and one schedule
def _shared(location: str, tsa: str | None, limits: Limits) -> "Keeper":
    authority = None if tsa is None else Authority(tsa)
    if "://" in location or location.endswith(_LEDGER_SUFFIXES) or Path(location).is_file():
        return Keeper(InLedger(SqlLedger(location, limits), limits), authority, limits)
    (folder := Folder(Path(location))).make()
    return Keeper(folder, authority, limits)


def report_not_kept(cause: str, task_id: str = "") -> None:
    telemetry.count("exchanges", outcome="not_kept")
    telemetry.event(logging.ERROR, "exchange_not_kept", task_id=task_id[:200], cause=cause)


class Drafts:
    """What one call has stored before its end, by name, and the task that stores its latest."""

    def __init__(self) -> None:
        self.kinds: dict[bytes, str] = {}
        self.storing: asyncio.Task[None] | None = None


class Keeper:
    def __init__(self, store: Store, authority: Authority | None, limits: Limits) -> None:
        self._store, self._limits = store, limits
        self._schedule = Schedule(store.stamps, authority, limits, rests=True) if authority else None
        self._room = limits.kept_bytes
        self._storing: set[asyncio.Task[None]] = set()
        self._overdue: set[asyncio.Task[None]] = set()
        self._turns: tuple[object, asyncio.Semaphore] = None, asyncio.Semaphore()

    def wake(self) -> None:
        """Also for what an earlier process left without a timestamp."""
        if self._schedule:
            self._schedule.start()

    def take(self, size: int) -> bool:
        if fits := size <= self._room:
            self._room -= size
        return fits

    def release(self, size: int) -> None:
        self._room += size

    async def keep(self, exchange: Exchange, pieces: list[bytes], drafts: Drafts, *, waits: bool) -> None:
        """`pieces` are the reply's body. This waits until all is stored, unless the store is slow."""
        fetched = exchange.reply and exchange.reply.fetched
        size = _OVERHEAD + sum(map(len, [exchange.request.body, fetched.body if fetched else b"", *pieces]))
        if not self.take(size):
            return report_not_kept("there was no room for it within kept_bytes", exchange.call.task_id)
        work = self._in_turn(exchange, pieces, drafts, drafts.storing)
        drafts.storing = task = asyncio.get_running_loop().create_task(work, context=Context())
        self._storing.add(task)
        task.add_done_callback(partial(self._done, size))
        if waits and not self._overdue:
            _, late = await asyncio.wait([task], timeout=self._limits.ledger_stall_seconds)
            self._overdue.update(late)
        return None

    def _done(self, size: int, task: asyncio.Task[None]) -> None:
        self.release(size)
        self._storing.discard(task)
        self._overdue.discard(task)

    async def _in_turn(
        self, exchange: Exchange, pieces: list[bytes], drafts: Drafts, earlier: asyncio.Task[None] | None
    ) -> None:
        if self._turns[0] is not (loop := asyncio.get_running_loop()):
            self._turns = loop, asyncio.Semaphore(_AT_ONCE)
        task_id, turns = exchange.call.task_id, self._turns[1]
        try:
            if earlier:
                await asyncio.wait([earlier])
            async with turns:
                exchange, place, kind, name = await asyncio.to_thread(kept.filed, exchange, pieces)
                task_id = place.task_id
                await self._put(exchange, place, kind, name, drafts)
        except asyncio.CancelledError:
            report_not_kept("the event loop ended before it was known to be stored", task_id)
            raise
        except Exception as error:
            report_not_kept(getattr(error, "strerror", None) or cause_of(error), task_id)

    async def _put(self, exchange: Exchange, place: Place, kind: str, name: bytes, drafts: Drafts) -> None:
        if exchange.verdict is not None and await self._store.has(place, name):
            return
        message = None if exchange.call.sends else await self._message(exchange, place)
        evidence = await asyncio.to_thread(kept.as_evidence, exchange, place, message)
        # A refusal takes the place of nothing that was accepted, nor of a message whose answer may yet be read.
        replacing = [name, *(each for each, was in drafts.kinds.items() if kind == ANSWER or was == WAITING)]
        if message and kind == ANSWER:
            replacing.append(await asyncio.to_thread(kept.waiting_name, place, message))
        receipt = exchange.verdict.receipt if exchange.verdict else None
        made = Kept(place, kind, name, receipt["content_id"] if receipt else "", evidence, exchange.checked)
        await self._store.put(made, replacing)
        drafts.kinds[name] = kind
        if kind != WAITING:
            telemetry.count("exchanges", outcome="kept")
        self.wake()

    async def _message(self, exchange: Exchange, place: Place) -> Request | None:
        """The latest that this task was sent. It is read from the store, so a restart does not lose it."""
        assert exchange.verdict is not None
        for skipping in range(self._limits.claims_per_type):
            if (found := await self._store.newest(place, skipping)) is None:
                break
            if message := await asyncio.to_thread(kept.message_in, found, exchange.verdict):
                return message
        return None
