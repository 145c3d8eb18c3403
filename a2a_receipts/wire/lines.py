"""Streams of one JSON event a line, which some gateways send in place of server-sent events."""

from collections.abc import Iterator

from ..base.errors import Malformed
from . import media
from .sse import Frame, Framer


class Line(Frame):
    def with_data(self, data: bytes) -> bytes:
        return data + self.raw[len(self.raw.rstrip(b"\r\n")) :]

    def for_any_reader(self) -> bytes:
        return self.raw if self.raw.endswith(b"\n") else self.raw + b"\n"


class LineFramer:
    """As Framer."""

    def __init__(self, max_event_bytes: int) -> None:
        self._max = max_event_bytes
        self._buffer = bytearray()

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    def unread(self) -> bytes:
        return bytes(self._buffer)

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        searched = len(self._buffer)
        self._buffer += chunk
        while end := self._buffer.find(b"\n", searched) + 1:
            yield self._cut(end)
            searched = 0
        self._check_size(len(self._buffer))

    def close(self) -> Iterator[Frame]:
        if self._buffer:
            yield self._cut(len(self._buffer))

    def _cut(self, end: int) -> Frame:
        self._check_size(end)
        raw = bytes(self._buffer[:end])
        if b"\r" in (data := raw.strip()):
            raise Malformed("a line holds a bare CR, at which some readers would split it")
        del self._buffer[:end]
        return Line(raw, data)

    def _check_size(self, size: int) -> None:
        if size > self._max:
            raise Malformed(f"an event is larger than {self._max} bytes")


def framer_for(content_type: str, max_event_bytes: int) -> Framer | LineFramer:
    return (LineFramer if media.is_json_lines(content_type) else Framer)(max_event_bytes)
