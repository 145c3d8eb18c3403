"""Calls the agent's own application in memory, through all of its middlewares, to fetch a task."""

import asyncio
from collections.abc import Callable
from typing import Any

from aiohttp import web
from multidict import MultiMapping

from ...base.errors import Malformed
from ...runtime.fetching import asking_headers

Accept = Callable[[], asyncio.Protocol]

_ABOUT_THE_CONNECTION = ("peername", "sockname", "sslcontext", "peercert", "ssl_object")


def server_of(request: web.BaseRequest) -> Accept | None:
    """None once the caller has gone."""
    return request.protocol._manager


def connection_facts(request: web.BaseRequest) -> dict[str, Any]:
    """What the application's authentication may go by, beside the headers."""
    return {name: request.get_extra_info(name) for name in _ABOUT_THE_CONNECTION}


def is_own_call(request: web.BaseRequest) -> bool:
    return isinstance(request.transport, _Connection)


async def ask(
    accept: Accept,
    limit: int,
    facts: dict[str, Any],
    query: str,
    caller: MultiMapping[str],
    method: str,
    path: str,
    body: bytes | None,
) -> bytes:
    headers = asking_headers(caller)
    headers.update({"Content-Length": str(len(body or b"")), "Connection": "close"})
    # In HTTP/1.0 a reply is never chunked, and ends with the connection.
    lines = [f"{method} {path}{query and f'?{query}'} HTTP/1.0", *(f"{name}: {text}" for name, text in headers.items())]
    protocol, connection = accept(), _Connection(facts, limit)
    protocol.connection_made(connection)
    try:
        protocol.data_received("\r\n".join([*lines, "", ""]).encode(errors="surrogateescape") + (body or b""))
        await connection.closed.wait()
    finally:
        protocol.connection_lost(None)
    if len(connection.reply) > limit:
        raise Malformed("the task is too large")
    return bytes(connection.reply.partition(b"\r\n\r\n")[2])


class _Connection(asyncio.Transport):
    def __init__(self, facts: dict[str, Any], limit: int) -> None:
        super().__init__(facts)
        self.reply = bytearray()
        self.closed = asyncio.Event()
        self._limit = limit

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self.reply += data
        if len(self.reply) > self._limit:
            self.close()

    def close(self) -> None:
        self.closed.set()

    abort = close

    def is_closing(self) -> bool:
        return self.closed.is_set()

    def pause_reading(self) -> None:
        """The whole request has been given already."""

    resume_reading = pause_reading
