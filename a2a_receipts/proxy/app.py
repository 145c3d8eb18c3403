"""The proxy as an aiohttp application: it finds each request's agent, and answers its own few routes."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from ..base import telemetry
from ..base.listening import HEADER_BYTES
from ..interceptor import Interceptor
from .agent import OWN_PREFIX, Agent
from .places import Places
from .stalls import Stalls

# Bodies cross as they came, and a caller who leaves takes its call to the agent along.
RUNNER_OPTIONS: dict[str, Any] = {
    "auto_decompress": False,
    "handler_cancellation": True,
    "access_log": None,
    "max_field_size": HEADER_BYTES,
}


class Service:
    """Knows whether the proxy should be sent traffic, and when the last exchange has ended."""

    def __init__(self, agents: Sequence[Agent]) -> None:
        self._agents = agents
        self._places = Places({agent.place: agent for agent in agents})
        self._limits = agents[0].interceptor.limits
        self._draining = False
        self._idle = asyncio.Event()
        self.open_exchanges = 0

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if not self._agents[0].name:
            return await self._serve(self._agents[0], request)
        if agent := self._places.find(request.headers.get("Host", ""), request.rel_url.raw_path):
            with telemetry.about(agent.name):
                return await self._serve(agent, request)
        if own_route := self._own_route(None, request):
            return await own_route(request)
        return web.json_response({"error": {"code": 404, "message": "No agent is at this host and path."}}, status=404)

    async def _serve(self, agent: Agent, request: web.Request) -> web.StreamResponse:
        self.open_exchanges += 1
        try:
            if agent.place.prefix:
                request = await agent.without_prefix(request)
            if own_route := self._own_route(agent, request):
                refusal = await agent.guard.screen(request) if agent.guard else None
                return await own_route(request) if refusal is None else refusal
            response = await agent.handle(request)
            if self._draining:
                response.force_close()
            return response
        finally:
            self.open_exchanges -= 1
            if self._draining and not self.open_exchanges:
                self._idle.set()

    def _own_route(self, agent: Agent | None, request: web.Request) -> Handler | None:
        if not (request.method in ("GET", "HEAD") and request.path.startswith(f"{OWN_PREFIX}/")):
            return None
        ready = partial(self._readiness_of, [agent] if agent else self._agents, False)
        routes: dict[str, Handler] = {"/health": self.health, "/ready": ready, "/verifier": _verifier_page}
        return routes.get(request.path.removeprefix(OWN_PREFIX))

    async def drain(self) -> None:
        self._draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(self._limits.drain_seconds):
                if self.open_exchanges:
                    await self._idle.wait()

    async def health(self, _: web.Request) -> web.Response:
        return web.json_response({"alive": True})

    async def readiness(self, request: web.Request) -> web.Response:
        """For operators, who may know the agents' names."""
        return await self._readiness_of(self._agents, bool(self._agents[0].name), request)

    async def _readiness_of(self, agents: Sequence[Agent], by_name: bool, _: web.Request) -> web.Response:
        """A key, a ledger or one of several agents that fails does not take the proxy out: outcomes must still flow."""
        states = await asyncio.gather(*(agent.state() for agent in agents))
        ready = any(state["agent"] for state in states) and not self._draining
        facts: dict[str, Any] = {name: all(state[name] for state in states) for name in states[0]}
        facts["draining"] = self._draining
        if by_name:
            facts["agents"] = {agent.name: state for agent, state in zip(agents, states, strict=True)}
        return web.json_response({"ready": ready, **facts}, status=200 if ready else 503)


async def _verifier_page(_: web.Request) -> web.Response:
    from ..web import HEADERS, verifier_page

    return web.Response(body=await asyncio.to_thread(verifier_page), headers=HEADERS)


SERVICE = web.AppKey("service", Service)


def proxy_app(interceptor: Interceptor, upstream: str, public_url: str, **options: Any) -> web.Application:
    """For one agent. The options are those of Agent."""
    return app_of([Agent(interceptor, upstream, public_url, **options)])


def app_of(agents: Sequence[Agent]) -> web.Application:
    """Its runner needs RUNNER_OPTIONS."""
    app, stalls = web.Application(), Stalls(agents[0].interceptor.limits)
    service = app[SERVICE] = Service(agents)
    app.cleanup_ctx.extend([*(agent.running for agent in agents), stalls.sweeping])
    app.router.add_route("*", r"/{path:[\s\S]*}", partial(stalls.watch, service.handle))
    return app
