"""Digests of content that arrives in pieces. Nothing here keeps the content.

`integers(parts)` is `""` unless a data part holds an integer literal that is not exactly a double. Then it is the
`digest` of an array with `[p, n, "digits"]` for each such integer. `p` counts all the parts from 0. `n` counts from 0
the numbers of 2^53 or more in magnitude within that part's normal form, exact or not and however spelled, in the order
of the canonical form. The digits have a `-` if the integer is negative.

An artifact's details are `{artifactId, name, description, integers}`. A missing or null name or description is `""`,
and any other JSON value stands as it is. In a stream, they come from the chunk that started the artifact.

`a2a.details` is `digest({artifacts, contextId, statusIntegers})`. `artifacts` has the details of each artifact for
which any of the three is not `""`, in the task's order. `statusIntegers` is `integers(statusParts)`. If both are empty,
there is no claim.
"""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from ..format.canonical import CHARS_AT_ONCE, canonical, canonical_of_strings
from .parts import Part

_EXACT = 2**53
_DIGITS = bytes.maketrans(b"123456789", b"000000000")


def digest(value: Any) -> str:
    return sha256(canonical(value, rounding=True)).hexdigest()


def digest_of_strings(value: Any) -> str:
    """The same digest, sooner, for what suits `canonical_of_strings`."""
    return sha256(canonical_of_strings(value)).hexdigest()


class RunningList:
    """The digest of a JSON array, given item by item."""

    __slots__ = ("_hash", "length")

    def __init__(self) -> None:
        self.length = 0
        self._hash = sha256(b"[")

    def add(self, written: bytes) -> None:
        if self.length:
            self._hash.update(b",")
        self._hash.update(written)
        self.length += 1

    def add_long_text(self, text: str) -> None:
        """Adds a text part in slices, so that no one step holds the interpreter's lock for long."""
        self.add(b'{"text":"')
        for start in range(0, len(text), CHARS_AT_ONCE):
            self._hash.update(canonical(text[start : start + CHARS_AT_ONCE])[1:-1])
        self._hash.update(b'"}')

    def digest(self) -> str:
        closed = self._hash.copy()
        closed.update(b"]")
        return closed.hexdigest()


class Run(NamedTuple):
    """Consecutive parts of one artifact, as one stream delivered them."""

    parts: int
    digest: str
    from_start: bool


class RunningParts(RunningList):
    """A list of parts in normal form, and beside it the integers that its digest rounds."""

    __slots__ = ("_integers", "from_start", "labels")

    def __init__(self, parts: list[Part], *, from_start: bool = True, labels: tuple[Any, Any] = ("", "")) -> None:
        super().__init__()
        self._integers: RunningList | None = None
        self.from_start = from_start
        self.labels = labels  # an artifact's name and description
        self.extend(parts)

    def extend(self, parts: list[Part]) -> None:
        for part in parts:
            if "data" in part:
                self._add_data(part)
            elif sum(map(len, part.values())) <= CHARS_AT_ONCE:
                self.add(canonical_of_strings(part))
            elif "text" in part and part["text"].isascii():
                self.add_long_text(part["text"])
            else:
                self.add(canonical(part))

    @property
    def integers(self) -> str:
        return self._integers.digest() if self._integers else ""

    @property
    def has_details(self) -> bool:
        return self._integers is not None or self.labels != ("", "")

    def details(self, artifact_id: str) -> dict[str, Any]:
        name, description = self.labels
        return {"artifactId": artifact_id, "name": name, "description": description, "integers": self.integers}

    def run(self) -> Run:
        return Run(self.length, self.digest(), self.from_start)

    def _add_data(self, part: Part) -> None:
        written = canonical(part, rounding=True)
        if b"e+" in written or b"0" * 16 in written.translate(_DIGITS):
            for place, number in enumerate(_large_numbers(part["data"])):
                if float(number) != number:
                    self._integers = self._integers or RunningList()
                    self._integers.add(b'[%d,%d,"%d"]' % (self.length, place, number))
        self.add(written)


def _large_numbers(value: Any) -> Iterator[Any]:
    """Those of 2^53 or more in magnitude, in the order of the canonical form."""
    if type(value) is dict:
        value = [value[name] for name in sorted(value, key=lambda name: name.encode("utf-16-be", "surrogatepass"))]
    if type(value) is list:
        for each in value:
            yield from _large_numbers(each)
    elif type(value) in (int, float) and abs(value) >= _EXACT:
        yield value
