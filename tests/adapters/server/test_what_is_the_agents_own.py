"""Which replies are the agent's outcomes, and which messages it took."""

import asyncio
import io
import json

import pytest
from support.calls import task
from support.scripted_agent import SLOT, Answer
from support.shells import evidence, message, receipt_of
from yarl import URL

from a2a_receipts import Limits
from a2a_receipts.signing.identity import sign_receipt


def always(value):
    return lambda body: asyncio.sleep(0, Answer(json.dumps(value).encode()))


@pytest.mark.parametrize(
    "path",
    [
        "/a2a/../uploads/tasks/t-1",
        "/a2a/%2e%2e/uploads/tasks/t-1",
        "/a2a/../uploads/..;/a2a/tasks/t-1",
        "/uploads/evil.json;/../../a2a/tasks/t-1",
        "/uploads/evil.json/%2e%2e%5c..%5ca2a/tasks/t-1",
    ],
)
async def test_a_path_that_may_lead_out_of_the_agents_own_is_not_signed(start, agent, session, path):
    caller, agent.override = await start(paths=["/a2a"]), always(task())
    for target, signed in ((path, False), ("/a2a/tasks/t-1", True)):
        async with session.get(URL(caller.url + target, encoded=True)) as response:
            assert bool(receipt_of(await response.json())) == signed


@pytest.mark.parametrize(("method", "verb"), [("GET", ""), ("POST", ":cancel"), ("POST", "%3Acancel")])
async def test_a_task_id_may_hold_a_slash(start, agent, session, method, verb):
    caller, agent.override = await start(), always(task(task_id="jobs/50%/é"))
    url = URL(f"{caller.url}/tasks/jobs%2F50%25%2f%C3%A9{verb}", encoded=True)
    async with session.request(method, url) as response:
        assert receipt_of(await response.json())["task_id"] == "jobs/50%/é"


async def test_a_repeated_message_that_the_agent_refuses_adds_no_claims(start, agent, peer):
    held, release, sent = asyncio.Event(), asyncio.Event(), message()

    async def refuse_late(body):
        if SLOT.encode() in body:
            held.set()
            await release.wait()
            return Answer(b'{"error": {"code": 400}}', status=400)

    async def pause(turn):
        turn.status("INPUT_REQUIRED")

    caller, agent.script, agent.override = await start(), pause, refuse_late
    task_id = (await caller.call("send", message=sent))["id"]
    forwarded = {SLOT: await sign_receipt(peer, "https://peer.example/card", "t", [])}
    repeat = asyncio.create_task(caller.call("send", message=sent, metadata=forwarded))
    await asyncio.wait_for(held.wait(), 5)
    ended = await caller.call("cancel", id=task_id)
    release.set()
    assert "error" in await repeat
    assert (len(evidence(ended, "a2a.request")), evidence(ended, "a2a.upstream")) == (1, [])


@pytest.mark.parametrize("shell", ["proxy"])
@pytest.mark.parametrize("size", [2_000, 2_000_000])
async def test_large_json_is_cut_off_where_a_receipt_turns_up_in_it(start, agent, session, size):
    caller = await start(limits=Limits(body_bytes=1000))
    body = json.dumps({"pad": "x" * (size + 5000), "metadata": {SLOT: {}}}).encode()
    async with session.post(f"{caller.url}/upload", data=io.BytesIO(body)) as response:
        assert response.status == 413
    assert not any(SLOT.encode() in seen[3] for seen in agent.seen)
