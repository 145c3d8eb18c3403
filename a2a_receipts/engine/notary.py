"""Gives each outcome its one receipt."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..base import telemetry
from ..base.errors import Malformed
from ..base.limits import Limits
from ..format import jsontext
from ..format.claims import OUTCOME, REQUEST, SUPERSEDES, Claim, claim, claims_of, merge
from ..format.receipt import written
from ..ledger.protocol import Keep, Ledger, TaskKey
from ..signing.identity import Identity, sign_receipt
from ..signing.signer import LocalSigner
from ..verify.verifier import Verifier
from ..wire.dialects import member, objects
from ..wire.digests import Outcome, request_digest
from ..wire.events import Event
from .context import TaskContext, upstream_claim


@dataclass(eq=False, slots=True)
class Unanswered:
    """A message that the agent has been handed, but has not yet answered with a task."""

    tenant: str
    task_id: str
    message_id: str
    digest: str
    context: TaskContext
    settled: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def names(self) -> list[tuple[str, str, str]]:
        by_message = [(self.tenant, "message", self.message_id)]
        return [*by_message, (self.tenant, "task", self.task_id)] if self.task_id else by_message


class Notary:
    def __init__(
        self, identity: Identity, subject_card: str, ledger: Ledger, verifier: Verifier, limits: Limits
    ) -> None:
        self.identity = identity
        self.ledger = ledger
        self._signs_cheaply = isinstance(identity._key.signer, LocalSigner)  # a key service may charge for each
        self._subject_card = subject_card
        self._verifier = verifier
        self._limits = limits
        self._unanswered: dict[tuple[str, str, str], dict[Unanswered, None]] = {}

    def expect(self, message: Unanswered) -> None:
        for name in message.names:
            self._unanswered.setdefault(name, {})[message] = None

    def settle(self, message: Unanswered) -> None:
        if not message.settled.is_set():
            message.settled.set()
            for name in message.names:
                del self._unanswered[name][message]
                if not self._unanswered[name]:
                    del self._unanswered[name]

    async def receipt_for(
        self, tenant: str, outcome: Outcome, carrier: Event, claims: list[Claim], *, likely_new: bool = False
    ) -> bytes:
        """`carrier` is the terminal event, and `claims` are what this exchange knows that the ledger may not.

        A task that is `likely_new` may be signed without asking the ledger first, which refuses that if it was not.
        """
        task = TaskKey(self.identity.did, tenant, outcome.task_id)
        racing = await self._racing_messages(task, carrier, claims) if self._unanswered else []
        guessing = likely_new and self._signs_cheaply and not racing and carrier.receipt is None
        if guessing and (kept := await self._issue(task, outcome, claims, if_unknown=True)):
            return kept
        recalled = await self.ledger.recall(task, outcome.digest)
        if recalled.receipt is not None:
            telemetry.count("receipts_repeated")
            return recalled.receipt
        if recalled.latest is not None:
            claims = _superseding(jsontext.loads(recalled.latest))
        else:
            # The history vouches for one sending of a message. If that one is noted, this is a repeat.
            noted = _request_digests(recalled.claims)
            raced = [found for each in racing if each.digest not in noted for found in each.context._claims]
            claims = [*raced, *claims, *await self._cite_occupant(carrier.receipt)]
            claims = merge(recalled.claims, claims, self._limits.claims_per_type)
        kept = await self._issue(task, outcome, claims, if_unknown=False)
        assert kept
        return kept

    async def _issue(self, task: TaskKey, outcome: Outcome, claims: list[Claim], *, if_unknown: bool) -> bytes | None:
        claims = [claim(OUTCOME, outcome.state, outcome.digest), *claims]
        signed = await sign_receipt(self.identity, self._subject_card, outcome.task_id, claims)
        receipt = written(signed)
        if kept := await self.ledger.keep(
            Keep(task, outcome.digest, receipt, signed["content_id"], claims, if_unknown)
        ):
            telemetry.count("receipts_issued" if kept == receipt else "receipts_repeated")
        return kept

    async def _racing_messages(self, task: TaskKey, carrier: Event, known: list[Claim]) -> list[Unanswered]:
        """A push, a subscriber or a cancel can see the end before the sender's own reply passes us.

        Request claims freeze at signing, so the sender's must get in now. A message in the task's history was
        taken by the agent. For one that only names the task, its reply will tell, and we wait a moment for that.
        """
        taken: list[Unanswered] = []
        known_digests = _request_digests(known)
        with suppress(Malformed):
            for message in objects(carrier.body, "history"):
                name = (task.tenant, "message", member(message, "messageId", str))
                if others := [each for each in self._unanswered.get(name, ()) if each.digest not in known_digests]:
                    digest = await asyncio.to_thread(request_digest, message, carrier.dialect)
                    # Were the same message sent twice at once, we could not tell whose claims belong to this task.
                    matching = [each for each in others if each.digest == digest and each.task_id in ("", task.task_id)]
                    taken += matching if len(matching) == 1 else []
        if waiting := [
            each for each in self._unanswered.get((task.tenant, "task", task.task_id), ()) if each not in taken
        ]:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._limits.settle_seconds):
                    for each in waiting:
                        await each.settled.wait()
        return taken

    async def _cite_occupant(self, occupant: Any) -> list[Claim]:
        if occupant is None:
            return []
        verdict = await self._verifier.verify_value(occupant)
        self.ledger.receive(verdict, named=self._verifier.names_its_issuers)
        return [upstream_claim(verdict)] if verdict else []


def _request_digests(claims: Iterable[Claim]) -> set[str]:
    return {each["evidence_sha256"] for each in claims if each["type"] == REQUEST}


def _superseding(earlier: dict[str, Any]) -> list[Claim]:
    """The other claims froze when the task was first signed, so they carry over as they are."""
    kept = [each for each in earlier["claims"] if each["type"] not in (OUTCOME, SUPERSEDES)]
    return [*kept, claim(SUPERSEDES, claims_of(earlier, OUTCOME)[0]["detail"], earlier["content_id"])]
