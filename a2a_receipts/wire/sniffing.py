"""What can be told of a request's body without parsing it: how any reader, however lenient, might take it."""

import codecs
import json
import re

from ..format.receipt import SLOT
from . import media

_BLANK = " \t\r\n\x0b\x0c\ufeff"
_SLOT_NAME = re.compile("".join(rf"(?:\\?{re.escape(c)}|\\u(?i:{ord(c):04x}))" for c in SLOT).encode() + b'"')
_LONGEST_SLOT_NAME = 6 * len(SLOT) + 1
# Without these, ASCII is the same in UTF-8, UTF-16 and UTF-32, and for a reader that skips what it cannot decode.
_PADDING = bytes([0, *range(128, 256)])


def starts_like_json(start: bytes, charsets: list[str]) -> bool | None:
    """Whether an object or a list may begin here, in a declared charset or a detected one. None if more must come."""
    if start.startswith(b'{"'):
        return True
    if len(start) < 4 and not start.strip().isalnum():
        return None
    firsts = {_first_character(start, name) for name in (json.detect_encoding(start), *charsets[:4])}
    if len(charsets) > 4 or not firsts.isdisjoint("{["):
        return True
    return None if "" in firsts else False


def _first_character(start: bytes, charset: str) -> str:
    try:
        if codecs.lookup(charset).name in ("punycode", "idna"):  # their first character depends on the last
            return "{"
        b"x".decode(charset, "replace")  # refuses codecs that are not for text, such as zlib
        return codecs.getincrementaldecoder(charset)("replace").decode(start).lstrip(_BLANK)[:1]
    except (LookupError, ValueError):
        return "{" if media.can_disguise_json([charset]) else _first_character(start, json.detect_encoding(start))


class ReceiptFinder:
    """Looks for the slot's name, however it is escaped, in a body that arrives in pieces."""

    def __init__(self) -> None:
        self._tail = b""
        self._found = False

    def found_in(self, chunk: bytes) -> bool:
        text = self._tail + chunk.translate(None, _PADDING)
        self._tail = text[-_LONGEST_SLOT_NAME:]
        if not self._found and (b"\\" in text or SLOT.encode() in text):
            self._found = bool(_SLOT_NAME.search(text))
        return self._found
