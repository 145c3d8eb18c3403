"""Keeps a card from leading an enforcing HTTP client's application to gRPC, where that client checks nothing.

A card that is changed here loses its signatures. So our middlewares put gRPC last themselves, before they sign, for a
caller who asks for receipts. A card that is fetched from an unusual path is not looked at.
"""

import json
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

from multidict import MultiMapping
from yarl import URL

from ..base import telemetry
from ..base.errors import Malformed
from ..base.limits import Limits
from ..base.lru import Lru
from ..core.client import ClientCall
from ..core.needs import Need, VerifyCard
from ..format import jsontext
from ..verify.expectations import Expectations
from ..wire.bodies import rejoined
from ..wire.calls import CARD, Call, read_route
from ..wire.cards import demote_grpc, offers_grpc
from ..wire.dialects import REST_1
from ..wire.paths import loose_path
from .driver import by_size
from .replies import CheckedReply

# URL parsers agree on these, so the request that follows will have the path that we expect.
_PLAIN_LOCATION = re.compile(
    r"(?:https?://[\w.:\[\]-]+(?=/|\Z))?(?:/?[\w~@=+-][\w.~@=+-]*|/\.well-known)*+/?(?:\?[!-~]*)?", re.ASCII
)


class MovedCards:
    """Where requests for a card were redirected to, so that the card is known there too."""

    def __init__(self, limits: Limits) -> None:
        self._places: Lru[tuple[str | None, str], bool] = Lru(limits.cached_documents)

    def add(self, url: URL, location: str) -> None:
        try:
            target = url.join(URL(location)) if _PLAIN_LOCATION.fullmatch(location) else None
        except ValueError:
            target = None
        route = read_route("GET", target.path, "", "") if target else None
        # Some clients shorten an IPv6 address, and some do not.
        respelled = target and "[" in location.partition("?")[0] and f"[{target.raw_host}]" not in location
        if target is None or respelled or (route and route.operation != CARD):
            raise Malformed("it redirects to an address at which the card would not be recognized")
        self._places.put((target.raw_host, loose_path(target.path)), True)

    def route(self, url: URL) -> Call | None:
        return Call(REST_1, CARD, "") if self._places.get((url.raw_host, loose_path(url.path))) else None


class ScreenedCard(CheckedReply):
    """gRPC stays, in the last place, only on the signed word of the expected issuer, and never for a strict client."""

    def __init__(
        self,
        state: ClientCall,
        url: URL,
        meet: Callable[[Need], Awaitable[Any]],
        limits: Limits,
        expected: Expectations,
        moved: MovedCards,
        *,
        verifies: bool,
        says_a2a: bool,
    ) -> None:
        super().__init__(state, url, meet, limits, says_a2a=says_a2a)
        # Only the public card may move. Asking for the extended one is a call, unless the route is another API's.
        self._is_call = self.call.operation != CARD and (says_a2a or not self.call.may_be_foreign)
        self._expected = expected
        self._moved = moved
        self._verifies = verifies

    async def check_head(self, status: int, headers: MultiMapping[str], *, decoded: bool) -> None:
        self._failed = not 200 <= status < 300
        if self._verifies or self._is_call or not self._failed:
            await super().check_head(status, headers, decoded=decoded)
        elif 300 <= status < 400 and status != 304 and self.call.operation == CARD:
            try:
                self._moved.add(self._url, ",".join(headers.getall("Location", ()) or headers.getall("URI", ())))
            except Malformed as error:
                await self._unreadable(error)

    def checked(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        chunks = super().checked(chunks) if self._verifies else chunks
        return chunks if self._failed else self._screened(chunks)

    async def _screened(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        taken, limit = bytearray(), self._limits.body_bytes
        while len(taken) <= limit and (chunk := await anext(chunks, None)) is not None:
            taken += chunk
        body = bytes(taken)
        try:
            if len(body) > limit:
                raise Malformed(f"it is larger than {limit} bytes")
            if body.strip() and not self._reader.cannot_hold_an_object(body):
                body = await self._screen(body)
        except Malformed as error:
            if not self.call.may_be_foreign:
                await self._unreadable(error)
        async for chunk in rejoined(body, chunks):
            yield chunk

    async def _screen(self, body: bytes) -> bytes:
        self._reader.require_plain(body)
        reply, _ = await by_size(len(body), self._limits, jsontext.loads_traffic, body)
        card = reply.get("result") if self.call.dialect.rpc and type(reply) is dict else reply
        if type(card) is not dict or not offers_grpc(card):
            return body
        is_expected = partial(self._expected.may_speak_for, self._url)
        stays = not self._expected.strict and bool(await self._meet(VerifyCard(card, is_expected)))
        cause = "calls over gRPC pass this client by; check them on their channel, and give allow_grpc=True"
        if stays:
            telemetry.event(logging.WARNING, "card_offers_grpc", agent=str(self._url.origin()), cause=cause)
        else:
            telemetry.event(logging.WARNING, "grpc_removed_from_card", agent=str(self._url.origin()), cause=cause)
        before = dict(card)
        demote_grpc(card, remove=not stays)
        if card == before:
            return body
        card.pop("signatures", None)
        return json.dumps(reply, separators=(",", ":")).encode().ljust(len(body))  # as long as Content-Length says
