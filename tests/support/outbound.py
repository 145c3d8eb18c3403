"""The outbound proxy as a process, and a forger to put between it and its agent."""

import time
from contextlib import asynccontextmanager, contextmanager

import aiohttp
from aiohttp import web

from support import COMMAND, free_port, serve
from support.processes import running


@contextmanager
def outbound_process(*words, **options):
    port = free_port()
    with running([*COMMAND, "outbound", *words, "--listen", f"127.0.0.1:{port}"], port, **options) as proxy:
        deadline = time.monotonic() + 60
        while "outbound_started" not in proxy.output:
            assert proxy.process.poll() is None and time.monotonic() < deadline, proxy.output
            time.sleep(0.02)
        yield proxy


@asynccontextmanager
async def forger(upstream, honest, forged):
    """Relays to `upstream`, and replaces a word in every reply but the card."""

    async def relay(request):
        headers = {name: value for name, value in request.headers.items() if name != "Host"}
        body = await request.read() or None
        async with session.request(request.method, upstream + request.raw_path, headers=headers, data=body) as answer:
            body = await answer.read()
        body = body if ".well-known" in request.path else body.replace(honest.encode(), forged.encode())
        return web.Response(status=answer.status, body=body, headers={"Content-Type": answer.headers["Content-Type"]})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", relay)
    async with aiohttp.ClientSession() as session, serve(app) as url:
        yield url
