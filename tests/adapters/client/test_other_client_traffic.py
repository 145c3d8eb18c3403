"""A client that checks receipts leaves everything else as it is."""

import asyncio
import hashlib
import io
import json
import os

import aiohttp
import httpx
import pytest
from aiohttp import web
from support import serve

from a2a_receipts import ReceiptRefused
from a2a_receipts.adapters.httpx import ReceiptsTransport


class Api:
    def __init__(self):
        self.answer, self.got_a_chunk = {}, asyncio.Event()

    async def upload(self, request):
        digest = hashlib.sha256()
        async for chunk in request.content.iter_any():
            digest.update(chunk)
            self.got_a_chunk.set()
        return web.Response(text=digest.hexdigest())

    async def endless(self, request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"data: tick\n\n")
        await asyncio.Event().wait()

    async def anything(self, request):
        return web.Response(**self.answer)


@pytest.fixture
async def api():
    api, app = Api(), web.Application()
    app.router.add_post("/upload", api.upload)
    app.router.add_get("/tasks/events", api.endless)
    app.router.add_route("*", "/{path:.*}", api.anything)
    async with serve(app) as api.url:
        yield api


@pytest.fixture
async def caller(connect, api):
    caller = connect(url=api.url)
    yield caller
    assert caller.verdicts == []


def digest_of(body):
    return hashlib.sha256(body).hexdigest().encode()


@pytest.mark.parametrize(("first", "label"), [(b"\x89PNG", "image/png"), (b'{"n":1}\n', "application/x-ndjson")])
async def test_an_upload_is_not_held_back(caller, api, first, label):
    async def body():
        yield first
        await api.got_a_chunk.wait()
        yield b"rest"

    assert await caller.fetch("POST", "/upload", body(), headers={"Content-Type": label}) == digest_of(first + b"rest")


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xff" * 300_000,
        json.dumps({"numbers": list(range(50_000))}).encode(),
        b'{"a": 1, "a": NaN',
        b'[{"jsonrpc": "2.0", "id": 1, "method": "eth_blockNumber"}]',
        b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"message": "hi"}}',
        b'{"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"taskId": "mcp"}}',
    ],
    ids=lambda body: repr(body[:24]),
)
async def test_other_bodies_arrive_whole(caller, library, body, tmp_path):
    async def pieces():
        yield body[:5]
        yield body[5:]

    (tmp_path / "body").write_bytes(b"skipped" + body)
    reading, writing = os.pipe()
    with (tmp_path / "body").open("rb") as file, open(reading, "rb") as pipe:
        file.seek(len("skipped"))
        os.write(writing, body[:1000])
        os.close(writing)
        files = [(file, body), (io.BytesIO(body), body), (pipe, body[:1000])] if library == "aiohttp" else []
        for given, expected in [(body, body), (pieces(), body), *files]:
            assert await caller.fetch("POST", "/upload", given) == digest_of(expected)


async def test_a_body_that_can_be_sent_again_follows_a_redirect(caller, api, library):
    class Again:
        async def __aiter__(self):
            yield b'{"a":'
            yield b"1}"

    api.answer = {"status": 307, "headers": {"Location": "/upload"}}
    body = Again() if library == "httpx" else io.BytesIO(b'{"a":1}')
    assert await caller.fetch("POST", "/moved", body) == digest_of(b'{"a":1}')


async def test_forms(caller, api, library):
    if library == "aiohttp":
        response = await caller.http.post(api.url + "/upload", data={"file": io.BytesIO(b"{}"), "name": "x"})
        assert len(await response.read()) == 64
    else:
        assert len((await caller.http.post(api.url + "/upload", files={"file": b"{}"})).content) == 64


async def test_another_api_with_tasks(caller, api):
    for path, status, body in [
        ("/api/tasks/7", 200, b'{"id": 7, "status": "done", "result": {"rows": 3}}'),
        ("/api/tasks", 200, b'[{"id": 7}]'),
        ("/v1/tasks", 200, b'{"tasks": [{"id": 7, "status": {"name": "Open"}}]}'),
        ("/tasks", 200, b"<html>To do</html>"),
        ("/tasks/7", 304, b""),
        ("/tasks/7", 204, b""),
    ]:
        api.answer = {"status": status, "body": body}
        assert (await caller.fetch("GET", path), caller.status) == (body, status)
    async with caller.open("GET", "/tasks/events") as chunks:
        assert await anext(chunks) == b"data: tick\n\n"


async def test_a_gateways_errors(caller, api, operation):
    for status, body in [
        (502, b"<html>Bad gateway</html>"),
        (401, b""),
        (400, b'[{"code": 1}]'),
        (503, b"[Errno 111] refused"),
        (429, b'{"name": "Busy", "message": "later"}'),
    ]:
        api.answer = {"status": status, "body": body}
        assert (await caller.fetch(**caller.request(operation, caller.message("a"))), caller.status) == (body, status)


async def test_a_connection_failure_is_the_librarys_own_error(connect):
    async with serve(web.Application()) as closed:
        pass
    with pytest.raises((aiohttp.ClientConnectorError, httpx.ConnectError)):
        await connect(url=closed).send("a")


async def test_a_mock_transport_is_checked_too():
    task = {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}}
    mock = httpx.MockTransport(lambda request: httpx.Response(200, json=task))
    async with httpx.AsyncClient(transport=ReceiptsTransport(transport=mock)) as http:
        with pytest.raises(ReceiptRefused, match="NO_RECEIPT"):
            await http.get("https://agent.example/tasks/t")
