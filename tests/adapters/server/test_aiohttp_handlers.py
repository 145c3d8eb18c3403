"""All the ways in which an aiohttp handler can read a request and write a response."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from support import DID, serve
from support.scripted_agent import CARD, SLOT, encode
from support.shells import evidence, message, next_event, receipt_of, unwrap

from a2a_receipts import Identity, Interceptor, current_task
from a2a_receipts.adapters.aiohttp import receipts_middleware
from a2a_receipts.signing.signer import LocalSigner

CALL = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message("é" * 50_000)}}
REPLY = encode("task", {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}}, "1.0-jsonrpc")
BODIES = {"application/json": REPLY, "text/event-stream": b"data: " + REPLY + b"\n\n"}
both_media = pytest.mark.parametrize("media", BODIES)


@pytest.fixture
def hosting(identity):
    @asynccontextmanager
    async def hosting(handler, *outer, identity=identity, paths=None, **options):
        ours = receipts_middleware(Interceptor(identity), paths=paths)
        app = web.Application(middlewares=[*outer, ours], **options)
        app.router.add_route("*", "/{path:.*}", handler)
        async with serve(app) as url:
            yield url

    return hosting


async def task_in(response):
    return unwrap(json.loads((await response.read()).removeprefix(b"data: ")))


async def joined(chunks):
    return b"".join([each[0] if isinstance(each, tuple) else each async for each in chunks])


@web.middleware
async def reads_first(request, handler):
    await request.read()
    return await handler(request)


@web.middleware
async def clones_and_compresses(request, handler):
    response = await handler(request.clone(scheme="https"))
    response.headers["X-Outer"] = "set"
    response.enable_compression()
    return response


READERS = {
    "read": lambda request: request.read(),
    "text": lambda request: request.text(),
    "json": lambda request: request.json(loads=lambda text: text),
    "content": lambda request: request.content.read(),
    "pieces": lambda request: joined(request.content.iter_chunked(1000)),
    "chunks": lambda request: joined(request.content.iter_chunks()),
    "clone": lambda request: request.clone(method="PUT").read(),
}


@pytest.mark.parametrize("chunked", [None, True])
@pytest.mark.parametrize("way", [*READERS, "after another middleware"])
async def test_the_body_is_still_readable(hosting, session, way, chunked):
    async def handler(request):
        assert request.can_read_body == (way in READERS)
        assert json.loads(await READERS.get(way, READERS["read"])(request)) == CALL
        return web.Response(body=REPLY)

    async with hosting(handler, *[reads_first] * (way not in READERS)) as url:
        assert receipt_of(await task_in(await session.post(url, json=CALL, chunked=chunked)))


@pytest.mark.parametrize("paths", [None, ["/"]])
@pytest.mark.parametrize("way", ["form", "post", "multipart"])
async def test_forms_are_still_readable(hosting, session, way, paths):
    async def handler(request):
        if way == "multipart":
            return web.Response(text=await (await (await request.multipart()).next()).text())
        return web.Response(text=(await request.post())["a"])

    form = aiohttp.FormData({"a": "é" * 100_000}, default_to_multipart=way != "form")
    async with hosting(handler, paths=paths) as url, session.post(url, data=form) as response:
        assert await response.text() == "é" * 100_000


@pytest.mark.parametrize("body", [CALL, {"other": "x" * 5000}])
async def test_the_hosts_size_limit_holds(hosting, session, body):
    async def handler(request):
        return web.Response(body=await request.read())

    async with hosting(handler, client_max_size=1000) as url, session.post(url, json=body) as response:
        assert response.status == 413


@pytest.mark.parametrize("hides_receipt", [False, True])
async def test_json_streamed_past_the_hosts_limit_passes_unless_it_hides_a_receipt(hosting, session, hides_receipt):
    async def handler(request):
        return web.json_response(json.loads(await joined(request.content.iter_chunked(7777))))

    body = {"pad": "x" * 1_000_000, "metadata": {SLOT if hides_receipt else "other": {}}}
    async with hosting(handler, client_max_size=1000) as url, session.post(url, json=body) as response:
        assert response.status == 413 if hides_receipt else await response.json() == body


@both_media
@pytest.mark.parametrize("version", [aiohttp.HttpVersion10, aiohttp.HttpVersion11], ids=["1.0", "1.1"])
@pytest.mark.parametrize("style", ["plain", "write_eof", "all in write_eof", "length", "compressed"])
async def test_a_handlers_own_stream_response_is_signed(hosting, verifier, media, version, style):
    async def handler(request):
        response, body = web.StreamResponse(headers={"Content-Type": media}), BODIES[media]
        if style == "length":
            response.content_length = len(body)
        if style == "compressed":
            response.enable_compression()
        await response.prepare(request)
        if style != "all in write_eof":
            await response.write(body[:20])
            await response.write(memoryview(body)[20:])
        if "write_eof" in style:
            await response.write_eof(body if style == "all in write_eof" else b"")
        return response

    # Without us too, aiohttp never ends an HTTP/1.0 keep-alive response that has no length.
    headers = {"Connection": "close"} if version.minor == 0 and style != "length" else {}
    timeout = aiohttp.ClientTimeout(total=10)
    async with hosting(handler) as url, aiohttp.ClientSession(version=version, timeout=timeout) as session:
        for _ in range(2):
            task = await task_in(await session.post(url, json=CALL, headers=headers))
            assert await verifier.verify_task(task) and len(evidence(task, "a2a.request")) == 1


async def test_a_reply_of_known_length_does_not_wait_for_the_handler_to_return(hosting, session):
    async def handler(request):
        response = web.StreamResponse(headers={"Content-Length": str(len(REPLY))})
        await response.prepare(request)
        await response.write(REPLY)
        await asyncio.Future()

    async with hosting(handler) as url:
        assert receipt_of(await task_in(await session.post(url, json=CALL)))


@both_media
async def test_a_handler_that_fails_halfway_cuts_the_connection(hosting, session, media):
    async def handler(request):
        response = web.StreamResponse(headers={"Content-Type": media})
        await response.prepare(request)
        await response.write(BODIES[media][:20])
        raise RuntimeError("deliberate")

    async with hosting(handler) as url, session.post(url, json=CALL) as response:
        assert response.status == 200
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_a_raised_http_error_passes(hosting, session):
    async def handler(request):
        raise web.HTTPForbidden(text="no")

    async with hosting(handler) as url, session.post(url, json=CALL) as response:
        assert (response.status, await response.text()) == (403, "no")


async def test_pings_from_another_task_do_not_disturb_an_event_that_waits(hosting, session):
    class SlowSigner(LocalSigner):
        async def sign(self, message):
            await asyncio.sleep(0.02)
            return await super().sign(message)

    async def handler(request):
        async def ping():
            while True:
                await response.write(b": ping\r\n\r\n")
                await asyncio.sleep(0.001)

        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        pinging = asyncio.create_task(ping())
        await response.write(BODIES["text/event-stream"] + b": after\n\n")
        await asyncio.sleep(0.005)
        pinging.cancel()
        return response

    slow = Identity(DID, SlowSigner(Ed25519PrivateKey.generate()))
    async with hosting(handler, identity=slow) as url, session.post(url, json=CALL) as response:
        assert receipt_of(await next_event(response))
        rest = await response.content.read()
    assert b"ping" in rest and rest.replace(b": ping\r\n\r\n", b"") == b"\n: after\n\n"


@both_media
@pytest.mark.parametrize("outer", [(), (clones_and_compresses,)], ids=["alone", "within another"])
@pytest.mark.parametrize("kind", ["bytes", "generator", "file object", "FileResponse"])
async def test_a_returned_body_is_signed(hosting, session, tmp_path, verifier, media, outer, kind):
    async def generate():
        await current_task().add_claim("own", "from the generator")
        yield BODIES[media]

    async def handler(request):
        if kind == "FileResponse":
            return web.FileResponse(path, headers={"Content-Type": media})
        body = {"bytes": path.read_bytes, "generator": generate, "file object": lambda: path.open("rb")}[kind]()
        return web.Response(body=body, content_type=media)

    (path := tmp_path / "reply").write_bytes(BODIES[media])
    async with hosting(handler, *outer) as url, session.post(url, json=CALL) as response:
        task = await task_in(response)
    assert await verifier.verify_task(task) and len(evidence(task, "own")) == (kind == "generator")
    assert ("X-Outer" in response.headers) == bool(outer)


async def test_a_card_in_a_static_folder_gains_the_extension(identity, session, tmp_path):
    (tmp_path / "agent-card.json").write_text(json.dumps(CARD))
    app = web.Application(middlewares=[receipts_middleware(Interceptor(identity))])
    app.router.add_static("/.well-known", tmp_path)
    async with serve(app) as url:
        card = await (await session.get(f"{url}/.well-known/agent-card.json")).json()
        assert card["capabilities"]["extensions"][0]["params"] == {"issuer": DID}
        assert (await session.get(f"{url}/.well-known/agent.json")).status == 404
