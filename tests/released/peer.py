"""One version's agents, clients and webhook in one process, which a test steers over HTTP.

This file runs on the released code too, so it and all that it imports may use only the names that were public then.
"""

import asyncio
import socket
import sys
import uuid
from contextlib import AsyncExitStack
from importlib import metadata

import aiohttp
import httpx
import uvicorn
from a2a import types as t
from a2a.client import ClientConfig, ClientFactory
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import BasePushNotificationSender, InMemoryPushNotificationConfigStore, InMemoryTaskStore
from aiohttp import web
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from support import DID, listening_socket, serve
from support.callers import DIALECTS, Caller, Speller, codes
from support.intermediary import Intermediary

from a2a_receipts import Identity, Interceptor, ReceiptRefused, Verifier, current_task
from a2a_receipts.adapters.aiohttp import receipts_middleware
from a2a_receipts.adapters.asgi import ReceiptsMiddleware
from a2a_receipts.adapters.httpx_push import SigningTransport
from a2a_receipts.push import PushSigner


def card(url, dialects):
    made = t.AgentCard(name="Speller", version="1", capabilities={"streaming": True, "push_notifications": True})
    for version, binding in (dialect.split("-") for dialect in dialects):
        path, name = ("/rpc", "JSONRPC") if binding == "jsonrpc" else ("", "HTTP+JSON")
        made.supported_interfaces.add(url=url + path, protocol_binding=name, protocol_version=version)
    return made


class Agent(Speller):
    """A push is signed before the reply passes, so its receipt names the request only if the task's history has it."""

    async def execute(self, context, event_queue):
        if context.get_user_input() == "pushed":
            ids, status = {"id": context.task_id, "context_id": context.context_id}, {"state": "TASK_STATE_SUBMITTED"}
            context.current_task = t.Task(**ids, status=status, history=[context.message])
            await event_queue.enqueue_event(context.current_task)
        await super().execute(context, event_queue)


class OfficialCaller(Caller):
    """The official SDK's client on the httpx transport."""

    def __init__(self, url, dialect, **options):
        super().__init__("httpx", url, dialect, **options)

    def client(self, **config):
        config = ClientConfig(httpx_client=self.http, supported_protocol_bindings=["JSONRPC", "HTTP+JSON"], **config)
        return ClientFactory(config).create(card(self.url, [self.dialect]))

    async def send(self, text, operation="send", *, wait=True, **members):
        message = t.Message(message_id=str(uuid.uuid4()), role=t.Role.ROLE_USER, parts=[t.Part(text=text)])
        message.task_id = members.get("taskId", "")
        client = self.client(streaming=operation == "stream", polling=not wait)
        events = client.send_message(t.SendMessageRequest(message=message))
        return [MessageToDict(getattr(event, event.WhichOneof("payload"))) async for event in events]

    async def call(self, operation, **params):
        assert operation == "get"
        return [MessageToDict(await self.client().get_task(t.GetTaskRequest(**params)))]


async def converse(caller, texts, how):
    """Sends each text as a turn of one task, and gives the events of the last turn."""
    if how == "poll":
        return [await caller.poll(await caller.begin(*texts, wait=False), "completed")]
    events = await caller.send(texts[0], how)
    for text in texts[1:]:
        events = await caller.send(text, how, taskId=events[0]["id"])
    return events


def summary(verdict):
    return {"accepted": verdict.accepted, "codes": sorted(codes(verdict)), "receipt": verdict.receipt}


async def act_as_client(request):
    """Holds the conversation that the test orders, or fetches the card if there are no texts."""
    order = await request.json()
    options = {"verifier": Verifier(did_documents=order["documents"]), "issuer": DID, **order["options"]}
    where = order["url"], order["dialect"]
    caller = OfficialCaller(*where, **options) if order["client"] == "httpx" else Caller("aiohttp", *where, **options)
    report = {"events": None, "refusal": None}
    try:
        if order["texts"]:
            report["events"] = await converse(caller, order["texts"], order["how"])
        else:
            await caller.fetch("GET", "/.well-known/agent-card.json")
    except ReceiptRefused as refused:
        report["refusal"] = sorted(codes(refused.verdict))
    finally:
        await caller.close()
    return web.json_response(report | {"verdicts": [summary(verdict) for verdict in caller.verdicts]})


async def act_as_webhook(request):
    """Sends a message that asks for pushes, and reports on the first push that has a receipt."""
    order, pushed = await request.json(), asyncio.Queue()
    verifier = Verifier(did_documents=order["documents"])

    async def hook(_):
        for verdict in current_task().verdicts:
            pushed.put_nowait(verdict)
        return web.Response()

    app = web.Application(middlewares=[receipts_middleware(Interceptor(None, verifier=verifier, mode="observe"))])
    app.router.add_post("/", hook)
    caller = Caller("aiohttp", order["url"], verifier=verifier, issuer=DID)
    async with serve(app) as url, caller.http:
        params = caller.message("pushed")
        params["configuration"]["taskPushNotificationConfig"] = {"url": url}
        await caller.call("send", **params)
        push = await asyncio.wait_for(pushed.get(), 60)
    return web.json_response({"push": summary(push), "reply": summary(*caller.verdicts)})


async def list_origins(_):
    """Where each module of the product that has been loaded came from, and the entry points."""
    modules = {name: module.__file__ for name, module in sys.modules.items() if name.startswith("a2a_receipts")}
    entry_points = metadata.distribution("a2a-receipts").locate_file("entry_points.txt")
    return web.json_response(modules | {"entry points": str(entry_points)})


async def is_loopback(url):
    return url.startswith("http://127.0.0.1:")


async def start_agents(identity, stack):
    """Gives the URLs of one agent: bare, behind the ASGI middleware, and behind the aiohttp middleware."""
    listeners = {name: listening_socket() for name in ("bare", "asgi", "aiohttp")}
    urls = {name: f"http://127.0.0.1:{each.getsockname()[1]}" for name, each in listeners.items()}
    tasks, webhooks = InMemoryTaskStore(), InMemoryPushNotificationConfigStore()

    async def get_task(task_id, _request=None):
        return MessageToDict(await tasks.get(task_id, ServerCallContext()))

    interceptor = Interceptor(identity)
    http = httpx.AsyncClient(transport=SigningTransport(PushSigner(interceptor, get_task, whole_task=True)))
    pushing = {"push_config_store": webhooks, "push_sender": BasePushNotificationSender(http, webhooks)}
    own_card = card(urls["bare"], DIALECTS)
    handler = DefaultRequestHandler(Agent(), tasks, own_card, push_url_validator=is_loopback, **pushing)
    rpc = create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True)
    rest = create_rest_routes(handler, enable_v0_3_compat=True)
    bare = Starlette(routes=create_agent_card_routes(own_card) + rpc + rest)
    for name, app in (("bare", bare), ("asgi", ReceiptsMiddleware(bare, interceptor))):
        listeners[name].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted connections inherit it
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        stack.callback(asyncio.create_task(server.serve([listeners[name]])).cancel)

    # The SDK has no aiohttp server, so the handler relays to the bare agent.
    relay = Intermediary(urls["bare"], await stack.enter_async_context(aiohttp.ClientSession()))
    app = web.Application(middlewares=[receipts_middleware(Interceptor(identity, get_task=get_task))])
    app.router.add_route("*", "/{path:.*}", relay.handle)
    await stack.enter_async_context(serve(app, listener=listeners["aiohttp"]))
    return urls


async def steering_app():
    stack = AsyncExitStack()
    agents = await start_agents(Identity.create("identity", DID), stack)

    async def list_agents(_):
        return web.json_response(agents)

    app = web.Application()
    app.on_cleanup.append(lambda _: stack.aclose())
    app.router.add_post("/agents", list_agents)
    app.router.add_post("/origins", list_origins)
    app.router.add_post("/client", act_as_client)
    app.router.add_post("/webhook", act_as_webhook)
    return app


if __name__ == "__main__":
    web.run_app(steering_app(), host="127.0.0.1", port=int(sys.argv[1]))
