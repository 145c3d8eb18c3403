"""The proxy as an aiohttp application: its own few routes, and the relay for everything else."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from ..base.errors import ReceiptsError
from ..base.listening import HEADER_BYTES
from ..interceptor import Interceptor
from ..wire.paths import served_at
from .config import upstream_origin
from .guard import Guard
from .relay import Relay
from .stalls import Stalls

# Every other path is the agent's.
OWN_PREFIX = "/_receipts"
# Bodies cross as they came, and a caller who leaves takes its call to the agent along.
RUNNER_OPTIONS: dict[str, Any] = {
    "auto_decompress": False,
    "handler_cancellation": True,
    "access_log": None,
    "max_field_size": HEADER_BYTES,
}


class Service:
    """Knows whether the proxy should be sent traffic, and when the last exchange has ended."""

    def __init__(self, relay: Relay, guard: Guard | None, interceptor: Interceptor) -> None:
        self._handle = partial(guard.handle, relay=relay) if guard else relay.handle
        self._relay = relay
        self._interceptor = interceptor
        self._draining = False
        self._idle = asyncio.Event()
        self.open_exchanges = 0

    async def relay(self, request: web.Request) -> web.StreamResponse:
        self.open_exchanges += 1
        try:
            response = await self._handle(request)
            if self._draining:
                response.force_close()
            return response
        finally:
            self.open_exchanges -= 1
            if self._draining and not self.open_exchanges:
                self._idle.set()

    async def drain(self) -> None:
        self._draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(self._interceptor.limits.drain_seconds):
                if self.open_exchanges:
                    await self._idle.wait()

    async def health(self, _: web.Request) -> web.Response:
        return web.json_response({"alive": True})

    async def readiness(self, _: web.Request) -> web.Response:
        """A key or a ledger that fails is reported, but does not take the proxy out: outcomes must still flow."""
        agent, ledger = await asyncio.gather(self._agent_listens(), self._ledger_is_up())
        facts = {"agent": agent, "signing": self._can_sign(), "ledger": ledger, "draining": self._draining}
        ready = facts["agent"] and not self._draining
        return web.json_response({"ready": ready, **facts}, status=200 if ready else 503)

    async def _agent_listens(self) -> bool:
        try:
            async with asyncio.timeout(self._interceptor.limits.settle_seconds):
                _, writer = await asyncio.open_connection(self._relay.upstream.host, self._relay.upstream.port)
        except OSError:
            return False
        writer.close()
        return True

    async def _ledger_is_up(self) -> bool:
        """A probe that timed out would take the proxy out after all, so the answer does not wait long."""
        try:
            async with asyncio.timeout(self._interceptor.limits.settle_seconds / 2):
                return await self._interceptor.ledger.is_up()
        except TimeoutError:
            return False

    def _can_sign(self) -> bool:
        try:
            return bool(self._interceptor.identity and self._interceptor.identity.signing_key())
        except ReceiptsError:
            return False


async def _verifier_page(_: web.Request) -> web.Response:
    from ..web import HEADERS, verifier_page

    return web.Response(body=await asyncio.to_thread(verifier_page), headers=HEADERS)


SERVICE = web.AppKey("service", Service)


def proxy_app(
    interceptor: Interceptor,
    upstream: str,
    public_url: str,
    *,
    paths: Iterable[str] | None = None,
    upstream_tls: ssl.SSLContext | None = None,
    trust_forwarded: bool = False,
    guard: Guard | None = None,
) -> web.Application:
    """Its runner needs RUNNER_OPTIONS."""
    roots = served_at(guard.paths if guard else paths)
    relay = Relay(interceptor, upstream_origin(upstream), public_url.rstrip("/"), roots, upstream_tls, trust_forwarded)
    app = web.Application()
    service = app[SERVICE] = Service(relay, guard, interceptor)
    stalls = Stalls(interceptor.limits)
    app.cleanup_ctx.extend([relay.connected, stalls.sweeping])
    if guard:
        app.cleanup_ctx.append(partial(_watching, guard))
    for name, handler in {"health": service.health, "ready": service.readiness, "verifier": _verifier_page}.items():
        screened = partial(_screened, guard, handler) if guard else handler
        app.router.add_get(f"{OWN_PREFIX}/{name}", partial(stalls.watch, screened))
    app.router.add_route("*", r"/{path:[\s\S]*}", partial(stalls.watch, service.relay))
    return app


async def _watching(guard: Guard, _: web.Application) -> AsyncIterator[None]:
    async with guard.watching():
        yield


async def _screened(guard: Guard, handler: Handler, request: web.Request) -> web.StreamResponse:
    refusal = await guard.screen(request)
    return await handler(request) if refusal is None else refusal
