"""The proxy command at a path prefix behind real nginx, before an agent on the official SDK. No issuer is pinned."""

import asyncio
import json
import threading
from contextlib import ExitStack, aclosing, contextmanager
from types import SimpleNamespace

import aiohttp
import pytest
import uvicorn
from support import doc_example, free_port, listening_socket
from support.callers import DIALECTS, Caller, speller_app
from support.command_line import run
from support.nginx import nginx
from support.processes import proxy_process

from a2a_receipts import Identity
from a2a_receipts.verify.trust import Trust


@contextmanager
def plain_agent():
    with listening_socket() as listener:
        port = listener.getsockname()[1]
        server = uvicorn.Server(uvicorn.Config(speller_app(port), log_config=None, timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{port}"
        server.should_exit = True
        thread.join(5)


@pytest.fixture(scope="module")
def site(tmp_path_factory, tls):
    """One proxy is reached through two nginx locations in turn, so its DID and URL stay the same."""
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    did, url = f"did:web:localhost%3A{port}:agents:quotes", f"https://localhost:{port}/agents/quotes"
    Identity.create(folder / "identity", did)
    caller = Identity.create(folder / "caller", "did:key")
    with ExitStack() as stack:
        upstream = stack.enter_context(plain_agent())
        flags = "--public-url", url, "--archive-days", "1"
        proxy = stack.enter_context(proxy_process(upstream, folder / "identity", *flags))
        trust = Trust(allow_hosts=["localhost"], ca_file=tls.ca_file)
        yield SimpleNamespace(folder=folder, port=port, did=did, url=url, caller=caller, proxy=proxy, trust=trust)


def location(proxy, strips):
    written = doc_example("test_behind_nginx")
    return written.replace("http://127.0.0.1:8080;", proxy.url + "/" * strips + ";")


@pytest.fixture(scope="module", params=[False, True], ids=["keeps the prefix", "strips the prefix"])
def gateway(request, site, tls):
    with nginx(site.folder, site.port, tls, location(site.proxy, request.param)):
        yield site


@pytest.fixture
async def get(tls):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls.client_context())) as http:

        async def fetch(url):
            async with http.get(url, raise_for_status=True) as response:
                return await response.read()

        yield fetch


def calling(site, tls, dialect="1.0-jsonrpc", **options):
    verifier = site.trust.verifier()
    return Caller("httpx", site.url, dialect, tls=tls.client_context(), verifier=verifier, strict=True, **options)


async def test_the_card_the_document_and_the_checkpoint_are_under_the_prefix(gateway, tls, get):
    caller = calling(gateway, tls, verify_cards=True)
    card = json.loads(await caller.fetch("GET", "/.well-known/agent-card.json"))
    await caller.close()
    assert [each["url"] for each in card["supportedInterfaces"]] == [f"{gateway.url}/rpc"]
    assert json.loads(await get(f"{gateway.url}/did.json"))["id"] == gateway.did
    checkpoint = json.loads(await get(f"{gateway.url}/.well-known/a2a-receipts/checkpoint.json"))
    assert await gateway.trust.verifier().verify(checkpoint)
    assert checkpoint["subject_card"] == f"{gateway.url}/.well-known/agent-card.json"
    assert json.loads(await get(f"{gateway.url}/_receipts/ready"))["ready"]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("operation", ["send", "stream"])
async def test_a_signed_request_gets_a_receipt_that_cites_it(gateway, tls, caplog, dialect, operation):
    caller = calling(gateway, tls, dialect, identity=gateway.caller, acknowledge=True)
    await caller.call("get", id=await caller.begin("one-two three", operation))
    await caller.close()
    assert len(caller.verdicts) >= 2 and all(caller.verdicts)
    assert {each.receipt["issuer"] for each in caller.verdicts} == {gateway.did}
    assert gateway.caller.did in [claim.get("detail") for claim in caller.verdicts[0].receipt["claims"]]
    assert "not_acknowledged" not in caplog.text


async def test_events_arrive_while_the_stream_is_open(gateway, tls):
    caller, seen = calling(gateway, tls), b""
    opening = caller.open(**caller.request("stream", caller.message("early hang")))
    async with asyncio.timeout(30), opening as chunks, aclosing(chunks):
        while b"artifactUpdate" not in seen:
            seen += await anext(chunks)
    await caller.close()
    assert b"early" in seen and b"COMPLETED" not in seen


def test_the_commands_find_the_agent_by_its_url_or_its_did(gateway, tls):
    reach = "--allow-host", "localhost", "--ca-file", tls.ca_file
    called = run("call", gateway.url, "hello", "--stream", "--save", gateway.folder / "answer.json", *reach)
    assert called.code == 0 and "another path" not in called.out, called
    assert run("verify", gateway.folder / "answer.json", *reach).code == 0
    (gateway.folder / "answer.json").unlink()
    assert run("doctor", "--dir", gateway.folder / "identity", *reach).code == 0


@pytest.mark.parametrize("dialect", ["1.0-jsonrpc", "1.0-rest"])
async def test_the_agents_own_evidence_has_the_url_that_was_dialled(gateway, tls, dialect):
    caller, saved = calling(gateway, tls, dialect, identity=gateway.caller), gateway.folder / "bundle.json"
    task_id = await caller.begin("hello")
    await caller.close()
    kept = "--ledger", gateway.folder / "receipts.db", "--identity", gateway.folder / "identity"
    async with asyncio.timeout(30):  # the archive is written after the reply
        while gateway.url + "/" + ("rpc" if caller.rpc else "message:send") not in (
            bundle := (await asyncio.to_thread(run, "ledger", "bundle", task_id, *kept)).out
        ):
            await asyncio.sleep(0.1)
    saved.write_text(bundle)
    done = await asyncio.to_thread(run, "verify", saved, "--allow-host", "localhost", "--ca-file", tls.ca_file)
    assert done.code == 0 and "another path" not in done.out, done


@pytest.mark.parametrize("strips", [False, True])
async def test_a_did_log_is_served_under_the_prefix(tmp_path, tls, strips):
    port = free_port()
    identity = Identity.create(tmp_path / "identity", f"did:webvh:localhost%3A{port}:agents:quotes")
    site = SimpleNamespace(url=f"https://localhost:{port}/agents/quotes")
    site.trust = Trust(allow_hosts=["localhost"], ca_file=tls.ca_file)
    with (
        plain_agent() as upstream,
        proxy_process(upstream, tmp_path / "identity", "--public-url", site.url) as proxy,
        nginx(tmp_path, port, tls, location(proxy, strips)),
    ):
        caller = calling(site, tls)
        await caller.send("hello")
        await caller.close()
    assert [(bool(each), each.receipt["issuer"]) for each in caller.verdicts] == [(True, identity.did)]
