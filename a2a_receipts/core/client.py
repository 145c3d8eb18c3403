"""One call as its caller sees it. Only three kinds of reply pass, and whatever is none of them is refused:

1. An error, if the reply has shown no content before it.
2. An unfinished task, which a caller who asked to wait could not take for the outcome.
3. A finished task that an accepted receipt covers.
"""

import re
from functools import partial
from typing import Any

from yarl import URL

from ..base.errors import Malformed
from ..base.limits import Limits
from ..verify import binding
from ..verify.expectations import Expectations
from ..verify.verdict import RefusalCode, Verdict
from ..wire.calls import LIST
from ..wire.dialects import PAUSED
from ..wire.digests import TaskView, join_runs
from ..wire.events import ARTIFACT, ERROR, MESSAGE, STATUS, Event
from ..wire.own_calls import OwnCall
from .conversations import Conversations, Key
from .needs import Compute, Deliver, Steps, Verify, VerifyCard
from .tasks import PartialView, complete, fetch_task

# Put into a URL as it is, such an id would lead the caller's next poll to another task, or to a route we do not check.
_LEAVES_ITS_URL = re.compile(r"[/\\?#%\x00-\x1f]| \Z|\A\.\.?\Z|:(?:cancel|subscribe)\Z", re.IGNORECASE)


class ClientCall:
    """Made before the request is sent. The runtime then calls `receive_whole` or `receive_card`, or for a stream
    `receive_event` for each event and `receive_end`. Each raises Malformed for what it does not understand.
    """

    def __init__(
        self, own: OwnCall, url: URL, expected: Expectations, conversations: Conversations, limits: Limits
    ) -> None:
        self.call, self._digest, self._blocks = own
        self._url = url
        self._expected = expected
        self._conversations = conversations
        self._limits = limits
        self._view = TaskView(limits.artifacts_per_task, self.call.task_id)
        self._receipts: list[Any] = []  # in the stream's last events
        self._size = 0  # of the largest of those
        self._has_shown = False  # any content, in the stream
        self._remembered_state: str | None = None
        known = conversations.get(self._key(self.call.task_id))
        self.follows_a_message = bool(known.taken or known.in_doubt)
        # What the turns before this one delivered; None if we missed any of it.
        self._earlier = known.delivered if self.call.task_id else {}
        if self._digest and self.call.task_id:  # now, since the reply may never come
            conversations.sending(self._key(self.call.task_id), self._digest)

    @property
    def has_ended(self) -> bool:
        return self._view.ended

    @property
    def awaits_verdict(self) -> bool:
        """From here on, the caller's code must see nothing of the stream until `receive_end` is through."""
        return self._view.ended and self._view.closed_by != ERROR

    def receive_card(self, card: Any) -> Steps[None]:
        verdict: Verdict = yield VerifyCard(card, partial(self._expected.may_speak_for, self._url))
        yield Deliver(self._expected.judge_issuer(verdict, self._url, verdict.issuer) if verdict.issuer else verdict)

    def receive_whole(self, events: list[Event], size: int) -> Steps[None]:
        whole = self.call.shows_whole_tasks(events)
        for event in events:
            if event.kind in (STATUS, ARTIFACT):
                raise Malformed("it is one event of a stream, where a task is due")
            view = TaskView(self._limits.artifacts_per_task, self.call.task_id)
            yield Compute(size, self._fold, (view, event))
            if whole:
                self._remember(view)
                yield from self._conclude(view, event, [event.receipt] if view.outcome else [], size)
            elif view.outcome and self.call.lists_artifacts:
                yield from self._conclude_bare_entry(view)
            elif view.outcome and event.body.get("artifacts"):
                yield Deliver(binding.no_receipt("a list that need not be whole shows artifacts"))

    def receive_event(self, event: Event, size: int) -> Steps[None]:
        yield Compute(size, self._fold, (self._view, event))
        self._has_shown = self._has_shown or event.has_content
        self._remember(self._view)
        if self._view.outcome:
            self._receipts.append(event.receipt)
            self._size = max(self._size, size)

    def receive_end(self) -> Steps[None]:
        yield from self._conclude(self._view, None, self._receipts, self._size)

    def _fold(self, view: TaskView, event: Event) -> None:
        view.apply(event)
        polled_next = not view.ended or self.call.operation == LIST
        if polled_next and not self.call.dialect.rpc and _LEAVES_ITS_URL.search(view.task_id):
            raise Malformed("the task's id cannot stand in a URL")

    def _remember(self, view: TaskView) -> None:
        """After each event, since the reader may stop at any of them, and poll or answer."""
        paused = view.state in PAUSED
        is_news = paused or view.state != self._remembered_state
        if view.ended or not is_news or not (self._digest or (paused and self.call.task_id)):
            return
        # A subscription that does not open with the task may have missed anything.
        earlier = {} if view.whole else self._earlier if self._digest else None
        delivered = join_runs(earlier, view.runs) if paused and earlier is not None else None
        self._conversations.saw(self._key(view.task_id), view.state, self._digest, delivered)
        self._remembered_state = view.state

    def _conclude(self, view: TaskView, whole: Event | None, receipts: list[Any], size: int) -> Steps[None]:
        """`whole` is the reply's one event, and None for a stream."""
        if view.outcome:
            verdict = yield from self._verdict(view, receipts, size)
            yield Deliver(verdict, cite=True)
        elif why := self._why_refused(view, whole):
            yield Deliver(binding.no_receipt(why))

    def _why_refused(self, view: TaskView, whole: Event | None) -> str | None:
        if view.closed_by == MESSAGE:
            allowed = self._expected.allow_messages and self.call.sends
            return None if allowed else "the reply is only a message, which carries no receipt"
        if view.closed_by == ERROR:
            return "the stream ended with an error, after content that no receipt covers" if self._has_shown else None
        if view.state in PAUSED:
            return None
        if self.call.streams or whole is None:
            return "the stream ended before the task did"
        if not whole.has_content:
            return None  # a running task with no content is allowed: the caller uses its id to poll
        if self._blocks:
            return "the call asked to wait, but the reply has content from a task that is still running"
        return "the task has content, but no known state" if view.state == "unknown" else None

    def _conclude_bare_entry(self, view: TaskView) -> Steps[None]:
        """A list without any artifact is never signed. If we asked for them, the task's own receipt must fit it."""
        try:
            task = yield from fetch_task(view.task_id)
        except PartialView as error:
            yield Deliver(binding.no_receipt(f"a listed task has no receipt, and {error}"), cite=True)
        else:
            yield from self._conclude(view, task, [task.receipt], self._limits.receipt_bytes)

    def _verdict(self, view: TaskView, receipts: list[Any], size: int) -> Steps[Verdict]:
        key, receipt = self._key(view.task_id), receipts[0]
        verdict: Verdict = binding.no_receipt() if receipt is None else (yield Verify(receipt, size))
        if self._digest and self.call.task_id:
            self._conversations.saw(key, view.state, self._digest, None)
        if verdict.receipt is not None:
            signer = verdict.receipt["signature"]["kid"].partition("#")[0]
            verdict = yield from self._bind(self._expected.judge_issuer(verdict, self._url, signer), view)
            if any(each not in (None, receipt) for each in receipts):
                verdict = verdict.refused(RefusalCode.OUTCOME_MISMATCH, "the closing task has another receipt")
        if self._digest and not verdict:  # the caller may read the task again, and must not fare better for it
            self._conversations.saw(key, view.state, self._digest, None)
        return verdict

    def _bind(self, verdict: Verdict, view: TaskView) -> Steps[Verdict]:
        known, listed = self._conversations.get(self._key(view.task_id)), binding.request_digests(verdict)
        sent = {*known.taken, *filter(None, [self._digest])}
        if known.was_misheard(listed, sent, view.state):
            why = "a message of yours got no answer, and the agent seems to have received another in its place"
            verdict = verdict.refused(RefusalCode.REQUEST_MISMATCH, why)
        elif not set(known.in_doubt).issubset(listed):
            verdict = verdict.leaving_open("a message of yours that got no answer, and that the receipt does not list")
        if sent and not sent.union(known.in_doubt).issuperset(listed):
            verdict = verdict.leaving_open("the task's other messages, which this client did not send")

        # A task that our message began has no earlier artifacts. Fetching it would only paper over dropped events.
        if not view.whole and self.call.task_id:
            # If the receipt says that nobody else took a turn, we must have been sent every part.
            earlier = self._earlier if self.call.sends and set(listed) == sent else None
            try:
                yield from complete(view, earlier)
            except PartialView as error:
                return binding.partial(verdict, str(error))
            except Malformed as error:
                return verdict.refused(RefusalCode.OUTCOME_MISMATCH, str(error))
            if earlier is None:
                verdict = verdict.leaving_open("that the stream left out no artifact, nor the start of one")
        elif not view.has_every_start:
            return binding.partial(verdict, "the stream lacks the start of an artifact")
        if view.reordered:
            verdict = verdict.refused(RefusalCode.OUTCOME_MISMATCH, "the artifacts came in another order than signed")
        if view.restated not in (None, view.outcome):
            verdict = verdict.refused(RefusalCode.OUTCOME_MISMATCH, "the closing task differs from the stream")
        if view.replaced:
            verdict = verdict.leaving_open("chunks that a later one replaced")
        assert view.outcome
        return binding.bind(verdict, view.outcome, sent)

    def _key(self, task_id: str) -> Key:
        return str(self._url.origin()), self.call.tenant, task_id
