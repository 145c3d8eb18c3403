"""One agent behind the proxy. Its identity, its ledger and its upstream are joined here, and shared with no other."""

import asyncio
import math
import ssl
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from ..base import telemetry
from ..base.errors import ConfigError, Malformed, ReceiptsError
from ..format.receipt import CARD_PATH
from ..interceptor import Interceptor
from ..ledger.checkpoint import CHECKPOINT_PATH
from ..signing.store_signer import StoreSigner
from ..wire.paths import loose_path, served_at
from .config import upstream_origin
from .guard import Guard
from .places import Place
from .relay import Relay

# Every other path is the agent's.
OWN_PREFIX = "/_receipts"


class Agent:
    def __init__(
        self,
        interceptor: Interceptor,
        upstream: str,
        public_url: str,
        *,
        name: str = "",
        paths: Iterable[str] | None = None,
        upstream_tls: ssl.SSLContext | None = None,
        trust_forwarded: bool = False,
        strip_prefix: bool | None = None,
        guard: Guard | None = None,
    ) -> None:
        self.name, self.interceptor, self.guard = name, interceptor, guard
        self.place = Place(public_url, interceptor.identity.did if interceptor.identity else "")
        roots, origin = served_at(guard.paths if guard else paths), upstream_origin(upstream)
        if not guard and (prefix := loose_path(unquote(self.place.prefix)).lower()):
            # A call that ends up outside the roots reaches the agent unchecked.
            if any(f"{root}/".startswith(f"{prefix}/") for root in roots):
                if strip_prefix:
                    raise ConfigError("paths are the agent's own; leave out the prefix, or set strip_prefix to false")
                strip_prefix = False
            roots += tuple(prefix + root for root in roots if root)  # an agent that knows its prefix may take both
        self._relay = Relay(interceptor, origin, public_url.rstrip("/"), roots, upstream_tls, trust_forwarded)
        self.handle = partial(guard.handle, relay=self._relay) if guard else self._relay.handle
        self._strips = strip_prefix  # None until the agent's card has told
        self._asking, self._ask_again_at = asyncio.Lock(), -math.inf

    async def running(self, app: web.Application) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            with telemetry.about(self.name):
                await stack.enter_async_context(asynccontextmanager(self._relay.connected)(app))
                if self.guard:
                    await stack.enter_async_context(self.guard.watching(self._relay))
            yield

    async def without_prefix(self, request: web.Request) -> web.Request:
        """The request as the agent knows it, whether or not a gateway has taken the prefix off."""
        place, path = self.place, request.rel_url.raw_path
        rest = place.below(path)
        if place.document_path and (rest or path) == place.short_document_path:
            return _at(request, place.document_path)
        if rest and (rest == CHECKPOINT_PATH or rest.startswith(f"{OWN_PREFIX}/") or await self._lives_at_root()):
            return _at(request, rest)
        return request

    async def _lives_at_root(self) -> bool:
        """An agent may serve under the prefix itself. So paths change only once its card has shown that it does not."""
        if self._strips is None and time.monotonic() >= self._ask_again_at:
            waiting_since = time.monotonic()
            async with self._asking:
                if self._strips is None and waiting_since >= self._ask_again_at:
                    await self._ask_card()
        return bool(self._strips)

    async def _ask_card(self) -> None:
        limits, pause = self.interceptor.limits, 0.0
        for path in (CARD_PATH, "/.well-known/agent.json"):
            try:
                async with asyncio.timeout(limits.fetch_seconds):
                    card = await self._relay.ask_as_operator(CIMultiDict(), "GET", path, None)
                self._strips = self.place.is_unknown_to(card)
                return
            except (Malformed, ValueError, TimeoutError):
                pause = limits.failure_seconds
            except (aiohttp.ClientError, OSError):
                break  # it may be starting, so the next request asks again
        self._ask_again_at = time.monotonic() + pause

    async def state(self) -> dict[str, bool]:
        with telemetry.about(self.name):
            listens, ledger = await asyncio.gather(self._listens(), self._ledger_is_up())
            return {"agent": listens, "signing": self._can_sign(), "ledger": ledger}

    async def _listens(self) -> bool:
        try:
            async with asyncio.timeout(self.interceptor.limits.settle_seconds):
                _, writer = await asyncio.open_connection(self._relay.upstream.host, self._relay.upstream.port)
        except OSError:
            return False
        writer.close()
        return True

    async def _ledger_is_up(self) -> bool:
        """A probe that timed out would take the proxy out after all, so the answer does not wait long."""
        try:
            async with asyncio.timeout(self.interceptor.limits.settle_seconds / 2):
                return await self.interceptor.ledger.is_up()
        except TimeoutError:
            return False

    def _can_sign(self) -> bool:
        try:
            key = self.interceptor.identity and self.interceptor.identity.signing_key()
            return bool(key and not (isinstance(key.signer, StoreSigner) and key.signer.failing))
        except ReceiptsError:
            return False


def _at(request: web.Request, raw_path: str) -> web.Request:
    return request.clone(rel_url=URL.build(path=raw_path, query_string=request.rel_url.raw_query_string, encoded=True))
