"""The demo's agent, over TLS on loopback."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import uuid4

from aiohttp import web
from aiohttp.typedefs import Handler

from ..adapters.aiohttp import receipts_middleware
from ..interceptor import Interceptor
from ..signing.identity import Identity
from .throwaway_tls import ThrowawayTls

ANSWER, ALTERED = "Pay 100 EUR", "Pay 900 EUR"


def bound_socket() -> socket.socket:
    bound = socket.socket()
    bound.bind(("127.0.0.1", 0))
    return bound


def did_of(bound: socket.socket, method: str = "web") -> str:
    return f"did:{method}:localhost%3A{bound.getsockname()[1]}"


async def _answer(request: web.Request) -> web.Response:
    """The agent itself, which knows nothing of receipts."""
    task = {
        "id": str(uuid4()),
        "contextId": str(uuid4()),
        "status": {"state": "TASK_STATE_COMPLETED"},
        "artifacts": [{"artifactId": "answer", "parts": [{"text": ANSWER}]}],
    }
    return web.json_response({"jsonrpc": "2.0", "id": (await request.json())["id"], "result": {"task": task}})


async def _card(request: web.Request) -> web.Response:
    interface = {"url": str(request.url.origin()), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    return web.json_response({"name": "Billing", "supportedInterfaces": [interface]})


@web.middleware
async def _intermediary(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Stands between the agent and its caller, and edits the signed reply when the demo asks for that."""
    response = await handler(request)
    if "X-Tamper" in request.headers and isinstance(response, web.Response) and isinstance(response.body, bytes):
        response.body = response.body.replace(ANSWER.encode(), ALTERED.encode())
    return response


@asynccontextmanager
async def serve(identity: Identity, bound: socket.socket, tls: ThrowawayTls) -> AsyncIterator[str]:
    app = web.Application(middlewares=[_intermediary, receipts_middleware(Interceptor(identity))])
    app.add_routes([web.post("/", _answer), web.get("/.well-known/agent-card.json", _card)])
    runner = web.AppRunner(app)
    await runner.setup()
    try:
        await web.SockSite(runner, bound, ssl_context=tls.server_context()).start()
        yield f"https://localhost:{bound.getsockname()[1]}"
    finally:
        await runner.cleanup()
