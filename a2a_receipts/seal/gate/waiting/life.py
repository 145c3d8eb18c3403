"""A waiting task's life. Every change of stage is here or in agent.py, and holds only if no other came first.

    waiting ──approved──▶ sending ──▶ sent ──▶ ended
       ▲                     │
       └─ a control is down ─┘        Each stage can also lead straight to the end.

Only the process that made the change to `sending` takes the action to the gate. So racing polls run it once, and a task
that was cancelled while waiting never runs.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ....base import telemetry
from ....base.encoding import printable
from ....base.errors import cause_of
from ....base.limits import Limits
from ....wire.calls import CANCEL, GET
from ...format.seal import Blocked
from ..desk_client import DeskClient, DeskUnreachable
from ..refusals import MAY_PASS_LATER
from ..requests import Asker
from .agent import AgentCalls
from .store import ENDED, SENDING, SENT, WAITING, Key, Record, Store

SILENT_SECONDS = 30.0  # after which whoever was sending an action counts as dead
RETRY_SECONDS = 10.0

_PATIENCE_SECONDS = 1.0  # of a poll, for the step that it has set off
_DESK_CALLS_AT_ONCE = 16
_COLLECTED_BYTES = 2 * Limits.seals_per_action * Limits.seal_bytes
_ENDED_AT_THE_DESK = {"refused": "REFUSED_BY_PERSON", "revoked": "REVOKED", "expired": "APPROVAL_EXPIRED"}


def in_background(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    return asyncio.create_task(work, context=telemetry.fresh_context())


class Life:
    """The methods raise Blocked if the ledger is unavailable, and give None if this caller has no such task."""

    def __init__(self, store: Store, desk: DeskClient, agent: AgentCalls, limits: Limits) -> None:
        self._store = store
        self._desk = desk
        self._agent = agent
        self._limits = limits
        self._steps: dict[str, asyncio.Task[None]] = {}  # at most one for each task
        self._desk_slots = asyncio.Semaphore(_DESK_CALLS_AT_ONCE)
        self._is_closing = False

    async def advance(self, key: Key, record: Record, asker: Asker) -> Record | None:
        """The step goes on if it takes long, or if the caller hangs up."""
        if record.stage == ENDED:
            return record
        if (step := self._steps.get(key.name)) is None:
            step = self._steps[key.name] = in_background(self._step(key, record, asker))
            step.add_done_callback(lambda _: self._steps.pop(key.name))
        await asyncio.wait([step], timeout=_PATIENCE_SECONDS)
        return await self._store.load(key)

    async def cancel(self, key: Key, record: Record, asker: Asker) -> Record | None:
        """Gives the task as it then stands, which is not cancelled if that came too late."""
        if record.stage == WAITING and await self._store.swap(key, record, record.ended("CANCELED")):
            await self.withdraw(record)
        elif record.stage == SENT and (after := await self._agent.about_task(record, asker, CANCEL)):
            await self._store.swap(key, record, after)
        return await self._store.load(key)

    async def withdraw(self, record: Record) -> None:
        """It only spares a person a needless decision, so it may fail."""
        with suppress(DeskUnreachable, TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._desk.call("DELETE", record.collect_path)

    async def aclose(self) -> None:
        """An action that is on its way gets a moment to be answered. No other sets out, as it could be cut off."""
        self._is_closing = True
        if steps := list(self._steps.values()):
            await asyncio.wait(steps, timeout=self._limits.fetch_seconds)
            for step in steps:
                step.cancel()
            await asyncio.wait(steps)

    async def _step(self, key: Key, record: Record, asker: Asker) -> None:
        try:
            after = None
            if record.stage == WAITING and time.time() >= record.retry_at:
                after = await self._ask_desk(key, record, asker)
            elif record.stage == SENT:
                after = await self._agent.about_task(record, asker, GET)
            if after in (None, record) and time.time() > record.deadline:
                after = _overdue(record)
            if after and after is not record:
                await self._store.swap(key, record, after)
        except Exception as error:
            telemetry.event(logging.ERROR, "waiting_task_stalled", cause=cause_of(error))

    async def _ask_desk(self, key: Key, record: Record, asker: Asker) -> Record | None:
        try:
            async with self._desk_slots:
                status, reply = await self._desk.call("GET", record.collect_path, most_bytes=_COLLECTED_BYTES)
        except DeskUnreachable:
            return None
        if status == 200 and reply.get("state") == "approved":
            await self._send(key, record, asker, reply.get("seals"))
        elif code := _ENDED_AT_THE_DESK.get(str(reply.get("state"))):
            reason = reply.get("reason")
            given = f' The reason given is "{printable(reason, 1000)}".' if reason and isinstance(reason, str) else ""
            return record.ended(code, given)
        elif status == 404 and reply.get("code") == "NOT_FOUND":
            return record.ended("NO_LONGER_PARKED")
        return None

    async def _send(self, key: Key, waiting: Record, asker: Asker, seals: Any) -> None:
        sending = waiting.then(SENDING, deadline=time.time() + SILENT_SECONDS)
        if self._is_closing or not await self._store.swap(key, waiting, sending):
            return
        signs_of_life = in_background(self._keep_alive(key, sending))
        try:
            after = await self._agent.run(sending, asker, seals)
        except Blocked as blocked:
            if blocked.code in MAY_PASS_LATER:
                after = waiting.then(WAITING, retry_at=time.time() + RETRY_SECONDS)
            else:
                after = sending.ended(blocked.code, blocked.detail)
        finally:
            signs_of_life.cancel()
        while True:  # nobody else knows the answer, so it waits here for the ledger
            with suppress(Blocked):
                await self._store.swap(key, sending, after)
                return
            await asyncio.sleep(_PATIENCE_SECONDS)

    async def _keep_alive(self, key: Key, sending: Record) -> None:
        while True:
            await asyncio.sleep(SILENT_SECONDS / 4)
            with suppress(Blocked):
                await self._store.swap(key, sending, replace(sending, deadline=time.time() + SILENT_SECONDS))


def _overdue(record: Record) -> Record:
    if record.stage == WAITING:
        return record.ended("APPROVAL_EXPIRED")
    why = "the gate stopped while sending it" if record.stage == SENDING else "the agent's task has not ended"
    return record.ended("OUTCOME_UNKNOWN", why)
