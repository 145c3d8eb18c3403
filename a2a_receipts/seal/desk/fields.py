"""The fields of an action that a list shows. A person may take them for the whole, so none is cut or guessed. Pure."""

import unicodedata
from collections.abc import Sequence
from typing import Any

from .config import DeskLimits
from .visible import on_one_line, pieces

SHOWN, ABSENT, LONG, AMBIGUOUS = "shown", "absent", "long", "ambiguous"

_FIELDS, _VALUE_CHARS = 8, 100


def pick_fields(payload: Any, paths: Sequence[str]) -> list[dict[str, Any]]:
    fields = []
    for path in paths[:_FIELDS]:
        state, value = _look_up(payload, path.split("."))
        shown = on_one_line(value) if state == SHOWN else None
        if shown and sum(len(text) for _, text in shown) > _VALUE_CHARS:
            state, shown = LONG, None
        fields.append({"name": pieces(path[: DeskLimits.name_chars]), "state": state, "value": shown})
    return fields


def _look_up(value: Any, steps: list[str]) -> tuple[str, Any]:
    for index, step in enumerate(steps):
        if isinstance(value, list):
            value = {str(number): item for number, item in enumerate(value)}
        if not isinstance(value, dict):
            return ABSENT, None
        # Some JSON readers ignore case, and some take "a.b" for a path. An agent may so use another member.
        spellings = {_loosely(step), _loosely(".".join(steps[index:]))}
        if any(name != step and _loosely(name) in spellings for name in value):
            return AMBIGUOUS, None
        if step not in value:
            return ABSENT, None
        value = value[step]
    return SHOWN, value


def _loosely(name: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFKC", name).casefold() if char.isalnum())
