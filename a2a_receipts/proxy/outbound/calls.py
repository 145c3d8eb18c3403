"""Which requests may go out. Pure functions."""

from typing import Any

from yarl import URL

from ...base.errors import Malformed
from ...format import jsontext
from ...wire.calls import CARD, EXTENDED_CARD, PUSH_CONFIG, Call, read_call, read_route
from ...wire.refusals import UNREADABLE, Refuse
from .errors import NO_PUSH, NOT_FOUND

CARDS = (CARD, EXTENDED_CARD)
NOT_A_CALL = Refuse(NOT_FOUND, "This proxy carries only the A2A calls whose replies it can check.", {})
_PUSH = Refuse(NO_PUSH, "A push would reach you unchecked. Poll or subscribe instead.", {})


def read_request(method: str, url: URL, version: str, body: bytes) -> tuple[Call | None, Refuse | None]:
    """The call, as far as it is known, and why it must not go out."""
    route = read_route(method, url.path, url.raw_query_string, version)
    try:
        call = read_call(route, url.path, jsontext.loads_traffic(body)[0] if body.strip() else None)
    except Malformed as error:
        return route, Refuse(UNREADABLE, f"The request cannot be read: {error}.", {})
    if call is None:
        return None, NOT_A_CALL
    pushes = call.operation == PUSH_CONFIG or _asks_for_pushes(call.params)
    call.params = call.message = {}  # a stream may last for days
    if pushes:
        return call, _PUSH
    fits = method == "POST" or (method == "GET" and not body)
    return call, None if fits and (call.yields_tasks or call.operation in CARDS) else NOT_A_CALL


def _asks_for_pushes(params: dict[str, Any]) -> bool:
    settings = [each for name, each in params.items() if name.casefold() == "configuration" and type(each) is dict]
    return any("push" in name.casefold() and value for each in settings for name, value in each.items())
