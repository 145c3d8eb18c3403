"""One message, followed to its answer. A live call and the replay of a file both take these steps."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from yarl import URL

from ..base.errors import Malformed, ReceiptsError
from ..base.limits import Limits
from ..format import jsontext
from ..verify.binding import no_receipt
from ..verify.verdict import ReceiptRefused, Verdict
from ..wire import media
from ..wire.calls import Call, read_call, read_route
from ..wire.dialects import PAUSED, TERMINAL
from ..wire.events import ERROR, MESSAGE, STATUS, TASK, Event, is_error
from ..wire.lines import framer_for
from ..wire.own_calls import read_own_call
from ..wire.replies import ReplyReader, read_frame
from ..wire.sse import Frame

_KINDS: dict[str | None, str] = {**dict.fromkeys(TERMINAL, "task"), **dict.fromkeys(PAUSED, "pause")}


class Request(NamedTuple):
    method: str
    url: URL
    version: str  # its A2A-Version header
    body: bytes

    def read(self) -> Call:
        route = read_route(self.method, self.url.path, self.url.raw_query_string, self.version)
        if not (own := read_own_call(route, self.url.path, self.body)):
            raise Malformed("the request is not an A2A call")
        own.call.raw_path = self.url.raw_path
        return own.call

    def read_whole(self) -> Call:
        """As an agent reads it, with its message."""
        route = read_route(self.method, self.url.path, self.url.raw_query_string, self.version)
        if not (call := read_call(route, self.url.path, jsontext.loads_traffic(self.body)[0])):
            raise Malformed("the request is not an A2A call")
        return call


class Reply(NamedTuple):
    status: int
    content_type: str
    body: bytes
    fetched: "Reply | None" = None  # the whole task, if the client had to ask for it to check this reply

    def frames(self) -> list[Frame]:
        framer = framer_for(self.content_type, Limits.event_bytes)
        return [frame for frame in (*framer.feed(self.body), *framer.close()) if frame.data]

    def ends_in_error(self) -> bool:
        """Whether this is a stream that the agent broke off with an error."""
        with suppress(Malformed, IndexError):
            if media.is_event_stream(self.content_type):
                return (last := self.frames()[-1]).is_error or is_error(jsontext.loads(last.data))
        return False


class Answered(NamedTuple):
    message: Request
    verdict: Verdict  # accepted
    events: list[Event]  # of the reply that the verdict is on
    state: str | None  # None for a Message


class AgentError(ReceiptsError):
    """The agent answered with an A2A or an HTTP error. Nobody signs those."""

    def __init__(self, reply: Reply) -> None:
        super().__init__(f"the agent answered with an error (HTTP {reply.status})")
        self.reply = reply


# Takes a request through a strict client, and gives the reply with its verdicts. Raises ReceiptRefused.
Send = Callable[[Request], Awaitable[tuple[Reply, list[Verdict]]]]


def written(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


async def follow(message: Request, send: Send) -> Answered:
    """Polls for as long as the task runs. Raises ReceiptRefused or AgentError."""
    request = message
    while True:
        reply, verdicts = await send(request)
        events = _events(request.read(), reply)
        if not events or events[-1].kind == ERROR:
            raise AgentError(reply)
        state = next((each.state for each in reversed(events) if each.kind in (TASK, STATUS)), None)
        if kind := "message" if events[0].kind == MESSAGE else _KINDS.get(state):
            if not verdicts or verdicts[-1].kind != kind:
                raise ReceiptRefused(no_receipt("the reply carries no receipt"))
            return Answered(message, verdicts[-1], events, state)
        method, path, body = message.read().get_task_request(events[0].task_id)
        url = URL(f"{message.url.origin()}{path}", encoded=True).with_query(message.url.query)
        request = Request(method, url, message.version, body or b"")


def _events(call: Call, reply: Reply) -> list[Event]:
    if call.streams and media.is_event_stream(reply.content_type):
        return [event for frame in reply.frames() if (event := read_frame(frame, call.dialect))]
    reader = ReplyReader(call, reply.status, reply.content_type, compressed=False, maybe_foreign=False)
    return reader.read_events(reply.body)
