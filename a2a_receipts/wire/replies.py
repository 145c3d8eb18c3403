"""Finds the events in a reply's bytes. What another reader could take for something else raises Malformed."""

import re
from typing import Any

from ..base.errors import Malformed
from ..format import jsontext
from . import media
from .calls import Call
from .dialects import Dialect, snake_case
from .events import ERROR, Event, is_error, may_show_payload, read_event
from .sse import Frame

# An object, a list of them or a string that holds one, in any of the encodings that json.loads detects.
_JSON_OBJECT = re.compile(rb'\s*(?:[{\xef\xfe\xff\0]|\[\s*(?:[{\0]|\Z)|" *(?:[{\\\0]|\Z))')
_EVENT = re.compile(rb"(?:\A|[\r\n])data:")
# Text in which no object can stand, or one object of plain values that is neither a result nor an error.
_NO_EVENT = re.compile(rb'[^{\\]*|\s*\{(?!.*"(?:result|error)")[^{}\[\\]*\}\s*', re.IGNORECASE | re.DOTALL)
# The SDKs read a card that lacks a name, and pass over an "error" beside its addresses.
_CARD_MEMBERS = frozenset(
    spelled
    for name in ("name", "url", "supportedInterfaces", "additionalInterfaces", "securitySchemes")
    for spelled in (name, snake_case(name))
)


def read_frame(frame: Frame, dialect: Dialect) -> Event | None:
    """For a frame with data. None is a keep-alive, in which no reader can find an event.

    It leaves `frame.data` without repeated members.
    """
    if frame.is_error:
        if b"{" in frame.data and may_show_payload(jsontext.loads(frame.data)):
            raise Malformed("an error event holds a result")
        return Event(ERROR, {}, (), dialect)
    if frame.name not in (b"", b"message") and _NO_EVENT.fullmatch(frame.data):
        return None
    value, frame.data = jsontext.loads_traffic(frame.data)
    return read_event(value, dialect)


class ReplyReader:
    """Reads for a caller, whose own code gets the same bytes afterwards.

    With `maybe_foreign` the route may be any API's, and the reply is ours only if a reader could find a task in it.
    """

    def __init__(self, call: Call, status: int, content_type: str, *, compressed: bool, maybe_foreign: bool) -> None:
        self.maybe_foreign = maybe_foreign
        self._call = call
        self._failed = not 200 <= status < 300
        self._compressed = compressed
        self._charsets = media.other_charsets(content_type)

    def cannot_hold_an_object(self, start: bytes | bytearray) -> bool:
        return not (self._compressed or media.can_disguise_json(self._charsets) or _JSON_OBJECT.match(start))

    def require_plain(self, data: bytes) -> None:
        if self._compressed:
            raise Malformed("it is compressed in a way that the client did not undo")
        if not media.reads_as_utf_8(data, self._charsets):
            raise Malformed("it declares another charset than UTF-8")

    def read_events(self, body: bytes) -> list[Event]:
        """Gives none for an HTTP error or another API's reply."""
        if self._is_error_page(body):
            return []
        value = jsontext.loads_traffic(body)[0]
        if (self._failed and not may_show_payload(value)) or (self.maybe_foreign and not _shows_a_task(value)):
            return []
        if is_error(value) and not (self._call.dialect.rpc or self._call.streams):
            raise Malformed("it holds an error, but its HTTP status says success, so readers take it for a task")
        return self._call.read_reply(value)

    def read_cards(self, body: bytes) -> list[Any]:
        """Gives none for an error."""
        if self._is_error_page(body):
            return []
        value = jsontext.loads_traffic(body)[0]
        failed = not may_show_payload(value) if self._failed else is_error(value)
        if failed and (type(value) is not dict or _CARD_MEMBERS.isdisjoint(value)):
            return []
        return [value.get("result") if self._call.dialect.rpc and type(value) is dict else value]

    def _is_error_page(self, body: bytes) -> bool:
        if self._failed and self.cannot_hold_an_object(body) and not _EVENT.search(body):
            return True
        self.require_plain(body)
        return False


def _shows_a_task(value: Any) -> bool:
    if type(value) is str:  # the official SDK parses it once more
        return value.lstrip().startswith("{")
    if type(value) is not dict:
        return type(value) is list and any(map(_shows_a_task, value))
    status = value["status"] if type(value.get("status")) is dict else {}
    if value.get("artifacts") or status.keys() & {"state", "message", "update"}:
        return True
    history = value["history"] if type(value.get("history")) is list else []
    if any(type(each) is dict and each.keys() & {"messageId", "message_id", "parts"} for each in history):
        return True
    nested = (value.get(name) for name in ("task", "tasks", "result"))
    return any(type(each) is not str and _shows_a_task(each) for each in nested)
