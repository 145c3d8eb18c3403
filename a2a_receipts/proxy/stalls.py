"""Cuts off callers who stop reading. Closing is not enough, since that waits until they have read the rest."""

import asyncio
import selectors
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from ..base.limits import Limits
from ..wire.media import is_event_stream

_SWEEP_SECONDS = 1.0
_DISCARD_UNSENT = struct.pack("ii", 1, 0)
# Neither needs a file descriptor, of which stalled callers may have left none.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def cut(connection: socket.socket) -> None:
    """Works below TLS and asyncio's buffers, whose next read or write fails. They then close the socket."""
    with suppress(OSError):  # the caller has gone already
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _DISCARD_UNSENT)
        connection.shutdown(socket.SHUT_RDWR)


class Stalls:
    """Watches the end of each reply, which aiohttp writes after the handler has returned, with no time limit."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._due: dict[socket.socket, float] = {}  # when each connection must have taken its last reply

    async def watch(self, handler: Handler, request: web.Request) -> web.StreamResponse:
        connection, patience = request.get_extra_info("socket"), self._limits.reply_seconds
        self._due.pop(connection, None)
        try:
            response = await handler(request)
            if is_event_stream(response.headers.get("Content-Type", "")):
                patience = self._limits.stream_seconds
            return response
        finally:
            if connection is not None:
                self._due[connection] = asyncio.get_running_loop().time() + patience

    async def sweeping(self, _: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(self._keep_sweeping())
        yield
        task.cancel()

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(min(_SWEEP_SECONDS, self._limits.reply_seconds))
            now = asyncio.get_running_loop().time()
            self._due = {each: due for each, due in self._due.items() if each.fileno() >= 0}
            for connection in [each for each, due in self._due.items() if due <= now]:
                self._due[connection] = now + self._limits.reply_seconds
                if _is_full(connection):  # otherwise it is idle and may be used again, or its caller has just read
                    cut(connection)


def _is_full(connection: socket.socket) -> bool:
    """The socket is asked, because a TLS transport does not tell what waits in the transport below it."""
    with _Selector() as selector:
        selector.register(connection, selectors.EVENT_WRITE)
        return not selector.select(0)
