"""The official SDK's client calls the example agents, and the SDK's server behind the ASGI middleware."""

import runpy
import uuid
from contextlib import asynccontextmanager

import httpx
import pytest
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from csoai_openshell_harness import interceptor as reference
from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware
from google.protobuf.json_format import MessageToDict
from support import ROOT, listening_socket, serve, shared
from support.scripted_agent import DIALECTS
from support.shells import Caller, evidence, message, receipt_of, request_digest, serve_asgi

from a2a_receipts import Interceptor, current_task
from a2a_receipts.adapters.asgi import ReceiptsMiddleware

blocking_and_streaming = pytest.mark.parametrize("streaming", [False, True], ids=["blocking", "streaming"])


def example(name):
    return runpy.run_path(str(ROOT / "examples" / name))


@asynccontextmanager
async def served(build, server=serve_asgi):
    listener = listening_socket()
    async with server(build(f"http://127.0.0.1:{listener.getsockname()[1]}"), listener=listener) as url:
        yield url


@asynccontextmanager
async def official_client(url, streaming, interface=0):
    async with httpx.AsyncClient(trust_env=False) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        del card.supported_interfaces[interface + 1 :], card.supported_interfaces[:interface]
        config = ClientConfig(
            streaming=streaming, httpx_client=http, supported_protocol_bindings=["JSONRPC", "HTTP+JSON"]
        )
        yield ClientFactory(config).create(card)


async def say(client, text, task_id=""):
    """The last event and the stored task, after protobuf's parsing."""
    parts = [types.Part(text=text)]
    sent = types.Message(message_id=str(uuid.uuid4()), role=types.Role.ROLE_USER, parts=parts, task_id=task_id)
    last = [each async for each in client.send_message(types.SendMessageRequest(message=sent))][-1]
    last = MessageToDict(getattr(last, last.WhichOneof("payload")))
    task = MessageToDict(await client.get_task(types.GetTaskRequest(id=last.get("taskId") or last["id"])))
    assert receipt_of(last) == receipt_of(task)
    if receipt_of(task):
        assert request_digest(MessageToDict(sent)) in evidence(task, "a2a.request")
    return task


async def assert_shouts(url, streaming, interface, identity, verifier):
    async with official_client(url, streaming, interface) as client:
        task = await say(client, "grüße 😀")
    assert task["artifacts"][0]["parts"] == [{"text": "GRÜSSE 😀"}] and evidence(task, "shouter.method") == [None]
    assert await verifier.verify_task(task)
    assert reference.verify_receipt_result(receipt_of(task), lambda did: identity.document)[0] == "VALID"


@blocking_and_streaming
async def test_the_aiohttp_example(identity, verifier, streaming):
    async with served(lambda url: example("aiohttp_agent.py")["build_app"](identity, url), serve) as url:
        await assert_shouts(url, streaming, 0, identity, verifier)


@blocking_and_streaming
@pytest.mark.parametrize("interface", range(4), ids=DIALECTS)
async def test_the_sdk_example(identity, verifier, streaming, interface):
    async with served(lambda url: example("sdk_agent.py")["build_app"](identity, url)) as url:
        await assert_shouts(url, streaming, interface, identity, verifier)


@blocking_and_streaming
@pytest.mark.parametrize("compression", ["inside", "outside"])
async def test_fastapi_with_other_middleware(identity, verifier, streaming, compression):
    async def passes(request, call_next):
        return await call_next(request)

    def build(url):
        app = FastAPI(routes=example("sdk_agent.py")["build_routes"](url))
        app.middleware("http")(passes)
        layers = [(GZipMiddleware, {"minimum_size": 1}), (ReceiptsMiddleware, {"interceptor": Interceptor(identity)})]
        for layer, options in layers if compression == "inside" else reversed(layers):
            app.add_middleware(layer, **options)
        return app

    async with served(build) as url:
        await assert_shouts(url, streaming, 0, identity, verifier)


@blocking_and_streaming
@pytest.mark.parametrize("interface", range(4), ids=DIALECTS)
async def test_each_behaviour_of_the_echo_agent(identity, verifier, streaming, interface):
    build = runpy.run_path(str(shared("a2a/echo_agent.py")))["build_app"]
    async with (
        served(lambda url: ReceiptsMiddleware(build(int(url.rpartition(":")[2])), Interceptor(identity))) as url,
        official_client(url, streaming, interface) as client,
    ):
        # 0.3 REST encodes inline files twice, so its client holds other bytes than were on the wire.
        for word in ["chunks", "replace", "stamp", "fail", "reject", *["parts", "edge"] * (interface < 2)]:
            assert await verifier.verify_task(await say(client, word)), word
        paused = await say(client, "ask")
        assert receipt_of(paused) is None
        done = await say(client, "answer", paused["id"])
        assert await verifier.verify_task(done) and len(evidence(done, "a2a.request")) == 2


@pytest.mark.parametrize("operation", ["send", "stream"])
async def test_a_claim_from_the_sdks_second_turn_enters_the_receipt(identity, session, operation):
    echo = runpy.run_path(str(shared("a2a/echo_agent.py")))
    execute = echo["Echo"].execute

    async def claiming(self, context, event_queue):
        await current_task().add_claim(context.get_user_input(), "said")
        await execute(self, context, event_queue)

    echo["Echo"].execute = claiming
    async with served(lambda url: ReceiptsMiddleware(echo["build_app"](1), Interceptor(identity))) as url:
        caller = Caller(session, url)
        caller.headers["A2A-Version"] = "1.0"
        paused = await caller.call("send", message=message("ask", role="ROLE_USER"))
        done = await caller.call(operation, message=message("answer", role="ROLE_USER", taskId=paused["id"]))
    assert evidence(done, "ask") == evidence(done, "answer") == [None]
