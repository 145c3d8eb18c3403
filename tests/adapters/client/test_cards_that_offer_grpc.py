"""Which interface the official SDK takes from a card that it has read through one of our HTTP clients."""

import json
from contextlib import asynccontextmanager, nullcontext, suppress

import httpx
import pytest
from a2a.client import ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from aiohttp import web
from support import serve
from support.callers import TRUSTS_NOBODY, Caller

from a2a_receipts import Interceptor, ReceiptRefused
from a2a_receipts.adapters.aiohttp import receipts_middleware
from a2a_receipts.adapters.httpx import ReceiptsTransport

PATH = "/.well-known/agent-card.json"
GRPC = {"url": "agent.example:50051", "protocolBinding": "GRPC", "protocolVersion": "1.0"}
RPC = {"url": "https://agent.example/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
CARDS = {
    "1.0": {"name": "a", "supportedInterfaces": [GRPC, RPC]},
    "snake case": {"name": "a", "supported_interfaces": [{"url": GRPC["url"], "protocol_binding": "GRPC"}, RPC]},
    "0.3": {
        "name": "a",
        "url": GRPC["url"],
        "preferredTransport": "GRPC",
        "additionalInterfaces": [{"url": RPC["url"], "transport": "JSONRPC"}],
    },
}
each_card = pytest.mark.parametrize("card", CARDS.values(), ids=CARDS)


@asynccontextmanager
async def serving(card, signer=None, status=200):
    async def answer(request):
        body = card if type(card) is bytes else json.dumps(card).encode()
        return web.Response(body=body, content_type="application/json", status=status)

    app = web.Application(middlewares=[receipts_middleware(Interceptor(signer))] if signer else [])
    app.router.add_get(PATH, answer)
    async with serve(app) as url:
        yield url


async def read(library, url, **options):
    caller = Caller(library, url, **options)
    try:
        return json.loads(await caller.fetch("GET", PATH))
    finally:
        await caller.close()


def taken(card, *bindings):
    chosen = []
    http = httpx.AsyncClient(verify=TRUSTS_NOBODY)
    factory = ClientFactory(ClientConfig(supported_protocol_bindings=list(bindings), httpx_client=http))
    for binding in bindings:
        factory.register(binding, lambda *_, binding=binding: chosen.append(binding))
    with suppress(ValueError):
        factory.create(parse_agent_card(json.loads(json.dumps(card))))
    return chosen[0] if chosen else None


@each_card
async def test_a_genuine_card_leads_to_http_unless_the_caller_insists(library, card, signer, trust, caplog):
    async with serving(card, signer) as url:
        shown = await read(library, url, **trust)
        assert await read(library, url, verify_cards=True, **trust) == shown
        assert taken(await read(library, url, strict=True, **trust), "GRPC") is None
    assert (taken(shown, "GRPC", "JSONRPC"), taken(shown, "GRPC")) == ("JSONRPC", "GRPC")
    assert shown["signatures"] and "card_offers_grpc" in caplog.text


@each_card
async def test_other_callers_get_the_agents_own_order(library, card, signer, trust):
    async with serving(card, signer) as url, httpx.AsyncClient(verify=TRUSTS_NOBODY) as plain:
        reply = await plain.get(url + PATH)
        assert taken(reply.json(), "GRPC", "JSONRPC") == "GRPC" and "A2A-Extensions" in reply.headers["Vary"]
        for options in ({"enforce": False}, {"allow_grpc": True}, {"allow_grpc": True, "verify_cards": True}):
            assert await read(library, url, **trust, **options) == reply.json()
    async with serving(reply.content) as replayed:  # as an earlier release serves it to everyone
        shown = await read(library, replayed, **trust)
    assert (taken(shown, "GRPC", "JSONRPC"), taken(shown, "GRPC")) == ("JSONRPC", "GRPC")


@each_card
async def test_grpc_that_the_issuer_did_not_sign_for_is_removed(library, card, trust):
    async with serving(card) as url:
        shown = await read(library, url, **trust)
    assert (taken(shown, "GRPC", "JSONRPC"), taken(shown, "GRPC")) == ("JSONRPC", None)


async def test_grpc_cannot_be_slipped_into_a_signed_card(library, signer, trust):
    async with serving({"name": "a", "supportedInterfaces": [RPC]}, signer) as url:
        genuine = await read(library, url, **trust)
    async with serving(genuine | {"supportedInterfaces": [GRPC]}) as url:
        assert taken(await read(library, url, **trust), "GRPC", "JSONRPC") is None


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(CARDS["1.0"]).encode("utf-16"),
        json.dumps(CARDS["1.0"] | {"x": float("nan")}).encode(),
        b'{"supportedInterfaces": [], ' + json.dumps(CARDS["1.0"]).encode()[1:],
        json.dumps(CARDS["1.0"]).replace("GRPC", r"\u0047RPC").encode(),
    ],
    ids=["UTF-16", "NaN", "twice", "escaped"],
)
async def test_no_spelling_hides_grpc(library, body, trust):
    assert taken(json.loads(body), "GRPC") == "GRPC"
    async with serving(body) as url:
        try:
            assert taken(await read(library, url, **trust), "GRPC") is None
        except ReceiptRefused as refusal:
            assert refusal.verdict.reason == "MALFORMED"


@pytest.mark.parametrize(("status", "body"), [(200, b'{ "name":"a" }'), (200, b"<html>"), (404, b"{no"), (200, b"")])
async def test_other_replies_pass_as_they_are(library, status, body, trust):
    async with serving(body, status=status) as url:
        caller = Caller(library, url, **trust)
        assert (await caller.fetch("GET", PATH), caller.verdicts) == (body, [])
        await caller.close()


@pytest.mark.parametrize(
    ("location", "is_followed"),
    [("/cards/a.json?v=1", True), ("b.json", True), ("{}/c/", True), ("/tasks/1", False), ("/a/%2e./b", False)],
)
async def test_a_redirect_does_not_hide_a_card(library, location, is_followed, trust):
    async def answer(request):
        if request.path == PATH:
            return web.Response(status=302, headers={"Location": location.format(url)})
        return web.json_response(CARDS["1.0"])

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with serve(app) as url:
        with nullcontext() if is_followed else pytest.raises(ReceiptRefused, match="redirects"):
            assert (await read(library, url, **trust))["supportedInterfaces"] == [RPC]


@pytest.mark.parametrize(
    ("location", "is_followed"), [("b.json", True), ("http://[::1]/b.json", True), ("http://[0::1]/b.json", False)]
)
async def test_a_moved_card_is_not_lost_in_the_spelling_of_its_address(location, is_followed):
    def answer(request):
        moved = httpx.Response(302, headers={"Location": location})
        return moved if request.url.path.endswith(PATH) else httpx.Response(200, json=CARDS["1.0"])

    async with httpx.AsyncClient(transport=ReceiptsTransport(transport=httpx.MockTransport(answer))) as http:
        with nullcontext() if is_followed else pytest.raises(ReceiptRefused, match="redirects"):
            reply = await http.get("http://a.example/a//b" + PATH, follow_redirects=True)
            assert reply.json()["supportedInterfaces"] == [RPC]


async def test_a_redirect_does_not_hide_an_extended_card():
    async def answer(request):
        if request.path != "/b.json":
            raise web.HTTPFound("/b.json")
        return web.json_response(CARDS["1.0"])

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with serve(app) as url, httpx.AsyncClient(transport=ReceiptsTransport(), follow_redirects=True) as http:
        with pytest.raises(ReceiptRefused, match="redirect"):
            await http.post(url, json={"jsonrpc": "2.0", "id": 1, "method": "GetExtendedAgentCard"})
        with pytest.raises(ReceiptRefused, match="redirect"):
            await http.get(f"{url}/extendedAgentCard", headers={"A2A-Version": "1.0"})
        assert (await http.get(f"{url}/v1/card")).status_code == 200  # which may be any API's


async def test_a_screened_card_may_grow(library, trust):
    card = CARDS["1.0"] | {"description": "é" * 500}
    async with serving(json.dumps(card, ensure_ascii=False).encode()) as url:
        assert await read(library, url, **trust) == card | {"supportedInterfaces": [RPC]}
