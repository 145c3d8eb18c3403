"""Gives each outcome its one receipt, and every other answer a reply receipt."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from ..base import telemetry
from ..base.limits import Limits
from ..format import jsontext
from ..format.claims import (
    ABOUT_THE_REPLY,
    CALLER,
    OUTCOME,
    REQUEST,
    STATEMENTS,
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
from ..verify.callers import as_upstream
from ..wire.digests import TaskView
from ..wire.events import MESSAGE, Event
from ..wire.hashing import digest
from ..wire.said import Said
from .claims import rules_claims, upstream_claim, view_claims
from .needs import Sign, Sleep, Steps, Verify
from .senders import Senders
from .unanswered import Sent, Unanswered

# Whether the call's message began the task, or went to a task that had no receipt yet. None for any other call.
Turn = Literal["first", "later"] | None

# The parts of `settle_seconds` for which a task that the ledger does not know waits for its sender's claims.
_WAITS_FOR_A_SENDER = (0.01, 0.04, 0.2)


class Answer(NamedTuple):
    """What one call knows of a task that the ledger may not."""

    task: TaskKey
    view: TaskView
    event: Event  # the one that gets the receipt
    fetched: Event | None  # the whole task, if the events showed only part of it
    claims: list[Claim]
    sends: bool = False  # the call sent a message
    begins: bool = False  # that began the task, and nothing about it is in the ledger
    turn: Turn = None


class Owed(NamedTuple):
    """A receipt that could not be made when it was due. It holds no content, and the agent need not be asked again."""

    task: TaskKey
    key: str
    claims: list[Claim]
    context: str


class Issuer:
    """`signs_cheaply` is false for a key service, which may charge for each signature.

    With `has_replicas`, other processes may sign into the same ledger.
    """

    def __init__(
        self,
        did: str,
        limits: Limits,
        *,
        signs_cheaply: bool,
        names_issuers: bool,
        has_replicas: bool = False,
        is_revoked: Callable[[str], bool] = lambda kid: False,
    ) -> None:
        self.did = did
        self.unanswered = Unanswered()
        self.senders = Senders()
        self.has_replicas = has_replicas
        self._cap = limits.claims_per_type
        self._settle_seconds = limits.settle_seconds
        self._signs_cheaply = signs_cheaply
        self._names_issuers = names_issuers
        self._is_revoked = is_revoked

    def for_outcome(self, answer: Answer) -> Steps[tuple[bytes, bytes | None]]:
        """The task's receipt, and a supplement if this reply shows other messages or details than that binds."""
        task, view, event, fetched, claims, sends, begins, _ = answer
        assert view.outcome
        racing = yield from self._racing(answer)
        # A new task may be signed without asking the ledger first, which refuses that if it was not new.
        guessing = begins and self._signs_cheaply and not racing and event.receipt is None and fetched is None
        if guessing and (
            kept := (yield from _issue(task, view.context_id, view.outcome.digest, view_claims(view, claims), True))
        ):
            return kept, None
        kept = yield from self.standing(answer, racing)
        standing = jsontext.loads(kept)
        due = view.further_digests(request_digests(standing["claims"]), of_outcome=True)
        if not binding.binds_every_answer(standing) or binding.covers(
            binding.further_digests(standing), due, exactly=sends
        ):
            return kept, None
        own = [claim(SUPPLEMENTS, view.state, standing["content_id"]), *(c for c in claims if c["type"] == REQUEST)]
        return kept, (yield from self._reply_receipt(answer, [*own, *rules_claims(due)]))

    def standing(self, answer: Answer, racing: list[Sent] | None = None) -> Steps[bytes]:
        """The receipt for this outcome: the one in the ledger, or a new one."""
        task, view = answer.task, answer.view
        assert view.outcome
        outcome, racing = view.outcome.digest, (yield from self._racing(answer)) if racing is None else racing
        recalled: Recalled = yield Recall(task, outcome)
        has_waited = self.unanswered.has_one_for(task)
        for part in () if answer.claims or racing or has_waited else _WAITS_FOR_A_SENDER:
            if not (recalled.latest or recalled.claims) and (self.has_replicas or self.unanswered):
                yield Sleep(part * self._settle_seconds)
                recalled = yield Recall(task, outcome)
        if (kept := recalled.receipt) is not None:
            telemetry.count("receipts_repeated")
            while kept != recalled.latest:  # it may have been replaced
                recalled = yield Recall(task, jsontext.loads(kept)["content_id"])
                if recalled.receipt is None:
                    break
                kept = recalled.receipt
        elif recalled.latest is not None:
            earlier = jsontext.loads(recalled.latest)
            kept = yield from _issue(
                task, view.context_id, outcome, view_claims(view, [*_carried_over(earlier), _supersedes(earlier)])
            )
        else:
            # The history vouches for one sending of a message. If that one is noted, this is a repeat.
            noted = request_digests(recalled.claims)
            raced = [found for each in racing if each.digest not in noted for found in each.claims.gathered]
            shown = answer.event if answer.event.receipt is not None else answer.fetched or answer.event
            cited = yield from self._cite(shown.receipt)
            known = self._with_unseen_turns(answer, recalled.claims, [*raced, *answer.claims, *cited])
            kept = yield from _issue(task, view.context_id, outcome, view_claims(view, known))
        assert kept
        while replacement := self._replacement(standing := jsontext.loads(kept), answer):
            kept = yield from _issue(task, view.context_id, standing["content_id"], replacement)
            assert kept
        return kept

    def owed(self, answer: Answer) -> Owed | None:
        """For a message, or a task's only turn. Of anything else, the agent knows more than this call."""
        view = answer.view
        if view.closed_by == MESSAGE:
            task = _reply_key(answer, claims := view_claims(view, answer.claims, as_progress=True))
            return Owed(task, task.reply, list(map(dict, claims)), view.context_id)
        if view.outcome and answer.turn == "first" and answer.event.receipt is None:
            return Owed(
                answer.task, view.outcome.digest, list(map(dict, view_claims(view, answer.claims))), view.context_id
            )
        return None

    def for_owed(self, owed: Owed, noted: list[Claim]) -> Steps[bytes | None]:
        """None if the task has had other turns since."""
        if not set(request_digests(noted)) <= set(request_digests(owed.claims)):
            return None
        claims = owed.claims if owed.task.reply else merge(owed.claims, noted, self._cap)
        return (yield from _issue(owed.task, owed.context, owed.key, claims))

    def _racing(self, answer: Answer) -> Steps[list[Sent]]:
        if not self.unanswered:
            return []
        shown, known = answer.fetched or answer.event, request_digests(answer.claims)
        return (yield from self.unanswered.racing(answer.task, shown, known))

    def _replacement(self, standing: Receipt, answer: Answer) -> list[Claim] | None:
        """The claims of a new receipt for the same outcome, if this one would be refused."""
        view = answer.view
        if lacks_request(standing, answer.claims, answer.turn):
            known = merge(_carried_over(standing), answer.claims, self._cap)
            return view_claims(view, [*known, _supersedes(standing, cause="request")])
        # A row's columns do not vouch for the receipt in it, and a revoked key may be a thief's.
        outcomes = [each.get("evidence_sha256") for each in claims_of(standing, OUTCOME)]
        if view.outcome and outcomes == [view.outcome.digest] and self._is_revoked(standing["signature"]["kid"]):
            return view_claims(view, [*_carried_over(standing), _supersedes(standing, cause="revocation")])
        return None

    def for_reply(self, answer: Answer) -> Steps[bytes]:
        """For a message, a pause or a running task."""
        view, claims = answer.view, answer.claims
        if view.closed_by != MESSAGE:
            recalled: Recalled = yield Recall(answer.task, "")
            noted = jsontext.loads(recalled.latest)["claims"] if recalled.latest else recalled.claims
            known = self._with_unseen_turns(answer, noted, claims)
            claims = [each for each in known if each["type"] in (REQUEST, CALLER)]
        return (yield from self._reply_receipt(answer, view_claims(view, claims, as_progress=True)))

    def _reply_receipt(self, answer: Answer, claims: list[Claim]) -> Steps[bytes]:
        """The same claims get the same receipt, so reading a task again and again adds nothing to the ledger."""
        task, kept = _reply_key(answer, claims), None
        if not (answer.sends and self._signs_cheaply):
            recalled: Recalled = yield Recall(task, task.reply)
            kept = recalled.receipt
        kept = kept or (yield from _issue(task, answer.view.context_id, task.reply, claims))
        assert kept
        if answer.view.closed_by != MESSAGE and self._is_revoked((earlier := jsontext.loads(kept))["signature"]["kid"]):
            anew = [each for each in claims if each["type"] != SUPERSEDES]
            anew.append(_supersedes(earlier | {"claims": claims}, cause="revocation"))
            return (yield from self._reply_receipt(answer, anew))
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
        verdict = as_upstream((yield Verify(occupant)))
        yield Receive(verdict, self._names_issuers)
        return [upstream_claim(verdict)] if verdict else []


def _issue(task: TaskKey, context: str, key: str, claims: list[Claim], if_unknown: bool = False) -> Steps[bytes | None]:
    receipt: Receipt = yield Sign(task.task_id, claims)
    text = written(receipt)
    kept: bytes | None = yield Keep(task, key, text, receipt["content_id"], claims, if_unknown, context)
    if kept:
        telemetry.count("receipts_repeated" if kept != text else "reply_receipts" if task.reply else "receipts_issued")
    return kept


def lacks_request(standing: Receipt, claims: list[Claim], turn: Turn) -> bool:
    """Whether a reader had the task signed while the reply to this call's message was still on its way.

    A message to a task that was signed already gains nothing, nor does one that the agent answers with another's task.
    """
    listed = request_digests(standing["claims"])
    is_due = turn == "later" or (turn == "first" and not listed)
    return is_due and not set(listed).issuperset(request_digests(claims))


def _reply_key(answer: Answer, claims: list[Claim]) -> TaskKey:
    task = answer.task._replace(reply=digest(claims))
    # A message has no task, and its own id is a salt.
    return task._replace(task_id=f"message:{task.reply[:32]}") if answer.view.closed_by == MESSAGE else task


def _carried_over(earlier: Receipt) -> list[Claim]:
    """The claims that froze when the task was first signed."""
    return [each for each in earlier["claims"] if each["type"] not in (*ABOUT_THE_REPLY, SUPERSEDES)]


def _supersedes(earlier: Receipt, **cause: str) -> Claim:
    state = next(each["detail"] for each in earlier["claims"] if each["type"] in (*STATEMENTS, SUPPLEMENTS))
    return claim(SUPERSEDES, state, earlier["content_id"]) | cause
