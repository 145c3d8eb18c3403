"""An agent's error is no outcome, so it must not set off the alert on unsigned outcomes."""

import json

import aiohttp
import pytest
from aiohttp import web
from support import calls

from a2a_receipts.base import telemetry

ERROR = {"code": -32603, "message": "it broke"}
UNNAMED = b"data: %b\n\n" % json.dumps({"jsonrpc": "2.0", "id": 1, "error": ERROR}).encode()
WORKING = calls.event(task=calls.task(state="WORKING"))
FAILED = calls.event(statusUpdate={"taskId": "t-1", "status": {"state": "TASK_STATE_FAILED"}})
ERRORS = {
    "unnamed": UNNAMED,
    "named": b"event: error\n" + UNNAMED,
    "bare": b"event: error\ndata: %b\n\n" % json.dumps(ERROR).encode(),
    "text": b"event: error\ndata: it broke\n\n",
    "text with a brace": b"event: error\ndata: KeyError in {'city': 1}\n\n",
    "not UTF-8": b"event: error\ndata: {caf\xe9}\n\n",
    "twice": UNNAMED * 2,
}


async def counted(in_front_of, stream):
    """Gives how many outcomes were counted as unsigned, and what the caller got."""

    async def agent(_):
        return web.Response(body=stream, content_type="text/event-stream")

    def total():
        return sum(count for (name, _), count in telemetry.counters.items() if name == "unsigned_outcomes")

    (url, _), before = await in_front_of(agent), total()
    async with aiohttp.request("POST", url, json=calls.send(method="SendStreamingMessage")) as response:
        body = await response.read()
    return total() - before, body


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("before", [b"", WORKING, WORKING + FAILED], ids=["first", "while working", "after the end"])
async def test_an_error_is_passed_on_and_not_counted(in_front_of, before, error):
    count, body = await counted(in_front_of, before + ERRORS[error])
    assert count == 0 and body.endswith(ERRORS[error])
    assert (b"signed-receipts/v1" in body) == (FAILED in before)


@pytest.mark.parametrize("error", ERRORS)
async def test_an_outcome_after_an_error_is_unsigned_and_counted(in_front_of, error):
    stream = WORKING + ERRORS[error] + FAILED
    assert await counted(in_front_of, stream) == (1, stream)
