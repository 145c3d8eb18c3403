import asyncio
from contextlib import asynccontextmanager

import aiohttp
import pytest
from support import listening_socket
from support.shells import serve_proxy

from a2a_receipts import Interceptor, Limits


@asynccontextmanager
async def agent_with_header(value):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 OK\r\nX: %b\r\nConnection: close\r\n\r\n" % value)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def status_through_proxy(identity, upstream, **limits):
    async with (
        serve_proxy(Interceptor(identity, limits=Limits(**limits)), upstream) as url,
        aiohttp.ClientSession(max_field_size=2**20, timeout=aiohttp.ClientTimeout(total=8)) as session,
        session.get(url) as response,
    ):
        return response.status


@pytest.mark.parametrize(("size", "status"), [(64 * 1024 - len("X: "), 204), (64 * 1024 + 1, 502)])
async def test_a_response_header(identity, size, status):
    async with agent_with_header(b"x" * size) as upstream:
        assert await status_through_proxy(identity, upstream) == status


async def test_connect_seconds_covers_a_handshake_that_is_never_answered(identity):
    with listening_socket() as silent:
        upstream = f"https://127.0.0.1:{silent.getsockname()[1]}"
        assert await status_through_proxy(identity, upstream, connect_seconds=0.05) == 504


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize(("size", "status"), [(64 * 1024 - len("Authorization: "), 204), (64 * 1024 + 1, 400)])
async def test_a_request_header(identity, method, size, status):
    async def answer(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 204 OK\r\nConnection: close\r\n\r\n")
        writer.close()

    heads, token = [], "x" * size
    async with (
        await asyncio.start_server(answer, "127.0.0.1", 0, limit=2**20) as agent,
        serve_proxy(Interceptor(identity), f"http://127.0.0.1:{agent.sockets[0].getsockname()[1]}") as url,
        aiohttp.request(method, url, headers={"Authorization": token}, data=b"{}") as response,
    ):
        assert response.status == status
    assert [token.encode() in head for head in heads] == [True] * (status == 204)


@pytest.mark.parametrize(
    ("target", "headers", "status"),
    [(8000, 100, 200), (8191, 0, 400), (1, 129, 400)],
    ids=["within", "target", "count"],
)
async def test_the_rest_of_a_requests_head(identity, target, headers, status):
    path, sent = "/_receipts/health?".ljust(target, "x"), {f"X-{number}": "x" for number in range(headers)}
    with listening_socket() as agent:
        async with (
            serve_proxy(Interceptor(identity), f"http://127.0.0.1:{agent.getsockname()[1]}") as url,
            aiohttp.request("GET", url + path, headers=sent) as response,
        ):
            assert response.status == status
