"""Sends requests through our own client middleware, and keeps the replies as they came."""

import asyncio
from collections.abc import AsyncIterator

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, ClientSession
from multidict import CIMultiDict

from ..adapters.aiohttp._reader import PulledReader, take_body
from ..adapters.aiohttp.client import receipts_client_middleware
from ..base.limits import Limits
from ..evidence.exchange import Reply, Request
from ..verify.verdict import Verdict
from ..verify.verifier import Verifier
from ..wire.bodies import read_bounded
from .call_card import CallFailed

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.1, 2.0


class Line:
    """`send` is what `evidence.exchange.follow` takes."""

    def __init__(self, verifier: Verifier, issuer: str | None) -> None:
        self.replies: list[Reply] = []  # to the message, and to the latest poll; refused ones too
        self.verdicts: list[Verdict] = []  # on the latest reply
        self._heard: list[tuple[ClientResponse, bytearray]] = []
        self._delay = 0.0
        self._checks = receipts_client_middleware(
            verifier, issuer=issuer, strict=True, hold_stream=True, on_verdict=self.verdicts.append, allow_grpc=True
        )

    async def send(
        self, session: ClientSession, headers: CIMultiDict[str], request: Request
    ) -> tuple[Reply, list[Verdict]]:
        await asyncio.sleep(self._delay)
        self._delay = min(2 * self._delay or _FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS)
        self.verdicts.clear()
        headers = headers.copy()
        headers.update({"A2A-Version": request.version, "Content-Type": "application/json"})
        try:
            # The checks refuse every redirect that does more than move a closing slash.
            async with session.request(
                request.method,
                request.url,
                data=request.body or None,
                headers=headers,
                middlewares=[self._checks, self._record],
            ) as response:
                passed = await read_bounded(response.content.iter_any(), Limits.body_bytes)
                return _reply(response, passed), self.verdicts
        finally:
            self._keep()

    async def _record(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        """Stands behind the checks, where it also sees what they refuse and what they fetch."""
        response, body = await handler(request), bytearray()
        self._heard.append((response, body))
        chunks, compressed = take_body(response), getattr(response.content, "total_compressed_bytes", None)

        async def copied() -> AsyncIterator[bytes]:
            async for chunk in chunks:
                body.extend(chunk)
                if len(body) > Limits.body_bytes:
                    raise CallFailed(f"the reply is larger than {Limits.body_bytes} bytes")
                yield chunk

        response.content = PulledReader(response, copied(), Limits.event_bytes)
        response.content.total_compressed_bytes = compressed  # tells the checks that aiohttp has decompressed it
        return response

    def _keep(self) -> None:
        heard, self._heard = [_reply(response, bytes(body)) for response, body in self._heard], []
        if heard:
            reply, *fetched = [each for each in heard if each.status not in (307, 308)] or heard[-1:]
            self.replies[1:] = []
            self.replies.append(reply._replace(fetched=fetched[-1] if fetched else None))


def _reply(response: ClientResponse, body: bytes) -> Reply:
    return Reply(response.status, ",".join(response.headers.getall("Content-Type", ())), body)
