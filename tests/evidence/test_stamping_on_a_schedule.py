"""What an agent or a keeping client has stamped in the background holds in a dispute, and outages lose nothing."""

import asyncio
import json
import os
import ssl
import subprocess
import sys
from asyncio import to_thread
from base64 import b64encode
from contextlib import AsyncExitStack, closing
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from support import doc_example, free_port, serve
from support.callers import Caller
from support.calls import send
from support.command_line import run
from support.ledgers import Log, outcome_receipt
from support.processes import proxy_process
from support.scripted_agent import ScriptedAgent
from support.shells import SHELLS, aiohttp_app, serve_behind

from a2a_receipts import Identity, Interceptor, Limits, Verifier
from a2a_receipts.base import telemetry
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.ledger import rounds
from a2a_receipts.ledger.database import connect
from a2a_receipts.ledger.received import pin_cited
from a2a_receipts.ledger.sql import SqlLedger
from a2a_receipts.verify.trust import Trust

OFTEN = Limits(stamp_seconds=0.05)
each_method = pytest.mark.parametrize("method", ["web", "webvh"])


async def until(holds):
    async with asyncio.timeout(30):
        while not await to_thread(holds):
            await asyncio.sleep(0.02)


def count(location, table):
    with closing(connect(location)) as database:
        return database.execute(f"SELECT count(*) FROM {table}")[0][0]


def all_stamped(location):
    with closing(connect(location)) as database:
        return rounds.oldest_unstamped(database) is None


def age():
    return telemetry.gauges.get("oldest_unstamped_seconds", 0)


@pytest.fixture(autouse=True)
def own_gauge(monkeypatch):
    monkeypatch.setattr("a2a_receipts.runtime.stamping._oldest", {})
    monkeypatch.setattr(telemetry, "gauges", {})


class Flaky:
    """The real authority, which can be down, or hang."""

    def __init__(self, authority):
        self.authority, self.is_down, self.may_answer, self.asked = authority, False, asyncio.Event(), 0
        self.may_answer.set()

    async def answer(self, request):
        self.asked += 1
        await self.may_answer.wait()
        return (
            web.Response(status=503)
            if self.is_down
            else web.Response(body=self.authority.reply_to(await request.read()))
        )


@pytest.fixture
async def flaky(authority):
    flaky, app = Flaky(authority), web.Application()
    app.router.add_post("/", flaky.answer)
    async with serve(app) as flaky.url:
        yield flaky


def caller_of(story, library="aiohttp", **options):
    verifier = Trust(allow_hosts=["localhost"], ca_file=story.tls.ca_file).verifier(OFTEN)
    tls = ssl.create_default_context(cafile=story.tls.ca_file)
    caller = Caller(library, story.url, tls=tls, verifier=verifier, issuer=story.identity.did, **options)
    story.running.push_async_callback(caller.close)
    return caller


def signing(story):
    return {"identity": Identity.create(story.folder / "caller", "did:key"), "acknowledge": True}


async def bundle(story, location, name, *more):
    done = await to_thread(run, "ledger", "bundle", name, "--ledger", location, *more)
    assert done.code == 0, done.err
    story.file.write_text(done.out)


async def holds_in_a_dispute(story, method, caller_did):
    today = await to_thread(run, "verify", story.file, *story.online, "--json")
    assert today.code == 1 and "KEY_REVOKED" in today.reasons
    if method == "webvh":  # its log is the issuer's own word
        await story.go_offline()
    code, verdict = await story.verdict(keys=[] if method == "webvh" else None)
    assert (code, verdict["asked"], verdict["answer"]) == (0, "What do I owe?", "hello"), verdict
    callers = [verdict["caller"], *verdict["acknowledgements"]]
    assert [(each["accepted"], each["issuer"], bool(each["as_of"]["time"])) for each in callers] == [
        (True, caller_did, True)
    ] * 2
    covered = {each["did"]: "log" in each for stamp in story.read()["timestamps"] for each in stamp["keys"]}
    assert covered == {story.identity.did: method == "webvh", caller_did: False}
    story.file.write_text(story.file.read_text().replace('"hel"', '"hal"'))
    assert (await story.as_of()).code == 4


@each_method
@pytest.mark.parametrize("library", ["aiohttp", "httpx"])
async def test_the_dispute_from_a_clients_folder(story, method, library):
    await story.begin(method)
    own, folder = signing(story), story.folder / "evidence"
    await caller_of(story, library, keep=folder, tsa=story.tsa, **own).send("What do I owe?", "stream")
    (story.file,) = folder.glob("*/*.json")
    await until(lambda: "timestamps" in story.read() and not any((folder / ".unstamped").iterdir()))
    await story.later()
    story.keys.revoke("key-1")
    await holds_in_a_dispute(story, method, own["identity"].did)


@each_method
async def test_the_dispute_from_a_clients_ledger(story, method, ledger_location):
    await story.begin(method)
    own = signing(story)
    task_id = await caller_of(story, keep=ledger_location, tsa=story.tsa, **own).begin("What do I owe?")
    await until(lambda: all_stamped(ledger_location))
    await story.later()
    story.keys.revoke("key-1")
    await bundle(story, ledger_location, task_id)
    await holds_in_a_dispute(story, method, own["identity"].did)
    assert (await to_thread(run, "ledger", "erase", "--task", task_id, "--ledger", ledger_location)).code == 0
    await bundle(story, ledger_location, task_id)
    code, verdict = await story.verdict(keys=["--did-documents", story.folder / "identity"])
    assert (code, verdict["answer"]) == (0, None) and "I owe" not in story.file.read_text()


@each_method
async def test_the_dispute_from_an_agents_ledger(story, method, ledger_location):
    await story.begin(method, ledger=ledger_location, tsa=story.tsa, archive_days=1, limits=OFTEN)
    own, identity = signing(story), ("--identity", story.folder / "identity")
    caller = caller_of(story, **own)
    task_id = await caller.begin("What do I owe?")
    await caller_of(story).send("Another task")
    await until(lambda: all_stamped(ledger_location) and count(ledger_location, "a2a_archive") == 2)
    await story.later()
    story.keys.revoke("key-1")
    await caller_of(story).call("get", id=task_id)
    old = caller.verdicts[0].receipt

    await until(lambda: all_stamped(ledger_location) and count(ledger_location, "a2a_archive") == 3)
    await bundle(story, ledger_location, task_id, *identity)
    today = await to_thread(run, "verify", story.file, *story.online, "--json")
    assert (today.code, today.lines[0]["answer"]) == (0, "hello")
    assert old not in [each["receipt"] for each in story.read()["entries"]] and (await story.as_of()).code == 0

    await bundle(story, ledger_location, old["content_id"], *identity, "--no-content")
    assert "I owe" not in story.file.read_text() and (await story.as_of()).code == 0
    await bundle(story, ledger_location, old["content_id"], *identity)
    assert [each["receipt"] for each in story.read()["entries"]] == [old]
    await holds_in_a_dispute(story, method, own["identity"].did)


async def test_a_request_too_large_for_the_archive_leaves_a_bundle_without_content(story):
    ledger = story.folder / "receipts.db"
    await story.begin("key", ledger=ledger, archive_days=1, limits=Limits(archived_bytes=20_000))
    task_id = await caller_of(story).begin("x" * 30_000)
    await until(lambda: count(ledger, "a2a_archive"))
    await bundle(story, ledger, task_id, "--identity", story.folder / "identity")
    assert "request" not in story.read() and (await to_thread(run, "verify", story.file)).code == 0


async def test_a_cited_receipt_keeps_its_issuers_log_and_needs_no_identity(story, identity, ledger_location):
    await story.begin("webvh")
    await (caller := caller_of(story)).send("What do I owe?")
    theirs, log = caller.verdicts[0], Log(ledger_location, identity, story.folder)
    with closing(SqlLedger(ledger_location)) as ledger:
        ledger.receive(theirs, named=True)
    assert (await to_thread(log.run, "stamp", "--tsa", story.tsa, "--json")).lines == [{"stamped": 1}]
    await story.later()
    story.keys.revoke("key-1")
    await story.go_offline()
    await bundle(story, ledger_location, theirs.receipt["task_id"], "--identity", story.folder / "nowhere")
    assert story.read()["receipts"] == [theirs.receipt] and (await story.as_of(keys=[])).code == 0


@pytest.fixture
def identity(tmp_path):
    return Identity.create(tmp_path / "own" / "identity", "did:web:agent.example")


@pytest.fixture
def log(ledger_location, identity, tmp_path):
    return Log(ledger_location, identity, tmp_path / "own")


async def stamp(log, tsa):
    done = await to_thread(log.run, "stamp", "--tsa", tsa, "--identity", log.folder / "identity", "--json")
    assert done.code == 0, done.err
    return done.lines[0]["stamped"]


async def as_of(log, authority, name):
    file = await to_thread(log.save, "bundle.json", "bundle", name)
    flags = "--as-of-timestamp", "--tsa-root", authority.root_file, *log.documents
    return await to_thread(run, "verify", file, "--json", *flags)


async def test_each_receipt_gets_its_earliest_timestamp_and_a_round_stores_the_same_however_many(log, authority, tsa):
    names = [[f"{size}-{each}" for each in range(size)] for size in (1, 2, 30)]
    for some in names:
        await to_thread(log.add, *some)
        assert (await stamp(log, tsa), await stamp(log, tsa)) == (len(some), 0)
    tokens = [token for (token,) in log.sql("SELECT token FROM a2a_stamps ORDER BY number")]
    assert log.sql("SELECT DISTINCT length(hashes) FROM a2a_stamps") == [(96,)] and count(log.location, "a2a_keys") == 1
    for token, some in zip(tokens, names, strict=True):
        for name in {some[0], some[len(some) // 2], some[-1]}:
            done = await as_of(log, authority, name)
            assert done.code == 0 and all(each["as_of"]["time"] for each in done.lines)
            assert (
                json.loads((log.folder / "bundle.json").read_text())["timestamps"][0]["token"]
                == b64encode(token).decode()
            )
    await to_thread(log.add, "late")
    assert "NOT_TIMESTAMPED" in (await as_of(log, authority, "late")).out


async def test_a_strangers_receipt_is_stamped_once_it_is_cited_and_not_before(log, authority, tsa, tmp_path):
    other = Identity.create(tmp_path / "other", "did:key")
    cited, ignored = [await to_thread(outcome_receipt, other, name) for name in ("cited", "ignored")]
    await to_thread(log.keep, received=[await Verifier().verify(each) for each in (cited, ignored)])
    await to_thread(log.add, "first")
    assert await stamp(log, tsa) == 1
    with closing(connect(log.location)) as database, database.writing():
        pin_cited(database, {(other.did, cited["content_id"]): None}, 0, Limits())
    assert (await stamp(log, tsa), await stamp(log, tsa)) == (1, 0)
    file = await to_thread(log.save, "bundle.json", "bundle", "cited")
    assert (await to_thread(run, "verify", file, "--as-of-timestamp", "--tsa-root", authority.root_file)).code == 0


async def test_more_than_fits_one_round_takes_several(log, tsa, tmp_path, monkeypatch):
    monkeypatch.setattr(rounds, "_MOST_RECEIVED", 2)
    other = Identity.create(tmp_path / "other", "did:key")
    with closing(SqlLedger(log.location)) as ledger:
        for name in "abcde":
            ledger.receive(await Verifier().verify(await to_thread(outcome_receipt, other, name)), named=True)
    assert await stamp(log, tsa) == 5 and count(log.location, "a2a_stamps") == 3 and all_stamped(log.location)


async def test_a_copied_ledger_keeps_its_timestamps(log, authority, tsa):
    await to_thread(log.add, "a")
    await stamp(log, tsa)
    assert (await to_thread(log.run, "copy", "--to", log.folder / "copy.db")).code == 0
    assert (await as_of(Log(log.folder / "copy.db", log.identity, log.folder), authority, "a")).code == 0


@pytest.mark.parametrize("column", ["a2a_stamps.hashes", "a2a_stamps.token", "a2a_stamps.checkpoint", "a2a_keys.body"])
async def test_a_damaged_timestamp_is_named(log, tsa, column):
    await to_thread(log.add, "a")
    await stamp(log, tsa)
    log.sql("UPDATE {} SET {} = ?".format(*column.split(".")), b"x" * 40)
    done = await to_thread(log.run, "bundle", "a", "--identity", log.folder / "identity")
    assert done.code and "damaged" in done.err


async def test_stamping_by_hand_says_what_failed_or_is_missing(log, flaky, monkeypatch, tmp_path_factory):
    await to_thread(log.add, "a")
    flaky.is_down = True
    done = await to_thread(log.run, "stamp", "--tsa", flaky.url, "--identity", log.folder / "identity")
    assert done.code == 1 and "HTTP 503" in done.err and not all_stamped(log.location)
    flaky.is_down = False
    done = await to_thread(log.run, "stamp", "--tsa", flaky.url, "--identity", log.folder / "nowhere")
    assert done.code == 2 and "holds no identity" in done.err
    monkeypatch.chdir(tmp_path_factory.mktemp("empty"))
    done = await to_thread(log.run, "stamp", "--tsa", flaky.url)
    assert (done.code, done.out) == (0, "Stamped 1 receipt.\n") and "no signed checkpoint" in done.err


@pytest.mark.parametrize("shell", SHELLS)
async def test_no_request_waits_and_an_outage_or_a_restart_loses_nothing(log, authority, flaky, shell, caplog):
    async def start(stack):
        stack.callback((made := Interceptor(log.identity, ledger=log.location, tsa=flaky.url, limits=OFTEN)).close)
        url = await stack.enter_async_context(serve_behind(shell, made, ScriptedAgent()))
        verifier = Verifier(did_documents={log.identity.did: log.identity.document})
        stack.push_async_callback((caller := Caller("aiohttp", url, verifier=verifier, issuer=log.identity.did)).close)
        return caller

    flaky.is_down = True
    flaky.may_answer.clear()
    async with AsyncExitStack() as stack:
        first = await (caller := await start(stack)).begin("one")
        await until(lambda: flaky.asked)
        second = await caller.begin("two")
        flaky.may_answer.set()
        await until(lambda: "not_stamped" in caplog.text and age() > 0)
    flaky.is_down = False
    async with AsyncExitStack() as stack:
        await (await start(stack)).fetch("GET", "/.well-known/agent-card.json")
        await until(lambda: all_stamped(log.location) and age() == 0)
    assert count(log.location, "a2a_stamps") == 1
    assert [(await as_of(log, authority, each)).code for each in (first, second)] == [0, 0]


async def test_replicas_share_one_token(log, flaky):
    await to_thread(log.add, *"abc")
    flaky.may_answer.clear()
    replicas = [Interceptor(log.identity, ledger=log.location, tsa=flaky.url) for _ in range(3)]
    for each in replicas:
        each.server.stamping.start()
    await until(lambda: flaky.asked)
    await asyncio.sleep(0.3)
    flaky.may_answer.set()
    await until(lambda: all_stamped(log.location))
    for each in replicas:
        each.close()
    assert flaky.asked == 1


async def test_a_key_that_cannot_sign_holds_no_timestamp_back(log, tsa, caplog):
    await to_thread(log.add, "a")
    (log.folder / "identity").rename(log.folder / "gone")
    with closing(Interceptor(log.identity, ledger=log.location, tsa=tsa)) as agent:
        agent.server.stamping.start()
        await until(lambda: all_stamped(log.location))
    assert "checkpoint_unsigned" in caplog.text


async def test_the_proxy_stamps_from_several_workers_and_shows_the_age(log, authority, tsa):
    (settings := log.folder / "proxy.toml").write_text("version = 1\n[limits]\nstamp_seconds = 0.1\n")
    metrics = f"127.0.0.1:{free_port()}"
    flags = [
        "--ledger",
        log.location,
        "--tsa",
        tsa,
        "--workers",
        "2",
        "--config",
        settings,
        "--metrics-listen",
        metrics,
    ]
    async with serve(aiohttp_app(ScriptedAgent(), [])) as upstream, AsyncExitStack() as stack:
        proxy = stack.enter_context(proxy_process(upstream, log.folder / "identity", *flags))
        caller = Caller(
            "httpx", proxy.url, verifier=Verifier(did_documents=log.folder / "identity"), issuer=log.identity.did
        )
        stack.push_async_callback(caller.close)
        task_id = await caller.begin("one")
        await until(lambda: all_stamped(log.location))
        async with aiohttp.request("GET", f"http://{metrics}/metrics") as response:
            assert "\na2a_receipts_oldest_unstamped_seconds " in await response.text()
    assert (await as_of(log, authority, task_id)).code == 0


async def test_a_later_client_stamps_what_an_earlier_one_left_under_one_token(story, flaky):
    await story.begin("key")
    folder = story.folder / "evidence"
    for text in "abc":
        await caller_of(story, keep=folder).send(text)
    flaky.is_down = True
    await caller_of(story, keep=folder, tsa=flaky.url).fetch("GET", "/.well-known/agent-card.json")
    await until(lambda: flaky.asked and age() > 0)
    flaky.is_down = False
    await until(lambda: age() == 0)
    files = list(folder.glob("*/*.json"))
    assert len({json.loads(each.read_text())["timestamps"][0]["token"] for each in files}) == 1
    for story.file in files:
        assert (await story.as_of()).code == 0


async def test_stamp_takes_a_folder_and_one_bad_file_stops_no_other(story, flaky):
    await story.begin("key")
    folder = story.folder / "evidence"
    for text in "ab":
        await caller_of(story, keep=folder).send(text)
    files = list(folder.glob("*/*.json"))
    (folder / "other.json").write_text("[1]")
    (folder / "torn.json").write_text('{"format": ')
    flaky.is_down, before = True, files[0].read_bytes()
    done = await to_thread(run, "stamp", folder, "--tsa", flaky.url)
    assert done.code == 1 and "HTTP 503" in done.err and files[0].read_bytes() == before
    flaky.is_down = False
    done = await to_thread(run, "stamp", folder, "--tsa", flaky.url)
    assert (done.code, done.out) == (1, "Stamped 2 files.\n") and done.err.count("torn.json") == 1
    (folder / "torn.json").unlink()
    done = await to_thread(run, "stamp", folder, "--tsa", flaky.url)
    assert (done.code, done.out, flaky.asked) == (0, "No file needs a timestamp.\n", 2)
    for story.file in files:
        assert (await story.as_of()).code == 0


async def test_the_documented_keeping(story, monkeypatch):
    await story.begin("key")
    monkeypatch.chdir(story.folder)
    names = {"issuer": story.identity.did, "identity": story.identity, "tsa_url": story.tsa}
    names["url"] = "https://agent.example"
    exec(doc_example("test_the_documented_keeping, in Python"), names)
    agent, params = ScriptedAgent(), send("What do I owe?")
    async with (
        serve_behind("aiohttp", names["interceptor"], agent) as url,
        aiohttp.ClientSession(middlewares=[names["checks"]]) as session,
        session.post(f"{url}/rpc", json=params, headers={"A2A-Version": "1.0"}),
    ):
        await until(lambda: count("receipts.db", "a2a_archive"))
    names["interceptor"].close()
    given = {"TSA": story.tsa, "TASK_ID": next(iter(agent.tasks))}
    given["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = ["sh", "-ec", doc_example("test_the_documented_keeping, by hand")]
    await to_thread(subprocess.run, script, env=os.environ | given, check=True)
    story.file = story.folder / "bundle.json"
    assert (await story.verdict())[1]["answer"] == "hello"
    (story.file,) = (story.folder / "evidence").glob("*/*.json")
    assert (await story.verdict())[1]["answer"] == "hello"


def test_an_agent_needs_a_ledger_for_its_timestamps(identity):
    with pytest.raises(ConfigError, match="durable ledger"):
        Interceptor(identity, tsa="http://127.0.0.1:1")
