"""One proxy command before several agents."""

import asyncio
import json
import os
from contextlib import AsyncExitStack, contextmanager

import aiohttp
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families
from support import COMMAND, cli, cli_async, doc_example, free_port, serve
from support.calls import reply, send, task
from support.command_line import run
from support.processes import running
from support.sealing import Scene
from support.stores import rows
from yarl import URL

from a2a_receipts import Identity, Interceptor, Verifier
from a2a_receipts.format.receipt import SLOT
from a2a_receipts.proxy.app import proxy_app
from a2a_receipts.proxy.config import load_config
from a2a_receipts.proxy.places import Place, Places
from a2a_receipts.verify.expectations import Expectations

AGENTS = {
    "quotes": ("https://example.org/agents/quotes", "did:web:example.org:agents:quotes"),
    "orders": ("https://example.org/agents/orders", "did:web:example.org:agents:orders"),
    "help": ("https://help.example", "did:web:help.example"),
}


def named_agent(name, seen, card=None):
    """Every such agent gives its task the same id."""

    async def handle(request):
        seen.append((name, request.raw_path))
        if request.path == "/.well-known/agent-card.json" and card:
            return web.json_response(card)
        if request.path == "/old":
            raise web.HTTPFound("/new")
        if request.method != "POST":
            raise web.HTTPNotFound
        call, answer = await request.json(), task(name)
        if call["method"] == "GetTask":
            return web.json_response({"jsonrpc": "2.0", "id": call["id"], "result": answer})
        if "later" in request.query:
            answer = {"id": answer["id"], "contextId": answer["contextId"], "status": {"state": "TASK_STATE_WORKING"}}
        return web.json_response(reply(task=answer))

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    return app


def settings(folder, upstreams, top="", **more):
    tables = [top]
    for name, upstream in upstreams.items():
        url, did = AGENTS[name]
        Identity.create(folder / name, did)
        own = {"upstream": upstream, "identity": name, "public_url": url} | more.get(name, {})
        tables += [f"[agents.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in own.items())]
    (folder / "proxy.toml").write_text("\n".join(tables))
    return folder / "proxy.toml"


@contextmanager
def serving(config, *flags):
    port, metrics = free_port(), free_port()
    flags = "--listen", f"127.0.0.1:{port}", "--metrics-listen", f"127.0.0.1:{metrics}", *flags
    with running([*COMMAND, "proxy", "--config", config, *flags], metrics) as proxy:
        try:
            yield f"http://127.0.0.1:{port}", proxy
        finally:
            proxy.process.terminate()
            assert proxy.process.wait(60) == 0, proxy.output


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.05)


async def test_each_agent_has_its_own_identity_policy_ledger_and_figures(tmp_path):
    seen = []
    async with AsyncExitStack() as stack:
        upstreams = {name: await stack.enter_async_context(serve(named_agent(name, seen))) for name in AGENTS}
        config = settings(tmp_path, upstreams, orders={"trusted_callers": ["did:web:partner.example"]})
        url, proxy = stack.enter_context(serving(config, "--workers", "2"))
        http = await stack.enter_async_context(aiohttp.ClientSession(headers={"A2A-Version": "1.0"}))
        verifier = Verifier(did_documents={did: Identity.load(tmp_path / n).document for n, (_, did) in AGENTS.items()})

        async def ask(host, path, body=None):
            target, headers = URL(url + path, encoded=True), {"Host": host}
            async with http.request("POST" if body else "GET", target, json=body, headers=headers) as response:
                return response.status, await response.json(content_type=None) if response.status != 404 else None

        async def figure(name):
            async with http.get(f"{proxy.url}/metrics") as response:
                families = text_string_to_metric_families(await response.text())
            samples = [each for family in families for each in family.samples if each.name == f"a2a_receipts_{name}"]
            return {each.labels["agent"]: each.value for each in samples}

        # A task that its caller never reads again is fetched from its own agent, and signed as that agent.
        await ask("HELP.example:8443", "/rpc?later", send())

        async def followed():
            return (await figure("receipts_issued_total"))["help"] == 1

        await until(followed)
        assert {name for name, _ in seen} == {"help"}

        for name, host, path in (("quotes", "example.org", "/agents/quotes/rpc"), ("help", "help.example", "/rpc")):
            answer = (await ask(host, path, send()))[1]["result"]["task"]
            receipt = answer["metadata"][SLOT]
            assert await verifier.verify(receipt) and receipt["issuer"] == AGENTS[name][1]
            assert answer["artifacts"][0]["parts"] == [{"text": name}] and seen[-1] == (name, "/rpc")

        seen.clear()
        assert "error" in (await ask("example.org", "/agents/orders/rpc", send()))[1]
        for host, path in (
            ("other.example", "/agents/quotes/rpc"),
            ("example.org", "/rpc"),
            ("example.org", "/agents/quotes2/rpc"),
            ("example.org", "/agents%2Fquotes/rpc"),
        ):
            assert (await ask(host, path, send()))[0] == 404
        assert seen == []

        logs = set()
        for name, (public, did) in AGENTS.items():
            place = Place(public, did)
            assert (await ask(place.host, place.document_path))[1]["id"] == did
            checkpoint = (await ask(place.host, f"{place.prefix}/.well-known/a2a-receipts/checkpoint.json"))[1]
            assert checkpoint["issuer"] == did
            logs.add(checkpoint["task_id"])
            issuers = {issuer for (issuer,) in rows(tmp_path / f"receipts-{name}.db", "a2a_issued", "issuer")}
            assert issuers == (set() if name == "orders" else {did})
        assert len(logs) == 3

        async def counted():
            return (await figure("receipts_issued_total"))["quotes"] == 1

        await until(counted)
        assert (await figure("receipts_issued_total"))["orders"] == 0
        assert (await figure("unsigned_tasks")).keys() == AGENTS.keys()


async def test_one_agent_that_is_down_leaves_the_others_in_service(tmp_path):
    async with serve(named_agent("quotes", [])) as upstream, aiohttp.ClientSession() as http:
        config = settings(tmp_path, {"quotes": upstream, "orders": f"http://127.0.0.1:{free_port()}"})
        with serving(config) as (url, proxy):
            paths = "/_receipts/ready", "/agents/quotes/_receipts/ready", "/agents/orders/_receipts/ready"
            assert [(await http.get(url + path)).status for path in paths] == [200, 200, 503]
            assert "orders" not in await (await http.get(url + paths[0])).text()
            agents = (await (await http.get(f"{proxy.url}/ready")).json())["agents"]
            assert {name: state["agent"] for name, state in agents.items()} == {"quotes": True, "orders": False}
            assert (await http.post(f"{url}/agents/orders/rpc", json=send())).status == 502
            assert [each["agent"] for each in proxy.events("upstream_failed")] == ["orders"]
            moved = await http.get(f"{url}/agents/quotes/old", allow_redirects=False)
            assert moved.headers["Location"] == "/agents/quotes/new"


async def test_a_gate_guards_only_its_own_agent(tmp_path, identity):
    async with AsyncExitStack() as stack:
        await (scene := Scene(tmp_path, identity, stack)).open()
        gate = {"gate": str(scene.settings())}
        upstreams = {
            "quotes": await stack.enter_async_context(serve(named_agent("quotes", []))),
            "orders": scene.upstream,
        }
        config = settings(tmp_path, upstreams, orders=gate)
        assert (await cli_async("proxy", "--config", config, "--check")).returncode == 0
        assert list(tmp_path.glob("*.db*")) == []
        url, _ = stack.enter_context(serving(config))
        seal, scene.url = await scene.issuer.approve(), f"{url}/agents/orders"
        assert [await scene.attempt(*seals) for seals in ([], [seal], [seal])] == ["NO_SEAL", "ALLOWED", "ALREADY_USED"]
        assert "result" in await (await scene.http.post(f"{url}/agents/quotes/rpc", json=send())).json()

    config.write_text(config.read_text().replace("[agents.quotes]", '[agents.quotes]\ngate = "gate.toml"'))
    assert "one Seal could be spent at each" in run("proxy", "--config", config, "--check").err


def test_a_caller_pins_each_agent_of_one_origin():
    pins = {"https://example.org/a/": "did:web:a.example", "https://example.org/a/b": "did:web:b.example"}
    expected = Expectations(pins, allow_messages=False, strict=False)
    found = [expected.pinned(URL("https://example.org" + path)) for path in ("/a", "/a/bc", "/a/b/rpc", "/ab")]
    assert found == ["did:web:a.example", "did:web:a.example", "did:web:b.example", None]
    assert not expected.may_speak_for(URL("https://example.org/a/rpc"), "did:web:b.example")


def test_an_agent_cannot_serve_the_document_of_another():
    places = Places(
        {
            Place("https://example.org", "did:web:example.org"): "root",
            Place("https://example.org/a", "did:web:example.org:ids:a"): "a",
            Place("https://example.org/a/b", "did:web:example.org:a:b"): "b",
        }
    )
    paths = "/ids/a/did.json", "/ids/%61/did.json", "/a", "/a/b/rpc", "/a/bc", "/ab", "/.well-known/did.json"
    assert [places.find("127.0.0.1:8080", path) for path in paths] == ["a", "a", "a", "b", "a", "root", "root"]


@pytest.mark.parametrize(
    ("card_url", "setting", "arrives_at"),
    [
        ("http://127.0.0.1:9000/rpc", None, "/a%2Fb?c=%20"),
        ("https://example.org/quotes/rpc", None, "/quotes/a%2Fb?c=%20"),  # the agent lives under the prefix
        (None, None, "/quotes/a%2Fb?c=%20"),
        (None, True, "/a%2Fb?c=%20"),
        ("http://127.0.0.1:9000/rpc", False, "/quotes/a%2Fb?c=%20"),
    ],
)
async def test_the_prefix_comes_off_only_for_an_agent_that_lacks_it(identity, card_url, setting, arrives_at):
    seen, card = [], card_url and {"name": "n", "supportedInterfaces": [{"url": card_url}]}
    async with serve(named_agent("quotes", seen, card)) as upstream, aiohttp.ClientSession() as http:
        app = proxy_app(Interceptor(identity), upstream, "https://example.org/quotes", strip_prefix=setting)
        async with serve(app) as url:
            await asyncio.gather(*(http.get(URL(f"{url}/quotes/a%2Fb?c=%20", encoded=True)) for _ in range(3)))
    paths = [path for _, path in seen]
    assert paths[-3:] == [arrives_at] * 3 and paths.count("/.well-known/agent-card.json") == (setting is None)


TWO = {"quotes": "http://127.0.0.1:9001", "orders": "http://127.0.0.1:9002"}


@pytest.mark.parametrize(
    ("top", "orders", "message"),
    [
        ("", {"upstream": "http://localhost:9001"}, "same upstream"),
        ("", {"identity": "quotes"}, "same DID"),
        ("", {"public_url": "http://EXAMPLE.org:81/agents/quotes/"}, "same public host and path"),
        ("", {"ledger": "receipts-quotes.db"}, "same ledger"),
        ("", {"identity": "nowhere"}, "agents.orders: "),
        ("", {"mode": "require"}, "agents.orders: "),
        ("", {"paths": ["/agents/orders/rpc"]}, "leave out the prefix"),
        ("", {"workers": 2}, "no setting agents.orders.workers"),
        ('follow_headers = "token"', {}, "cannot share follow_headers"),
        ('upstream = "http://127.0.0.1:9"', {}, "cannot share upstream"),
        ('[agents."Bad name"]', {}, "small letters"),
        ("[agents.third]", {}, "agents.third.upstream is missing"),
    ],
)
def test_agents_that_could_be_confused_are_refused(tmp_path, top, orders, message):
    done = run("proxy", "--check", "--config", settings(tmp_path, TWO, top, orders=orders))
    assert done.code == 2 and message in done.err, done


def test_one_ledger_under_two_names_is_refused(tmp_path, identity):
    Interceptor(identity, ledger=tmp_path / "receipts-quotes.db").close()
    os.symlink("receipts-quotes.db", tmp_path / "receipts-orders.db")
    config = settings(tmp_path, TWO, 'listen = "127.0.0.1:0"')
    assert "same ledger" in run("proxy", "--check", "--config", config).err
    assert "same ledger" in cli("proxy", "--config", config, timeout=60).stderr


def test_the_documented_agents(tmp_path):
    (tmp_path / "proxy.toml").write_text(doc_example("test_the_documented_agents"))
    for name, (_, did) in AGENTS.items():
        Identity.create(tmp_path / name, did)
    done = run("proxy", "--check", "--config", tmp_path / "proxy.toml")
    assert done.code == 0 and "pin the issuer" not in done.out, done
    agents = load_config(tmp_path / "proxy.toml", {}).agents
    assert [(each.mode, each.trust.max_age) for each in agents.values()] == [
        ("refuse", 3600),
        ("require", 3600),
        ("refuse", 3600),
    ]


@pytest.mark.parametrize(
    ("listed", "dialled"),
    [
        ("/rpc", "/quotes/rpc"),
        ("/quotes/rpc", "/quotes/rpc"),
        ("/quotes", "/quotes/rpc"),
        ("/rpc", "/quotes/quotes/rpc"),
    ],
)
async def test_the_prefix_takes_no_call_out_of_the_listed_paths(identity, listed, dialled):
    """An agent that is told its prefix, as with ASGI's root_path, answers both with and without it."""
    seen, interceptor = [], Interceptor(identity, trusted_callers=["did:web:partner.example"])
    agent = named_agent("quotes", seen, {"name": "n", "url": "http://127.0.0.1:9000/rpc"})
    async with serve(agent) as upstream, aiohttp.ClientSession() as http:
        app = proxy_app(interceptor, upstream, "https://example.org/quotes", paths=[listed])
        async with serve(app) as url:
            answer = await (await http.post(url + dialled, json=send())).json()
    assert "error" in answer and not any(path.endswith("/rpc") for _, path in seen)
