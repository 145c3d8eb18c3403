"""Tells a person: each alert is stored first, and then sent to every channel until that has taken it.

Each channel is retried on its own, at doubling intervals and across restarts. A channel that is added later gets the
alerts that no channel took. A gate withholds its heartbeat while it cannot store alerts, or while every channel fails.
"""

import asyncio
import logging
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from ...base import telemetry
from ...base.errors import ReceiptsError, cause_of
from ..config import AlertSettings
from .alert_store import SENDING_SECONDS, AlertStore, Occurrence
from .channels import Channel, open_channels
from .wording import Known

T = TypeVar("T")

POLL_SECONDS = 1.0  # for retries, and for what other processes have stored
UNSTORED_PER_KIND = 1000
LAST_DELIVERY_SECONDS = 3.0


class Alerts:
    """It needs no gate. Call `report` from anywhere on the event loop, and keep `deliver_forever` running."""

    def __init__(self, settings: AlertSettings) -> None:
        self._channels = open_channels(settings)
        desks = [channel.name for channel in self._channels if channel.is_desk]
        self.store = AlertStore(settings.store, [channel.name for channel in self._channels], desks)
        # A flood waits for the disk here, as counts; and so does everything while the file cannot be written.
        self._unstored: dict[str, Counter[Occurrence]] = {}
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "a2a-receipts-alerts")
        self._wakers: list[asyncio.Event] = []
        self._rounds: dict[str, asyncio.Task[bool]] = {}
        self._failing: set[str] = set()
        self._can_store = True

    @property
    def working(self) -> bool:
        """Whether, by the latest attempts, a new alert would get to someone."""
        return self._can_store and not (self._channels and len(self._failing) == len(self._channels))

    async def report(self, kind: str, subject: str, detail: str, source: str = "", known: Known | None = None) -> bool:
        """Whether it is stored. It never raises, and being cancelled loses nothing."""
        telemetry.count("alerts", kind=kind)
        subject, detail, source = (text.encode(errors="replace").decode() for text in (subject, detail, source))
        occurrence = Occurrence(kind, subject, detail, source, known or Known())
        with self._lock:
            waiting = self._unstored.setdefault(kind, Counter())
            if fits := occurrence in waiting or len(waiting) < UNSTORED_PER_KIND:
                waiting[occurrence] += 1
        stored = await self._in_thread(self._store_waiting)
        for waker in self._wakers:
            waker.set()
        return stored and fits

    async def deliver_forever(self) -> None:
        if not self._channels:
            advice = f"NOBODY WILL BE ALERTED: alerts are only kept in {self.store.path}; add a channel under [alerts]"
            telemetry.event(logging.ERROR, "no_alert_channel", advice=advice)
        self._wakers = [asyncio.Event() for _ in self._channels]
        await asyncio.gather(self._keep_storing(), *map(self._keep_sending, self._channels, self._wakers))

    async def finish(self) -> None:
        """After `deliver_forever` is cancelled: sends what is due, leaving what fails for the next start."""

        async def empty(channel: Channel) -> None:
            if (under_way := self._rounds.get(channel.name)) and not under_way.done():
                await under_way
            while await self._send_due(channel) and channel.name not in self._failing:
                pass

        await self._in_thread(self._store_waiting)
        await asyncio.gather(*map(empty, self._channels))

    async def finish_in_time(self) -> None:
        """As much of `finish` as a stop can wait for."""
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_DELIVERY_SECONDS):
                await self.finish()

    async def _keep_storing(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self._in_thread(self._store_waiting)

    async def _keep_sending(self, channel: Channel, waker: asyncio.Event) -> None:
        while True:
            waker.clear()
            self._rounds[channel.name] = asyncio.create_task(self._send_due(channel))
            sent = await asyncio.shield(self._rounds[channel.name])  # `finish` sees it out
            if channel.name in self._failing:
                await asyncio.sleep(POLL_SECONDS)
            elif not sent:
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_SECONDS):
                        await waker.wait()

    async def _send_due(self, channel: Channel) -> bool:
        """Whether any was due."""
        try:
            due = await self._in_thread(partial(self.store.take_due, channel.name))
            for alert in due:
                try:
                    async with asyncio.timeout(SENDING_SECONDS):
                        cause = None if await channel.send(alert) else "not accepted"
                except Exception as error:
                    cause = cause_of(error)
                self._note_attempt(channel, cause)
                await self._in_thread(partial(self.store.attempted, channel.name, alert, delivered=cause is None))
        except ReceiptsError as error:
            self._cannot_store(error)
            return False
        return bool(due)

    def _note_attempt(self, channel: Channel, failure: str | None) -> None:
        telemetry.count("alert_deliveries", result="failed" if failure else "delivered")
        if failure is None:
            self._failing.discard(channel.name)
        elif channel.name not in self._failing:
            self._failing.add(channel.name)
            telemetry.event(logging.ERROR, "alert_channel_failing", channel=channel.name, cause=failure)

    def _store_waiting(self) -> bool:
        with self._lock:
            taken = {each: count for waiting in self._unstored.values() for each, count in waiting.items()}
        try:
            if taken or not self._can_store:
                self.store.add(taken)
        except ReceiptsError as error:
            self._cannot_store(error)
            return False
        self._can_store = True
        with self._lock:
            for each, count in taken.items():
                self._unstored[each.kind] -= Counter({each: count})
        return True

    def _cannot_store(self, error: ReceiptsError) -> None:
        if self._can_store:
            telemetry.event(logging.ERROR, "alerts_not_stored", cause=str(error))
        self._can_store = False

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
