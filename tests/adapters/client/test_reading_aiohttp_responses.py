"""Every way of reading a checked aiohttp response works, and none goes around the check."""

import asyncio
import gc
import gzip
import json

import aiohttp
import pytest
from aiohttp import web
from support import DID, serve
from support.intermediary import SLOT

from a2a_receipts import Limits, ReceiptRefused, Verifier
from a2a_receipts.adapters.aiohttp import receipts_client_middleware

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def library():
    return "aiohttp"


@pytest.fixture
async def caller(connect):
    complaints = []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: complaints.append(context))
    yield connect()
    await asyncio.sleep(0)
    gc.collect(1)
    assert [task for task in asyncio.all_tasks() if "PulledReader" in task.get_coro().__qualname__] == []
    assert complaints == []


def post(caller, text, operation="stream", **options):
    request = caller.request(operation, caller.message(text))
    return caller.http.post(caller.url + "/rpc", json=request["json"], headers=request["headers"], **options)


async def joined(pieces):
    return b"".join([piece[0] if isinstance(piece, tuple) else piece async for piece in pieces])


async def until_eof(content, read):
    body = b""
    while not content.at_eof():
        body += await read()
    return body


async def after_eof(response):
    await response.content.wait_eof()
    return response.content.read_nowait()


async def as_text(response):
    return (await response.text()).encode()


READERS = {
    "read": lambda response: response.read(),
    "text": as_text,
    "content.read": lambda response: response.content.read(),
    "readline": lambda response: until_eof(response.content, response.content.readline),
    "readuntil": lambda response: until_eof(response.content, lambda: response.content.readuntil(b"}")),
    "lines": lambda response: joined(response.content),
    "iter_any": lambda response: joined(response.content.iter_any()),
    "iter_chunked": lambda response: joined(response.content.iter_chunked(7)),
    "iter_chunks": lambda response: joined(response.content.iter_chunks()),
    "wait_eof": after_eof,
}


@pytest.mark.parametrize("way", READERS)
async def test_each_way_of_reading(caller, between, operation, way):
    sent = []
    between.tamper(lambda reply: sent.append(reply.encode()), lambda reply: reply.parts[0].update(text="forged"))
    async with post(caller, "a-b", operation) as response:
        assert [await READERS[way](response)] == sent
    with pytest.raises(ReceiptRefused):
        async with post(caller, "a-b", operation) as response:
            await READERS[way](response)
    assert [each.accepted for each in caller.verdicts] == [True, False]


async def test_json_and_a_refusal_from_the_request_itself(caller, between):
    response = await post(caller, "a", "send")
    assert (await response.json())["result"]["task"]["metadata"][SLOT] == caller.verdicts[0].receipt
    between.tamper(lambda reply: reply.parts[0].update(text="forged"))
    with pytest.raises(ReceiptRefused):
        await post(caller, "a", "send")


async def test_a_line_of_a_mebibyte(caller):
    async with post(caller, "x" * 2**20) as response:
        assert max([len(line) async for line in response.content]) > 2**20
    assert caller.verdicts[0].accepted


async def read_to_the_hang(response):
    while b"artifactUpdate" not in (line := await response.content.readline()):
        pass
    await response.content.readline()
    return json.loads(line[5:])["result"]["artifactUpdate"]["taskId"]


async def test_a_read_that_times_out_can_be_tried_again(caller, connect):
    async with post(caller, "a hang") as response:
        task_id = await read_to_the_hang(response)
        for _ in range(3):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(response.content.readline(), 0.01)
        await connect().call("cancel", id=task_id)
        assert SLOT.encode() in await response.content.read()
    assert [each.accepted for each in caller.verdicts] == [True]


@pytest.mark.parametrize("timeout", [aiohttp.ClientTimeout(total=0.1), aiohttp.ClientTimeout(sock_read=0.1)])
async def test_the_sessions_timeouts_still_hold(caller, timeout):
    with pytest.raises(TimeoutError):
        async with post(caller, "a hang", timeout=timeout) as response:
            await response.read()


@pytest.mark.parametrize("ending", ["close", "release"])
@pytest.mark.parametrize("turns", [1, 5])
async def test_closing_early_wakes_the_reader_and_frees_the_connection(caller, ending, turns):
    response = await post(caller, "a hang")
    await read_to_the_hang(response)
    reader = asyncio.create_task(response.content.read())
    for _ in range(turns):
        await asyncio.sleep(0)
    getattr(response, ending)()
    with pytest.raises(aiohttp.ClientConnectionError):
        await reader
    assert (response.connection, caller.verdicts) == (None, [])


async def test_one_connection_serves_every_call(connect, caller, between):
    peers = set()
    for operation in ("send", "stream", "stream", "send"):
        await caller.send("b", "stream", taskId=await caller.begin("a pause", operation))
        peers |= {request.transport.get_extra_info("peername") for request in between.requests}
    assert (len(peers), len(caller.verdicts)) == (1, 4)


async def test_a_stream_left_open_after_its_end_is_ended_and_gives_up_its_connection(connect, caller, signer):
    params = caller.message("a")
    await caller.call("stream", **params)

    async def linger(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(caller.received)
        await asyncio.Event().wait()

    app = web.Application()
    app.router.add_post("/rpc", linger)
    verifier = Verifier(did_documents={DID: signer.document}, limits=Limits(settle_seconds=0.02))
    async with serve(app) as url:
        other = connect(verifier=verifier)
        response = await other.http.post(url + "/rpc", json=other.request("stream", params)["json"])
        assert await joined(response.content) == caller.received
        assert other.verdicts[0].accepted and (response.connection is None or response.connection.closed)


@pytest.mark.parametrize("status", [200, 500])
async def test_what_the_caller_would_decompress_itself_is_refused(caller, between, operation, status):
    def compress(reply):
        reply.parts[0]["text"] = "forged"
        reply.status, reply.raw, reply.headers["Content-Encoding"] = status, gzip.compress(reply.encode()), "gzip"

    between.tamper(compress)
    with pytest.raises(ReceiptRefused, match="MALFORMED"):
        async with post(caller, "a", operation, auto_decompress=False) as response:
            await response.read()


async def test_later_middlewares_may_add_credentials_and_read_the_body(caller, between, trust):
    async def sign_in_and_log(request, handler):
        request.headers["Authorization"] = f"Bearer {len(between.requests)}"
        response = await handler(request)
        await response.read()
        return response

    await caller.http.close()
    caller.http = aiohttp.ClientSession(middlewares=[receipts_client_middleware(**trust), sign_in_and_log])
    await caller.send("b", "stream", taskId=await caller.begin("a pause"))
    assert [each.headers["Authorization"] for each in between.requests] == ["Bearer 0", "Bearer 1", "Bearer 2"]
    between.tamper(lambda reply: reply.parts[0].update(text="forged"))
    with pytest.raises(ReceiptRefused, match="OUTCOME_MISMATCH"):
        async with post(caller, "a") as response:
            await response.read()
