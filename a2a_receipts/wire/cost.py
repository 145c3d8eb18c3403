"""The memory that it takes to parse, hash and edit a JSON text, estimated from above without parsing it."""

from collections.abc import Iterable, Iterator

from ..base.limits import Limits
from .inflate import Inflater

# Measured, with a margin. One character beyond ASCII can make Python keep four bytes for each character of the text.
PER_ASCII_BYTE, _PER_WIDE_BYTE = 6, 16
_PER_MARK = 180  # each value and each member's name follows one of _MARKS
_MARKS = b",:[{"
_SLICE = 64 * 1024


def measure(chunks: Iterable[bytes], coding: str | None, limit: int) -> tuple[int, int]:
    """The size after inflating, and the cost. It keeps nothing, and stops once past `limit`. Raises Malformed."""
    size = marks = 0
    wide, in_string, escape = False, False, b""
    for piece in _slices(chunks, coding):
        if (size := size + len(piece)) > limit:
            break
        text, escape = escape + piece, b""
        if b"\\" in text:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
            wide, escape = wide or b"\\u" in text, b"\\" if text.endswith(b"\\") else b""
        wide = wide or not text.isascii()
        between_quotes = text.split(b'"') if b'"' in text else [text]
        structure = b"".join(between_quotes[in_string::2])
        marks += len(structure) - len(structure.translate(None, _MARKS))
        in_string ^= len(between_quotes) % 2 == 0
    parsed = min(marks, 2 * Limits.json_values)  # a text with more is refused unparsed
    return size, size * (_PER_WIDE_BYTE if wide else PER_ASCII_BYTE) + parsed * _PER_MARK


def _slices(chunks: Iterable[bytes], coding: str | None) -> Iterator[bytes]:
    inflater = Inflater(coding)
    for chunk in chunks:
        for piece in inflater.feed(chunk):
            for start in range(0, len(piece), _SLICE):
                yield piece[start : start + _SLICE]
