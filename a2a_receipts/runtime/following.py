"""Follows each task that began here until it has a receipt, whether or not a caller reads its end.

The ledger holds a record of each, with a lease that we renew. Callers' credentials are only here, in memory. When a
lease ends, any process with the same issuer takes the task over, and asks for it with the operator's credential.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..base import telemetry
from ..base.errors import LedgerUnavailable, ReceiptsError, cause_of
from ..base.limits import KIB, Limits
from ..base.lru import Lru
from ..core.following import RUNNING, Unsigned
from ..core.server import ServerCall
from ..ledger import begun
from ..ledger.protocol import Begun, Note, TaskKey
from ..ledger.sql import SqlLedger
from ..wire.events import Event
from .asking_again import OwnAsking, Way
from .fetching import FetchTask

Look = Callable[[Unsigned, FetchTask], Awaitable[str | None]]
AfterSigning = Callable[[TaskKey, FetchTask], Awaitable[None]]

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 600.0  # between two looks; otherwise it is a third of the task's age
_OPEN_PAUSE = 5.0  # while the sender's own call is open, and will probably see the end
_OPEN_TRUSTED_SECONDS = 60.0  # after that we look anyway, since a caller who stops reading holds the end back
_LEASE_SLACK = 4
_SWEEP_SECONDS = 1.0
_LOOKS_AT_ONCE = 16


@dataclass(slots=True, eq=False)
class _Followed:
    record: Begun
    unsigned: Unsigned
    way: Way | None = None  # None if it was taken over
    is_open: bool = False
    timer: asyncio.TimerHandle | None = None


class Follower:
    def __init__(self, issuer: str, ledger: SqlLedger, look: Look, own: OwnAsking, limits: Limits) -> None:
        self._issuer = issuer
        self._ledger = ledger
        self._look = look
        self._own = own
        self.after_signing: AfterSigning | None = None
        self._limits = limits
        self._followed: Lru[TaskKey, _Followed] = Lru(limits.followed_bytes, limits.followed_bytes)
        self._stalled: set[_Followed] = set()  # until the ledger is back
        self._tally = begun.Tally(0, 0)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._working: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self._slots, self._working = loop, asyncio.Semaphore(_LOOKS_AT_ONCE), set()
            self._spawn(self._keep_sweeping)
            for each in self._followed.values():
                self._look_after(each, 0)

    def stop(self) -> None:
        """Ends every lease, so that another process can go on at once. Any thread may call it."""
        loop, self._loop = self._loop, None
        for each in self._followed.take_all():
            self._ledger.note_later(Note(each.record.task, [], each.record._replace(due=0)))
        self._stalled.clear()
        for task in list(self._working) if loop and not loop.is_closed() else ():
            task.get_loop().call_soon_threadsafe(task.cancel)

    def begin(self, task: TaskKey, way: Way) -> Begun:
        """The agent has answered a message with this task. Gives the record to store with its claims."""
        return self._follow(Unsigned(task, []), way, is_open=True).record

    def leave(self, state: ServerCall, way: Way, unanswered: TaskKey | None = None) -> None:
        """The sender's call has closed. A task is `unanswered` if `after_signing` is due for it, signed or not."""
        known = state.claims.task and self._followed.peek(state.claims.task)
        if (unsigned := state.left_unsigned() or (unanswered and Unsigned(unanswered, []))) is None:
            return self._forget(known) if known else None
        followed = self._follow(unsigned, way, is_open=False)
        if known and known.way is way and unsigned.cause == RUNNING:
            followed.record = known.record
        else:
            self._ledger.note_later(Note(unsigned.task, unsigned.claims, followed.record))

    def _follow(self, unsigned: Unsigned, way: Way, *, is_open: bool) -> _Followed:
        self.start()
        now, pause = int(time.time()), _OPEN_PAUSE if is_open and way.call.streams else _SHORTEST_PAUSE
        due = now + int(pause) + _LEASE_SLACK
        route = way.call.dialect.name, way.path
        record = Begun(unsigned.task, due, now, *route, way.had_credential, unsigned.cause)
        # The receipts that its claims cite are on their way to the ledger, and need not be held twice.
        unsigned = unsigned._replace(claims=list(map(dict, unsigned.claims)))
        followed = _Followed(record, unsigned, way, is_open)
        self._add(followed, way.size + 3 * KIB * len(unsigned.claims) // 4, pause)
        return followed

    def _add(self, followed: _Followed, size: int, pause: float) -> None:
        if earlier := self._followed.get(followed.record.task):
            self._forget(earlier)
        self._look_after(followed, pause)
        for oldest in self._followed.put(followed.record.task, followed, 3 * KIB + size):
            self._forget(oldest)
            cause = "more tasks had no receipt than followed_bytes has room for"
            self._ledger.note_later(Note(oldest.record.task, [], oldest.record._replace(cause=cause)))

    def _forget(self, followed: _Followed) -> None:
        self._followed.pop(followed.record.task)
        self._stalled.discard(followed)
        if followed.timer:
            followed.timer.cancel()

    def _is_current(self, followed: _Followed) -> bool:
        return self._followed.peek(followed.record.task) is followed

    def _look_after(self, followed: _Followed, pause: float) -> None:
        assert self._loop
        followed.timer = self._loop.call_later(
            pause, self._spawn, self._visit, followed, context=telemetry.fresh_context()
        )

    def _spawn(self, work: Callable[..., Any], *arguments: Any) -> None:
        if self._loop is asyncio.get_running_loop():
            self._working.add(task := self._loop.create_task(work(*arguments), context=telemetry.fresh_context()))
            task.add_done_callback(self._working.discard)

    async def _visit(self, followed: _Followed) -> None:
        record, stalled = followed.record, False
        age, cause = time.time() - record.asked_at, record.cause
        try:
            async with self._slots:
                if self._is_current(followed) and not (followed.is_open and age < _OPEN_TRUSTED_SECONDS):
                    cause = await self._look(followed.unsigned, partial(self._fetch, followed)) or ""
                    if not cause and self.after_signing and not record.task.reply:
                        await self.after_signing(record.task, partial(self._fetch_as_sent, followed))
        except Exception as error:
            cause, stalled = cause_of(error), isinstance(error, LedgerUnavailable)
        if not self._is_current(followed):
            return
        if not cause:
            self._forget(followed)
            if followed.way is None:  # an older release may have signed it, and left the record
                self._ledger.note_later(Note(record.task, [], record))
        elif stalled:
            self._stalled.add(followed)
            self._renew(followed, cause, 0)
        elif age > self._limits.unfinished_task_seconds:
            self._forget(followed)
            self._renew(followed, cause, begun.NEVER)
            telemetry.event(logging.ERROR, "task_given_up", task_id=record.task.task_id, cause=cause)
        else:
            pause = min(max(age / 3, _OPEN_PAUSE if followed.is_open else _SHORTEST_PAUSE), _LONGEST_PAUSE)
            self._look_after(followed, pause)
            if cause != record.cause or record.due < time.time() + pause + _LEASE_SLACK / 2:
                self._renew(followed, cause, pause)

    def _renew(self, followed: _Followed, cause: str, seconds: float) -> None:
        due = min(int(time.time() + seconds) + _LEASE_SLACK, begun.NEVER)
        followed.record = followed.record._replace(due=due, cause=cause)
        self._ledger.note_later(Note(followed.record.task, [], followed.record))

    async def _fetch(self, followed: _Followed, task_id: str) -> Event:
        """With the caller's credential while that works, and else with the operator's."""
        how = " with follow_headers" if self._own.has_credential else ""
        try:
            async with asyncio.timeout(self._limits.signing_seconds):
                if followed.way and followed.way.fetch and not followed.record.task.reply:
                    try:
                        return await followed.way.fetch(task_id)
                    except Exception:
                        if not self._own.has_credential:
                            raise
                return await self._own.fetch(followed.record)
        except Exception as error:
            if (cause := f"the task could not be fetched{how}: {cause_of(error)}") != followed.record.cause:
                telemetry.event(logging.WARNING, "task_not_fetched", task_id=task_id[:200], cause=cause)
            raise ReceiptsError(cause) from None

    async def _fetch_as_sent(self, followed: _Followed, task_id: str) -> Event:
        """In the version of A2A that its message was sent in, if the agent can be asked. A hook gives only one."""
        task, way = await self._fetch(followed, task_id), followed.way
        if way and way.ask and task.dialect.states is not way.call.dialect.states:
            with suppress(Exception):
                async with asyncio.timeout(self._limits.signing_seconds):
                    return await way.ask(task_id)
        return task

    async def _keep_sweeping(self) -> None:
        while True:
            with suppress(LedgerUnavailable):
                await self._sweep()
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _sweep(self) -> None:
        ledger, issuer, now = self._ledger, self._issuer, int(time.time())
        try:
            self._tally = await ledger.run(begun.tally, writes=False)
        finally:  # during an outage, the ledger does not hear of new tasks
            unsigned = max(self._tally.unsigned, len(self._followed))
            telemetry.set_gauges(unsigned_tasks=unsigned, given_up_tasks=self._tally.given_up)
        if self._stalled and await ledger.is_up():
            while self._stalled:
                self._look_after(self._stalled.pop(), 0)
        # Half the room is left to new tasks, whose credentials would be lost if they were pushed out.
        if not (self._own.can_ask and self._followed.has_room(self._limits.followed_bytes // 2)):
            return
        if await ledger.run(partial(begun.unattended, issuer=issuer, now=now), writes=False):
            for record in await ledger.run(partial(begun.take_over, issuer=issuer, now=now, until=now + _LEASE_SLACK)):
                if self._loop and self._followed.peek(record.task) is None:
                    self._add(_Followed(record, Unsigned(record.task, [])), len(record.path), 0)
