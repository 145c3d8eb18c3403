"""The SDK's client and server on either side of the gate, and the library call inside the SDK's server."""

import uuid

import httpx
import pytest
from a2a import types as t
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.server.tasks import TaskUpdater
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict, ParseDict
from support import DID, callers, listening_socket
from support.sealing import REFUND
from support.shells import evidence, serve_asgi

from a2a_receipts import Interceptor
from a2a_receipts.adapters.asgi import ReceiptsMiddleware
from a2a_receipts.adapters.httpx import ReceiptsTransport
from a2a_receipts.seal import Gate
from a2a_receipts.seal.format.seal import SLOT


@pytest.mark.parametrize("form", ["proxy", "library"])
@pytest.mark.parametrize("streaming", [False, True], ids=["blocking", "streaming"])
@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_an_approved_action_runs_once(scene, verifier, monkeypatch, version, binding, streaming, form):
    ran = []

    async def perform(action):
        ran.append(action)

    async def execute(_, context, event_queue):
        message = MessageToDict(context.message)
        (part,) = message["parts"]
        await (gate.run(part["data"], message["metadata"][SLOT], perform) if gate else perform(part["data"]))
        submitted = t.TaskStatus(state=t.TaskState.TASK_STATE_SUBMITTED)
        await event_queue.enqueue_event(t.Task(id=context.task_id, context_id=context.context_id, status=submitted))
        await TaskUpdater(event_queue, context.task_id, context.context_id).complete()

    monkeypatch.setattr(callers.Speller, "execute", execute)
    listener, gate = listening_socket(), None
    app = callers.speller_app(listener.getsockname()[1])
    if form == "library":
        app = ReceiptsMiddleware(app, Interceptor(scene.identity))
        gate = await scene.stack.enter_async_context(
            Gate(scene.settings(), scene.folder / "ledger.db", agent=scene.identity)
        )
    url = scene.upstream = await scene.stack.enter_async_context(serve_asgi(app, listener))
    if form == "proxy":
        url = (await scene.start()).url

    async with httpx.AsyncClient(transport=ReceiptsTransport(verifier, issuer=DID), timeout=30) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        (interface,) = card.supported_interfaces
        interface.protocol_version, interface.protocol_binding = version, binding
        interface.url = url + "/rpc" * (binding == "JSONRPC")
        config = ClientConfig(streaming=streaming, httpx_client=http, supported_protocol_bindings=[binding])
        client = ClientFactory(config).create(card)
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"data": REFUND}]}
        request = ParseDict(
            {"message": message | {"metadata": {SLOT: [await scene.approve()]}}}, t.SendMessageRequest()
        )
        last = [each async for each in client.send_message(request)][-1]
        last = MessageToDict(getattr(last, last.WhichOneof("payload")))
        task = await client.get_task(t.GetTaskRequest(id=last.get("taskId") or last["id"], history_length=1))
        assert len(evidence(last, "a2a.seal")) == 1 and evidence(MessageToDict(task), "a2a.seal")
        if form == "proxy":
            with pytest.raises(A2AError) as raised:
                [each async for each in client.send_message(request)]
            assert "ALREADY_USED" in (
                str(raised.value) if binding == "JSONRPC" else raised.value.__cause__.response.text
            )
    assert ran == [REFUND]
