"""Each settable limit on size or number, and each on time that a moved clock can test: at it, and one past it."""

import asyncio
import gzip
import json
import threading
import time
from contextlib import asynccontextmanager, closing, nullcontext
from functools import partial
from types import SimpleNamespace

import aiohttp
import pytest
from a2a_receipts.vectors import kit
from support import DID, calls
from support.scripted_agent import Answer, ScriptedAgent
from support.shells import SHELLS, Caller, receipt_of, serve_behind
from support.stores import OUTCOME, key, rows

from a2a_receipts import Interceptor, Limits, Verifier
from a2a_receipts.base.errors import LedgerUnavailable, Unresolvable
from a2a_receipts.did import cache
from a2a_receipts.did.document import Wanted
from a2a_receipts.format.canonical import canonical
from a2a_receipts.format.claims import claim
from a2a_receipts.ledger.memory import MemoryLedger
from a2a_receipts.ledger.protocol import Keep
from a2a_receipts.ledger.sql import SqlLedger
from a2a_receipts.runtime.driver import by_size
from a2a_receipts.wire.sse import Framer

pytestmark = pytest.mark.parametrize("over", [0, 1], ids=["at", "past"])
each_shell = pytest.mark.parametrize("shell", SHELLS)
each_coding = pytest.mark.parametrize("gzipped", [False, True], ids=["plain", "gzip"])
PINNED = kit.documents(kit.method())


@asynccontextmanager
async def answering(shell, identity, answer, **limits):
    agent = ScriptedAgent()
    agent.override = lambda _: asyncio.sleep(0, answer)
    interceptor = Interceptor(identity, limits=Limits(**limits))
    async with serve_behind(shell, interceptor, agent) as url, aiohttp.ClientSession() as session:
        yield Caller(session, url)


def padded(value, size, gzipped=False):
    body = json.dumps(value).encode().ljust(size)
    return (gzip.compress(body), {"Content-Encoding": "gzip"}) if gzipped else (body, {})


@each_shell
@each_coding
async def test_body_bytes_of_a_request(over, shell, gzipped, identity):
    body, headers = padded(calls.send(), 5000 + over, gzipped)
    answer = Answer(json.dumps(calls.reply(task=calls.task())).encode())
    async with answering(shell, identity, answer, body_bytes=5000) as caller:
        response = await caller.session.post(f"{caller.url}/rpc", data=body, headers=headers)
        assert ("result" not in await response.json()) == over


@each_shell
@each_coding
async def test_body_bytes_of_a_reply(over, shell, gzipped, identity):
    body, headers = padded(calls.reply(**calls.task()), 5000 + over, gzipped)
    async with answering(shell, identity, Answer(body, headers=headers), body_bytes=5000) as caller:
        task = await caller.call("get", id="t-1")
    assert task["artifacts"] == calls.task()["artifacts"] and (receipt_of(task) is None) == over


@pytest.mark.parametrize("form", [bytes, bytes.decode])
async def test_body_bytes_of_a_saved_task(over, form):
    text = canonical(calls.task("é")).ljust(5000 + over)
    verdict = await Verifier(did_documents={}, limits=Limits(body_bytes=5000)).verify_task(form(text))
    assert verdict.reason == ["NO_RECEIPT", "MALFORMED"][over]


@each_shell
async def test_event_bytes(over, shell, identity):
    async def events():
        yield calls.event(task=calls.task()).rstrip().ljust(4999 + over) + b"\n\n"  # the blank line does not count

    async with answering(shell, identity, Answer(events(), "text/event-stream"), event_bytes=5000) as caller:
        task = await caller.call("subscribe", id="t-1")
    assert task["artifacts"] == calls.task()["artifacts"] and (receipt_of(task) is None) == over


def test_event_bytes_are_refused_before_the_line_ends(over):
    framer = Framer(100)
    with pytest.raises(ValueError, match="larger than 100") if over else nullcontext():
        assert not list(framer.feed(b"data: ".ljust(100 + over)))
    assert len(framer.unread()) == 100 + over


@each_shell
async def test_artifacts_per_task_at_its_default(over, shell, identity):
    artifacts = [{"artifactId": str(number)} for number in range(10_000 + over)]
    body = json.dumps(calls.reply(**calls.task() | {"artifacts": artifacts})).encode()
    async with answering(shell, identity, Answer(body)) as caller:
        task = await caller.call("get", id="t-1")
    assert task["artifacts"] == artifacts and (receipt_of(task) is None) == over


async def test_inline_bytes(over):
    assert (await by_size(128 * 1024 + over, Limits(), threading.get_ident) != threading.get_ident()) == over


@pytest.fixture(params=["memory", "sqlite"])
def ledger(request, tmp_path):
    if request.param == "memory":
        yield MemoryLedger(Limits())
    else:
        with closing(SqlLedger(tmp_path / "ledger.db")) as opened:
            yield opened


async def test_claims_per_type_at_its_default(over, ledger):
    claims = [claim("a2a.request", str(number), OUTCOME) for number in range(256 + over)]
    await ledger.note(key("t"), claims)
    assert (await ledger.recall(key("t"), OUTCOME)).claims == [*claims[:255], claims[-1]]


async def test_unfinished_task_seconds(over, ledger, monkeypatch):
    await ledger.note(key("t"), [claim("a2a.request", "", OUTCOME)])
    later = 7 * 24 * 3600 + (60 if over else -60)
    clock = SimpleNamespace(time=lambda: time.time() + later, monotonic=lambda: time.monotonic() + later)
    for module in ("memory", "batch"):
        monkeypatch.setattr(f"a2a_receipts.ledger.{module}.time", clock)
    assert len((await ledger.recall(key("t"), OUTCOME)).claims) == 1 - over


async def test_remembered_tasks(over):
    ledger = MemoryLedger(Limits(remembered_tasks=5))
    for number in range(5 + over):
        await ledger.keep(Keep(key(str(number)), OUTCOME, b"{}", ""))
    assert ((await ledger.recall(key("0"), OUTCOME)).receipt is None) == over


async def test_remembered_bytes_of_which_receipts_get_half(over):
    ledger = MemoryLedger(Limits(remembered_bytes=2000))
    await ledger.keep(Keep(key("old"), OUTCOME, bytes(500), ""))
    await ledger.keep(Keep(key("new"), OUTCOME, bytes(500 + over), ""))
    assert ((await ledger.recall(key("old"), OUTCOME)).receipt is None) == over


async def test_ledger_queue(over, tmp_path):
    entered, released = threading.Event(), threading.Event()
    with closing(SqlLedger(tmp_path / "ledger.db", Limits(ledger_queue=5, ledger_stall_seconds=60))) as ledger:
        holding = asyncio.create_task(ledger.run(lambda _: (entered.set(), released.wait(30))))
        await asyncio.to_thread(entered.wait, 30)
        waiting = [asyncio.create_task(ledger.run(lambda _: None)) for _ in range(5 + over)]
        await asyncio.sleep(0)
        released.set()
        outcomes = await asyncio.gather(holding, *waiting, return_exceptions=True)
    assert sum(isinstance(each, LedgerUnavailable) for each in outcomes) == over


def received(folder, verdicts, **limits):
    with closing(SqlLedger(location := str(folder / "ledger.db"), Limits(**limits))) as ledger:
        for verdict in verdicts:
            ledger.receive(verdict, named=False)
    return [receipt for (receipt,) in rows(location, "a2a_received", "receipt")]


async def test_unpinned_receipts(over, tmp_path):
    receipts = [kit.receipt(task_id=str(number)) for number in range(5 + over)]
    verdicts = [await Verifier(did_documents=PINNED).verify(each) for each in receipts]
    assert set(received(tmp_path, verdicts, unpinned_receipts=5)) == set(map(canonical, receipts[over:]))


async def test_unpinned_receipt_bytes(over, tmp_path):
    verdict = await Verifier(did_documents=PINNED).verify(kit.receipt())
    size = sum(len(canonical(each)) for each in (verdict.receipt, verdict.did_document, verdict.to_json()))
    assert (received(tmp_path, [verdict], unpinned_receipt_bytes=size - over) == [None]) == over


class Host:
    """A resolver that counts its fetches, and the cache's clock, which only a test moves."""

    def __init__(self):
        self.fetches, self.now, self.down, self.size = 0, 0, False, 0
        self.open = asyncio.Event()
        self.open.set()

    def monotonic(self):
        return self.now

    def time(self):
        return 0

    async def resolve(self, did):
        self.fetches += 1
        await self.open.wait()
        if self.down:
            raise OSError("the host is down")
        return {"id": did, "pad": "x" * (self.size - len(canonical({"id": did, "pad": ""})))}

    def verifier(self, **limits):
        return Verifier([self], limits=Limits(**limits))


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(cache, "time", host := Host())
    return host


async def resolves(verifier, did=DID):
    try:
        return bool(await verifier.resolve(did))
    except Unresolvable:
        return False


async def test_document_bytes_at_its_default(over, host):
    host.size = 256 * 1024 + over
    assert await resolves(host.verifier()) != over


@pytest.mark.parametrize(
    ("seconds", "down", "has_key"),
    [(300, False, True), (10, True, True), (5, False, False)],
    ids=["document_seconds", "failure_seconds", "refetch_seconds"],
)
async def test_when_a_document_is_fetched_again(over, host, seconds, down, has_key):
    verifier, host.down = host.verifier(), down
    ask = partial(resolves, verifier) if has_key else partial(verifier.check_key, Wanted(DID, public_key=bytes(32)))
    for _ in range(2):
        await ask()
    before, host.now = host.fetches, seconds - 0.001 * (not over)
    await ask()
    assert host.fetches == before + over


async def test_stale_document_seconds(over, host):
    assert await resolves(verifier := host.verifier(stale_document_seconds=100))
    host.down, host.now = True, 400 - 0.001 * (not over)
    assert await resolves(verifier) != over


@pytest.mark.parametrize("by_bytes", [False, True], ids=["cached_documents", "cached_document_bytes"])
async def test_the_cache_of_which_strangers_get_half(over, host, by_bytes):
    size = (await host.verifier().resolve(f"{DID}:0")).size
    verifier = host.verifier(cached_document_bytes=6 * size) if by_bytes else host.verifier(cached_documents=6)
    host.fetches = 0
    for number in (*range(3 + over), 0):
        await verifier.resolve(f"{DID}:{number}")
    assert host.fetches == 3 + 2 * over


async def test_concurrent_and_waiting_fetches(over, host):
    verifier = host.verifier(concurrent_fetches=2, waiting_fetches=3, fetch_seconds=60)
    host.open.clear()
    pending = asyncio.gather(*(resolves(verifier, f"{DID}:{number}") for number in range(5 + over)))
    for _ in range(20):
        await asyncio.sleep(0)
    assert host.fetches == 2
    host.open.set()
    assert await pending == [True] * 5 + [False] * over
