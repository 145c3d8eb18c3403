import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_receipts.base.errors import ConfigError, Malformed
from a2a_receipts.format import jsontext


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1, "a": 1}', "duplicate"),
        (r'[{"a": 1, "\u0061": 2}]', "duplicate"),
        ('{"\U0001f600": 1, "\\ud83d\\ude00": 2}', "duplicate"),
        *[(number, "NaN") for number in ("NaN", "Infinity", "[-Infinity]", "1e309")],
        *[(text, "not JSON") for text in ("", "{} {}", "[1,]", "01", "+1", "1.", "'a'", '"\t"', "1\u0661", "{}\0")],
        (b'"\xff"', "UTF-8"),
        (b'"\xed\xa0\x80"', "UTF-8"),
        ("{}".encode("utf-16"), "UTF-8"),
        pytest.param("9" * 5000, "digits", id="long integer"),
        pytest.param("[" * 129 + "]" * 129, "nested", id="129 lists"),
        pytest.param('{"a":' * 129 + "1" + "}" * 129, "nested", id="129 objects"),
        pytest.param("[" * 1_000_000, "nested", id="endless"),
    ],
)
def test_refused_with_its_cause(text, cause):
    with pytest.raises(Malformed, match=cause):
        jsontext.loads(text)


def test_what_is_within_the_rules_is_read_exactly():
    assert jsontext.loads(b'\xef\xbb\xbf\r\n {"n": 9007199254740993}\r\n') == {"n": 2**53 + 1}
    assert jsontext.loads('\ufeff"\\ud83d"') == "\ud83d"
    assert jsontext.loads('"' + "[" * 500 + '"') == "[" * 500
    assert str(jsontext.loads("[" * 128 + "]" * 128)) == "[" * 128 + "]" * 128


def test_a_file_that_cannot_be_used_is_named(tmp_path):
    path = tmp_path / "a.json"
    with pytest.raises(ConfigError, match=r"a\.json: No such file"):
        jsontext.load_file(path)
    path.write_text("[1]")
    assert jsontext.load_file(path, 3) == [1]
    with pytest.raises(ConfigError, match=r"a\.json: the file is larger"):
        jsontext.load_file(path, 2)


def reading(text):
    try:
        return ascii(jsontext.loads(text))
    except Malformed:
        return None


NAMES = st.sampled_from(['"a"', r'"\u0061"', '"b"', r'"\""', r'"\u0022"', r'"\\"', r'"\ud83d"', '"é"'])
NUMBERS = st.from_regex(r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,20})?([eE]-?[0-9]{1,3})?", fullmatch=True)
TEXTS = st.recursive(
    NAMES | NUMBERS | st.sampled_from(["null", "true", r'"\u0022\u0022\u0022\u0022"', "-0"]),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{','.join(items)}]")
        | st.lists(st.tuples(NAMES, inner).map(" : ".join), max_size=3).map(lambda items: f"{{{','.join(items)}}}")
    ),
)


@given(TEXTS)
def test_the_quick_reading_of_bytes_is_the_general_reading_of_text(text):
    assert reading(text.encode()) == reading(text)


def test_the_quick_reading_keeps_the_limits():
    for text in ("[" * 129 + "]" * 129, '{"a": 1, "a": "\\u0022\\u0022"}', "[1e400]"):
        assert reading(text.encode()) is None
    assert jsontext.loads(b"[-9223372036854775809]") == [-(2**63) - 1]
