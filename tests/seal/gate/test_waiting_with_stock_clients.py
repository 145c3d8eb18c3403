"""The official clients wait for approval as a task, with the official server behind the gate."""

import asyncio
import json
import uuid

import httpx
import pytest
from a2a import types as t
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.server.tasks import TaskUpdater
from google.protobuf.json_format import MessageToDict, ParseDict
from support import DID, callers, listening_socket
from support.processes import node
from support.sealing import REFUND
from support.shells import serve_asgi
from support.waiting import claimed, parked_at, words_of

from a2a_receipts.adapters.httpx import ReceiptsTransport
from a2a_receipts.seal.gate.waiting import replies

pytest.importorskip("webauthn")


@pytest.fixture
async def office(scene, monkeypatch):
    from support.desks import Office

    async def execute(_, context, event_queue):
        scene.ran.append(MessageToDict(context.message)["parts"][0]["data"])
        submitted = t.TaskStatus(state=t.TaskState.TASK_STATE_SUBMITTED)
        first = t.Task(id=context.task_id, context_id=context.context_id, status=submitted, history=[context.message])
        await event_queue.enqueue_event(first)
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work(updater.new_agent_message([t.Part(text="refunding")]))
        await updater.add_artifact([t.Part(text="refunded")], name="result")
        await updater.complete(updater.new_agent_message([t.Part(text="done")]))

    monkeypatch.setattr(callers.Speller, "execute", execute)
    monkeypatch.setattr(replies, "SHORTEST_PAUSE", 0.05)
    listener, scene.ran = listening_socket(), []
    app = callers.speller_app(listener.getsockname()[1])
    scene.upstream = await scene.stack.enter_async_context(serve_asgi(app, listener))
    return await Office(scene, monkeypatch).open()


async def python_client(http, url, version, binding, streaming):
    card = await A2ACardResolver(http, url).get_agent_card()
    (interface,) = card.supported_interfaces
    interface.protocol_version, interface.protocol_binding = version, binding
    interface.url = url + "/rpc" * (binding == "JSONRPC")
    config = ClientConfig(streaming=streaming, httpx_client=http, supported_protocol_bindings=[binding])
    return ClientFactory(config).create(card)


def body_of(event):
    return MessageToDict(getattr(event, event.WhichOneof("payload")))


@pytest.mark.parametrize("checks", [None, {"strict": True}], ids=["stock", "checking"])
@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_the_python_client_polls_streams_subscribes_and_cancels(office, verifier, version, binding, checks):
    person, verdicts, url = await office.person(), [], office.scene.url
    transport = checks is not None and ReceiptsTransport(verifier, issuer=DID, on_verdict=verdicts.append, **checks)

    def request():
        message = {"messageId": "not a UUID " + str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"data": REFUND}]}
        return ParseDict({"message": message | {"metadata": {"human-seal/wait": True}}}, t.SendMessageRequest())

    async def begin():
        (event,) = [each async for each in blocking.send_message(request())]
        return body_of(event)

    async def approved_in(events):
        first = body_of(await anext(events))
        assert first["status"]["state"] == "TASK_STATE_AUTH_REQUIRED"
        await person.decide(parked_at(words_of(first)))
        rest = [body_of(each) async for each in events]
        assert {each["taskId"] for each in rest} == {first["id"]}
        assert [each["artifact"]["parts"] for each in rest if "artifact" in each] == [[{"text": "refunded"}]]
        return rest[-1]

    async with httpx.AsyncClient(transport=transport or None, headers={"Authorization": "Bearer mine"}) as http:
        blocking, streaming = [await python_client(http, url, version, binding, each) for each in (False, True)]
        cancelled = await blocking.cancel_task(t.CancelTaskRequest(id=(await begin())["id"]))
        assert cancelled.status.state == t.TaskState.TASK_STATE_CANCELED

        polled = await begin()
        await person.decide(parked_at(polled["status"]["message"]["parts"][1]["data"]["approval_url"]))
        while polled["status"]["state"] in ("TASK_STATE_AUTH_REQUIRED", "TASK_STATE_WORKING"):
            polled = MessageToDict(await blocking.get_task(t.GetTaskRequest(id=polled["id"])))
        streamed = await approved_in(streaming.send_message(request()))
        subscribed = await approved_in(streaming.subscribe(t.SubscribeToTaskRequest(id=(await begin())["id"])))
        fetched = MessageToDict(await blocking.get_task(t.GetTaskRequest(id=streamed["taskId"])))

    for end in (polled, streamed, subscribed, fetched):
        assert (end["status"]["state"], words_of(end)) == ("TASK_STATE_COMPLETED", "done")
        assert claimed(end, "a2a.seal") == [office.scene.issuer.identity.did]
        assert claimed(end, "a2a.gate") == ["RELAYED"] and claimed(end, "a2a.request") == ["message"]
    assert office.scene.ran == [REFUND] * 3
    assert all(verdicts) and len(verdicts) >= (5 if transport else 0)


async def test_the_js_client_polls_streams_subscribes_and_cancels(office, verifier):
    person, ends = await office.person(), []
    client = await asyncio.create_subprocess_exec(*node("wait.mjs"), office.scene.url, stdout=asyncio.subprocess.PIPE)
    try:
        async with asyncio.timeout(60):
            async for line in client.stdout:
                if link := (said := json.loads(line)).get("approval_url"):
                    await person.decide(parked_at(link))
                else:
                    ends.append(said)
            assert await client.wait() == 0
    finally:
        if client.returncode is None:
            client.kill()
    assert len(ends) == 16 and len(office.scene.ran) == 12
    for end in ends:
        assert end["state"] == ("TASK_STATE_CANCELED" if end["manner"] == "cancel" else "TASK_STATE_COMPLETED")
        assert end["receipt"]["task_id"] == end["task"]["id"]
        assert await verifier.verify_task(end["task"])
