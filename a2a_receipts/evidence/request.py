"""Holds a receipt to a request that was saved apart from it, as a live client holds a reply to its own message."""

from typing import Any

from ..base.errors import Malformed
from ..core.conversations import Conversation
from ..verify.verdict import Verdict
from ..wire.asked import Asked, read_asked
from ..wire.calls import SEND, Call, read_call
from ..wire.saved import dialect_of_message


def read_request(body: Any, dialect_name: str | None = None) -> Asked:
    """Takes a request's body or its bare message. Raises Malformed."""
    if type(body) is not dict:
        raise Malformed("it is not a JSON object")
    route = None
    if "jsonrpc" not in body:
        body = body if body.keys() & {"message", "request"} else {"message": body}
        route = Call(dialect_of_message(body, dialect_name), SEND, "")
    call = read_call(route, "", body)
    if not (call and call.sends and call.message.keys() & {"parts", "content"}):
        raise Malformed("it sends no message")
    return read_asked(call)


def answering(verdict: Verdict, asked: Asked | None) -> Verdict:
    if asked is None or verdict.receipt is None:
        return verdict
    return Conversation().judge(verdict, [asked], "", strict=True)
