"""The events in a reply's bytes, whether those are one JSON value, server-sent events or JSON Lines."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .basics import MAX_FILE, matches, need
from .events import ERROR, Event, read_event, shows_payload
from .jsontext import parse
from .parts import RPC_03, RPC_1
from .request import Call

EXTENDS_ASCII = (
    r"(?i)iso-?8859-\d+|latin-?\d|(windows-|cp)(125\d|437|85\d|866|874|93[26]|949|950)|shift[-_]jis|windows-31j"
    r"|euc-..|gb(k|\d+)|big5|koi8-.|tis-620|macintosh|ascii|binary|unknown-8bit"
)
OTHER_LINE_BREAKS = re.compile(rb"[\v\f\x1c-\x1e]|\xc2\x85|\xe2\x80[\xa8\xa9]")
HARMLESS_FIELD = re.compile(rb"event|(?i:(?!data|event)[a-z][\w-]*)|")
# Text in which no object can stand, or one object of plain values that is neither a result nor an error.
KEEP_ALIVE = re.compile(rb'[^{\\]*|\s*\{(?!.*"(result|error)")[^{}\[\\]*\}\s*', re.I | re.S)


@dataclass(eq=False)
class Reply:
    status: float
    content_type: str
    data: bytes
    fetched: "Reply | None" = None


def is_json_lines(content_type: str) -> bool:
    return content_type.split(";")[0].strip().lower().endswith(("ndjson", "jsonl", "jsonlines"))


def is_stream(content_type: str) -> bool:
    return content_type.split(";")[0].strip().lower() == "text/event-stream" or is_json_lines(content_type)


def parse_traffic(data: bytes) -> Any:
    return parse(data, MAX_FILE, repeats=True)


def demand_utf8(reply: Reply) -> None:
    """Some readers honour a declared charset and some do not, so it must make no difference."""
    for name in re.findall(r"""(?i)charset[*0-9]*\s*=\s*["']?([^"';,\s]*)""", reply.content_type):
        is_harmless = matches("(?i)utf[-_]?8|us-ascii", name) or (matches(EXTENDS_ASCII, name) and reply.data.isascii())
        need(is_harmless, "a reply declares another charset than UTF-8")


def server_sent_frames(stream: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each event's name and data."""
    need(not (b"\n" in stream and re.search(rb"\r[^\n]", stream)), "the stream mixes bare CR line ends with others")
    name = b""
    data: list[bytes] = []
    for line in (*stream.removeprefix(codecs.BOM_UTF8).splitlines(), b""):
        label, _, value = line.partition(b":")
        if not line:
            yield name, b"\n".join(data)
            name, data = b"", []
        elif label == b"data":
            data.append(value.removeprefix(b" "))
        else:
            is_plain = HARMLESS_FIELD.fullmatch(label) and not OTHER_LINE_BREAKS.search(line)
            need(is_plain, "the stream has an ambiguous line")
            name = value.removeprefix(b" ") if label == b"event" else name


def line_frames(stream: bytes) -> Iterator[tuple[bytes, bytes]]:
    for line in map(bytes.strip, stream.split(b"\n")):
        need(b"\r" not in line, "a line holds a bare CR")
        yield b"", line


def frame_event(name: bytes, data: bytes, dialect: str) -> Event | None:
    """None is a keep-alive."""
    if name == b"error":
        need(not (b"{" in data and shows_payload(parse_traffic(data))), "an error event holds a result")
        return ERROR
    is_keep_alive = name not in (b"", b"message") and KEEP_ALIVE.fullmatch(data)
    return None if is_keep_alive else read_event(parse_traffic(data), dialect)


def streamed_events(reply: Reply, dialect: str) -> Iterator[Event]:
    """One at a time, so that a refusal comes before whatever is broken further on."""
    demand_utf8(reply)
    for name, data in (line_frames if is_json_lines(reply.content_type) else server_sent_frames)(reply.data):
        if data and (event := frame_event(name, data, dialect)):
            yield event


def whole_event(reply: Reply, call: Call) -> Event:
    if (has_failed := not 200 <= reply.status < 300) and b"{" not in reply.data:
        return ERROR
    demand_utf8(reply)
    value = parse_traffic(reply.data)
    if has_failed and not shows_payload(value):
        return ERROR
    event = read_event(value, call.dialect, bare_task=not (call.digest or call.streams))
    may_be_error = call.dialect in (RPC_1, RPC_03) or call.streams
    need(event is not ERROR or may_be_error, "a reply holds an error, but its status says success")
    need(not event.kind.endswith("update"), "a reply is one event of a stream, where a task is due")
    return event
