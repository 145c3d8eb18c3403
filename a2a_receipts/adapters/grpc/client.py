"""Channels whose A2A replies are checked."""

import json
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from hashlib import sha256
from os import PathLike
from typing import Any

import grpc
from google.protobuf.message import Message
from multidict import CIMultiDict
from yarl import URL

from ...base.errors import Malformed
from ...base.limits import Limits
from ...evidence.recording import KeepingClient
from ...runtime.client import Client
from ...runtime.driver import by_size
from ...runtime.fetching import asking_headers
from ...runtime.replies import CheckedReply
from ...signing.identity import Identity
from ...verify.expectations import Expectations
from ...verify.verdict import ReceiptRefused, Verdict
from ...verify.verifier import Verifier
from ...wire.bodies import rejoined
from .methods import Method, read_asking, read_method, size_of, with_slots

_HOST_AND_PORT = re.compile(r"(?:dns:///)?((?:[a-z\d.-]+|\[[a-f\d:]+\])(?::(\d{1,5}))?)", re.IGNORECASE | re.ASCII)
_ERROR = b'{"error":{"code":-32603}}'
_FRAME_END = b"\n\n"
_own_request: ContextVar[object] = ContextVar("a2a_receipts.own_grpc_request")


def receipts_channel_factory(
    open_channel: Callable[..., grpc.aio.Channel],
    verifier: Verifier | None = None,
    *,
    issuer: str | Mapping[str, str] | None = None,
    enforce: bool = True,
    on_verdict: Callable[[Verdict], object] | None = None,
    allow_messages: bool = False,
    verify_cards: bool = False,
    strict: bool = False,
    hold_stream: bool = False,
    identity: Identity | None = None,
    keep: str | PathLike[str] | None = None,
    tsa: str | None = None,
    interceptors: Sequence[grpc.aio.ClientInterceptor] = (),
) -> Callable[[str], grpc.aio.Channel]:
    """Gives a function from a target to a channel on which a reply that is not accepted raises ReceiptRefused.

    `open_channel` is called as grpc.aio.insecure_channel is. For TLS, give a partial of grpc.aio.secure_channel.
    The target host:port counts as the origin https://host:port, which a did:web seldom names, so give `issuer`.
    The other arguments are those of the HTTP clients. gRPC has no method for acknowledgements.
    """
    expected = Expectations(issuer, allow_messages=allow_messages, strict=strict, hold_stream=hold_stream)
    client = KeepingClient(
        verifier,
        expected,
        enforce=enforce,
        on_verdict=on_verdict,
        verify_cards=verify_cards,
        identity=identity,
        allow_grpc=True,
        keep=keep,
        tsa=tsa,
    )

    def open_checked(target: str) -> grpc.aio.Channel:
        # An interceptor is told neither its channel's target nor how to call another method, so we open the channel.
        calls = _Calls(client, _origin(target))
        channel = open_channel(target, interceptors=[_Unary(calls), _Streaming(calls), *interceptors])
        calls.channel = channel
        return channel

    return open_checked


def _origin(target: str) -> URL:
    """A target that is no plain host gets a name which no DID has, so only a pinned issuer speaks for it."""
    if (found := _HOST_AND_PORT.fullmatch(target)) and int(found[2] or 0) < 2**16:
        with suppress(ValueError):
            return URL(f"https://{found[1]}")
    return URL(f"https://{sha256(target.encode()).hexdigest()[:32]}.invalid")


class _Calls:
    channel: grpc.aio.Channel

    def __init__(self, client: Client, origin: URL) -> None:
        self._client = client
        self._origin = origin

    async def start(self, continuation: Any, details: Any, request: Any) -> tuple[Any, "_Check | None"]:
        method, limits = read_method(details.method), self._client.limits
        if method is None or request is _own_request.get(self):
            return await continuation(details, request), None
        try:
            http = await by_size(size_of(request), limits, method.request, request)
        except Malformed as error:
            await self._client.cannot_check(error)
            return await continuation(details, request), None
        headers, url = method.headers(details.metadata), self._origin.with_path(http.path)
        pending = await self._client.begin(http.method, url, headers, http.body, partial(self._ask, details))
        if pending is None:
            return await continuation(details, request), None
        if pending.signed_body:
            request = with_slots(request, method.payload(json.loads(pending.signed_body)))
        name = pending.extension_header.lower()
        others = [each for each in details.metadata or () if each[0] != name]
        metadata = grpc.aio.Metadata(*others, (name, ", ".join(headers.getall(name))))
        details = grpc.aio.ClientCallDetails(
            details.method, details.timeout, metadata, details.credentials, details.wait_for_ready
        )
        return await continuation(details, request), _Check(method, pending, limits)

    async def _ask(self, details: Any, _: str, path: str, body: bytes | None) -> bytes:
        """Goes the way that the call went from us on, with its metadata and its credentials."""
        method, request = read_asking(path, body)
        kept = asking_headers(method.headers(details.metadata))
        metadata = tuple(each for each in details.metadata or () if each[0] in kept)
        sent, answered = method.message_types()
        get_task = self.channel.unary_unary(method.path, sent.SerializeToString, answered.FromString)
        token = _own_request.set(request)
        try:
            task = await get_task(request, metadata=metadata, credentials=details.credentials)
        except grpc.aio.AioRpcError:
            return _ERROR
        finally:
            _own_request.reset(token)
        return await by_size(size_of(task), self._client.limits, method.reply, task)


class _Check:
    def __init__(self, method: Method, pending: CheckedReply, limits: Limits) -> None:
        self._method = method
        self._pending = pending
        self._limits = limits
        self._waiting: deque[Any] = deque()  # shown to the runtime, and not yet let through
        self._failure: grpc.aio.AioRpcError | None = None

    async def whole(self, reply: Any) -> None:
        await self._begin("application/json")
        async for _ in self._pending.checked(rejoined(await self._show(reply), _nothing())):
            pass

    async def stream(self, call: Any) -> AsyncIterator[Any]:
        try:
            await self._begin("text/event-stream")
            async for passed in self._pending.checked(self._frames(call)):
                for _ in range(min(passed.count(_FRAME_END), len(self._waiting))):
                    yield self._waiting.popleft()
        except ReceiptRefused as refusal:
            raise refusal from self._failure
        finally:
            call.cancel()
        if self._failure:
            raise self._failure

    async def _begin(self, content_type: str) -> None:
        await self._pending.check_head(200, CIMultiDict({"Content-Type": content_type}), decoded=True)

    async def _show(self, reply: Any) -> bytes:
        """No receipt covers an unknown field, and an application could pass one on to a reader who knows it."""
        if isinstance(reply, Message):
            reply.DiscardUnknownFields()
        return await by_size(size_of(reply), self._limits, self._method.reply, reply)

    async def _frames(self, call: Any) -> AsyncIterator[bytes]:
        try:
            async for reply in call:
                self._waiting.append(reply)
                yield b"data: " + await self._show(reply) + _FRAME_END
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:  # the caller's own timeout, and not the agent's word
                raise
            self._failure = error
            yield b"data: " + _ERROR + _FRAME_END


async def _nothing() -> AsyncIterator[bytes]:
    yield b""


class _Unary(grpc.aio.UnaryUnaryClientInterceptor):
    """A channel takes an interceptor for one kind of call only."""

    def __init__(self, calls: _Calls) -> None:
        self._calls = calls

    async def intercept_unary_unary(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        call, check = await self._calls.start(continuation, client_call_details, request)
        if check:
            await check.whole(await call)
        return call


class _Streaming(grpc.aio.UnaryStreamClientInterceptor):
    def __init__(self, calls: _Calls) -> None:
        self._calls = calls

    async def intercept_unary_stream(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        call, check = await self._calls.start(continuation, client_call_details, request)
        return check.stream(call) if check else call
