"""The client's use of aiohttp's private members. pyproject.toml bounds the versions for which this is tested."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import ClientPayloadError, ClientRequest, ClientResponse, StreamReader
from aiohttp.payload import AsyncIterablePayload, BytesPayload, IOBasePayload

from ...wire.bodies import peek, rejoined
from ...wire.own_calls import may_be_a_call

_FILE_CHUNK = 2**16


async def peek_body(request: ClientRequest, limit: int) -> bytes:
    """As much of the request's body as it takes to tell whether it is a call. All of it is still sent."""
    body = request.body
    if isinstance(body, bytes) or not may_be_a_call(request.headers.get("Content-Type", "")):
        return b""
    if isinstance(body, AsyncIterablePayload) and body._iter is not None:
        start = await peek(body._iter, limit)
        body._iter = rejoined(start, body._iter)
        return start
    if isinstance(body, IOBasePayload) and not body._value.seekable():
        start = await peek(rest := _file_chunks(body), limit)
        request._body = AsyncIterablePayload(rejoined(start, rest))
        return start
    if isinstance(body, IOBasePayload):
        await asyncio.to_thread(body._set_or_restore_start_position)  # as aiohttp does again before it sends
        return await peek(_file_chunks(body), limit)
    return body._value if isinstance(body, BytesPayload) and type(body._value) is bytes else await body.as_bytes()


async def _file_chunks(body: IOBasePayload) -> AsyncIterator[bytes]:
    file: Any = body._value
    while chunk := await asyncio.to_thread(file.read, _FILE_CHUNK):
        yield chunk.encode(body.encoding or "utf-8") if isinstance(chunk, str) else chunk


def take_body(response: ClientResponse) -> AsyncIterator[bytes]:
    """The response's bytes, also those that a later middleware read and that aiohttp would hand on unchecked."""
    already_read, response._body = response._body, None
    return rejoined(already_read or b"", response.content.iter_any())


class _NoFlowControl:
    connected = True
    _reading_paused = False

    def pause_reading(self, *_: Any, **__: Any) -> None:
        """Nothing is pushed, so there is nothing to pause."""

    resume_reading = pause_reading


class PulledReader(StreamReader):
    """A response's `content` that takes its next bytes from an iterator, only when its reader wants more."""

    def __init__(self, response: ClientResponse, source: AsyncIterator[bytes], line_limit: int) -> None:
        super().__init__(_NoFlowControl(), line_limit, loop=asyncio.get_running_loop())  # type: ignore[arg-type]
        self._response = response
        self._source = source
        self._pull: asyncio.Task[None] | None = None

    async def fill_first(self) -> None:
        """Lets a refusal surface from the request itself, before anyone reads."""
        await self._wait("fill_first")

    async def wait_eof(self) -> None:
        while not self._eof:
            await self._wait("wait_eof")

    async def _wait(self, func_name: str) -> None:
        if self._exception is None:
            # In a task of its own, so that a reader who times out and tries again loses nothing.
            if self._pull is None or self._pull.done():
                self._pull = asyncio.create_task(self._fill())
            await asyncio.wait([self._pull])
        if self._exception is not None:
            raise self._exception

    def set_exception(self, exc: Any, *cause: Any) -> None:
        """aiohttp calls this when the response is closed."""
        if self._pull is not None and self._pull is not asyncio.current_task(self._loop):
            self._pull.cancel()
        super().set_exception(exc, *cause)

    async def _fill(self) -> None:
        try:
            while (chunk := await anext(self._source, None)) == b"":
                pass
        except asyncio.CancelledError:  # the source is finished now, and must not pass for a clean end
            self._exception = self._exception or ClientPayloadError("the response was closed")
            raise
        except Exception as error:
            self.set_exception(error)
            self._response.close()
        else:
            if chunk is not None:
                self.feed_data(chunk)
                return
            self.feed_eof()
            if self._response.connection:  # the agent left the stream open after its last event
                self._response.connection.close()
