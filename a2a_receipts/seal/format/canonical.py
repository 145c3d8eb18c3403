"""The Seal standard's canonical form v0.1. It is not RFC 8785: code-point order, ASCII only, numbers as written.

Where numbers are spelled as Python spells them, it equals `json.dumps(x, sort_keys=True, separators=(",", ":"))`.
Another implementation must not use JavaScript's `sort()`, which puts U+10000 before U+FFFF.
"""

import json
import math
from dataclasses import dataclass
from typing import Any

from ...base.errors import Malformed
from ...base.limits import Limits
from ...format import jsontext


@dataclass(frozen=True, slots=True)
class Number:
    """100.0, 12.50 and 1e2 each stay as they are."""

    spelling: str


def loads(data: bytes | str, limit: int = Limits.action_bytes) -> Any:
    """As strict as jsontext.loads, but every number comes back as a Number."""
    if len(data) > limit or (isinstance(data, str) and len(data.encode(errors="surrogatepass")) > limit):
        raise Malformed(f"the text is larger than {limit} bytes")
    text = data.removeprefix("\ufeff") if isinstance(data, str) else jsontext.decode(data)
    jsontext.loads(text)
    return with_spellings(text)


def with_spellings(text: bytes | str) -> Any:
    """For JSON that jsontext.loads has taken already."""
    return json.loads(text, parse_int=Number, parse_float=Number)


def dumps(value: Any) -> bytes:
    """Python's own numbers are spelled as Python spells them."""
    return _text(value, Limits.depth).encode("ascii")


def whole_number(value: Any) -> int | None:
    """The value of a Number that is written as a small integer, and None for anything else."""
    plain = isinstance(value, Number) and value.spelling.isdigit() and len(value.spelling) <= 15
    return int(value.spelling) if plain else None


def _text(value: Any, room: int) -> str:
    if isinstance(value, Number):
        return value.spelling
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return json.dumps(value)
    if not room and isinstance(value, dict | list):
        raise Malformed(jsontext.TOO_DEEP)
    if isinstance(value, list):
        return f"[{','.join([_text(item, room - 1) for item in value])}]"
    if isinstance(value, dict) and all(isinstance(name, str) for name in value):
        return f"{{{','.join([f'{json.dumps(name)}:{_text(value[name], room - 1)}' for name in sorted(value)])}}}"
    raise Malformed("a value is not JSON")
