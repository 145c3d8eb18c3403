"""One budget for the memory of all bodies: requests past it are refused for now, and replies wait."""

import asyncio
import gc
import gzip
import json
import threading
import tracemalloc
from contextlib import asynccontextmanager, contextmanager

import aiohttp
import pytest
from support import calls
from support.scripted_agent import Answer, ScriptedAgent
from support.sealing import REFUND, eventually, gated_call, sealing_scene
from support.shells import SHELLS, Caller, message, receipt_of, serve_behind

from a2a_receipts import Interceptor, Limits
from a2a_receipts.base import memory
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.base.limits import MIB
from a2a_receipts.base.threads import to_its_end
from a2a_receipts.core.server import ServerCall
from a2a_receipts.format import jsontext
from a2a_receipts.runtime.budget import Share, pools
from a2a_receipts.wire.cost import measure

each_shell = pytest.mark.parametrize("shell", SHELLS)
BUDGET = 24 * MIB
HELD, READING = pools(BUDGET, False)
FETCH_HELD, FETCH_READING = pools(BUDGET, True)
LARGE = "x" * 600_000
GZIP = {"Content-Encoding": "gzip"}


def is_idle():
    return not any(pool.used or pool.overdrawn or pool.waiting for pool in (HELD, READING, FETCH_HELD, FETCH_READING))


@pytest.fixture(autouse=True)
def _room_is_given_back_without_the_collector(monkeypatch):
    monkeypatch.delattr(Share, "__del__")


@contextmanager
def full(*these):
    for pool in these:
        pool.used += pool.size
    try:
        yield
    finally:
        for pool in these:
            pool.used -= pool.size
            pool.wake()


@asynccontextmanager
async def served(shell, identity, agent, mode="refuse", **limits):
    interceptor = Interceptor(identity, mode=mode, limits=Limits(in_flight_bytes=BUDGET, **limits))
    async with serve_behind(shell, interceptor, agent) as url, aiohttp.ClientSession() as session:
        yield Caller(session, url)
        await eventually(is_idle)


def answering_at_length():
    async def script(turn):
        turn.chunk(LARGE)
        turn.status("COMPLETED")

    agent = ScriptedAgent()
    agent.script, agent.keeps_history = script, False
    return agent


@each_shell
@pytest.mark.parametrize("mode", ["observe", "refuse"])
@pytest.mark.parametrize("pool", [HELD, READING], ids=["held", "reading"])
@pytest.mark.parametrize("headers", [{}, GZIP], ids=["plain", "gzip"])
async def test_without_room_a_large_request_is_refused_for_now_and_a_small_one_served(
    shell, identity, mode, pool, headers
):
    agent, body = ScriptedAgent(), json.dumps(calls.send(LARGE)).encode()
    body = gzip.compress(body) if headers else body
    async with served(shell, identity, agent, mode) as caller:
        with full(pool):
            response = await caller.session.post(f"{caller.url}/rpc", data=body, headers=headers)
            error = (await response.json())["error"]
            assert (response.status, response.headers["Retry-After"], error["code"]) == (503, "10", -31091)
            assert error["data"][0]["metadata"] == {"reason": "BUSY", "retryable": "true"}
            assert not agent.seen
            assert receipt_of(await caller.call("send", message=message()))
        response = await caller.session.post(f"{caller.url}/rpc", data=body, headers=headers)
        assert receipt_of((await response.json())["result"]["task"])


@each_shell
@pytest.mark.parametrize("part", [{"text": LARGE * 4}, {"data": [{}] * 50_000}], ids=["bytes", "values"])
async def test_a_small_gzip_body_that_could_never_be_read_is_refused_for_good(shell, identity, part):
    agent, body = ScriptedAgent(), gzip.compress(json.dumps(calls.send(parts=[part])).encode())
    async with served(shell, identity, agent) as caller:
        response = await caller.session.post(f"{caller.url}/rpc", data=body, headers=GZIP)
        assert (response.status, agent.seen) == (413, [])


@each_shell
async def test_what_an_open_call_keeps_of_a_gzip_body_stays_counted(shell, identity):
    agent, go_on = ScriptedAgent(), asyncio.Event()
    body = gzip.compress(json.dumps(calls.send(messageId="m" * 200_000)).encode())

    async def waiting(_):
        await go_on.wait()

    agent.override = waiting
    async with served(shell, identity, agent) as caller:
        posting = asyncio.ensure_future(caller.session.post(f"{caller.url}/rpc", data=body, headers=GZIP))
        await eventually(lambda: agent.seen)
        assert HELD.used > 200_000 and not READING.used
        go_on.set()
        await (await posting).read()


@each_shell
@pytest.mark.parametrize("operation", ["send", "stream"])
async def test_a_reply_waits_for_room_and_is_then_signed(shell, identity, operation):
    async with served(shell, identity, answering_at_length()) as caller:
        with full(READING):
            calling = asyncio.create_task(caller.call(operation, message=message()))
            await eventually(lambda: READING.waiting)
        assert receipt_of(await calling)


@each_shell
@pytest.mark.parametrize("operation", ["send", "stream"])
async def test_a_reply_that_never_finds_room_arrives_whole(shell, identity, operation, caplog):
    async with served(shell, identity, answering_at_length(), room_seconds=0.01) as caller:
        with full(READING):
            async with caller.request(operation, message=message()) as response:
                body = await response.text()
    assert LARGE in body and "COMPLETED" in body and "a2a.outcome" not in body
    assert "no room for it within in_flight_bytes" in caplog.text


@each_shell
@pytest.mark.parametrize("operation", ["send", "stream"])
async def test_replies_take_turns_even_while_open_requests_hold_all_the_room(shell, identity, operation):
    async with served(shell, identity, answering_at_length()) as caller:
        with full(HELD):
            ends = await asyncio.gather(*(caller.call(operation, message=message()) for _ in range(12)))
    assert all(map(receipt_of, ends))


@each_shell
async def test_no_call_begins_while_too_many_replies_wait(shell, identity):
    agent, calling = answering_at_length(), []
    async with served(shell, identity, agent) as caller:
        with full(READING):
            while len(calling) <= BUDGET // (2 * MIB):
                calling.append(asyncio.create_task(caller.call("send", message=message())))
                await eventually(lambda: len(READING.waiting) + len(HELD.waiting) == len(calling))
            assert (await caller.call("send", message=message()))["error"]["code"] == -31091
            assert len(agent.seen) == len(calling)
        assert all(map(receipt_of, await asyncio.gather(*calling)))


@each_shell
async def test_a_gzipped_reply_is_counted_after_inflating(shell, identity):
    agent, body = ScriptedAgent(), gzip.compress(json.dumps(calls.reply(task=calls.task(LARGE))).encode())
    agent.override = lambda _: asyncio.sleep(0, Answer(body, headers=GZIP))
    async with served(shell, identity, agent) as caller:
        with full(READING):
            calling = asyncio.create_task(caller.call("send", message=message()))
            await eventually(lambda: any(wanted > len(LARGE) for wanted, _ in READING.waiting.values()))
        assert receipt_of(await calling)


@pytest.mark.parametrize("shell", ["proxy", "asgi"])
async def test_a_fetched_task_waits_for_its_own_room_and_for_no_reply(shell, identity):
    agent = answering_at_length()
    async with served(shell, identity, agent) as caller:
        task = await caller.call("send", message=message())
        end = {"taskId": task["id"], "contextId": task["contextId"], "status": task["status"]}
        answer = Answer(calls.event(statusUpdate=end), "text/event-stream")
        agent.override = lambda body: asyncio.sleep(0, answer if b"SubscribeToTask" in body else None)
        with full(HELD, READING):
            with full(FETCH_READING):
                calling = asyncio.create_task(caller.call("subscribe", id=task["id"]))
                await eventually(lambda: FETCH_READING.waiting)
            assert receipt_of(await calling) == receipt_of(task)


@pytest.mark.parametrize("shell", ["proxy", "asgi"])
@pytest.mark.parametrize("operation", ["send", "stream"])
async def test_an_ended_call_is_freed_without_the_collector(shell, identity, tmp_path, operation):
    def open_calls():
        return sum(type(each) is ServerCall for each in gc.get_objects())

    interceptor = Interceptor(identity, ledger=tmp_path / "ledger.db")
    async with serve_behind(shell, interceptor, answering_at_length()) as url, aiohttp.ClientSession() as session:
        gc.collect()
        gc.disable()
        try:
            before = open_calls()
            assert receipt_of(await Caller(session, url).call(operation, message=message()))
            await eventually(lambda: open_calls() <= before)
        finally:
            gc.enable()
            interceptor.close()


@pytest.mark.parametrize("pool", [HELD, READING], ids=["held", "reading"])
async def test_a_gate_without_room_uses_up_no_seal(tmp_path, identity, pool):
    async with sealing_scene(tmp_path, identity) as scene:
        await scene.start(limits=Limits(in_flight_bytes=BUDGET))
        path, call = gated_call(REFUND, [await scene.issuer.approve()])
        body = json.dumps(call).encode().ljust(100_000)
        with full(pool):
            assert await scene.post(path, body) == "BUSY"
            assert (scene.response.status, scene.agent.seen) == (503, [])
        assert receipt_of(await scene.post(path, body))
        await eventually(is_idle)


async def test_a_large_reply_is_not_overtaken_for_ever():
    first, large, later = Share(READING), Share(READING), Share(READING)
    assert first.take(READING.size // 3)
    waiting = asyncio.create_task(large.wait_for(READING.largest, 20))
    await eventually(lambda: READING.waiting)
    assert not later.take(READING.size // 3)
    first.shrink()
    await waiting
    assert later.take(READING.size // 64)
    large.shrink()
    later.shrink()
    assert is_idle()


async def test_a_caller_who_leaves_frees_no_room_while_a_thread_still_works():
    go_on = threading.Event()
    working = asyncio.create_task(to_its_end(go_on.wait, 20))
    await asyncio.sleep(0)
    working.cancel()
    assert not (await asyncio.wait([working], timeout=0.05))[0]
    go_on.set()
    with pytest.raises(asyncio.CancelledError):
        await working


@pytest.mark.parametrize(
    "item", ["{}", "[[]]", "1e-7", '{"a":"b"}', '"\\",["', '"\\\\"', f'"{LARGE}"', f'"😀{LARGE}"'], ids=lambda s: s[:9]
)
@pytest.mark.parametrize("chunk_bytes", [1001, MIB])
def test_the_estimate_covers_parsing(item, chunk_bytes):
    body = f"[{','.join([item] * (4 if len(item) > 100 else 20_000))}]".encode()
    size, cost = measure([body[at : at + chunk_bytes] for at in range(0, len(body), chunk_bytes)], None, len(body))
    assert (size, cost) == measure([gzip.compress(body)], "gzip", len(body))
    tracemalloc.start()
    try:
        value = jsontext.loads(body.decode())
        held = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert value and size == len(body) and held + len(body) < cost


@pytest.mark.parametrize(
    ("container", "workers", "budget"), [("max", 1, 3072), ("max", 8, 2048), (512 * MIB, 1, 256), (512 * MIB, 4, 64)]
)
def test_the_default_follows_the_container_and_its_workers(monkeypatch, container, workers, budget):
    files = {"meminfo": f"MemTotal: {6 * MIB} kB", "cgroup": "0::/pod/app\n", "memory.max": f"{container}\n"}
    monkeypatch.setattr(memory.Path, "read_text", lambda file: files.get(file.name, ""))
    monkeypatch.setattr(memory, "_workers", workers)
    assert memory.default_budget.__wrapped__() == budget * MIB


@pytest.mark.parametrize("value", [0, 1.5, "1"])
def test_the_budget_is_a_whole_number(value):
    with pytest.raises(ConfigError, match="in_flight_bytes must be a whole number"):
        Limits(in_flight_bytes=value)
