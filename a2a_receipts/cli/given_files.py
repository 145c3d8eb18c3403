"""The files that verify's options name. One that is in the wrong place is told where it belongs."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from ..base.errors import ConfigError, Malformed
from ..base.limits import Limits
from ..evidence.file import is_evidence
from ..evidence.request import read_request
from ..format import jsontext
from ..ledger.checkpoint import CHECKPOINT
from ..wire.asked import Asked
from ..wire.events import holds_payload
from . import strangers
from .opening import Broken, Foreign, Stream, open_pieces
from .records import parse

T = TypeVar("T")

_TO_CHECK = "this seems to be {}, which goes after `verify` with no option before it"


class WrongFile(ConfigError):
    def __init__(self, file: Path, problem: str) -> None:
        super().__init__(problem)
        self.file = str(file)


def load_request(path: Path, dialect: str | None) -> Asked:
    try:
        return read_request(jsontext.load_file(path), dialect)
    except Malformed as error:
        raise ConfigError(f"{path} is not a usable request: {error}") from None


def naming(option: str, path: Path, load: Callable[[Path], T]) -> T:
    try:
        return load(path)
    except ConfigError as error:
        if str(path) not in str(error):  # the fault is in another setting
            raise
        problem, hint = str(error), _hint(path)
        if hint and f"goes with {option}" not in hint:
            problem = f"{path}: {hint}" if problem.startswith(f"{path}: not JSON") else f"{problem}; {hint}"
        raise WrongFile(path, problem) from None


def _hint(path: Path) -> str | None:
    if not path.is_file():  # a pipe has been read already
        return None
    with suppress(OSError), path.open("rb") as file:
        pieces, has_headers = open_pieces(file)
        if has_headers:
            return "the file starts with HTTP headers; save it without them, as curl does without -i"
        piece = next(iter(pieces))
        if isinstance(piece, Foreign | Broken):
            return piece[-1].removesuffix(strangers.READS)
        if isinstance(piece, Stream):
            return _TO_CHECK.format("an event stream")
        try:
            return _hint_by_members(parse(piece, Limits.body_bytes))
        except Malformed as error:
            return str(error)
    return None


def _hint_by_members(value: Any) -> str | None:
    if type(value) is not dict:
        return None
    if seems := strangers.by_members(value):
        return f"this seems to be {seems}"
    if is_evidence(value) or holds_payload(value):
        return _TO_CHECK.format("an evidence file" if is_evidence(value) else "a task or a reply")
    if type(claims := value.get("claims")) is not list:
        return None
    if any(type(each) is dict and each.get("type") == CHECKPOINT for each in claims):
        return "this seems to be a checkpoint, which goes with --checkpoint"
    return _TO_CHECK.format("a receipt")
