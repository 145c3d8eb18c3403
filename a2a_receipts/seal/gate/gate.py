"""The gate: checks the Seals on an action, consumes them, and runs a copy of what was checked. It fails closed.

0. No decoy credential is in the action or among the Seals              DECOY_USED
1. The action is {type, payload}, and its type is in the registry       MALFORMED_ACTION, UNREGISTERED_ACTION
   A type under `actions_without_seal` now runs, and any Seals with it are neither read nor spent
2. Each entry has a Seal and an approver                                NO_SEAL, NO_APPROVER, MALFORMED, UNSIGNED
3. Each Seal is intact and for this action                              checks.INTEGRITY
4. Its key is a configured issuer's, and not the agent's                UNTRUSTED_KEY, KEY_REVOKED, KEY_EXPIRED,
                                                                        KEY_UNRESOLVABLE
5. Its terms fit, and the Seals suffice together                        checks.TERMS, checks.TOGETHER
6. The issuer's revocation list is fresh, and names none of them        REVOCATIONS_UNAVAILABLE, REVOKED
7. None was used before; all are marked used, in one transaction        ALREADY_USED, LEDGER_UNAVAILABLE
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

from ...base import telemetry
from ...base.errors import ConfigError, Malformed
from ...format import jsontext
from ...ledger.database import Location
from ...ledger.sql import SqlLedger
from ...runtime.context import current
from ...signing.identity import Identity
from ...verify.verifier import Verifier
from ..alerts.alert_store import DECOY, REFUSED
from ..alerts.alerts import Alerts
from ..config import GateConfig, Rule, load_gate_config
from ..format import canonical
from ..format.actions import as_approved, read_action, with_integers
from ..format.seal import Blocked, content_hash
from . import checks
from .checks import Attempt, Presented
from .concerns import report_concern
from .controls import Controls
from .decoys import Decoys
from .desk_client import DeskClient
from .issuers import Issuers
from .reporting import Reporter
from .runs import Run, Runs

__all__ = ["Blocked", "Gate", "Run"]

T = TypeVar("T")

# Their details say what is wrong with the gate's own surroundings, and hold nothing of the caller's.
_OPERATORS_TO_MEND = ("KEY_UNRESOLVABLE", "REVOCATIONS_UNAVAILABLE", "AGENT_PATH_WRONG", "AGENT_UNAVAILABLE")


class Gate:
    """`agent` is the identity that signs the agent's receipts; no Seal under one of its keys counts.

    Alerts are sent and controls watched from `async with gate`, or else from the first action on.
    """

    def __init__(
        self,
        config: GateConfig | str | PathLike[str],
        ledger: SqlLedger | Location,
        *,
        agent: Identity | None = None,
        verifier: Verifier | None = None,
    ) -> None:
        self.config = config if isinstance(config, GateConfig) else load_gate_config(Path(config))
        verifier = verifier or Verifier()
        self.limits = verifier.limits
        self.ledger = SqlLedger(ledger, self.limits) if isinstance(ledger, str | PathLike) else ledger
        self._owns_ledger = self.ledger is not ledger
        self.issuers = Issuers(self.config, verifier, agent, self.limits)
        self._knows_agent = agent is not None
        self._without_seal = frozenset(self.config.actions_without_seal)
        self.decoys = Decoys(self.config.decoys)
        self.desk = DeskClient(self.config.desk, self.limits) if self.config.desk else None
        self.alerts = Alerts(self.config.alerts)
        reporter = Reporter(self.config, self.ledger, self.desk) if self.desk else None
        self._controls = Controls(
            self.config, self.ledger, self.issuers, self.decoys, self.alerts, self.limits, reporter
        )
        self._runs = Runs(self._controls, self.issuers, self.limits)

    async def __aenter__(self) -> Self:
        self._controls.start_watching()
        return self

    async def __aexit__(self, *exception: Any) -> None:
        await self._controls.stop_watching()
        if self._owns_ledger:
            await asyncio.to_thread(self.ledger.close)

    async def report_concern(self, text: str) -> bool:
        """Passes an agent's concern to a person, and tells whether it is stored."""
        self._controls.start_watching()
        return await report_concern(self.alerts, text)

    async def run(
        self, action: Any, seals: Any, perform: Callable[[dict[str, Any]], Awaitable[T]], *, tenant: str | None = None
    ) -> T:
        """Calls `perform` with a fresh copy of the approved action, at most once for these Seals. Raises Blocked.

        `seals` is a list of {approver, seal}. `tenant` must come from your own authentication, never from the caller.
        """
        async with self.authorised(action, seals, tenant) as run:
            outcome = await perform(jsontext.loads(run.action))
            await run.answered()
            return outcome

    @asynccontextmanager
    async def authorised(
        self,
        action: Any,
        seals: Any,
        tenant: str | None = None,
        source: str = "",
        before_spending: Callable[[], Awaitable[None]] | None = None,
    ) -> AsyncIterator[Run]:
        """Entering consumes the Seals. Leaving without `answered` records that the outcome is unknown.

        `before_spending` is awaited once the Seals have passed step 5, and may raise Blocked.
        """
        if current.get() and not self._knows_agent:
            raise ConfigError("inside an agent's request a Gate needs agent=, or the agent's own key could approve")
        self._controls.start_watching()
        about = ""
        running: AbstractAsyncContextManager[Run]
        try:
            await self.screen(_texts(action, seals), source)
            action = await asyncio.to_thread(read_action, action)
            needs_seals = not self._needs_no_seal(action["type"])
            if not needs_seals:
                running = nullcontext(Run(await asyncio.to_thread(lambda: canonical.dumps(with_integers(action)))))
            else:
                rule, about = self._rule_for(action), action["type"]
                presented = checks.read_seals(seals)
                verified, attempt = await asyncio.to_thread(self._attempt, action, rule, presented, tenant)
                await self._check(presented, attempt)
                if before_spending:
                    await before_spending()
                running = self._runs.running(verified, await self._runs.spend(presented, attempt))
        except Blocked as blocked:
            await self.report_blocked(blocked, sealed=bool(seals), action_type=about, source=source)
            raise
        telemetry.count("gate_decisions", decision="ALLOWED" if needs_seals else "NO_SEAL_NEEDED")
        async with running as run:
            yield run

    async def screen(self, pieces: Iterable[bytes], source: str = "") -> None:
        """Step 0. Shielded, so that a caller cannot escape the alert by hanging up."""

        async def alert_on_decoys() -> bool:
            labels = await asyncio.to_thread(self.decoys.found_in, pieces)
            for label in labels:
                await self.alerts.report(DECOY, label, "This decoy credential was in a request.", source)
            return bool(labels)

        if await asyncio.shield(alert_on_decoys()):
            raise Blocked("DECOY_USED", "the request holds a credential that nobody may use")

    def registered(self, given: Any) -> tuple[dict[str, Any], Rule]:
        """The action as a person is asked to approve it, with 5.0 as 5, and its rule. Raises Blocked."""
        action = read_action(given)
        return with_integers(action), self._rule_for(action)

    def _needs_no_seal(self, action_type: str) -> bool:
        return action_type in self._without_seal

    def _rule_for(self, action: dict[str, Any]) -> Rule:
        if (rule := self.config.actions.get(action["type"])) is None:
            raise Blocked("UNREGISTERED_ACTION", "this type of action is not in the registry")
        return rule

    async def report_blocked(self, blocked: Blocked, *, sealed: bool, action_type: str = "", source: str = "") -> None:
        """A subject is made of a code and a registered type, so no caller can invent enough to drown the rest."""
        telemetry.count("gate_decisions", decision=blocked.code)
        cause = {"cause": blocked.detail} if blocked.code in _OPERATORS_TO_MEND else {}
        telemetry.event(logging.WARNING, "action_blocked", code=blocked.code, **cause)
        if sealed and blocked.code != "DECOY_USED":
            await self.alerts.report(REFUSED, f"{blocked.code} {action_type}".strip(), blocked.detail, source)

    def _attempt(
        self, action: dict[str, Any], rule: Rule, presented: Presented, tenant: str | None
    ) -> tuple[bytes, Attempt]:
        """Gives the action's canonical bytes, which are all that is ever run."""
        action = as_approved(action, [seal.text("content_hash") for seal, _ in presented])
        tenant = self.config.tenant if tenant is None else tenant
        attempt = Attempt(action["type"], content_hash(action), rule, tenant, self.config.audience, time.time())
        return canonical.dumps(action), attempt

    async def _check(self, presented: Presented, attempt: Attempt) -> None:
        checks.demand(checks.INTEGRITY, presented, attempt)
        for seal, _ in presented:
            await self.issuers.check_key(seal.text("issuer"), seal.public_key)
        checks.demand(checks.TERMS, presented, attempt)
        for code, (failure, holds) in checks.TOGETHER.items():
            if not holds([seal for seal, _ in presented], attempt.rule):
                raise Blocked(code, failure)


def _texts(*values: Any) -> Iterable[bytes]:
    for value in values:
        with suppress(Malformed):  # a later step blocks it
            yield value if isinstance(value, bytes) else canonical.dumps(value)
