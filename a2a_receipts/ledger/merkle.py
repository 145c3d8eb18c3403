"""The Merkle tree of RFC 9162, section 2.1. Pure: storage is reached through one function.

Storage keeps the hash of every complete subtree. A Node is one of them: 2^level leaves that end at leaf `last`.
Appending a leaf completes one node for each level from 0 up, and those are stored with that leaf.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import NamedTuple

HASH_BYTES = 32


class Node(NamedTuple):
    last: int
    level: int


ReadNodes = Callable[[list[Node]], list[bytes]]
Span = tuple[int, int]  # leaves from the first number up to, but not including, the second


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def parent(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def _fold(peaks: Sequence[bytes]) -> bytes:
    if not peaks:
        return sha256(b"").digest()
    root = peaks[-1]
    for peak in reversed(peaks[:-1]):
        root = parent(peak, root)
    return root


def _peaks(start: int, end: int) -> list[Node]:
    """The complete subtrees that make up a span of the tree's own splitting, largest first."""
    nodes = []
    while start < end:
        level = (end - start).bit_length() - 1
        start += 1 << level
        nodes.append(Node(start - 1, level))
    return nodes


class Frontier:
    """The right edge of a tree: all that is needed to append to it and to know its root."""

    def __init__(self, size: int = 0, read: ReadNodes | None = None) -> None:
        self.size = size
        self._peaks = read(_peaks(0, size)) if read and size else []

    @property
    def root(self) -> bytes:
        return _fold(self._peaks)

    def append(self, leaf: bytes) -> bytes:
        """Takes a leaf's hash, and gives the hashes of the nodes that it completes, joined, from level 0 up."""
        completed = [leaf]
        while self.size >> (len(completed) - 1) & 1:
            completed.append(parent(self._peaks.pop(), completed[-1]))
        self._peaks.append(completed[-1])
        self.size += 1
        return b"".join(completed)


def _split(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def _descend(size: int, towards: int, stop: Callable[[Span], bool]) -> tuple[Span, list[Span]]:
    """Walks from the root towards a leaf. Gives where it stopped, and the siblings passed, from the bottom up."""
    (start, end), siblings = (0, size), []
    while not stop((start, end)):
        middle = _split(start, end)
        if towards < middle:
            siblings.append((middle, end))
            end = middle
        else:
            siblings.append((start, middle))
            start = middle
    return (start, end), siblings[::-1]


def _inclusion_spans(index: int, size: int) -> list[Span]:
    return _descend(size, index, lambda span: span[1] - span[0] == 1)[1]


def _consistency_spans(old: int, new: int) -> tuple[Span, list[Span]]:
    return _descend(new, old - 1, lambda span: span[1] == old)


def _hashes(spans: list[Span], read: ReadNodes) -> list[bytes]:
    wanted = [_peaks(*span) for span in spans]
    found = iter(read([node for nodes in wanted for node in nodes]))
    return [_fold([next(found) for _ in nodes]) for nodes in wanted]


def prove_inclusion(index: int, size: int, read: ReadNodes) -> list[bytes]:
    if not 0 <= index < size:
        raise ValueError("the leaf is not in the tree")
    return _hashes(_inclusion_spans(index, size), read)


def stand_left(index: int, size: int) -> list[bool]:
    """For each hash of an inclusion proof, whether it is the left one of its pair."""
    return [start < index for start, _ in _inclusion_spans(index, size)]


def check_inclusion(leaf: bytes, index: int, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    if not 0 <= index < size or not _fits(proof, len(spans := _inclusion_spans(index, size))):
        return False
    for (start, _), sibling in zip(spans, proof, strict=True):
        leaf = parent(sibling, leaf) if start < index else parent(leaf, sibling)
    return leaf == root


def prove_consistency(old: int, new: int, read: ReadNodes) -> list[bytes]:
    if not 0 <= old <= new:
        raise ValueError("the earlier tree is larger than the later one")
    if old == 0:
        return []
    shared, siblings = _consistency_spans(old, new)
    # If the old tree is itself a node of the new one, the verifier has its hash already.
    return _hashes(siblings if shared[0] == 0 else [shared, *siblings], read)


def check_consistency(old: int, old_root: bytes, new: int, new_root: bytes, proof: Sequence[bytes]) -> bool:
    if not 0 <= old <= new:
        return False
    if old == 0:
        return not proof and old_root == _fold([]) and (new > 0 or new_root == old_root)
    shared, spans = _consistency_spans(old, new)
    hashes = [old_root, *proof] if shared[0] == 0 else proof
    if not _fits(hashes, len(spans) + 1):
        return False
    earlier = later = hashes[0]
    for (start, _), sibling in zip(spans, hashes[1:], strict=True):
        if start < old:
            earlier, later = parent(sibling, earlier), parent(sibling, later)
        else:
            later = parent(later, sibling)
    return (earlier, later) == (old_root, new_root)


def _fits(proof: Sequence[bytes], length: int) -> bool:
    return len(proof) == length and all(len(each) == HASH_BYTES for each in proof)
