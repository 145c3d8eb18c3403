"""Writes a call as the evidence file's members `request` and `replies`, from JSON that is not parsed again."""

import json
import re
from collections.abc import Sequence
from typing import Any

from .calls import Call
from .dialects import RPC_03
from .events import TASK, Event

_JSON = "application/json"
_TEXT = rb'"(?:[^"\\]|\\.)*"'
_STREAMING_ROUTE = re.compile(rb'\A(\{"request":\{"url":"[^"]*/message(?::|%3a))stream(?=/?")', re.IGNORECASE)
_METHOD = re.compile(
    rb'\A(\{"request":\{"url":%b,"a2a_version":%b,"body":\{"jsonrpc":"2.0","method":)"([\w/]+)"' % (_TEXT, _TEXT)
)
_WITHOUT_STREAM = {b"SendStreamingMessage": b"SendMessage", b"message/stream": b"message/send"}
_Bytes = bytes | bytearray


def written(value: Any) -> bytes:
    """Half of a surrogate pair has no UTF-8, and Python's escape for it is also JSON's."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="backslashreplace")


def opening(call: Call, params: dict[str, Any], url: str, version: str) -> bytes:
    """All that comes before the replies. Where to push, and with which credential, is left out."""
    body = without_push(params)
    if call.dialect.rpc:
        body = {"jsonrpc": "2.0", "method": call.rpc_method, "id": call.rpc_id, "params": body}
    return b'{"request":%b,"replies":' % written({"url": url, "a2a_version": version, "body": body})


def without_stream(opened: bytes) -> bytes:
    """The same message, in a call that `polled` can answer. No receipt binds the method."""
    opened = _STREAMING_ROUTE.sub(rb"\1send", opened, count=1)
    return _METHOD.sub(lambda found: b'%b"%b"' % (found[1], _WITHOUT_STREAM.get(found[2], found[2])), opened, count=1)


def closing(*replies: Sequence[_Bytes]) -> bytes:
    pieces = [piece for reply in replies for piece in (b",", *reply)]
    return b"".join([b"[", *pieces[1:], b"]}"])


def reply(status: int, content_type: str, data: _Bytes, *, streamed: bool, fetched: bytes = b"") -> list[_Bytes]:
    """In pieces. A stream's `data` is that of its events, with commas between them."""
    head = b'{"status":%d,"content_type":%b,' % (status, written(content_type))
    content: list[_Bytes] = [b'"events":[', data, b"]"] if streamed else [b'"body":', data]
    more = [b',"fetched":', *reply(200, _JSON, fetched, streamed=False)] if fetched else []
    return [head, *content, *more, b"}"]


def as_got(call: Call, task: Event) -> bytes:
    """The task, as the reply to a GetTask in the call's dialect."""
    return _enveloped(call, {"task": task.body} if task.form == "wrapped" else task.body)


def polled(call: Call, task_id: str, context_id: str, got: bytes) -> bytes:
    """The closing for an answer that came later: a running task, and then the answer."""
    return closing(*(reply(200, _JSON, each, streamed=False) for each in (running(call, task_id, context_id), got)))


def running(call: Call, task_id: str, context_id: str) -> bytes:
    """The reply to a message, as a running task with nothing but its ids."""
    state = "working" if call.dialect is RPC_03 else "TASK_STATE_WORKING"
    task = {"id": task_id, "contextId": context_id, "status": {"state": state}}
    return _enveloped(call, task | {"kind": TASK} if call.dialect is RPC_03 else {TASK: task})


def _enveloped(call: Call, payload: dict[str, Any]) -> bytes:
    return written({"jsonrpc": "2.0", "id": "a2a-receipts", "result": payload} if call.dialect.rpc else payload)


def without_push(holder: dict[str, Any], *, is_top: bool = True) -> dict[str, Any]:
    """In every spelling that some agent takes, and beside `configuration` too."""
    return {
        name: without_push(value, is_top=False) if is_top and _is_configuration(name, value) else value
        for name, value in holder.items()
        if "pushnotification" not in name.casefold().replace("_", "")
    }


def _is_configuration(name: str, value: Any) -> bool:
    return type(value) is dict and name.casefold() == "configuration"
