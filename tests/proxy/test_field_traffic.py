"""Honest agents, as people have reported them, behind our proxy and before our client."""

import asyncio
import json

import pytest
from aiohttp import web
from support import DID, serve, shared
from support.callers import Caller
from support.shells import serve_proxy

from a2a_receipts import Interceptor, Verifier

CASES = json.loads(shared("data/field-traffic.json").read_text())["cases"]
REPLIES = {case["id"]: case for case in CASES if case["expected"] == "accepted"}


def upstream(case, first_arrived):
    async def answer(request):
        assert request.raw_path.count("/") == case["request"]["path"].count("/")
        reply = case["reply"] if await request.text() == case["request"]["body"] else case["stored"]
        response = web.StreamResponse(headers=reply["headers"])
        await response.prepare(request)
        for place, chunk in enumerate(reply["chunks"]):
            if place:
                await first_arrived.wait()
            await response.write(chunk.encode())
        return response

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    return app


async def verdicts_on(case, library, identity):
    first_arrived, request = asyncio.Event(), case["request"]
    async with serve(upstream(case, first_arrived)) as agent, serve_proxy(Interceptor(identity), agent) as url:
        caller = Caller(
            library, url, verifier=Verifier(did_documents={DID: identity.document}), issuer=DID, strict=True
        )
        sent = request["method"], request["path"], request["body"].encode()
        try:
            async with caller.open(*sent, headers=request["headers"]) as chunks:
                async for chunk in chunks:
                    caller.received += chunk
                    first_arrived.set()
        finally:
            await caller.close()
    return caller


@pytest.mark.parametrize("library", ["aiohttp", "httpx"])
@pytest.mark.parametrize("name", REPLIES)
async def test_the_reply_is_signed_and_accepted(name, library, identity):
    caller = await verdicts_on(REPLIES[name], library, identity)
    assert [each.accepted for each in caller.verdicts] == [True] and b"480" in caller.received
