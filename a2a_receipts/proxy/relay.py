"""Carries one request to the agent and its response back, through the interceptor.

An agent that answers during an upload must go on reading it, or its reset may overtake the answer and give a 502.
A body that comes without a Content-Type goes on as application/octet-stream.
"""

import asyncio
import logging
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, nullcontext
from functools import partial
from typing import NamedTuple

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from ..adapters.aiohttp.server import to_response
from ..base import telemetry
from ..base.deadlines import Deadline
from ..base.errors import Malformed, cause_of
from ..interceptor import Interceptor
from ..runtime.budget import fetch_room
from ..runtime.exchange import Exchange
from ..runtime.fetching import asking_headers
from ..runtime.incoming import Incoming
from ..wire.bodies import read_bounded
from ..wire.calls import CALLER_HEADER, Call
from ..wire.cards import CardWithheld, move_interfaces
from ..wire.media import is_event_stream
from ..wire.refusals import ErrorKind, Reply, error_reply
from . import headers as header_rules
from .places import Place
from .sink import CallerSink
from .upstream import Answer, Upstream

_BAD_GATEWAY = ErrorKind(-32603, 502, "UNAVAILABLE", "INTERNAL_ERROR")
_GATEWAY_TIMEOUT = ErrorKind(-32603, 504, "DEADLINE_EXCEEDED", "INTERNAL_ERROR")
_SLICE_BYTES = 256 * 1024
_MOST_LEFT_CALLS = 1024


class Onward(NamedTuple):
    """The request that the agent gets."""

    target: str  # the path and the query, encoded
    headers: CIMultiDict[str]
    body: bytes | AsyncIterator[bytes] | None


class Relay:
    def __init__(
        self,
        interceptor: Interceptor,
        upstream: URL,
        public_url: str,
        roots: tuple[str, ...],
        upstream_tls: ssl.SSLContext | None,
        trust_forwarded: bool,
    ) -> None:
        self.upstream = upstream
        self.interceptor = interceptor
        self._server = interceptor.server
        self._limits = interceptor.limits
        self._public_url, self._public = public_url, URL(public_url)
        self._place = Place(public_url, "")
        self.roots = roots
        self._move = partial(move_interfaces, upstream=str(upstream), public_url=public_url)
        self._upstream_tls = upstream_tls
        self.trust_forwarded = trust_forwarded
        self.guards_tasks: re.Pattern[str] | None = None  # the ids of tasks that a guard has, and not the agent
        self._agent: Upstream
        self._left_calls = 0  # whose callers have gone

    async def connected(self, _: web.Application) -> AsyncIterator[None]:
        self._agent = Upstream(self.upstream, self._upstream_tls, self._limits.connect_seconds)
        async with aclosing(self._agent):
            self._server.follow_with(self.ask_as_operator)
            yield
            self._server.stop_following()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        # The request is judged as the agent will get it, not as it came.
        if header_rules.as_sent(request.raw_path) != request.raw_path:
            raise web.HTTPBadRequest(text="The request's target is not UTF-8.")
        sent = self.headers_for_agent(request, request.headers, trust_forwarded=self.trust_forwarded)
        read = partial(self.read, request) if request.body_exists else None
        query = request.rel_url.raw_query_string
        incoming = Incoming(request.method, request.path, query, sent, read, request, partial(self.ask, sent, query))
        incoming.raw_path, incoming.cut_off = request.rel_url.raw_path, partial(_cut_off, incoming)
        try:
            exchange = await self.begin(incoming)
            if isinstance(exchange, Reply):
                return to_response(exchange)
            onward = Onward(request.rel_url.raw_path_qs, sent, _rest_of(request, incoming, sent))
            with exchange or nullcontext():
                return await self.forward(request, onward, exchange)
        finally:
            incoming.cut_off = None  # a reference cycle, which would keep the request until the collector runs
            incoming.release()

    def headers_for_agent(
        self, request: web.Request, given: MultiMapping[str], *, trust_forwarded: bool
    ) -> CIMultiDict[str]:
        return header_rules.for_agent(given, request.remote or "unknown", self._public, trust_forwarded=trust_forwarded)

    def begin(self, incoming: Incoming) -> Awaitable[Exchange | Reply | None]:
        incoming.dropped_prefix = self._dropped_from(incoming.native)
        return self._server.begin(incoming, self.roots, self._move)

    def _dropped_from(self, request: web.Request) -> str:
        """The public prefix, if a gateway or we have taken it off."""
        prefix = self._place.prefix
        return prefix if prefix and self._place.below(request.rel_url.raw_path) is None else ""

    async def forward(
        self,
        request: web.Request,
        onward: Onward,
        exchange: Exchange | None,
        on_status: Callable[[int], Awaitable[None]] | None = None,
    ) -> web.StreamResponse:
        """`on_status` hears of the agent's answer first, and may raise Malformed to withhold it."""
        if not (exchange and exchange.outlasts_caller):
            return await self._forward(request, onward, exchange, on_status)
        # aiohttp cancels the handler when its caller leaves. This call then goes on until the agent names the task.
        forwarding = asyncio.create_task(self._forward(request, onward, exchange, on_status))
        try:
            return await asyncio.shield(forwarding)
        except asyncio.CancelledError:
            if not exchange.outlasts_caller or self._left_calls >= _MOST_LEFT_CALLS:
                forwarding.cancel()
            self._left_calls += 1
            try:
                await forwarding
            finally:
                self._left_calls -= 1
            raise

    async def _forward(
        self,
        request: web.Request,
        onward: Onward,
        exchange: Exchange | None,
        on_status: Callable[[int], Awaitable[None]] | None,
    ) -> web.StreamResponse:
        call, (target, sent, body) = exchange.call if exchange else None, onward
        streams = bool(call and call.streams)
        if exchange and exchange.context.caller:
            sent = sent.copy()  # our own fetches of the task go with the original, since nobody signed those
            sent[CALLER_HEADER] = exchange.context.caller
        if exchange and not exchange.touches_response:
            exchange = None
        if exchange:
            # We must be able to read the reply, and whole. The agent's validators are not for what we send on.
            sent["Accept-Encoding"] = (
                "gzip" if "Accept-Encoding" in sent and not streams and header_rules.accepts_gzip(sent) else "identity"
            )
            for name in ("If-None-Match", "If-Modified-Since", "Range"):
                sent.popall(name, None)
        sink = CallerSink(request, self._limits.reply_seconds, exchange)
        try:
            with Deadline(self._limits.stream_seconds if streams else self._limits.reply_seconds) as quiet:
                data = body if isinstance(body, bytes | None) else _moving(body, quiet, self._limits.reply_seconds)
                answer = await self._agent.send(request.method, target, sent, data)
            try:
                if on_status:
                    await on_status(answer.status)
                return await self._respond(request, answer, exchange, sink)
            finally:
                answer.release()
        except (aiohttp.ClientError, OSError, Malformed) as error:
            return _failure(request, call, sink, error)

    async def _respond(
        self, request: web.Request, answer: Answer, exchange: Exchange | None, sink: CallerSink
    ) -> web.StreamResponse:
        headers = header_rules.for_caller(answer.headers, self.upstream, self._public_url, self._dropped_from(request))
        streams = is_event_stream(headers.get("Content-Type", ""))
        sink.status, sink.reason = answer.status, answer.reason
        sink.recompress = "Content-Encoding" in headers and not streams and header_rules.accepts_gzip(request.headers)
        if streams:
            sink.patience = self._limits.stream_seconds
        if answer.content.is_eof() and not streams:  # the usual small reply goes out in one write
            body = answer.content.read_nowait()
            return sink.whole(headers, await exchange.rewrite(answer.status, headers, body) if exchange else body)
        await (exchange.start(answer.status, headers, sink) if exchange else sink.head(headers))
        while chunk := await _within(sink.patience, answer.content):
            await (exchange.write(chunk) if exchange else sink.body(chunk))
        if exchange:
            await exchange.finish()
        return sink.response

    def send(self, method: str, target: str, headers: CIMultiDict[str], body: bytes | None) -> Awaitable[Answer]:
        """For a guard's own calls, whose answers no caller gets as they are."""
        return self._agent.send(method, target, headers, body)

    async def read(self, request: web.Request) -> bytes:
        """The next chunk of the caller's body, or b"" at its end."""
        try:
            return await _within(self._limits.request_seconds, request.content)
        except TimeoutError:
            raise web.HTTPRequestTimeout from None
        except (web.RequestPayloadError, aiohttp.http.HttpProcessingError):
            raise web.HTTPBadRequest(text="The request's body is not well-formed HTTP.") from None

    def ask_as_operator(self, own: CIMultiDict[str], method: str, path: str, body: bytes | None) -> Awaitable[bytes]:
        if self.guards_tasks and self.guards_tasks.search(path if body is None else body.decode()):
            raise Malformed("it is the gate's own task, which only its caller's next request can reach")
        sent = header_rules.for_agent(own, "unknown", self._public, trust_forwarded=False)
        return self.ask(sent, "", method, path, body)

    async def ask(self, sent: CIMultiDict[str], query: str, method: str, path: str, body: bytes | None) -> bytes:
        answer = await self._agent.send(method, path + (query and f"?{query}"), asking_headers(sent), body)
        try:
            hold = room.wait_to_hold if (room := fetch_room.get()) else None
            return await read_bounded(answer.content.iter_any(), self._limits.body_bytes, hold)
        finally:
            answer.release()


def _rest_of(request: web.Request, incoming: Incoming, sent: CIMultiDict[str]) -> bytes | AsyncIterator[bytes] | None:
    """The body: what was taken of it to read the call, and then what the caller still sends."""
    taken, incoming.taken, read = incoming.taken, [], incoming.read
    if read is None or (taken and request.content.at_eof()):
        if read is None or (size := sum(map(len, taken))) <= _SLICE_BYTES:
            return b"".join(taken) or None
        sent["Content-Length"] = str(size)
    taken.reverse()

    async def rest() -> AsyncIterator[bytes]:
        while chunk := taken.pop() if taken else await read():
            for start in range(0, len(chunk), _SLICE_BYTES):  # or it would be copied whole into the socket's buffer
                yield chunk[start : start + _SLICE_BYTES]

    return rest()


def _cut_off(incoming: Incoming, forbidden: Callable[[bytes], bool]) -> None:
    """The agent gets the body only up to the first forbidden chunk, and then a broken connection."""
    taken, read = incoming.taken[::-1], incoming.read
    assert read

    async def watched() -> bytes:
        if forbidden(chunk := taken.pop() if taken else await read()):
            raise web.HTTPRequestEntityTooLarge(0, text="The request is too large to be checked for receipts.")
        return chunk

    incoming.taken, incoming.read = [], watched


def _failure(request: web.Request, call: Call | None, sink: CallerSink, error: Exception) -> web.StreamResponse:
    if request.transport is None or request.transport.is_closing():
        return sink.response if sink.started else web.StreamResponse()  # it is the caller who went away
    timed_out, refusal = isinstance(error, TimeoutError), error.__cause__
    if not isinstance(refusal, web.HTTPClientError):  # which reading the caller's body may have raised
        cause = "timeout" if timed_out else "unreadable" if isinstance(error, Malformed) else "connection"
        telemetry.count("upstream_failures", cause=cause)
        telemetry.event(logging.ERROR, "upstream_failed", cause=cause_of(error))
    if sink.started:
        request.transport.close()  # with no closing chunk, so that the caller sees the break
        return sink.response
    if isinstance(refusal, web.HTTPClientError):
        raise refusal from None
    kind = _GATEWAY_TIMEOUT if timed_out else _BAD_GATEWAY
    text = (
        f"The agent's card is withheld: {error}."
        if isinstance(error, CardWithheld)
        else "The agent gave no usable answer."
    )
    return to_response(error_reply(call, kind, text)._replace(status=kind.http_status))


async def _within(seconds: float, content: aiohttp.StreamReader) -> bytes:
    if (chunk := content.read_nowait()) or content.at_eof():
        return chunk
    with Deadline(seconds):
        return await content.readany()


async def _moving(upload: AsyncIterator[bytes], deadline: Deadline, seconds: float) -> AsyncIterator[bytes]:
    """An upload that is moving is no silence."""
    async for chunk in upload:
        yield chunk
        deadline.when = max(deadline.when, asyncio.get_running_loop().time() + seconds)
