"""One A2A exchange on the server's side: the agent's response goes in, and comes out with its receipts."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import Any, Protocol, Self

from multidict import CIMultiDict

from ..base import telemetry
from ..base.errors import Malformed, cause_of
from ..base.limits import Limits
from ..format.receipt import EXT_URI
from ..wire import media
from ..wire.calls import Call
from ..wire.inflate import Inflater, inflate
from ..wire.sse import Frame, Framer
from .context import TaskContext
from .offload import by_size
from .stamping import Stamper

Headers = CIMultiDict[str]

# They describe the agent's bytes, which are no longer what is sent.
_STALE_HEADERS = ("ETag", "Last-Modified", "Content-MD5", "Digest", "Content-Digest", "Repr-Digest", "Content-Encoding")
# Any application may serve GET /v1/card, and a name alone does not make its reply an agent's card.
_CARD_WORDS = re.compile(rb'"(?:capabilities|skills|supportedInterfaces|additionalInterfaces|protocolVersion)"')


class Sink(Protocol):
    """The way on to the caller. `head` is called once, before any `body`."""

    async def head(self, headers: Headers) -> None: ...

    async def body(self, data: bytes) -> None: ...


def add_extension(headers: Any, name: str) -> None:
    listed = [uri.strip() for line in headers.getall(name, ()) for uri in line.split(",") if uri.strip()]
    if EXT_URI not in listed:
        headers[name] = ", ".join([*listed, EXT_URI])


class Exchange:
    """The shell runs the handler inside `with exchange`. Then it either calls `rewrite` with a body that it has at
    hand, or `start`, `write` and `finish` with one that arrives in pieces. Bad content passes unsigned.

    Malformed is raised only where nothing can be passed on: by a stream whose compression turns out corrupt after
    its head has gone, and by an unreadable card if the shell has set `withholds_unreadable_card`.
    """

    def __init__(
        self,
        call: Call,
        context: TaskContext,
        limits: Limits,
        echo_headers: list[str],
        stamper: Stamper | None = None,
        rewrite_card: Callable[[bytes], Awaitable[bytes]] | None = None,
    ) -> None:
        self.call = call
        self.context = context
        self.is_open = True
        self.withholds_unreadable_card = False
        self._may_be_foreign = call.may_be_foreign
        self._limits = limits
        self._echo_headers = echo_headers
        self._stamper = stamper
        self._rewrite_card = rewrite_card
        self._sink: Sink
        self._headers: Headers
        self._held: list[bytes] | None = None  # a body that must be whole before it can be read
        self._held_size = 0
        self._framer: Framer | None = None
        self._inflater = Inflater(None)
        self._charsets: list[str] = []
        # A keep-alive may be written by another asyncio task while an event waits for its signature.
        self._turn = asyncio.Lock()

    def __enter__(self) -> Self:
        self.context.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()
        self.context.__exit__()

    def close(self) -> None:
        if self.is_open and self._stamper:
            self._stamper.close()
        self.is_open = False

    @property
    def touches_response(self) -> bool:
        return bool(self._stamper or self._rewrite_card or self._echo_headers)

    async def rewrite(self, status: int, headers: Headers, body: bytes) -> bytes:
        """Changes `headers` in place."""
        pieces = _Collector()
        before = headers.copy() if "Content-Encoding" in headers else headers
        await self.start(status, headers, pieces)
        if self._held is not None and len(body) <= self._limits.body_bytes:
            self._held, body = None, await self._whole(body)
            self.close()
            return body
        try:
            await self.write(body)
        except Malformed:
            if self._rewrite_card:
                raise
            headers.clear()
            headers.extend(before)
            return body
        await self.finish()
        return b"".join(pieces)

    async def start(self, status: int, headers: Headers, sink: Sink) -> None:
        self._sink, self._headers = sink, headers
        for name in self._echo_headers:
            add_extension(headers, name)
        content_type = headers.get("Content-Type", "")
        self._charsets = media.other_charsets(content_type)
        readable = 200 <= status < 300 and status not in (204, 206)
        foreign = self._may_be_foreign and not media.is_json(content_type)
        if foreign or not (readable and (self._stamper or self._rewrite_card)):
            self.close()
        elif not (self._stamper and media.is_event_stream(content_type)):
            self._held = []
            return
        else:
            try:
                self._inflater = Inflater(headers.get("Content-Encoding"))
                self._framer = Framer(self._limits.event_bytes)
                for name in (*_STALE_HEADERS, "Content-Length"):
                    headers.popall(name, None)
            except Malformed as error:
                self._give_up(error)
        await sink.head(headers)

    async def write(self, chunk: bytes) -> None:
        async with self._turn:
            if self._held is not None:
                return await self._hold(self._held, chunk)
            try:
                for piece in self._inflater.feed(chunk):
                    if self._framer:
                        await self._pass_frames(self._framer, piece)
                    elif piece:
                        await self._sink.body(piece)
            except Malformed as error:
                self._give_up(error)
                raise

    async def finish(self) -> None:
        async with self._turn:
            if self._framer:
                await self._pass_frames(self._framer, None)
            elif self._held is not None:
                await self._release_whole(self._held)
            self.close()

    async def _hold(self, held: list[bytes], chunk: bytes) -> None:
        held.append(chunk)
        self._held_size += len(chunk)
        if self._held_size > self._limits.body_bytes:
            self._give_up(Malformed(f"the reply is larger than {self._limits.body_bytes} bytes"))
            await self._release(held)
        elif str(self._held_size) == self._headers.get("Content-Length"):  # the handler may work on for long
            await self._release_whole(held)

    async def _release_whole(self, held: list[bytes]) -> None:
        held[:] = [await by_size(self._held_size, self._limits, b"".join, held)]
        await self._release([await self._whole(held[0])])

    async def _release(self, pieces: list[bytes]) -> None:
        self._held = None
        self.close()
        await self._sink.head(self._headers)
        for piece in pieces:
            await self._sink.body(piece)

    async def _pass_frames(self, framer: Framer, chunk: bytes | None) -> None:
        try:
            for frame in framer.close() if chunk is None else framer.feed(chunk):
                await self._sink.body(await self._stamp_frame(frame))
        except Malformed as error:
            self._give_up(error)
            self._framer = None
            await self._sink.body(framer.unread())

    async def _stamp_frame(self, frame: Frame) -> bytes:
        if frame.is_error:
            self._give_up(Malformed("the agent sent an error event"))
        elif frame.data and (data := await self._change(frame.data)):
            return await by_size(len(frame.raw), self._limits, frame.with_data, data)
        return frame.raw

    async def _whole(self, body: bytes) -> bytes:
        headers, plain = self._headers, body
        if self._rewrite_card and not body:  # the answer to HEAD, whose headers are those of the agent's own card
            for name in (*_STALE_HEADERS, "Content-Length"):
                headers.popall(name, None)
            return body
        try:
            if coding := headers.get("Content-Encoding"):
                limit = self._limits.body_bytes
                plain = await by_size(limit, self._limits, inflate, body, coding, limit)
        except Malformed as error:
            self._give_up(error)
            return body
        if (changed := await self._change(plain)) is None:
            return body
        for name in _STALE_HEADERS:
            headers.popall(name, None)
        if "Content-Length" in headers:
            headers["Content-Length"] = str(len(changed))
        if self._rewrite_card:
            headers["ETag"] = f'W/"{sha256(changed).hexdigest()}"'
        return changed

    async def _change(self, data: bytes) -> bytes | None:
        try:
            if not media.reads_as_utf_8(data, self._charsets):
                raise Malformed("the reply's charset is not UTF-8")
            if self._rewrite_card:
                self._may_be_foreign = self._may_be_foreign and not _CARD_WORDS.search(data)
                return None if self._may_be_foreign else await self._rewrite_card(data)
            return await self._stamper.stamp(data) if self._stamper else None
        except Malformed as error:
            self._give_up(error)
        except Exception as error:  # a fault of ours must not cost the caller its answer
            self._give_up(Malformed(f"reading failed with {cause_of(error)}"))
        return None

    def _give_up(self, error: Malformed) -> None:
        if self._stamper:
            self._stamper.give_up(error)
        elif not self._may_be_foreign:
            if self.withholds_unreadable_card:
                raise error
            telemetry.event(logging.WARNING, "card_unchanged", cause=str(error))


class _Collector(list[bytes]):
    async def head(self, headers: Headers) -> None:
        """The caller holds the headers already."""

    async def body(self, data: bytes) -> None:
        self.append(data)
