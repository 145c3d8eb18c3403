"""Signs the cards that we change: detached JWS with a DID URL as kid.

The official SDKs' payload differs from the specification's, so we sign both. As it leaves much of a card out, the
protected header holds a digest of all of it. No JOSE library signs here, because the key may be in a key store.

A 0.3 card gets one signature for verifiers that convert it to 1.0 first, and one for those that do not. Only the first
covers its URLs, so our clients accept only that one.
"""

import asyncio
import json
import logging
import re
from contextlib import suppress
from hashlib import sha256
from urllib.parse import urljoin, urlsplit

from ..base import telemetry
from ..base.encoding import b64url
from ..base.errors import Malformed, cause_of
from ..base.limits import MIB, Limits
from ..base.lru import Lru
from ..format import jsontext
from ..format.canonical import canonical
from ..signing.identity import Identity
from ..wire.calls import CARD, Call, read_route
from ..wire.card_payload import (
    WHOLE_CARD,
    card_payload,
    literal_card_payload,
    signing_input,
    whole_card_digest,
)
from ..wire.cards import (
    Card,
    CardWithheld,
    RewriteInterfaces,
    assume_root,
    declare_extension,
    demote_grpc,
    has_interface,
    specified_payload,
)
from .context import TaskContext
from .driver import by_size
from .exchange import STALE_HEADERS, Exchange, Headers

# Any application may serve GET /v1/card, and a name alone does not make its reply an agent's card.
_CARD_WORDS = re.compile(rb'"(?:capabilities|skills|supportedInterfaces|additionalInterfaces|protocolVersion)"')
_CARD_MEMBERS = frozenset(("name", "url", "capabilities", "skills", "supportedInterfaces", "supported_interfaces"))
_UNLABELLED = re.compile(r"text/plain|application/octet-stream|\Z", re.IGNORECASE)
_REDIRECTS = (301, 302, 303, 307, 308)


class CardWriter:
    def __init__(self, identity: Identity, limits: Limits, *, requires_receipts: bool = False) -> None:
        self._identity = identity
        self._requires_receipts = requires_receipts
        self._limits = limits
        # Anyone can fetch a card, and each signature may cost a call to a key store.
        self._signed: Lru[bytes, dict[str, str]] = Lru(64, 8 * MIB)

    async def rewrite(
        self, body: bytes, *, in_result: bool, move: RewriteInterfaces | None, http_first: bool = False
    ) -> bytes:
        reply, _ = await by_size(len(body), self._limits, jsontext.loads_traffic, body)
        if in_result and type(reply) is dict and reply.get("result") is None:
            return body  # an error
        card = reply.get("result") if in_result and type(reply) is dict else reply
        if type(card) is not dict or _CARD_MEMBERS.isdisjoint(card):
            raise Malformed("this is not an agent card")
        if not await by_size(len(body), self._limits, self._change, card, move, http_first):
            return body
        card.pop("signatures", None)
        try:
            async with asyncio.timeout(self._limits.signing_seconds):
                payloads = dict.fromkeys((card_payload(card), literal_card_payload(card), specified_payload(card)))
                whole = whole_card_digest(card)
                card["signatures"] = [await self._signature(payload, whole) for payload in payloads]
        except Exception as error:
            telemetry.event(logging.ERROR, "card_unsigned", cause=cause_of(error))
        return json.dumps(reply).encode()

    def _change(self, card: Card, move: RewriteInterfaces | None, http_first: bool) -> bool:
        """Whether the card is different afterwards."""
        before = json.dumps(card)
        if move:
            assume_root(card)
            move(card)
            if not has_interface(card):
                raise CardWithheld("it has no interface in JSON-RPC or HTTP+JSON that the proxy can serve")
        if http_first:
            demote_grpc(card)
        declare_extension(card, self._identity.did, required=self._requires_receipts)
        return json.dumps(card) != before

    async def _signature(self, payload: bytes, whole: str) -> dict[str, str]:
        key = self._identity.signing_key()
        protected = b64url(canonical({"alg": key.profile.jws_alg, "kid": key.kid, "typ": "JOSE", WHOLE_CARD: whole}))
        if (signature := self._signed.get(message := signing_input(protected, payload))) is None:
            signature = {"protected": protected, "signature": b64url(await key.sign(message))}
            self._signed.put(message, signature, len(message))
        return signature


def _card_location(location: str, proxy: str) -> str:
    """Anywhere but at another card route of the proxy, the caller would get the card as the agent wrote it."""
    with suppress(ValueError):
        target = urljoin(proxy, re.sub("^/(?!/)", "", location))
        route = read_route("GET", urlsplit(target).path, "", "")
        if target.startswith(proxy) and route and route.operation == CARD:
            return target
    raise CardWithheld("the agent redirects to an address where the proxy cannot rewrite it")


class CardExchange(Exchange):
    """With `move` we are a proxy. An unreadable card then raises Malformed, since it would lead callers past us."""

    edits = True

    def __init__(
        self,
        call: Call,
        context: TaskContext,
        echo_headers: list[str],
        limits: Limits,
        writer: CardWriter,
        move: RewriteInterfaces | None,
    ) -> None:
        super().__init__(call, context, echo_headers, limits)
        self._writer = writer
        self._move = move
        self._may_be_foreign = call.may_be_foreign
        self._redirects = False

    def _read_head(self, status: int, headers: Headers) -> bool:
        edits = super()._read_head(status, headers)
        if self._move:
            # `move` works on any member, and turns the relative url into the proxy's own.
            links: Card = {name: headers.getall(name, []) for name in ("Location", "Content-Location", "Link")}
            self._move(moved := links | {"url": "/"})
            headers.update([(name, value) for name in links for value in moved[name]])
            self._redirects = status in _REDIRECTS and not self._may_be_foreign
            if self._redirects and self.call.operation == CARD:
                headers["Location"] = _card_location(headers.get("Location", ""), moved["url"])
        return edits or self._redirects or (status == 200 and bool(_UNLABELLED.match(self._content_type)))

    async def _edit_whole(self, body: bytes) -> bytes:
        if self._redirects:  # whose body usually repeats the address
            for name in STALE_HEADERS:
                self._headers.popall(name, None)
            self._headers["Content-Length"] = "0"
            return b""
        if not body:  # the answer to HEAD, whose headers are those of the agent's own card
            for name in (*STALE_HEADERS, "Content-Length"):
                self._headers.popall(name, None)
        elif (changed := await super()._edit_whole(body)) is not body:
            self._headers["ETag"] = f'W/"{sha256(changed).hexdigest()}"'
            return changed
        return body

    async def _edit(self, body: bytes) -> bytes | None:
        self._may_be_foreign = self._may_be_foreign and not _CARD_WORDS.search(body)
        if self._may_be_foreign:
            return None
        # A caller who asks for receipts over HTTP checks them there, and perhaps nowhere else.
        http_first = self.call.names_extension and not self.call.over_grpc
        if not self._move and b"grpc" in body.lower():
            self._headers.add("Vary", "A2A-Extensions, X-A2A-Extensions")
        return await self._writer.rewrite(body, in_result=self.call.dialect.rpc, move=self._move, http_first=http_first)

    def _give_up(self, error: Malformed) -> None:
        if not self._may_be_foreign:
            if self._move:
                raise error
            telemetry.event(logging.WARNING, "card_unchanged", cause=str(error))
