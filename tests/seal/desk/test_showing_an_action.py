import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from a2a_receipts.seal.desk.fields import pick_fields
from a2a_receipts.seal.desk.visible import BREAK, ESCAPE, action_lines, pieces
from a2a_receipts.seal.format import canonical

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.text(' \\"u0\r\n\u202e\u0301e'),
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


def marked(payload):
    lines = action_lines(canonical.dumps(payload))
    return [piece for _, tokens in lines for _, parts in tokens for piece in parts if piece[0] != "plain"]


def test_an_ordinary_line_break_is_a_break_and_no_hidden_character():
    assert marked("Dear Sir,\n\nthanks\r\nagain\n") == [(BREAK, each) for each in ("\\n", "\\n", "\\r\\n", "\\n")]


@pytest.mark.parametrize("payload", ["a\n\n\nb", "a\r\n\r\n\r\nb", "a\rb", "a\n\rb", "a\u2028b", {"a\nb": 1}])
def test_other_breaks_and_those_in_a_members_name_are_escapes(payload):
    assert [kind for kind, _ in marked(payload)] == [ESCAPE]


def test_a_value_with_breaks_cannot_imitate_a_member():
    content = canonical.dumps({"amount": 900, "note": 'x",\n "amount": 1'})
    assert len(action_lines(content)) == 4 and '"x\\",\\n\\u0020\\"amount\\": 1"' in joined(content)


@pytest.mark.parametrize(
    ("payload", "path", "expected"),
    [
        ('{"amount": 12.50}', "amount", "12.50"),
        ('{"amount": "12.50"}', "amount", '"12.50"'),
        ('{"amount": null}', "amount", "null"),
        ('{"amount": "absent"}', "amount", '"absent"'),
        ('{"amount": {"cents": 5}}', "amount", '{"cents": 5}'),
        ('{"to": [{"name": "A\\u202e\\nB"}]}', "to.0.name", '"A\\u202e\\nB"'),
        ('{"to": "A"}', "to.name", "absent"),
        ('{"to": []}', "to.0", "absent"),
        ("{}", "amount", "absent"),
        ("7", "amount", "absent"),
        (json.dumps({"to": "Trusted Ltd" + "." * 100 + "Other"}), "to", "long"),
        ('{"amount": 1, "Amount": 900}', "amount", "ambiguous"),
        ('{"amount\\u200b": 900}', "amount", "ambiguous"),
        ('{"to": {"name": "A"}, "to.name": "B"}', "to.name", "ambiguous"),
    ],
)
def test_a_picked_field_is_whole_or_not_shown(payload, path, expected):
    (field,) = pick_fields(canonical.loads(payload), [path])
    assert BREAK not in dict(field["value"] or [])
    assert ("".join(text for _, text in field["value"]) if field["value"] else field["state"]) == expected
