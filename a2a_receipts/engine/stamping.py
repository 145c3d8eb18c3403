"""Reads the tasks in one call's reply or stream, and gives the finished ones their receipts."""

import asyncio
import logging

from ..base import telemetry
from ..base.errors import Malformed, ReceiptsError, cause_of
from ..base.limits import Limits
from ..format import jsontext
from ..format.claims import REQUEST, claim
from ..ledger.protocol import TaskKey
from ..wire.calls import LIST, Call
from ..wire.dialects import member
from ..wire.digests import TaskView, request_digest
from ..wire.events import Event
from ..wire.splice import set_receipts
from .context import TaskContext, upstream_claim
from .fetching import FetchTask, fetch_finished
from .notary import Notary, Unanswered
from .offload import by_size


class PartialView(ReceiptsError):
    """The stream lacks earlier artifacts, and the whole task could not be had."""


def report_unsigned(task_id: str, error: Exception) -> None:
    known = {Malformed: "unreadable", PartialView: "partial_view", TimeoutError: "timeout"}
    telemetry.count("unsigned_outcomes", cause=known.get(type(error), "failure"))
    level = logging.WARNING if isinstance(error, Malformed | PartialView) else logging.ERROR
    telemetry.event(level, "outcome_unsigned", task_id=task_id[:200], cause=cause_of(error))


class Stamper:
    def __init__(
        self, notary: Notary, limits: Limits, call: Call, context: TaskContext, fetch: FetchTask | None
    ) -> None:
        self._notary = notary
        self._limits = limits
        self._call = call
        self._context = context
        self._fetch = fetch
        self._view = TaskView(limits.artifacts_per_task, call.task_id)
        self._message: Unanswered | None = None
        self._fault: Malformed | None = None  # once set, nothing more is signed in this exchange

    async def read_message(self) -> Malformed | None:
        """Takes the request's digest, which counts only once the agent answers with a task; or tells why not."""
        call, context = self._call, self._context
        try:
            digest = await by_size(call.size, self._limits, request_digest, call.message, call.dialect)
        except Malformed as error:
            return Malformed(f"in its message, {error}")
        await context._add([claim(REQUEST, "message", digest), *map(upstream_claim, filter(None, context.verdicts))])
        self._message = Unanswered(call.tenant, call.task_id, member(call.message, "messageId", str), digest, context)
        self._notary.expect(self._message)
        call.params = call.message = {}  # a stream may last for days
        return None

    def close(self) -> None:
        if self._message:
            self._notary.settle(self._message)

    def give_up(self, error: Malformed) -> None:
        """Signs nothing more. GET /tasks/... may be any application's route, so that is quiet until a task shows."""
        if self._fault is None and (self._view.state != "unknown" or not self._call.may_be_foreign):
            report_unsigned(self._view.task_id, error)
        self._fault = error

    async def stamp(self, data: bytes) -> bytes | None:
        """One reply or stream event, with its receipts; None if it needs no change. Raises Malformed if unreadable."""
        seen = await by_size(len(data), self._limits, self._read, data)
        changes = []
        deadline = asyncio.get_running_loop().time() + self._limits.signing_seconds
        for event, view in seen:
            if len(seen) > 1:
                await asyncio.sleep(0)  # signing may never wait, and a long list would hold the event loop
            receipt = await self._receipt(event, view, deadline) if view else None
            if receipt or event.is_occupied:
                changes.append((event, receipt))
        if not changes:
            return None
        return await by_size(len(data), self._limits, set_receipts, data, changes)

    def _read(self, data: bytes) -> list[tuple[Event, TaskView | None]]:
        events = self._call.read_reply(jsontext.loads(data))
        if not self._call.shows_whole_tasks(events):
            return [(event, None) for event in events]
        return [(event, self._follow(event)) for event in events]

    def _follow(self, event: Event) -> TaskView | None:
        listed = self._call.operation == LIST
        view = TaskView(self._limits.artifacts_per_task) if listed else self._view
        try:
            if self._fault is None:
                view.apply(event)
                return view
        except Malformed as error:
            if listed:
                report_unsigned(view.task_id, error)
            else:
                self.give_up(error)
        return None

    async def _receipt(self, event: Event, view: TaskView, deadline: float) -> bytes | None:
        call, context = self._call, self._context
        if view.closed_by:
            return None
        # A new task that is finished already needs no note: its claims go straight into the receipt.
        if self._message and context._task is None and (call.task_id or not view.outcome):
            await self._attach(view)
        if view.outcome is None:
            return None
        try:
            with telemetry.span("sign", task_id=view.task_id):
                async with asyncio.timeout_at(deadline):
                    if not view.whole:
                        await self._complete(view)
                    claims = [] if call.operation == LIST else context._claims
                    new = call.sends and context._task is None
                    return await self._notary.receipt_for(call.tenant, view.outcome, event, claims, likely_new=new)
        except Exception as error:
            report_unsigned(view.task_id, error)
            if self._message and context._task is None:
                await self._attach(view)  # so that the next read of the task can still name the request
            return None

    async def _attach(self, view: TaskView) -> None:
        await self._context._attach(TaskKey(self._notary.identity.did, self._call.tenant, view.task_id))
        self.close()

    async def _complete(self, view: TaskView) -> None:
        if self._fetch is None:
            if self._call.sends and not self._call.task_id and view.has_every_start:
                return  # this very message started the task, so nothing came before
            raise PartialView("the stream did not open with the task, and there is no get_task hook to fetch it")
        try:
            task = await fetch_finished(self._fetch, view.task_id)
        except Exception as error:
            raise PartialView(f"the whole task could not be fetched: {cause_of(error)}") from error
        await asyncio.to_thread(view.complete, task)
