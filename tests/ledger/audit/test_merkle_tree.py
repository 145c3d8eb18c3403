"""The tree against pymerkle, and against the algorithms of RFC 9162, sections 2.1.3 and 2.1.4."""

from hashlib import sha256

import pytest
from pymerkle import InmemoryTree

from a2a_receipts.ledger import merkle

ENTRIES = [b"entry %d" % number for number in range(70)]
LEAVES = [merkle.leaf_hash(each) for each in ENTRIES]
PEER = InmemoryTree.init_from_entries(ENTRIES)
ROOTS = [PEER.get_root(size) if size else sha256().digest() for size in range(71)]
STORED = list(map(merkle.Frontier().append, LEAVES))


def read(nodes):
    return [STORED[last][32 * level : 32 * level + 32] for last, level in nodes]


def node(left, right):
    return sha256(b"\1" + left + right).digest()


def rfc_inclusion(r, fn, size, root, path):
    if fn >= size:
        return False
    sn = size - 1
    for p in path:
        if sn == 0:
            return False
        if fn & 1 or fn == sn:
            r = node(p, r)
            while fn and not fn & 1:
                fn, sn = fn >> 1, sn >> 1
        else:
            r = node(r, p)
        fn, sn = fn >> 1, sn >> 1
    return sn == 0 and r == root


def rfc_consistency(first, first_hash, second, second_hash, path):
    if not path:
        return False
    path = path if first & first - 1 else [first_hash, *path]
    fn, sn = first - 1, second - 1
    while fn & 1:
        fn, sn = fn >> 1, sn >> 1
    fr = sr = path[0]
    for c in path[1:]:
        if sn == 0:
            return False
        if fn & 1 or fn == sn:
            fr, sr = node(c, fr), node(c, sr)
            while fn and not fn & 1:
                fn, sn = fn >> 1, sn >> 1
        else:
            sr = node(sr, c)
        fn, sn = fn >> 1, sn >> 1
    return (fr, sr, sn) == (first_hash, second_hash, 0)


def spoiled(path):
    yield [*path, bytes(32)]
    for at, each in enumerate(path):
        for instead in ([], [bytes(32)], [each + b"\0"]):
            yield [*path[:at], *instead, *path[at + 1 :]]


@pytest.mark.parametrize("size", range(1, 71))
def test_roots_and_proofs_agree_with_both_and_wrong_ones_fail(size):
    root = ROOTS[size]
    assert merkle.Frontier(size, read).root == root
    for index, leaf in enumerate(LEAVES[:size]):
        path = merkle.prove_inclusion(index, size, read)
        assert merkle.check_inclusion(leaf, index, size, root, path) and rfc_inclusion(leaf, index, size, root, path)
        assert not any(merkle.check_inclusion(leaf, index, size, root, wrong) for wrong in spoiled(path))
        assert not merkle.check_inclusion(leaf, index + 1, size, root, path)
        assert not merkle.check_inclusion(LEAVES[index - 1], index, size, root, path)
        claim = leaf, index, size + 1, root, path
        assert merkle.check_inclusion(*claim) == rfc_inclusion(*claim)
    for old in range(size + 1):
        path, trees = merkle.prove_consistency(old, size, read), (old, ROOTS[old], size, root)
        assert merkle.check_consistency(*trees, path)
        assert rfc_consistency(*trees, path) if 0 < old < size else path == []
        assert not any(merkle.check_consistency(*trees, wrong) for wrong in spoiled(path))
        assert not merkle.check_consistency(old, bytes(32), size, root, path)
        assert old == 0 or not merkle.check_consistency(old, ROOTS[old], size, bytes(32), path)
