"""Gives each outcome its one receipt, and every other answer a reply receipt."""

from typing import Any, NamedTuple

from ..base import telemetry
from ..base.limits import Limits
from ..format import jsontext
from ..format.claims import (
    ABOUT_THE_REPLY,
    OUTCOME,
    REQUEST,
    SUPERSEDES,
    SUPPLEMENTS,
    Claim,
    claim,
    claims_of,
    merge,
    request_digests,
)
from ..format.receipt import Receipt, written
from ..ledger.protocol import Keep, Recall, Recalled, Receive, TaskKey
from ..verify import binding
from ..verify.verdict import Verdict
from ..wire.digests import TaskView
from ..wire.events import MESSAGE, Event
from ..wire.hashing import digest
from ..wire.said import Said
from .claims import rules_claims, upstream_claim, view_claims
from .needs import Sign, Steps, Verify
from .unanswered import Unanswered


class Answer(NamedTuple):
    """What one call knows of a task that the ledger may not."""

    task: TaskKey
    view: TaskView
    event: Event  # the one that gets the receipt
    fetched: Event | None  # the whole task, if the events showed only part of it
    claims: list[Claim]
    sends: bool  # the call sent a message
    begins: bool  # that began the task, and nothing about it is in the ledger


class Issuer:
    """`signs_cheaply` is false for a key service, which may charge for each signature."""

    def __init__(self, did: str, limits: Limits, *, signs_cheaply: bool, names_issuers: bool) -> None:
        self.did = did
        self.unanswered = Unanswered()
        self._cap = limits.claims_per_type
        self._signs_cheaply = signs_cheaply
        self._names_issuers = names_issuers

    def for_outcome(self, answer: Answer) -> Steps[tuple[bytes, bytes | None]]:
        """The task's receipt, and a supplement if this reply shows other messages or details than that binds."""
        task, view, event, fetched, claims, sends, begins = answer
        assert view.outcome
        outcome, shown = view.outcome.digest, fetched or event
        occupant = shown.receipt if event.receipt is None else event.receipt
        racing = (yield from self.unanswered.racing(task, shown, request_digests(claims))) if self.unanswered else []
        # A new task may be signed without asking the ledger first, which refuses that if it was not new.
        guessing = begins and self._signs_cheaply and not racing and occupant is None
        if guessing and (kept := (yield from _issue(task, outcome, view_claims(view, claims), if_unknown=True))):
            return kept, None
        recalled: Recalled = yield Recall(task, outcome)
        if (kept := recalled.receipt) is not None:
            telemetry.count("receipts_repeated")
        elif recalled.latest is not None:
            kept = yield from _issue(task, outcome, view_claims(view, _superseding(jsontext.loads(recalled.latest))))
        else:
            # The history vouches for one sending of a message. If that one is noted, this is a repeat.
            noted = request_digests(recalled.claims)
            raced = [found for each in racing if each.digest not in noted for found in each.claims.gathered]
            cited = yield from self._cite(occupant)
            known = self._with_unseen_turns(answer, recalled.claims, [*raced, *claims, *cited])
            kept = yield from _issue(task, outcome, view_claims(view, known))
        assert kept
        standing = jsontext.loads(kept)
        due = view.further_digests(request_digests(standing["claims"]), of_outcome=True)
        if not binding.binds_every_answer(standing) or binding.covers(
            binding.further_digests(standing), due, exactly=sends
        ):
            return kept, None
        own = [claim(SUPPLEMENTS, view.state, standing["content_id"]), *(c for c in claims if c["type"] == REQUEST)]
        return kept, (yield from self._reply_receipt(answer, [*own, *rules_claims(due)]))

    def for_reply(self, answer: Answer) -> Steps[bytes]:
        """For a message, a pause or a running task."""
        view, claims = answer.view, answer.claims
        if view.closed_by != MESSAGE:
            recalled: Recalled = yield Recall(answer.task, "")
            noted = jsontext.loads(recalled.latest)["claims"] if recalled.latest else recalled.claims
            claims = [each for each in self._with_unseen_turns(answer, noted, claims) if each["type"] == REQUEST]
        return (yield from self._reply_receipt(answer, view_claims(view, claims, as_progress=True)))

    def _reply_receipt(self, answer: Answer, claims: list[Claim]) -> Steps[bytes]:
        """The same claims get the same receipt, so reading a task again and again adds nothing to the ledger."""
        task = answer.task._replace(reply=digest(claims))
        if answer.view.closed_by == MESSAGE:  # it has no task, and its own id is a salt
            task = task._replace(task_id=f"message:{task.reply[:32]}")
        if not (answer.sends and self._signs_cheaply):
            recalled: Recalled = yield Recall(task, task.reply)
            if recalled.receipt is not None:
                return recalled.receipt
        kept = yield from _issue(task, task.reply, claims)
        assert kept
        return kept

    def _with_unseen_turns(self, answer: Answer, noted: list[Claim], own: list[Claim]) -> list[Claim]:
        """A turn may have gone to a replica with another ledger, or been unreadable. The agent's history has it."""
        known, said = merge(noted, own, self._cap), answer.view.said
        if answer.fetched:
            (said := Said()).add_history(answer.fetched, None)
        listed = set(request_digests(known))
        if answer.begins or not (listed or answer.view.is_pause) or len(said.heard) <= len(listed):
            return known
        unseen = [claim(REQUEST, "history", each) for each in said.heard if each not in listed]
        return merge(noted, [*unseen[: max(0, self._cap - 1 - len(listed))], *own], self._cap)

    def _cite(self, occupant: Any) -> Steps[list[Claim]]:
        if occupant is None:
            return []
        verdict: Verdict = yield Verify(occupant)
        yield Receive(verdict, self._names_issuers)
        return [upstream_claim(verdict)] if verdict else []


def _issue(task: TaskKey, key: str, claims: list[Claim], *, if_unknown: bool = False) -> Steps[bytes | None]:
    receipt: Receipt = yield Sign(task.task_id, claims)
    text = written(receipt)
    kept: bytes | None = yield Keep(task, key, text, receipt["content_id"], claims, if_unknown)
    if kept:
        telemetry.count("receipts_repeated" if kept != text else "reply_receipts" if task.reply else "receipts_issued")
    return kept


def _superseding(earlier: Receipt) -> list[Claim]:
    """The other claims froze when the task was first signed, so they carry over as they are."""
    kept = [each for each in earlier["claims"] if each["type"] not in (*ABOUT_THE_REPLY, SUPERSEDES)]
    return [*kept, claim(SUPERSEDES, claims_of(earlier, OUTCOME)[0]["detail"], earlier["content_id"])]
