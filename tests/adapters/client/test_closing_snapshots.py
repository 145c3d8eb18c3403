"""Two shapes that the A2A specification allows, and no official SDK sends."""

import json

import pytest
from aiohttp import web
from support import serve
from support.intermediary import SLOT, intermediary

from a2a_receipts import Interceptor
from a2a_receipts.adapters.aiohttp import receipts_middleware

DONE = {"state": "TASK_STATE_COMPLETED"}
ARTIFACT = {"artifactId": "a", "parts": [{"text": "hello"}]}
EVENTS = [
    {"task": {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}}},
    {"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": ARTIFACT}},
    {"statusUpdate": {"taskId": "t", "contextId": "c", "status": DONE}},
    {"task": {"id": "t", "contextId": "c", "status": DONE, "artifacts": [ARTIFACT]}},
]


@pytest.fixture
async def between(signer):
    async def answer(request):
        if request.method == "GET":
            return web.json_response([{"id": "t", "status": DONE, "metadata": {SLOT: "the agent's own"}}])
        return web.Response(
            text="".join(f"data: {json.dumps(e)}\n\n" for e in EVENTS), content_type="text/event-stream"
        )

    app = web.Application(middlewares=[receipts_middleware(Interceptor(signer))])
    app.add_routes([web.post("/message:stream", answer), web.get("/v1/tasks", answer)])
    async with serve(app) as url, intermediary(url) as running:
        yield running


async def test_even_an_unchanged_closing_task_is_refused(connect, refused):
    caller = connect("1.0-rest")
    await refused(caller, caller.send("hi", "stream"), "MALFORMED")


async def test_a_bare_list_passes_without_a_receipt_in_our_slot(connect):
    caller = connect("0.3-rest")
    (task,) = json.loads(await caller.fetch("GET", "/v1/tasks"))
    assert task["metadata"] == {SLOT + "/prior": "the agent's own"} and caller.verdicts == []
