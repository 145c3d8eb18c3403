"""The proxy as an HTTP intermediary."""

import asyncio
import gzip
import hashlib
import json
import os

import aiohttp
import pytest
from aiohttp import web
from support import free_port, serve
from support.calls import ending, open_stream, reply, send, task
from yarl import URL

from a2a_receipts import Interceptor, Limits
from a2a_receipts.format.receipt import SLOT
from a2a_receipts.proxy.app import proxy_app

STREAM = send(method="SendStreamingMessage")


async def mirror(request):
    body = await request.read()
    seen = {"target": request.raw_path, "method": request.method, "headers": list(request.headers.items())}
    return web.json_response(seen | {"sha256": hashlib.sha256(body).hexdigest()})


async def seen_by_agent(method, url, **options):
    async with aiohttp.request(method, url, **options) as response:
        seen = await response.json()
    return seen | {"headers": dict(seen["headers"])}


async def raw_exchange(url, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
    writer.write(request)
    try:
        return await reader.read()
    finally:
        writer.close()


@pytest.mark.parametrize("target", ["/a%2Fb/%7Ex?q=%20+a&q=%26&empty", "//double//slash/", "/up/../x", "/line%0Abreak"])
async def test_the_target_reaches_the_agent_as_written(in_front_of, target):
    url, _ = await in_front_of(mirror)
    assert (await seen_by_agent("PATCH", URL(url + target, encoded=True)))["target"] == target


async def test_a_caller_cannot_aim_the_proxy_at_another_server(in_front_of):
    url, upstream = await in_front_of(mirror)
    other = f"127.0.0.1:{free_port()}"
    answer = await raw_exchange(
        url, f"GET http://{other}/x HTTP/1.1\r\nHost: {other}\r\nConnection: close\r\n\r\n".encode()
    )
    seen = json.loads(answer.partition(b"\r\n\r\n")[2])
    assert (seen["target"], dict(seen["headers"])["Host"]) == ("/x", upstream.removeprefix("http://"))


async def test_hop_by_hop_headers_stop_and_none_is_invented(in_front_of):
    url, _ = await in_front_of(mirror)
    lines = "Connection: close, X-Hop\r\nX-Hop: 1\r\nTE: trailers\r\nProxy-Authorization: x\r\nAuthorization: y"
    answer = await raw_exchange(url, f"GET / HTTP/1.1\r\nHost: evil.example\r\n{lines}\r\n\r\n".encode())
    headers = dict(json.loads(answer.partition(b"\r\n\r\n")[2])["headers"])
    assert set(headers) == {
        "Host",
        "Authorization",
        "Via",
        "Forwarded",
        "X-Forwarded-For",
        "X-Forwarded-Host",
        "X-Forwarded-Proto",
    }
    assert "evil" not in str(headers)


@pytest.mark.parametrize("trusted", [False, True])
async def test_a_callers_word_on_its_address_counts_only_if_trusted(in_front_of, trusted):
    url, _ = await in_front_of(mirror, trust_forwarded=trusted)
    claims = {
        "X-Forwarded-For": "192.0.2.1",
        "X-Forwarded-Proto": "https",
        "X-Real-IP": "192.0.2.1",
        "X_Forwarded_For": "x",
    }
    headers = (await seen_by_agent("GET", url, headers=claims))["headers"]
    expected = ("192.0.2.1, 127.0.0.1", "https", True, True) if trusted else ("127.0.0.1", "http", False, False)
    assert (
        headers["X-Forwarded-For"],
        headers["X-Forwarded-Proto"],
        "X-Real-IP" in headers,
        "X_Forwarded_For" in headers,
    ) == expected


async def test_response_headers_cookies_and_redirects(in_front_of):
    async def agent(request):
        headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Location", f"https://{request.host}/next?x=1")]
        headers += [("Alt-Svc", 'h3=":9"'), ("X-Cookie-Seen", request.headers.get("Cookie", "none"))]
        return web.Response(status=307, reason="Over There", headers=headers)

    url, _ = await in_front_of(agent)
    for _ in range(2):
        async with aiohttp.request("GET", url, allow_redirects=False) as response:
            assert (response.status, response.reason, response.headers["Location"]) == (
                307,
                "Over There",
                f"{url}/next?x=1",
            )
            assert response.headers.getall("Set-Cookie") == ["a=1", "b=2"]
            assert response.headers["X-Cookie-Seen"] == "none" and "Alt-Svc" not in response.headers


@pytest.mark.parametrize("first_byte", [b"x", b"{"])
@pytest.mark.parametrize("chunked", [False, True])
async def test_an_upload_arrives_whole_whatever_we_read_of_it(in_front_of, first_byte, chunked):
    url, _ = await in_front_of(mirror, limits=Limits(body_bytes=100_000))
    body = first_byte + b"y" * 3_000_000
    seen = await seen_by_agent("POST", url, data=body, chunked=chunked or None, expect100=True)
    assert seen["sha256"] == hashlib.sha256(body).hexdigest()
    assert seen["headers"].get("Content-Length") == (None if chunked else str(len(body)))


async def test_head_keeps_its_length(in_front_of):
    async def agent(_):
        return web.Response(body=b"x" * 1234)

    url, _ = await in_front_of(agent)
    async with aiohttp.request("HEAD", url) as response:
        assert (response.headers["Content-Length"], await response.read()) == ("1234", b"")


@pytest.mark.parametrize("size", [10, 500_000])
@pytest.mark.parametrize("accepts", ["br, gzip", "identity", "gzip;q=0"])
async def test_a_compressed_reply_is_signed_and_sent_as_the_caller_accepts(in_front_of, verifier, accepts, size):
    async def agent(_):
        body = gzip.compress(json.dumps(reply(task=task(os.urandom(size).hex()))).encode())
        return web.Response(body=body, headers={"Content-Encoding": "gzip", "ETag": '"agents"'})

    url, _ = await in_front_of(agent)
    async with aiohttp.request("POST", url, json=send(), headers={"Accept-Encoding": accepts}) as response:
        assert response.headers.get("Content-Encoding") == ("gzip" if accepts == "br, gzip" else None)
        assert "ETag" not in response.headers
        assert await verifier.verify_task(await response.read())


async def test_a_compressed_request_is_read_and_forwarded_as_it_came(in_front_of):
    async def agent(request):
        assert request.headers["Content-Encoding"] == "gzip" and await request.json() == call
        return web.json_response(reply(task=task()))

    url, call = (await in_front_of(agent))[0], send()
    body = gzip.compress(json.dumps(call).encode())
    async with aiohttp.request("POST", url, data=body, headers={"Content-Encoding": "gzip"}) as response:
        receipt = (await response.json())["result"]["task"]["metadata"][SLOT]
    assert [claim["type"] for claim in receipt["claims"]] == ["a2a.outcome", "a2a.request", "a2a.rules"]


async def test_other_compressed_traffic_keeps_its_bytes(in_front_of):
    body = gzip.compress(b"page" * 1000)

    async def agent(_):
        return web.Response(body=body, headers={"Content-Encoding": "gzip", "ETag": '"page"'})

    url, _ = await in_front_of(agent)
    async with aiohttp.ClientSession(auto_decompress=False) as session, session.get(url) as response:
        assert (await response.read(), response.headers["ETag"]) == (body, '"page"')


async def test_a_card_has_our_etag_and_answers_to_it(in_front_of):
    async def agent(request):
        if "If-None-Match" in request.headers:
            return web.Response(status=304)
        return web.json_response({"name": "A", "url": f"http://{request.host}/rpc"}, headers={"ETag": '"agents"'})

    url = (await in_front_of(agent))[0] + "/.well-known/agent-card.json"
    async with aiohttp.request("GET", url, headers={"If-None-Match": '"agents"'}) as response:
        etag = response.headers["ETag"]
        assert response.status == 200 and "agents" not in etag
    async with aiohttp.request("GET", url, headers={"If-None-Match": etag}) as response:
        assert (response.status, await response.read()) == (304, b"")


@pytest.mark.parametrize("answered", [False, True])
async def test_a_callers_disconnect_reaches_the_agent(in_front_of, answered):
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def agent(request):
        if answered:
            await open_stream(request)
        started.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    url, _ = await in_front_of(agent)
    _, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
    body = json.dumps(STREAM).encode()
    writer.write(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
    await started.wait()
    writer.close()
    assert await asyncio.wait_for(cancelled.wait(), 20)


async def test_a_caller_who_does_not_read_holds_the_agent_back(in_front_of):
    written, total = 0, 4000

    async def agent(request):
        nonlocal written
        response = await open_stream(request)
        for written in range(1, total + 1):  # noqa: B007
            await response.write(b": " + b"x" * 65536 + b"\n")
        return response

    url, _ = await in_front_of(agent)
    async with aiohttp.request("POST", url, json=STREAM):
        before = -1
        while written != before:
            before = written
            await asyncio.sleep(0.3)
        assert written < total / 4


async def test_an_agent_that_dies_in_mid_stream_is_not_passed_off_as_finished(in_front_of):
    async def agent(request):
        response = await open_stream(request)
        await asyncio.sleep(0.05)
        request.transport.close()
        return response

    url, _ = await in_front_of(agent)
    async with aiohttp.request("POST", url, json=STREAM) as response:
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_a_silent_agent_times_out_but_a_quiet_stream_is_spared(in_front_of):
    async def agent(request):
        if (await request.json())["method"] == "SendMessage":
            await asyncio.Future()
        response = await open_stream(request)
        await asyncio.sleep(0.6)
        await response.write(ending())
        return response

    url, _ = await in_front_of(agent, limits=Limits(reply_seconds=0.2))
    async with aiohttp.request("POST", url, json=send()) as response:
        assert (response.status, (await response.json())["error"]["code"]) == (504, -32603)
    async with aiohttp.request("POST", url, json=STREAM) as response:
        assert SLOT in await response.text()


async def test_a_stream_that_is_silent_past_its_limit_is_cut(in_front_of):
    async def agent(request):
        await open_stream(request)
        await asyncio.Future()

    url, _ = await in_front_of(agent, limits=Limits(stream_seconds=1))
    async with aiohttp.request("POST", url, json=STREAM) as response:
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_a_caller_who_stalls_in_mid_request_is_timed_out(in_front_of):
    url, _ = await in_front_of(mirror, limits=Limits(request_seconds=0.1))
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
    writer.write(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n{")
    assert b" 408 " in await reader.readline()
    writer.close()


async def test_an_absent_agent_is_an_error_in_the_callers_dialect_and_not_ready(identity):
    app = proxy_app(Interceptor(identity), f"http://127.0.0.1:{free_port()}", "https://agent.example")
    async with serve(app) as url, aiohttp.ClientSession(url) as session:
        rpc, rest = await session.post("/", json=send()), await session.get("/tasks/1")
        assert (rpc.status, (await rpc.json())["id"]) == (502, 1)
        assert (rest.status, (await rest.json())["error"]["status"]) == (502, "UNAVAILABLE")
        assert (await session.get("/_receipts/health")).status == 200
        assert (await session.get("/_receipts/ready")).status == 503
        assert await (await session.get("/.well-known/did.json")).json() == identity.document
