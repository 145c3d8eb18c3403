"""A dataclass's fields as the manual shows them. A field's description is the docstring under it."""

import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path
from typing import Any

_UNITS = {"bytes": {"MiB": 2**20, "KiB": 2**10}, "seconds": {"day": 86_400, "hour": 3600, "second": 1}}


def descriptions(kind: type) -> dict[str, str]:
    found = {}
    for each in reversed(kind.__mro__[:-1]):
        for pair in pairwise(ast.walk(ast.parse(inspect.getsource(each)))):
            match pair:
                case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return found


def shown(name: str, value: Any) -> str:
    """A size or a time is shown in the largest unit that divides it. No value gives no text."""
    if value in (None, "", ()):
        return ""
    for word in name.split("_"):
        for unit, size in _UNITS.get(word, {}).items():
            if value and value % size == 0:
                return f"{value // size:g} {unit}{'s' if word == 'seconds' and value > size else ''}"
    if type(value) in (int, float):
        return f"{int(value):,}" if value == int(value) else str(value)
    return f"`{json.dumps(str(value) if isinstance(value, Path) else value)}`"


def item(name: str, note: str, description: str) -> str:
    return f"- `{name}`{f' ({note})' if note else ''}: {description}"
