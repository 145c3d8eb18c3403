"""Strict JSON, and its two canonical forms."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from hashlib import sha256
from typing import Any

from .basics import MAX_DEPTH, MAX_DIGITS, MAX_VALUES, Stop, need

SLIPS = {  # by the text from where the parser stopped
    r"//|/\*|#": "a comment",
    "```": "a Markdown fence",
    "[\u201c\u201d\u201e\u2018\u2019]": "a smart quote, as word processors write",
    "'": "a single quote",
    r",\s*([\]}]|\Z)": "a trailing comma",
    r"\s*\Z": "it seems cut short",
}


@dataclass(frozen=True)
class Number:
    text: str

    def value(self) -> Any:
        return json.loads(self.text)


def within(value: Any) -> Iterator[tuple[int, Any]]:
    """Every value inside this one, itself included, with its level."""
    level, values = 1, [value]
    while values:
        yield from ((level, each) for each in values)
        holders = [each.values() if isinstance(each, dict) else each for each in values if type(each) in (dict, list)]
        level, values = level + 1, [inner for holder in holders for inner in holder]


def cause_of(error: json.JSONDecodeError, first_line: int) -> str:
    """The slips of JSON that was pasted or edited by hand are named, and never repaired."""
    text, at = error.doc, error.pos
    if text.startswith(("]", "}"), at) and (before := text[:at].rstrip()).endswith(","):
        at = len(before) - 1
    slip = next((name for pattern, name in SLIPS.items() if re.compile(pattern).match(text, at)), error.msg)
    line, column = first_line + text.count("\n", 0, at), at - text.rfind("\n", 0, at)
    return f"not JSON: {'it seems cut short' if 'Unterminated' in slip else slip} (line {line}, column {column})"


def parse(data: bytes, limit: int, *, repeats: bool = False, line: int = 1) -> Any:
    """With `repeats`, an object may have a name twice with the very same value. `line` is where the text begins."""

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            need(repeats and all(found[name] == value for name, value in pairs), "an object has a name twice")
        return found

    def integer(text: str) -> Number:
        need(len(text.lstrip("-")) <= MAX_DIGITS, "an integer has too many digits")
        return Number(text)

    def real(text: str) -> Number:
        need(math.isfinite(float(text)), "a number is not finite")
        return Number(text)

    need(len(data) <= limit, f"the text is longer than {limit} bytes")
    reader = json.JSONDecoder(object_pairs_hook=members, parse_int=integer, parse_float=real, parse_constant=real)
    try:
        value = reader.decode(data.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        raise Stop("MALFORMED", cause_of(error, line)) from None
    except (ValueError, RecursionError) as error:
        raise Stop("MALFORMED", f"the text is not one JSON value in UTF-8: {error}") from None
    for count, (level, each) in enumerate(within(value), 1):
        need(level <= MAX_DEPTH or type(each) not in (dict, list), "nesting is too deep")
        need(count <= MAX_VALUES, "the text has too many values")
    return value


def ecmascript(number: float) -> str:
    if number == 0 or 1e-6 <= abs(number) < 1e21:
        return format(Decimal(repr(number + 0.0)), "f").removesuffix(".0")
    return re.sub(r"e([+-])0*", r"e\1", repr(number))


def is_inexact(text: str) -> bool:
    return not re.search("[.eE]", text) and int(text) != float(text)


def nearest_double(text: str, *, rounding: bool) -> str:
    need(math.isfinite(float(text)), "an integer is too large")
    spelled = ecmascript(float(text))
    need(rounding or text == spelled or not is_inexact(text), "an integer is too large to be exact")
    return spelled


def in_utf16(name: str) -> bytes:
    return name.encode("utf-16-be", "surrogatepass")


def written(value: Any, *, seal: bool, rounding: bool = False) -> str:
    def write(value: Any) -> str:
        if isinstance(value, Number):
            return value.text if seal else nearest_double(value.text, rounding=rounding)
        if isinstance(value, list):
            return "[" + ",".join(map(write, value)) + "]"
        if isinstance(value, dict):
            names = sorted(value) if seal else sorted(value, key=in_utf16)
            return "{" + ",".join(f"{write(name)}:{write(value[name])}" for name in names) + "}"
        return json.dumps(value, ensure_ascii=seal)

    return write(value)


def canonical(value: Any, *, seal: bool = False, rounding: bool = False) -> bytes:
    """RFC 8785, or the Seal's form v0.1. A lone surrogate becomes an escape."""
    return written(value, seal=seal, rounding=rounding).encode("utf-8", "backslashreplace")


def digest(value: Any) -> str:
    return sha256(canonical(value, rounding=True)).hexdigest()
