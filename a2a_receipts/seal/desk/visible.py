"""Text as a person is shown it: in pieces, each [kind, text], with nothing that the eye would miss. Pure.

Whatever could hide or mislead is written as its JSON escape. A literal backslash is doubled, so no text can pass for
an escape, and an action's lines, joined, are JSON for exactly that action. An ordinary line break keeps that spelling,
in a piece of its own kind, which the page draws as a break inside its value.
"""

import json
import re
import unicodedata
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ..format import canonical

PLAIN, ESCAPE, BEYOND_ASCII, BREAK = "plain", "escape", "beyond-ascii", "break"

Piece = tuple[str, str]
Line = tuple[int, list[tuple[str, list[Piece]]]]  # its depth, and its tokens: each a role and its pieces

# Letters, marks and symbols that draw nothing: Unicode's default-ignorable ones, and the blanks.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U00013441\U00013442\U00016fe4\U0001d159\U000e0000-\U000e0fff]"
)
_MARKS_PER_LETTER = 2  # more would be drawn over the neighbouring lines
# More breaks in a row than make one empty line could push the rest of a text out of sight.
_ORDINARY_BREAKS = re.compile(r"(?<![\r\n])((?:\r?\n){1,2})(?![\r\n])")


def pieces(text: str, *, quoted: bool = False, breaks: bool = False) -> list[Piece]:
    """Without `breaks` the text must stay on one line, as a name does, and a line break is an escape."""
    shown: list[Piece] = []
    for index, part in enumerate(_ORDINARY_BREAKS.split(text) if breaks else [text]):
        if index % 2:
            shown += [(BREAK, json.dumps(each)[1:-1]) for each in part.splitlines(keepends=True)]
        else:
            shown += _pieces_of_line(part, quoted)
    return shown


def on_one_line(value: Any) -> list[Piece]:
    """A value as JSON, so that no string can pass for a number or for a remark of the page's."""
    parts = (piece for _, tokens in _lines(value, 0, [], "") for _, parts in tokens for piece in parts)
    return [(ESCAPE if kind == BREAK else kind, text) for kind, text in parts]


def _pieces_of_line(text: str, quoted: bool) -> list[Piece]:
    runs = groupby(_characters(text, quoted), lambda piece: piece[0])
    return [(kind, "".join(each for _, each in run)) for kind, run in runs]


def action_lines(content: bytes) -> list[Line]:
    return list(_lines(canonical.loads(content), 0, [], ""))


def fits(action: Any, lines: int, marks: int) -> bool:
    """Whether it takes at most that many lines, and pieces that are not plain."""
    for _, tokens in _lines(action, 0, [], ""):
        lines -= 1
        marks -= sum(kind != PLAIN for _, parts in tokens for kind, _ in parts)
        if lines < 0 or marks < 0:
            return False
    return True


def _characters(text: str, quoted: bool) -> Iterator[Piece]:
    room_for_marks = 0
    for index, char in enumerate(text):
        category = unicodedata.category(char)
        hidden = not char.isprintable() or category == "Me" or bool(_BLANK.match(char))
        if category[0] == "M":
            hidden, room_for_marks = hidden or room_for_marks <= 0, room_for_marks - 1
        else:
            room_for_marks = _MARKS_PER_LETTER if category[0] == "L" and not hidden else 0
        if char == " " and (index in (0, len(text) - 1) or " " in (text[index - 1], text[index + 1])):
            yield ESCAPE, "\\u0020"
        elif hidden:
            yield ESCAPE, json.dumps(char)[1:-1]
        elif char == "\\" or (quoted and char == '"'):
            yield PLAIN, f"\\{char}"
        else:
            yield PLAIN if char.isascii() else BEYOND_ASCII, char


def _lines(value: Any, depth: int, name: list[tuple[str, list[Piece]]], comma: str) -> Iterator[Line]:
    if not (isinstance(value, dict | list) and value):
        token = _string("string", value) if isinstance(value, str) else _word("value", canonical.dumps(value).decode())
        yield depth, [*name, token, _word("mark", comma)]
        return
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    yield depth, [*name, _word("mark", opening)]
    members = value.items() if isinstance(value, dict) else [(None, item) for item in value]
    for number, (key, item) in enumerate(members, 1):
        label = [] if key is None else [_string("name", key), _word("mark", ": ")]
        yield from _lines(item, depth + 1, label, "," * (number < len(value)))
    yield depth, [_word("mark", closing + comma)]


def _string(role: str, text: str) -> tuple[str, list[Piece]]:
    return role, [(PLAIN, '"'), *pieces(text, quoted=True, breaks=role == "string"), (PLAIN, '"')]


def _word(role: str, text: str) -> tuple[str, list[Piece]]:
    return role, [(PLAIN, text)]
