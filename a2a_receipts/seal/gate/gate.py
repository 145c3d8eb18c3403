"""The gate: checks the Seals on an action, consumes them, and runs a copy of what was checked. It fails closed.

0. No decoy credential is in the action or among the Seals              DECOY_USED
1. The action is {type, payload}, and its type is in the registry       MALFORMED_ACTION, UNREGISTERED_ACTION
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
import secrets
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

from ...base import telemetry
from ...base.encoding import timestamp
from ...base.errors import ConfigError, Malformed
from ...base.limits import Limits
from ...format import jsontext
from ...format.claims import SEAL, claim
from ...ledger.database import Database, Location
from ...ledger.sql import SqlLedger
from ...runtime.context import current
from ...signing.identity import Identity
from ...verify.verifier import Verifier
from ..alerts.alert_store import DECOY, REFUSED
from ..alerts.alerts import Alerts
from ..config import GateConfig, Rule, load_gate_config
from ..format import canonical
from ..format.actions import as_approved, read_action
from ..format.seal import Blocked, Seal, content_hash, read_seal
from ..revocations import Revocations
from . import checks, spending
from .checks import Attempt, Check
from .concerns import report_concern
from .controls import ROLLED_BACK, Controls
from .decoys import Decoys
from .issuers import Issuers

__all__ = ["Blocked", "Gate"]

T = TypeVar("T")
Presented = list[tuple[Seal, str]]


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
        self.decoys = Decoys(self.config.decoys)
        self.alerts = Alerts(self.config.alerts)
        self._controls = Controls(self.config, self.ledger, self.issuers, self.decoys, self.alerts, self.limits)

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
        self, action: Any, seals: Any, tenant: str | None = None, source: str = ""
    ) -> AsyncIterator["Run"]:
        """Entering consumes the Seals. Leaving without `answered` records that the outcome is unknown."""
        if current.get() and not self._knows_agent:
            raise ConfigError("inside an agent's request a Gate needs agent=, or the agent's own key could approve")
        self._controls.start_watching()
        about = ""
        try:
            await self.screen(_texts(action, seals), source)
            action, rule = await asyncio.to_thread(self.registered, action)
            about = action["type"]
            presented = _read_seals(seals)
            verified, attempt = await asyncio.to_thread(self._attempt, action, rule, presented, tenant)
            await self._check(presented, attempt)
            record = await self._spend(presented, attempt)
        except Blocked as blocked:
            await self.report_blocked(blocked, sealed=bool(seals), action_type=about, source=source)
            raise
        telemetry.count("gate_decisions", decision="ALLOWED")
        run = Run(self._controls, verified, record)
        self._controls.awaited_runs.add(record["run_id"])
        try:
            if context := current.get():
                await context.record([claim(SEAL, each["issuer"], each["sha256"]) for each in record["seals"]])
            yield run
        finally:
            self._controls.awaited_runs.discard(record["run_id"])
            await run.settle(spending.UNKNOWN)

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
        """Step 1."""
        action = read_action(given)
        if (rule := self.config.actions.get(action["type"])) is None:
            raise Blocked("UNREGISTERED_ACTION", "this type of action is not in the registry")
        return action, rule

    async def report_blocked(self, blocked: Blocked, *, sealed: bool, action_type: str = "", source: str = "") -> None:
        """A subject is made of a code and a registered type, so no caller can invent enough to drown the rest."""
        telemetry.count("gate_decisions", decision=blocked.code)
        telemetry.event(logging.WARNING, "action_blocked", code=blocked.code)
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
        _demand(checks.INTEGRITY, presented, attempt)
        for seal, _ in presented:
            await self.issuers.check_key(seal.text("issuer"), seal.public_key)
        _demand(checks.TERMS, presented, attempt)
        for code, (failure, holds) in checks.TOGETHER.items():
            if not holds([seal for seal, _ in presented], attempt.rule):
                raise Blocked(code, failure)

    async def _spend(self, presented: Presented, attempt: Attempt) -> dict[str, Any]:
        seals = [seal for seal, _ in presented]
        run = {
            "run_id": f"{time.time_ns():020d}{secrets.token_hex(4)}",
            "consumed_at": timestamp(),
            "state": spending.CONSUMED,
            "action_type": attempt.action_type,
            "content_hash": attempt.content_hash,
            "seals": [
                {
                    "issuer": each.text("issuer"),
                    "seal_id": each.text("seal_id"),
                    "sha256": sha256(each.core).hexdigest(),
                }
                for each in seals
            ],
        }
        if (context := current.get()) and context.caller:
            run["caller"] = context.caller

        issuer, given_up = seals[0].text("issuer") or "", threading.Event()

        def spend(listed: Revocations, database: Database) -> Blocked | None:
            if given_up.is_set():  # while the transaction waited for its lock; the caller was told that it is blocked
                return None
            if (revoked_keys := spending.accept_list(database, listed)) is None:
                return Blocked("REVOCATIONS_UNAVAILABLE", ROLLED_BACK)
            if any(spending.is_revoked(seal, listed, revoked_keys) for seal in seals):
                return Blocked("REVOKED", "the Seal, its approver or its key is revoked")
            if not spending.consume(database, seals):
                return Blocked("ALREADY_USED", "a Seal authorises one use, and has had it")
            spending.record_run(database, run, self._controls.next_sign_of_life())
            return None

        async def try_once() -> Blocked | None:
            listed = await self.issuers.revocations(issuer)
            _demand(checks.TERMS, presented, attempt._replace(now=time.time()))  # fetching took time
            try:
                return await self._controls.in_ledger(partial(spend, listed))
            except BaseException:
                given_up.set()
                raise

        try:
            refusal = await try_once()
            if refusal and refusal.code == "REVOCATIONS_UNAVAILABLE":
                refusal = await try_once()  # another gate may have seen a newer list since we fetched ours
            if refusal:
                raise refusal
        except Blocked as blocked:
            await self._controls.learn_from(blocked, issuer)
            raise
        return run


class Run:
    """An action whose Seals are consumed. `action` is the canonical bytes that were verified."""

    def __init__(self, controls: Controls, action: bytes, record: dict[str, Any]) -> None:
        self.action = action
        self._controls = controls
        self._record = record

    async def answered(self) -> None:
        await self.settle(spending.ANSWERED)

    async def settle(self, state: str) -> None:
        """A run without an answer stays due, so that whoever watches the ledger raises the alert."""
        if self._record["state"] == spending.CONSUMED:
            self._record = self._record | {"state": state}
            write = partial(spending.record_run, run=self._record, answer_by=None if state == spending.ANSWERED else 0)
            with suppress(Blocked):
                await self._controls.in_ledger(write)


def _texts(*values: Any) -> Iterable[bytes]:
    for value in values:
        with suppress(Malformed):  # a later step blocks it
            yield value if isinstance(value, bytes) else canonical.dumps(value)


def _read_seals(entries: Any) -> Presented:
    """Step 2."""
    if not entries:
        raise Blocked("NO_SEAL", "this action needs a person's Seal")
    if not (isinstance(entries, list) and len(entries) <= Limits.seals_per_action):
        raise Blocked("MALFORMED", f"the Seals must be a list of at most {Limits.seals_per_action}")
    presented = []
    for entry in entries:
        if not (isinstance(entry, dict) and entry.keys() <= {"approver", "seal"}):
            raise Blocked("MALFORMED", "each entry holds an approver and a seal, and nothing else")
        if not entry.get("seal"):
            raise Blocked("NO_SEAL", "an approver is named without a Seal")
        if not (isinstance(entry.get("approver"), str) and entry["approver"]):
            raise Blocked("NO_APPROVER", "a Seal is presented without its approver")
        if not isinstance(entry["seal"], str):
            raise Blocked("MALFORMED", "a Seal travels as JSON text, since protobuf would respell its numbers")
        presented.append((read_seal(entry["seal"]), entry["approver"]))
    return presented


def _demand(table: dict[str, Check], presented: Presented, attempt: Attempt) -> None:
    for code, (failure, holds) in table.items():
        if not all(holds(seal, approver, attempt) for seal, approver in presented):
            raise Blocked(code, failure)
