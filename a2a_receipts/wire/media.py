"""What a Content-Type says about how others will read a body."""

import re
from functools import lru_cache

_CHARSET = re.compile(r"""charset[*0-9]*\s*=\s*["']?([^"';,\s]*)""", re.IGNORECASE)
_UTF_8 = re.compile("utf[-_]?8|us-ascii", re.IGNORECASE)
_EXTENDS_ASCII = re.compile(
    r"iso-?8859-\d+|latin-?\d|(windows-|cp)(125\d|437|85\d|866|874|93[26]|949|950)|shift[-_]jis|windows-31j|euc-.."
    r"|gb(k|\d+)|big5|koi8-.|tis-620|macintosh|ascii|binary|unknown-8bit",
    re.IGNORECASE,
)
_WIDE = re.compile("utf-?(16|32)(-?[bl]e)?", re.IGNORECASE)


@lru_cache(64)
def is_event_stream(content_type: str) -> bool:
    return content_type.partition(";")[0].strip().lower() == "text/event-stream" or is_json_lines(content_type)


def is_json_lines(content_type: str) -> bool:
    return content_type.partition(";")[0].strip().lower().endswith(("ndjson", "jsonl", "jsonlines"))


def is_json(content_type: str) -> bool:
    return content_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def other_charsets(content_type: str) -> list[str]:
    if "=" not in content_type:
        return []
    return [name for name in _CHARSET.findall(content_type) if not _UTF_8.fullmatch(name)]


def reads_as_utf_8(body: bytes, charsets: list[str]) -> bool:
    """Some readers honour a declared charset and some do not, so it must make no difference."""
    return not charsets or (all(map(_EXTENDS_ASCII.fullmatch, charsets)) and body.isascii())


def can_disguise_json(charsets: list[str]) -> bool:
    """True for the likes of UTF-7 and EBCDIC, in which JSON's own punctuation can be spelled with other bytes."""
    return not all(_EXTENDS_ASCII.fullmatch(name) or _WIDE.fullmatch(name) for name in charsets)
