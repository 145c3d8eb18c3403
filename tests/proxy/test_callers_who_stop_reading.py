"""The proxy's side of each connection has a small buffer, so that a reply of 100 KB is enough to fill it."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from support import calls, listening_socket, serve
from support.sealing import eventually

from a2a_receipts import Interceptor, Limits
from a2a_receipts.base import telemetry
from a2a_receipts.proxy.app import RUNNER_OPTIONS, proxy_app

PATIENCE = 0.5


async def agent(request):
    if request.path == "/whole":
        return web.Response(body=bytes(int(request.query["bytes"])))
    if request.path == "/task":
        return web.json_response(calls.reply(task=calls.task("x" * 2**21)))
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"} if "stream" in request.path else {})
    await response.prepare(request)
    await response.write(b": %b\n\n" % (b"x" * 40_000))
    while "endless" in request.path:
        await response.write(b": %b\n\n" % (b"x" * 40_000))
    if "silent" in request.path:
        await asyncio.Event().wait()
    return response


@asynccontextmanager
async def proxied(identity, tls):
    """Gives the port, and the proxy's sockets to its callers."""

    async def note_socket(request, _):
        sockets.append(request.get_extra_info("socket"))

    sockets, listener, upstream_app = [], listening_socket(), web.Application()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    upstream_app.router.add_route("*", "/{path:.*}", agent)
    interceptor = Interceptor(identity, limits=Limits(reply_seconds=PATIENCE, stream_seconds=PATIENCE))
    async with serve(upstream_app) as upstream:
        app = proxy_app(interceptor, upstream, "https://agent.example")
        app.on_response_prepare.append(note_socket)
        await (runner := web.AppRunner(app, shutdown_timeout=0.2, **RUNNER_OPTIONS)).setup()
        await web.SockSite(runner, listener, ssl_context=tls and tls.server_context()).start()
        try:
            yield listener.getsockname()[1], sockets
        finally:
            await runner.cleanup()


def ask_and_never_read(port, tls, target, connection):
    caller = socket.socket()
    caller.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    caller.connect(("127.0.0.1", port))
    caller = tls.client_context().wrap_socket(caller, server_hostname="localhost") if tls else caller
    method, body = ("POST", json.dumps(calls.send())) if target == "/task" else ("GET", "")
    head = f"{method} {target} HTTP/1.1\r\nHost: x\r\nConnection: {connection}\r\nContent-Length: {len(body)}"
    caller.sendall(f"{head}\r\n\r\n{body}".encode())
    return caller


@pytest.fixture(params=["plain", "tls"])
def maybe_tls(request, tls):
    return tls if request.param == "tls" else None


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
async def test_the_socket_is_closed_whatever_the_reply(identity, maybe_tls, connection):
    whole = [f"/whole?bytes={size}" for size in (40_000, 100_000, 2**22)]
    targets = [*whole, "/task", "/endless", "/endless-stream", "/stream", "/silent-stream", "/_receipts/verifier"]
    async with proxied(identity, maybe_tls) as (port, sockets):
        callers = [await asyncio.to_thread(ask_and_never_read, port, maybe_tls, each, connection) for each in targets]
        try:
            await eventually(lambda: len(sockets) == len(targets) and all(each.fileno() < 0 for each in sockets))
        finally:
            for caller in callers:
                caller.close()
        assert [each.fileno() for each in sockets] == [-1] * len(targets)


async def test_the_agent_is_not_blamed(identity, maybe_tls):
    timeouts = telemetry.counters[series := ("upstream_failures", (("cause", "timeout"),))]
    async with proxied(identity, maybe_tls) as (port, sockets):
        with await asyncio.to_thread(ask_and_never_read, port, maybe_tls, "/endless-stream", "close"):
            await eventually(lambda: sockets and sockets[0].fileno() < 0)
    assert telemetry.counters[series] == timeouts


async def test_a_caller_who_has_read_everything_keeps_its_connection(identity, maybe_tls):
    scheme, options = ("https", {"ssl": maybe_tls.client_context()}) if maybe_tls else ("http", {})
    async with proxied(identity, maybe_tls) as (port, sockets), aiohttp.ClientSession() as session:
        for pause in (3 * PATIENCE, 0):
            async with session.get(f"{scheme}://localhost:{port}/whole?bytes=20000", **options) as response:
                assert len(await response.read()) == 20_000
            await asyncio.sleep(pause)
        assert sockets[0] is sockets[1]
