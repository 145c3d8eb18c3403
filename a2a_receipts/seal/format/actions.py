"""An action as a gate reads it: its shape, its numbers, and the bytes that will run. Pure."""

import re
from collections.abc import Collection
from decimal import Decimal
from typing import Any

from ...base.errors import Malformed
from .canonical import Number, whole_number
from .seal import Blocked, as_action, content_hash

_WHOLE = re.compile(r"(?:0|-?[1-9][0-9]*)\.0")


def read_action(given: Any) -> dict[str, Any]:
    try:
        action = as_action(given)
        if not (isinstance(action, dict) and action.keys() == {"type", "payload"} and isinstance(action["type"], str)):
            raise Malformed("an action has exactly a type, which is text, and a payload")
        _check_numbers(action)
    except Malformed as error:
        raise Blocked("MALFORMED_ACTION", str(error)) from None
    return action


def as_approved(action: dict[str, Any], approved_hashes: Collection[str | None]) -> dict[str, Any]:
    """Protobuf turns 5 into 5.0 on the way. If 5 is what was approved, that is what gets checked and run."""
    restored: dict[str, Any] = with_integers(action)
    return restored if restored != action and content_hash(restored) in approved_hashes else action


def with_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: with_integers(item) for name, item in value.items()}
    if isinstance(value, list):
        return [with_integers(item) for item in value]
    return Number(value.spelling[:-2]) if isinstance(value, Number) and _WHOLE.fullmatch(value.spelling) else value


def _check_numbers(value: Any) -> None:
    """Agents read numbers as doubles. One that a double cannot hold would run as another than was approved."""
    if isinstance(value, Number) and whole_number(value) is None:
        try:
            double = float(value.spelling)
            exact = abs(double) <= 2**53 and Decimal(value.spelling) == Decimal(repr(double))
        except ArithmeticError:
            exact = False
        if not exact:
            raise Malformed("a number is beyond 2^53 or has more digits than a double keeps; write it as a string")
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _check_numbers(item)
