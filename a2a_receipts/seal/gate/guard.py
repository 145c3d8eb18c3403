"""The gate as the proxy's guard: only what the gate understands gets through, and that is written anew.

Forwarded receipts and a caller's signature are checked before the Seals, so `single_use` spends them even if the action
is then blocked. The agent's card is not filtered, so it may list interfaces that the gate blocks.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial

from aiohttp import web
from multidict import CIMultiDict

from ...adapters.aiohttp.server import to_response
from ...base.errors import Malformed
from ...format.receipt import EXT_URI
from ...proxy import headers as header_rules
from ...proxy.relay import Onward, Relay
from ...runtime.budget import Busy, Room
from ...runtime.exchange import Exchange
from ...runtime.incoming import read_request
from ...runtime.server import busy
from ...wire.calls import CARD, asked_version
from ...wire.refusals import BUSY, Reply
from ...wire.requests import Unreadable
from ..format import canonical
from ..format.seal import SLOT, Blocked, content_hash
from .concerns import CONCERNS_PATH, ConcernRoute
from .gate import Gate, Run
from .parking import PARKED, Parking, advice_on
from .paths import AgentPaths
from .reading import BODY_BYTES, as_incoming, hold_parsed, pieces, read_body, source_of
from .refusals import refusal
from .requests import WAIT_SLOT, Asker, Rewritten, body_with, check_http, rewrite
from .waiting.replies import TaskReplies
from .waiting.store import TASK_ID

_SIGN_OF_SEALS = SLOT.partition("/")[0].encode()  # some JSON writers escape the slash
_OR_WAIT = f"; or set {WAIT_SLOT} to true in the message's metadata, to get a task that runs once it is approved"


class GateGuard:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._concerns = ConcernRoute(gate.alerts)
        self._parking = Parking(gate) if gate.config.desk else None
        self._agent_paths = AgentPaths(gate.config, gate.limits)
        self._waiting: TaskReplies | None = None  # while a gate with a desk runs
        self._routes = routes = gate.config.upstream
        self.paths: Sequence[str] = [path for path in (routes.rpc_path, routes.rest_path) if path is not None]

    @asynccontextmanager
    async def watching(self, relay: Relay) -> AsyncIterator[None]:
        relay.guards_tasks = TASK_ID
        async with self._gate, AsyncExitStack() as stack:
            await self._agent_paths.check_at_start(relay)
            if self._parking:
                waiting = TaskReplies(self._gate, self._parking.desk, relay, self._agent_paths)
                self._waiting = await stack.enter_async_context(aclosing(waiting))
            yield

    async def screen(self, request: web.Request) -> web.Response | None:
        try:
            await self._gate.screen(pieces(request, b""), request.remote or "")
        except Blocked as blocked:
            return refusal(None, blocked)
        return None

    async def handle(self, request: web.Request, relay: Relay) -> web.StreamResponse:
        with Room(self._gate.limits, BODY_BYTES) as room:
            try:
                return await self._handle(request, relay, room)
            except Busy:
                refused = await self.screen(request)
                return to_response(busy()) if refused is None else refused

    async def _handle(self, request: web.Request, relay: Relay, room: Room) -> web.StreamResponse:
        """Raises Busy only before anything has gone to the agent."""
        body, source = await read_body(request, relay, room), source_of(request, relay)
        try:
            await self._gate.screen(pieces(request, body), source)
        except Blocked as blocked:
            if request.path != CONCERNS_PATH:  # whoever found a decoy must be able to say so
                return await self._block(request, relay, body, blocked)
        if request.path == CONCERNS_PATH:
            text = await asyncio.to_thread(self._gate.decoys.redact, body)
            return await self._concerns.take(request.method, text, source)
        try:
            await hold_parsed(body, room)
            return await self._handle_whole(request, relay, body, self._asker(request, relay, source))
        except Malformed as error:
            return await self._block(request, relay, body, Blocked("NOT_UNDERSTOOD", str(error)))

    def _asker(self, request: web.Request, relay: Relay, source: str) -> Asker:
        given = header_rules.end_to_end(request.headers)
        kept = CIMultiDict([(name, value) for name in self._routes.headers for value in given.getall(name, ())])
        credentials = repr([(name.lower(), value) for name, value in kept.items()])
        name = self._parking.name_in(request.headers, trusted=relay.trust_forwarded) if self._parking else None
        return Asker(source, credentials, name, relay.headers_for_agent(request, kept, trust_forwarded=False))

    async def _handle_whole(self, request: web.Request, relay: Relay, body: bytes, asker: Asker) -> web.StreamResponse:
        """Raises Malformed, before anything has gone to the agent, for what is not understood."""
        given, incoming = header_rules.end_to_end(request.headers), as_incoming(request, body)
        incoming.ask = partial(self._waiting.ask, asker) if self._waiting else partial(relay.ask, asker.headers, "")
        try:
            exchange = await relay.begin(incoming)
        finally:
            incoming.release()  # our own room counts the body
        if isinstance(exchange, Reply):
            if _SIGN_OF_SEALS in body and exchange != BUSY.reply(None):
                blocked = Blocked("NOT_UNDERSTOOD", "the request, or a receipt in it, was refused before its Seals")
                await self._gate.report_blocked(blocked, sealed=True, source=asker.source)
            return to_response(exchange)
        if exchange is None:
            raise Malformed("this is no A2A call that the gate can read")
        with exchange:
            call = exchange.call
            check_http(call, request.method, request.query, ",".join(given.getall("Content-Encoding", ())))
            rewritten = await asyncio.to_thread(rewrite, call, request.path, body, self._routes)
            asked_for_1 = asked_version(given.get("A2A-Version", ""), request.rel_url.raw_query_string).startswith("1")
            legacy = not asked_for_1 if call.operation == CARD else call.dialect.legacy
            asker.headers.update({"A2A-Version": "0.3" if legacy else "1.0", call.dialect.extension_header: EXT_URI})
            asker.headers["Content-Type"] = "application/json"
            try:
                return await self._answer(request, relay, exchange, rewritten, asker)
            except Blocked as blocked:
                return refusal(call, blocked)

    async def _answer(
        self, request: web.Request, relay: Relay, exchange: Exchange, rewritten: Rewritten, asker: Asker
    ) -> web.StreamResponse:
        async def forward(written: bytes | None, run: Run | None) -> web.StreamResponse:
            onward = Onward(rewritten.path, asker.headers, written)
            return await relay.forward(request, onward, exchange, partial(_answered, run))

        call = exchange.call
        if self._waiting and TASK_ID.fullmatch(call.task_id):
            return await self._waiting.answer(request, exchange, asker)
        if not call.sends:
            return await forward(canonical.dumps(rewritten.envelope) if rewritten.envelope else None, None)
        find_agent = partial(self._agent_paths.require, relay, call.dialect, asker.headers)
        try:
            async with self._gate.authorised(
                rewritten.action, rewritten.seals, source=asker.source, before_spending=find_agent
            ) as run:
                return await forward(await asyncio.to_thread(body_with, rewritten, call, run.action), run)
        except Blocked as blocked:
            if blocked.code != "NO_SEAL":
                raise
            return await self._without_seal(request, exchange, rewritten, asker, blocked)

    async def _without_seal(
        self, request: web.Request, exchange: Exchange, rewritten: Rewritten, asker: Asker, blocked: Blocked
    ) -> web.StreamResponse:
        """By now the action is known to be well-formed and registered."""
        action, rule = await asyncio.to_thread(self._gate.registered, rewritten.action)
        needs = {"approvers": str(rule.approvers), "min_authority": str(rule.min_authority)}
        needs["content_hash"] = await asyncio.to_thread(content_hash, action)
        if not (self._parking and self._waiting) or rewritten.seals:
            return refusal(exchange.call, blocked, **needs)
        if rewritten.waits:
            earlier = await self._waiting.show_earlier(request, exchange, asker, rewritten)
            if earlier is not None:
                return earlier
        did = exchange.context.caller
        credentials = asker.credentials + (did or "")
        parked = await self._parking.park(
            rewritten.action,
            source=asker.source,
            credentials=credentials,
            did=did,
            name=asker.name,
            apart=rewritten.waits,
        )
        if rewritten.waits and parked["desk"] == PARKED:
            return await self._waiting.begin(request, exchange, asker, rewritten, parked)
        why = f"{blocked.detail}; {advice_on(parked)}{_OR_WAIT if parked['desk'] == PARKED else ''}"
        return refusal(exchange.call, Blocked(blocked.code, why), **needs, **parked)

    async def _block(self, request: web.Request, relay: Relay, body: bytes, blocked: Blocked) -> web.Response:
        await self._gate.report_blocked(blocked, sealed=_SIGN_OF_SEALS in body, source=source_of(request, relay))
        incoming = as_incoming(request, body)
        try:
            call = await read_request(incoming, relay.roots, self._gate.limits)
        except Unreadable as problem:
            call = problem.route
        except Busy:
            call = None
        finally:
            incoming.release()
        return refusal(call, blocked)


async def _answered(run: Run | None, status: int) -> None:
    if 300 <= status < 400:
        raise Malformed("the agent redirected, which would take the caller's own request around the gate")
    # A server's failure, or a gateway's between us and it, says nothing of whether the action ran.
    if run and status < 500:
        await run.answered()
