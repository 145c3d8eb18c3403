"""Reads the whole body of a request that may be A2A."""

from ..base.errors import Malformed
from ..format import jsontext
from . import media
from .calls import UNKNOWN, Call, read_call
from .dialects import RPC_1
from .inflate import inflate
from .refusals import NOT_JSON, UNREADABLE, ErrorKind
from .sniffing import ReceiptFinder


class Unreadable(Exception):
    """The request may be A2A, but we cannot be sure to read it as the agent would."""

    def __init__(self, cause: str, route: Call | None, *, suspect: bool, kind: ErrorKind = UNREADABLE) -> None:
        super().__init__(cause)
        self.route = route
        self.suspect = suspect  # a receipt could be hiding in it
        self.kind = kind


def parse_request(
    body: bytes, coding: str | None, charsets: list[str], route: Call | None, path: str, limit: int
) -> Call | None:
    """None is other traffic."""
    try:
        body = inflate(body, coding, limit) if coding and body else body
    except Malformed as error:  # the agent may know the coding, or ignore the header
        raise Unreadable(str(error), route, suspect=True) from None
    value = None
    try:
        if body and not media.reads_as_utf_8(body, charsets):
            raise Malformed("its charset is not UTF-8")
        value = jsontext.loads_traffic(body)[0] if body.strip() else None
        call = read_call(route, path, value)
        if call is not None:
            call.size = len(body)
        return call
    except Malformed as error:
        if route is None and type(value) is dict and "jsonrpc" in value:
            route = Call(RPC_1, UNKNOWN, path, rpc_id=value.get("id"))
        kind = NOT_JSON if isinstance(error, jsontext.NotJson) else UNREADABLE
        raise Unreadable(str(error), route, suspect=ReceiptFinder().found_in(body), kind=kind) from None
