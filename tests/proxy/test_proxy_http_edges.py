"""The proxy between peers that no HTTP library would let a test imitate."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from support.calls import send
from support.shells import serve_proxy
from yarl import URL

from a2a_receipts import Interceptor

STREAM = json.dumps(send(method="SendStreamingMessage")).encode()
CARD_PATH = "/.well-known/agent-card.json"


def ok(body, lines=b""):
    return b"HTTP/1.1 200 OK\r\n%bContent-Length: %d\r\n\r\n%b" % (lines, len(body), body)


def open_events(body, lines=b""):
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"
    return head + b"%b\r\n%x\r\n%b\r\n" % (lines, len(body), body)


@asynccontextmanager
async def answering(identity, *pieces):
    """Gives the URL of a proxy whose agent answers a request's head with these bytes, and the heads that it got."""
    heads = []

    async def agent(reader, writer):
        try:
            heads.append(await reader.readuntil(b"\r\n\r\n"))
            for piece in pieces:
                writer.write(piece)
                await asyncio.sleep(0.05)
            await reader.read()
        finally:
            writer.close()

    server = await asyncio.start_server(agent, "127.0.0.1", 0)
    upstream = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    async with server, serve_proxy(Interceptor(identity), upstream) as url:
        yield url, heads


async def until_closed(url, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
    writer.write(request)
    try:
        return await asyncio.wait_for(reader.read(), 5)
    finally:
        writer.close()


async def test_a_stream_ends_for_an_http_1_0_caller_who_asked_to_keep_the_connection(identity):
    async with answering(identity, open_events(b": hi\n\n") + b"0\r\n\r\n") as (url, _):
        head = b"POST / HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: %d\r\n\r\n" % len(STREAM)
        assert (await until_closed(url, head + STREAM)).endswith(b"\r\n\r\n: hi\n\n")


async def test_a_request_with_two_lengths_never_reaches_the_agent(identity):
    async with answering(identity, ok(b"")) as (url, heads):
        request = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"
        assert b" 400 " in await until_closed(url, request) and not heads


@pytest.mark.parametrize(("target", "charset"), [(b"/", b"char\xffset=utf-7"), (b"/message:se\xffnd", b"x=y")])
async def test_bytes_that_would_be_lost_on_the_way_hide_nothing_from_the_checks(identity, target, charset):
    async with answering(identity, ok(b"")) as (url, heads):
        head = b"POST %b HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Type: a/b; %b\r\n" % (target, charset)
        answer = await until_closed(url, head + b"Content-Length: 10\r\n\r\n+AHs-+AH0-")
        assert not heads and (b" 400 " in answer or b"charset is not UTF-8" in answer)


async def test_a_long_response_header_passes(identity):
    async with answering(identity, ok(b"", b"Content-Security-Policy: %b\r\n" % (b"a" * 20_000))) as (url, _):
        assert b"a" * 20_000 in await until_closed(url, b"GET / HTTP/1.0\r\n\r\n")


async def test_an_early_reply_reaches_a_caller_who_is_still_sending(identity):
    async with answering(identity, b"HTTP/1.1 413 Large\r\nContent-Length: 0\r\n\r\n") as (url, _):
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
        writer.write(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9000000\r\n\r\nwords")
        assert await reader.readline() == b"HTTP/1.1 413 Large\r\n"
        writer.close()


async def test_a_corrupt_compressed_stream_breaks_off_with_a_stated_cause(identity, caplog):
    async with (
        answering(identity, open_events(b"not gzip at all", b"Content-Encoding: gzip\r\n")) as (url, _),
        aiohttp.request("POST", url, data=STREAM) as response,
    ):
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    assert "corrupt" in caplog.text and "Traceback" not in caplog.text


@pytest.mark.parametrize("path", [CARD_PATH, "/extendedAgentCard", "/v1/card"])
@pytest.mark.parametrize("in_pieces", [False, True])
async def test_a_card_that_cannot_be_rewritten_is_withheld(identity, path, in_pieces):
    reply = ok(b'{"name":"a","name":"b","skills":[],"url":"http://bypass"}', b"Content-Type: application/json\r\n")
    async with (
        answering(identity, *([reply[:-5], reply[-5:]] if in_pieces else [reply])) as (url, _),
        aiohttp.request("GET", url + path) as response,
    ):
        assert response.status == 502 and "bypass" not in await response.text()


async def test_head_on_a_card_does_not_describe_the_agents_own(identity):
    async with (
        answering(identity, b'HTTP/1.1 200 OK\r\nContent-Length: 9\r\nETag: "agents"\r\n\r\n') as (url, _),
        aiohttp.request("HEAD", url + CARD_PATH) as response,
    ):
        assert (response.status, response.content_length) == (200, None)
        assert "ETag" not in response.headers


@pytest.mark.parametrize("interim", [100, 103, 104, 199])
async def test_no_interim_answer_is_taken_for_the_agents_reply(identity, interim):
    async with (
        answering(identity, b"HTTP/1.1 %d Wait\r\n\r\n" % interim, ok(b"the reply")) as (url, _),
        aiohttp.ClientSession() as session,
        session.post(url + "/rpc", json=send()) as response,
    ):
        assert (response.status, await response.read()) == (200, b"the reply")
