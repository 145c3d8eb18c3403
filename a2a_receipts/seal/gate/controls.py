"""What a gate depends on, and how each is looked at: the ledger with its runs, the revocation lists, the decoys."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ...base import telemetry
from ...base.errors import LedgerUnavailable
from ...base.limits import Limits
from ...ledger.database import Database
from ...ledger.sql import SqlLedger
from ..alerts.alert_store import UNKNOWN_RUN
from ..alerts.alerts import Alerts
from ..alerts.watch import Probe, Watch
from ..config import GateConfig
from ..format.seal import Blocked
from . import spending
from .decoys import Decoys
from .issuers import Issuers
from .reporting import Reporter

T = TypeVar("T")

ROLLED_BACK = "the revocation list was rolled back, or its key is revoked"

_LEDGER = "ledger"


class Controls:
    def __init__(
        self,
        config: GateConfig,
        ledger: SqlLedger,
        issuers: Issuers,
        decoys: Decoys,
        alerts: Alerts,
        limits: Limits,
        reporter: Reporter | None,
    ) -> None:
        self.awaited_runs: set[str] = set()
        self.reporter = reporter
        self._ledger = ledger
        self._issuers = issuers
        self._alerts = alerts
        self._limits = limits
        self._watch_every = config.alerts.watch_every
        probes: dict[str, Probe] = {_feed(each.did): partial(self._look_at_feed, each.did) for each in config.issuers}
        probes |= {_LEDGER: self._look_at_runs, "decoys": partial(asyncio.to_thread, decoys.refresh)}
        self._watch = Watch(alerts, config.alerts, probes)
        self._watching: asyncio.Task[None] | None = None

    def start_watching(self) -> None:
        if self._watching is None or self._watching.done():
            self._watching = asyncio.create_task(self._in_background(), context=telemetry.fresh_context())

    async def stop_watching(self) -> None:
        if self._watching:
            self._watching.cancel()
            await asyncio.wait([self._watching])
            await self._alerts.finish_in_time()
            if self.reporter:
                await self.reporter.finish_in_time()

    async def _in_background(self) -> None:
        await asyncio.gather(self._watch.forever(), *([self.reporter.forever()] if self.reporter else []))

    async def in_ledger(self, work: Callable[[Database], T]) -> T:
        try:
            async with asyncio.timeout(self._limits.signing_seconds):
                return await self._ledger.run(work)
        except (LedgerUnavailable, TimeoutError):
            raise Blocked("LEDGER_UNAVAILABLE", "the ledger cannot be reached, so no Seal can be consumed") from None

    async def learn_from(self, blocked: Blocked, issuer: str) -> None:
        """An action may find a control dark before the next look does."""
        if control := {"LEDGER_UNAVAILABLE": _LEDGER, "REVOCATIONS_UNAVAILABLE": _feed(issuer)}.get(blocked.code):
            await self._watch.went_dark(control, str(blocked))

    def next_sign_of_life(self) -> float:
        """By then we will have postponed each run that we still wait on, or else we are dead."""
        return time.time() + 4 * self._watch_every + 1

    async def _look_at_runs(self) -> None:
        """It writes, and so also tells whether a Seal could be consumed."""
        awaited, until = list(self.awaited_runs), self.next_sign_of_life()

        def sweep(database: Database) -> list[dict[str, Any]]:
            spending.postpone_runs(database, awaited, until)
            return spending.take_overdue_runs(database, until)

        for run in await self.in_ledger(sweep):
            detail = f"Seals were consumed at {run['consumed_at']} for {run['action_type']} {run['content_hash']}"
            if await self._alerts.report(UNKNOWN_RUN, run["run_id"], f"{detail}, which may or may not have run."):
                await self.in_ledger(partial(spending.postpone_runs, run_ids=[run["run_id"]]))

    async def _look_at_feed(self, did: str) -> None:
        """What the list revokes is learnt here too, so it need not still be served when an action comes."""
        for _ in range(2):  # another gate may have seen a newer list since we fetched ours
            listed = await self._issuers.revocations(did)
            try:
                if await self.in_ledger(partial(spending.accept_list, listed=listed)) is not None:
                    return
            except Blocked:
                return  # the ledger has its own watch
        raise Blocked("REVOCATIONS_UNAVAILABLE", ROLLED_BACK)


def _feed(did: str) -> str:
    return f"revocations of {did}"
