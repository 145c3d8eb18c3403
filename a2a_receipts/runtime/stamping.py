"""Stamps on a schedule, apart from all traffic: no call waits for it, and none fails because of it."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import closing
from typing import Concatenate, ParamSpec, Protocol, TypeVar
from weakref import WeakKeyDictionary

from ..base import telemetry
from ..base.errors import cause_of
from ..base.limits import Limits
from ..format.canonical import canonical
from ..ledger import rounds
from ..ledger.checkpoint import sign_checkpoint
from ..ledger.database import Database
from ..ledger.protocol import Head
from ..ledger.sql import SqlLedger
from ..ledger.stamps import Keys, keys_of
from ..signing.identity import Identity
from .authority import Authority

P = ParamSpec("P")
T = TypeVar("T")

_SHORTEST_PAUSE = 0.05
_LONGEST_STATEMENT = 60.0


class Stampable(Protocol):
    async def oldest(self) -> float | None:
        """When the oldest receipt without a timestamp was stored."""

    async def take_turn(self, seconds: float) -> bool:
        """False if another process has had a round within that time."""

    async def stamp(self, authority: Authority) -> int:
        """Gives how many receipts or files got a timestamp."""


def own_keys(identity: Identity) -> Keys:
    return keys_of(identity.did, identity.document, history.published() if (history := identity.history) else None)


class LedgerStamps:
    """Works on connections of its own, so that the ledger's thread is free for receipts that callers wait for."""

    def __init__(self, ledger: SqlLedger, identity: Identity | None = None, subject_card: str = "") -> None:
        self._ledger, self._identity, self._subject_card = ledger, identity, subject_card

    async def oldest(self) -> float | None:
        if self._identity:
            await self._run(rounds.publish, own_keys(self._identity))
        return await self._run(rounds.oldest_unstamped)

    async def take_turn(self, seconds: float) -> bool:
        return await self._run(rounds.take_turn, seconds)

    async def stamp(self, authority: Authority) -> int:
        count, own = 0, own_keys(self._identity) if self._identity else None
        while due := await self._run(rounds.due, self._ledger.log_id, own):
            checkpoint = await self._checkpoint(due.head) if due.issued else None
            token = await authority.stamp((await asyncio.to_thread(due.tree, checkpoint)).root)
            await self._run(rounds.record, due, checkpoint, token)
            count += due.issued + len(due.received)
            if due.is_all:
                break
        return count

    async def _checkpoint(self, head: Head) -> bytes | None:
        """A key that cannot sign may be about to be revoked, so that is no time to hold a timestamp back."""
        if self._identity is None:
            return None
        try:
            async with asyncio.timeout(Limits.signing_seconds):
                return canonical(await sign_checkpoint(self._identity, self._subject_card, head))
        except Exception as error:
            telemetry.event(logging.ERROR, "checkpoint_unsigned", cause=cause_of(error))
            return None

    async def _run(self, work: Callable[Concatenate[Database, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        def connected() -> T:
            with closing(self._ledger.connect()) as database:
                database.allow_silence(_LONGEST_STATEMENT)
                return work(database, *args, **kwargs)

        return await asyncio.to_thread(connected)


class Schedule:
    """One that `rests` ends whenever all is stamped, and must be started again for each new receipt."""

    def __init__(self, store: Stampable, authority: Authority, limits: Limits, *, rests: bool = False) -> None:
        self._store, self._authority, self._rests = store, authority, rests
        self._seconds = max(limits.stamp_seconds, _SHORTEST_PAUSE)
        self._task: asyncio.Task[None] | None = None
        self._has_news = False

    def start(self) -> None:
        self._has_news = True
        if self._task is None or self._task.done() or not self._task.get_loop().is_running():
            self.stop()
            self._task = asyncio.get_running_loop().create_task(
                self._keep_stamping(), context=telemetry.fresh_context()
            )
            self._task.add_done_callback(self._leave_gauge)

    def stop(self) -> None:
        """Any thread may call it."""
        task, self._task = self._task, None
        if task and not task.get_loop().is_closed():
            task.get_loop().call_soon_threadsafe(task.cancel)

    def _leave_gauge(self, _: object) -> None:
        """Whoever takes over this store reports on it."""
        _oldest.pop(self, None)
        _show_age()

    async def _keep_stamping(self) -> None:
        while True:
            self._has_news = False
            try:
                if await self._look() and await self._store.take_turn(self._seconds):
                    if await self._store.stamp(self._authority):
                        telemetry.count("stamp_rounds", outcome="stamped")
                    await self._look()
            except Exception as error:
                self._has_news = True
                telemetry.count("stamp_rounds", outcome="failed")
                telemetry.event(logging.ERROR, "not_stamped", cause=cause_of(error))
                _show_age()
            await asyncio.sleep(self._seconds)
            if self._rests and not self._has_news and _oldest.get(self) is None:
                return

    async def _look(self) -> bool:
        _oldest[self] = await self._store.oldest()
        _show_age()
        return _oldest[self] is not None


_oldest: WeakKeyDictionary[Schedule, float | None] = WeakKeyDictionary()


def _show_age() -> None:
    ages = (round(time.time() - since, 3) for since in list(_oldest.values()) if since is not None)
    telemetry.gauges["oldest_unstamped_seconds"] = max([0, *ages])
