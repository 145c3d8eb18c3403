"""A request as an adapter hands it over, and the least reading that tells whether it is A2A.

Without `paths`, a body's first bytes decide, whatever its Content-Type. Some other traffic is then refused. In the mode
`refuse`, that is JSON past `body_bytes` under ASGI, a compression that we cannot undo, and JSON in a charset such as
UTF-7. The mode `require` also refuses malformed JSON, other JSON-RPC protocols, and JSON that is shaped like a task.

In aiohttp and the mode `refuse`, a handler can still stream larger JSON. Its reading fails with 413 at a receipt.
"""

import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from multidict import MultiMapping

from ..base.errors import Malformed
from ..base.limits import Limits
from ..wire import media
from ..wire.calls import CARD, Call, may_be_route, read_escaped_route, read_route
from ..wire.cost import measure
from ..wire.inflate import Inflater
from ..wire.paths import Roots, is_under
from ..wire.refusals import TOO_LARGE
from ..wire.requests import Unreadable, parse_request
from ..wire.sniffing import starts_like_json
from .budget import CHUNK_OVERHEAD, FREE_BYTES, Busy, Room
from .driver import by_size
from .fetching import Ask

_SNIFFED_BYTES = 4096
_A2A_WORDS = re.compile(rb'"(?:jsonrpc|messageId|statusUpdate|signed-receipts)')


@dataclass(slots=True)
class Incoming:
    method: str
    path: str  # decoded
    query: str  # as it was sent
    headers: MultiMapping[str]  # without regard to case
    read: Callable[[], Awaitable[bytes]] | None  # the body's next chunk, or b"" at its end; None without a body
    native: Any = None  # the adapter's own request, for the get_task hook
    ask: Ask | None = None
    raw_path: str = ""  # as it was sent
    dropped_prefix: str = ""  # what stood before that in the URL that the caller dialled
    mounts: tuple[str, ...] = ()  # the prefixes below which the application may have been put
    host_limit: int | None = None
    inflated: bool = False  # the adapter has already undone any Content-Encoding
    taken: list[bytes] = field(default_factory=list)  # what we read, for the adapter to put back
    # Makes the agent's reading of the body fail at the first chunk for which the given function is true.
    cut_off: Callable[[Callable[[bytes], bool]], None] | None = None
    over_grpc: bool = False  # and put into an HTTP dialect by the adapter
    room: Room | None = None  # for a body that is not small

    def release(self) -> None:
        """The adapter calls this when the call has ended."""
        if self.room:
            self.room.release()


async def read_request(request: Incoming, roots: Roots, limits: Limits) -> Call | None:
    """None is other traffic, of which at most the first chunk was read, unless it starts like JSON.

    Raises Unreadable or Busy.
    """
    headers, route = request.headers, None
    if may_be_route(request.path):
        version = headers.get("A2A-Version", "")
        route = read_route(request.method, request.path, request.query, version, roots)
        route = route or read_escaped_route(request.method, request.raw_path, request.query, version, roots)
    if roots and not is_under(roots, request.path):
        return route if route and route.operation == CARD else None
    if request.read is None:
        return route and parse_request(b"", None, [], route, request.path, 0)
    coding = None if request.inflated else ",".join(headers.getall("Content-Encoding", ()))
    charsets = media.other_charsets(",".join(headers.getall("Content-Type", ())))
    limit = min(limits.body_bytes, request.host_limit or limits.body_bytes)
    try:
        if not (route or roots or await _may_be_json(request, coding, charsets)):
            return None
        size = sum(map(len, request.taken))
        while size <= min(limit, FREE_BYTES) and (chunk := await request.read()):
            request.taken.append(chunk)
            size += len(chunk)
        excess = None
        if size > min(limit, FREE_BYTES) or (coding and size):
            request.room = Room(limits, limit)
            excess = await _take_rest(request, request.room, coding)
    except Malformed as error:
        raise Unreadable(str(error), route, suspect=True) from None
    if size and media.can_disguise_json(charsets):
        raise Unreadable("its charset is not UTF-8", route, suspect=True)
    if excess:
        # Someone else's large JSON may go on only where the rest of it can be watched for a receipt.
        foreign = not (route or roots or coding or _A2A_WORDS.search(request.taken[0], 0, _SNIFFED_BYTES))
        suspect = not (foreign and request.cut_off)
        raise Unreadable(f"the request {excess}", route, suspect=suspect, kind=TOO_LARGE)
    body = b"".join(request.taken)
    request.taken[:] = [body] if body else []
    work = limit if coding else len(body)
    call = await by_size(work, limits, parse_request, body, coding, charsets, route, request.path, limit)
    if call and request.room:
        kept = len(body) + await by_size(call.size, limits, _cost_of_keeping, call)
        if kept > request.room.held.pool.largest:
            raise Unreadable("its receipts and ids are too large", call, suspect=True, kind=TOO_LARGE)
        if not request.room.held.take(kept):
            raise Busy
    return call


async def _take_rest(request: Incoming, room: Room, coding: str | None) -> str | None:
    """Takes the body, and the room to read it in. Gives why it is too large, if so."""
    assert request.read
    taken = request.taken
    size = sum(map(len, taken))
    while not (excess := room.excess(size)):
        if size > FREE_BYTES and not room.held.take(size + len(taken) * CHUNK_OVERHEAD):
            raise Busy
        if not (chunk := await request.read()):
            size, cost = await room.measure(taken, coding, may_refuse=True)
            if not (excess := room.excess(size, cost)) and not room.reading.take(cost):
                raise Busy
            break
        taken.append(chunk)
        size += len(chunk)
    return excess


def _cost_of_keeping(call: Call) -> int:
    """Of all that was parsed, only these outlast the request's admission."""
    text = json.dumps(
        [call.receipts, call.signature, call.rpc_id, call.task_id, call.message.get("messageId")]
    ).encode()
    return measure([text], None, len(text))[1] if call.size > FREE_BYTES else 0


async def _may_be_json(request: Incoming, coding: str | None, charsets: list[str]) -> bool:
    assert request.read
    start, size, inflater = b"", 0, None
    while size < _SNIFFED_BYTES and (chunk := await request.read()):
        request.taken.append(chunk)
        inflater = inflater or Inflater(coding)  # without a body, no coding is at fault
        for piece in inflater.feed(chunk[:_SNIFFED_BYTES]):
            start += piece[:_SNIFFED_BYTES]
            if (answer := starts_like_json(start, charsets)) is not None:
                return answer
            if len(start) >= _SNIFFED_BYTES:
                return True
        size += len(chunk)
    return size >= _SNIFFED_BYTES
