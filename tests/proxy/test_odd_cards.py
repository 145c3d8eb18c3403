import json
from urllib.parse import quote

import aiohttp
import pytest
from aiohttp import web
from support import DID, serve, shared
from support.scripted_agent import Answer
from support.shells import SHELLS, serve_behind

from a2a_receipts import Interceptor, ReceiptRefused
from a2a_receipts.adapters.aiohttp import receipts_client_middleware
from a2a_receipts.format.receipt import EXT_URI
from a2a_receipts.wire.cards import move_interfaces

PATH, EXTENDED = "/.well-known/agent-card.json", "/agent/authenticatedExtendedCard"
PLAIN = {"name": "A", "url": "{upstream}/rpc", "skills": []}
RPC = {"url": "{upstream}/rpc", "protocolBinding": "JSONRPC"}
ODD = [
    *[{"url": url} for url in ("/a2a", "a2a", "", None, 7, "{host}/rpc", "//{host}/rpc", " {upstream}/rpc ")],
    *[{"preferredTransport": name} for name in ("jsonrpc", "JSON-RPC 2.0", "http_json", "HTTP", None, 1)],
    *[{"capabilities": value} for value in (None, ["streaming", {}], "streaming", True)],
    *[{"capabilities": {"extensions": value}} for value in (None, {}, "urn:x", [None], {"uri": EXT_URI, "params": 1})],
    *[{"skills": value} for value in (None, ["quote"], {"a": {}}, [{"security": "none"}])],
    *[{"securitySchemes": value} for value in ([], ["bearer"], {"a": {"type": 1}, "b": {"type": "http", "flows": []}})],
    *[{"additionalInterfaces": value} for value in (None, "none", RPC, [None, {"transport": "JSONRPC"}])],
    {"security": {"bearer": []}, "supportsAuthenticatedExtendedCard": "true", "signatures": "none"},
    {"url": None, "supportedInterfaces": [{"protocolBinding": "JSONRPC"}]},
    {"url": None, "supportedInterfaces": [RPC], "supported_interfaces": [RPC]},
    {"iconUrl": "{upstream}/icon", "icon_url": "{upstream}/icon"},
]


def filled(text, host):
    return text.replace("{upstream}", f"http://{host}").replace("{host}", host)


class CardAgent:
    text, content_type = "", "application/json"

    async def answer(self, method, path, query, headers, body):
        self.host = headers["host"]
        return Answer(body=filled(self.text, self.host).encode(), content_type=self.content_type)


def checking(verifier):
    return aiohttp.ClientSession(middlewares=[receipts_client_middleware(verifier, issuer=DID, verify_cards=True)])


@pytest.fixture(params=SHELLS)
async def served(request, identity, verifier):
    """Asserts that a card comes signed, with our extension, and from a proxy with no address but the proxy's."""
    agent = CardAgent()
    async with serve_behind(request.param, Interceptor(identity), agent, ["/v1"]) as url, checking(verifier) as session:

        async def fetch(text, path=PATH, content_type="application/json"):
            agent.text, agent.content_type = text, content_type
            async with session.get(url + path) as response:
                assert response.status == 200, text
                card = json.loads(await response.read())
            assert card["capabilities"]["extensions"][-1]["params"] == {"issuer": DID}, text
            if request.param == "proxy":
                listed = [card, *card.get("supportedInterfaces", []), *(card.get("additionalInterfaces") or [])]
                urls = [each["url"] for each in listed if "url" in each]
                assert urls and all(each.startswith(url + "/") for each in urls), text
                assert agent.host not in json.dumps(card), text
            return card

        yield fetch


async def test_the_cards_from_the_field_are_served(served):
    cases = json.loads(shared("data/field-traffic.json").read_text())["cases"]
    cards = [case for case in cases if case["expected"] == "card"]
    assert len(cards) >= 4
    for case in cards:
        assert (await served("".join(case["reply"]["chunks"]), case["request"]["path"]))["name"] == "Quotes"


async def test_a_card_with_an_odd_member_is_served(served):
    for odd in ODD:
        assert (await served(json.dumps(PLAIN | odd)))["name"] == "A"
    for missing in PLAIN:
        assert await served(json.dumps({name: value for name, value in PLAIN.items() if name != missing}))
    assert await served(json.dumps(PLAIN), "/v1/card", "text/plain")
    assert (await served(json.dumps(PLAIN | {"capabilities": ["streaming"]})))["capabilities"]["streaming"] is True


async def test_a_member_may_be_repeated_with_the_same_value(served):
    assert (await served('{"name": "A", "name": "A", "url": "/a", "n": {"a": [1], "a": [1]}}'))["n"] == {"a": [1]}


def answering(text):
    async def agent(request):
        return web.json_response(text=filled(text, request.host))

    return agent


@pytest.mark.parametrize(
    "members", ['"url": "/a", "url": "/b"', '"n": 1, "n": true', '"n": {"a": 1, "a": 1}, "m": NaN']
)
async def test_a_card_with_two_meanings_is_withheld(in_front_of, members):
    url, _ = await in_front_of(answering(f'{{"name": "A", {members}}}'))
    async with aiohttp.request("GET", url + PATH) as response:
        assert response.status == 502


@pytest.mark.parametrize("path", [PATH, EXTENDED, "/a2a" + EXTENDED, "/extendedAgentCard", "/v1/card"])
async def test_no_member_gives_the_agents_address(in_front_of, path):
    others = {
        "documentationUrl": "{upstream}/docs",
        "description": "See {upstream}.",
        "provider": {"url": "{upstream}"},
        "securitySchemes": {"o": {"flows": {"password": {"tokenUrl": "{upstream}/t", "scopes": {"{upstream}/r": ""}}}}},
        "skills": [{"examples": ["curl {upstream}/rpc"]}],
    }
    url, _ = await in_front_of(answering(json.dumps(PLAIN | others)))
    async with aiohttp.request("GET", url + path) as response:
        card = await response.json()
    assert {name: card[name] for name in others} == json.loads(json.dumps(others).replace("{upstream}", url))


@pytest.mark.parametrize(
    ("upstream", "own", "text", "expected"),
    [
        ("http://127.0.0.1:9000", "/", "HTTP://LocalHost:9000/a http://u:p@[::1]:9000 0.0.0.0:9000", "{0}/a {0} {0}"),
        (
            "http://127.0.0.1:9000",
            "/",
            "https://sso.example?to=http%3A%2F%2F127.0.0.1%3A9000",
            "https://sso.example?to={1}",
        ),
        ("http://127.0.0.1:900", "/", "http://127.0.0.1:9000 http://my-localhost:900", None),
        ("http://agent", "/", "http://agent/a http://agent:80/b", "{0}/a {0}/b"),
        ("http://agent", "/", "An agent at http://agent.example, http://agents or http://agent:81", None),
        ("http://10.0.0.1:1", "http://agent:1/rpc", "http://agent:1/icon", "{0}/icon"),
        ("http://10.0.0.1:1", "https://firm.example/rpc", "https://firm.example/token", None),
    ],
)
def test_the_agents_address_is_found_in_any_spelling_and_no_other(upstream, own, text, expected):
    card, public = {"url": own, "description": text}, "https://public.example/p"
    move_interfaces(card, upstream, public)
    assert card["description"] == (expected or text).format(public, quote(public, safe=""))


@pytest.mark.parametrize(
    "interfaces",
    [
        {"url": "{host}", "preferredTransport": "grpc"},
        {"supportedInterfaces": [RPC | {"protocolBinding": "https://example.com/bindings/own"}]},
        {"supportedInterfaces": []},
    ],
)
async def test_a_card_left_with_no_interface_is_an_error_that_says_so(in_front_of, caplog, interfaces):
    url, upstream = await in_front_of(answering(json.dumps({"name": "A"} | interfaces)))
    async with aiohttp.request("GET", url + PATH) as response:
        text = await response.text()
    assert response.status == 502 and "no interface" in text and upstream not in text
    assert "no interface" in caplog.text


def redirecting(location):
    async def agent(request):
        if request.path == PATH:
            return await answering(json.dumps(PLAIN))(request)
        target = filled(location, request.host.replace("127.0.0.1", "localhost"))
        return web.Response(status=302, headers={"Location": target, "Link": f"<{target}>"}, text=f"Go to {target}")

    return agent


@pytest.mark.parametrize("location", [PATH, "{upstream}" + PATH, "//{host}" + PATH])
async def test_a_redirect_to_another_card_stays_on_the_proxy(in_front_of, location):
    url, upstream = await in_front_of(redirecting(location))
    async with aiohttp.request("GET", url + "/.well-known/agent.json", allow_redirects=False) as response:
        assert (response.status, response.headers["Location"], await response.read()) == (302, url + PATH, b"")
        assert f":{upstream.rpartition(':')[2]}" not in str(response.headers)


@pytest.mark.parametrize(
    "location", ["/static/card.json", "{upstream}/card.json", "http://agent.invalid" + PATH, "//["]
)
async def test_a_redirect_to_a_card_that_would_not_be_rewritten_is_withheld(in_front_of, location):
    url, _ = await in_front_of(redirecting(location))
    async with aiohttp.request("GET", url + EXTENDED, allow_redirects=False) as response:
        assert response.status == 502 and "redirects" in await response.text()
        assert "Location" not in response.headers


async def test_a_client_refuses_an_unsigned_extended_card(verifier):
    app = web.Application()
    app.router.add_get(EXTENDED, answering(json.dumps(PLAIN)))
    async with serve(app) as url, checking(verifier) as session:
        with pytest.raises(ReceiptRefused, match="no signature"):
            await (await session.get(url + EXTENDED)).read()


async def test_a_client_refuses_an_odd_member_that_was_added_to_a_signed_card(served, verifier):
    card = await served(json.dumps(PLAIN))
    for added in ({"skills": ["other"]}, {"securitySchemes": ["other"]}, {"additionalInterfaces": RPC}):
        app = web.Application()
        app.router.add_get(PATH, answering(json.dumps(card | added)))
        async with serve(app) as url, checking(verifier) as session:
            with pytest.raises(ReceiptRefused, match="does not cover"):
                await (await session.get(url + PATH)).read()
