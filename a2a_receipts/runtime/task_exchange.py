"""The response to a call that yields tasks, whole or as a stream: each event goes through its ServerCall."""

import asyncio
from collections.abc import Awaitable, Callable

from ..base.errors import Malformed
from ..base.limits import Limits
from ..core.needs import Steps
from ..core.server import ServerCall
from ..format import jsontext
from ..wire import media
from ..wire.events import ERROR, Event
from ..wire.inflate import Inflater
from ..wire.lines import LineFramer, framer_for
from ..wire.replies import read_frame
from ..wire.splice import Change, set_receipts
from ..wire.sse import Frame, Framer
from .budget import FREE_BYTES, Room
from .context import TaskContext
from .driver import by_size
from .exchange import STALE_HEADERS, Exchange, Headers, Sink, as_malformed
from .recording import Recording

# An event is in the framer's buffer, and then in a frame twice: as it came, and as data.
_COPIES = 3
_EVENT_WEIGHT = 2


class TaskExchange(Exchange):
    """`write` raises Malformed for a stream whose compression turns out corrupt after its head has gone."""

    edits = True
    _is_parsed = False

    def __init__(
        self,
        state: ServerCall,
        context: TaskContext,
        echo_headers: list[str],
        limits: Limits,
        run: Callable[[Steps[list[Change]]], Awaitable[list[Change]]],
        leave: Callable[[], None] | None,
        recording: Recording | None = None,
    ) -> None:
        super().__init__(state.call, context, echo_headers, limits)
        self._state = state
        self._run = run
        self._leave = leave  # hands the task over to be followed
        self._recording = recording
        self._inflater: Inflater | None = None  # set for an event stream

    def close(self) -> None:
        self._state.close()
        super().close()
        if leave := self._leave:
            self._leave = None
            leave()

    @property
    def outlasts_caller(self) -> bool:
        return self._leave is not None and self._state.awaits_task

    async def rewrite(self, status: int, headers: Headers, body: bytes) -> bytes:
        if not media.is_event_stream(headers.get("Content-Type", "")):
            return await super().rewrite(status, headers, body)
        pieces, before = _Collector(), headers.copy()
        await self.start(status, headers, pieces)
        try:
            await self.write(body)
        except Malformed:
            headers.clear()
            headers.extend(before)
            return body
        await self.finish()
        return b"".join(pieces)

    async def start(self, status: int, headers: Headers, sink: Sink) -> None:
        await super().start(status, headers, sink)
        if self._held is None or not media.is_event_stream(self._content_type):
            return
        try:
            self._inflater = Inflater(headers.get("Content-Encoding"))
        except Malformed as error:
            self._give_up(error)
            return await self._release([])
        self._held = None
        self._room = room = Room(self._limits, self._limits.event_bytes, weight=_EVENT_WEIGHT)
        self._framer: Framer | LineFramer | None = framer_for(self._content_type, room.most_bytes)
        # A keep-alive may be written by another asyncio task while an event waits for its signature.
        self._turn = asyncio.Lock()
        for name in (*STALE_HEADERS, "Content-Length"):
            headers.popall(name, None)
        await self._to_caller(sink.head(headers))

    async def write(self, chunk: bytes) -> None:
        if self._inflater is None:
            return await super().write(chunk)
        async with self._turn:
            try:
                for piece in self._inflater.feed(chunk):
                    await self._pass_frames(piece)
            except Malformed as error:
                self._give_up(error)
                raise

    async def finish(self) -> None:
        if self._inflater is not None:
            async with self._turn:
                await self._pass_frames(None)
        await super().finish()

    async def _to_caller(self, sending: Awaitable[None]) -> None:
        try:
            await sending
        except ConnectionError:
            if not self.outlasts_caller:  # the first event will name the task, and then fail to go out as well
                raise

    async def _pass_frames(self, chunk: bytes | None) -> None:
        if (framer := self._framer) is None:
            return await self._sink.body(chunk) if chunk else None
        room, unfed = self._own_room(), chunk or b""
        try:
            if (size := min(framer.buffered + len(unfed), room.most_bytes)) > FREE_BYTES:
                await room.wait_to_hold(size, (_COPIES - 1) * size)
            unfed = b""
            for frame in framer.close() if chunk is None else framer.feed(chunk):
                data = await self._edit_frame(frame) if frame.data else frame.raw
                if room.reading.size:
                    room.keep_only((_COPIES + 1) * len(data))
                await self._to_caller(self._sink.body(data))
                room.reading.shrink()
        except Malformed as error:
            self._give_up(error)
            self._framer = None
            await self._sink.body(framer.unread() + unfed)
        room.held.shrink(_COPIES * framer.buffered if self._framer else 0)

    async def _edit_frame(self, frame: Frame) -> bytes:
        size = len(frame.raw)
        try:
            if frame.is_error:  # whatever it holds, it is no outcome
                await self._with_receipts(b"", [Event(ERROR, {}, (), self.call.dialect)])
                return frame.raw
            if size > FREE_BYTES:
                await self._own_room().wait_to_read([frame.data])
            self._require_utf_8(frame.data)
            event = await by_size(size, self._limits, read_frame, frame, self.call.dialect)
            if event and (data := await self._with_receipts(frame.data, [event])):
                return await by_size(size, self._limits, frame.with_data, data)
        except Exception as error:
            self._give_up(as_malformed(error))
        return frame.raw

    async def _edit(self, body: bytes) -> bytes | None:
        value, body = await by_size(len(body), self._limits, jsontext.loads_traffic, body)
        self._is_parsed = True
        return await self._with_receipts(body, self.call.read_reply(value))

    async def _with_receipts(self, data: bytes, events: list[Event]) -> bytes | None:
        changes = await self._run(self._state.receive(events, len(data)))
        try:
            changed = await by_size(len(data), self._limits, set_receipts, data, changes) if changes else None
            if self._recording and data:
                await self._recording.add(self._status, self._content_type, events[0], changed or data, changes)
            return changed
        finally:
            self._state.fetched = None  # its room has been given back

    def _give_up(self, error: Malformed) -> None:
        self._state.give_up(error)


class _Collector(list[bytes]):
    async def head(self, headers: Headers) -> None:
        """The caller holds the headers already."""

    async def body(self, data: bytes) -> None:
        self.append(data)
