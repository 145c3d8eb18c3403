"""Cuts a file into JSON texts, holding one at a time: JSON Lines, indented values, or both in turn."""

import codecs
import re
from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import BinaryIO, NamedTuple

from .basics import MAX_FILE, need

STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
TOO_LONG = f"a line, a value or a stream is longer than {MAX_FILE} bytes, so the rest of the file was not read"


class Line(NamedTuple):
    number: int
    text: bytes  # of a record, all its lines


def lines_in(file: BinaryIO) -> Iterator[Line]:
    for number, text in enumerate(iter(lambda: file.readline(MAX_FILE + 1), b""), 1):
        need(len(text) <= MAX_FILE, TOO_LONG)
        yield Line(number, text)


def all_of(lines: Iterable[Line]) -> Iterator[Line]:
    """For lines that are to be held together."""
    size = 0
    for line in lines:
        need((size := size + len(line.text)) <= MAX_FILE, TOO_LONG)
        yield line


def indent_of(text: bytes) -> int:
    return len(text) - len(text.lstrip())


def unclosed(start: int, held: bytes) -> list[Line]:
    """A line that was cut off where a value could follow has taken in the next lines, and gives them back."""
    first, *rest = lines = BytesIO(held).readlines()
    if any(indent_of(each) <= indent_of(first) and re.fullmatch(rb"(?s)\{.*\}", each.strip()) for each in rest):
        return [Line(number, text) for number, text in enumerate(lines, start) if text.strip()]
    return [Line(start, held)]


def records_in(lines: Iterable[Line]) -> Iterator[Line]:
    """A text ends with the line on which its brackets close, or else where the next visibly begins."""
    start, indent, depth, held, wants_value = 0, 0, 0, bytearray(), False
    for number, text in lines:
        content = (text := text.removeprefix(codecs.BOM_UTF8)).strip()
        if depth and content.startswith(b"{") and not wants_value and indent_of(text) <= indent:
            yield from unclosed(start, bytes(held))
            depth = 0
        if not depth:
            start, indent, held = number, indent_of(text), bytearray()
        held += text
        need(len(held) <= MAX_FILE, TOO_LONG)
        if content and (depth or content.startswith((b"{", b"["))):
            bare = STRING.sub(b"", content)
            depth = max(0, depth + sum(map(bare.count, b"{[")) - sum(map(bare.count, b"}]")))
            wants_value = content.endswith((b"[", b",", b":"))
        if content and not depth:
            yield Line(start, bytes(held))
    if depth:
        yield from unclosed(start, bytes(held))
