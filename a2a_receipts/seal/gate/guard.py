"""The gate as the proxy's guard: only what the gate understands gets through, and that is written anew."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from ipaddress import ip_address
from typing import Any

from aiohttp import web
from multidict import CIMultiDict

from ...adapters.aiohttp.server import to_response
from ...base.errors import Malformed
from ...base.limits import Limits
from ...format.receipt import EXT_URI
from ...proxy import headers as header_rules
from ...proxy.relay import Onward, Relay
from ...runtime.budget import FREE_BYTES, Busy, Room
from ...runtime.incoming import Incoming, read_request
from ...runtime.server import busy
from ...wire.calls import CARD, Call, asked_version
from ...wire.inflate import inflate
from ...wire.refusals import BUSY, UNAVAILABLE, ErrorKind, Reply, error_reply
from ...wire.requests import Unreadable
from ..format import canonical
from ..format.seal import SLOT, Blocked, content_hash
from .concerns import CONCERNS_PATH, ConcernRoute
from .gate import Gate, Run
from .parking import ADVICE, Parking
from .requests import body_with, check_http, rewrite

BLOCKED = ErrorKind(-31092, 403, "PERMISSION_DENIED", "ACTION_BLOCKED", "a2a-receipts")
_MAY_PASS_LATER = ("LEDGER_UNAVAILABLE", "REVOCATIONS_UNAVAILABLE", "KEY_UNRESOLVABLE")
# We read these, to answer in kind. The agent gets our own values.
_PROTOCOL_HEADERS = ("A2A-Version", "A2A-Extensions", "X-A2A-Extensions")
_BODY_BYTES = 2 * (Limits.action_bytes + Limits.seals_per_action * Limits.seal_bytes)
_SIGN_OF_SEALS = SLOT.partition("/")[0].encode()  # some JSON writers escape the slash


class GateGuard:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._concerns = ConcernRoute(gate.alerts)
        self._parking = Parking(gate) if gate.config.desk else None
        self._routes = routes = gate.config.upstream
        self.paths: Sequence[str] = [path for path in (routes.rpc_path, routes.rest_path) if path is not None]

    def watching(self) -> Gate:
        return self._gate

    async def screen(self, request: web.Request) -> web.Response | None:
        try:
            await self._gate.screen(_pieces(request, b""), request.remote or "")
        except Blocked as blocked:
            return _refusal(None, blocked)
        return None

    async def handle(self, request: web.Request, relay: Relay) -> web.StreamResponse:
        with Room(self._gate.limits, _BODY_BYTES) as room:
            try:
                return await self._handle(request, relay, room)
            except Busy:
                refusal = await self.screen(request)
                return to_response(busy()) if refusal is None else refusal

    async def _handle(self, request: web.Request, relay: Relay, room: Room) -> web.StreamResponse:
        """Raises Busy only before anything has gone to the agent."""
        body, source = await _read_body(request, relay, room), _source(request, relay)
        try:
            await self._gate.screen(_pieces(request, body), source)
        except Blocked as blocked:
            if request.path != CONCERNS_PATH:  # whoever found a decoy must be able to say so
                return await self._block(request, relay, body, blocked)
        if request.path == CONCERNS_PATH:
            text = await asyncio.to_thread(self._gate.decoys.redact, body)
            return await self._concerns.take(request.method, text, source)
        try:
            if len(body) > _BODY_BYTES:
                raise Malformed(f"the request is larger than {_BODY_BYTES} bytes")
            await _hold_parsed(body, room)
            return await self._handle_whole(request, relay, body, source)
        except Malformed as error:
            return await self._block(request, relay, body, Blocked("NOT_UNDERSTOOD", str(error)))

    async def _handle_whole(self, request: web.Request, relay: Relay, body: bytes, source: str) -> web.StreamResponse:
        """Raises Malformed, before anything has gone to the agent, for what is not understood."""
        given = header_rules.end_to_end(request.headers)
        kept = CIMultiDict([(name, value) for name in self._routes.headers for value in given.getall(name, ())])
        sent = relay.headers_for_agent(request, kept, trust_forwarded=False)
        incoming = _incoming(request, body)
        incoming.ask = partial(relay.ask, sent, "")
        try:
            exchange = await relay.begin(incoming)
        finally:
            incoming.release()  # our own room counts the body
        if isinstance(exchange, Reply):
            if _SIGN_OF_SEALS in body and exchange != BUSY.reply(None):
                blocked = Blocked("NOT_UNDERSTOOD", "the request, or a receipt in it, was refused before its Seals")
                await self._gate.report_blocked(blocked, sealed=True, source=source)
            return to_response(exchange)
        if exchange is None:
            raise Malformed("this is no A2A call that the gate can read")
        with exchange:
            call = exchange.call
            check_http(call, request.method, request.query, ",".join(given.getall("Content-Encoding", ())))
            rewritten = await asyncio.to_thread(rewrite, call, request.path, body, self._routes)
            asked_for_1 = asked_version(given.get("A2A-Version", ""), request.rel_url.raw_query_string).startswith("1")
            legacy = not asked_for_1 if call.operation == CARD else call.dialect.legacy
            sent.update({"A2A-Version": "0.3" if legacy else "1.0", call.dialect.extension_header: EXT_URI})
            sent["Content-Type"] = "application/json"

            async def forward(written: bytes | None, run: Run | None) -> web.StreamResponse:
                onward = Onward(rewritten.path, sent, written)
                return await relay.forward(request, onward, exchange, partial(_answered, run))

            if not call.sends:
                return await forward(canonical.dumps(rewritten.envelope) if rewritten.envelope else None, None)
            try:
                async with self._gate.authorised(rewritten.action, rewritten.seals, source=source) as run:
                    return await forward(await asyncio.to_thread(body_with, rewritten, call, run.action), run)
            except Blocked as blocked:
                advice = await self._how_to_get_sealed(rewritten.action) if blocked.code == "NO_SEAL" else {}
                if advice and self._parking and not rewritten.seals:
                    credentials = repr([(name.lower(), value) for name, value in kept.items()])
                    credentials += exchange.context.caller or ""
                    advice |= await self._parking.park(rewritten.action, source=source, credentials=credentials)
                    why = ADVICE[advice["desk"]].format_map(advice)
                    return _refusal(call, Blocked(blocked.code, f"{blocked.detail}; {why}"), **advice)
                return _refusal(call, blocked, **advice)

    async def _how_to_get_sealed(self, given: Any) -> dict[str, str]:
        """The metadata of a NO_SEAL refusal. By now the action is known to be well-formed and registered."""
        action, rule = await asyncio.to_thread(self._gate.registered, given)
        needs = {"approvers": str(rule.approvers), "min_authority": str(rule.min_authority)}
        return {"content_hash": await asyncio.to_thread(content_hash, action), **needs}

    async def _block(self, request: web.Request, relay: Relay, body: bytes, blocked: Blocked) -> web.Response:
        await self._gate.report_blocked(blocked, sealed=_SIGN_OF_SEALS in body, source=_source(request, relay))
        incoming = _incoming(request, body)
        try:
            call = await read_request(incoming, relay.roots, self._gate.limits)
        except Unreadable as problem:
            call = problem.route
        except Busy:
            call = None
        finally:
            incoming.release()
        return _refusal(call, blocked)


async def _read_body(request: web.Request, relay: Relay, room: Room) -> bytes:
    taken = bytearray()
    while len(taken) <= _BODY_BYTES and (chunk := await relay.read(request)):
        taken += chunk
        if len(taken) > FREE_BYTES and not room.held.take(len(taken)):
            raise Busy
    return bytes(taken)


async def _hold_parsed(body: bytes, room: Room) -> None:
    """The gate keeps what it has parsed until the agent has answered, so that is held rather than being read."""
    if len(body) > FREE_BYTES:
        size, cost = await room.measure([body])
        if excess := room.excess(size) or (cost > room.held.pool.largest and "holds too many values"):
            raise Malformed(f"the request {excess}")
        if not room.held.take(cost):
            raise Busy


async def _answered(run: Run | None, status: int) -> None:
    if 300 <= status < 400:
        raise Malformed("the agent redirected, which would take the caller's own request around the gate")
    # A server's failure, or a gateway's between us and it, says nothing of whether the action ran.
    if run and status < 500:
        await run.answered()


def _source(request: web.Request, relay: Relay) -> str:
    forwarded = request.headers.getall("X-Forwarded-For", [""])[-1] if relay.trust_forwarded else ""
    with suppress(ValueError):
        return str(ip_address(forwarded.rpartition(",")[2].partition("%")[0].strip()))
    return request.remote or ""


def _incoming(request: web.Request, body: bytes) -> Incoming:
    given, chunks = header_rules.end_to_end(request.headers), iter([body])
    read_as = CIMultiDict([(name, value) for name in _PROTOCOL_HEADERS for value in given.getall(name, ())])
    return Incoming(request.method, request.path, "", read_as, lambda: asyncio.sleep(0, next(chunks, b"")), request)


def _pieces(request: web.Request, body: bytes) -> Iterator[bytes]:
    """Everywhere that a decoy could stand."""
    yield request.raw_path.encode(errors="replace")
    yield b"\n".join(name + b": " + value for name, value in request.raw_headers)
    yield body
    if body and (coding := request.headers.get("Content-Encoding")):
        with suppress(Malformed):
            yield inflate(body, coding, _BODY_BYTES)


def _refusal(call: Call | None, blocked: Blocked, **metadata: str) -> web.Response:
    # Why a fetch failed would let a stranger map our network.
    later = blocked.code in _MAY_PASS_LATER
    why = "a control is unavailable; a retry may help" if later else blocked.detail
    message = f"The action was blocked ({blocked.code}): {why}."
    reply = error_reply(call, UNAVAILABLE if later else BLOCKED, message, reason=blocked.code, **metadata)
    return to_response(reply)
