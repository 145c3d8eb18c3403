import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from a2a_receipts.base.errors import Malformed
from a2a_receipts.base.limits import Limits
from a2a_receipts.seal.format import canonical

TEXT = st.text() | st.text('\x00\x1f "\\/~\x7f\x80\u2028\ud800\ue000\uffff\U00010000\U0010ffffa', max_size=4)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=5),
    max_leaves=15,
)


@settings(max_examples=300)
@given(VALUES, st.booleans())
def test_it_equals_the_standards_line_where_numbers_are_spelled_as_python_does(value, escaped):
    expected = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=True).encode()
    assert canonical.dumps(value) == expected
    assert canonical.dumps(canonical.loads(json.dumps(value, indent=1, ensure_ascii=escaped))) == expected


@pytest.mark.parametrize("number", ["100.0", "12.50", "1e2", "1E+02", "-0", "-0.0", "1e-999", "9007199254740993"])
def test_a_number_stays_as_written(number):
    assert canonical.dumps(canonical.loads(f"[ {number} ]")) == f"[{number}]".encode()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('"~\x7f\x80é"', rb'"~\u007f\u0080\u00e9"'),
        ('"😀"', rb'"\ud83d\ude00"'),
        (r'"\uD83D\uDE00\/\u0041"', rb'"\ud83d\ude00/A"'),
        (r'"\u0008\u000C\u000A\u000D\u0009\u000B\u0022\u005C"', rb'"\b\f\n\r\t\u000b\"\\"'),
        ('{"😀":1,"\uffff":2,"é":3,"z":4,"Z":5}', rb'{"Z":5,"z":4,"\u00e9":3,"\uffff":2,"\ud83d\ude00":1}'),
    ],
)
def test_escapes_and_the_order_of_names(text, expected):
    assert canonical.dumps(canonical.loads(text.encode())) == expected


@pytest.mark.parametrize("text", [r'{"a":1,"\u0061":2}', "NaN", "1e999", "01", "1.", "[" * 129 + "]" * 129, b'"\xff"'])
def test_what_readers_could_differ_on_is_malformed(text):
    with pytest.raises(Malformed):
        canonical.loads(text)


@pytest.mark.parametrize("value", [{1: 2}, float("inf"), b"x", {1}])
def test_what_is_not_json_is_not_written(value):
    with pytest.raises(Malformed):
        canonical.dumps(value)


def test_the_size_limit_counts_bytes():
    with pytest.raises(Malformed, match="larger"):
        canonical.loads('"' + "é" * (Limits.action_bytes // 2) + '"')
