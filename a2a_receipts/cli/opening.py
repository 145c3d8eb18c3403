"""Tells by how a file opens, after any HTTP headers, whether it holds JSON texts, an event stream or neither."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

from ..base.errors import Malformed
from ..base.limits import MIB, Limits
from ..format import jsontext
from ..wire.dialects import TERMINAL
from ..wire.events import ARTIFACT, MESSAGE, STATUS, Event
from ..wire.saved import read_saved
from ..wire.sse import Frame, Framer
from . import strangers
from .records import Record, lines_of, records_in

_STATUS_LINE = re.compile(rb"HTTP/\d(?:\.\d)? \d{3}(?: [^\r\n]*)?\r?\n?")
# A reader of event streams would take a header named data for an event.
_HEADER = re.compile(rb"(?!(?i:data):)[\w!#$%&'*+.^`|~-]+:[^\r\n]*\r?\n?")
_BARE_CR = re.compile(rb"HTTP/[^\r\n]*\r[^\n]")
_OPENS_JSON = re.compile(rb'\s*(?:\{|\[\s*(?:[{\["\]]|\Z))')
_FENCE = re.compile(rb"[ \t]*```")
_STREAM = re.compile(rb"\A\s*:|(?:\A|[\r\n])[ \t]*data: ?\{")
_FIELD = re.compile(rb"(?:data|event|id|retry)(?::|\Z)|:|\Z")
_SIGNS = re.compile(
    "[\"'\u201c](?:content_id|signature|subject_card|claims|task_id|replies|checkpoint|jsonrpc|artifacts|contextId"
    "|messageId)[\"'\u201d]\\s*:"
)
_NO_FIELD = "it is neither a field of an event nor a comment"
_INDENTED = "it begins with a space or a tab; a stream's lines are not indented, and its blank lines are empty"
_TOO_LARGE = f"the stream is larger than {Limits.body_bytes} bytes"


class Stream(NamedTuple):
    line: int
    frames: list[Frame]
    starts: list[int]  # the line on which each frame's data begins


class Broken(NamedTuple):
    """It shows signs of being ours."""

    line: int
    cause: str


class Foreign(NamedTuple):
    why: str


Piece = Record | Stream | Broken | Foreign
_Lines = Iterator[bytes | None]


class Opened(NamedTuple):
    pieces: Iterable[Piece]  # at least one
    has_headers: bool


def open_pieces(file: BinaryIO) -> Opened:
    """JSON texts are read as they are asked for, so that a pipe gets its verdicts as it goes."""
    lines, number, has_headers, in_headers = lines_of(file, Limits.body_bytes), 0, False, False
    for number, line in enumerate(lines, 1):
        if line is not None and not in_headers:
            line = line.removeprefix(codecs.BOM_UTF8)
        if line is not None and not line.strip():
            in_headers = False
        elif in_headers:
            if not (line and _HEADER.fullmatch(line)):
                return Opened([Broken(number, f"line {number} is among the HTTP headers, but is not a header")], True)
        elif line and _STATUS_LINE.fullmatch(line):
            has_headers = in_headers = True
        else:
            return Opened(_body(line, lines, number), has_headers)
    return Opened([Foreign("this is an HTTP response with no body" if has_headers else "the file is empty")], False)


def _body(first: bytes | None, rest: _Lines, number: int) -> Iterable[Piece]:
    if first is None or (_OPENS_JSON.match(first) and not strangers.by_opening(first[:4])):
        return _records_or_stream(records_in(chain([first], rest), number))
    taken: list[bytes | None] = [first]
    size = len(first)
    while size < MIB and (line := next(rest, b"")) != b"":
        taken.append(line)
        size += MIB if line is None else len(line)
    head, lines = b"".join(each[:MIB] for each in taken if each), chain(taken, rest)
    if seems := strangers.by_opening(head):
        return [Foreign(strangers.no_verdict(seems))]
    is_ours = _SIGNS.search(head.decode(errors="replace"))
    if is_ours and _BARE_CR.match(head):
        return [Broken(number, "the lines of the HTTP headers end in a bare CR; save the file with LF or CRLF")]
    for at, each in enumerate(taken, number):
        if each and _FENCE.match(each):
            cause = f"not JSON: a Markdown fence (line {at}); save only what stands inside it"
            return [Broken(at, cause) if is_ours else Foreign(cause)]
    if _STREAM.search(head):
        return [_event_stream(lines, number)]
    return records_in(lines, number) if is_ours else [Foreign(strangers.no_verdict(strangers.by_text(head)))]


def _event_stream(lines: _Lines, start: int) -> Piece:
    """A live client passes over a field that it does not know. A person who opens the file would read it."""
    stream, framer, size, number = Stream(start, [], []), Framer(Limits.event_bytes), 0, start - 1
    try:
        for line in lines:
            if line is None or (size := size + len(line)) > Limits.body_bytes:
                return Broken(start, _TOO_LARGE)
            for each in line.splitlines(keepends=True):
                number += 1
                if not _FIELD.match(each.rstrip(b"\r\n")):
                    if b"data".startswith(each):  # the file ends in the field's name
                        break
                    raise Malformed(_INDENTED if each[0] in b" \t" else _NO_FIELD)
                if each.startswith(b"data") and len(stream.starts) == len(stream.frames):
                    stream.starts.append(number)
                stream.frames.extend(frame for frame in framer.feed(each) if frame.data)
                if not framer.buffered:  # an event with empty data is none
                    del stream.starts[len(stream.frames) :]
        stream.frames.extend(frame for frame in framer.close() if frame.data)
        return stream
    except Malformed as error:
        return Broken(start, f"line {number} of the event stream cannot be read: {error}")


def _records_or_stream(records: Iterator[Record]) -> Iterator[Piece]:
    """Some gateways send a stream as JSON Lines. Only a first event that is no whole answer waits for the next line."""
    ahead = list(islice(records, 1))
    if first := _unfinished_event(ahead[0]):
        ahead += islice(records, 1)
        kinds = {each.kind for each in (first, _event(ahead[-1])) if each}
        if len(ahead) == 2 and kinds & {STATUS, ARTIFACT}:
            yield _as_stream(chain(ahead, records), ahead[0].line)
            return
    while ahead:
        yield ahead.pop(0)
    yield from records


def _as_stream(records: Iterable[Record], start: int) -> Piece:
    stream, size = Stream(start, [], []), 0
    for line, text in records:
        if text is None or (size := size + len(text)) > Limits.body_bytes:
            return Broken(start, _TOO_LARGE)
        stream.frames.append(Frame(b"", text.strip(), cut_short=not text.endswith(b"\n")))
        stream.starts.append(line)
    return stream


def _event(record: Record) -> Event | None:
    with suppress(Malformed):
        if record.text and len(record.text) <= Limits.event_bytes and not record.text.lstrip().startswith(b"["):
            return read_saved(jsontext.loads(record.text))
    return None


def _unfinished_event(record: Record) -> Event | None:
    with suppress(Malformed):
        if (event := _event(record)) and event.kind != MESSAGE and event.state not in TERMINAL:
            return event
    return None
