"""Gathers what an agent was asked and what it answered, for the archive. Nothing here raises into a call."""

import math
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlsplit

from ..base.errors import cause_of
from ..base.limits import Limits
from ..base.threads import to_its_end
from ..core.needs import Compute, Fetch, Steps
from ..core.server import ServerCall
from ..format import jsontext
from ..format.claims import OUTCOME, PAUSE, claims_of
from ..format.receipt import Receipt
from ..ledger import archive
from ..ledger.protocol import TaskKey
from ..wire import media, transcript
from ..wire.calls import asked_version
from ..wire.events import ERROR, MESSAGE, TASK, Event
from ..wire.splice import Change, set_receipts
from .archiving import Archiver, report_missing
from .driver import by_size
from .incoming import Incoming

_NO_ROOM = "the {} is larger than archived_bytes, or there was no room for it in memory"


class Recording:
    """Of a call that reads a task. It is kept if it is the first to show the answer to an archived request."""

    def __init__(self, archiver: Archiver, state: ServerCall) -> None:
        self._archiver, self._state, self._call = archiver, state, state.call

    async def add(self, status: int, content_type: str, event: Event, data: bytes, changes: list[Change]) -> None:
        """`data` is a reply, or one event of a stream, with its receipts."""
        with self._harmless():
            self._conclude(event, data, changes)

    def fetch_answer(self) -> Steps[None]:
        """Reads a finished task as a caller would have."""
        task: Event = yield Fetch(self._call.task_id)
        data = yield Compute(math.inf, transcript.as_got, (self._call, task))
        events = self._call.read_reply((yield Compute(len(data), jsontext.loads, (data,))))
        changes = yield from self._state.receive(events, len(data))
        data = yield Compute(len(data), set_receipts, (data, changes))
        if why := self._conclude(events[0], data, changes):
            report_missing(self._call.task_id, why)

    def _conclude(self, event: Event, data: bytes, changes: list[Change]) -> str | None:
        """Gives why not."""
        receipt, view = _receipt_in(changes), self._state.view
        if event.kind != TASK or not (receipt and (claims_of(receipt, OUTCOME) or claims_of(receipt, PAUSE))):
            return "the agent no longer shows the task as it was signed"
        if not (space := self._archiver.space()).take(len(data)):
            return _NO_ROOM.format("answer")
        content = transcript.polled(self._call, view.task_id, view.context_id, data.removeprefix(BOM_UTF8))
        names = self._state.task_key(view.task_id), view.context_id, receipt["content_id"]
        self._archiver.put(archive.conclude, archive.Entry(*names, content, self._call.dialect.name), space)
        return None

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            report_missing(self._state.view.task_id, cause_of(error))


class SendRecording(Recording):
    """Of a call that sends a message. It is kept once the agent answers with a task or a message."""

    def __init__(self, archiver: Archiver, state: ServerCall) -> None:
        super().__init__(archiver, state)
        self._space = archiver.space()
        self._opening = self._fetched = b""
        self._stored: archive.Entry | None = None  # the request alone, while its stream is open
        self._head: tuple[int, str] | None = None
        self._data = bytearray()
        self._receipt: Receipt | None = None  # on the latest event
        self._lacks_request = self._lacks_reply = self._lacks_whole_task = False

    async def take_request(self, request: Incoming, params: dict[str, Any], subject_card: str, limits: Limits) -> None:
        """Of the headers and the query, only the version is kept: any other may be a credential."""
        call, card = self._call, urlsplit(subject_card)
        path = request.dropped_prefix + (request.raw_path or quote(request.path))
        url = f"{card.scheme}://{card.netloc.rpartition('@')[2]}{path}"
        version = asked_version(request.headers.get("A2A-Version", ""), request.query)
        with self._harmless():
            if call.size <= self._archiver.most_bytes:
                self._opening = await by_size(call.size, limits, transcript.opening, call, params, url, version)
        if not (self._opening and self._space.take(len(self._opening))):
            self._opening, self._lacks_request = transcript.opening(call, {}, url, version), True

    async def add(self, status: int, content_type: str, event: Event, data: bytes, changes: list[Change]) -> None:
        state = self._state
        with self._harmless():
            # The task may outlive this process, and whoever follows it then can add only the answer.
            if self._head is None and state.claims.task and media.is_event_stream(content_type):
                self._stored = self._store(state.claims.task, transcript.closing(), "")
            self._head = status, content_type
            if event.kind != ERROR:
                self._receipt = _receipt_in(changes)
            if self._lacks_reply or not self._space.take(len(data) + 1):
                self._lacks_reply, self._data = True, bytearray()
                return self._space.release() if self._stored else None
            self._data += b"," if self._data else b""
            self._data += data.removeprefix(BOM_UTF8)
            if state.fetched:
                self._lacks_whole_task = not await self._take_fetched(state.fetched)

    def close(self, leave: Callable[[TaskKey | None], None]) -> None:
        """`leave` is given the task, if that has ended and its answer must yet be fetched for the archive."""
        unanswered = None
        with self._harmless():
            unanswered = self._keep()
        # The call's objects may stay until the collector runs.
        self._opening = self._fetched = b""
        self._data, self._space = bytearray(), self._archiver.space()
        leave(unanswered)

    def _keep(self) -> TaskKey | None:
        state, receipt = self._state, self._receipt
        unsigned = None if receipt else state.left_unsigned()
        task = state.task_key(receipt["task_id"]) if receipt else unsigned.task if unsigned else state.claims.task
        if task is None:
            return None
        is_whole = not (self._lacks_reply or self._lacks_whole_task)
        content_id = receipt["content_id"] if receipt and is_whole else ""
        if self._stored:
            entry = replace(self._stored, context_id=state.view.context_id, content_id=content_id)
            self._archiver.put(archive.replace_replies, replace(entry, content=self._closing()), self._space)
        else:
            self._store(task, self._closing(), content_id)
        if self._lacks_reply and (state.view.is_pause or state.view.closed_by == MESSAGE):
            report_missing(task.task_id, _NO_ROOM.format("answer"))
        return task if state.view.outcome and not is_whole else None

    async def _take_fetched(self, task: Event) -> bool:
        """A get_task hook may give another version of A2A than the call is in."""
        if task.dialect.states is self._call.dialect.states:
            got = await to_its_end(transcript.as_got, self._call, task)
            self._fetched = got if self._space.take(len(got)) else b""
        return bool(self._fetched)

    def _closing(self) -> bytes:
        if not (self._head and self._data):
            return transcript.closing()
        streamed = media.is_event_stream(self._head[1])
        return transcript.closing(transcript.reply(*self._head, self._data, streamed=streamed, fetched=self._fetched))

    def _store(self, task: TaskKey, closing: bytes, content_id: str) -> archive.Entry:
        """Gives the entry without its content."""
        if self._lacks_request:
            report_missing(task.task_id, _NO_ROOM.format("request"))
        names, opening = (task, self._state.view.context_id, content_id), self._opening
        entry = archive.Entry(*names, opening + closing, self._call.dialect.name, len(opening))
        self._archiver.put(self._archiver.store, entry, self._space)
        self._opening, self._space = b"", self._archiver.space()
        return replace(entry, content=b"")


def _receipt_in(changes: list[Change]) -> Receipt | None:
    text = changes and (changes[0].receipt or changes[0].reply_receipt)
    return jsontext.loads(text) if text else None
