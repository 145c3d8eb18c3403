from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_receipts.base.errors import Malformed
from a2a_receipts.wire.sse import Framer

cuts = st.lists(st.integers(0, 200), max_size=30)
data_lines = st.lists(st.text('a :{"é', min_size=1, max_size=6).map(str.encode), min_size=1, max_size=4)
events = st.lists(st.tuples(st.lists(st.sampled_from([b": ping", b":", b"id: 1", b"event: message"])), data_lines))


def frame(stream, at=(), limit=10_000):
    """The frames, and after a fault the bytes that none carried."""
    framer, frames = Framer(limit), []
    edges = [0, *sorted(at), len(stream) + 1000]
    for start, end in pairwise(edges):
        try:
            frames.extend(framer.feed(stream[start:end]))
            frames.extend(framer.close() if end == edges[-1] else ())
        except Malformed:
            return frames, framer.unread() + stream[end:]
    return frames, None


def data_of(frames):
    return [each.data for each in frames if each.data]


@given(events, st.sampled_from([b"\n", b"\r\n", b"\r"]), cuts)
def test_chunk_boundaries_and_line_ends_make_no_difference(events, ending, at):
    lines = [line for others, data in events for line in (*others, *(b"data: " + each for each in data), b"")]
    stream = b"".join(line + ending for line in lines)
    frames, unread = frame(stream, at)
    assert data_of(frames) == [b"\n".join(data) for _, data in events]
    assert (b"".join(each.raw for each in frames), unread) == (stream, None)
    rewritten = b"".join(each.with_data(b"x\ny") if each.data else each.raw for each in frames)
    assert data_of(frame(rewritten)[0]) == [b"x\ny"] * len(events)
    assert rewritten.count(b"id: 1" + ending) == stream.count(b"id: 1" + ending)


@given(st.lists(st.sampled_from([b"\r", b"\n", b"\n", b"data:", b"data", b":", b"x", b"\xef\xbb\xbf"])), cuts)
def test_no_byte_is_lost_whatever_comes(pieces, at):
    frames, unread = frame(b"".join(pieces), at, limit=40)
    assert b"".join(each.raw for each in frames) + (unread or b"") == b"".join(pieces)


def test_an_event_of_many_megabytes():
    data = b"x" * 20_000_000
    frames, _ = frame(b"data: " + data + b"\r\n\r\n", range(0, len(data), 4096), limit=2**25)
    assert data_of(frames) == [data]


def test_an_event_is_given_as_soon_as_it_ends():
    for stream in (b"data: 1\n\n", b"data: 1\r\r", b"data: 1\r\n\r", b": ping\n"):
        assert [each.raw for each in Framer(100).feed(stream)] == [stream]


def test_an_event_cut_short_by_the_end_still_counts():
    assert data_of(frame(b"data: 1\n\ndata:2")[0]) == [b"1", b"2"]


def test_an_error_event_is_marked():
    assert [each.is_error for each in frame(b"event: error\ndata: 1\n\ndata: 2\n\n")[0]] == [True, False]


@pytest.mark.parametrize(
    "stream",
    [
        b"\xef\xbb\xbf\xef\xbb\xbfdata: 1\n\n",
        b"Data: 1\n\n",
        b"data : 1\n\n",
        b'{"result": 1}\n\n',
        b": a\rdata: 1\n\n",
        ": a\u2028data: 1\n\n".encode(),
        b" data: 1\n\n",
        b"data: " + b"x" * 100,
        b"data: x\n" * 20,
    ],
)
def test_an_ambiguous_or_oversized_stream_is_a_fault(stream):
    frames, unread = frame(stream, limit=100)
    assert data_of(frames) == [] and unread
