"""A transport for httpx, which the official SDK's client uses."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from os import PathLike

import httpx
from multidict import CIMultiDict
from yarl import URL

from ..evidence.recording import KeepingClient
from ..runtime.fetching import asking_headers
from ..signing.identity import Identity
from ..verify.card_keys import JwkSet
from ..verify.expectations import Expectations
from ..verify.verdict import Verdict
from ..verify.verifier import Verifier
from ..wire.bodies import peek, read_bounded, rejoined
from ..wire.own_calls import may_be_a_call

__all__ = ["ReceiptsTransport"]

# httpx decodes each chunk in one go. One layer of these grows it a thousandfold at most; others have no such bound.
_CODINGS = ("gzip", "deflate")


class ReceiptsTransport(httpx.AsyncBaseTransport):
    """For AsyncClient(transport=...). A reply that is not accepted raises ReceiptRefused.

    docs/reference/clients.md describes each argument.
    """

    def __init__(
        self,
        verifier: Verifier | None = None,
        *,
        issuer: str | Mapping[str, str] | None = None,
        enforce: bool = True,
        on_verdict: Callable[[Verdict], object] | None = None,
        allow_messages: bool = False,
        verify_cards: bool | JwkSet = False,
        strict: bool = False,
        hold_stream: bool = False,
        identity: Identity | None = None,
        acknowledge: bool = False,
        allow_grpc: bool = False,
        keep: str | PathLike[str] | None = None,
        tsa: str | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        expected = Expectations(issuer, allow_messages=allow_messages, strict=strict, hold_stream=hold_stream)
        self._client = KeepingClient(
            verifier,
            expected,
            enforce=enforce,
            on_verdict=on_verdict,
            verify_cards=verify_cards,
            identity=identity,
            acknowledge=acknowledge,
            allow_grpc=allow_grpc,
            keep=keep,
            tsa=tsa,
        )
        self._transport = transport or httpx.AsyncHTTPTransport()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        body = request.stream
        try:
            return await self._exchange(request)
        finally:
            request.stream = body  # an authentication flow or a redirect may send it again

    async def aclose(self) -> None:
        await self._transport.aclose()

    async def _exchange(self, request: httpx.Request) -> httpx.Response:
        headers, url = CIMultiDict(request.headers.multi_items()), URL(str(request.url), encoded=True)
        body, ask = await self._peek_body(request), partial(self._ask, request)
        pending = await self._client.begin(request.method, url, headers, body, ask)
        if pending is None:
            return await self._transport.handle_async_request(request)
        if pending.extension_header in headers:
            request.headers[pending.extension_header] = headers[pending.extension_header]
        if request.headers.get("Accept-Encoding", "identity") != "identity":
            request.headers["Accept-Encoding"] = ", ".join(_CODINGS)
        response = await self._send(_with_body(request, pending.signed_body) if pending.signed_body else request)
        try:
            head = CIMultiDict(response.headers.multi_items())
            await pending.check_head(response.status_code, head, decoded=_is_decoded(response))
        except BaseException:
            await response.aclose()
            raise
        passed_on = response.headers.copy()
        if _is_decoded(response):
            del passed_on["Content-Encoding"]
            passed_on.pop("Content-Length", None)
        stream = _Stream(pending.checked(_chunks(response)), response.aclose)
        return httpx.Response(response.status_code, headers=passed_on, stream=stream, extensions=response.extensions)

    async def _peek_body(self, request: httpx.Request) -> bytes:
        stream = request.stream
        if not (may_be_a_call(request.headers.get("Content-Type", "")) and isinstance(stream, httpx.AsyncByteStream)):
            return b""
        if isinstance(stream, httpx.ByteStream):
            return b"".join(stream)
        start = await peek(rest := aiter(stream), self._client.limits.body_bytes)
        request.stream = _Stream(rejoined(start, rest), stream.aclose)
        return start

    async def _send(self, request: httpx.Request) -> httpx.Response:
        response = await self._transport.handle_async_request(request)
        response.request = request
        return response

    async def _ask(self, call: httpx.Request, method: str, path: str, body: bytes | None) -> bytes:
        url = call.url.copy_with(raw_path=path.encode() + (b"?" + call.url.query if call.url.query else b""))
        asking = asking_headers(CIMultiDict(call.headers.multi_items()))
        headers = httpx.Headers(list(asking.items()), encoding=call.headers.encoding)
        response = await self._send(
            httpx.Request(method, url, headers=headers, content=body, extensions=call.extensions)
        )
        try:
            return await read_bounded(_chunks(response), self._client.limits.body_bytes)
        finally:
            await response.aclose()


def _with_body(request: httpx.Request, body: bytes) -> httpx.Request:
    """A copy, so that a request which is sent again is signed again."""
    headers = request.headers.copy()
    for name in ("Content-Length", "Transfer-Encoding"):
        headers.pop(name, None)
    return httpx.Request(request.method, request.url, headers=headers, content=body, extensions=request.extensions)


def _is_decoded(response: httpx.Response) -> bool:
    """A body that the inner transport has read already is one that httpx has decoded already."""
    coding = response.headers.get("Content-Encoding", "").lower()
    return coding in _CODINGS or (bool(coding) and response.is_stream_consumed)


def _chunks(response: httpx.Response) -> AsyncIterator[bytes]:
    assert isinstance(response.stream, httpx.AsyncByteStream)
    return response.aiter_bytes() if _is_decoded(response) or response.is_stream_consumed else aiter(response.stream)


class _Stream(httpx.AsyncByteStream):
    def __init__(self, chunks: AsyncIterator[bytes], close: Callable[[], Awaitable[None]]) -> None:
        self._chunks = chunks
        self._close = close

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._chunks:
            yield chunk

    async def aclose(self) -> None:
        await self._close()
