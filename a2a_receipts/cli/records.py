"""Cuts a file into JSON texts, holding one at a time: JSON Lines, pretty-printed values, or both in turn.

A text ends with the line on which its brackets close. One that never closes ends where the next visibly begins,
so a line that was cut short does not hide those after it.
"""

import codecs
import os
import re
import select
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from io import BytesIO
from typing import Any, BinaryIO, NamedTuple

from ..base.errors import ConfigError, Malformed
from ..base.limits import KIB, Limits
from ..format import jsontext

STANDARD_INPUT = "-"

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')  # no JSON string spans lines
POSITION = re.compile(r"\(line (\d+), column (\d+)\)")
_SLIPS = {  # by the text from where the parser stopped
    r"//|/\*|#": "a comment",
    "```": "a Markdown fence",
    "[\u201c\u201d\u201e\u2018\u2019]": "a smart quote, as word processors write",
    "'": "a single quote",
    r",\s*(?:[\]}]|\Z)": "a trailing comma",
}


class Record(NamedTuple):
    line: int
    text: bytes | None  # None if it is larger than the limit


def open_input(name: str) -> AbstractContextManager[BinaryIO]:
    if name != STANDARD_INPUT:
        return open(name, "rb")
    if sys.stdin is None:
        raise ConfigError("standard input is closed; name a file")
    if sys.stdin.isatty():
        print("Reading standard input; end it with Ctrl-D.", file=sys.stderr)
    return nullcontext(sys.stdin.buffer)


def total_bytes(names: list[str]) -> int | None:
    """None unless all are plain files."""
    try:
        found = [os.fstat(0) if name == STANDARD_INPUT else os.stat(name) for name in names]
    except OSError:
        return None
    return sum(each.st_size for each in found) if all(stat.S_ISREG(each.st_mode) for each in found) else None


def has_more_within(file: BinaryIO, seconds: float) -> bool:
    try:
        return bool(select.select([file], [], [], seconds)[0])
    except (OSError, ValueError):  # it cannot be waited on
        return True


def records_in(lines: Iterable[bytes | None], first: int, limit: int = Limits.body_bytes) -> Iterator[Record]:
    """`first` is the number of the first line."""
    start = indent = depth = 0  # of the text that is open; none is while depth is 0
    held: bytearray | None = None  # None while passing over a text that is too large
    wants_value = False
    for number, line in enumerate(lines, first):
        if line is None:
            if not depth or held is not None:
                yield from _unclosed(start, held) if depth else ()
                yield Record(number, None)
            held, wants_value = None, False
            continue
        line = line.removeprefix(codecs.BOM_UTF8)
        content = line.strip()
        if depth and content[:1] == b"{" and not wants_value and _indent(line) <= indent:
            yield from _unclosed(start, held)
            depth = 0
        if not depth:
            if not content:
                continue
            if content[:1] not in b"{[" or _opened(content) <= 0:
                yield Record(number, line)
                continue
            start, indent, held = number, _indent(line), bytearray()
        if held is not None and len(held) + len(line) > limit:
            held = None
            yield Record(start, None)
        if held is not None:
            held += line
        if content:
            depth, wants_value = max(0, depth + _opened(content)), content[-1:] in b"[,:"
        if not depth and held is not None:
            yield Record(start, bytes(held))
            held = None
    if depth:
        yield from _unclosed(start, held)


def parse(record: Record, limit: int) -> Any:
    """Raises Malformed, which names the slips of hand-edited JSON. They are never repaired."""
    if record.text is None:
        raise Malformed(f"a line or a JSON value is larger than {limit} bytes")
    try:
        return jsontext.loads(text := record.text.rstrip(b"\r\n"))
    except Malformed as error:
        if not (position := POSITION.search(said := str(error))):
            raise
    whole = jsontext.decode(text)
    at = len(whole) - len(whole.split("\n", int(position[1]) - 1)[-1]) + int(position[2]) - 1
    if whole.startswith(("]", "}"), at) and (before := whole[:at].rstrip()).endswith(","):
        at = len(before) - 1
    cause = next((slip for pattern, slip in _SLIPS.items() if re.compile(pattern).match(whole, at)), None)
    if not cause and ("Unterminated string" in said or not whole[at:].strip()):
        cause = "it seems cut short"
    line, column = record.line + whole.count("\n", 0, at), at - whole.rfind("\n", 0, at)
    raise Malformed(f"{f'not JSON: {cause} ' if cause else said[: position.start()]}(line {line}, column {column})")


def lines_of(file: BinaryIO, limit: int) -> Iterator[bytes | None]:
    """None stands for a line that is longer than the limit."""
    while line := file.readline(limit + 1):
        if len(line) <= limit:
            yield line
            continue
        yield None
        while line and not line.endswith(b"\n"):
            line = file.readline(64 * KIB)


def _opened(line: bytes) -> int:
    bare = _STRING.sub(b"", line)
    return bare.count(b"{") + bare.count(b"[") - bare.count(b"}") - bare.count(b"]")


def _indent(line: bytes) -> int:
    return len(line) - len(line.lstrip())


def _unclosed(start: int, held: bytearray | None) -> Iterator[Record]:
    """A line that was cut off where a value could follow has taken in the next lines, and gives them back."""
    if held is None:
        return
    lines = BytesIO(held)
    indent = _indent(lines.readline())
    if any(_is_record(line, indent) for line in lines):
        lines.seek(0)
        yield from (Record(number, line) for number, line in enumerate(lines, start) if line.strip())
    else:
        yield Record(start, bytes(held))


def _is_record(line: bytes, indent: int) -> bool:
    return line.lstrip().startswith(b"{") and line.rstrip().endswith(b"}") and _indent(line) <= indent
