"""The middleware for an ASGI application: Starlette, FastAPI or the official SDK's server."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from functools import partial
from typing import Any
from urllib.parse import unquote

from multidict import CIMultiDict

from ..base.errors import Malformed
from ..interceptor import Interceptor
from ..runtime.asking_again import AskWith
from ..runtime.exchange import Exchange
from ..runtime.fetching import asking_headers
from ..runtime.incoming import Incoming
from ..wire.paths import served_at
from ..wire.refusals import Reply

__all__ = ["ReceiptsMiddleware"]

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

# With these, a server sends a file itself, past any middleware.
_FILE_EXTENSIONS = ("http.response.pathsend", "http.response.zerocopysend")
_OWN_CALL = "a2a_receipts.own_call"
_LEAVING_POLL_SECONDS = 0.05


class ReceiptsMiddleware:
    """`paths` says where A2A is served. Without it, any request that starts like JSON is read to find out."""

    def __init__(self, app: App, interceptor: Interceptor, *, paths: Iterable[str] | None = None) -> None:
        self._app = app
        self._interceptor = interceptor
        self._roots = served_at(paths)
        self._concerns = interceptor.server.screen(self._roots)
        self._is_following = False

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._live(scope, receive, send)
        if not self._is_following:
            self._follow_with(self._own_way_in(scope))
        # ASGI does not say beforehand whether a body follows.
        if scope["type"] != "http" or not self._concerns(scope["path"], True) or _OWN_CALL in scope:
            return await self._app(scope, receive, send)
        headers, body = _decode(scope["headers"]), _RequestBody(receive)
        query = scope.get("query_string", b"").decode("latin-1")
        ask = partial(self._ask, self._app, dict(scope), headers)
        incoming = Incoming(scope["method"], scope["path"], query, headers, body.read, native=scope, ask=ask)
        incoming.raw_path = (scope.get("raw_path") or b"").decode("latin-1")
        # FastAPI puts its own root_path into the scope only once the request is inside it.
        mounts = scope.get("root_path"), getattr(self._app, "root_path", None)
        incoming.mounts = tuple(each.rstrip("/") for each in mounts if each and isinstance(each, str))
        try:
            await self._serve(incoming, scope, body, send)
        finally:
            incoming.release()

    async def _live(self, scope: Message, receive: Receive, send: Send) -> None:
        """An application may count on getting no request during its startup or its shutdown, so ours wait too."""
        way_in = self._own_way_in(scope)

        async def heard() -> Message:
            if (message := await receive())["type"] == "lifespan.shutdown":
                self._interceptor.server.stop_following()
            return message

        async def told(message: Message) -> None:
            if message["type"] == "lifespan.startup.complete":
                self._follow_with(way_in)
            await send(message)

        await self._app(scope, heard, told)

    def _follow_with(self, way_in: AskWith) -> None:
        self._is_following = True
        self._interceptor.server.follow_with(way_in)

    async def _serve(self, incoming: Incoming, scope: Message, body: "_RequestBody", send: Send) -> None:
        exchange = await self._interceptor.server.begin(incoming, self._roots)
        body.put_back(incoming.taken)
        if exchange is None:
            return await self._app(scope, body.receive, send)
        if isinstance(exchange, Reply):
            sent = CIMultiDict(exchange.headers, **{"Content-Length": str(len(exchange.body))})
            await send({"type": "http.response.start", "status": exchange.status, "headers": _encode(sent)})
            return await send({"type": "http.response.body", "body": exchange.body})
        with exchange:
            if exchange.touches_response:
                body.response = _Response(exchange, send, self._interceptor.limits.signing_seconds)
                send = body.response.send
                extensions = scope.get("extensions") or {}
                scope["extensions"] = {name: each for name, each in extensions.items() if name not in _FILE_EXTENSIONS}
            return await self._app(scope, body.receive, send)

    def _own_way_in(self, first: Message) -> AskWith:
        """The operator's credential must pass the application's authentication, which is usually outside of us.

        Starlette names the whole application in the scope. Nothing that is known of a caller is taken from there.
        """
        app = self._app if first.get("endpoint") is self else first.get("app", self._app)
        state = first.get("state", {}) if first["type"] == "lifespan" else {}
        scope = {"type": "http", "asgi": first.get("asgi", {}), "http_version": "1.1", "query_string": b""}
        scope |= {"scheme": "https", "root_path": first.get("root_path", ""), _OWN_CALL: True}
        return lambda *request: self._ask(app, scope | {"state": dict(state)}, *request)

    async def _ask(
        self, app: App, scope: Message, caller: CIMultiDict[str], method: str, path: str, body: bytes | None
    ) -> bytes:
        """`scope` holds what outer middlewares learned about the caller."""
        headers = asking_headers(caller)
        headers["Content-Length"] = str(len(body or b""))
        unread, reply = [{"type": "http.request", "body": body or b""}], bytearray()

        async def receive() -> Message:
            return unread.pop() if unread else await asyncio.Future()

        async def send(message: Message) -> None:
            reply.extend(message.get("body", b""))
            if len(reply) > self._interceptor.limits.body_bytes:
                raise Malformed("the task is too large")

        own = {"method": method, "path": unquote(path), "raw_path": path.encode(), "headers": _encode(headers)}
        await app({**scope, **own, "extensions": {}}, receive, send)
        return bytes(reply)


class _RequestBody:
    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._replay: deque[Message] = deque()
        self._ended = False
        self.response: _Response | None = None

    async def read(self) -> bytes:
        while not self._ended:
            message = await self._receive()
            self._ended = not message.get("more_body", False)
            if message["type"] != "http.request":
                self._replay.append(message)
            elif self._ended:
                self._replay.append({"type": "http.request", "body": b""})
            if chunk := message.get("body"):
                return bytes(chunk)
        return b""

    def put_back(self, chunks: list[bytes]) -> None:
        self._replay.extendleft({"type": "http.request", "body": each, "more_body": True} for each in reversed(chunks))
        chunks.clear()

    async def receive(self) -> Message:
        message = self._replay.popleft() if self._replay else await self._receive()
        if message["type"] == "http.disconnect" and self.response:
            await self.response.may_be_left()
        return message


class _Response:
    def __init__(self, exchange: Exchange, send: Send, patience: float) -> None:
        self._exchange = exchange
        self._patience = patience
        self._send = send
        self._start: Message = {}

    async def may_be_left(self) -> None:
        """An application that hears of a disconnection drops its stream, perhaps before that has named the task.

        The wait is short for one that merely asks whether its caller is still there, since it cancels the asking.
        """
        for _ in range(int(self._patience / _LEAVING_POLL_SECONDS)):
            if self._exchange.outlasts_caller and self._exchange.call.streams:
                await asyncio.sleep(_LEAVING_POLL_SECONDS)

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start = message
            await self._exchange.start(message["status"], _decode(message.get("headers", ())), self)
        elif message["type"] != "http.response.body":
            await self._send(message)
        else:
            await self._exchange.write(bytes(message.get("body", b"")))
            if not message.get("more_body", False):
                await self._exchange.finish()
                await self._send({"type": "http.response.body", "body": b""})

    async def head(self, headers: CIMultiDict[str]) -> None:
        status = self._exchange.new_status or self._start["status"]
        await self._send({**self._start, "status": status, "headers": _encode(headers)})

    async def body(self, data: bytes) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": True})


def _decode(pairs: Iterable[tuple[bytes, bytes]]) -> CIMultiDict[str]:
    return CIMultiDict([(name.decode("latin-1"), value.decode("latin-1")) for name, value in pairs])


def _encode(headers: CIMultiDict[str]) -> list[tuple[bytes, bytes]]:
    return [(name.lower().encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()]
