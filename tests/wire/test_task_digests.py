import base64
import hashlib
import json

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st
from support import shared

from a2a_receipts.base.errors import Malformed
from a2a_receipts.format import jsontext
from a2a_receipts.wire.asked import request_digest
from a2a_receipts.wire.calls import read_call, read_route
from a2a_receipts.wire.dialects import DIALECTS, REST_03, REST_1, RPC_03
from a2a_receipts.wire.digests import TaskView
from a2a_receipts.wire.events import read_event
from a2a_receipts.wire.saved import read_saved
from a2a_receipts.wire.sse import Framer

COMPLETED = {"state": "TASK_STATE_COMPLETED"}


def task(*parts, **more):
    artifacts = [{"artifactId": "a", "parts": list(parts)}]
    return {"task": {"id": "t", "contextId": "c", "status": COMPLETED, "artifacts": artifacts, **more}}


def chunk(*parts, append=False, name="a", **more):
    artifact = {"artifactId": name, "parts": list(parts)}
    return {"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": artifact, "append": append, **more}}


OPENING = task(status={"state": "TASK_STATE_WORKING"}, artifacts=[])
END = {"statusUpdate": {"taskId": "t", "contextId": "c", "status": COMPLETED}}
A, B = {"text": "a"}, {"text": "b"}


def view_of(*events, dialect=REST_1):
    view = TaskView(3)
    for event in events:
        view.apply(read_event(jsontext.loads(event if isinstance(event, str) else json.dumps(event)), dialect))
    return view


def legacy(part, dialect):
    whole = task(part)
    if dialect is RPC_03:
        whole = {"result": whole["task"] | {"kind": "task", "status": {"state": "completed"}}}
    return view_of(whole, dialect=dialect)


def replay(name):
    capture = json.loads(shared(f"a2a/captures/{name}").read_text())
    request, body = capture["request"], capture["response"]["body"].encode()
    route = read_route(request["method"], request["path"], "", request["headers"].get("a2a-version", ""))
    call = read_call(route, request["path"], json.loads(request.get("body") or "null"))
    texts = [frame.data for frame in Framer(2**20).feed(body) if frame.data] if call.streams else [body]
    return call, [event for text in texts for event in call.read_reply(jsontext.loads(text))]


def test_every_capture_has_its_expected_digests():
    expected, found = json.loads(shared("a2a/digests.json").read_text()), {}
    for name in expected:
        (call, events), view = replay(name), TaskView(100)
        assert name.startswith(call.dialect.name)
        for event in events:
            view.apply(event)
        if not view.whole:
            assert view.outcome.digest != expected[name]["a2a.outcome"]
            view.complete(replay(name.replace("stream", "get"))[1][0])
        found[name] = {"a2a.outcome": view.outcome.digest}
        if call.operation == "send":
            found[name]["a2a.request"] = request_digest(call.message, call.dialect)
    assert found == expected


@given(st.lists(st.tuples(st.sampled_from("abc"), st.booleans(), st.lists(st.text(max_size=3), max_size=3))), st.data())
def test_a_task_has_one_digest_however_it_is_read(steps, data):
    def sha256(value):
        return hashlib.sha256(rfc8785.dumps(value)).hexdigest()

    artifacts, events = {}, []
    for name, append, texts in steps:
        parts, append = [{"text": text} for text in texts], append and name in artifacts
        artifacts[name] = (artifacts[name] if append else []) + parts
        events.append(chunk(*parts, append=append, name=name))
    whole = task(artifacts=[{"artifactId": name, "parts": parts} for name, parts in artifacts.items()])
    late = view_of(*events[data.draw(st.integers(0, len(events))) :], END)
    late.complete(read_event(whole, REST_1))
    listed = [{"artifactId": name, "sha256": sha256(parts)} for name, parts in artifacts.items()]
    expected = sha256({"artifacts": listed, "contextId": "c", "state": "completed", "statusParts": []})
    assert {view.outcome.digest for view in (view_of(whole), view_of(OPENING, *events, END), late)} == {expected}


FILE = {"raw": "+/8=", "mediaType": "a/b", "filename": "f"}


@pytest.mark.parametrize(
    ("part", "dialect", "same"),
    [
        ({"raw": "-_8", "media_type": "a/b", "filename": "f", "text": None}, REST_1, FILE),
        ({"kind": "file", "file": {"bytes": "+/8=", "mimeType": "a/b", "name": "f"}}, RPC_03, FILE),
        ({"file": {"file_with_bytes": "+/8=", "mime_type": "a/b", "name": "f"}}, REST_03, FILE),
        ({"file": {"fileWithUri": "u", "mimeType": ""}}, REST_03, {"url": "u"}),
        ({"data": {"data": {"n": 1.0}}}, REST_03, {"data": {"n": 1}}),
        ({"data": {"value": [1]}, "metadata": {"data_part_compat": True}}, RPC_03, {"data": [1]}),
        ({"data": 2**53 + 1}, REST_1, {"data": float(2**53)}),
        ({"text": "a", "mediaType": "text/plain", "metadata": {"k": 1}}, REST_1, A),
    ],
)
def test_other_spellings_of_a_part_share_its_digest(part, dialect, same):
    assert legacy(part, dialect).outcome == view_of(task(same)).outcome


@given(st.binary(max_size=20))
def test_every_base64_spelling_of_a_file_shares_its_digest(data):
    standard, safe = base64.b64encode(data).decode(), base64.urlsafe_b64encode(data).decode()
    assert len({view_of(task({"raw": each})).outcome for each in (standard, safe, standard.rstrip("="))}) == 1


def test_snake_case_and_numeric_states_are_read():
    ids = {"task_id": "t", "context_id": "c"}
    update = {"artifact_update": ids | {"artifact": {"artifact_id": "a", "parts": [A]}}}
    assert (
        view_of(OPENING, update, {"status_update": ids | {"status": {"state": 3}}}).outcome == view_of(task(A)).outcome
    )


def test_only_signed_content_marks_a_saved_task_as_the_older_rest_dialect():
    nested, said = {"data": {"data": {}}}, COMPLETED | {"message": {"content": [A]}}
    for saved in (task(nested, content=[A]), task(nested, history=[{"content": [A]}]), {"result": task(status=said)}):
        assert read_saved(saved).dialect is REST_1
    assert read_saved(task(nested, status=said)).dialect is REST_03


def test_numeric_states_are_the_sdks():
    from a2a.compat.v0_3 import a2a_v0_3_pb2
    from a2a.types import TaskState

    for dialect, states in ((REST_1, TaskState), (REST_03, a2a_v0_3_pb2.TaskState)):
        assert all(dialect.states[name] == dialect.states[number] for name, number in states.items())


def test_whatever_is_bound_changes_the_digest():
    said = COMPLETED | {"message": {"parts": [A]}}
    tasks = [task(A), task(B), task(A, B), task(B, A), task({"text": "ab"}), task({"data": "a"}), task({"url": "a"})]
    tasks += [task(A, contextId="d"), task(A, status=said), task(A, status={"state": "TASK_STATE_FAILED"})]
    tasks += [task(FILE), task(FILE | {"filename": "g"}), task(FILE | {"mediaType": "c/d"})]
    assert len({view_of(each).outcome.digest for each in tasks}) == len(tasks)


AMBIGUOUS = {
    "duplicate members": [json.dumps(task(A)).replace('"text": "a"', '"text": "a", "text": "b"')],
    "both spellings of a field": [task(A, context_id="c")],
    "both spellings of a label": [task(FILE | {"media_type": "a/b"})],
    "both spellings of an event": [END | {"status_update": None}],
    "a part's member in another case": [task(A | {"Text": "b"})],
    "a task's member in another case": [task(A, Artifacts=[])],
    "a state in another case": [task(A, status=COMPLETED | {"STATE": 4})],
    "an artifact's member in another case": [task(artifacts=[{"artifactId": "a", "Parts": [B]}])],
    "an event in another case": [task(A) | {"Task": {}}],
    "two contents": [task(A | {"url": "u"})],
    "null data beside text": [task(A | {"data": None})],
    "no content": [task({})],
    "a contradicting kind": [task(A | {"kind": "data"})],
    "another dialect's file": [task({"file": {"uri": "u"}})],
    "no known state": [task(status={"state": "done"})],
    "another dialect's message": [task(status=COMPLETED | {"message": {"content": [A]}})],
    "a state that is true": [task(status={"state": True})],
    "bad base64": [task({"raw": "a b!"})],
    "an unknown event": [OPENING, {"surprise": {}}],
    "two events in one": [OPENING, chunk(A) | END],
    "a status with an artifact": [{"statusUpdate": END["statusUpdate"] | {"artifact": {}}}],
    "a result beside an error": [task(A) | {"error": {}}],
    "another task's id": [OPENING, chunk(A, taskId="u")],
    "another context": [OPENING, chunk(A, contextId="d")],
    "no id": [task(id="")],
    "an event after the end": [OPENING, END, chunk(A)],
    "an event after an error": [OPENING, {"error": {"code": 500}}, END],
    "append as text": [OPENING, chunk(A, append="true")],
    "two artifacts of one id": [task(artifacts=[{"artifactId": "a"}] * 2)],
    "a snapshot that differs from the chunks": [OPENING, chunk(A), task(B)],
    "too many artifacts": [OPENING, *[chunk(A, name=name) for name in "abcd"]],
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_what_two_readers_could_take_differently_has_no_digest(name):
    *before, _ = AMBIGUOUS[name]
    view_of(*before)
    with pytest.raises(Malformed):
        view_of(*AMBIGUOUS[name])


@pytest.mark.parametrize(
    ("part", "dialect"),
    [
        ({"file": {"bytes": "-_8="}}, "0.3-jsonrpc"),
        ({"file": {"bytes": "", "uri": "u"}}, "0.3-jsonrpc"),
        ({"data": {"value": 1, "more": 2}, "metadata": {"data_part_compat": True}}, "0.3-jsonrpc"),
        ({"data": {"n": 1}}, "0.3-rest"),
        ({"raw": ""}, "0.3-rest"),
    ],
)
def test_an_ambiguous_part_of_the_older_dialects_has_no_digest(part, dialect):
    with pytest.raises(Malformed):
        legacy(part, DIALECTS[dialect])


@pytest.mark.parametrize(
    ("delivered", "fetched"),
    [
        (chunk(B), task(A, B)),
        (chunk(A), task(A, B)),
        (chunk(A, append=True), task(A, B)),
        (chunk(A, A, append=True), task(A)),
        (chunk(A, name="other"), task(A)),
        (chunk(A), task(A, id="u")),
        (chunk(A), task(A, status={"state": "TASK_STATE_FAILED"})),
        (chunk(A), task(A, status=COMPLETED | {"message": {"parts": [B]}})),
    ],
)
def test_a_fetched_task_must_agree_with_what_was_delivered(delivered, fetched):
    view = view_of(delivered, END)
    with pytest.raises(Malformed):
        view.complete(read_event(fetched, REST_1))
