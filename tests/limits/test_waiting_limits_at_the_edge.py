"""Each limit on waiting: what is late by a little less is waited for, and what is late by a little more is not.

A real clock cannot tell those apart on a busy machine, so the limits are set high and the clock is moved.
"""

import asyncio
import json
import threading
import time
from contextlib import asynccontextmanager, closing

import aiohttp
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from support import DID, calls, listening_socket, serve
from support.scripted_agent import SLOT, ScriptedAgent
from support.sealing import REFUND, sealing_scene
from support.shells import Caller, receipt_of, serve_behind, serve_proxy
from yarl import URL

from a2a_receipts import Identity, Interceptor, Limits, Verifier
from a2a_receipts.adapters.aiohttp import receipts_client_middleware
from a2a_receipts.base.errors import LedgerUnavailable, Unresolvable
from a2a_receipts.ledger.memory import MemoryLedger
from a2a_receipts.ledger.sql import SqlLedger
from a2a_receipts.proxy.app import SERVICE, proxy_app
from a2a_receipts.seal import Gate
from a2a_receipts.seal.alerts import alerts
from a2a_receipts.seal.alerts.alert_store import AlertStore
from a2a_receipts.seal.config import AlertSettings, Webhook
from a2a_receipts.seal.gate.parking import Parking
from a2a_receipts.signing.signer import LocalSigner

LIMIT, MARGIN = 45, 10  # under the minute that asyncio allows a TLS handshake
STREAM = calls.send(method="SendStreamingMessage")

pytestmark = pytest.mark.parametrize("over", [0, 1], ids=["within", "past"])


@pytest.fixture
def delay(over, monkeypatch):
    """Takes just under or just over LIMIT seconds by the event loop's clock."""
    real, skipped = time.monotonic, 0
    monkeypatch.setattr(time, "monotonic", lambda: real() + skipped)

    async def wait():
        nonlocal skipped
        for _ in range(20):  # for the other side to begin its wait, which takes both time and turns of the loop
            await asyncio.sleep(0.01)
        skipped += LIMIT + (MARGIN if over else -MARGIN)
        await asyncio.sleep(5 if over else 0.05)  # time for the other side to give up, which cancels this

    return wait


@pytest.fixture
async def http():
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as session:
        yield session


def after(delay, function):
    async def delayed(*args, **options):
        await delay()
        return await function(*args, **options)

    return delayed


@asynccontextmanager
async def meanwhile(work):
    task = asyncio.ensure_future(work)
    try:
        yield task
    finally:
        task.cancel()


def agent_app(handler):
    app = web.Application()
    app.router.add_post("/", handler)
    return app


@asynccontextmanager
async def proxied(identity, handler, **limits):
    interceptor = Interceptor(identity, limits=Limits(**limits))
    async with serve(agent_app(handler)) as upstream, serve_proxy(interceptor, upstream) as url:
        yield url


async def finished(request):
    await request.read()
    return web.json_response(calls.reply(task=calls.task()))


def ending_after(delay):
    async def agent(request):
        response = await calls.open_stream(request)
        await delay()
        await response.write(calls.ending())
        return response

    return agent


async def is_cut(response):
    try:
        await response.read()
    except aiohttp.ClientPayloadError:
        return True
    return False


@pytest.mark.parametrize("part", ["sign", "recall", "keep"])
async def test_signing_seconds(over, delay, http, part):
    signer, limits = LocalSigner(Ed25519PrivateKey.generate()), Limits(signing_seconds=LIMIT)
    ledger = MemoryLedger(limits)
    holder = signer if part == "sign" else ledger
    setattr(holder, part, after(delay, getattr(holder, part)))
    interceptor = Interceptor(Identity(DID, signer), ledger=ledger, limits=limits)
    (agent := ScriptedAgent()).tasks["t-1"] = calls.task()
    async with serve_behind("aiohttp", interceptor, agent) as url:
        task = await Caller(http, url).call("get", id="t-1")
    assert task["artifacts"] and (receipt_of(task) is None) == over


async def test_settle_seconds_for_a_stream_to_close(over, delay, identity):
    async def agent(request):
        response = await calls.open_stream(request)
        await response.write(calls.ending())
        await delay()
        await response.write(b": goodbye\n\n")
        return response

    verifier = Verifier(did_documents={DID: identity.document}, limits=Limits(settle_seconds=LIMIT))
    async with (
        proxied(identity, agent) as url,
        aiohttp.ClientSession(middlewares=[receipts_client_middleware(verifier, issuer=DID)]) as http,
    ):
        text = await (await http.post(url, json=STREAM)).text()
    assert SLOT in text and ("goodbye" not in text) == over


async def test_settle_seconds_for_a_racing_reply(over, delay, http, identity):
    arrived = asyncio.Event()

    async def agent(request):
        if (await request.json())["method"] == "GetTask":
            return web.json_response(calls.reply(**calls.task()))
        arrived.set()
        await delay()
        return await finished(request)

    async with (
        proxied(identity, agent, settle_seconds=LIMIT, signing_seconds=2 * LIMIT) as url,
        meanwhile(http.post(url, json=calls.send(taskId="t-1"))),
    ):
        await arrived.wait()
        response = await http.post(url, json=STREAM | {"method": "GetTask", "params": {"id": "t-1"}})
        claims = receipt_of((await response.json())["result"])["claims"]
    assert [each["type"] for each in claims].count("a2a.request") == 1 - over


async def test_connect_seconds(over, delay, http, identity, tls):
    """The agent's port is open from the start, and its handshake is late."""
    with listening_socket() as listener:

        async def start_late():
            await delay()
            async with serve(agent_app(finished), listener=listener, tls=tls.server_context()):
                await asyncio.Future()

        interceptor = Interceptor(identity, limits=Limits(connect_seconds=LIMIT))
        upstream = f"https://localhost:{listener.getsockname()[1]}"
        app = proxy_app(interceptor, upstream, "https://agent.example", upstream_tls=tls.client_context())
        async with serve(app) as url, meanwhile(start_late()):
            assert (await http.post(url, json=calls.send())).status == [200, 504][over]


async def test_request_seconds(over, delay, identity):
    body = json.dumps(calls.send()).encode()
    async with proxied(identity, finished, request_seconds=LIMIT) as url:
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)

        async def send_the_rest():
            await delay()
            writer.write(body[1:])

        writer.write(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n{" % len(body))
        async with meanwhile(send_the_rest()):
            with closing(writer):
                assert (await reader.readline()).split()[1] == [b"200", b"408"][over]


async def test_reply_seconds_before_the_reply(over, delay, http, identity):
    async with proxied(identity, after(delay, finished), reply_seconds=LIMIT) as url:
        assert (await http.post(url, json=calls.send())).status == [200, 504][over]


async def test_reply_seconds_bounds_each_silence_and_not_their_sum(over, delay, http, identity):
    async def agent(request):
        await (response := web.StreamResponse(headers={"Content-Type": "application/json"})).prepare(request)
        for piece in (b" ", json.dumps(calls.reply(task=calls.task())).encode()):
            await delay()
            await response.write(piece)
        return response

    async with proxied(identity, agent, reply_seconds=LIMIT) as url:
        assert (await http.post(url, json=calls.send())).status == [200, 504][over]


async def test_reply_seconds_of_a_caller_who_has_stopped_reading(over, delay, http, identity):
    async def agent(request):
        await (response := web.StreamResponse()).prepare(request)
        try:
            while not waited.is_set():  # the buffers on the way fill, however large they are
                writing = asyncio.ensure_future(response.write(bytes(2**20)))
                if (await asyncio.wait([writing], timeout=0.3))[1]:
                    blocked.set()
                await writing
        finally:
            waited.set()
        return response

    blocked, waited = asyncio.Event(), asyncio.Event()
    async with proxied(identity, agent, reply_seconds=LIMIT) as url:
        response = await http.post(url, data=b"not A2A")
        await blocked.wait()
        async with meanwhile(delay()) as late, meanwhile(waited.wait()) as dropped:
            await asyncio.wait([late, dropped], return_when=asyncio.FIRST_COMPLETED)
        waited.set()
        assert await is_cut(response) == over


async def test_stream_seconds(over, delay, http, identity):
    async with proxied(identity, ending_after(delay), stream_seconds=LIMIT, reply_seconds=LIMIT / 2) as url:
        assert await is_cut(await http.post(url, json=STREAM)) == over


async def test_drain_seconds(over, delay, http, identity):
    async with serve(agent_app(ending_after(delay))) as upstream:
        app = proxy_app(Interceptor(identity, limits=Limits(drain_seconds=LIMIT)), upstream, "https://agent.example")
        async with serve(app) as url, http.post(url, json=STREAM):
            await app[SERVICE].drain()
            assert app[SERVICE].open_exchanges == over


async def test_ledger_stall_seconds(over, delay, tmp_path):
    entered, released = threading.Event(), threading.Event()

    async def release():
        await asyncio.to_thread(entered.wait, 30)
        await delay()
        released.set()

    with closing(SqlLedger(tmp_path / "ledger.db", Limits(ledger_stall_seconds=LIMIT))) as ledger:
        async with meanwhile(release()):
            work = ledger.run(lambda _: (entered.set(), released.wait(30)))
            (outcome,) = await asyncio.gather(work, return_exceptions=True)
        released.set()
    assert isinstance(outcome, LedgerUnavailable) == over


async def test_fetch_seconds_of_a_document(over, delay, identity):
    class Host:
        async def resolve(self, did):
            await delay()
            return identity.document

    resolving = Verifier([Host()], limits=Limits(fetch_seconds=LIMIT)).resolve(DID)
    (outcome,) = await asyncio.gather(resolving, return_exceptions=True)
    assert isinstance(outcome, Unresolvable) == over


async def test_fetch_seconds_of_a_revocation_list(over, delay, identity, tmp_path):
    watched = asyncio.Event()  # the gate's first look at the list is not the action's

    async def feed(request):
        if watched.is_set():
            await delay()
        watched.set()
        return await scene.issuer.feed(request)

    app = web.Application()
    app.router.add_get("/list", feed)
    async with sealing_scene(tmp_path, identity) as scene, serve(app) as url:
        limits = Limits(fetch_seconds=LIMIT, signing_seconds=2 * LIMIT, ledger_stall_seconds=2 * LIMIT)
        await scene.start(limits=limits, feed=f"{url}/list", more="[alerts]\nwatch_every = 3600")
        await watched.wait()
        outcome = await scene.attempt(await scene.approve())
    assert outcome == ["ALLOWED", "REVOCATIONS_UNAVAILABLE"][over]


async def test_the_wait_for_an_alerts_channel(over, delay, tmp_path, monkeypatch):
    assert alerts.SENDING_SECONDS == 10
    monkeypatch.setattr(alerts, "SENDING_SECONDS", LIMIT)
    async with serve(agent_app(after(delay, finished))) as url:
        kept = alerts.Alerts(AlertSettings(store=tmp_path / "alerts.db", webhooks=[Webhook(url=url)]))
        await kept.report("concern", "1", "help")
        await kept.finish()
    assert [(each["delivered"], each["waiting"]) for each in kept.store.listed()] == [(1 - over, over)]


async def test_a_stopping_gates_wait_for_its_last_alert(over, delay, identity, tmp_path, monkeypatch):
    assert alerts.LAST_DELIVERY_SECONDS == 3
    monkeypatch.setattr(alerts, "LAST_DELIVERY_SECONDS", LIMIT)
    monkeypatch.setattr(alerts, "SENDING_SECONDS", 2 * LIMIT)
    async with sealing_scene(tmp_path, identity) as scene, serve(agent_app(after(delay, finished))) as url:
        settings = scene.settings(more=f'[alerts]\nwatch_every = 3600\n[[alerts.webhooks]]\nurl = "{url}"')
        async with Gate(settings, tmp_path / "ledger.db") as gate:
            await gate.report_concern("help")
        assert [(each["delivered"], each["waiting"]) for each in gate.alerts.store.listed()] == [(1 - over, over)]


async def test_fetch_seconds_of_a_gate_that_parks(over, delay, identity, tmp_path, monkeypatch):
    async def park(_):
        await delay()
        return web.json_response({"code": "DESK_FULL"})

    monkeypatch.setenv("DESK_TOKEN", "token")
    app = web.Application()
    app.router.add_post("/gate/actions", park)
    async with sealing_scene(tmp_path, identity) as scene, serve(app) as url:
        settings = scene.settings(more=f'[desk]\nurl = "{url}"\ntoken_env = "DESK_TOKEN"')
        verifier = Verifier(limits=Limits(fetch_seconds=LIMIT))
        async with Gate(settings, tmp_path / "ledger.db", verifier=verifier) as gate:
            assert await Parking(gate).park(REFUND) == {"desk": ["DESK_FULL", "DESK_UNAVAILABLE"][over]}


@pytest.fixture
async def office(identity, tmp_path, monkeypatch):
    pytest.importorskip("webauthn")
    from support.desks import Office

    async with sealing_scene(tmp_path, identity) as scene:
        yield Office(scene, monkeypatch)


async def test_the_desks_wait_for_a_body(over, delay, office, monkeypatch):
    async def late_body():
        yield b"{"
        await delay()
        yield b"}"

    monkeypatch.setattr(Limits, "request_seconds", LIMIT)
    await office.start()
    url = f"{office.url}/api/sign-in/options"
    async with office.http.post(url, data=late_body(), headers={"Origin": office.origin}) as response:
        assert (response.status, "did not arrive" in await response.text()) == ([200, 400][over], over)


async def test_a_stopping_desks_wait_for_its_last_alert(over, delay, office, tmp_path, monkeypatch):
    from a2a_receipts.seal.desk.config import Channels

    assert alerts.LAST_DELIVERY_SECONDS == 3
    monkeypatch.setattr(alerts, "LAST_DELIVERY_SECONDS", LIMIT)
    monkeypatch.setattr(alerts, "SENDING_SECONDS", 2 * LIMIT)
    stopping = asyncio.Event()  # the clock must not move before the desk's wait begins
    async with serve(agent_app(after(stopping.wait, after(delay, finished)))) as url:
        await office.start({"alerts": (told := Channels(store=tmp_path / "told.db", webhooks=[Webhook(url=url)]))})
        await office.as_gate("/api/decide", {}, token="a-jobs-token")
        stopping.set()
        await office.stop()
        assert [(each["delivered"], each["waiting"]) for each in AlertStore(told.store).listed()] == [(1 - over, over)]
