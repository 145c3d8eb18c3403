"""Reads a caller's HTTP request for the gate, within the memory that it may have."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address

from aiohttp import web
from multidict import CIMultiDict

from ...base.errors import Malformed
from ...base.limits import Limits
from ...proxy import headers as header_rules
from ...proxy.relay import Relay
from ...runtime.budget import FREE_BYTES, Busy, Room
from ...runtime.incoming import Incoming
from ...wire.inflate import inflate

BODY_BYTES = 2 * (Limits.action_bytes + Limits.seals_per_action * Limits.seal_bytes)

# We read these, to answer in kind. The agent gets our own values.
_PROTOCOL_HEADERS = ("A2A-Version", "A2A-Extensions", "X-A2A-Extensions")


async def read_body(request: web.Request, relay: Relay, room: Room) -> bytes:
    taken = bytearray()
    while len(taken) <= BODY_BYTES and (chunk := await relay.read(request)):
        taken += chunk
        if len(taken) > FREE_BYTES and not room.held.take(len(taken)):
            raise Busy
    return bytes(taken)


async def hold_parsed(body: bytes, room: Room) -> None:
    """The gate keeps what it has parsed until the agent has answered, so that is held rather than being read."""
    if len(body) > BODY_BYTES:
        raise Malformed(f"the request is larger than {BODY_BYTES} bytes")
    if len(body) > FREE_BYTES:
        size, cost = await room.measure([body])
        if excess := room.excess(size) or (cost > room.held.pool.largest and "holds too many values"):
            raise Malformed(f"the request {excess}")
        if not room.held.take(cost):
            raise Busy


def source_of(request: web.Request, relay: Relay) -> str:
    forwarded = request.headers.getall("X-Forwarded-For", [""])[-1] if relay.trust_forwarded else ""
    with suppress(ValueError):
        return str(ip_address(forwarded.rpartition(",")[2].partition("%")[0].strip()))
    return request.remote or ""


def as_incoming(request: web.Request, body: bytes) -> Incoming:
    given, chunks = header_rules.end_to_end(request.headers), iter([body])
    read_as = CIMultiDict([(name, value) for name in _PROTOCOL_HEADERS for value in given.getall(name, ())])
    return Incoming(request.method, request.path, "", read_as, lambda: asyncio.sleep(0, next(chunks, b"")), request)


def pieces(request: web.Request, body: bytes) -> Iterator[bytes]:
    """Everywhere that a decoy could stand."""
    yield request.raw_path.encode(errors="replace")
    yield b"\n".join(name + b": " + value for name, value in request.raw_headers)
    yield body
    if body and (coding := request.headers.get("Content-Encoding")):
        with suppress(Malformed):
            yield inflate(body, coding, BODY_BYTES)
