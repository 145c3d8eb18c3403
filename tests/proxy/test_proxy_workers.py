import asyncio
import os
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families
from support import cli, serve
from support.calls import ending, open_stream, reply, send, task
from support.processes import proxy_process
from support.sealing import eventually, sealing_scene
from support.stores import rows

from a2a_receipts.format.receipt import SLOT
from a2a_receipts.web import HEADERS, verifier_page

TWO = "--workers", "2", "--metrics-listen", "127.0.0.1:0"


@pytest.fixture
async def agent():
    """A task's id is the text of its message."""
    release = asyncio.Event()

    async def handle(request):
        call = await request.json()
        if call["method"] == "SendMessage":
            return web.json_response(reply(task=task(task_id=call["params"]["message"]["parts"][0]["text"])))
        response = await open_stream(request)
        await release.wait()
        await response.write(ending())
        return response

    app = web.Application()
    app.router.add_post("/", handle)
    async with serve(app) as url:
        yield url, release


def workers_of(proxy):
    return [each["pid"] for each in proxy.events("worker_started")]


def state_of(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def has_ended(pid):
    return state_of(pid) in (None, "Z")


async def at_each_worker(proxy, call):
    """Steers a call to each of two workers by freezing the other."""
    results = []
    for frozen in workers_of(proxy)[-2:]:
        os.kill(frozen, signal.SIGSTOP)
        try:
            await eventually(lambda pid=frozen: state_of(pid) == "T")
            results.append(await call())
        finally:
            os.kill(frozen, signal.SIGCONT)
    return results


async def receipt_from(url, task_id, **options):
    async with aiohttp.request("POST", url, json=send(task_id), **options) as response:
        return (await response.json())["result"]["task"].get("metadata", {}).get(SLOT)


async def metrics_of(proxy):
    async with aiohttp.request("GET", proxy.events("proxy_started")[0]["metrics"]) as response:
        families = text_string_to_metric_families(await response.text())
    return {each.name.removeprefix("a2a_receipts_"): each.value for family in families for each in family.samples}


async def until_metric(proxy, name, value):
    async with asyncio.timeout(20):
        while (await metrics_of(proxy)).get(name) != value:
            await asyncio.sleep(0.05)


async def test_workers_share_a_port_and_a_ledger_over_tls(agent, tmp_path, identity, verifier, tls, ledger_location):
    flags = "--ledger", ledger_location, "--tls-cert", tls.cert_file, "--tls-key", tls.key_file
    with proxy_process(agent[0], tmp_path / "identity", *TWO, *flags) as proxy:
        url, context = f"https://localhost:{proxy.port}", tls.client_context()
        first, second = await at_each_worker(proxy, lambda: receipt_from(url, "same", ssl=context))
        assert first == second and await verifier.verify(first)
        assert all(await asyncio.gather(*(receipt_from(url, f"t-{n}", ssl=context) for n in range(40))))
        await until_metric(proxy, "receipts_issued_total", 41)
        assert [each["receipts_issued_total"] for each in await at_each_worker(proxy, lambda: metrics_of(proxy))] == [
            41
        ] * 2
    assert len(rows(ledger_location, "a2a_issued")) == 41
    assert (
        cli(
            "ledger", "audit", "--ledger", ledger_location, "--did-documents", tmp_path / "identity/did.json"
        ).returncode
        == 0
    )


async def test_a_stop_drains_every_worker(agent, tmp_path, identity):
    with proxy_process(agent[0], tmp_path / "identity", *TWO) as proxy:
        ready = proxy.events("proxy_started")[0]["metrics"].replace("/metrics", "/ready")
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as session:
            call = send(method="SendStreamingMessage")
            streams = await at_each_worker(proxy, lambda: session.post(proxy.url, json=call))
            await until_metric(proxy, "open_exchanges", 2)
            assert (await session.get(ready)).status == 200
            proxy.process.terminate()
            async with asyncio.timeout(20):
                while [each.status for each in await at_each_worker(proxy, lambda: session.get(ready))] != [503] * 2:
                    await asyncio.sleep(0.02)
            with pytest.raises(aiohttp.ClientConnectorError):
                await session.post(proxy.url, json=send())
            agent[1].set()
            assert [SLOT in await each.text() for each in streams] == [True] * 2
        assert await asyncio.to_thread(proxy.process.wait, 30) == 0
        assert all(map(has_ended, workers_of(proxy))) and not proxy.events("worker_ended")
        assert [len(proxy.events(f"proxy_{each}")) for each in ("started", "draining", "stopped")] == [1, 1, 1]


async def test_dead_workers_are_replaced_without_the_ledger_and_their_counts_stay(agent, tmp_path, identity):
    (store := tmp_path / "store").mkdir()
    with proxy_process(agent[0], tmp_path / "identity", *TWO, "--ledger", "store/receipts.db") as proxy:
        names = iter("ab")
        await at_each_worker(proxy, lambda: receipt_from(proxy.url, next(names)))
        await until_metric(proxy, "receipts_issued_total", 2)
        store.rename(tmp_path / "away")
        for pid in (killed := workers_of(proxy)):
            os.kill(pid, signal.SIGKILL)
        await eventually(lambda: len(workers_of(proxy)) == 4)
        assert sorted((each["pid"], each["exit_code"]) for each in proxy.events("worker_ended")) == [
            (pid, -signal.SIGKILL) for pid in sorted(killed)
        ]
        metrics = await metrics_of(proxy)
        assert (metrics["receipts_issued_total"], metrics["workers_ended_total"]) == (2, 2)
        assert await receipt_from(proxy.url, "c") is None
        (tmp_path / "away").rename(store)
        async with asyncio.timeout(20):
            while not await receipt_from(proxy.url, "c"):
                await asyncio.sleep(0.1)
        await until_metric(proxy, "receipts_issued_total", 3)


def impatient(folder):
    (settings := folder / "proxy.toml").write_text("[limits]\nworker_seconds = 3")
    return "--config", settings


def is_locked(ledger):
    with closing(sqlite3.connect(ledger, timeout=0.3, isolation_level=None)) as database:
        try:
            database.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
        return False


async def freeze_in_a_commit(pid, ledger):
    while True:
        os.kill(pid, signal.SIGSTOP)
        if await asyncio.to_thread(lambda: is_locked(ledger) and is_locked(ledger)):
            return
        os.kill(pid, signal.SIGCONT)
        await asyncio.sleep(0.01)


async def test_a_worker_that_freezes_with_the_ledgers_lock_is_replaced(agent, tmp_path, identity):
    async def keep_calling(name):
        for number in count():
            with suppress(aiohttp.ClientError):
                seen.append(await receipt_from(proxy.url, f"{name}-{number}"))

    ledger, seen = tmp_path / "receipts.db", []
    with proxy_process(agent[0], tmp_path / "identity", *TWO, *impatient(tmp_path)) as proxy:
        frozen, other = workers_of(proxy)
        callers = [asyncio.create_task(keep_calling(name)) for name in "abcdefgh"]
        try:
            async with asyncio.timeout(60):
                await freeze_in_a_commit(frozen, ledger)
                await eventually(lambda: len(workers_of(proxy)) == 3)
                while not await receipt_from(proxy.url, "after"):
                    await asyncio.sleep(0.1)
        finally:
            for each in callers:
                each.cancel()
            await asyncio.wait(callers)
            if not has_ended(frozen):
                os.kill(frozen, signal.SIGCONT)
        assert [each["pid"] for each in proxy.events("worker_hung")] == [frozen] and not has_ended(other)
        assert [(each["pid"], each["exit_code"]) for each in proxy.events("worker_ended")] == [(frozen, -9)]
    stored = {content_id.hex() for (content_id,) in rows(str(ledger), "a2a_issued", "content_id")}
    assert {each["content_id"] for each in seen if each} <= stored


async def test_a_pause_of_the_whole_proxy_costs_no_worker(agent, tmp_path, identity):
    with proxy_process(agent[0], tmp_path / "identity", *TWO, *impatient(tmp_path), start_new_session=True) as proxy:
        os.killpg(proxy.process.pid, signal.SIGSTOP)
        try:
            await asyncio.sleep(4)
            proxy.process.send_signal(signal.SIGCONT)  # the supervisor wakes first
            await asyncio.sleep(0.3)
        finally:
            os.killpg(proxy.process.pid, signal.SIGCONT)
        assert await receipt_from(proxy.url, "t")
        await until_metric(proxy, "receipts_issued_total", 1)
        assert len(workers_of(proxy)) == 2 and not proxy.events("worker_hung")


HALF_A_REPORT = """
import os, signal
from pathlib import Path
from a2a_receipts.proxy.workers import Supervisor

def serve(link):
    if Path("froze").exists():
        return os.kill(os.getppid(), signal.SIGTERM)
    Path("froze").touch()
    os.write(link._pipe.fileno(), (100).to_bytes(4))
    os.kill(os.getpid(), signal.SIGSTOP)

Supervisor(1, serve, 0).run(int)
"""


def test_a_worker_that_freezes_half_way_through_a_report_is_replaced(tmp_path):
    done = subprocess.run([sys.executable, "-c", HALF_A_REPORT], cwd=tmp_path, capture_output=True, timeout=60)
    assert done.returncode == 0 and done.stderr.count(b"worker_hung") == 1


async def test_workers_drain_and_end_when_the_supervisor_is_killed(agent, tmp_path, identity):
    with proxy_process(agent[0], tmp_path / "identity", *TWO) as proxy:
        async with aiohttp.request("POST", proxy.url, json=send(method="SendStreamingMessage")) as response:
            proxy.process.kill()
            await eventually(lambda: any(map(has_ended, workers_of(proxy))))
            agent[1].set()
            assert SLOT in await response.text()
        await eventually(lambda: all(map(has_ended, workers_of(proxy))))


async def test_a_seal_works_once_among_the_workers_and_the_gate_serves_the_verifier(tmp_path, identity):
    async with sealing_scene(tmp_path, identity) as scene:
        with proxy_process(scene.upstream, tmp_path / "identity", *TWO, "--gate", scene.settings()) as proxy:

            async def kept_connection():
                session = await scene.stack.enter_async_context(aiohttp.ClientSession())
                await (await session.get(f"{proxy.url}/_receipts/health")).read()
                return session

            # A gate writes in the background, so a frozen one might hold the ledger's lock.
            seal, outcomes = await scene.approve(), []
            for session in await at_each_worker(proxy, kept_connection):
                scene.http = session
                outcomes.append(await scene.attempt(seal, url=proxy.url))
            assert outcomes == ["ALLOWED", "ALREADY_USED"] and len(scene.agent.ran) == 1
            async with scene.http.get(f"{proxy.url}/_receipts/verifier") as response:
                assert await response.read() == verifier_page() and HEADERS.items() <= response.headers.items()


async def test_a_worker_that_cannot_start_is_retried_at_a_pace(tmp_path, identity):
    async with sealing_scene(tmp_path, identity) as scene:
        (store := tmp_path / "store").mkdir()
        gate = scene.settings(more='[alerts]\nstore = "store/alerts.db"\nwatch_every = 600')
        with proxy_process(scene.upstream, tmp_path / "identity", *TWO, "--gate", gate) as proxy:
            store.rename(tmp_path / "away")
            os.kill(workers_of(proxy)[0], signal.SIGKILL)
            await eventually(lambda: len(proxy.events("worker_failed")) >= 3)
            (tmp_path / "away").rename(store)
            await eventually(lambda: len(workers_of(proxy)) == 3)
            failures = proxy.events("worker_failed")[:3]
            assert len({each["time"] for each in failures}) > 1 and "alerts.db" in failures[0]["cause"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--workers", "0"], "from 1 to"),
        (["--workers", "8080"], "from 1 to"),
        (["--tls-cert", "a", "--tls-key", "b"], "not a PEM certificate"),
        (["--gate", "nowhere.toml"], "nowhere.toml"),
        (["--ledger", "nowhere/receipts.db"], "cannot be opened"),
    ],
)
def test_a_bad_setting_is_named_once_and_no_worker_starts(tmp_path, identity, flags, message):
    places = "--upstream", "http://127.0.0.1:9", "--listen", "127.0.0.1:0"
    done = cli("proxy", *places, *TWO, *flags, cwd=tmp_path, timeout=60)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and message in line


async def test_the_soft_limit_on_open_files_does_not_bound_the_streams(agent, tmp_path, identity):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    with proxy_process(agent[0], tmp_path / "identity", preexec_fn=few_files) as proxy:
        async with asyncio.timeout(20), aiohttp.ClientSession() as session:
            streams = [await session.post(proxy.url, json=send(method="SendStreamingMessage")) for _ in range(50)]
            agent[1].set()
            assert all([SLOT in await each.text() for each in streams])


async def test_a_signal_that_comes_again_as_a_worker_exits_is_no_failure(agent, tmp_path, identity):
    """A terminal or a service manager signals each worker, and so does the supervisor."""
    with proxy_process(agent[0], tmp_path / "identity", *TWO, start_new_session=True) as proxy:
        async with asyncio.timeout(20):
            while not all(map(has_ended, workers_of(proxy))):
                os.killpg(proxy.process.pid, signal.SIGTERM)
                await asyncio.sleep(0)
        await eventually(lambda: proxy.events("proxy_stopped"))
        assert proxy.events("worker_ended") == []
