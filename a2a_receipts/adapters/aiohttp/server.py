"""The middleware for an agent's aiohttp application."""

import asyncio
from collections.abc import Awaitable, Iterable
from functools import lru_cache, partial
from itertools import pairwise
from urllib.parse import unquote

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from ...base.errors import ConfigError, Malformed
from ...interceptor import Interceptor
from ...runtime.exchange import Exchange
from ...runtime.incoming import Incoming
from ...wire.paths import served_at
from ...wire.refusals import Reply
from ._internals import ExchangeWriter, cut_off, put_back, send_through
from ._own_calls import ask, connection_facts, is_own_call, server_of


def receipts_middleware(interceptor: Interceptor, *, paths: Iterable[str] | None = None) -> Middleware:
    """`paths` says where A2A is served. Without it, any request that starts like JSON is read to find out."""
    if not isinstance(interceptor, Interceptor):
        raise ConfigError('receipts_middleware takes an Interceptor, such as Interceptor(Identity.load("identity"))')
    roots = served_at(paths)
    concerns = interceptor.server.screen(roots)

    limit, is_following = interceptor.limits.body_bytes, False

    @lru_cache(256)
    def may_concern(path_safe: str) -> bool:
        return concerns(unquote(path_safe), True)

    @web.middleware
    def middleware(request: web.Request, handler: Handler) -> Awaitable[web.StreamResponse]:
        nonlocal is_following
        if not is_following and (accept := server_of(request)):  # a middleware does not hear of the server's start
            is_following = True
            interceptor.server.follow_with(partial(ask, accept, limit, {}, ""))
        # Other traffic costs one look-up, of the path that the router has decoded already, and no coroutine.
        if may_concern(request.rel_url.path_safe) and concerns(request.rel_url.path, request.body_exists):
            return intercept(request, handler)
        return handler(request)

    async def intercept(request: web.Request, handler: Handler) -> web.StreamResponse:
        if is_own_call(request):
            return await handler(request)
        incoming = _describe(request)
        if accept := server_of(request):
            incoming.ask = partial(ask, accept, limit, connection_facts(request), incoming.query, request.headers)
        try:
            return await admit(request, handler, incoming)
        finally:
            incoming.release()

    async def admit(request: web.Request, handler: Handler, incoming: Incoming) -> web.StreamResponse:
        # An earlier middleware may have read the body, which aiohttp then keeps.
        was_read = request.body_exists and not request.can_read_body
        if was_read:
            chunks = iter([await request.read()])
            incoming.read = lambda: asyncio.sleep(0, next(chunks, b""))
        else:
            incoming.cut_off = partial(cut_off, request)
        try:
            exchange = await interceptor.server.begin(incoming, roots)
        finally:
            if incoming.taken and not was_read:
                put_back(request.content, incoming.taken)
                incoming.taken.clear()
        if exchange is None:
            return await handler(request)
        if isinstance(exchange, Reply):
            return to_response(exchange)
        try:
            with exchange.context:
                return await _respond(request, handler, exchange)
        finally:
            # The response may be written after we return, or never; the request's asyncio task outlasts either.
            if exchange.is_open and (task := asyncio.current_task()):
                task.add_done_callback(lambda _: exchange.close())

    return middleware


def _describe(request: web.Request) -> Incoming:
    return Incoming(
        request.method,
        request.path,
        request.rel_url.raw_query_string,
        request.headers,
        partial(_read_chunk, request) if request.body_exists else None,
        native=request,
        raw_path=request.rel_url.raw_path,
        mounts=_mounts(request),
        host_limit=request.client_max_size,
        inflated=request.body_exists and request.content.total_compressed_bytes is not None,
    )


def _mounts(request: web.Request) -> tuple[str, ...]:
    """The prefix of the sub-application whose middleware this is."""
    for parent, child in pairwise(request.match_info.apps):
        if child is request.app:
            described = (resource.get_info() for resource in parent.router.resources())
            return tuple(each["prefix"] for each in described if each.get("app") is child and "prefix" in each)
    return ()


async def _read_chunk(request: web.BaseRequest) -> bytes:
    try:
        return b"" if (content := request.content).at_eof() and not content.exception() else await content.readany()
    except web.RequestPayloadError:
        raise Malformed("its body does not fit its Content-Encoding or Transfer-Encoding") from None


def to_response(reply: Reply) -> web.Response:
    return web.Response(status=reply.status, headers=reply.headers, body=reply.body)


async def _respond(request: web.Request, handler: Handler, exchange: Exchange) -> web.StreamResponse:
    if not exchange.touches_response:
        return await handler(request)
    writer = ExchangeWriter(request, exchange)
    try:
        response = await handler(request)
    except Exception:
        await writer.abandon()
        raise
    if not isinstance(response, web.StreamResponse) or response.prepared:
        return response
    writer.remove()
    # A body that is at hand is changed here, so that outer middlewares and compression see the final one.
    if isinstance(response, web.Response) and isinstance(response.body, bytes | bytearray):
        response.body = await exchange.rewrite(response.status, response.headers, bytes(response.body))
        if exchange.new_status:
            response.set_status(exchange.new_status)
    else:
        send_through(exchange, response)
    return response
