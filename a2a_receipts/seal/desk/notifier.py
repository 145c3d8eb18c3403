"""Where the desk's alerts go: to its own page, to the operator's channels, and to those of the alert's tenant.

That an action waits is told only to its tenant's approvers. The operator's channels count as theirs while no other
tenant has a gate.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from hashlib import sha256
from typing import Any

from ...base import telemetry
from ...base.errors import ReceiptsError
from ..alerts.alert_store import WAITING
from ..alerts.alerts import Alerts
from ..alerts.wording import Known
from ..config import AlertSettings
from .alert_views import known_of
from .config import Channels, DeskConfig, TenantChannels
from .notices import Alert, keep_own
from .store import Database, first

Run = Callable[[Callable[[Database], Any]], Awaitable[Any]]


class Notifier:
    def __init__(self, config: DeskConfig, origin: str, run: Run) -> None:
        self._limits = config.limits
        self._origin = origin
        self._run = run
        self._turn = asyncio.Lock()
        self._untold: set[str] = set()
        # By tenant, and the operator's under None. Each has a file of its own, so none can take over another's alerts.
        self._channels: dict[str | None, Alerts] = {}
        store = config.alerts.store
        named: list[tuple[str | None, Channels | TenantChannels]] = [(None, config.alerts)]
        for tenant, told in [*named, *config.alerts.tenants.items()]:
            mark = "" if tenant is None else f"-{sha256(tenant.encode()).hexdigest()[:12]}"
            if told.webhooks or told.apprise:
                own_store = store.with_stem(store.stem + mark)
                self._channels[tenant] = Alerts(
                    AlertSettings(store=own_store, webhooks=told.webhooks, apprise=told.apprise)
                )

    async def alert(self, alert: Alert | None, source: str = "") -> None:
        """Never raises. The channels are told even while the desk's file cannot be used."""
        if alert is None or (alert.kind in WAITING and not self._channels):
            return
        known, to_operator = Known(), alert.kind not in WAITING
        try:
            if alert.kind in WAITING:
                known, alone = await self._run(lambda each: (known_of(each, alert), _is_alone(each, alert.tenant)))
                if alert.tenant not in self._channels and not (to_operator := alone and None in self._channels):
                    self._warn_untold(alert.tenant)
            else:
                telemetry.event(logging.WARNING, "desk_alert", kind=alert.kind, tenant=alert.tenant)
                async with self._turn:  # so that a stranger's flood of alerts holds up no other work
                    known = await self._run(partial(self._keep, alert, source))
        except ReceiptsError as error:
            telemetry.event(logging.ERROR, "desk_failing", cause=str(error))
        subject, known = (
            f"{alert.tenant} {alert.subject}".strip(),
            known._replace(origin=self._origin, tenant=alert.tenant),
        )
        for channels in filter(None, map(self._channels.get, [alert.tenant, None] if to_operator else [alert.tenant])):
            await channels.report(alert.kind, subject, alert.detail, source, known)

    @asynccontextmanager
    async def delivering(self) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(each.deliver_forever()) for each in self._channels.values()]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await asyncio.gather(*(each.finish_in_time() for each in self._channels.values()))

    def _keep(self, alert: Alert, source: str, database: Database) -> Known:
        keep_own(database, alert, source, self._limits)
        return known_of(database, alert)

    def _warn_untold(self, tenant: str) -> None:
        if tenant not in self._untold:
            self._untold.add(tenant)
            advice = "give this tenant a channel of its own, under [alerts.tenants.NAME]"
            telemetry.event(logging.WARNING, "approvers_not_told", tenant=tenant, advice=advice)


def _is_alone(database: Database, tenant: str) -> bool:
    return first(database, "SELECT 1 FROM gates WHERE tenant != ?", tenant) is None
