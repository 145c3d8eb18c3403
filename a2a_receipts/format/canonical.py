"""RFC 8785 bytes, with lone surrogates written as \\udXXX as signed-receipts/v1 asks.

`general` is the definition. `canonical` gives the same bytes faster: orjson writes whatever it provably writes
the same way, and every other value is handed to it ready-made.

An integer beyond 2^53 must be exactly a double, or that double's canonical spelling. With `rounding`, which is
for task content, it stands for the nearest double instead.
"""

import json
from typing import Any

import orjson
import rfc8785

from ..base.errors import Malformed
from ..base.limits import Limits
from .jsontext import TOO_DEEP

_EXACT = 2**53
# orjson reserves hundreds of bytes for each item of a container, and crashes the process if it cannot have them.
ITEMS_AT_ONCE = 16_384
CHARS_AT_ONCE = 256 * 1024  # the same for a string, where it reserves up to sixteen bytes for each byte
_PLAIN_TYPES_ONLY = orjson.OPT_SORT_KEYS | orjson.OPT_PASSTHROUGH_SUBCLASS


def canonical(value: Any, *, rounding: bool = False) -> bytes:
    try:
        return orjson.dumps(_prepare(value, rounding, Limits.depth), option=orjson.OPT_SORT_KEYS)
    except TypeError:  # a lone surrogate, or a member name that is no plain string
        return general(value, rounding)


def canonical_of_strings(value: Any) -> bytes:
    """The same bytes without a walk, for a shallow value of strings that keeps to ITEMS_AT_ONCE and CHARS_AT_ONCE."""
    try:
        written = orjson.dumps(value, option=_PLAIN_TYPES_ONLY)
    except TypeError:
        return canonical(value)
    # orjson orders names by code point, which differs from UTF-16's order only beyond U+FFFF.
    return written if written.isascii() else canonical(value)


def _prepare(value: Any, rounding: bool, room: int) -> Any:
    kind = type(value)
    if kind is dict and room:
        # Code point order equals UTF-16 order unless a name reaches beyond U+FFFF.
        names = "".join(value)
        has_long_name = len(names) > CHARS_AT_ONCE and max(map(len, value)) > CHARS_AT_ONCE
        if (names.isascii() or max(names) <= "\uffff") and not has_long_name:
            if len(value) > ITEMS_AT_ONCE:
                return _in_slices(value, rounding, room)
            prepared = value
            for name, item in value.items():
                if type(item) is str and len(item) <= CHARS_AT_ONCE:
                    continue
                if (ready := _prepare(item, rounding, room - 1)) is not item:
                    if prepared is value:
                        prepared = value.copy()
                    prepared[name] = ready
            return prepared
    elif kind is list and room:
        if len(value) > ITEMS_AT_ONCE:
            return _in_slices(value, rounding, room)
        return [
            item if type(item) is str and len(item) <= CHARS_AT_ONCE else _prepare(item, rounding, room - 1)
            for item in value
        ]
    elif kind is float:
        if value.is_integer():
            if -_EXACT <= value <= _EXACT:
                return int(value)
        elif 1e-4 <= abs(value) < _EXACT:  # both write these with the shortest digits and no exponent
            return value
    elif kind is str:
        return value if len(value) <= CHARS_AT_ONCE else _long_string(value)
    elif kind is bool or value is None or (kind is int and -_EXACT <= value <= _EXACT):
        return value
    return orjson.Fragment(general(value, rounding, room))


def _long_string(text: str) -> orjson.Fragment:
    starts = range(0, len(text), CHARS_AT_ONCE)
    return orjson.Fragment(
        b"".join([b'"', *(orjson.dumps(text[at : at + CHARS_AT_ONCE])[1:-1] for at in starts), b'"'])
    )


def _in_slices(value: Any, rounding: bool, room: int) -> orjson.Fragment:
    is_object, pieces = type(value) is dict, []
    items = sorted(value) if is_object else value
    for start in range(0, len(items), ITEMS_AT_ONCE):
        some = items[start : start + ITEMS_AT_ONCE]
        prepared = _prepare({name: value[name] for name in some} if is_object else some, rounding, room)
        pieces.append(orjson.dumps(prepared, option=orjson.OPT_SORT_KEYS)[1:-1])
    return orjson.Fragment((b"{%b}" if is_object else b"[%b]") % b",".join(pieces))


def general(value: Any, rounding: bool = False, room: int = Limits.depth) -> bytes:
    if isinstance(value, str):
        paired = _utf16(value).decode("utf-16-be", "surrogatepass")
        return json.dumps(paired, ensure_ascii=False).encode("utf-8", "backslashreplace")
    if value is None or isinstance(value, bool):
        return rfc8785.dumps(value)
    if isinstance(value, int | float):
        return _number(value, rounding)
    if not isinstance(value, dict | list):
        raise Malformed(f"a {type(value).__name__} is not a JSON value")
    if not room:
        raise Malformed(TOO_DEEP)
    if isinstance(value, list):
        return b"[%b]" % b",".join([general(item, rounding, room - 1) for item in value])
    if not all(isinstance(name, str) for name in value):
        raise Malformed("a member name is not a string")
    by_code_units = {_utf16(name): name for name in value}
    if len(by_code_units) != len(value):  # Python can hold one character as itself or as two surrogates
        raise Malformed("an object has a duplicate member name")
    names = [by_code_units[units] for units in sorted(by_code_units)]
    return b"{%b}" % b",".join([general(name) + b":" + general(value[name], rounding, room - 1) for name in names])


def _utf16(text: str) -> bytes:
    return text.encode("utf-16-be", "surrogatepass")


def _number(value: float, rounding: bool) -> bytes:
    try:
        double = float(value)
        spelling = rfc8785.dumps(double)
    except (OverflowError, rfc8785.FloatDomainError):
        raise Malformed("a number is NaN, infinite or beyond the range of a double") from None
    if not (rounding or double == value or spelling == b"%d" % value):
        raise Malformed("an integer beyond 2^53 is not exactly a double; write it as a string")
    return spelling
