"""What a timestamp covers: receipts and key material, as the leaves of one tree. See docs/reference/evidence-format.md.

A path says on which side each sibling stands. So it may run through several trees, each a node of the next: an issued
receipt's path leads through the log, whose root then stands in the stamped tree.
"""

import base64
import re
from collections.abc import Sequence
from typing import Any

from ..base.errors import Malformed
from ..format.canonical import canonical
from ..format.receipt import Receipt
from .merkle import leaf_hash, parent, stand_left

Path = list[str]
Keys = dict[str, Any]  # a DID with its document, and its log if it has one

_STEP = re.compile("(left|right):([0-9a-f]{64})")
_LONGEST_PATH = 128


def keys_of(did: str, document: Any, published: dict[str, str] | None = None) -> Keys:
    """`published` is what `History.published` gives."""
    return {"did": did, "document": document, **(published or {})}


def receipt_leaf(receipt: Receipt) -> bytes:
    """The same as in a ledger's log."""
    return leaf_hash(canonical(receipt))


def keys_leaf(keys: Keys) -> bytes:
    return leaf_hash(canonical(keys, rounding=True))


class Tree:
    """Over hashes, at least one: leaves, or the roots of other trees."""

    def __init__(self, hashes: Sequence[bytes]) -> None:
        self.hashes = level = list(dict.fromkeys(hashes))
        self._levels = [level]
        self._places = {each: place for place, each in enumerate(level)}
        while len(level) > 1:
            level = [*map(parent, level[::2], level[1::2]), *level[len(level) // 2 * 2 :]]
            self._levels.append(level)
        self.root = level[0]

    def __contains__(self, start: object) -> bool:
        return start in self._places

    def path(self, start: bytes) -> Path:
        place, path = self._places[start], []
        for level in self._levels:
            if place ^ 1 < len(level):
                path.append(_step(bool(place & 1), level[place ^ 1]))
            place >>= 1
        return path


def log_path(position: int, size: int, proof: Sequence[bytes]) -> Path:
    """From an inclusion proof. It leads to the log's root."""
    return list(map(_step, stand_left(position, size), proof))


def _step(is_left: bool, sibling: bytes) -> str:
    return f"{'left' if is_left else 'right'}:{sibling.hex()}"


def climb(start: bytes, path: Any) -> bytes:
    """The root that the path leads to. Raises Malformed."""
    if type(path) is not list or len(path) > _LONGEST_PATH:
        raise Malformed(f"a timestamp's path must be a list of at most {_LONGEST_PATH} steps")
    for step in path:
        if not (found := type(step) is str and _STEP.fullmatch(step)):
            raise Malformed("a step of a timestamp's path is not left: or right: and a hash")
        sibling = bytes.fromhex(found[2])
        start = parent(sibling, start) if found[1] == "left" else parent(start, sibling)
    return start


def timestamp_entry(token: bytes, receipts: dict[bytes, Path], keys: Sequence[tuple[Keys, Path]]) -> dict[str, Any]:
    """An item of an evidence file's `timestamps`. `receipts` go by their leaves."""
    return {
        "token": base64.b64encode(token).decode(),
        "receipts": {leaf.hex(): path for leaf, path in receipts.items()},
        "keys": [each | {"path": path} for each, path in keys],
    }
