"""Reads the reply to a call of our own, and holds back its end until the verdict is in."""

import asyncio
import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from multidict import CIMultiDict, MultiMapping
from yarl import URL

from ..base.errors import Malformed
from ..format import jsontext
from ..format.results import Reason
from ..verify import binding
from ..verify.cards import verify_card
from ..verify.verdict import Verdict
from ..wire import media
from ..wire.calls import CARD, EXTENDED_CARD, GET, LIST, asked_version, read_route
from ..wire.dialects import PAUSED, snake_case
from ..wire.digests import TaskView
from ..wire.events import ARTIFACT, ERROR, STATUS, Event, holds_payload, read_event
from ..wire.sse import Frame, Framer
from .checker import ReplyChecker
from .exchange import add_extension
from .fetching import Ask, FetchTask, ask_for_task
from .offload import by_size
from .own_requests import OwnCall, read_own_call, rejoined
from .turn import Turn

_REDIRECTS = (301, 302, 303, 307, 308)
# An object or a list of them, in any of the encodings that json.loads detects.
_JSON_OBJECT = re.compile(rb"\s*(?:[{\xef\xfe\xff\0]|\[\s*(?:[{\0]|\Z))")
_EVENT = re.compile(rb"(?:\A|[\r\n])data:")
# The SDKs read a card that lacks a name, and pass over an "error" beside its addresses.
_CARD_MEMBERS = frozenset(
    spelled
    for name in ("name", "url", "supportedInterfaces", "additionalInterfaces", "securitySchemes")
    for spelled in (name, snake_case(name))
)
# Put into a URL as it is, such an id would lead the caller's next poll to another task, or to a route we do not check.
_LEAVES_ITS_URL = re.compile(r"[/\\?#%\x00-\x1f]| \Z|\A\.\.?\Z|:(?:cancel|subscribe)\Z", re.IGNORECASE)


async def expect_reply(
    checker: ReplyChecker, method: str, url: URL, headers: CIMultiDict[str], body: bytes
) -> "PendingReply | None":
    """None for other traffic. Asks for the extension in `headers`."""
    route = read_route(method, url.path, url.raw_query_string, headers.get("A2A-Version", ""))
    try:
        own = await by_size(len(body), checker.limits, read_own_call, route, url.path, body)
    except Malformed as error:
        await checker.deliver(Verdict(Reason.MALFORMED, f"no reply to this request can be checked: {error}"))
        return None
    if own is None:
        return None
    call = own.call
    if not (call.yields_tasks or (checker.verify_cards and call.operation in (CARD, EXTENDED_CARD))):
        return None
    add_extension(headers, call.dialect.extension_header)
    says_a2a = "A2A-Version" in headers or bool(asked_version("", url.raw_query_string))
    return PendingReply(checker, own, url, says_a2a=says_a2a)


class PendingReply:
    """The shell calls `check_head`, and then passes the decompressed body through `checked`."""

    def __init__(self, checker: ReplyChecker, own: OwnCall, url: URL, *, says_a2a: bool) -> None:
        self._checker = checker
        self._limits = checker.limits
        self._call = call = own.call
        self._blocks = own.blocks
        self._url = url
        self._turn = Turn(checker, call, url, own.digest)
        # GET /tasks/... may be any API's route. Its reply then passes, unless a reader could find a task in it.
        shared_route = call.operation in (GET, LIST) and not call.dialect.rpc
        self._maybe_foreign = shared_route and not says_a2a and not self._turn.follows_a_message
        self._failed = self._compressed = False
        self._charsets: list[str] = []
        self.streams = False
        self.extension_header = call.dialect.extension_header

    async def check_head(self, status: int, headers: MultiMapping[str], *, decoded: bool) -> None:
        """`decoded` says that the shell undoes the Content-Encoding."""
        self._failed = not 200 <= status < 300
        self._compressed = not decoded and _joined(headers, "Content-Encoding").lower() not in ("", "identity")
        self._charsets = media.other_charsets(_joined(headers, "Content-Type"))
        self.streams = self._call.streams and media.is_event_stream(headers.get("Content-Type", ""))
        # Whoever can redirect a call could choose the origin, and so the issuer that we expect.
        if status in _REDIRECTS and not (status >= 307 and self._only_moves_a_slash(_joined(headers, "Location"))):
            verdict = binding.no_receipt(f"the agent answered with a redirect (HTTP {status}), which is not followed")
            await self._checker.deliver(verdict, always_raise=True)

    def checked(self, chunks: AsyncIterator[bytes], ask: Ask) -> AsyncIterator[bytes]:
        """Raises ReceiptRefused in place of the bytes that would complete an outcome which is not accepted."""
        fetch = partial(ask_for_task, ask, self._call)
        return self._stream(chunks, fetch) if self.streams else self._whole(chunks, fetch)

    def _only_moves_a_slash(self, location: str) -> bool:
        """Compared as text, since URL parsers differ."""
        path, query = self._url.raw_path, self._url.raw_query_string
        target = (path[:-1] if path.endswith("/") else path + "/") + (f"?{query}" if query else "")
        return location == f"{self._url.origin()}{target}" or (location == target and not target.startswith("//"))

    def _cannot_hold_an_object(self, start: bytes | bytearray) -> bool:
        return not (self._compressed or media.can_disguise_json(self._charsets) or _JSON_OBJECT.match(start))

    async def _whole(self, chunks: AsyncIterator[bytes], fetch: FetchTask) -> AsyncIterator[bytes]:
        taken, foreign, undecided = bytearray(), False, self._maybe_foreign
        while (
            not foreign and len(taken) <= self._limits.body_bytes and (chunk := await anext(chunks, None)) is not None
        ):
            taken += chunk
            if undecided and chunk.strip():
                foreign, undecided = self._cannot_hold_an_object(taken), False
        body = bytes(taken)
        del taken
        try:
            if not (foreign or undecided):
                await self._check_body(body, fetch)
        except Malformed as error:
            await self._unreadable(error)
        async for chunk in rejoined(body, chunks):
            yield chunk

    async def _check_body(self, body: bytes, fetch: FetchTask) -> None:
        if len(body) > self._limits.body_bytes:
            raise Malformed(f"it is larger than {self._limits.body_bytes} bytes")
        if self._failed and self._cannot_hold_an_object(body) and not _EVENT.search(body):
            return  # an error page, in which no reader can find a task
        self._require_plain(body)
        value = await by_size(len(body), self._limits, jsontext.loads, body)
        if type(value) is dict:
            is_error = (self._failed or "error" in value) and not holds_payload(value)
        else:
            is_error = self._failed and not _shows_a_task(value)
        if self._call.operation in (CARD, EXTENDED_CARD):
            if not is_error or (type(value) is dict and not _CARD_MEMBERS.isdisjoint(value)):
                card = value.get("result") if self._call.dialect.rpc and type(value) is dict else value
                expected = partial(self._checker.is_expected, self._url)
                await self._checker.deliver(await verify_card(card, self._checker.verifier, expected))
        elif not is_error and (not self._maybe_foreign or _shows_a_task(value)):
            await self._check_tasks(self._call.read_reply(value), fetch, len(body))

    async def _check_tasks(self, events: list[Event], fetch: FetchTask, size: int) -> None:
        call = self._call
        whole = call.shows_whole_tasks(events)
        for event in events:
            if event.kind in (STATUS, ARTIFACT):
                raise Malformed("it is one event of a stream, where a task is due")
            view = TaskView(self._limits.artifacts_per_task, call.task_id)
            await by_size(size, self._limits, self._follow, view, event)
            if whole:
                self._turn.observe(view)
                await self._conclude(view, event, fetch, size)
            elif view.outcome and call.lists_artifacts:
                await self._turn.conclude_bare_entry(view, fetch)
            elif view.outcome and event.body.get("artifacts"):
                await self._checker.deliver(binding.no_receipt("a list that need not be whole shows artifacts"))

    async def _conclude(self, view: TaskView, last: Event | None, fetch: FetchTask, size: int) -> None:
        if last is not None and view.ended:
            await self._turn.conclude(view, last, fetch, size)
        elif view.state in PAUSED:
            return
        elif self._call.streams:
            await self._checker.deliver(binding.no_receipt("the stream ended before the task did"))
        elif self._blocks and last is not None and (view.runs or last.status_message):
            # The caller would take this for the outcome. A bare running task only tells it what to poll.
            why = "the call asked to wait, but the reply has content from a task that is still running"
            await self._checker.deliver(binding.no_receipt(why))

    async def _stream(self, chunks: AsyncIterator[bytes], fetch: FetchTask) -> AsyncIterator[bytes]:
        framer, view = Framer(self._limits.event_bytes), TaskView(self._limits.artifacts_per_task, self._call.task_id)
        held: list[bytes] = []  # from the last event on, until we know that nothing follows it
        last, size = None, 0
        try:
            async for frame in self._frames(framer, chunks, view):
                held.append(frame.raw)
                self._require_plain(frame.raw)
                if frame.data:
                    last = await by_size(size := len(frame.data), self._limits, self._apply, view, frame)
                    self._turn.observe(view)
                if not view.ended:
                    last = None
                    yield held.pop()
        except Malformed as error:
            await self._unreadable(error)
            async for chunk in rejoined(b"".join([*held, framer.unread()]), chunks):
                yield chunk
            return
        await self._conclude(view, last, fetch, size)
        yield b"".join(held)

    async def _frames(self, framer: Framer, chunks: AsyncIterator[bytes], view: TaskView) -> AsyncIterator[Frame]:
        """An agent that keeps the stream open after its last event gets a moment, and then we end it ourselves."""
        while not view.ended and (chunk := await anext(chunks, None)) is not None:
            for frame in framer.feed(chunk):
                yield frame
        deadline = asyncio.get_running_loop().time() + self._limits.settle_seconds
        while view.ended and (chunk := await _next_before(deadline, chunks)) is not None:
            for frame in framer.feed(chunk):
                yield frame
        for frame in framer.close():
            yield frame

    def _apply(self, view: TaskView, frame: Frame) -> Event:
        if not frame.is_error:
            event = read_event(jsontext.loads(frame.data), self._call.dialect)
        elif b"{" in frame.data and type(value := jsontext.loads(frame.data)) is dict and holds_payload(value):
            raise Malformed("an error event holds a result")
        else:
            event = Event(ERROR, {}, (), self._call.dialect)
        self._follow(view, event)
        return event

    def _follow(self, view: TaskView, event: Event) -> None:
        view.apply(event)
        polled_next = not view.ended or self._call.operation == LIST
        if polled_next and not self._call.dialect.rpc and _LEAVES_ITS_URL.search(view.task_id):
            raise Malformed("the task's id cannot stand in a URL")

    def _require_plain(self, data: bytes) -> None:
        if self._compressed:
            raise Malformed("it is compressed in a way that the client did not undo")
        if not media.reads_as_utf_8(data, self._charsets):
            raise Malformed("it declares another charset than UTF-8")

    async def _unreadable(self, error: Malformed) -> None:
        await self._checker.deliver(Verdict(Reason.MALFORMED, f"the reply cannot be checked: {error}"))


def _joined(headers: MultiMapping[str], name: str) -> str:
    return ",".join(headers.getall(name, ()))


def _shows_a_task(value: Any) -> bool:
    if type(value) is not dict:
        return type(value) is list and any(map(_shows_a_task, value))
    status = value["status"] if type(value.get("status")) is dict else {}
    if value.get("artifacts") or status.keys() & {"state", "message", "update"}:
        return True
    return any(_shows_a_task(value.get(name)) for name in ("task", "tasks", "result"))


async def _next_before(deadline: float, chunks: AsyncIterator[bytes]) -> bytes | None:
    try:
        async with asyncio.timeout_at(deadline):
            return await anext(chunks, None) if asyncio.get_running_loop().time() < deadline else None
    except TimeoutError:
        return None
