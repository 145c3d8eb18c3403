"""Decides by how a file opens what it holds: JSON texts or an event stream, perhaps after HTTP headers."""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from .basics import MAX_FILE, MIB, NoVerdict, Stop, need
from .events import TERMINAL, Event, state_of
from .jsontext import parse
from .records import Line, all_of, records_in
from .replies import server_sent_frames
from .saved import read_saved
from .strangers import named_by_opening, named_by_text, seems_to_be

STATUS_LINE = re.compile(rb"HTTP/\d(\.\d)? \d{3}( [^\r\n]*)?\r?\n?")
HEADER = re.compile(rb"(?!(?i:data):)[\w!#$%&'*+.^`|~-]+:[^\r\n]*\r?\n?")  # `data:` would pass for an event
BARE_CR = re.compile(rb"HTTP/[^\r\n]*\r[^\n]")
OPENS_JSON = re.compile(rb'\s*(\{|\[\s*([{\["\]]|\Z))')
OPENS_STREAM = re.compile(rb"\A\s*:|(\A|[\r\n])[ \t]*data: ?\{")
FIELD = re.compile(rb"(data|event|id|retry)(:|\Z)|:|\Z")
QUOTED_NAME = re.compile(
    "[\"'\u201c](content_id|signature|subject_card|claims|task_id|replies|checkpoint|jsonrpc|artifacts|contextId"
    "|messageId)[\"'\u201d]\\s*:"
)
NO_FIELD = "is neither a field of an event nor a comment"
INDENTED = "begins with a space or a tab; a stream's lines are not indented, and its blank lines are empty"
ENDS_IN_CR = "the lines of the HTTP headers end in a bare CR; save the file with LF or CRLF"


class Stream(NamedTuple):
    number: int
    frames: list[tuple[bytes, bytes]]  # each event's name and data
    starts: list[int]  # the line on which the data of each begins
    is_open: bool  # the file ends within the last


def after_headers(lines: Iterator[Line]) -> tuple[Line, bool]:
    """The body's first line, and whether HTTP headers came before it."""
    has_headers = in_headers = False
    for number, text in lines:
        text = text if in_headers else text.removeprefix(codecs.BOM_UTF8)
        if not text.strip():
            in_headers = False
        elif in_headers:
            need(HEADER.fullmatch(text), f"line {number} is among the HTTP headers, but is not a header")
        elif STATUS_LINE.fullmatch(text):
            has_headers = in_headers = True
        else:
            return Line(number, text), has_headers
    raise NoVerdict("this is an HTTP response with no body" if has_headers else "the file is empty")


def pieces_of(first: Line, rest: Iterator[Line]) -> Iterable[Line | Stream]:
    """There is at least one, so that no file passes for lack of any."""
    if OPENS_JSON.match(first.text) and not named_by_opening(first.text[:4]):
        return records_or_stream(records_in(chain([first], rest)))
    taken, size = [first], len(first.text)
    while size < MIB and (line := next(rest, None)):
        taken.append(line)
        size += len(line.text)
    head = b"".join(each.text[:MIB] for each in taken)
    if what := named_by_opening(head):
        raise seems_to_be(what)
    is_ours = QUOTED_NAME.search(head.decode(errors="replace"))
    need(not (is_ours and BARE_CR.match(head)), ENDS_IN_CR)
    for number, text in taken:
        if text.lstrip(b" \t").startswith(b"```"):
            cause = f"not JSON: a Markdown fence (line {number}); save only what stands inside it"
            raise Stop("MALFORMED", cause) if is_ours else NoVerdict(cause)
    if OPENS_STREAM.search(head):
        return [event_stream(first.number, b"".join(each.text for each in all_of(chain(taken, rest))))]
    if not is_ours:
        raise seems_to_be(named_by_text(head))
    return records_in(chain(taken, rest))


def event_stream(start: int, data: bytes) -> Stream:
    """A live client passes over a field that it does not know. A person who opens the file would read it."""
    lines = data.splitlines(keepends=True)
    if b"data".startswith(lines[-1]):  # the file ends in a field's name
        lines.pop()
    starts = [0]  # of each frame, or 0 while it has no data
    for number, text in enumerate((each.rstrip(b"\r\n") for each in lines), start):
        need(FIELD.match(text), f"line {number} {INDENTED if text[:1].isspace() else NO_FIELD}")
        if not text:
            starts.append(0)
        elif text.startswith(b"data"):
            starts[-1] = starts[-1] or number
    frames = [*server_sent_frames(b"".join(lines))]
    starts = [number for number, each in zip(starts, frames, strict=True) if each[1]]
    return Stream(start, [each for each in frames if each[1]], starts, is_open=bool(frames[-1][1]))


def event_in(record: Line) -> Event | None:
    with suppress(Stop):
        return read_saved(parse(record.text, MAX_FILE), None)
    return None


def is_unfinished(event: Event) -> bool:
    with suppress(Stop):
        return event.kind != "message" and state_of(event)[0] not in TERMINAL
    return False


def records_or_stream(records: Iterator[Line]) -> Iterator[Line | Stream]:
    """Some gateways send a stream as JSON Lines. Only a first event that is no whole answer waits for the next line."""
    ahead = [next(records)]
    if (first := event_in(ahead[0])) and is_unfinished(first):
        ahead += islice(records, 1)
        if len(ahead) == 2 and any(each and each.kind.endswith("update") for each in (first, event_in(ahead[1]))):
            starts, texts = zip(*all_of(chain(ahead, records)), strict=True)
            yield Stream(starts[0], [(b"", each.strip()) for each in texts], [*starts], not texts[-1].endswith(b"\n"))
            return
    yield from chain(ahead, records)
