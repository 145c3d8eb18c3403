"""The errors that a caller gets in place of a reply. Pure functions."""

from contextlib import suppress
from typing import Any

from ...base.errors import Malformed
from ...base.limits import KIB
from ...format import jsontext
from ...format.results import Reason
from ...verify.verdict import Verdict
from ...wire import media
from ...wire.calls import Call
from ...wire.dialects import RPC_03
from ...wire.events import ERROR
from ...wire.lines import framer_for
from ...wire.refusals import REFUSED, REQUIRED, UNAVAILABLE, UNREADABLE, UNVERIFIABLE, ErrorKind, Refuse
from ...wire.replies import read_frame

FORBIDDEN = ErrorKind(-32600, 403, "PERMISSION_DENIED", "FORBIDDEN", "a2a-receipts")
NOT_FOUND = ErrorKind(-32601, 404, "NOT_FOUND", "METHOD_NOT_FOUND")
NO_PUSH = ErrorKind(-32003, 400, "FAILED_PRECONDITION", "PUSH_NOTIFICATION_NOT_SUPPORTED")
INVALID_REPLY = ErrorKind(-32006, 502, "INTERNAL", "INVALID_AGENT_RESPONSE")
# Neither invites a retry, as a 503 would: the agent may have acted on the message.
NO_REPLY = UNAVAILABLE._replace(http_status=502)
_NO_KEY = UNVERIFIABLE._replace(http_status=502)

_OTHER = ErrorKind(-32603, 500, "UNKNOWN", "INTERNAL_ERROR")
_OF_A2A = (
    *(REFUSED, UNREADABLE, REQUIRED, NOT_FOUND, NO_PUSH, INVALID_REPLY),
    ErrorKind(-32001, 404, "NOT_FOUND", "TASK_NOT_FOUND"),
    ErrorKind(-32002, 400, "FAILED_PRECONDITION", "TASK_NOT_CANCELABLE"),
    ErrorKind(-32004, 400, "FAILED_PRECONDITION", "UNSUPPORTED_OPERATION"),
    ErrorKind(-32005, 400, "INVALID_ARGUMENT", "CONTENT_TYPE_NOT_SUPPORTED"),
    ErrorKind(-32007, 400, "FAILED_PRECONDITION", "EXTENDED_AGENT_CARD_NOT_CONFIGURED"),
    ErrorKind(-32009, 400, "FAILED_PRECONDITION", "VERSION_NOT_SUPPORTED"),
)


def refusal_of(verdict: Verdict) -> Refuse:
    """Only our own codes, because a verdict's details can quote the reply. The log has those."""
    reason = str(verdict.refusals[0].code if verdict.reason is Reason.KEY_RESOLVED else verdict.reason)
    kind = _NO_KEY if verdict.result == UNVERIFIABLE.reason else INVALID_REPLY
    message = f"The agent's reply was not accepted ({reason}). The agent may still have acted on the request."
    return Refuse(kind, f"{message} {verdict.next_step}", {"result": verdict.result, "reason": reason})


def in_our_words(body: bytes, status: int) -> Refuse:
    """An agent's error, of which only the kind is kept. Nobody signs its text, and a model might obey it."""
    error: Any = None
    with suppress(Malformed):
        error = jsontext.loads(body) if len(body) <= 64 * KIB else None
    error = error.get("error", error) if type(error) is dict else None
    error = error if type(error) is dict else {}
    code, details = error.get("code"), error.get("details")
    reasons = [each.get("reason") for each in details if type(each) is dict] if type(details) is list else []
    other = _OTHER._replace(rpc_code=code) if type(code) is int and -(2**31) < code < 0 else _OTHER
    kind = next((each for each in _OF_A2A if each.rpc_code == code or each.reason in reasons), other)
    kind = kind._replace(http_status=status) if status >= 400 else kind
    named = f"HTTP {status}" if status >= 400 else f"code {kind.rpc_code}"
    message = f"The agent answered with an error ({kind.reason}, {named}). Its text is unsigned, and so left out."
    return Refuse(kind, message, {"reason": "AGENT_ERROR"})


def without_unsigned_text(events: bytes, call: Call, content_type: str) -> bytes:
    """The data of a stream's checked events, with any error in our words. No receipt covers a name or a comment."""
    framer, kept = framer_for(content_type, len(events)), []
    for frame in (*framer.feed(events), *framer.close()):
        if frame.data and (event := read_frame(frame, call.dialect)):
            if event.kind == ERROR:
                kept.append(as_event(in_our_words(frame.data, 200), call, content_type))
            elif media.is_json_lines(content_type):
                kept.append(frame.raw)
            else:
                kept.append(b"data: %b\n\n" % frame.data.replace(b"\n", b" "))  # in JSON a line break is only a space
    return b"".join(kept)


def as_event(refusal: Refuse, call: Call, content_type: str) -> bytes:
    """In 0.3 JSON-RPC an error is an event like any other."""
    body = refusal.reply(call).body
    if media.is_json_lines(content_type):
        return body + b"\n"
    name = b"" if call.dialect is RPC_03 else b"event: error\n"
    return b"\n\n" + name + b"data: " + body + b"\n\n"  # the stream may have been cut within a comment
