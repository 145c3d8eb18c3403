"""One call of our own, and the verdict on the task that answers it."""

import asyncio
from dataclasses import replace
from typing import Any

from yarl import URL

from ..base.errors import Malformed, cause_of
from ..verify import binding
from ..verify.verdict import RefusalCode, Verdict
from ..wire.calls import Call
from ..wire.dialects import PAUSED
from ..wire.digests import TaskView, join_runs
from ..wire.events import MESSAGE, Event
from .checker import ReplyChecker
from .context import current
from .conversations import Delivered, Key
from .fetching import FetchTask, fetch_finished


class Turn:
    """`digest` is that of the message that the call sends, if it sends one."""

    def __init__(self, checker: ReplyChecker, call: Call, url: URL, digest: str | None) -> None:
        self._checker = checker
        self._call = call
        self._url = url
        self._digest = digest
        self._citing = current.get()  # the task that made the call, wherever its reply comes to be read
        # What the turns before this one delivered; None if we missed any of it.
        self._earlier: Delivered | None = {}
        self.follows_a_message = False
        if call.task_id:
            known = checker.conversations.get(self._key(call.task_id))
            self._earlier, self.follows_a_message = known.delivered, bool(known.requests)
        self._recorded_state: str | None = None

    def observe(self, view: TaskView) -> None:
        """Called after each event, since the reader may stop at any of them, and poll or answer."""
        paused = view.state in PAUSED
        shows_a_pause = paused and bool(self._call.task_id)
        if view.ended or not (self._digest or shows_a_pause) or (view.state == self._recorded_state and not paused):
            return
        # A subscription that does not open with the task may have missed anything.
        earlier = {} if view.whole else self._earlier if self._digest else None
        delivered = join_runs(earlier, view.runs) if paused and earlier is not None else None
        self._checker.conversations.record(self._key(view.task_id), self._digest, delivered)
        self._recorded_state = view.state

    async def conclude(self, view: TaskView, last: Event, fetch: FetchTask, size: int) -> None:
        if view.closed_by == MESSAGE and not (self._checker.allow_messages and self._call.sends):
            await self._checker.deliver(binding.no_receipt("the reply is only a message, which carries no receipt"))
        elif view.outcome:
            await self._checker.deliver(await self._verdict(view, last.receipt, fetch, size), self._citing)

    async def conclude_bare_entry(self, view: TaskView, fetch: FetchTask) -> None:
        """A list without any artifact is never signed. If we asked for them, the task's own receipt must fit it."""
        try:
            receipt = (await self._fetch(fetch, view)).receipt
        except Exception as error:
            verdict = binding.no_receipt(f"a listed task could not be fetched: {cause_of(error)}")
        else:
            verdict = await self._verdict(view, receipt, fetch, self._checker.limits.receipt_bytes)
        await self._checker.deliver(verdict, self._citing)

    async def _fetch(self, fetch: FetchTask, view: TaskView) -> Event:
        async with asyncio.timeout(self._checker.limits.signing_seconds):
            return await fetch_finished(fetch, view.task_id)

    async def _verdict(self, view: TaskView, receipt: Any, fetch: FetchTask, size: int) -> Verdict:
        if receipt is None:
            return binding.no_receipt()
        verdict = await self._checker.verifier.verify_value(receipt, size)
        if verdict.receipt is None:
            return verdict
        if not self._checker.is_expected(self._url, signer := verdict.receipt["signature"]["kid"].partition("#")[0]):
            why = f"{signer} is neither an issuer that you pinned nor a did:web on {self._url.origin()}"
            verdict = verdict.refused(RefusalCode.UNEXPECTED_ISSUER, why)
        sent = {*self._checker.conversations.get(self._key(view.task_id)).requests, *filter(None, [self._digest])}
        if sent and binding.request_digests(verdict) - sent:
            verdict = _unchecked(verdict, "the task's other messages, which this client did not send")

        # A task that our message began has no earlier artifacts. Fetching it would only paper over dropped events.
        if not view.whole and self._call.task_id:
            try:
                task = await self._fetch(fetch, view)
            except Exception as error:
                return binding.partial(verdict, f"the whole task could not be fetched: {cause_of(error)}")
            # If the receipt says that nobody else took a turn, we must have been sent every part.
            earlier = self._earlier if self._call.sends and binding.request_digests(verdict) == sent else None
            try:
                await asyncio.to_thread(view.complete, task, earlier)
            except Malformed as error:
                return verdict.refused(RefusalCode.OUTCOME_MISMATCH, str(error))
            if earlier is None:
                verdict = _unchecked(verdict, "that the stream left out no artifact, nor the start of one")
        elif not view.has_every_start:
            return binding.partial(verdict, "the stream lacks the start of an artifact")
        if view.replaced:
            verdict = _unchecked(verdict, "chunks that a later one replaced")
        assert view.outcome
        return binding.bind(verdict, view.outcome, sent)

    def _key(self, task_id: str) -> Key:
        return str(self._url.origin()), self._call.tenant, task_id


def _unchecked(verdict: Verdict, what: str) -> Verdict:
    return replace(verdict, not_checked=(*verdict.not_checked, what))
