"""What an agent's own code can reach while it works on a task."""

import logging
from contextvars import ContextVar, Token
from typing import Any, Self

from ..base import telemetry
from ..base.deadlines import Deadline
from ..base.errors import ConfigError, cause_of
from ..base.limits import Limits
from ..core.claims import TaskClaims, upstream_claim
from ..core.senders import Sender
from ..format.claims import Claim, own_claim
from ..ledger.protocol import Begun, Ledger, TaskKey
from ..verify.verdict import Verdict

current: ContextVar["TaskContext | None"] = ContextVar("a2a_receipts.task", default=None)


def current_task() -> "TaskContext":
    """The context of the A2A request being handled, also in the asyncio tasks that its handler started."""
    if (context := current.get()) is None:
        raise ConfigError("no A2A request is being handled here; outside one, use: with interceptor.task(task_id)")
    return context


async def note(ledger: Ledger, limits: Limits, task: TaskKey, claims: list[Claim], begun: Begun | None = None) -> None:
    try:
        with Deadline(limits.settle_seconds):
            await ledger.note(task, claims, begun)
    except Exception as error:
        telemetry.count("ledger_failures", operation="note")
        telemetry.event(logging.ERROR, "claims_not_stored", task_id=task.task_id, cause=cause_of(error))


class TaskContext:
    """`verdicts` are those of the receipts that came with the request."""

    def __init__(
        self,
        ledger: Ledger,
        limits: Limits,
        claims: TaskClaims,
        verdicts: tuple[Verdict, ...] = (),
        sender: Sender | None = None,
    ) -> None:
        self._sender = sender
        self.verdicts = verdicts
        self.ledger = ledger
        self._limits = limits
        self._claims = claims
        self._tokens: list[Token[TaskContext | None]] = []

    @property
    def caller(self) -> str | None:
        """The DID whose signature on this very message was accepted, until someone else sends to the same task."""
        return self._sender.did if self._sender else None

    async def add_claim(self, type: str, detail: str, evidence_sha256: str | None = None) -> None:
        """Adds a claim of the agent's own to the task's receipt, unless that is already signed."""
        given = {"type": type, "detail": detail}
        await self.record(
            [own_claim(given if evidence_sha256 is None else given | {"evidence_sha256": evidence_sha256})]
        )

    async def cite(self, verdict: Verdict) -> None:
        """Names an accepted receipt as upstream. Our middleware and clients do this for those that they check."""
        await self.record([upstream_claim(verdict)])

    def __enter__(self) -> Self:
        self._tokens.append(current.set(self))
        return self

    def __exit__(self, *exception: Any) -> None:
        current.reset(self._tokens.pop())

    async def record(self, claims: list[Claim]) -> None:
        """For our own layers, which may add the reserved types."""
        self._claims.add(claims)
        if self._claims.task is not None:
            await note(self.ledger, self._limits, self._claims.task, claims)
