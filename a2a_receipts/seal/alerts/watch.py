"""Looks at a gate's controls in the background, so that one going dark is noticed before anyone needs it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping

import aiohttp

from ...base import telemetry
from ...base.errors import cause_of
from ..config import AlertSettings
from .alert_store import BACK, DARK, SENDING_SECONDS
from .alerts import Alerts

Probe = Callable[[], Awaitable[object]]  # raises if its control is dark

# A control that flickers stays dark, and so makes one alert.
_GOOD_LOOKS_TO_BE_BACK = 3


class Watch:
    def __init__(self, alerts: Alerts, settings: AlertSettings, probes: Mapping[str, Probe]) -> None:
        self._alerts = alerts
        self._settings = settings
        self._probes = probes
        self._good_looks = dict.fromkeys(alerts.store.dark_controls(), 0)  # of the controls that are dark

    async def forever(self) -> None:
        looking = [self._keep_looking(control, probe) for control, probe in self._probes.items()]
        await asyncio.gather(self._alerts.deliver_forever(), self._keep_beating(), *looking)

    async def went_dark(self, control: str, why: str) -> None:
        known = control in self._good_looks
        self._good_looks[control] = 0
        if not known:
            telemetry.event(logging.ERROR, DARK, control=control, cause=why)
            await self._alerts.report(DARK, control, why)

    async def _keep_looking(self, control: str, probe: Probe) -> None:
        while True:
            try:
                await probe()
            except Exception as error:
                await self.went_dark(control, cause_of(error))
            else:
                await self._looked_well(control)
            await asyncio.sleep(self._settings.watch_every)

    async def _looked_well(self, control: str) -> None:
        if control in self._good_looks:
            self._good_looks[control] += 1
            if self._good_looks[control] >= _GOOD_LOOKS_TO_BE_BACK:
                del self._good_looks[control]
                telemetry.event(logging.WARNING, BACK, control=control)
                await self._alerts.report(BACK, control, "It works again.")

    async def _keep_beating(self) -> None:
        """A gate that could not raise an alert falls silent, which is then the alert."""
        while url := self._settings.heartbeat:
            if self._alerts.working:
                try:
                    async with asyncio.timeout(SENDING_SECONDS), aiohttp.request("GET", url, raise_for_status=True):
                        pass
                except Exception as error:
                    telemetry.event(logging.WARNING, "heartbeat_failed", cause=cause_of(error))
            await asyncio.sleep(self._settings.watch_every)
