"""The outbound proxy as an aiohttp application, and as a process."""

import asyncio
import logging
import signal
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from functools import partial

from aiohttp import ClientSession, DummyCookieJar, TCPConnector, web
from yarl import URL

from ...base import telemetry
from ...base.limits import Limits
from ...base.listening import HEADER_BYTES
from ...runtime.client import Client
from ...runtime.driver import by_size
from ...wire.calls import Call
from ...wire.refusals import TOO_LARGE, UNREADABLE, Refuse
from ..stalls import Stalls
from .addresses import Agent, own_hosts, why_forbidden
from .calls import read_request
from .errors import FORBIDDEN, NOT_FOUND
from .exchange import Exchange, error_response

# An agent's error page may be passed on, and must not run as a page of this origin.
_ON_EVERY_REPLY = {
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_IDLE_SECONDS = 2.0  # less than the usual servers' own, so that no connection is reused as the agent closes it


class Outbound:
    """Each agent has a client of its own. `tls` and `proxy` say how agents are reached."""

    def __init__(
        self,
        clients: Mapping[Agent, Client],
        public_url: URL,
        limits: Limits,
        *,
        tls: ssl.SSLContext | None = None,
        proxy: str | None = None,
        error_text: bool = False,
    ) -> None:
        self._clients, self._public_url, self._limits, self._tls, self._proxy = clients, public_url, limits, tls, proxy
        self._error_text = error_text

    def local_url(self, agent: Agent) -> str:
        return str(self._public_url).rstrip("/") + agent.prefix

    async def serve(self, listener: socket.socket, stop: asyncio.Event) -> None:
        """Returns once `stop` is set and the open calls have ended."""
        self._hosts = own_hosts(self._public_url, listener.getsockname()[1])
        app, stalls = web.Application(), Stalls(self._limits)
        app.cleanup_ctx.extend([self._connected, stalls.sweeping])
        app.on_response_prepare.append(_harden)
        app.router.add_route("*", r"/{path:[\s\S]*}", partial(stalls.watch, self._handle))
        runner = web.AppRunner(
            app,
            auto_decompress=False,
            handler_cancellation=True,
            access_log=None,
            max_field_size=HEADER_BYTES,
            shutdown_timeout=self._limits.drain_seconds / 2,  # aiohttp waits this long twice
        )
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            agents = {f"{self.local_url(agent)}/": str(agent.url) for agent in self._clients}
            telemetry.event(logging.INFO, "outbound_started", agents=agents)
            await stop.wait()
        finally:
            await runner.cleanup()

    async def serve_until_signalled(self, listener: socket.socket) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await self.serve(listener, stop)

    async def _connected(self, _: web.Application) -> AsyncIterator[None]:
        async with ClientSession(
            connector=TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=self._tls or True),
            proxy=self._proxy,
            cookie_jar=DummyCookieJar(),
            auto_decompress=False,
            max_field_size=HEADER_BYTES,
        ) as self._session:
            yield

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if why := why_forbidden(request.raw_path, request.headers, self._hosts):
            return _turned_away(Refuse(FORBIDDEN, why, {}))
        routes = [(agent, url) for agent in self._clients if (url := agent.url_for(request.raw_path))]
        if not routes:
            return _turned_away(Refuse(NOT_FOUND, "No agent is served at this path.", {}))
        ((agent, url),) = routes
        if isinstance(body := await self._read(request), Refuse):
            return _turned_away(body)
        version = request.headers.get("A2A-Version", "")
        call, refusal = await by_size(len(body), self._limits, read_request, request.method, url, version, body)
        if refusal:
            return _turned_away(refusal, call)
        assert call
        client, local_url = self._clients[agent], self.local_url(agent)
        exchange = Exchange(request, call, agent, client, self._session, local_url, error_text=self._error_text)
        return await exchange.carry(url, body)

    async def _read(self, request: web.Request) -> bytes | Refuse:
        body, limit = bytearray(), self._limits.body_bytes
        try:
            while max(len(body), request.content_length or 0) <= limit:
                if not (chunk := await asyncio.wait_for(request.content.readany(), self._limits.request_seconds)):
                    return bytes(body)
                body += chunk
        except (TimeoutError, web.RequestPayloadError):
            return Refuse(UNREADABLE, "The request's body did not arrive whole.", {})
        return Refuse(TOO_LARGE, f"The request is larger than {limit} bytes.", {})


def _turned_away(refusal: Refuse, call: Call | None = None) -> web.Response:
    telemetry.event(logging.WARNING, "call_not_sent", cause=refusal.message)
    return error_response(refusal, call)


async def _harden(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_ON_EVERY_REPLY)
