"""The interceptor for a grpc.aio server."""

import asyncio
import inspect
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import quote

import grpc
from google.protobuf.message import Message

from ...base.errors import Malformed
from ...interceptor import Interceptor
from ...runtime.driver import by_size
from ...runtime.exchange import Headers
from ...runtime.incoming import Incoming
from ...wire.refusals import Reply
from ...wire.requests import Unreadable
from .contexts import Aborted, AskingContext, refuse
from .methods import HttpRequest, Metadata, Method, read_asking, read_method, size_of
from .serving import END, ServedCall

Find = Callable[[str, Metadata], Awaitable[Any]]  # the handler of a method's path


class ReceiptsServerInterceptor(grpc.aio.ServerInterceptor):
    """For grpc.aio.server(interceptors=[...]), after the one that authenticates.

    A servicer whose method is not async gets UNIMPLEMENTED. To fetch a task, we call the servicer's GetTask directly,
    past every other interceptor, with the caller's metadata or else with `follow_headers`.
    The tasks that an earlier process left unfinished are taken over only once a gRPC call has been served.
    """

    def __init__(self, interceptor: Interceptor) -> None:
        self._server = interceptor.server
        self._limits = interceptor.limits
        self._is_following = False
        self._outlasting: set[asyncio.Task[Any]] = set()

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        find = partial(_find, continuation, type(handler_call_details))
        if not self._is_following:
            self._is_following = True
            self._server.follow_with(partial(self._ask_as_operator, find), over_grpc=True)
        handler = await continuation(handler_call_details)
        if handler is None or (method := read_method(handler_call_details.method)) is None:
            return handler
        coders = handler.request_deserializer, handler.response_serializer
        serve = handler.unary_unary or handler.unary_stream
        # gRPC gives a synchronous servicer a thread and another kind of context.
        if not (inspect.iscoroutinefunction(serve) or inspect.isasyncgenfunction(serve)):
            return grpc.unary_unary_rpc_method_handler(_not_served)
        begin = partial(self._begin, method, find)

        async def unary(request: Any, context: Any) -> Any:
            async with begin(request, context) as call:
                return await call.run(partial(call.answer, serve, request))

        async def stream(request: Any, context: Any) -> AsyncIterator[Any]:
            async with begin(request, context) as call:
                call.start(partial(call.relay, serve, request))
                while (reply := await call.next_reply()) is not END:
                    yield reply

        if handler.response_streaming:
            return grpc.unary_stream_rpc_method_handler(stream, *coders)
        return grpc.unary_unary_rpc_method_handler(unary, *coders)

    @asynccontextmanager
    async def _begin(self, method: Method, find: Find, request: Any, context: Any) -> AsyncIterator[ServedCall]:
        incoming = await self._describe(method, request, context)
        incoming.ask = partial(self._ask, find, AskingContext(context.invocation_metadata() or (), context))
        try:
            exchange = await self._server.begin(incoming)
            incoming.taken.clear()
            if isinstance(exchange, Reply):
                await refuse(context, exchange.body)
            call = ServedCall(method, exchange, context, self._limits)
            try:
                yield call
            finally:
                if work := call.leave():
                    self._outlasting.add(work)
                    work.add_done_callback(self._outlasting.discard)
        finally:
            incoming.release()

    async def _describe(self, method: Method, request: Any, context: Any) -> Incoming:
        unread: list[bytes | Unreadable]
        try:
            http = await by_size(size_of(request), self._limits, method.request, request)
            unread = [http.body]
        except Malformed as error:
            suspect = not isinstance(request, Message) or b"signed-receipts" in request.SerializeToString()
            http, unread = HttpRequest("POST", "/", b""), [Unreadable(str(error), None, suspect=suspect)]

        async def read() -> bytes:
            if isinstance(chunk := unread.pop() if unread else b"", Unreadable):
                raise chunk
            return chunk

        headers, raw_path = method.headers(context.invocation_metadata()), quote(http.path, safe="/:")
        return Incoming(http.method, http.path, "", headers, read, native=context, raw_path=raw_path, over_grpc=True)

    async def _ask(self, find: Find, context: AskingContext, _: str, path: str, body: bytes | None) -> bytes:
        method, request = read_asking(path, body)
        try:
            handler = await find(method.path, context.invocation_metadata())
            if handler is None or not inspect.iscoroutinefunction(handler.unary_unary):
                raise Aborted(grpc.StatusCode.UNIMPLEMENTED)
            task = await handler.unary_unary(request, context)
        except Aborted as error:
            return json.dumps({"error": {"code": error.code.value[0]}}).encode()
        return await by_size(size_of(task), self._limits, method.reply, task)

    async def _ask_as_operator(self, find: Find, headers: Headers, verb: str, path: str, body: bytes | None) -> bytes:
        metadata = [(name.lower(), value) for name, value in headers.items() if name != "Host"]
        return await self._ask(find, AskingContext(metadata), verb, path, body)


async def _find(continuation: Any, details_type: Any, path: str, metadata: Metadata) -> Any:
    """gRPC looks a handler up only for its own class of details, which it does not export."""
    return await continuation(details_type(path, metadata))


async def _not_served(request: Any, context: Any) -> None:
    await context.abort(grpc.StatusCode.UNIMPLEMENTED, "This method is not implemented as an async method.")
