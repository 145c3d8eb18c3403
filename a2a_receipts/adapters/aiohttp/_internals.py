"""Every use of aiohttp's private members. pyproject.toml bounds the versions for which this is tested.

aiohttp has no public hook into a handler's own StreamResponse.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import Any

from aiohttp import StreamReader, web
from multidict import CIMultiDict

from ...runtime.exchange import Exchange


def put_back(content: StreamReader, chunks: list[bytes]) -> None:
    """What StreamReader.unread_data does, without its deprecation warning. The chunks came from readany."""
    size = sum(map(len, chunks))
    content._buffer.extendleft(chunk for chunk in reversed(chunks) if chunk)
    content._size += size
    content._cursor -= size


def cut_off(request: web.BaseRequest, forbidden: Callable[[bytes], bool]) -> None:
    """From the first forbidden chunk on, every way of reading the body raises aiohttp's own 413."""
    limit = request.client_max_size

    class WatchedReader(StreamReader):
        __slots__ = ()

        def _read_nowait_chunk(self, n: int) -> bytes:
            if forbidden(chunk := super()._read_nowait_chunk(n)):
                raise web.HTTPRequestEntityTooLarge(limit, self.total_bytes)
            return chunk

    request.content.__class__ = WatchedReader


def send_through(exchange: Exchange, response: web.StreamResponse) -> None:
    """For a response that aiohttp writes once every middleware has returned, perhaps with another request object."""
    prepare, write_eof = response.prepare, response.write_eof

    async def prepare_through(request: web.BaseRequest) -> Any:
        if not response.prepared:
            ExchangeWriter(request, exchange)
        return await prepare(request)

    async def write_eof_in_context(data: bytes = b"") -> None:
        with exchange.context:  # a body that is a generator runs only now
            await write_eof(data)

    vars(response).update(prepare=prepare_through, write_eof=write_eof_in_context)


async def _without_sendfile(hook: Callable[[Any], Awaitable[None]], response: web.StreamResponse) -> None:
    """The kernel would send a file past any writer. By now this flag compresses nothing, and only prevents that."""
    await hook(response)
    if isinstance(response, web.FileResponse):
        response._compression = True


class ExchangeWriter:
    """Stands in for the request's payload writer: aiohttp has no public hook into a handler's own StreamResponse."""

    def __init__(self, request: web.BaseRequest, exchange: Exchange) -> None:
        vars(self).update(_writer=request._payload_writer, _request=request, _exchange=exchange, _state={})
        request._payload_writer = self  # type: ignore[assignment]
        vars(request)["_prepare_hook"] = partial(_without_sendfile, request._prepare_hook)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._writer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._writer, name, value)

    def remove(self) -> None:
        self._request._payload_writer = self._writer
        vars(self._request).pop("_prepare_hook", None)

    async def abandon(self) -> None:
        """After the handler failed. aiohttp cuts a response that has begun, so the head that we held must go."""
        self.remove()
        if (headers := self._state.get("unsent")) is not None:
            await self.head(headers)

    def enable_compression(self, *args: Any, **kwargs: Any) -> None:
        self._state["compresses"] = True
        self._writer.enable_compression(*args, **kwargs)

    async def write_headers(self, status_line: str, headers: CIMultiDict[str]) -> None:
        # aiohttp compresses after us, so the exchange sees plain bytes and must not be told otherwise.
        coding = headers.pop("Content-Encoding", None) if self._state.get("compresses") else None
        self._state.update(status_line=status_line, coding=coding, unsent=headers)
        await self._exchange.start(int(status_line.split(" ", 2)[1]), headers, self)

    def send_headers(self) -> None:
        """The exchange decides when they go."""

    async def write(self, chunk: bytes, **_: Any) -> None:
        await self._exchange.write(bytes(chunk))

    async def write_eof(self, chunk: bytes = b"") -> None:
        await self._exchange.write(bytes(chunk))
        await self._exchange.finish()
        await self._writer.write_eof()

    async def head(self, headers: CIMultiDict[str]) -> None:
        writer, self._state["unsent"] = self._writer, None
        if self._state["coding"]:
            headers["Content-Encoding"] = self._state["coding"]
        if "Content-Length" in headers:
            writer.length = int(headers["Content-Length"])
        elif writer.length is not None:  # the exchange removed it, because a stream's length will change
            writer.length = None
            if self._request.version >= (1, 1):
                writer.enable_chunking()
                headers["Transfer-Encoding"] = "chunked"
            else:  # only the connection's end can mark the body's
                headers.popall("Connection", None)
                self._request.protocol.close()
        status_line = self._state["status_line"]
        if status := self._exchange.new_status:
            status_line = f"{status_line.partition(' ')[0]} {status} {HTTPStatus(status).phrase}"
        await writer.write_headers(status_line, headers)
        writer.send_headers()

    async def body(self, data: bytes) -> None:
        await self._writer.write(data)
