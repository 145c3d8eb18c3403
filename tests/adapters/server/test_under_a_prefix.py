"""An application that is mounted below a prefix is guarded as it is at the root."""

from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route
from support import serve
from support.calls import reply, send, task
from support.scripted_agent import SLOT
from support.shells import serve_asgi

from a2a_receipts import Interceptor, Policy, Verifier
from a2a_receipts.adapters.aiohttp import receipts_middleware
from a2a_receipts.adapters.asgi import ReceiptsMiddleware

ANSWER = reply(task=task())
ROUTES = [Route(path, lambda _: JSONResponse(ANSWER), methods=["POST"]) for path in ("/a2a", "/other")]


@asynccontextmanager
async def mount(interceptor, paths):
    inner = ReceiptsMiddleware(Starlette(routes=ROUTES), interceptor, paths=paths)
    async with serve_asgi(Starlette(routes=[Mount("/api", routes=[Mount("/agent", inner)])])) as url:
        yield url + "/api/agent"


@asynccontextmanager
async def root_path(interceptor, paths):
    app = ReceiptsMiddleware(Starlette(routes=ROUTES), interceptor, paths=paths)
    async with serve_asgi(app, root_path="/api/agent") as url:
        yield url


@asynccontextmanager
async def fastapi_root_path(interceptor, paths):
    async with serve_asgi(
        ReceiptsMiddleware(FastAPI(routes=ROUTES, root_path="/api/agent"), interceptor, paths=paths)
    ) as url:
        yield url + "/api/agent"


@asynccontextmanager
async def sub_application(interceptor, paths):
    async def answer(_):
        return web.json_response(ANSWER)

    top, middle = web.Application(), web.Application()
    inner = web.Application(middlewares=[receipts_middleware(interceptor, paths=paths)])
    inner.add_routes([web.post("/a2a", answer), web.post("/other", answer)])
    middle.add_subapp("/agent", inner)
    top.add_subapp("/api", middle)
    async with serve(top) as url:
        yield url + "/api/agent"


@pytest.mark.parametrize("path", ["/a2a", "/agent/a2a", "/api/agent/a2a"])
@pytest.mark.parametrize("place", [mount, root_path, fastapi_root_path, sub_application])
async def test_requests_are_checked_and_replies_signed(session, identity, peer, tmp_path, place, path):
    verifier = Verifier(did_documents={peer.did: peer.document}, policy=Policy(trusted_issuers=[peer.did]))
    interceptor = Interceptor(identity, mode="require", verifier=verifier, ledger=tmp_path / "ledger.db")

    async def fetch(path, body=None):
        async with session.request("POST" if body else "GET", url + path, json=body) as response:
            return await response.json()

    async with place(interceptor, [path]) as url:
        assert (await fetch("/a2a", send()))["error"]["code"] == -32008
        signed = await fetch("/a2a", send(metadata={SLOT: await peer.issue("theirs", [])}))
        assert await Verifier(did_documents={identity.did: identity.document}).verify_task(signed)
        assert await fetch("/other", send()) == ANSWER
        assert await fetch("/.well-known/did.json") == identity.document
        assert (await fetch("/.well-known/a2a-receipts/checkpoint.json"))["claims"][0]["size"] == 1
    interceptor.close()
