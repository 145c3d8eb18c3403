"""The HTTP response to one call: what is held back, inflated and changed in its headers so that it can be edited."""

from contextlib import nullcontext
from typing import Any, Protocol, Self

from multidict import CIMultiDict

from ..base.errors import Malformed, cause_of
from ..base.limits import Limits
from ..wire import media
from ..wire.calls import Call, add_extension
from ..wire.inflate import inflate
from .budget import CHUNK_OVERHEAD, FREE_BYTES, Room
from .context import TaskContext
from .driver import by_size

Headers = CIMultiDict[str]

# They describe the agent's bytes, which are no longer what is sent.
STALE_HEADERS = ("ETag", "Last-Modified", "Content-MD5", "Digest", "Content-Digest", "Repr-Digest", "Content-Encoding")


class Sink(Protocol):
    """The way on to the caller. `head` is called once, before any `body`."""

    async def head(self, headers: Headers) -> None: ...

    async def body(self, data: bytes) -> None: ...


class Exchange:
    """The adapter runs the handler inside `with exchange`. Then it either calls `rewrite` with a body that it has at
    hand, or `start`, `write` and `finish` with one that arrives in pieces.

    This class only echoes the extension header. Its subclasses edit the body, and pass bad content unchanged. They
    raise Malformed only where nothing can be passed on.
    """

    edits = False

    def __init__(self, call: Call, context: TaskContext, echo_headers: list[str], limits: Limits) -> None:
        self.call = call
        self.context = context
        self.is_open = True
        self.new_status: int | None = None  # for the adapter to send in place of the agent's
        self.touches_response = self.edits or bool(echo_headers)
        self._limits = limits
        self.echo_headers = echo_headers
        self._held: list[bytes] | None = None  # a body that must be whole before it can be read
        self._held_size = 0
        self._room: Room | None = None  # for a body that is not small

    def __enter__(self) -> Self:
        self.context.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()
        self.context.__exit__()
        # A sink refers back to us, which would keep all that the call holds, uncounted, until the collector runs.
        vars(self).pop("_sink", None)

    def close(self) -> None:
        self.is_open = False
        if self._room:
            self._room.release()

    @property
    def outlasts_caller(self) -> bool:
        """Whether the call must go on if its caller leaves now, or a task would run that the ledger never hears of."""
        return False

    async def rewrite(self, status: int, headers: Headers, body: bytes) -> bytes:
        """Changes `headers` in place."""
        if self._read_head(status, headers) and await self._holds(len(body)) and await self._reads([body], len(body)):
            body = await self._edit_whole(body)
        self.close()
        return body

    async def start(self, status: int, headers: Headers, sink: Sink) -> None:
        self._sink = sink
        if self._read_head(status, headers):
            self._held = []
        else:
            await self._release([])

    async def write(self, chunk: bytes) -> None:
        if (held := self._held) is None:
            return await self._sink.body(chunk) if chunk else None
        held.append(chunk)
        self._held_size += len(chunk)
        if not await self._holds(self._held_size, len(held)):
            await self._release(held)
        elif str(self._held_size) == self._headers.get("Content-Length"):  # the handler may work on for long
            await self.finish()

    async def finish(self) -> None:
        if (held := self._held) is not None:
            if await self._reads(held, self._held_size):
                held[:] = [await by_size(self._held_size, self._limits, b"".join, held)]
                held[0] = await self._edit_whole(held[0])
            await self._release(held)
        self.close()

    async def _edit(self, body: bytes) -> bytes | None:
        """None if it needs no change. Raises Malformed."""
        raise NotImplementedError

    def _give_up(self, error: Malformed) -> None:
        raise NotImplementedError

    def _read_head(self, status: int, headers: Headers) -> bool:
        """Whether the body is to be edited."""
        self._status, self._headers, self._content_type = status, headers, headers.get("Content-Type", "")
        self._charsets = media.other_charsets(self._content_type)
        for name in self.echo_headers:
            add_extension(headers, name)
        foreign = self.call.may_be_foreign and not media.is_json(self._content_type)
        return self.edits and 200 <= status < 300 and status not in (204, 206) and not foreign

    def _own_room(self) -> Room:
        self._room = self._room or Room(self._limits, self._limits.body_bytes)
        return self._room

    async def _holds(self, size: int, chunks: int = 1) -> bool:
        try:
            if size > FREE_BYTES or size > self._limits.body_bytes:
                await self._own_room().wait_to_hold(size, chunks * CHUNK_OVERHEAD)
        except Malformed as error:
            self._give_up(error)
            return False
        return True

    async def _reads(self, chunks: list[bytes], size: int) -> bool:
        try:
            if size and ((coding := self._headers.get("Content-Encoding")) or size > FREE_BYTES):
                await self._own_room().wait_to_read(chunks, coding)
        except Malformed as error:
            self._give_up(error)
            return False
        return True

    async def _release(self, pieces: list[bytes]) -> None:
        room, self._room, self._held = self._room, None, None
        self.close()
        with room or nullcontext():
            if room and room.reading.size:
                room.keep_only(sum(map(len, pieces)))
            await self._sink.head(self._headers)
            for piece in pieces:
                await self._sink.body(piece)

    async def _edit_whole(self, body: bytes) -> bytes:
        headers, plain, limit = self._headers, body, self._limits.body_bytes
        try:
            if coding := headers.get("Content-Encoding"):
                plain = await by_size(limit, self._limits, inflate, body, coding, limit)
            self._require_utf_8(plain)
            changed = await self._edit(plain)
        except Exception as error:
            self._give_up(as_malformed(error))
            return body
        if changed is None:
            return body
        for name in STALE_HEADERS:
            headers.popall(name, None)
        if "Content-Length" in headers:
            headers["Content-Length"] = str(len(changed))
        return changed

    def _require_utf_8(self, data: bytes) -> None:
        if not media.reads_as_utf_8(data, self._charsets):
            raise Malformed("the reply's charset is not UTF-8")


def as_malformed(error: Exception) -> Malformed:
    """A fault of ours must not cost the caller its answer either."""
    return error if isinstance(error, Malformed) else Malformed(f"reading failed with {cause_of(error)}")
