"""Tells the desk of each use of its Seals, and of the outcome. No action waits for this."""

import asyncio
import json
import logging
import time
from contextlib import suppress
from functools import partial

from ...base import telemetry
from ...base.errors import LedgerUnavailable, cause_of
from ...ledger.sql import SqlLedger
from ..config import GateConfig
from .desk_client import DeskClient, DeskUnreachable, cause_of_status
from .outbox import Outbox, Report

RUNS_PATH = "/gate/runs"

# A desk of an earlier release has no such route, and a report that a desk finds unfit will stay so.
_NEVER_TAKEN = (400, 404, 405, 413, 422)
_LOOK_SECONDS, _RETRY_SECONDS, _PARTING_SECONDS = 1.0, 5.0, 2.0


class Reporter:
    def __init__(self, config: GateConfig, ledger: SqlLedger, desk: DeskClient) -> None:
        self.outbox = Outbox(config.tenant, config.audience)
        self._ledger = ledger
        self._desk = desk
        self._watch_every = config.alerts.watch_every
        self._news = asyncio.Event()
        self._failure = ""

    def wake(self) -> None:
        self._news.set()

    async def forever(self) -> None:
        self._news = asyncio.Event()  # a library's gate may be used in one event loop after another
        while True:
            self._news.clear()
            if await self._tell_all():
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(_LOOK_SECONDS, self._watch_every)):
                        await self._news.wait()
            else:
                await asyncio.sleep(min(_RETRY_SECONDS, self._watch_every))

    async def finish_in_time(self) -> None:
        """What is left is told by the next gate to start."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_PARTING_SECONDS):
                await self._tell_all()

    async def _tell_all(self) -> bool:
        try:
            while await self._ledger.run(self.outbox.has_work, writes=False):
                for report in await self._ledger.run(self.outbox.due):
                    await self._tell(report)
        except LedgerUnavailable:
            return False  # the ledger has its own watch
        except Exception as error:
            self._log(cause_of(error))
            return False
        return True

    async def _tell(self, report: Report) -> None:
        try:
            taken = not report.is_news or await self._post(report)
        except DeskUnreachable:
            await self._ledger.run(partial(self.outbox.put_last, report=report))
            raise
        told = partial(self.outbox.told, report=report, look_again=time.time() + self._watch_every + 1)
        await self._ledger.run(told if taken else partial(self.outbox.drop, report=report))

    async def _post(self, report: Report) -> bool:
        status, reply = await self._desk.call("POST", RUNS_PATH, json.dumps(report.body).encode())
        if status in _NEVER_TAKEN:
            self._log(f"HTTP {status}: the desk does not take this report, so it is dropped; is the desk up to date?")
            return False
        if not (status == 200 and reply.get("stored") is True):
            raise DeskUnreachable(cause_of_status(status))
        self._failure = ""
        return True

    def _log(self, cause: str) -> None:
        if cause != self._failure:
            self._failure = cause
            telemetry.event(logging.WARNING, "run_not_reported", cause=cause)
