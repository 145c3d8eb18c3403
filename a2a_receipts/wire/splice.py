"""Puts receipts into JSON, leaving every other byte as the agent wrote it.

The JSON must already have passed jsontext.loads.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from ..base.errors import Malformed
from ..format import jsontext
from ..format.receipt import CALLER_SLOT, PRIOR_SLOT, REPLY_SLOT, SLOT
from .events import STATUS, TASK, Event, Path

_SPACE = re.compile(r"[ \t\r\n]*")
_value_at = json.JSONDecoder().raw_decode
# Some readers of event streams break lines at these.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}

Edit = tuple[int, int, str]


class Change(NamedTuple):
    """What an event's two slots are to hold. None empties a slot."""

    event: Event
    receipt: bytes | None
    reply_receipt: bytes | None = None


def set_receipts(data: bytes, changes: list[Change]) -> bytes:
    """What a task's own slot held moves to the prior slot."""
    data = data.removeprefix(BOM_UTF8)
    pieces: list[bytes | memoryview] = []
    uncopied, done = memoryview(data), 0
    for start, end, replacement in _edits(data, changes):
        pieces += [uncopied[done:start], replacement.encode("latin-1")]
        done = end
    return b"".join([*pieces, uncopied[done:]])


def set_signature(request: bytes, is_rpc: bool, signature: bytes) -> bytes:
    """In a request that sends a message. An earlier signature, as on one that is sent again, gives way."""
    text = jsontext.loads_traffic(request)[1].removeprefix(BOM_UTF8).decode("latin-1")
    _, at = next(_locate(text, _skip(text, 0), (), {("params",) if is_rpc else (): None}), ((), -1))
    members = [f'"{CALLER_SLOT}":{_one_line(signature)}']
    if at < 0 or text[at] != "{" or text[_skip(text, at + 1)] == "}":
        raise Malformed("the request has no message")
    start = next((start for name, _, start in _children(text, at) if name == "metadata"), None)
    if start is None:
        return f'{text[: at + 1]}"metadata":{{{members[0]}}},{text[at + 1 :]}'.encode("latin-1")
    metadata, end = _value_at(text, start)
    if not isinstance(metadata, dict | None):
        raise Malformed("the request's metadata is not an object")
    for name, name_start, value_start in _children(text, start) if metadata else ():
        if name != CALLER_SLOT:
            members.append(text[name_start : _value_at(text, value_start)[1]])
    return f"{text[:start]}{{{','.join(members)}}}{text[end:]}".encode("latin-1")


def _edits(data: bytes, changes: list[Change]) -> list[Edit]:
    if len(changes) == 1:
        event = changes[0].event
        if "metadata" not in event.body and (found := _straight_to(event.path).match(data)):
            return [_edit("", found.end(), changes[0])]
    text = data.decode("latin-1")  # JSON's structure is ASCII, and so a position in the text is one in the bytes
    wanted = {change.event.path: change for change in changes}
    return [_edit(text, at, wanted[path]) for path, at in _locate(text, _skip(text, 0), (), wanted)]


@lru_cache(32)
def _straight_to(path: Path) -> re.Pattern[bytes]:
    """Matches up to the value at `path` in the usual reply, where only short plain members come before each step."""
    plain_member = r'\s*"\w{1,32}"\s*:\s*(?:"[^"\\]{0,128}"|\w{1,32})\s*,'
    steps = "".join(rf'\s*\{{(?:{plain_member}){{0,4}}\s*"{name}"\s*:' for name in path)
    return re.compile(rf"{steps}\s*".encode())


def _locate(text: str, at: int, here: Path, wanted: Mapping[Path, object]) -> Iterator[tuple[Path, int]]:
    if here in wanted:
        yield here, at
        return
    steps = {path[len(here)] for path in wanted if path[: len(here)] == here}
    for name, _, start in _children(text, at):
        if name in steps:
            yield from _locate(text, start, (*here, name), wanted)
            steps.remove(name)
            if not steps:
                return


def _edit(text: str, at: int, change: Change) -> Edit:
    event, receipt, reply_receipt = change
    members = [f'"{SLOT}":{_one_line(receipt)}'] if receipt else []
    if reply_receipt:
        members.append(f'"{REPLY_SLOT}":{_one_line(reply_receipt)}')
    if "metadata" not in event.body:
        return at + 1, at + 1, f'"metadata":{{{",".join(members)}}},'
    start = next(start for name, _, start in _children(text, at) if name == "metadata")
    metadata, end = _value_at(text, start)
    if metadata:
        ours = (SLOT, REPLY_SLOT) if event.kind in (TASK, STATUS) else (REPLY_SLOT,)
        occupied = SLOT in ours and metadata.get(SLOT) is not None
        for name, name_start, value_start in _children(text, start):
            value_end = _value_at(text, value_start)[1]
            if name == SLOT and occupied:
                members.append(f'"{PRIOR_SLOT}":{text[value_start:value_end]}')
            elif name not in ours and not (name == PRIOR_SLOT and occupied):
                members.append(text[name_start:value_end])
    return start, end, f"{{{','.join(members)}}}"


def _one_line(receipt: bytes) -> str:
    return (receipt if receipt.isascii() else receipt.decode().translate(_LINE_BREAKS).encode()).decode("latin-1")


def _children(text: str, at: int) -> Iterator[tuple[str | int, int, int]]:
    """Each member or item of the container at `at`: its name or index, where it starts, and where its value does."""
    in_object, index = text[at] == "{", 0
    while text[at] not in "}]" and text[at := _skip(text, at + 1)] not in "}]":
        name: str | int = index
        start = at
        if in_object:
            name, at = _value_at(text, at)
            at = _skip(text, _skip(text, at) + 1)
        yield name, start, at
        at, index = _skip(text, _value_at(text, at)[1]), index + 1


def _skip(text: str, at: int) -> int:
    match = _SPACE.match(text, at)
    return match.end() if match else at
