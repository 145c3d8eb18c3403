"""One call as its agent sees it: whether the request is admitted, and which events of the reply get a receipt."""

import logging

from ..base import telemetry
from ..base.errors import Malformed, cause_of
from ..base.limits import Limits
from ..format.claims import REQUEST, claim
from ..ledger.protocol import Note, TaskKey
from ..verify.verdict import Verdict
from ..wire.calls import LIST, Call
from ..wire.digests import TaskView, request_digest
from ..wire.events import Event
from ..wire.refusals import Refuse
from ..wire.requests import Unreadable
from .admission import Admission
from .claims import TaskClaims, upstream_claim
from .issuing import Issuer
from .needs import Compute, InTime, Steps
from .tasks import PartialView, complete
from .unanswered import Sent

# An event whose slot must change, and its receipt. None empties the slot.
Change = tuple[Event, bytes | None]


def report_unsigned(task_id: str, error: Exception) -> None:
    known = {Malformed: "unreadable", PartialView: "partial_view", TimeoutError: "timeout"}
    telemetry.count("unsigned_outcomes", cause=known.get(type(error), "failure"))
    level = logging.WARNING if isinstance(error, Malformed | PartialView) else logging.ERROR
    telemetry.event(level, "outcome_unsigned", task_id=task_id[:200], cause=cause_of(error))


class ServerCall:
    """The runtime calls `admit`, then `receive` for a whole reply or for each event of a stream, then `close`.

    Without an issuer, or for a call that yields no tasks, nothing is signed and `receive` must not be called.
    """

    def __init__(self, call: Call, issuer: Issuer | None, limits: Limits, *, can_fetch: bool) -> None:
        self.call = call
        self.signs = issuer is not None and call.yields_tasks
        self.verdicts: tuple[Verdict, ...] = ()  # on the receipts that came with the request
        self.claims = TaskClaims(limits.claims_per_type)
        self.fetched: Event | None = None  # the whole task, if the events showed only part of it
        self._issuer = issuer
        self._limits = limits
        self._can_fetch = can_fetch
        self._view = TaskView(limits.artifacts_per_task, call.task_id)
        self._sent: Sent | None = None
        self._receipt: bytes | None = None
        self._gave_up = False

    def admit(self, admission: Admission) -> Steps[Refuse | None]:
        call, digest = self.call, None
        if call.receipts:
            self.verdicts = yield from admission.verdicts(call, self._can_fetch)
        if refusal := admission.refusal(call, self.verdicts):
            return refusal
        if self.signs and call.sends:
            try:
                digest = yield Compute(call.size, request_digest, (call.message, call.dialect))
            except Malformed as error:
                fault = Malformed(f"in its message, {error}")
                if refusal := admission.unreadable(Unreadable(str(fault), call, suspect=False)):
                    return refusal
                self.give_up(fault)
        # Last, so that a request refused for another cause uses up nothing.
        if self.verdicts and (refusal := (yield from admission.consume(call, self.verdicts))):
            return refusal
        if digest and self._issuer:
            # These count only once the agent answers with a task.
            self.claims.add([claim(REQUEST, "message", digest), *map(upstream_claim, filter(None, self.verdicts))])
            self._sent = Sent(call, digest, self.claims)
            self._issuer.unanswered.add(self._sent)
            call.params = call.message = {}  # a stream may last for days
        return None

    def receive(self, events: list[Event], size: int) -> Steps[list[Change]]:
        """Never raises for bad content, which passes unsigned."""
        changes: list[Change] = []
        listed, whole = self.call.operation == LIST, self.call.shows_whole_tasks(events)
        for event in events:
            view, receipt = TaskView(self._limits.artifacts_per_task) if listed else self._view, None
            try:
                if whole and not self._gave_up:
                    yield Compute(size, view.apply, (event,))
                    receipt = yield from self._receipt_for(event, view)
            except Malformed as error:
                if listed:
                    report_unsigned(view.task_id, error)
                else:
                    self.give_up(error)
            if receipt or event.is_occupied:
                changes.append((event, receipt))
        return changes

    def give_up(self, error: Malformed) -> None:
        """Signs nothing more. GET /tasks/... may be any application's route, so that is quiet until a task shows."""
        if not self._gave_up and (self._view.state != "unknown" or not self.call.may_be_foreign):
            report_unsigned(self._view.task_id, error)
        self._gave_up = True

    def close(self) -> None:
        if self._sent and self._issuer:
            self._issuer.unanswered.remove(self._sent)

    def _receipt_for(self, event: Event, view: TaskView) -> Steps[bytes | None]:
        if view.restated and view.restated != view.outcome and self._receipt:
            raise Malformed("the closing task differs from the stream before it")
        if view.restated or view.closed_by:
            return self._receipt
        # A new task that is finished already needs no note: its claims go straight into the receipt.
        if self.call.task_id or not view.outcome:
            yield from self._note_claims(view)
        if view.outcome:
            try:
                with telemetry.span("sign", task_id=view.task_id):
                    receipt: bytes = yield InTime(self._sign(event, view))
                self._receipt = receipt
                return receipt
            except Exception as error:
                report_unsigned(view.task_id, error)
                yield from self._note_claims(view)  # so that the next read of the task can still name the request
        return None

    def _sign(self, event: Event, view: TaskView) -> Steps[bytes]:
        call = self.call
        if not view.whole and self._can_fetch:
            self.fetched = yield from complete(view)
        # If this very message started the task, nothing came before it.
        elif not view.whole and not (call.sends and not call.task_id and view.has_every_start):
            raise PartialView("the task did not come whole, and there is no get_task hook to fetch it")
        assert self._issuer and view.outcome
        claims = [] if call.operation == LIST else self.claims.gathered
        shown, new = self.fetched or event, call.sends and self.claims.task is None
        occupant = shown.receipt if event.receipt is None else event.receipt
        task = self._key(view)
        return (yield from self._issuer.receipt_for(task, view.outcome, claims, shown, occupant, likely_new=new))

    def _note_claims(self, view: TaskView) -> Steps[None]:
        if self._sent and self.claims.task is None:
            self.claims.task = self._key(view)
            yield Note(self.claims.task, self.claims.gathered)
            self.close()

    def _key(self, view: TaskView) -> TaskKey:
        assert self._issuer
        return TaskKey(self._issuer.did, self.call.tenant, view.task_id)
