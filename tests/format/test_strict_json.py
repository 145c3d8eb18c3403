import pytest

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
