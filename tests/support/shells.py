"""The scripted agent behind each server shell, and a caller that speaks every dialect."""

import asyncio
import hashlib
import json
import socket
import uuid
from contextlib import asynccontextmanager

import aiohttp
import rfc8785
import uvicorn
from aiohttp import web

from a2a_receipts.adapters.aiohttp import receipts_middleware
from a2a_receipts.adapters.asgi import ReceiptsMiddleware
from a2a_receipts.proxy.app import RUNNER_OPTIONS, proxy_app

from . import listening_socket, serve
from .scripted_agent import METHODS, OPERATIONS, SLOT, respell

SHELLS = ("aiohttp", "asgi", "proxy")
HOST_LIMIT = 64 * 2**20


def aiohttp_app(agent, middlewares=()):
    async def handle(request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        answer = await agent.answer(request.method, request.path, request.query_string, headers, await request.read())
        head = {"status": answer.status, "headers": {"Content-Type": answer.content_type, **answer.headers}}
        if isinstance(answer.body, bytes):
            return web.Response(body=answer.body, **head)
        response = web.StreamResponse(**head)
        await response.prepare(request)
        async for chunk in answer.body:
            await response.write(chunk)
        return response

    app = web.Application(middlewares=middlewares, client_max_size=HOST_LIMIT)
    app.router.add_route("*", r"/{path:[\s\S]*}", handle)
    return app


def asgi_app(agent):
    async def app(scope, receive, send):
        body, message = b"", {"more_body": True}
        while message.get("more_body"):
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body += message.get("body", b"")
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        answer = await agent.answer(scope["method"], scope["path"], scope["query_string"].decode(), headers, body)
        whole = isinstance(answer.body, bytes)
        head = {"Content-Type": answer.content_type, **answer.headers}
        head |= {"Content-Length": str(len(answer.body))} if whole else {}
        pairs = [(name.lower().encode(), value.encode()) for name, value in head.items()]
        await send({"type": "http.response.start", "status": answer.status, "headers": pairs})
        if not whole:
            async for chunk in answer.body:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body", "body": answer.body if whole else b""})

    return app


@asynccontextmanager
async def serve_asgi(app, listener=None, **options):
    """Under uvicorn's own protocol, without its main loop, which polls and takes over signals."""
    listener = listener or listening_socket()
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio leaves it off on such a socket
    config = uvicorn.Config(app, lifespan="off", log_config=None, access_log=False, **options)
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.servers[0].close()
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        for task in (tasks := list(server.server_state.tasks)):
            task.cancel()
        await asyncio.gather(*tasks, asyncio.sleep(0), return_exceptions=True)


@asynccontextmanager
async def serve_behind(shell, interceptor, agent, paths=None):
    """Gives the base URL."""
    if shell == "aiohttp":
        async with serve(aiohttp_app(agent, [receipts_middleware(interceptor, paths=paths)])) as url:
            yield url
    elif shell == "asgi":
        async with serve_asgi(ReceiptsMiddleware(asgi_app(agent), interceptor, paths=paths)) as url:
            yield url
    else:
        async with serve_asgi(asgi_app(agent)) as upstream, serve_proxy(interceptor, upstream, paths) as url:
            yield url


@asynccontextmanager
async def serve_proxy(interceptor, upstream, paths=None):
    listener = listening_socket()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    runner = web.AppRunner(proxy_app(interceptor, upstream, url, paths=paths), shutdown_timeout=0.2, **RUNNER_OPTIONS)
    await runner.setup()
    await web.SockSite(runner, listener).start()
    try:
        yield url
    finally:
        await runner.cleanup()


def message(text="hi", **more):
    return {"messageId": str(uuid.uuid4()), "parts": [{"text": text}], **more}


def request_digest(sent):
    return hashlib.sha256(rfc8785.dumps({"messageId": sent["messageId"], "parts": sent["parts"]})).hexdigest()


def receipt_of(carrier):
    return (carrier.get("metadata") or {}).get(SLOT)


def evidence(carrier, kind):
    return [each.get("evidence_sha256") for each in receipt_of(carrier)["claims"] if each["type"] == kind]


def unwrap(reply):
    payload = reply.get("result", reply)
    return next((payload[k] for k in ("task", "message", "statusUpdate", "artifactUpdate") if k in payload), payload)


class Caller:
    def __init__(self, session: aiohttp.ClientSession, url, dialect="1.0-jsonrpc"):
        self.session, self.url, self.dialect = session, url, dialect
        self.tenant = ""
        self.headers = {}

    def request(self, operation, **params):
        params = respell(params, self.dialect)
        if "rpc" in self.dialect:
            method = METHODS[self.dialect][OPERATIONS.index(operation)]
            params |= {"tenant": self.tenant} if self.tenant else {}
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            return self.session.post(f"{self.url}/rpc", json=body, headers=self.headers)
        base = self.url + ("/v1" if self.dialect == "0.3-rest" else f"/{self.tenant}".rstrip("/"))
        if operation in ("send", "stream"):
            return self.session.post(f"{base}/message:{operation}", json=params, headers=self.headers)
        if operation == "list":
            query = {name: json.dumps(value) for name, value in params.items()}
            return self.session.get(f"{base}/tasks", params=query, headers=self.headers)
        method, verb = ("GET", "") if operation == "get" else ("POST", f":{operation}")
        return self.session.request(method, f"{base}/tasks/{params['id']}{verb}", headers=self.headers)

    async def call(self, operation, **params):
        """The task, message or error of a reply, or a stream's last event."""
        async with self.request(operation, **params) as response:
            if response.content_type != "text/event-stream":
                reply = await response.json(content_type=None)
                return reply if "error" in reply else unwrap(reply)
            lines = (await response.read()).splitlines()
            return unwrap(json.loads([line for line in lines if line.startswith(b"data:")][-1][5:]))


async def next_event(response):
    while not (line := await response.content.readline()).startswith(b"data:"):
        assert line, "the stream ended"
    return unwrap(json.loads(line[5:]))
