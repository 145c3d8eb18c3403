"""An evidence file's `request` and `replies`, to and from the bytes of a call."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from yarl import URL

from ..base.errors import Malformed
from ..format import jsontext
from ..wire import media
from ..wire.calls import CANCEL, GET, SUBSCRIBE
from ..wire.dialects import Dialect
from ..wire.replies import read_frame
from .exchange import Reply, Request, written

_POSTED = re.compile(":(?:send|stream|cancel)/?$", re.IGNORECASE)
_CONTENTS = {"body": object, "events": list, "text": str}


def write_transcript(request: Request, replies: Sequence[Reply]) -> dict[str, Any]:
    url = str(request.url.with_user(None).with_query(None))  # either may hold a credential
    dialect = request.read().dialect
    return {
        "request": {"url": url, "a2a_version": request.version, "body": jsontext.loads(request.body.strip() or b"{}")},
        "replies": [_saved(reply, dialect) for reply in replies],
    }


def read_transcript(evidence: dict[str, Any]) -> tuple[Request, list[Reply]]:
    """Raises Malformed."""
    _require(request := evidence["request"], "the request", url=str, a2a_version=str, body=dict)
    try:
        url = URL(request["url"])
        url.origin()
    except ValueError:
        raise Malformed("the request's url is not a URL") from None
    body = written(request["body"]) if request["body"] else b""
    message = Request("POST" if body or _POSTED.search(url.path) else "GET", url, request["a2a_version"], body)
    if not ((call := message.read()).sends or (call.operation in (GET, CANCEL, SUBSCRIBE) and call.task_id)):
        raise Malformed("the request neither sends a message nor reads a task")
    return message, [_reply(each) for each in evidence["replies"]]


def _saved(reply: Reply, dialect: Dialect) -> dict[str, Any]:
    saved = {"status": reply.status, "content_type": reply.content_type, **_content(reply, dialect)}
    return saved | ({"fetched": _saved(reply.fetched, dialect)} if reply.fetched else {})


def _content(reply: Reply, dialect: Dialect) -> dict[str, Any]:
    with suppress(Malformed):
        if not media.is_event_stream(reply.content_type):
            return {"body": jsontext.loads(reply.body)}
        frames = [frame for frame in reply.frames() if read_frame(frame, dialect)]
        if not any(frame.is_error for frame in frames):
            return {"events": [jsontext.loads(frame.data) for frame in frames]}
    return {"text": reply.body.decode(errors="replace")}


def _reply(saved: Any, *, may_fetch: bool = True) -> Reply:
    names = saved if type(saved) is dict else {}
    content = next((name for name in _CONTENTS if name in names), "body")
    fetches = {"fetched": dict} if may_fetch and "fetched" in names else {}
    _require(saved, "a reply", status=int, content_type=str, **{content: _CONTENTS[content]}, **fetches)
    if content == "events":
        frame = b"%b\n" if media.is_json_lines(saved["content_type"]) else b"data: %b\n\n"
        body = b"".join(frame % written(event) for event in saved["events"])
    else:
        body = saved["text"].encode(errors="replace") if content == "text" else written(saved["body"])
    fetched = _reply(saved["fetched"], may_fetch=False) if fetches else None
    return Reply(saved["status"], saved["content_type"], body, fetched)


def _require(holder: Any, what: str, **kinds: type) -> None:
    if type(holder) is not dict or holder.keys() != kinds.keys():
        raise Malformed(f"{what} must have exactly the members {', '.join(kinds)}")
    for name, kind in kinds.items():
        if kind not in (object, type(holder[name])):
            raise Malformed(f"in {what}, {name} has the wrong type")
