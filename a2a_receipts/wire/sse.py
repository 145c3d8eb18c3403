"""Server-sent events: cuts a byte stream into frames, whatever the chunk boundaries, and loses no byte.

aiohttp's line reader is no substitute: it fails on long lines, and frames must pass byte for byte.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..base.errors import Malformed

_BOM = b"\xef\xbb\xbf"
# Some readers split lines as str.splitlines does, and would find a hidden data line after one of these.
_OTHER_BREAKS = re.compile(rb"[\x0b\x0c\x1c-\x1e]|\xc2\x85|\xe2\x80[\xa8\xa9]")
# A lenient reader might take another spelling of these two for them, or a line of JSON for an event.
_IGNORED_FIELD = re.compile(rb"(?!data|event)[a-z][\w-]*|", re.IGNORECASE)


@dataclass(slots=True)
class Frame:
    raw: bytes
    data: bytes = b""  # empty for comments
    name: bytes = b""  # of the event; the last one given counts
    cut_short: bool = False  # by the stream's end

    @property
    def is_error(self) -> bool:
        return self.name == b"error"

    def for_any_reader(self) -> bytes:
        """Some readers miss an event that follows a byte order mark, and some one that no blank line ends."""
        return b"" if self.raw == _BOM else self.raw + b"\n\n" if self.cut_short and self.data else self.raw

    def with_data(self, data: bytes) -> bytes:
        """The same frame, with its other fields and its line ends, around other data."""
        lines = self.raw.splitlines(keepends=True)
        own = [index for index, line in enumerate(lines) if _field(line.rstrip(b"\r\n"))[0] == b"data"]
        # A line that the stream's end cut short gets no ending, which might be of another kind than the stream's.
        ending = lines[own[0]][len(lines[own[0]].rstrip(b"\r\n")) :]
        replacement = b"data: " + data.replace(b"\n", (ending or b"\n") + b"data: ") + ending
        owned = set(own)
        rest = [line for index, line in enumerate(lines) if index > own[0] and index not in owned]
        return b"".join([*lines[: own[0]], replacement, *rest])


def _field(line: bytes) -> tuple[bytes, bytes]:
    name, _, value = line.partition(b":")
    return name, value.removeprefix(b" ")


class Framer:
    """After Malformed, `unread()` gives every byte that no frame has carried."""

    def __init__(self, max_event_bytes: int) -> None:
        self._max = max_event_bytes
        self._buffer = bytearray()
        self._start = 0  # of the current frame
        self._line = 0  # start of the current line
        self._scanned = 0
        self._data: list[bytes] = []
        self._name = b""
        self._fresh = True  # a byte order mark may still come
        self._after_cr = False
        self._saw_lf = self._saw_lone_cr = False

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    def unread(self) -> bytes:
        return bytes(self._buffer[self._start :])

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        buffer = self._buffer
        buffer += chunk
        if self._fresh and (len(buffer) >= len(_BOM) or not _BOM.startswith(buffer)):
            self._fresh = False
            if buffer.startswith(_BOM):
                self._line = self._scanned = len(_BOM)
                yield self._cut()
        next_lf = next_cr = -1  # remembered, so that each byte is searched once
        while self._scanned < len(buffer):
            if self._after_cr:
                if frame := self._finish_line_end():
                    yield frame
                continue
            next_lf = next_lf if next_lf >= self._scanned else self._find(b"\n")
            next_cr = next_cr if next_cr >= self._scanned else self._find(b"\r")
            end = min(next_lf, next_cr)
            if end - self._start > self._max:
                raise Malformed(f"an event is larger than {self._max} bytes")
            if end == len(buffer):
                self._scanned = end
                break
            line = bytes(memoryview(buffer)[self._line : end])
            crlf = next_lf == end + 1 < len(buffer)
            self._line = self._scanned = end + 1 + crlf
            self._after_cr = end == next_cr and not crlf
            self._note_ending(lf=not self._after_cr)
            if frame := self._take_line(line):
                yield frame
        del buffer[: self._start]
        self._line, self._scanned, self._start = self._line - self._start, self._scanned - self._start, 0

    def close(self) -> Iterator[Frame]:
        """Some readers dispatch an event that the stream's end cut short, so it counts as one."""
        if self._line < len(self._buffer):
            line, self._line = bytes(self._buffer[self._line :]), len(self._buffer)
            if frame := self._take_line(line):
                yield frame
        if self._start < len(self._buffer):
            yield self._cut(short=True)

    def _find(self, byte: bytes) -> int:
        at = self._buffer.find(byte, self._scanned)
        return len(self._buffer) if at < 0 else at

    def _finish_line_end(self) -> Frame | None:
        """Looks at the byte after a CR, which may come in a later chunk."""
        self._after_cr = False
        lf = self._buffer[self._scanned] == ord("\n")
        self._note_ending(lf=lf, lone_cr=not lf)
        if not lf:
            return None
        self._line = self._scanned = self._scanned + 1
        return self._cut() if self._line - self._start == 1 else None

    def _note_ending(self, *, lf: bool, lone_cr: bool = False) -> None:
        self._saw_lf |= lf
        self._saw_lone_cr |= lone_cr
        if self._saw_lf and self._saw_lone_cr:
            raise Malformed("the stream mixes bare CR line ends with others, which readers split differently")

    def _take_line(self, line: bytes) -> Frame | None:
        if not line:
            return self._cut()
        name, value = _field(line)
        if name == b"data":
            self._data.append(value)
        elif _OTHER_BREAKS.search(line) or not (name == b"event" or _IGNORED_FIELD.fullmatch(name)):
            raise Malformed("the stream has a line that readers could take differently")
        elif name == b"event":
            self._name = value
        elif not name and not self._data and not self._name:
            return self._cut()  # a keep-alive does not wait for a blank line
        return None

    def _cut(self, *, short: bool = False) -> Frame:
        raw = bytes(memoryview(self._buffer)[self._start : self._line])
        frame = Frame(raw, b"\n".join(self._data), self._name, short)
        self._start, self._data, self._name = self._line, [], b""
        return frame
