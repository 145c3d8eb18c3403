"""Strict JSON reading: what two parsers could read differently is refused."""

import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from ..base.errors import ConfigError, Malformed
from ..base.limits import Limits

TOO_DEEP = f"JSON is nested deeper than {Limits.depth} levels"
# Up to its closing quote, or else as far as it goes, so that no character is looked at twice.
_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_MARKS = bytes.maketrans(b"[123456789", b"{000000000")
_LONG_NUMBER = b"0" * 19


class NotJson(Malformed):
    """The text breaks JSON's grammar, as opposed to being ambiguous or past a limit."""


def decode(data: bytes) -> str:
    try:
        return data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise NotJson(f"the text is not UTF-8 (at byte {error.start})") from None


def loads(data: bytes | str) -> Any:
    """Integers keep their exact value. Duplicate members, NaN, Infinity and passing a limit raise Malformed."""
    if type(data) is bytes and len(data) <= Limits.inline_bytes and (value := _quickly(data)) is not None:
        return value
    text = data.removeprefix("\ufeff") if isinstance(data, str) else decode(data)
    if len(text) > 2 * Limits.json_values and _has_too_many_values(text):
        raise Malformed(f"the JSON has more than {Limits.json_values:,} values")
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise NotJson(f"not JSON: {error.msg} (line {error.lineno}, column {error.colno})") from None
    except RecursionError:
        raise Malformed(TOO_DEEP) from None
    except Malformed:
        raise
    except ValueError:
        raise Malformed("an integer has too many digits") from None
    # Counting spares a small text the walk, but in a large one would hold the interpreter's lock for longer.
    if len(text) > Limits.inline_bytes or text.count("{") + text.count("[") > Limits.depth:
        _check_depth(value)
    return value


def loads_traffic(data: bytes) -> tuple[Any, bytes]:
    """As `loads`, but a member that is repeated with the very same value has one meaning. Also gives the JSON
    without such repeats, which is `data` itself if there are none.
    """
    try:
        return loads(data), data
    except _Duplicate:
        pass
    try:
        spelled = json.loads(decode(data), object_pairs_hook=_once, parse_int=_Spelled, parse_float=_Spelled)
        once = _respelled(spelled).encode()
    except Malformed:
        raise
    except ValueError:
        raise NotJson("the text has a duplicate member name, and is not JSON") from None
    except RecursionError:
        raise Malformed(TOO_DEEP) from None
    return loads(once), once


def load_file(path: Path, limit: int = Limits.body_bytes) -> Any:
    """Reads a file that the operator named."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise Malformed(f"the file is larger than {limit} bytes")
        return loads(data)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except Malformed as error:
        raise ConfigError(f"{path}: {error}") from None


def _quickly(data: bytes) -> Any:
    """orjson's reading where that is provably ours, and else None.

    It rounds integers beyond 64 bits, and drops a duplicate member. But that member's quotes are then missing when
    the value is written again, unless quotes that were spelled as \\u0022 make up for them.
    """
    marks = data.translate(_MARKS)
    if marks.count(b"{") > Limits.depth or _LONG_NUMBER in marks or b"\\u0022" in data:
        return None
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        return None
    return value if orjson.dumps(value).count(b'"') == data.count(b'"') else None


def _has_too_many_values(text: str) -> bool:
    """Asked before parsing, since tiny values take thirty times the room of their text."""
    if sum(map(text.count, ",[{")) < Limits.json_values:
        return False
    structure, strings = _STRING.subn("0", text, 2 * Limits.json_values)  # each value may have a name
    if strings == 2 * Limits.json_values:
        return True
    # Every value but the outermost follows a comma, or is the first in a container that is not empty.
    marks = structure.encode("ascii", "replace").translate(None, b" \t\r\n")
    return sum(map(marks.count, b",[{")) - marks.count(b"[]") - marks.count(b"{}") >= Limits.json_values


def _check_depth(value: Any) -> None:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(Limits.depth):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise Malformed(TOO_DEEP)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise _Duplicate("an object has a duplicate member name")
    return members


class _Duplicate(Malformed):
    pass


class _Spelled(NamedTuple):
    number: str


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs) and any(members[name] != value for name, value in pairs):
        raise Malformed("an object has a duplicate member name, with different values")
    return members


def _respelled(value: Any) -> str:
    if type(value) is dict:
        return f"{{{','.join([f'{json.dumps(name)}:{_respelled(each)}' for name, each in value.items()])}}}"
    if type(value) is list:
        return f"[{','.join(map(_respelled, value))}]"
    return value.number if type(value) is _Spelled else json.dumps(value)


def _finite(spelling: str) -> float:
    number = float(spelling)
    if not math.isfinite(number):
        fault = Malformed if spelling[-1].isdigit() else NotJson
        raise fault("a number is NaN, infinite or beyond the range of a double")
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
