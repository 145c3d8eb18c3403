"""Takes the gate's own replies through the interceptor, which signs them as it does the agent's."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from urllib.parse import unquote

from aiohttp import web
from multidict import CIMultiDict

from ....core.claims import TaskClaims
from ....core.senders import Sender
from ....ledger.protocol import TaskKey
from ....proxy.relay import Relay
from ....proxy.sink import CallerSink
from ....runtime.context import TaskContext
from ....runtime.exchange import Exchange
from ....runtime.incoming import Incoming
from ....wire.calls import Call
from ....wire.dialects import REST_1


def task_context(relay: Relay, task_id: str, tenant: str, caller: str | None = None) -> TaskContext:
    """Its claims go into the task's receipt."""
    signer, limits = relay.interceptor.identity, relay.interceptor.limits
    claims = TaskClaims(limits.claims_per_type, TaskKey(signer.did, tenant, task_id) if signer else None)
    return TaskContext(relay.interceptor.ledger, limits, claims, sender=Sender(caller))


async def reply(relay: Relay, request: web.Request, exchange: Exchange, body: bytes) -> web.StreamResponse:
    headers = _headers("application/a2a+json" if exchange.call.dialect is REST_1 else "application/json")
    headers["Content-Length"] = str(len(body))
    sink = CallerSink(request, relay.interceptor.limits.reply_seconds, exchange)
    with suppress(OSError):  # the caller has gone, or has stopped reading
        await exchange.start(200, headers, sink)
        await exchange.write(body)
        await exchange.finish()
    return sink.response


async def stream(
    relay: Relay, request: web.Request, exchange: Exchange, events: AsyncGenerator[bytes]
) -> web.StreamResponse:
    sink = CallerSink(request, relay.interceptor.limits.reply_seconds, exchange)
    async with aclosing(events):
        with suppress(OSError):
            await exchange.start(200, _headers("text/event-stream"), sink)
            async for event in events:
                await exchange.write(event)
            await exchange.finish()
    return sink.response


async def sign_unasked(relay: Relay, call: Call, path: str, body: bytes | None, task: bytes) -> None:
    """Has the task signed as if its caller had fetched it, with this encoded path and body."""
    headers, chunks = CIMultiDict({"A2A-Version": "0.3" if call.dialect.legacy else "1.0"}), iter([body or b""])
    method = "GET" if body is None else "POST"
    incoming = Incoming(method, unquote(path), "", headers, lambda: asyncio.sleep(0, next(chunks, b"")))
    try:
        exchange = await relay.interceptor.server.begin(incoming, relay.roots)
    finally:
        incoming.release()
    if isinstance(exchange, Exchange):
        with exchange:
            await exchange.rewrite(200, _headers("application/json"), task)


def _headers(content_type: str) -> CIMultiDict[str]:
    return CIMultiDict({"Content-Type": content_type, "Cache-Control": "no-store"})
