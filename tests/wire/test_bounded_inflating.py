import gzip
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_receipts.base.errors import Malformed
from a2a_receipts.wire.inflate import Inflater, inflate


@given(st.lists(st.tuples(st.binary(max_size=9), st.sampled_from([1, 2**15, 2**18])), max_size=3), st.integers(1, 9000))
def test_any_members_in_any_chunks_give_the_content_in_bounded_pieces(members, step):
    contents = [unit * times for unit, times in members]
    packed, inflater = b"".join(gzip.compress(content, 1) for content in contents), Inflater("gzip")
    pieces = [piece for at in range(0, len(packed), step) for piece in inflater.feed(packed[at : at + step])]
    inflater.finish()
    assert b"".join(pieces) == b"".join(contents)
    assert all(len(piece) <= 256 * 1024 for piece in pieces)


def test_the_limit_is_exact():
    content = random.Random(1).randbytes(100_000)
    assert inflate(gzip.compress(content), "gzip", 100_000) == content
    with pytest.raises(Malformed, match="larger than"):
        inflate(gzip.compress(content), "gzip", 99_999)


def test_a_body_cut_anywhere_is_refused():
    packed = gzip.compress(b'{"a": 1}')
    for end in range(1, len(packed)):
        with pytest.raises(Malformed):
            inflate(packed[:end], "gzip", 100)
