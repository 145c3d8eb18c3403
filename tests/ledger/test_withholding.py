"""With withhold_unsigned, a caller holds no outcome that the ledger lacks."""

import asyncio
import json

import httpx
import pytest
from a2a import types as t
from a2a.client import ClientConfig, ClientFactory
from support.callers import signing_agent, speller_app
from support.outages import locked
from support.scripted_agent import DIALECTS, Answer, encode
from support.shells import SHELLS, message, receipt_of

from a2a_receipts import Interceptor, Limits, ReceiptsError
from a2a_receipts.adapters.httpx_push import SigningTransport
from a2a_receipts.push import PushSigner

STRICT = {"withhold_unsigned": True, "limits": Limits(ledger_stall_seconds=0.2, settle_seconds=0.1, body_bytes=9000)}

pytestmark = pytest.mark.parametrize("ledger_location", ["sqlite"], indirect=True)
each_shell = pytest.mark.parametrize("shell", SHELLS)


@each_shell
async def test_an_outage_gives_a_retryable_error_and_the_task_can_be_had_after_it(
    replica, agent, shell, ledger_location, verifier
):
    caller = await replica(shell, **STRICT)
    with locked(ledger_location, None):
        for caller.dialect in DIALECTS:
            for operation in ("send", "stream"):
                async with caller.request(operation, message=message()) as response:
                    text = await response.text()
                is_whole = operation == "send"
                assert response.status == (503 if is_whole and "rest" in caller.dialect else 200)
                assert "completed" not in text.lower() and not (is_whole and "hel" in text.replace("withheld", ""))
                error = json.loads(text if is_whole else text.rpartition("data: ")[2])["error"]
                assert '"retryable": "true"' in json.dumps(error) and list(agent.tasks)[-1] in error["message"]
        caller.dialect = DIALECTS[0]
        assert (await caller.call("get", id=next(iter(agent.tasks))))["error"]["code"] == -31091
        assert (await caller.call("list", includeArtifacts=True))["error"]["code"] == -31091
    for task_id in agent.tasks:
        async with asyncio.timeout(20):
            while "error" in (task := await caller.call("get", id=task_id)):
                await asyncio.sleep(0.05)
        assert await verifier.verify_task(task)


async def pieces(*each):
    for piece in each:
        yield piece


TASK = {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [{"parts": [{"text": "SECRET"}]}]}
WHOLE = encode("task", TASK, DIALECTS[0])
UNREADABLE = {
    "too large": lambda: Answer(WHOLE + b" " * 9000),
    "too large, in pieces": lambda: Answer(pieces(WHOLE, b" " * 9000, b" ")),
    "two meanings": lambda: Answer(WHOLE.replace(b'"id": "t"', b'"id": "t", "id": "u"')),
    "unknown coding": lambda: Answer(WHOLE, headers={"Content-Encoding": "snappy"}),
    "stream in an unknown coding": lambda: Answer(pieces(WHOLE), "text/event-stream", 200, {"Content-Encoding": "x"}),
    "broken event": lambda: Answer(pieces(b"data: {\n\n", b"data: %b\n\n" % WHOLE), "text/event-stream"),
    "broken event, at once": lambda: Answer(b"data: {\n\ndata: %b\n\n" % WHOLE, "text/event-stream"),
}


@each_shell
async def test_a_reply_that_cannot_be_read_is_withheld(replica, agent, shell):
    caller = await replica(shell, **STRICT)
    for name, answer in UNREADABLE.items():
        agent.override = lambda _, answer=answer: asyncio.sleep(0, answer())
        async with caller.request("send", message=message()) as response:
            text = await response.text()
        assert "SECRET" not in text and text.count("WITHHELD") == 1, name


@each_shell
async def test_a_request_whose_outcome_could_not_be_signed_does_not_reach_the_agent(replica, agent, shell, session):
    caller = await replica(shell, **STRICT)
    twice = b'{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "method": "SendMessage", "params": {}}'
    outdated = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tasks/send", "params": {"message": message()}})
    for body in (twice, outdated):
        async with session.post(f"{caller.url}/rpc", data=body) as response:
            assert "error" in await response.json()
    assert agent.seen == []


@each_shell
async def test_everything_else_passes(replica, agent, shell, session):
    caller = await replica(shell, **STRICT)
    assert receipt_of(await caller.call("send", message=message()))
    assert receipt_of(await caller.call("stream", message=message()))
    assert (await caller.call("get", id="unknown"))["error"]["message"] == "the agent refuses"
    agent.override = lambda _: asyncio.sleep(0, Answer(b'[{"chore": "dishes"}]'))
    async with session.get(f"{caller.url}/tasks/7") as response:
        assert await response.json() == [{"chore": "dishes"}]


@pytest.mark.parametrize("streaming", [False, True])
async def test_the_official_client_is_told_which_task_to_ask_for(identity, ledger_location, streaming):
    asked = t.SendMessageRequest(message=t.Message(message_id="m", role=t.Role.ROLE_USER, parts=[t.Part(text="hi")]))
    with signing_agent(speller_app, identity, ledger=ledger_location, **STRICT) as url, locked(ledger_location, None):
        async with httpx.AsyncClient() as http:
            client = await ClientFactory(ClientConfig(streaming=streaming, httpx_client=http)).create_from_url(url)
            with pytest.raises(Exception, match=r"withheld.*Get the task \S+ again"):
                _ = [each async for each in client.send_message(asked)]


async def test_a_push_is_not_sent(identity, ledger_location):
    signer, sent = PushSigner(Interceptor(identity, ledger=ledger_location, **STRICT)), []
    transport = SigningTransport(signer, transport=httpx.MockTransport(sent.append))
    with locked(ledger_location, None):
        with pytest.raises(ReceiptsError, match="withheld"):
            await signer.sign(json.dumps({"task": TASK}).encode())
        with pytest.raises(httpx.TransportError, match="withheld"):
            await httpx.AsyncClient(transport=transport).post("http://127.0.0.1/", json={"task": TASK})
    assert sent == []


@each_shell
async def test_a_task_that_cannot_be_read_is_withheld_from_http_json_readers_too(replica, agent, shell, session):
    caller = await replica(shell, **STRICT)
    for name in ("too large", "too large, in pieces", "two meanings", "unknown coding"):
        agent.override = lambda _, name=name: asyncio.sleep(0, UNREADABLE[name]())
        for route in ("/tasks/t", "/v1/tasks/t", "/tasks?includeArtifacts=true"):
            async with session.get(caller.url + route) as response:
                text = await response.text()
            assert response.status == 503 and "SECRET" not in text and "WITHHELD" in text, (name, route)
