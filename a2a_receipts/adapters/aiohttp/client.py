"""The middleware for an aiohttp client session."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from os import PathLike

from aiohttp import ClientHandlerType, ClientMiddlewareType, ClientRequest, ClientResponse
from yarl import URL

from ...evidence.recording import KeepingClient
from ...runtime.fetching import asking_headers
from ...signing.identity import Identity
from ...verify.card_keys import JwkSet
from ...verify.expectations import Expectations
from ...verify.verdict import Verdict
from ...verify.verifier import Verifier
from ...wire.bodies import read_bounded
from ._reader import PulledReader, peek_body, take_body


def receipts_client_middleware(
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
) -> ClientMiddlewareType:
    """For ClientSession(middlewares=[...]). A reply that is not accepted raises ReceiptRefused.

    docs/reference/clients.md describes each argument.
    """
    expected = Expectations(issuer, allow_messages=allow_messages, strict=strict, hold_stream=hold_stream)
    client = KeepingClient(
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

    async def middleware(request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        body = await peek_body(request, client.limits.body_bytes)
        ask = partial(_ask, request, handler, client.limits.body_bytes)
        pending = await client.begin(request.method, request.url, request.headers, body, ask)
        if pending and pending.signed_body:
            await request.update_body(pending.signed_body)
        response = await handler(request)
        if pending is None:
            return response
        try:
            decoded = getattr(response.content, "total_compressed_bytes", None) is not None
            await pending.check_head(response.status, response.headers, decoded=decoded)
            checked = pending.checked(take_body(response))
            response.content = reader = PulledReader(response, checked, client.limits.event_bytes)
            if not pending.streams:
                await reader.fill_first()
        except BaseException:
            response.close()
            raise
        return response

    return middleware


async def _ask(
    call: ClientRequest, handler: ClientHandlerType, limit: int, method: str, path: str, body: bytes | None
) -> bytes:
    """Goes the way that the call went from us on: through the later middlewares, and with no redirects."""
    request = ClientRequest(
        method,
        URL(str(call.url.origin()) + path, encoded=True).with_query(call.url.query),
        data=body,
        headers=asking_headers(call.headers),
        loop=asyncio.get_running_loop(),
        session=call.session,
        ssl=call.ssl,
        proxy=call.proxy,
        proxy_auth=call.proxy_auth,
        proxy_headers=call.proxy_headers,
        server_hostname=call.server_hostname,
    )
    async with await handler(request) as response:
        return await read_bounded(take_body(response), limit)
