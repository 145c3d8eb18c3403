"""What the A2A specification and the HTML standard allow, and no official SDK sends."""

import json

import pytest
from aiohttp import web
from support import serve
from support.intermediary import SLOT, intermediary

from a2a_receipts import Interceptor
from a2a_receipts.adapters.aiohttp import receipts_middleware

DONE = {"state": "TASK_STATE_COMPLETED"}
ARTIFACT = {"artifactId": "a", "parts": [{"text": "hello"}]}
OPENING, CHUNK, END, CLOSING = (
    f"data: {json.dumps(event)}\n\n"
    for event in (
        {"task": {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}}},
        {"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": ARTIFACT}},
        {"statusUpdate": {"taskId": "t", "contextId": "c", "status": DONE}},
        {"task": {"id": "t", "contextId": "c", "status": DONE, "artifacts": [ARTIFACT]}},
    )
)
HONEST = {
    "a byte order mark": ["\ufeff", OPENING, CHUNK, END],
    "a byte order mark before the only event": ["\ufeff", CLOSING],
    "unknown fields": [OPENING, "x-trace: 7\n", CHUNK, "retry: 5\nflag\n", END],
    "keep-alives with text": [OPENING, "event: ping\ndata: alive\n\n", CHUNK, END, "event: ping\ndata: 1\n\n"],
    "keep-alives with JSON": ['event: heartbeat\n: now\ndata: {"at": 17}\n\n', OPENING, CHUNK, END],
    "named events": ["event: Task\n", OPENING, "event: Chunk\n", CHUNK, "event: error\nevent: message\n", END],
    "a closing task": [OPENING, CHUNK, END, CLOSING],
}


@pytest.fixture
def stream():
    return list(HONEST["a closing task"])


@pytest.fixture
async def between(signer, stream):
    async def answer(request):
        if request.method == "GET":
            return web.json_response([{"id": "t", "status": DONE, "metadata": {SLOT: "the agent's own"}}])
        task_id = (await request.json())["message"]["messageId"]
        return web.Response(text="".join(stream).replace('"t"', f'"{task_id}"'), content_type="text/event-stream")

    app = web.Application(middlewares=[receipts_middleware(Interceptor(signer))])
    app.add_routes([web.post("/message:stream", answer), web.get("/v1/tasks", answer)])
    async with serve(app) as url, intermediary(url) as running:
        yield running


@pytest.mark.parametrize("name", HONEST)
async def test_an_honest_stream_is_signed_and_accepted(connect, stream, name):
    stream[:], caller = HONEST[name], connect("1.0-rest")
    received = await caller.fetch(**caller.request("stream", caller.message("hi")))
    assert [each.accepted for each in caller.verdicts] == [True]
    assert received.count(b"\n") == "".join(stream).count("\n")


async def test_a_closing_task_carries_the_same_receipt_and_needs_none(connect, between):
    caller = connect("1.0-rest")
    *_, end, closing = await caller.send("hi", "stream")
    assert end["metadata"] == closing["metadata"]
    between.tamper(lambda reply: reply.last.pop("metadata"))
    await caller.send("hi", "stream")
    assert [each.accepted for each in caller.verdicts] == [True, True]


async def test_a_closing_task_cannot_say_anything_else(connect, between, refused):
    caller = connect("1.0-rest")
    for edit, code in [
        (lambda reply: reply.last["artifacts"][0]["parts"][0].update(text="forged"), "OUTCOME_MISMATCH"),
        (lambda reply: reply.last.pop("artifacts"), "OUTCOME_MISMATCH"),
        (lambda reply: reply.last["status"].update(state="TASK_STATE_FAILED"), "OUTCOME_MISMATCH"),
        (lambda reply: reply.last["metadata"][SLOT].update(issuer="did:web:other.example"), "CONTENT_ID_MISMATCH"),
        (lambda reply: reply.drop(*reply.chunks), "OUTCOME_MISMATCH"),
        (lambda reply: reply.last["status"].update(state="TASK_STATE_WORKING"), "MALFORMED"),
        (lambda reply: reply.events.append(reply.events[-1]), "MALFORMED"),
    ]:
        between.tamper(edit)
        await refused(caller, caller.send("hi", "stream"), code)


async def test_a_bare_list_passes_without_a_receipt_in_our_slot(connect):
    caller = connect("0.3-rest")
    (task,) = json.loads(await caller.fetch("GET", "/v1/tasks"))
    assert task["metadata"] == {SLOT + "/prior": "the agent's own"} and caller.verdicts == []
