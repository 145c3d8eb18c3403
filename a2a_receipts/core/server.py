"""One call as its agent sees it: whether the request is admitted, and which events of the reply get a receipt."""

import logging
from contextlib import suppress

from ..base import telemetry
from ..base.errors import LedgerUnavailable, Malformed, cause_of
from ..base.limits import Limits
from ..format.claims import CALLER
from ..ledger.protocol import Citation, Recall, Recalled, TaskKey
from ..verify.verdict import Verdict
from ..wire.asked import read_asked
from ..wire.calls import LIST, OUTDATED, Call
from ..wire.digests import TaskView
from ..wire.events import ERROR, MESSAGE, Event
from ..wire.refusals import Refuse
from ..wire.requests import Unreadable
from ..wire.splice import Change
from .admission import Admission
from .claims import TaskClaims, upstream_claim
from .following import Unsigned, waiting_cause
from .issuing import Answer, Issuer, Turn
from .needs import Begin, Compute, InTime, Steps, Together
from .senders import Sender
from .tasks import PartialView, complete
from .unanswered import Sent

_LISTED_AT_ONCE = 256  # signing never waits, so a longer list would hold the event loop


class Unsupported(Malformed):
    """The call is in a version of A2A that we do not read."""


def report_unsigned(task_id: str, error: Exception) -> None:
    known = {Unsupported: "unsupported", Malformed: "unreadable", PartialView: "partial_view", TimeoutError: "timeout"}
    telemetry.count("unsigned_outcomes", cause=next((known[k] for k in known if isinstance(error, k)), "failure"))
    level = logging.WARNING if isinstance(error, Malformed | PartialView) else logging.ERROR
    telemetry.event(level, "outcome_unsigned", task_id=task_id[:200], cause=cause_of(error))


class ServerCall:
    """The runtime calls `admit`, then `receive` for a whole reply or for each event of a stream, then `close`.

    Without an issuer, or for a call that yields no tasks, nothing is signed and `receive` must not be called.
    """

    def __init__(
        self,
        call: Call,
        issuer: Issuer | None,
        limits: Limits,
        *,
        can_fetch: bool,
        signs_pauses: bool = True,
        signs_progress: bool = False,
    ) -> None:
        self.call = call
        self.signs = issuer is not None and call.yields_tasks
        self.verdicts: tuple[Verdict, ...] = ()  # on the receipts that came with the request
        self.sender = Sender()  # whose signature on the message was accepted
        self.claims = TaskClaims(limits.claims_per_type)
        self.fetched: Event | None = None  # the whole task, if the events showed only part of it
        self.failed_task: str | None = None  # the id, or "", once something that was due a receipt has got none
        self._issuer = issuer
        self._limits = limits
        self._can_fetch = can_fetch
        self._view = TaskView(limits.artifacts_per_task, call.task_id, begins=call.begins)
        self._signs_pauses = signs_pauses
        self._signs_progress = signs_progress and not call.streams
        self._sent: Sent | None = None
        self._gave_up = False
        self._turn: Turn = "first" if call.begins else None
        self._unsigned: Answer | None = None  # the end of the task, from when we see it until its receipt is stored
        self._is_signed = False
        self._cause = ""

    def admit(self, admission: Admission, *, relayed: bool = False) -> Steps[Refuse | None]:
        call, asked, signature = self.call, None, None
        if call.signature is not None and admission.callers:
            signature = yield from admission.callers.judge(call, relayed=relayed)
        if call.receipts:
            self.verdicts = yield from admission.verdicts(call, self._can_fetch)
        if refusal := admission.refusal(call, self.verdicts, signature):
            return refusal
        if self.signs and call.sends:
            try:
                asked = yield Compute(call.size, read_asked, (call,))
            except Malformed as error:
                fault = Malformed(f"in its message, {error}")
                if refusal := admission.unreadable(Unreadable(str(fault), call, suspect=False)):
                    return refusal
                self.give_up(fault)
        # Last, so that a request refused for another cause uses up nothing.
        if (self.verdicts or signature) and (refusal := (yield from admission.consume(call, self.verdicts, signature))):
            return refusal
        self.sender.did, call.signature = signature.issuer if signature else None, None
        if self._issuer and call.sends and call.task_id:
            self.sender = self._issuer.senders.continued(call.task_id, self.sender.did)
        if self._issuer and call.operation == OUTDATED:
            report_unsigned("", Unsupported("the agent was called in A2A 0.1, which cannot be signed; use 0.3 or 1.0"))
        if asked and self._issuer:
            # These count only once the agent answers with a task.
            signed = [Citation(signature, CALLER)] if signature else []
            self.claims.add([asked.claim(), *signed, *map(upstream_claim, filter(None, self.verdicts))])
            self._sent = Sent(call, asked.digest, self.claims)
            self._issuer.unanswered.add(self._sent)
            call.params, call.message, call.receipts = {}, {}, []  # a task may last for days
            if call.task_id and self._issuer.has_replicas:
                yield from self._find_turn()
        return None

    @property
    def view(self) -> TaskView:
        return self._view

    @property
    def awaits_task(self) -> bool:
        """Whether the agent has our message, and has not yet said which task that belongs to."""
        return bool(self._sent and self._sent.names and not self._gave_up and not self._view.ended)

    def receive(self, events: list[Event], size: int) -> Steps[list[Change]]:
        """Never raises for bad content, which passes unsigned."""
        if self._view.ended and events and events[0].kind == ERROR:  # as from an agent that fails its task, then raises
            return []
        if self.call.operation != LIST:
            return list(filter(None, [(yield from self._change(events[0], self._view, size, True))])) if events else []
        changes: list[Change | None] = []
        whole, most = self.call.shows_whole_tasks(events), self._limits.artifacts_per_task
        each = [self._change(event, TaskView(most), size / len(events), whole) for event in events]
        for start in range(0, len(each), _LISTED_AT_ONCE):
            changes += yield Together(each[start : start + _LISTED_AT_ONCE])
        return list(filter(None, changes))

    def give_up(self, error: Malformed, *, presume_task: bool = False) -> None:
        """Signs nothing more. GET /tasks/... may be any application's route, so that is quiet until a task shows."""
        if not self._gave_up and (presume_task or self._view.state != "unknown" or not self.call.may_be_foreign):
            self._report(self._view, error)
        self._gave_up = True

    def close(self) -> None:
        if self._sent and self._issuer:
            self._issuer.unanswered.remove(self._sent)

    def left_unsigned(self) -> Unsigned | None:
        """Once the call has closed: the task or message that answered it, unless that has its receipt."""
        if self._is_signed or not (self._sent and self._issuer):
            return None
        owed = self._unsigned and self._issuer.owed(self._unsigned)
        task = owed.task if owed else self.claims.task
        # Of a reply that cannot be read, only a new task's id counts. An id that the caller named proves nothing.
        if task is None and (self._unsigned or (self.call.begins and self._view.task_id)):
            task = self._key(self._view)
        return task and Unsigned(task, self.claims.gathered, self._turn, owed, self._cause or waiting_cause(self._view))

    def _find_turn(self) -> Steps[None]:
        with suppress(LedgerUnavailable):
            recalled: Recalled = yield Recall(self._key(self._view), "")
            self._turn = None if recalled.latest else "later"

    def _change(self, event: Event, view: TaskView, size: float, whole: bool) -> Steps[Change | None]:
        receipt = reply = None
        try:
            if not self._gave_up and (whole or self._signs_progress):
                yield Compute(size, view.apply, (event,))
                receipt, reply = yield from self._receipts_for(event, view, whole)
        except Malformed as error:
            if view is self._view:
                self.give_up(error)
            else:
                self._report(view, error)
        return Change(event, receipt, reply) if receipt or reply or event.is_occupied else None

    def _report(self, view: TaskView, error: Exception) -> None:
        report_unsigned(view.task_id, error)
        self.failed_task = view.task_id
        self._cause = f"its end could not be signed: {cause_of(error)}"

    def _receipts_for(self, event: Event, view: TaskView, whole: bool) -> Steps[tuple[bytes | None, bytes | None]]:
        if view.unusual and self.call.may_be_foreign and not self.call.names_extension:
            return None, None  # any API may have a task whose state is "completed"
        if view.closing and not view.is_kept_by(view.closing):
            raise Malformed("the closing task takes back what the stream said")
        view = view.closing or view
        # A new task that is finished already needs no note: its claims go straight into the receipt.
        if not view.closed_by and (self.call.task_id or not view.outcome):
            yield from self._note_claims(view)
        is_outcome = whole and view.outcome is not None
        if is_outcome or self._gets_reply_receipt(event, view):
            try:
                with telemetry.span("sign", task_id=view.task_id):
                    signed: tuple[bytes | None, bytes | None] = yield InTime(self._sign(event, view, is_outcome))
                    return signed
            except Exception as error:
                self._report(view, error)
                if is_outcome:  # so that the next read of the task can still name the request
                    yield from self._note_claims(view)
        return None, None

    def _gets_reply_receipt(self, event: Event, view: TaskView) -> bool:
        if view.closed_by:
            return view.closed_by == MESSAGE and self.call.sends and bool(event.body)
        if view.is_pause:
            return self._signs_pauses
        return self._signs_progress and event.has_text

    def _sign(self, event: Event, view: TaskView, is_outcome: bool) -> Steps[tuple[bytes | None, bytes | None]]:
        call = self.call
        if is_outcome and not (view.whole or call.begins):
            if self._can_fetch:
                self.fetched = yield from complete(view)
            else:
                raise PartialView("the task did not come whole, and there is no get_task hook to fetch it")
        assert self._issuer
        claims = [] if call.operation == LIST else self.claims.gathered
        is_new = call.sends and self.claims.task is None and not view.closed_by
        answer = Answer(self._key(view), view, event, self.fetched, claims, call.sends, is_new, self._turn)
        is_end = call.sends and view.ended
        self._unsigned = answer if is_end else None
        if is_outcome:
            receipts: tuple[bytes | None, bytes | None] = yield from self._issuer.for_outcome(answer)
        else:
            receipts = None, (yield from self._issuer.for_reply(answer))
        self._unsigned, self._is_signed = None, is_end
        return receipts

    def _note_claims(self, view: TaskView) -> Steps[None]:
        if self._sent and self.claims.task is None:
            self.claims.task = self._key(view)
            if self._issuer and self.call.begins:
                self._issuer.senders.began(view.task_id, self.sender)
            yield Begin(self.claims.task, self.claims.gathered)
            self.close()

    def _key(self, view: TaskView) -> TaskKey:
        return self.task_key(view.task_id)

    def task_key(self, task_id: str) -> TaskKey:
        assert self._issuer
        return TaskKey(self._issuer.did, self.call.tenant, task_id)
