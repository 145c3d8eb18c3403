"""Tells a client's A2A calls from its other traffic."""

import re
from typing import NamedTuple

from ..base.errors import Malformed
from ..format import jsontext
from .asked import Asked, read_asked
from .calls import SEND, Call, read_call
from .dialects import member

STARTS_LIKE_JSON = re.compile(rb"[\s\xef\xbb\xbf]*+(?:[{\[]|\Z)")
# The caller chooses this label, so unlike a reply's it can be believed.
_NEVER_A_CALL = re.compile("multipart/|ndjson|jsonl|json-seq", re.IGNORECASE)
_NAMES_A_METHOD = re.compile(
    rb'"method"\s*:\s*"(?:Send(?:Streaming)?Message|(?:Get|Cancel|SubscribeTo)Task|ListTasks|(?:message|tasks)\\?/\w+)"'
)


class OwnCall(NamedTuple):
    call: Call
    asked: Asked | None  # the message that it sends
    blocks: bool  # it asks for a reply only once the task has ended or paused


def may_be_a_call(content_type: str) -> bool:
    return not _NEVER_A_CALL.search(content_type)


def read_own_call(route: Call | None, path: str, body: bytes) -> OwnCall | None:
    """None for other traffic. Raises Malformed only for what is meant as A2A."""
    if route is None and not STARTS_LIKE_JSON.match(body):
        return None
    try:
        call = read_call(route, path, jsontext.loads_traffic(body)[0] if body.strip() else None)
    except Malformed:
        if route is None and not _NAMES_A_METHOD.search(body):
            return None
        raise
    # MCP has a tasks/get and a tasks/cancel too, which name their task as taskId.
    if call is None or (call.dialect.rpc and not (call.sends or call.task_id) and "taskId" in call.params):
        return None
    asked = read_asked(call) if call.sends else None
    blocks = call.operation == SEND and _asks_to_block(call)
    call.params = call.message = {}  # a stream may last for days
    return OwnCall(call, asked, blocks)


def _asks_to_block(call: Call) -> bool:
    asked = member(call.params, "configuration", dict)
    return member(asked, "blocking", bool) if call.dialect.legacy else not member(asked, "returnImmediately", bool)
