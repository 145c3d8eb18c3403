"""The official SDK's client on our httpx transport, and both of our clients against the scripted SDK agent."""

import runpy
import uuid
from contextlib import asynccontextmanager, nullcontext

import httpx
import pytest
from a2a import types as t
from a2a.client import ClientConfig, ClientFactory
from support import shared
from support.callers import TRUSTS_NOBODY, signing_agent

from a2a_receipts import ReceiptRefused
from a2a_receipts.adapters.httpx import ReceiptsTransport

ENDING_BEHAVIOURS = ["chunks", "parts", "replace", "edge", "stamp", "fail", "reject", "slow 0.01", "echo this"]


@pytest.fixture(scope="module")
def echo(signer):
    with signing_agent(runpy.run_path(str(shared("a2a/echo_agent.py")))["build_app"], signer) as url:
        yield url


@asynccontextmanager
async def official(url, dialect, operation, **options):
    version, binding = dialect.split("-")
    card = t.AgentCard(name="Agent", capabilities=t.AgentCapabilities(streaming=True))
    url, binding = (url + "/rpc", "JSONRPC") if binding == "jsonrpc" else (url, "HTTP+JSON")
    card.supported_interfaces.add(url=url, protocol_binding=binding, protocol_version=version)
    transport = ReceiptsTransport(transport=httpx.AsyncHTTPTransport(verify=TRUSTS_NOBODY), **options)
    async with httpx.AsyncClient(transport=transport, timeout=30) as http:
        config = ClientConfig(streaming=operation == "stream", httpx_client=http, supported_protocol_bindings=[binding])
        yield ClientFactory(config).create(card)


async def say(client, text, **members):
    message = t.Message(message_id=str(uuid.uuid4()), role=t.Role.ROLE_USER, parts=[t.Part(text=text)], **members)
    return [event async for event in client.send_message(t.SendMessageRequest(message=message))]


async def test_the_official_client_accepts_each_behaviour(echo, trust, dialect, operation):
    verdicts = []
    async with official(echo, dialect, operation, on_verdict=verdicts.append, allow_messages=True, **trust) as client:
        for text in ENDING_BEHAVIOURS:
            task_id = (await say(client, text))[0].task.id
            await client.get_task(t.GetTaskRequest(id=task_id))
            assert [each.receipt["task_id"] for each in verdicts if each] == [task_id] * 2, text
            verdicts.clear()
        assert (await say(client, "reply"))[0].HasField("message")
        assert verdicts.pop().kind == "message"
        paused = (await say(client, "ask"))[0].task
        assert verdicts == []
        await say(client, "go on", task_id=paused.id, context_id=paused.context_id)
        assert [each.accepted for each in verdicts] == [True]


async def test_both_clients_accept_each_behaviour(connect, echo, dialect, operation):
    caller = connect(dialect, url=echo)
    for text in ENDING_BEHAVIOURS:
        await caller.send(text, operation)
    await caller.send("go on", operation, taskId=await caller.begin("ask", operation))
    assert [each.accepted for each in caller.verdicts] == [True] * (len(ENDING_BEHAVIOURS) + 1)


@pytest.mark.parametrize("text", ["crash", "orphan"])
async def test_an_agent_that_breaks_gives_its_own_error(connect, echo, operation, text):
    caller = connect(url=echo)
    showed_content = (text, operation) == ("crash", "stream")
    with pytest.raises(ReceiptRefused, match="ended with an error") if showed_content else nullcontext():
        await caller.send(text, operation)
    assert (b'"error"' in caller.received, len(caller.verdicts)) == (True, showed_content)


async def test_a_refusal_reaches_the_official_clients_caller(between, trust, dialect, operation):
    async with official(between.url, dialect, operation, **trust) as client:
        task_id = (await say(client, "a-b"))[0].task.id
        between.tamper(lambda reply: reply.parts[0].update(text="forged"))
        with pytest.raises(ReceiptRefused, match="OUTCOME_MISMATCH"):
            await say(client, "a-b")
        between.tamper(lambda reply: reply.parts[0].update(text="forged"))
        with pytest.raises(ReceiptRefused, match="OUTCOME_MISMATCH"):
            await client.get_task(t.GetTaskRequest(id=task_id))
