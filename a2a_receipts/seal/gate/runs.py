"""Steps 6 and 7 of the gate, which spend the Seals, and the run that follows until its outcome is recorded.

A blocked attempt spends nothing, with one exception. If the ledger fails during the commit itself, the caller gets
LEDGER_UNAVAILABLE although the commit may have held. The action then does not run, and its run shows as `unknown`.
"""

import secrets
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from hashlib import sha256
from typing import Any

from ...base.encoding import timestamp
from ...base.limits import Limits
from ...format.claims import SEAL, claim
from ...ledger.database import Database
from ...runtime.context import current
from ..format.seal import Blocked
from ..revocations import Revocations
from . import checks, spending
from .checks import Attempt, Presented
from .controls import ROLLED_BACK, Controls
from .issuers import Issuers

Record = dict[str, Any]


class Run:
    """An action that may now be performed. `action` is the canonical bytes that were verified."""

    def __init__(self, action: bytes, record_state: Callable[[str], Awaitable[None]] | None = None) -> None:
        self.action = action
        self._record_state = record_state

    async def answered(self) -> None:
        await self.settle(spending.ANSWERED)

    async def settle(self, state: str) -> None:
        """Only the first outcome counts."""
        record_state, self._record_state = self._record_state, None
        if record_state:
            await record_state(state)


class Runs:
    def __init__(self, controls: Controls, issuers: Issuers, limits: Limits) -> None:
        self._controls = controls
        self._issuers = issuers
        self._limits = limits
        self._reporter = controls.reporter

    async def spend(self, presented: Presented, attempt: Attempt) -> Record:
        """Raises Blocked."""
        record, issuer = _new_record(presented, attempt), presented[0][0].text("issuer") or ""
        try:
            refusal = await self._try_to_spend(issuer, presented, attempt, record)
            if refusal and refusal.code == "REVOCATIONS_UNAVAILABLE":
                # Another gate may have seen a newer list since we fetched ours.
                refusal = await self._try_to_spend(issuer, presented, attempt, record)
            if refusal:
                raise refusal
        except Blocked as blocked:
            await self._controls.learn_from(blocked, issuer)
            raise
        return record

    @asynccontextmanager
    async def running(self, action: bytes, record: Record) -> AsyncIterator[Run]:
        run = Run(action, partial(self._record_state, record))
        self._controls.awaited_runs.add(record["run_id"])
        self._wake_reporter()
        try:
            if context := current.get():
                await context.record([claim(SEAL, each["issuer"], each["sha256"]) for each in record["seals"]])
            yield run
        finally:
            self._controls.awaited_runs.discard(record["run_id"])
            await run.settle(spending.UNKNOWN)
            self._wake_reporter()

    async def _try_to_spend(
        self, issuer: str, presented: Presented, attempt: Attempt, record: Record
    ) -> Blocked | None:
        seals, given_up = [seal for seal, _ in presented], threading.Event()
        # Only a run inside an agent's request gets a receipt.
        receipt_by = time.time() + self._limits.unfinished_task_seconds if current.get() else 0

        def spend(listed: Revocations, database: Database) -> Blocked | None:
            if given_up.is_set():  # while the transaction waited for its lock; the caller was told that it is blocked
                return None
            if (revoked_keys := spending.accept_list(database, listed)) is None:
                return Blocked("REVOCATIONS_UNAVAILABLE", ROLLED_BACK)
            if any(spending.is_revoked(seal, listed, revoked_keys) for seal in seals):
                return Blocked("REVOKED", "the Seal, its approver or its key is revoked")
            if not spending.consume(database, seals):
                return Blocked("ALREADY_USED", "a Seal authorises one use, and has had it")
            spending.record_run(database, record, self._controls.next_sign_of_life())
            if self._reporter:
                self._reporter.outbox.add(database, record, receipt_by)
            return None

        listed = await self._issuers.revocations(issuer)
        checks.demand(checks.TERMS, presented, attempt._replace(now=time.time()))  # fetching took time
        try:
            return await self._controls.in_ledger(partial(spend, listed))
        except BaseException:
            given_up.set()
            raise

    async def _record_state(self, record: Record, state: str) -> None:
        """A run without an answer stays due, so that whoever watches the ledger raises the alert."""

        def write(database: Database) -> None:
            spending.record_run(database, record | {"state": state}, None if state == spending.ANSWERED else 0)
            if self._reporter:
                self._reporter.outbox.settled(database, record, timestamp())

        with suppress(Blocked):
            await self._controls.in_ledger(write)

    def _wake_reporter(self) -> None:
        if self._reporter:
            self._reporter.wake()


def _new_record(presented: Presented, attempt: Attempt) -> Record:
    record = {
        "run_id": f"{time.time_ns():020d}{secrets.token_hex(4)}",
        "consumed_at": timestamp(),
        "state": spending.CONSUMED,
        "action_type": attempt.action_type,
        "content_hash": attempt.content_hash,
        "seals": [
            {"issuer": seal.text("issuer"), "seal_id": seal.text("seal_id"), "sha256": sha256(seal.core).hexdigest()}
            for seal, _ in presented
        ],
    }
    if (context := current.get()) and context.caller:
        record["caller"] = context.caller
    return record
