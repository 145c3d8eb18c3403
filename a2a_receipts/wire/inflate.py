"""Undoes a Content-Encoding in bounded pieces, so that the caller can stop a decompression bomb."""

import zlib
from collections.abc import Iterator

from ..base.errors import Malformed

# What servers put into Content-Encoding to say that there is none. No reader decodes any of these.
NO_CODING = ("", "identity", "none", "null", "binary", "8bit", "utf-8", "utf8")
_PIECE = 256 * 1024
_SLICE = 8 * 1024  # zlib copies the unread input at every step, which on a whole body takes quadratic time
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Inflater:
    def __init__(self, content_encoding: str | None) -> None:
        coding = (content_encoding or "").strip().lower()
        self._active = coding not in NO_CODING
        if self._active and coding not in ("gzip", "x-gzip", "deflate"):
            raise Malformed("the Content-Encoding is neither gzip nor deflate")
        if self._active:
            self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._begun = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if not self._active:
            yield chunk
            return
        for start in range(0, len(chunk), _SLICE):
            self._begun = True
            yield from self._pieces(chunk[start : start + _SLICE])

    def finish(self) -> None:
        if self._begun and not self._stream.eof:
            raise Malformed("the compressed body is cut short")

    def _pieces(self, chunk: bytes) -> Iterator[bytes]:
        while True:
            if self._stream.eof and chunk:  # gzip allows one member after another
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                piece = self._stream.decompress(chunk, _PIECE)
            except zlib.error:
                raise Malformed("the compressed body is corrupt") from None
            if piece:
                yield piece
            chunk = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            if not chunk and (self._stream.eof or len(piece) < _PIECE):
                return


def inflate(body: bytes, content_encoding: str | None, limit: int) -> bytes:
    inflater, pieces, size = Inflater(content_encoding), [], 0
    for piece in inflater.feed(body):
        size += len(piece)
        if size > limit:
            raise Malformed(f"the body is larger than {limit} bytes")
        pieces.append(piece)
    inflater.finish()
    return b"".join(pieces)
