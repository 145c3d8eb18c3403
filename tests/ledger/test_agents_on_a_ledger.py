"""An interceptor on a durable ledger, as its callers and its operator see it."""

import asyncio
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
from support import cli_async, doc_example, program
from support.outages import frozen, locked, stopped, taken_away
from support.processes import proxy_process
from support.scripted_agent import SLOT, ScriptedAgent
from support.shells import (
    SHELLS,
    Caller,
    asgi_app,
    evidence,
    message,
    receipt_of,
    request_digest,
    serve_asgi,
    serve_behind,
)
from support.stores import rows

from a2a_receipts import Interceptor, Limits, Policy, Verifier
from a2a_receipts.adapters.aiohttp import receipts_client_middleware
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.format.canonical import canonical
from a2a_receipts.ledger.checkpoint import CHECKPOINT_PATH, read_checkpoint
from a2a_receipts.ledger.schema import TABLES

SECRET = "attorney-client"
TRUSTING = Policy(trusted_issuers=["did:web:peer.example"])

on_sqlite = pytest.mark.parametrize("ledger_location", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("ledger_location", ["postgres"], indirect=True)


def carrying(receipt, beside=None, **fields):
    return {"message": message(metadata={SLOT: receipt}, **fields), **({"metadata": {SLOT: beside}} if beside else {})}


def facts(reply):
    return reply["error"]["data"][0]["metadata"]


async def fetch(caller, path):
    async with caller.session.get(caller.url + path) as response:
        return response.status, await response.json()


async def until_signed(caller, operation="send", **params):
    async with asyncio.timeout(20):
        while not receipt_of(task := await caller.call(operation, **(params or {"message": message()}))):
            await asyncio.sleep(0.05)
    return task


async def audit(location, identity, tmp_path, *flags):
    (tmp_path / "map.json").write_text(json.dumps({identity.did: identity.document}))
    return await cli_async("ledger", "audit", "--ledger", location, "--did-documents", tmp_path / "map.json", *flags)


async def test_a_task_begun_on_one_replica_ends_on_another_and_no_content_is_stored(
    replica, agent, peer, ledger_location
):
    async def script(turn):
        turn.chunk(SECRET)
        turn.status("INPUT_REQUIRED")

    agent.script, one, other = script, await replica(), await replica()
    upstream = await peer.issue("theirs", [])
    sent = message(SECRET, messageId=SECRET, metadata={SLOT: upstream})
    paused = await one.call("send", message=sent)
    noted = rows(ledger_location, "a2a_unfinished")
    signature = upstream["signature"]
    for bad in (
        SECRET,
        {SECRET: SECRET},
        *(upstream | {name: SECRET} for name in upstream),
        *(upstream | {"signature": signature | {name: SECRET}} for name in (*signature, "note")),
    ):
        await one.call("send", **carrying(bad))
    agent.turn(paused["id"]).status("COMPLETED")
    ended = await other.call("get", id=paused["id"])
    assert evidence(ended, "a2a.request") == [request_digest(sent)]
    assert evidence(ended, "a2a.upstream") == [upstream["content_id"]]
    one.interceptor.close()
    assert receipt_of(await (await replica()).call("get", id=paused["id"])) == receipt_of(ended)
    stored = repr([noted, *(rows(ledger_location, table) for table in TABLES)])
    assert SECRET not in stored and paused["contextId"] not in stored and stored.count("INVALID") > 10


async def test_receipts_from_requests_pushes_the_slot_and_our_clients_are_kept(
    replica, agent, peer, session, ledger_location
):
    async def script(turn):
        async with aiohttp.ClientSession(middlewares=[checking]) as calling:
            shown.append(receipt_of(await Caller(calling, url).call("send", message=message())))
        turn.status("COMPLETED", metadata={SLOT: shown[1]})

    checking = receipts_client_middleware(Verifier(did_documents={peer.did: peer.document}), issuer=peer.did)
    bulky = [{"type": "x", "detail": f"{n} {'y' * 1900}"} for n in range(30)]
    shown = [await peer.issue("in a request", bulky), await peer.issue("in the slot", [])]
    agent.script, caller = script, await replica("aiohttp")
    async with serve_behind("aiohttp", Interceptor(peer), ScriptedAgent()) as url:
        pushed = await Caller(session, url).call("send", message=message())
        await (await session.post(caller.url + "/hook", json={"task": pushed})).read()
        task = await caller.call("send", **carrying(shown[0]))
    assert sorted(evidence(task, "a2a.upstream")) == sorted(each["content_id"] for each in shown) and len(shown) == 3
    document = canonical(peer.document)
    assert {row for row in rows(ledger_location, "a2a_received", "pinned, accepted, receipt, document") if row[2]} == {
        (0, 1, canonical(receipt_of(pushed)), document),
        *((1, 1, canonical(each), document) for each in shown),
    }


async def test_a_receipt_passes_once_across_replicas(replica, agent, peer):
    callers = [await replica(shell, policy=TRUSTING, single_use=True, mode="require") for shell in SHELLS]
    receipt, fresh = await peer.issue("one", []), await peer.issue("two", [])
    assert "error" in await callers[0].call("send", **carrying(receipt, receipt | {"task_id": "forged"}))
    assert "error" in await callers[0].call("send", **carrying(receipt, parts=[{"text": "a", "url": "b"}]))
    replies = await asyncio.gather(*(each.call("send", **carrying(receipt, receipt)) for each in callers * 4))
    assert [facts(each)["refusals"] for each in replies if "error" in each] == ["ALREADY_USED"] * 11
    respelt = receipt | {"signature": receipt["signature"] | {"note": "another copy"}}
    assert facts(await callers[1].call("send", **carrying(fresh, respelt)))["refusals"] == "ALREADY_USED"
    assert len(agent.seen) == 1 and not any(each.interceptor.server.issuer.unanswered for each in callers)
    assert receipt_of(await callers[2].call("send", **carrying(fresh)))


def test_what_single_use_needs_is_named_and_no_password_is(identity, tmp_path):
    for options, said in (
        ({"policy": TRUSTING}, "durable ledger"),
        ({"ledger": tmp_path / "l.db"}, "trusted issuers"),
        ({"ledger": tmp_path / "l.db", "policy": TRUSTING, "mode": "observe"}, "observe"),
    ):
        with pytest.raises(ConfigError, match=said):
            Interceptor(identity, single_use=True, **options)
    assert not (tmp_path / "l.db").exists()


@on_sqlite
@pytest.mark.parametrize("shell", SHELLS)
async def test_the_checkpoint_is_signed_anew_only_when_the_head_or_the_key_changes(
    replica, shell, identity, tmp_path, monkeypatch
):
    async def checkpoint():
        answers = await asyncio.gather(*(fetch(caller, CHECKPOINT_PATH) for _ in range(10)))
        assert answers == [(200, answers[0][1])] * 10
        assert await Verifier(did_documents={identity.did: identity.document}).verify(answers[0][1])
        return answers[0][1]

    seconds = iter(range(60))
    monkeypatch.setattr("a2a_receipts.format.receipt.timestamp", lambda: f"2026-01-01T00:00:{next(seconds):02}Z")
    caller = await replica(shell)
    empty = await checkpoint()
    assert read_checkpoint(empty).size == 0 and await checkpoint() == empty
    await caller.call("send", message=message())
    grown = await checkpoint()
    assert (await cli_async("keys", "rotate", cwd=tmp_path)).returncode == 0
    rotated = await checkpoint()
    assert read_checkpoint(grown).size == 1 and read_checkpoint(rotated) == read_checkpoint(grown)
    assert rotated["signature"]["kid"] != grown["signature"]["kid"]
    assert (await fetch(await replica(shell, ledger=None), CHECKPOINT_PATH))[0] == 400  # the agent's own answer


@pytest.mark.parametrize(
    ("ledger_location", "outage"),
    [("sqlite", locked), ("sqlite", taken_away), ("postgres", locked), ("postgres", stopped), ("postgres", frozen)],
    indirect=["ledger_location"],
)
async def test_outcomes_flow_through_an_outage_and_signing_resumes(
    replica, agent, peer, ledger_location, outage, request, caplog
):
    caller = await replica(
        policy=TRUSTING, single_use=True, limits=Limits(ledger_stall_seconds=0.6, signing_seconds=60)
    )
    before, ticket = await caller.call("send", message=message()), await peer.issue("ticket", [])
    with outage(ledger_location, request):
        tasks = [await caller.call(operation, message=message()) for operation in ("send", "stream", "send")]
        assert [(each["status"]["state"], receipt_of(each)) for each in tasks] == [("TASK_STATE_COMPLETED", None)] * 3
        assert facts(await caller.call("send", **carrying(ticket)))["retryable"] == "true" and len(agent.seen) == 4
        assert (await fetch(caller, CHECKPOINT_PATH))[0] == 503
        status, readiness = await fetch(caller, "/_receipts/ready")
        assert (status, readiness["ledger"]) == (200, False)
    late = await until_signed(caller, "get", id=tasks[0]["id"])
    assert receipt_of(await caller.call("send", **carrying(ticket)))
    assert (await fetch(caller, "/_receipts/ready"))[1]["ledger"] is True
    assert [each.event for each in caplog.records if "ledger_" in each.event] == ["ledger_down", "ledger_back"]
    assert {(canonical(receipt_of(each)),) for each in (before, late)} < set(
        rows(ledger_location, "a2a_issued", "receipt")
    )


@on_sqlite
async def test_a_deleted_write_ahead_log_loses_nothing_and_another_log_is_not_taken_for_ours(
    replica, ledger_location, caplog
):
    caller = await replica()
    await caller.call("send", message=message())
    os.remove(f"{ledger_location}-wal")
    await until_signed(caller)
    assert len(rows(ledger_location, "a2a_issued")) == 2
    for suffix in ("", "-wal", "-shm"):
        os.remove(ledger_location + suffix)
    await replica()
    assert not receipt_of(await caller.call("send", message=message())) and "another log" in caplog.text


@on_postgres
async def test_a_restart_between_calls_costs_no_receipt(replica, postgres):
    caller = await replica()
    await caller.call("send", message=message())
    postgres.stop()
    postgres.start()
    assert receipt_of(await caller.call("send", message=message()))


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
async def test_a_full_disk_stops_receipts_but_not_outcomes(agent, identity, session, tmp_path):
    async with serve_asgi(asgi_app(agent)) as upstream:
        with proxy_process(upstream, tmp_path / "identity") as proxy:
            caller, unlimited = Caller(session, proxy.url), resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (120_000, unlimited[1]))
            tasks = [await caller.call("send", message=message()) for _ in range(150)]
            assert {each["status"]["state"] for each in tasks} == {"TASK_STATE_COMPLETED"}
            assert receipt_of(tasks[0]) and not all(map(receipt_of, tasks))
            assert proxy.events("ledger_down") and proxy.events("outcome_unsigned")
            resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, unlimited)
            tasks.append(await until_signed(caller))
            assert proxy.events("ledger_back")
    seen = {(canonical(receipt),) for receipt in map(receipt_of, tasks) if receipt}
    assert seen <= set(rows(tmp_path / "receipts.db", "a2a_issued", "receipt"))
    assert (await audit(tmp_path / "receipts.db", identity, tmp_path)).returncode == 0


@on_postgres
async def test_two_proxies_agree_on_one_log_across_a_database_restart(
    agent, identity, session, tmp_path, postgres, ledger_location
):
    async def load(caller):
        while not done.is_set():
            task = await caller.call("send", message=message())
            assert task["status"]["state"] == "TASK_STATE_COMPLETED"
            (seen if receipt_of(task) else unsigned)[task["id"]] = receipt_of(task)
            await asyncio.sleep(0 if receipt_of(task) else 0.05)

    async def until(count, among):
        async with asyncio.timeout(30):
            while len(among) < count:
                await asyncio.sleep(0.01)

    seen, unsigned, done, flags = {}, {}, asyncio.Event(), (tmp_path / "identity", "--ledger", ledger_location)
    async with serve_asgi(asgi_app(agent)) as upstream:
        with proxy_process(upstream, *flags) as one, proxy_process(upstream, *flags) as other:
            callers = [Caller(session, each.url) for each in (one, other)]
            loading = asyncio.gather(*map(load, callers * 4))
            await until(60, seen)
            (tmp_path / "held.json").write_text(json.dumps((await fetch(callers[0], CHECKPOINT_PATH))[1]))
            await asyncio.to_thread(postgres.stop)
            try:
                await until(8, unsigned)
            finally:
                await asyncio.to_thread(postgres.start)
            await until(len(seen) + 60, seen)
            done.set()
            await loading
            for task_id, earlier in (seen | unsigned).items():
                both = await asyncio.gather(*(until_signed(each, "get", id=task_id) for each in callers))
                seen[task_id] = earlier or receipt_of(both[0])
                assert list(map(receipt_of, both)) == [seen[task_id]] * 2
            (head,) = {read_checkpoint((await fetch(each, CHECKPOINT_PATH))[1]) for each in callers}
    stored = dict(rows(ledger_location, "a2a_issued", "position, receipt"))
    assert sorted(stored) == list(range(head.size)) and sorted(stored.values()) == sorted(map(canonical, seen.values()))
    done = await audit(ledger_location, identity, tmp_path, "--checkpoint", tmp_path / "held.json")
    assert done.returncode == 0, done.stdout + done.stderr


async def test_the_documented_backup_restores(replica, peer, identity, ledger_location, tmp_path, request):
    if "://" in ledger_location:
        program("pg_dump")
        restored = request.getfixturevalue("postgres").new_database()
        back_up, restore = doc_example("test_the_documented_backup_restores, on PostgreSQL").splitlines()
    else:
        restored = str(tmp_path / "restored.db")
        back_up, restore = doc_example("test_the_documented_backup_restores").splitlines()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = {"shell": True, "check": True, "cwd": tmp_path}
    shell["env"] = os.environ | {"PATH": path, "LEDGER": ledger_location, "RESTORED": restored}
    caller, tickets = await replica(policy=TRUSTING, single_use=True), [await peer.issue(name, []) for name in "ab"]
    early = await caller.call("send", **carrying(tickets[0]))
    (tmp_path / "early.json").write_text(json.dumps((await fetch(caller, CHECKPOINT_PATH))[1]))
    subprocess.run(back_up, **shell)
    await caller.call("send", **carrying(tickets[1]))
    (tmp_path / "late.json").write_text(json.dumps((await fetch(caller, CHECKPOINT_PATH))[1]))
    subprocess.run(restore, **shell)

    caller = await replica(policy=TRUSTING, single_use=True, ledger=restored)
    assert receipt_of(await caller.call("get", id=early["id"])) == receipt_of(early)
    assert facts(await caller.call("send", **carrying(tickets[0])))["refusals"] == "ALREADY_USED"
    assert receipt_of(await caller.call("send", **carrying(tickets[1])))
    audits = [audit(restored, identity, tmp_path, "--checkpoint", tmp_path / f"{n}.json") for n in ("early", "late")]
    assert [(await each).returncode for each in audits] == [0, 1]
