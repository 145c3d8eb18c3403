"""The desk as an aiohttp application, and as a process."""

import asyncio
import logging
import signal
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from ...base import telemetry
from ...base.errors import ConfigError, Malformed, ReceiptsError
from ...base.listening import HEADER_BYTES, bind
from ...signing.identity import Identity
from ..format.seal import Blocked
from .config import DeskConfig
from .machine_routes import MachineRoutes
from .notices import Denied
from .people_routes import PeopleRoutes
from .service import Desk
from .views import LISTS

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_CONTENT_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
_PAGE_PATHS = ["/", "/enrol", "/sign-on", "/actions/{id}", *(f"/{name}" for name in LISTS)]


def desk_app(desk: Desk) -> web.Application:
    @web.middleware
    async def explain(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except Denied as error:
            await desk.alert(error.alert, request.remote or "")
            denied = error
        except (Malformed, ConfigError, Blocked) as error:
            denied = Denied(400, "BAD_REQUEST", str(error))
        except (UnicodeError, OverflowError):  # from SQLite
            denied = Denied(400, "BAD_REQUEST", "A text is not Unicode, or a number is too large.")
        except ReceiptsError as error:
            telemetry.event(logging.ERROR, "desk_failing", cause=str(error))
            denied = Denied(503, "DESK_UNAVAILABLE", "The desk cannot use its file or its key just now.")
        return web.json_response({"code": denied.code, "error": str(denied)}, status=denied.status)

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app = web.Application(middlewares=[explain])
    app.add_routes([*MachineRoutes(desk).routes(), *PeopleRoutes(desk).routes()])
    app.add_routes(_file_routes())
    app.on_response_prepare.append(add_headers)
    app.cleanup_ctx.append(desk.running)
    return app


def _file_routes() -> Iterator[web.RouteDef]:
    """One document stands at every page's path, and each script and style sheet at its own name."""
    for file in files(__package__).joinpath("pages").iterdir():
        if content_type := _CONTENT_TYPES.get(file.name.rpartition(".")[2]):
            serve = partial(_file, file.read_bytes(), content_type)
            for path in _PAGE_PATHS if content_type == "text/html" else [f"/{file.name}"]:
                yield web.get(path, serve)


async def _file(body: bytes, content_type: str, _: web.Request) -> web.Response:
    return web.Response(body=body, content_type=content_type, charset="utf-8")


@asynccontextmanager
async def serving(config: DeskConfig, identity: Identity, listener: socket.socket) -> AsyncIterator[Desk]:
    tls = config.tls.context() if config.tls else None
    desk = Desk(config, identity, config.origin(listener.getsockname()[1]))
    # An access log would hold collect URLs. A handler outlives its caller, who so cannot escape an alert.
    runner = web.AppRunner(
        desk_app(desk),
        access_log=None,
        handler_cancellation=False,
        auto_decompress=False,
        max_field_size=HEADER_BYTES,
        shutdown_timeout=2,
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls).start()
        yield desk
    finally:
        await runner.cleanup()


def run_desk(config: DeskConfig, identity: Identity) -> None:
    async def serve(listener: socket.socket) -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(stop.set))
        async with serving(config, identity, listener) as desk:
            telemetry.event(logging.INFO, "desk_started", url=desk.origin, issuer=identity.did)
            await stop.wait()
        telemetry.event(logging.INFO, "desk_stopped")

    with bind(config.listen) as listener:
        asyncio.run(serve(listener))
