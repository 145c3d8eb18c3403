"""A request as a server shell hands it over, and the least reading that tells whether it is A2A."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from multidict import MultiMapping

from ..base.errors import Malformed
from ..base.limits import Limits
from ..format import jsontext
from ..wire import media
from ..wire.calls import CARD, Call, may_be_route, normal_path, read_call, read_escaped_route, read_route
from ..wire.inflate import Inflater, inflate
from ..wire.sniffing import ReceiptFinder, starts_like_json
from .fetching import Ask
from .offload import by_size

_SNIFFED_BYTES = 4096
_DOT_DOT = re.compile(r"[/\\]\.\.(?![^/\\;\s])")
_A2A_WORDS = re.compile(rb'"(?:jsonrpc|messageId|statusUpdate|signed-receipts)')


@dataclass(slots=True)
class Incoming:
    method: str
    path: str  # decoded
    query: str  # as it was sent
    headers: MultiMapping[str]  # without regard to case
    read: Callable[[], Awaitable[bytes]] | None  # the body's next chunk, or b"" at its end; None without a body
    native: Any = None  # the shell's own request, for the get_task hook
    ask: Ask | None = None
    raw_path: str = ""  # as it was sent
    host_limit: int | None = None
    inflated: bool = False  # the shell has already undone any Content-Encoding
    taken: list[bytes] = field(default_factory=list)  # what we read, for the shell to put back
    # Makes the agent's reading of the body fail at the first chunk for which the given function is true.
    cut_off: Callable[[Callable[[bytes], bool]], None] | None = None


class Unreadable(Exception):
    """The request may be A2A, but we cannot be sure to read it as the agent would."""

    def __init__(self, cause: str, route: Call | None, *, suspect: bool, too_large: bool = False) -> None:
        super().__init__(cause)
        self.route = route
        self.suspect = suspect  # a receipt could be hiding in it
        self.too_large = too_large


def may_be_a2a(path: str, has_body: bool, roots: tuple[str, ...]) -> bool:
    """False for most other traffic, at next to no cost. `path` is decoded."""
    return bool(may_be_route(path)) or (has_body and (not roots or _under(roots, path)))


async def read_request(request: Incoming, roots: tuple[str, ...], limits: Limits) -> Call | None:
    """None is other traffic, of which at most the first chunk was read, unless it starts like JSON."""
    call = await _read(request, roots, limits)
    if call and roots:
        call.may_stray = bool(_DOT_DOT.search(request.path))
    return call


async def _read(request: Incoming, roots: tuple[str, ...], limits: Limits) -> Call | None:
    headers = request.headers
    version = headers.get("A2A-Version", "")
    route = read_route(request.method, request.path, request.query, version, roots)
    route = route or read_escaped_route(request.method, request.raw_path, request.query, version, roots)
    if roots and not _under(roots, request.path):
        return route if route and route.operation == CARD else None
    if request.read is None:
        return route and _parse(b"", None, [], route, request.path, 0)
    coding = None if request.inflated else ",".join(headers.getall("Content-Encoding", ()))
    charsets = media.other_charsets(",".join(headers.getall("Content-Type", ())))
    limit = min(limits.body_bytes, request.host_limit or limits.body_bytes)
    try:
        if not (route or roots or await _may_be_json(request, coding, charsets)):
            return None
        size = sum(map(len, request.taken))
        while size <= limit and (chunk := await request.read()):
            request.taken.append(chunk)
            size += len(chunk)
    except Malformed as error:
        raise Unreadable(str(error), route, suspect=True) from None
    if size and media.can_disguise_json(charsets):
        raise Unreadable("its charset is not UTF-8", route, suspect=True)
    if size > limit:
        # Someone else's large JSON may go on only where the rest of it can be watched for a receipt.
        foreign = not (route or roots or coding or _A2A_WORDS.search(request.taken[0], 0, _SNIFFED_BYTES))
        suspect = not (foreign and request.cut_off)
        raise Unreadable(f"the request is larger than {limit} bytes", route, suspect=suspect, too_large=True)
    body = b"".join(request.taken)
    request.taken[:] = [body] if body else []
    return await by_size(limit if coding else size, limits, _parse, body, coding, charsets, route, request.path, limit)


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


@lru_cache(256)
def _under(roots: tuple[str, ...], path: str) -> bool:
    """Servers differ on dot segments, so a path is under a root if it is either with them resolved or without."""
    resolved, written = normal_path(path) + "/", path.lower() + "/"
    return any(resolved.startswith(root + "/") or written.startswith(root + "/") for root in roots)


def _parse(
    body: bytes, coding: str | None, charsets: list[str], route: Call | None, path: str, limit: int
) -> Call | None:
    try:
        body = inflate(body, coding, limit) if coding and body else body
    except Malformed as error:  # the agent may know the coding, or ignore the header
        raise Unreadable(str(error), route, suspect=True) from None
    try:
        if body and not media.reads_as_utf_8(body, charsets):
            raise Malformed("its charset is not UTF-8")
        call = read_call(route, path, jsontext.loads(body) if body.strip() else None)
        if call is not None:
            call.size = len(body)
        return call
    except Malformed as error:
        raise Unreadable(str(error), route, suspect=ReceiptFinder().found_in(body)) from None
