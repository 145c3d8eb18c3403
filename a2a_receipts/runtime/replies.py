"""The HTTP response to a call of our own, whose end is held back until the verdict is in."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from multidict import MultiMapping
from yarl import URL

from ..base.errors import Malformed
from ..base.limits import Limits
from ..core.client import ClientCall
from ..core.needs import Deliver, Need, Steps
from ..format.receipt import Receipt
from ..format.results import Reason
from ..verify import binding
from ..verify.verdict import Verdict
from ..wire import media
from ..wire.bodies import rejoined
from ..wire.calls import CARD, EXTENDED_CARD, GET, LIST
from ..wire.inflate import NO_CODING
from ..wire.lines import framer_for
from ..wire.replies import ReplyReader, read_frame
from ..wire.sse import Frame
from .driver import by_size, drive

_REDIRECTS = (301, 302, 303, 307, 308)


class Watcher(Protocol):
    """Is shown all that a reply's checks read, and all that they ask for."""

    def head(self, status: int, content_type: str) -> None: ...

    def read(self, data: bytes) -> None:
        """A whole body, or one event of a stream."""

    async def meet(self, meet: Callable[[Need], Awaitable[Any]], need: Need) -> Any: ...

    def around(self, checked: AsyncIterator[bytes]) -> AsyncIterator[bytes]: ...


class CheckedReply:
    """The adapter calls `check_head`, and then passes the decompressed body through `checked`."""

    def __init__(
        self, state: ClientCall, url: URL, meet: Callable[[Need], Awaitable[Any]], limits: Limits, *, says_a2a: bool
    ) -> None:
        self._state = state
        self.call = call = state.call
        self._url = url
        self._meet = meet
        self._limits = limits
        shared_route = call.operation in (GET, LIST) and not call.dialect.rpc
        self._maybe_foreign = shared_route and not says_a2a and not state.follows_a_message
        self._closes_at = 0.0
        self.streams = False
        self.signed_body: bytes | None = None  # for the adapter to send in place of the request's own
        self.signature: Receipt | None = None  # in that body
        self.extension_header = call.dialect.extension_header
        self._watcher: Watcher | None = None

    def watch(self, watcher: Watcher) -> None:
        self._watcher, self._meet = watcher, partial(watcher.meet, self._meet)

    async def check_head(self, status: int, headers: MultiMapping[str], *, decoded: bool) -> None:
        """`decoded` says that the adapter undoes the Content-Encoding."""
        content_type, coding, location = (
            ",".join(headers.getall(name, ())) for name in ("Content-Type", "Content-Encoding", "Location")
        )
        compressed = not decoded and coding.strip().lower() not in NO_CODING
        self._reader = ReplyReader(
            self.call, status, content_type, compressed=compressed, maybe_foreign=self._maybe_foreign
        )
        self._framer = framer_for(content_type, self._limits.event_bytes)
        self.streams = self.call.streams and media.is_event_stream(content_type)
        if self._watcher:
            self._watcher.head(status, content_type)
        # Whoever can redirect a call could choose the origin, and so the issuer that we expect.
        if status in _REDIRECTS and not (status >= 307 and self._only_moves_a_slash(location)):
            verdict = binding.no_receipt(f"the agent answered with a redirect (HTTP {status}), which is not followed")
            await self._meet(Deliver(verdict, always_raise=True))

    def checked(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Raises ReceiptRefused in place of the bytes that would complete an outcome which is not accepted."""
        checked = self._stream(chunks) if self.streams else self._whole(chunks)
        return self._watcher.around(checked) if self._watcher else checked

    def _only_moves_a_slash(self, location: str) -> bool:
        """Compared as text, since URL parsers differ."""
        path, query = self._url.raw_path, self._url.raw_query_string
        target = (path[:-1] if path.endswith("/") else path + "/") + (f"?{query}" if query else "")
        # Without a Location, aiohttp would follow a URI header to anywhere.
        is_path = target.startswith("/") and not target.startswith("//")
        return location == f"{self._url.origin()}{target}" or (location == target and is_path)

    async def _whole(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        taken, foreign, undecided = bytearray(), False, self._maybe_foreign
        while (
            not foreign and len(taken) <= self._limits.body_bytes and (chunk := await anext(chunks, None)) is not None
        ):
            taken += chunk
            if undecided and chunk.strip():
                foreign, undecided = self._reader.cannot_hold_an_object(taken), False
        body = bytes(taken)
        del taken
        if self._watcher:
            self._watcher.read(body)
        try:
            if not (foreign or undecided):
                await self._check_body(body)
        except Malformed as error:
            await self._unreadable(error)
        async for chunk in rejoined(body, chunks):
            yield chunk

    async def _check_body(self, body: bytes) -> None:
        if (size := len(body)) > self._limits.body_bytes:
            raise Malformed(f"it is larger than {self._limits.body_bytes} bytes")
        if self.call.operation in (CARD, EXTENDED_CARD):
            for card in await by_size(size, self._limits, self._reader.read_cards, body):
                await self._run(self._state.receive_card(card))
        else:
            events = await by_size(size, self._limits, self._reader.read_events, body)
            await self._run(self._state.receive_whole(events, size))

    async def _stream(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        framer, held = self._framer, bytearray()
        try:
            while True:
                chunk = await self._next_chunk(chunks)
                for frame in framer.close() if chunk is None else framer.feed(chunk):
                    held += frame.for_any_reader()
                    await self._check_frame(frame)
                    if held and not self._state.holds_back:
                        yield bytes(held)
                        held.clear()
                    elif len(held) - len(frame.raw) > self._limits.body_bytes:
                        raise Malformed(f"more than {self._limits.body_bytes} bytes would have to wait for the verdict")
                if chunk is None:
                    break
        except Malformed as error:
            await self._unreadable(error)
            async for chunk in rejoined(bytes(held) + framer.unread(), chunks):
                yield chunk
            return
        await self._run(self._state.receive_end())
        yield bytes(held)

    async def _check_frame(self, frame: Frame) -> None:
        if self._watcher and frame.data:
            self._watcher.read(frame.for_any_reader())
        self._reader.require_plain(frame.raw)
        size = len(frame.data)
        if size and (event := await by_size(size, self._limits, read_frame, frame, self.call.dialect)):
            await self._run(self._state.receive_event(event, size))

    async def _next_chunk(self, chunks: AsyncIterator[bytes]) -> bytes | None:
        """An agent that keeps the stream open after its last event gets a moment, and then we end it ourselves."""
        if not self._state.has_ended:
            return await anext(chunks, None)
        now = asyncio.get_running_loop().time()
        self._closes_at = self._closes_at or now + self._limits.settle_seconds
        try:
            async with asyncio.timeout_at(self._closes_at):
                return await anext(chunks, None) if now < self._closes_at else None
        except TimeoutError:
            return None

    async def _run(self, steps: Steps[None]) -> None:
        await drive(steps, self._meet, self._limits)

    async def _unreadable(self, error: Malformed) -> None:
        await self._meet(Deliver(Verdict(Reason.MALFORMED, f"the reply cannot be checked: {error}")))
