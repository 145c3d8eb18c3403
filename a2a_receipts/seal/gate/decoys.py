"""Decoy credentials: a prefix and 40 hex digits. Their file has one JSON object a line, and holds only hashes.

A running gate follows the file, so deleting a line retires that decoy. Each replica needs its own copy of the file.
"""

import json
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from urllib.parse import unquote_to_bytes

from ...base.encoding import from_base64, timestamp
from ...base.errors import ConfigError, Malformed
from ...format import jsontext

VERSION = 1

# Its last character is no hex digit, so candidates cannot overlap and a search stays linear.
_PREFIX = re.compile(r"[A-Za-z0-9_-]{1,31}[_-]")
_DIGITS = re.compile(rb"(?<=[_-])[0-9a-fA-F]{40}")
# It starts only at a run's first backslash, or a body of backslashes would take quadratic time.
_JSON_ESCAPE = re.compile(rb"(?<!\\)\\+u00([0-7][0-9A-Fa-f])")
_BASE64 = re.compile(rb"[A-Za-z0-9+/_-]{55,}")  # as long as the digits and the character before them


def mint_decoy(path: Path, label: str, prefix: str) -> str:
    if not _PREFIX.fullmatch(prefix):
        raise ConfigError("a decoy's prefix is up to 32 letters, digits, hyphens and underscores, ending in - or _")
    if not (label.strip() and label.isprintable() and len(label) <= 100):
        raise ConfigError("a decoy's label is one line of up to 100 characters")
    Decoys(path)  # nothing is added to a file that a gate could not read
    digits = secrets.token_hex(20)
    entry = {"version": VERSION, "label": label, "sha256": _digest(digits.encode()), "made": timestamp()}
    with path.open("a+b") as file:
        file.seek(0)
        unended = file.read()[-1:] not in (b"", b"\n")
        file.write(b"\n" * unended + json.dumps(entry).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
    return prefix + digits


class Decoys:
    """Its methods block. A decoy counts as soon as it is minted, and a file that breaks leaves the known ones."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._labels: dict[str, str] = {}
        self._read_at: tuple[int, int] | None = None
        self.refresh()

    def refresh(self) -> None:
        """Raises ConfigError."""
        try:
            status = self._path.stat()
            if (stamp := (status.st_mtime_ns, status.st_size)) != self._read_at:
                self._labels, self._read_at = dict(self._entries(self._path.read_bytes())), stamp
        except OSError as error:
            if self._labels or not isinstance(error, FileNotFoundError):
                raise ConfigError(f"{self._path}: {error.strerror}") from None

    def found_in(self, pieces: Iterable[bytes]) -> set[str]:
        """The labels of the decoys that stand there plainly, percent-encoded, JSON-escaped or in base64."""
        with suppress(ConfigError):  # the watch reports it
            self.refresh()
        if not (labels := self._labels):
            return set()
        candidates = {digits for piece in pieces for text in _readings(piece) for digits in _DIGITS.findall(text)}
        return {labels[digest] for digits in candidates if (digest := _digest(digits)) in labels}

    def redact(self, text: bytes) -> bytes:
        return _DIGITS.sub(lambda match: b"(decoy)" if _digest(match[0]) in self._labels else match[0], text)

    def _entries(self, data: bytes) -> Iterator[tuple[str, str]]:
        for number, line in enumerate(data.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
            if not line.strip():
                continue
            entry = None
            with suppress(Malformed):
                entry = jsontext.loads(line)
            match entry:
                case {"version": version, "sha256": str(digest), "label": str(label)} if version == VERSION:
                    yield digest, label
                case _:
                    raise ConfigError(f"{self._path}, line {number}: this is not a decoy of version {VERSION}")


def _digest(digits: bytes) -> str:
    return sha256(digits.lower()).hexdigest()


def _readings(piece: bytes) -> Iterator[bytes]:
    plain = _JSON_ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), unquote_to_bytes(piece)).replace(b"\\/", b"/")
    yield from (piece, plain)
    for run in _BASE64.findall(plain):
        for start in range(4):  # other text of the same alphabet may stand on either side
            yield from_base64((text := run[start:].decode()) + "A" * (-len(text) % 4))
