import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_receipts.seal.desk.visible import ESCAPE, action_lines, pieces
from a2a_receipts.seal.format import canonical

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.text(' \\"u0\u202e\u0301e'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


def joined(content):
    return "".join(text for _, tokens in action_lines(content) for _, parts in tokens for _, text in parts)


@given(VALUES)
def test_what_is_shown_is_the_action(payload):
    action = {"type": "refund", "payload": payload}
    shown = joined(canonical.dumps(action))
    assert json.loads(shown) == action and shown.isprintable()


def test_numbers_keep_their_spelling():
    assert joined(b"[12.50,1e2,-0]") == "[12.50,1e2,-0]"


@pytest.mark.parametrize(
    "code",
    [0, 9, 10, 0x7F, 0xA0, 0xAD, 0x34F, 0x61C, 0x115F, 0x1680, 0x2003, 0x200B, 0x200D, 0x2028, 0x202E, 0x2066, 0x20DD,
     0x2800, 0x3000, 0x3164, 0xD800, 0xE000, 0xFE0F, 0xFEFF, 0xE0041, 0xE0100],
)  # fmt: skip
def test_what_the_eye_would_miss_is_an_escape(code):
    escape = json.dumps(chr(code))[1:-1]
    assert pieces(f"a{chr(code)}b") == [("plain", "a"), (ESCAPE, escape), ("plain", "b")]
    assert pieces(escape) == [("plain", escape.replace("\\", "\\\\"))]


def test_padding_and_piled_marks_are_escapes_and_ordinary_writing_is_not():
    escapes = lambda text: [shown for kind, shown in pieces(text) if kind == ESCAPE]  # noqa: E731
    assert escapes(" a  b c ") == ["\\u0020", "\\u0020\\u0020", "\\u0020"]
    assert escapes("e\u0301\u0301\u0301 1\u0338") == ["\\u0301", "\\u0338"]
    assert escapes("café हिंदी 日本語") == []
