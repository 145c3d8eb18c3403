"""One call as its caller sees it. Only these kinds of reply pass, and whatever is none of them is refused:

1. What an accepted receipt covers: a finished task, a message, a pause or a running task.
2. An error, or a running task, that has shown no content.
3. Unless the client is strict: a running task that a caller who asked to wait could not take for the outcome, and a
   pause or an allowed message from an agent that has never shown that it signs them.
"""

import json
import math
import re
from dataclasses import replace
from functools import partial
from typing import Any

from yarl import URL

from ..base.errors import Malformed
from ..base.limits import Limits
from ..format.claims import request_digests
from ..verify import binding
from ..verify.expectations import Expectations
from ..verify.verdict import RefusalCode, Verdict
from ..wire.calls import LIST
from ..wire.dialects import PAUSED
from ..wire.digests import TaskView
from ..wire.events import ARTIFACT, ERROR, MESSAGE, STATUS, TASK, Event
from ..wire.own_calls import OwnCall
from .conversations import Conversations, Delivered, Key
from .needs import Compute, Deliver, Steps, Verify, VerifyCard
from .tasks import PartialView, complete, fetch_task

# Put into a URL as it is, such an id would lead the caller's next poll to another task, or to a route we do not check.
_LEAVES_ITS_URL = re.compile(r"[/\\?#%\x00-\x1f\ud800-\udfff]| \Z|\A\.\.?\Z|:(?:cancel|subscribe)\Z", re.IGNORECASE)


class ClientCall:
    """Made before the request is sent. The runtime then calls `receive_whole` or `receive_card`, or for a stream
    `receive_event` for each event and `receive_end`. Each raises Malformed for what it does not understand.
    """

    def __init__(
        self, own: OwnCall, url: URL, expected: Expectations, conversations: Conversations, limits: Limits
    ) -> None:
        self.call, self._asked, self._blocks = own
        self.holds_back = expected.hold_stream  # the caller's code must not see the stream's latest events yet
        self._url = url
        self._expected = expected
        self._conversations = conversations
        self._limits = limits
        self._view = TaskView(limits.artifacts_per_task, self.call.task_id, begins=self.call.begins)
        self._last: list[Event] = []  # the event that ended the stream, and any closing task
        self._size = 0  # of the largest event
        self._events = 0
        self._has_shown = False  # any content, in the stream
        self._untold: Verdict | None = None
        self._remembered_state: str | None = None
        known = conversations.get(key := self._key(self.call.task_id))
        # The stream of a later turn may open with the task as it waited, old question and all.
        self._may_reopen = self.call.streams and self.call.sends and bool(self.call.task_id)
        self._old_question = known.question
        self.follows_a_message = bool(known.taken or known.in_doubt)
        # What the turns before this one delivered; None if we missed any of it.
        self._earlier = conversations.delivered(key) if self.call.task_id else {}
        # A subscription that does not open with the task may have missed anything.
        self._delivered = Delivered(self._earlier) if self._asked and self._earlier is not None else None
        if self._asked and self.call.task_id:  # now, since the reply may never come
            conversations.sending(key, self._asked)

    @property
    def has_ended(self) -> bool:
        return self._view.ended

    def receive_card(self, card: Any) -> Steps[None]:
        verdict: Verdict = yield VerifyCard(card, partial(self._expected.may_speak_for, self._url))
        yield Deliver(self._expected.judge_issuer(verdict, self._url, verdict.issuer) if verdict.issuer else verdict)

    def receive_whole(self, events: list[Event], size: int) -> Steps[None]:
        whole, self._size = self.call.shows_whole_tasks(events), size
        for event in events:
            if event.kind in (STATUS, ARTIFACT):
                raise Malformed("it is one event of a stream, where a task is due")
            view = TaskView(self._limits.artifacts_per_task, self.call.task_id)
            yield Compute(size, self._fold, (view, event))
            if whole:
                self._remember(view, event)
            if whole and view.ended:
                yield from self._conclude(view, [event])
            elif view.is_pause and (whole or event.reply_receipt is not None):
                yield from self._end_at_pause(view, (yield from self._pause_verdict(view, event)))
            elif view.outcome and self.call.lists_artifacts:
                yield from self._conclude_bare_entry(view, event)
            elif view.outcome and event.body.get("artifacts"):
                yield Deliver(binding.no_receipt("a list that need not be whole shows artifacts"))
            elif why := self._why_too_early(view, event):
                yield Deliver(binding.no_receipt(why))
            elif self._expected.strict and event.has_text:
                yield Deliver((yield from self._reply_verdict(view, event, "the unfinished task", progress=True)))

    def receive_event(self, event: Event, size: int) -> Steps[None]:
        view, self._size, self._untold = self._view, max(self._size, size), None
        yield Compute(size, self._fold, (view, event))
        self._events += 1
        self._has_shown = self._has_shown or (event.has_text if self._expected.strict else event.has_content)
        self._remember(view, event)
        if view.ended:
            self._last.append(event)
        # The official SDK stops reading at a message, so it must not get one before the verdict.
        self.holds_back |= self._expected.hold_stream or event.kind == MESSAGE or bool(view.outcome)
        if view.is_pause:
            verdict = yield from self._pause_verdict(view, event)
            reopens = event.kind == TASK and self._may_reopen and (self._events == 1 or self._repeats_question(view))
            if reopens and verdict is not None and (verdict or verdict.receipt is None):
                self._untold = verdict  # it is the answer only if nothing follows
                self.holds_back |= not verdict
            else:
                yield from self._tell(verdict)
                self.holds_back = reopens and self.holds_back

    def receive_end(self) -> Steps[None]:
        if self._view.ended:
            yield from self._conclude(self._view, self._last)
        elif self._view.is_pause:
            yield from self._end_at_pause(self._view, self._untold)
        elif self._view.state not in PAUSED or self._demands_signatures(self._view):
            yield Deliver(binding.no_receipt("the stream ended before the task did"))

    def _fold(self, view: TaskView, event: Event) -> None:
        view.apply(event)
        polled_next = not view.ended or self.call.operation == LIST
        if polled_next and not self.call.dialect.rpc and _LEAVES_ITS_URL.search(view.task_id):
            raise Malformed("the task's id cannot stand in a URL")

    def _remember(self, view: TaskView, event: Event) -> None:
        """After each event, since the reader may stop at any of them, and poll or answer."""
        if event.kind == TASK:  # which shows all that came before, in the task's own order
            self._delivered = Delivered({})
        paused = view.is_pause
        is_news = paused or view.state != self._remembered_state
        if view.ended or not is_news or not (self._asked or (paused and self.call.task_id)):
            return
        if delivered := self._delivered if paused else None:
            delivered.update(view.runs_of_pause)
        self._conversations.saw(
            self._key(view.task_id), view.state, self._asked, delivered, view.question if paused else ""
        )
        self._remembered_state = None if paused else view.state

    def _demands_signatures(self, view: TaskView) -> bool:
        held = self._expected.hold_stream and self.call.streams
        return view.unusual or held or self._expected.demands_signatures(self._url, self.call.base)

    def _repeats_question(self, view: TaskView) -> bool:
        return bool(self._old_question) and view.question == self._old_question

    def _end_at_pause(self, view: TaskView, verdict: Verdict | None) -> Steps[None]:
        if verdict and self._may_reopen and self._repeats_question(view):
            verdict = binding.no_receipt("the stream ended after repeating the question that was just answered")
        elif verdict and self._may_reopen and not self._old_question:
            verdict = verdict.leaving_open("that this pause is not the one which your message answered")
        yield from self._tell(verdict)

    def _tell(self, verdict: Verdict | None) -> Steps[None]:
        """Unless they are strict, programs take a verdict to mean that the task has ended."""
        if verdict is not None and (self._expected.strict or not verdict):
            yield Deliver(verdict)

    def _why_too_early(self, view: TaskView, event: Event) -> str | None:
        if self.call.streams:
            return "the stream ended before the task did"
        if self._blocks and event.has_content:
            return "the call asked to wait, but the reply has content from a task that is still running"
        return "the task has content, but no known state" if event.has_content and view.state == "unknown" else None

    def _conclude(self, view: TaskView, last: list[Event]) -> Steps[None]:
        if view.closed_by == ERROR:
            if self._has_shown:
                yield Deliver(
                    binding.no_receipt("the stream ended with an error, after content that no receipt covers")
                )
        elif view.closed_by == MESSAGE:
            allowed = self._expected.allow_messages and not self._demands_signatures(view)
            if not self.call.sends:
                yield Deliver(binding.no_receipt("the reply is only a message, where a task is due"))
            elif last[0].reply_receipt is not None or not allowed:
                yield Deliver((yield from self._reply_verdict(view, last[0], "the message")), cite=True)
        else:
            key = self._key(view.task_id)
            if self._asked and self.call.task_id:
                self._conversations.saw(key, view.state, self._asked, None)
            verdict = yield from self._task_verdict(view, last[0], last[0].receipt)
            if verdict and view.closing:
                verdict = yield from self._closing_verdict(view, view.closing, last[1], verdict)
            if self._asked and not verdict:  # the caller may read the task again, and must not fare better for it
                self._conversations.saw(key, view.state, self._asked, None)
            yield Deliver(verdict, cite=True)

    def _conclude_bare_entry(self, view: TaskView, entry: Event) -> Steps[None]:
        """A list without any artifact is never signed. If we asked for them, the task's own receipt must fit it."""
        try:
            task = yield from fetch_task(view.task_id)
        except PartialView as error:
            yield Deliver(binding.no_receipt(f"a listed task has no receipt, and {error}"), cite=True)
        else:
            shown, whole = (each.body.get("history") or [] for each in (entry, task))
            if type(shown) is type(whole) is list and shown and json.dumps(shown) == json.dumps(whole[-len(shown) :]):
                view = TaskView(self._limits.artifacts_per_task)  # the list showed only the last messages
                yield Compute(math.inf, view.apply, (replace(entry, body=entry.body | {"history": whole}),))
            yield from self._conclude(view, [task])

    def _pause_verdict(self, view: TaskView, event: Event) -> Steps[Verdict | None]:
        if event.reply_receipt is None and not self._demands_signatures(view):
            return None
        return (yield from self._reply_verdict(view, event, "the pause"))

    def _reply_verdict(self, view: TaskView, event: Event, what: str, *, progress: bool = False) -> Steps[Verdict]:
        verdict = yield from self._verify(event.reply_receipt, what)
        if verdict.receipt is None:
            return verdict
        return self._judge_requests(binding.bind(verdict, view, progress=progress), view, latest_only=True)

    def _task_verdict(self, view: TaskView, event: Event, receipt: Any) -> Steps[Verdict]:
        verdict = yield from self._verify(receipt, "the task")
        if verdict.receipt is None:
            return verdict
        # A task that our message began has no earlier artifacts. Fetching it would only paper over dropped events.
        if not view.whole and self.call.task_id:
            # If the receipt says that nobody else took a turn, we must have been sent every part.
            sent = {each.digest for each in self._conversations.get(self._key(view.task_id)).taken}
            alone = self.call.sends and set(request_digests(verdict.receipt["claims"])) == sent
            try:
                yield from complete(view, earlier := self._earlier if alone else None)
            except PartialView as error:
                return binding.partial(verdict, str(error))
            except Malformed as error:
                return verdict.refused(RefusalCode.OUTCOME_MISMATCH, str(error))
            if earlier is None:
                verdict = verdict.leaving_open("that the stream left out no artifact, nor the start of one")
        supplement = None if event.reply_receipt is None else (yield Verify(event.reply_receipt, self._size))
        verdict = binding.bind(verdict, view, supplement, asked=self._asked.digest if self._asked else None)
        assert verdict.receipt
        if self._expected.strict and view.is_empty and view.said and not binding.binds_every_answer(verdict.receipt):
            return binding.partial(verdict, "the answer is only in messages, which this agent's receipts do not bind")
        return self._judge_requests(verdict, view, latest_only=False)

    def _closing_verdict(self, view: TaskView, closing: TaskView, event: Event, first: Verdict) -> Steps[Verdict]:
        if not view.is_kept_by(closing):
            return first.refused(RefusalCode.OUTCOME_MISMATCH, "the closing task takes back what the stream said")
        verdict = yield from self._task_verdict(closing, event, event.receipt or first.receipt)
        for each in first.not_checked:
            verdict = verdict.leaving_open(each)
        return verdict

    def _verify(self, receipt: Any, what: str) -> Steps[Verdict]:
        if receipt is None:
            return binding.no_receipt(f"{what} carries no receipt")
        verdict: Verdict = yield Verify(receipt, self._size)
        if verdict.receipt is None:
            return verdict
        signer = verdict.receipt["signature"]["kid"].partition("#")[0]
        verdict = self._expected.judge_issuer(verdict, self._url, signer)
        if verdict and verdict.receipt and binding.binds_every_answer(verdict.receipt):
            self._expected.saw_signing(self._url, self.call.base, signer)
        return verdict

    def _judge_requests(self, verdict: Verdict, view: TaskView, *, latest_only: bool) -> Verdict:
        known = self._conversations.get(key := self._key(view.task_id))
        due = [*known.taken, *filter(None, [self._asked])]
        verdict = known.judge(verdict, due[-1:] if latest_only else due, view.state, strict=self._expected.strict)
        if verdict and verdict.receipt:
            self._conversations.accepted(key, request_digests(verdict.receipt["claims"]))
        return verdict

    def _key(self, task_id: str) -> Key:
        return str(self._url.origin()), self.call.tenant, task_id
