"""Runs the proxy as a process, or as several: listeners, signals and a draining stop."""

import asyncio
import gc
import logging
import signal
import socket
import sys
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from typing import Any

from aiohttp import web

from ..base import telemetry
from ..base.listening import bind, raise_open_file_limit, url_of
from ..base.memory import fit_to_cap
from ..metrics import text_of
from .app import RUNNER_OPTIONS, SERVICE, Service, app_of
from .config import ProxyConfig
from .opening import MakeGuard, open_agents
from .workers import STOP_SIGNALS, Link, Supervisor

_BACKLOG = 4096
# Otherwise the first worker to wake takes a whole burst of connections, and keeps them.
_ACCEPTED_AT_ONCE_BY_A_WORKER = 2


def run_proxy(config: ProxyConfig, guards: Mapping[str, MakeGuard]) -> None:
    """`guards` are by the agent's name."""
    raise_open_file_limit()
    fit_to_cap(config.workers)
    with ExitStack() as stack:
        listener = stack.enter_context(bind(config.listen))
        operators = stack.enter_context(bind(config.metrics_listen)) if config.metrics_listen else None
        server = _Server(config, listener, operators, guards)
        if config.workers == 1:
            server.serve()
        else:
            server.supervise()
    telemetry.event(logging.INFO, "proxy_stopped")


class _Server:
    def __init__(
        self,
        config: ProxyConfig,
        listener: socket.socket,
        operators: socket.socket | None,
        guards: Mapping[str, MakeGuard],
    ) -> None:
        self._config, self._listener, self._operators = config, listener, operators
        port = listener.getsockname()[1]
        self._tls = config.tls and config.tls.context()
        self._agents = open_agents(config, port, guards)
        served = {
            name: {"upstream": own.upstream, "issuer": self._agents[name].identity.did}
            for name, own in config.served.items()
        }
        facts = {"listen": url_of(config.listen, port, config.tls), **served.get("", {"agents": served})}
        if operators and config.metrics_listen:
            facts["metrics"] = url_of(config.metrics_listen, operators.getsockname()[1]) + "/metrics"
        self._announce = partial(telemetry.event, logging.INFO, "proxy_started", **facts)

    def _make_app(self) -> web.Application:
        return app_of([each.make_agent() for each in self._agents.values()])

    async def _close(self) -> None:
        """All at once, so that one ledger which is down does not use up the others' time."""

        async def close(name: str) -> None:
            with telemetry.about(name):
                await asyncio.to_thread(self._agents[name].interceptor.close)

        await asyncio.gather(*map(close, self._agents))

    def supervise(self) -> None:
        self._make_app()  # what it refuses is said once, and no worker starts
        supervisor = Supervisor(self._config.workers, self.serve, self._config.limits.worker_seconds)
        try:
            supervisor.run(self._announce)
            telemetry.event(logging.INFO, "proxy_draining", open_exchanges=supervisor.open_exchanges)
        finally:
            self._listener.close()
            supervisor.stop(self._config.limits.drain_seconds)

    def serve(self, link: Link | None = None) -> None:
        # Calls in flight are not garbage, and by default the collector would look through them at every third call.
        gc.freeze()
        gc.set_threshold(20_000)
        sys.setswitchinterval(0.001)  # so that a thread which reads a large task hands back to the event loop soon
        asyncio.run(self._serve(link))

    async def _serve(self, link: Link | None) -> None:
        app, stop = self._make_app(), asyncio.Event()
        service, loop = app[SERVICE], asyncio.get_running_loop()
        # The loop's own handlers end with it, and a worker may be signalled twice: with its group, then alone.
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(stop.set))
        if link:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        async with AsyncExitStack() as stack:
            if link:
                stack.push_async_callback(link.report, 0)
            stack.push_async_callback(self._close)  # once no exchange is left
            if self._operators:
                for_operators = _operators_app(service, link, self._config.agents)
                await _start(stack, for_operators, self._operators, backlog=_BACKLOG)
            at_once = _ACCEPTED_AT_ONCE_BY_A_WORKER if link else _BACKLOG
            site = await _start(stack, app, self._listener, backlog=at_once, ssl_context=self._tls)
            self._listener.listen(_BACKLOG)  # asyncio has one number for both
            if link:
                reporting = asyncio.create_task(link.keep_reporting(lambda: service.open_exchanges, stop.set))
                stack.callback(reporting.cancel)
            else:
                self._announce()
            await stop.wait()
            if not link:
                telemetry.event(logging.INFO, "proxy_draining", open_exchanges=service.open_exchanges)
            await site.stop()
            await service.drain()


async def _start(stack: AsyncExitStack, app: web.Application, listener: socket.socket, **options: Any) -> web.SockSite:
    runner = web.AppRunner(app, shutdown_timeout=0.5, **RUNNER_OPTIONS)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    site = web.SockSite(runner, listener, **options)
    await site.start()
    return site


def _operators_app(service: Service, link: Link | None, agents: Collection[str]) -> web.Application:
    async def metrics(_: web.Request) -> web.Response:
        counts, open_exchanges = telemetry.counters, service.open_exchanges
        if link:
            counts, open_exchanges = await link.report(open_exchanges)
        text = text_of(counts, agents, open_exchanges=open_exchanges)
        return web.Response(body=text.encode(), headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    app = web.Application()
    app.add_routes(
        [web.get("/metrics", metrics), web.get("/health", service.health), web.get("/ready", service.readiness)]
    )
    return app
