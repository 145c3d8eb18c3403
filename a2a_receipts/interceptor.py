"""What an agent's middlewares are given, and the reference interceptor's functions."""

import os
from collections.abc import Collection
from dataclasses import replace
from math import inf
from urllib.parse import unquote, urlsplit

from .base.errors import ConfigError
from .base.limits import Limits
from .core.admission import Admission, Mode
from .core.callers import Callers
from .core.claims import TaskClaims
from .format.receipt import CARD_PATH, EXT_URI, SCHEMA
from .format.results import INVALID, UNVERIFIABLE_KEY, VALID
from .ledger.archive import retention_seconds
from .ledger.database import Location
from .ledger.memory import MemoryLedger
from .ledger.protocol import Ledger, TaskKey
from .ledger.sql import SqlLedger
from .runtime.archiving import Archiver
from .runtime.asking_again import FollowHeaders
from .runtime.authority import Authority
from .runtime.context import TaskContext
from .runtime.server import GetTask, Server
from .runtime.stamping import LedgerStamps, Schedule
from .signing.identity import Identity
from .verify.compat import issue_receipt, verify_receipt, verify_receipt_result
from .verify.policy import Policy
from .verify.verifier import Verifier

__all__ = [
    "EXT_URI",
    "INVALID",
    "SCHEMA",
    "UNVERIFIABLE_KEY",
    "VALID",
    "Interceptor",
    "issue_receipt",
    "verify_receipt",
    "verify_receipt_result",
]


class Interceptor:
    """Signs an agent's outcomes and checks the receipts that reach it.

    Without an identity it only checks, which suits an application that just receives push notifications.
    An argument with the name of one of the proxy's settings has the same meaning. These differ:

    - `verifier` has its own policy, so give either it or `policy`.
    - `public_url` is needed with any DID but a did:web or did:webvh. The Host header is never used.
    - `get_task(task_id, request)` gives a whole task, as JSON values in A2A 1.0's form or 0.3 JSON-RPC's.
      `request` is the aiohttp request, the ASGI scope or the gRPC context.
    - `ledger` is in memory by default. With a durable one, call `close` at shutdown.
    """

    def __init__(
        self,
        identity: Identity | None,
        *,
        mode: Mode = "refuse",
        policy: Policy | None = None,
        verifier: Verifier | None = None,
        public_url: str | None = None,
        get_task: GetTask | None = None,
        ledger: Ledger | Location | None = None,
        trusted_callers: Collection[str] | None = None,
        single_use: bool = False,
        follow_headers: FollowHeaders | None = None,
        withhold_unsigned: bool = False,
        archive_days: float | None = None,
        tsa: str | None = None,
        limits: Limits | None = None,
    ) -> None:
        if not (identity is None or isinstance(identity, Identity)):
            raise ConfigError('an Interceptor takes an Identity, such as Identity.load("identity")')
        if verifier and policy:
            raise ConfigError("give the policy to the verifier, or give no verifier")
        self.identity = identity
        self.verifier = verifier or Verifier(policy=policy, limits=limits)
        self.limits = limits or self.verifier.limits
        if withhold_unsigned and identity is None:
            raise ConfigError("an interceptor without an identity signs nothing, so it would withhold everything")
        if trusted_callers is not None and identity is None:
            raise ConfigError("callers sign for an agent's DID, so trusted_callers needs an identity")
        subject_card = identity.card_url(public_url) if identity else ""
        of_callers = self.verifier.with_policy(_callers_policy(self.verifier.policy, trusted_callers, self.limits))
        home = unquote(urlsplit(subject_card).path).removesuffix(CARD_PATH)
        required = trusted_callers is not None
        callers = Callers(identity.did, home, required, of_callers.names_its_issuers) if identity else None
        named = self.verifier.names_its_issuers
        admission = Admission(
            mode, self.limits, single_use=single_use, names_issuers=named, withholds=withhold_unsigned, callers=callers
        )
        archive_seconds = None if archive_days is None else retention_seconds(archive_days)
        authority = None if tsa is None else Authority(tsa)
        if isinstance(ledger, str | os.PathLike):
            ledger = SqlLedger(ledger, self.limits)
        if single_use and not (ledger and ledger.durable):
            raise ConfigError('single use needs a durable ledger, such as ledger="receipts.db"')
        if follow_headers and not (ledger and ledger.durable):
            raise ConfigError('tasks are followed only with a durable ledger, such as ledger="receipts.db"')
        self._archiver = None
        if archive_seconds:
            if not (identity and isinstance(ledger, SqlLedger)):
                raise ConfigError('the archive needs an identity and a durable ledger, such as ledger="receipts.db"')
            self._archiver = Archiver(ledger, archive_seconds, self.limits)
        self.ledger: Ledger = ledger or MemoryLedger(self.limits)
        self.server = Server(
            identity,
            subject_card,
            admission,
            self.verifier,
            of_callers,
            self.ledger,
            get_task,
            follow_headers,
            self.limits,
        )
        if self._archiver:
            self.server.archive_with(self._archiver)
        if authority:
            if not isinstance(ledger, SqlLedger):
                raise ConfigError('timestamps are kept in a durable ledger, such as ledger="receipts.db"')
            self.server.stamping = Schedule(LedgerStamps(ledger, identity, subject_card), authority, self.limits)

    def close(self) -> None:
        """Stores what is still queued and closes the ledger's connection. It blocks; later use opens it again."""
        self.server.stop_following()
        if self._archiver:
            self._archiver.flush()
        self.ledger.close()

    def task(self, task_id: str, *, tenant: str = "") -> TaskContext:
        """For work done outside the request that began it: `with interceptor.task(task_id) as task: ...`."""
        if self.identity is None:
            raise ConfigError("an interceptor without an identity signs no tasks")
        claims = TaskClaims(self.limits.claims_per_type, TaskKey(self.identity.did, tenant, task_id))
        return TaskContext(self.ledger, self.limits, claims)


def _callers_policy(policy: Policy, trusted_callers: Collection[str] | None, limits: Limits) -> Policy:
    if isinstance(trusted_callers, str):
        raise ConfigError("trusted_callers takes a list, not one value")
    if not limits.signature_seconds:
        raise ConfigError("the limit signature_seconds must be above 0")
    trusted = policy.trusted_issuers if trusted_callers is None else trusted_callers
    return replace(policy, trusted_issuers=trusted, max_age=min(policy.max_age or inf, limits.signature_seconds))
