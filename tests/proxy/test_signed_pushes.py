import asyncio
import json
import runpy

import httpx
import pytest
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import InMemoryPushNotificationConfigStore, InMemoryTaskStore
from aiohttp import web
from starlette.applications import Starlette
from support import DID, ROOT, serve, shared
from support.calls import send, task

from a2a_receipts import Interceptor, current_task
from a2a_receipts.adapters.aiohttp import receipts_middleware
from a2a_receipts.adapters.asgi import ReceiptsMiddleware
from a2a_receipts.adapters.httpx import ReceiptsTransport
from a2a_receipts.format.receipt import PRIOR_SLOT, SLOT
from a2a_receipts.push import PushSigner

UPDATE = {"statusUpdate": {"taskId": "t-1", "contextId": "c-1", "status": {"state": "TASK_STATE_COMPLETED"}}}


async def test_the_sdks_push_and_its_reply_carry_the_same_accepted_receipt(identity, verifier):
    echo = runpy.run_path(str(shared("a2a/echo_agent.py")))
    signing_sender = runpy.run_path(str(ROOT / "examples/signed_pushes.py"))["signing_sender"]
    interceptor, tasks, webhooks = Interceptor(identity), InMemoryTaskStore(), InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        echo["Echo"](),
        tasks,
        echo["build_card"]("http://agent"),
        push_config_store=webhooks,
        push_sender=signing_sender(interceptor, tasks, webhooks),
        push_url_validator=echo["loopback_only"],
    )
    agent = ReceiptsMiddleware(Starlette(routes=create_jsonrpc_routes(handler, "/")), interceptor)
    pushed = asyncio.Queue()

    async def webhook(_):
        for verdict in current_task().verdicts:
            pushed.put_nowait(verdict)
        return web.Response()

    receiver = web.Application(middlewares=[receipts_middleware(Interceptor(None, verifier=verifier))])
    receiver.router.add_post("/", webhook)
    transport = ReceiptsTransport(verifier, issuer=DID, transport=httpx.ASGITransport(agent))
    async with serve(receiver) as url, httpx.AsyncClient(transport=transport, headers={"A2A-Version": "1.0"}) as client:
        call = send("chunks")
        call["params"]["configuration"] = {"taskPushNotificationConfig": {"url": url}}
        receipt = (await client.post("http://agent/", json=call)).json()["result"]["task"]["metadata"][SLOT]
        verdict = await asyncio.wait_for(pushed.get(), 20)
    assert verdict.accepted and verdict.receipt == receipt


@pytest.mark.parametrize("name", ["0.3-jsonrpc-push.py0.3", "0.3-jsonrpc-push.js1.3"])
async def test_whole_tasks_need_no_lookup_and_only_the_last_is_signed(identity, verifier, name):
    bodies = [
        each["body"].encode() for each in json.loads(shared(f"a2a/captures/{name}.json").read_text())["deliveries"]
    ]
    *earlier, last = [await PushSigner(Interceptor(identity)).sign(body) for body in bodies]
    assert earlier == bodies[:-1]
    assert await verifier.verify_task(last)


async def test_a_status_update_stays_one_unless_asked(identity, verifier):
    async def get_task(_):
        return task()

    signed = json.loads(await PushSigner(Interceptor(identity), get_task).sign(json.dumps(UPDATE).encode()))
    metadata = signed["statusUpdate"].pop("metadata")
    assert signed == UPDATE and await verifier.verify_task(task() | {"metadata": metadata})


@pytest.mark.parametrize("stored", [None, KeyError(), task(task_id="other"), task(state="FAILED")])
async def test_without_the_whole_task_the_push_goes_unsigned(identity, stored, caplog):
    async def get_task(_):
        if isinstance(stored, Exception):
            raise stored
        return stored

    update = {"statusUpdate": UPDATE["statusUpdate"] | {"metadata": {SLOT: "echoed"}}}
    sent = await PushSigner(Interceptor(identity), stored and get_task, whole_task=True).sign(
        json.dumps(update).encode()
    )
    assert json.loads(sent)["statusUpdate"]["metadata"] == {PRIOR_SLOT: "echoed"}
    assert "outcome_unsigned" in caplog.text


async def test_what_is_no_notification_passes(identity):
    assert await PushSigner(Interceptor(identity)).sign(b"[not json") == b"[not json"
