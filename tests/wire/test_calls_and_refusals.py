import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import shared

from a2a_receipts.format.receipt import SLOT
from a2a_receipts.wire import refusals
from a2a_receipts.wire.calls import SEND, Call, read_route
from a2a_receipts.wire.dialects import DIALECTS
from a2a_receipts.wire.sniffing import ReceiptFinder, starts_like_json


@pytest.mark.parametrize(
    ("request_line", "version", "roots", "expected"),
    [
        ("POST /message:send", "", (), ("1.0-rest", "send", "", "")),
        ("POST /v1/message:stream", "", (), ("0.3-rest", "stream", "", "")),
        ("POST /v1/message:send", "1.0", (), ("1.0-rest", "send", "v1", "")),
        ("GET /a2a/acme/tasks/7", "1.0", ("/a2a",), ("1.0-rest", "get", "acme", "7")),
        ("POST /a2a/v1/tasks/a:b:cancel", "", ("/a2a",), ("0.3-rest", "cancel", "", "a:b")),
        ("GET /tasks/7:subscribe", "", (), ("1.0-rest", "subscribe", "", "7")),
        ("GET /tasks", "", (), ("1.0-rest", "list", "", "")),
        ("POST /message:send;/tasks/7", "", (), None),
        ("POST /tasks/7", "", (), None),
        ("GET /tasks/7/comments", "", (), None),
    ],
)
def test_a_route_gives_the_dialect_operation_tenant_and_task(request_line, version, roots, expected):
    call = read_route(*request_line.split(), "", version, roots)
    assert (call and (call.dialect.name, call.operation, call.tenant, call.task_id)) == expected


def refusal(dialect, kind):
    reply = refusals.error_reply(Call(DIALECTS[dialect], SEND, "", rpc_id="mine"), kind, "why", fact="x")
    return reply, json.loads(reply.body)


@pytest.mark.parametrize("dialect", ["1.0-jsonrpc", "1.0-rest", "0.3-rest"])
def test_a_missing_receipt_is_refused_as_the_sdk_refuses_a_missing_extension(dialect):
    def outline(status, error):
        info = (error.get("data") or error["details"])[0]
        return status, error["code"], error.get("status"), info["@type"], info["reason"], info["domain"]

    theirs = json.loads(shared(f"a2a/captures/{dialect}-error-extension-required.py1.4.json").read_text())["response"]
    reply, body = refusal(dialect, refusals.REQUIRED)
    assert outline(reply.status, body["error"]) == outline(theirs["status"], json.loads(theirs["body"])["error"])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_only_an_unverifiable_key_invites_a_retry(dialect):
    (refused, body), (later, _) = refusal(dialect, refusals.REFUSED), refusal(dialect, refusals.UNVERIFIABLE)
    assert "Retry-After" in later.headers and "Retry-After" not in refused.headers
    if "rpc" in dialect:
        assert (refused.status, later.status, body["id"], body["error"]["code"]) == (200, 200, "mine", -32602)
    else:
        assert (refused.status, later.status, body["error"]["status"]) == (400, 503, "INVALID_ARGUMENT")
        assert body.get("message") == ("why" if dialect == "0.3-rest" else None)


ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "utf-32-le"])


@given(st.sets(st.integers(0, len(SLOT))), ENCODINGS, st.integers(1, 40))
def test_the_slots_name_is_found_in_any_spelling_and_pieces(escaped, encoding, size):
    name = "".join(f"\\u{ord(char):04X}" if index in escaped else char for index, char in enumerate(SLOT))
    for text, expected in ((f'{{"{name}":1}}', True), (f'{{"{name}0":1}}', False)):
        body, finder = text.encode(encoding), ReceiptFinder()
        assert any(finder.found_in(body[at : at + size]) for at in range(0, len(body), size)) == expected


@given(st.text(" \r\n\t", max_size=5), ENCODINGS, st.sampled_from([[], ["latin-1"], ["zlib"], ["\0"], ["binary"]]))
def test_no_beginning_of_json_is_taken_for_other_traffic(space, encoding, charsets):
    body = (space + '{"a": 1}').encode(encoding)
    assert False not in [starts_like_json(body[:end], charsets) for end in range(len(body))]
    assert starts_like_json(body, charsets)
