import asyncio
import gzip
import json

import pytest
from aiohttp import web
from support import serve
from support.scripted_agent import SLOT, Answer
from support.shells import serve_asgi, serve_proxy

from a2a_receipts import Interceptor, Policy
from a2a_receipts.adapters.aiohttp import receipts_middleware
from a2a_receipts.adapters.asgi import ReceiptsMiddleware

with_and_without_paths = pytest.mark.parametrize("paths", [None, ["/rpc"]])

REQUESTS = [
    ("POST", "/mcp", b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": [1]}', "application/json"),
    ("POST", "/mcp", b'[{"jsonrpc": "2.0", "method": "a"}, {"jsonrpc": "2.0", "method": "b"}]', "application/json"),
    ("POST", "/api", b'{"a": 1, "a": NaN, "Message": "x"}', "application/json"),
    ("POST", "/api", b'{"a": 1}\n{"a": 2}\n', "application/x-ndjson"),
    ("POST", "/form", b"a=1&b=%7B", "application/x-www-form-urlencoded"),
    ("POST", "/note", "{größe}".encode("latin-1"), "text/plain; charset=iso-8859-1"),
    *[
        ("POST", "/note", "text 日本".encode(charset, "replace"), f"text/plain; charset={charset}")
        for charset in ("shift_jis", "utf-16", "iso-2022-jp", "utf-7", "cp037")
    ],
    ("PUT", "/blob", bytes(range(256)), "application/octet-stream; charset=binary"),
    ("POST", "/tasks/1:cancel", b"why=late", "application/x-www-form-urlencoded"),
    *[
        ("GET", path, None, "text/plain; charset=utf-7")
        for path in ("/tasks/1", "/tasks", "/v1/tasks/1", "/v1/card", "/")
    ],
]


@with_and_without_paths
async def test_other_requests_and_their_replies_are_untouched(start, agent, session, caplog, paths):
    reply = b'{"id": "1",  "name": "n", "status": {"state": "completed"}, "tasks": [{"id": 1, "status": "done"}]}'

    async def override(body):
        return Answer(reply, headers={"ETag": '"own"'})

    caller, agent.override = await start(paths=paths), override
    for method, path, body, media in REQUESTS:
        async with session.request(method, caller.url + path, data=body, headers={"Content-Type": media}) as response:
            assert (await response.read(), response.headers.get("ETag")) == (reply, '"own"'), (path, media)
        assert agent.seen[-1][3] == (body or b"")
    assert caplog.text == ""


async def test_paths_exempt_the_rest_of_an_application_that_requires_receipts(start, agent, session):
    caller = await start(paths=["/rpc"], mode="require", policy=Policy(trusted_issuers=[]))
    for method, path, body, media in REQUESTS:
        (await session.request(method, caller.url + path, data=body, headers={"Content-Type": media})).close()
    assert len(agent.seen) == len(REQUESTS)


@with_and_without_paths
@pytest.mark.parametrize("media", ["text/plain", "application/x-ndjson", "text/event-stream"])
async def test_a_download_from_an_unrelated_tasks_route_is_not_held(start, agent, session, paths, media):
    first, arrived = json.dumps({"metadata": {SLOT: 1}}).encode(), asyncio.Event()

    async def log():
        yield first
        await arrived.wait()
        yield b"end"

    caller, agent.override = await start(paths=paths), lambda body: asyncio.sleep(0, Answer(log(), media))
    async with session.get(f"{caller.url}/tasks/1") as response:
        assert await response.content.readexactly(len(first)) == first
        arrived.set()
        assert await response.read() == b"end"


@with_and_without_paths
@pytest.mark.parametrize("kind", ["text", "jpeg", "mp4", "gzip"])
async def test_an_upload_reaches_the_application_before_it_ends(shell, identity, session, paths, kind):
    starts = {"text": b"words", "jpeg": b"\xff\xd8\xff\xe0", "mp4": b"\0\0\0 ftypisom", "gzip": gzip.compress(b"words")}
    begun, interceptor = asyncio.Event(), Interceptor(identity)

    async def upload():
        yield starts[kind]
        await begun.wait()

    async def asgi(scope, receive, send):
        while (await receive()).get("more_body"):
            begun.set()
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    async def handle(request):
        async for _ in request.content.iter_any():
            begun.set()
        return web.Response(status=204)

    async def post(url):
        headers = {"Content-Encoding": "gzip"} if kind == "gzip" else {}
        async with session.post(f"{url}/upload", data=upload(), headers=headers) as response:
            assert response.status == 204

    app = web.Application(middlewares=[receipts_middleware(interceptor, paths=paths)])
    app.router.add_post("/upload", handle)
    wrapped = ReceiptsMiddleware(asgi, interceptor, paths=paths) if shell == "asgi" else asgi
    async with serve(app) if shell == "aiohttp" else serve_asgi(wrapped) as url:
        if shell == "proxy":
            async with serve_proxy(interceptor, url, paths) as outer:
                return await post(outer)
        await post(url)


@pytest.mark.parametrize("path", ["/socket", "/tasks/1"])
async def test_websockets_pass_the_aiohttp_middleware(identity, session, path):
    async def echo(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        async for each in socket:
            await socket.send_str(each.data.upper())
        return socket

    app = web.Application(middlewares=[receipts_middleware(Interceptor(identity))])
    app.router.add_get(path, echo)
    async with serve(app) as url, session.ws_connect(url + path) as socket:
        await socket.send_str("hi")
        assert await socket.receive_str() == "HI"


async def test_an_asgi_lifespan_is_handed_on(identity):
    async def app(scope, receive, send):
        for _ in range(2):
            await send({"type": (await receive())["type"] + ".complete", "scope": scope})

    scope, heard, told, steps = {"type": "lifespan"}, asyncio.Queue(), asyncio.Queue(), ("startup", "shutdown")
    for step in steps:
        heard.put_nowait({"type": f"lifespan.{step}"})
    await ReceiptsMiddleware(app, Interceptor(identity))(scope, heard.get, told.put)
    for step in steps:
        assert (sent := told.get_nowait())["type"] == f"lifespan.{step}.complete" and sent["scope"] is scope


async def test_an_asgi_websocket_is_handed_on(identity):
    async def app(*arguments):
        given.extend(arguments)

    given, arguments = [], [{"type": "websocket"}, object(), object()]
    await ReceiptsMiddleware(app, Interceptor(identity))(*arguments)
    assert given == arguments
