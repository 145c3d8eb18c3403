"""A parked action as a task: how it ends, who can reach it, and what holds when gates race, stop or lose a control."""

import asyncio
import json
import sqlite3
import sys
import time
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import pytest
from support import DID, listening_socket
from support.callers import DIALECTS, Caller, parse
from support.command_line import run
from support.scripted_agent import Answer
from support.sealing import REFUND, WIRE, eventually, outcome_of
from support.waiting import Waiter, claimed, parked_at, waiting_call, words_of

from a2a_receipts import Identity, Limits
from a2a_receipts.seal import Blocked
from a2a_receipts.seal.gate.waiting import agent, life, replies, store
from a2a_receipts.signing.keystore import multikey

pytest.importorskip("webauthn")

RAN = [[{"data": REFUND}]]


@pytest.fixture
async def waiter(scene, monkeypatch):
    """No gate looks at a task unasked, unless a test shortens the pause."""
    from support.desks import Office

    monkeypatch.setattr(replies, "SHORTEST_PAUSE", 600)
    monkeypatch.setattr(replies, "LONGEST_PAUSE", 600)
    office = await Office(scene, monkeypatch).open()
    return Waiter(office, await office.person())


@pytest.fixture
def eager(waiter, monkeypatch):
    monkeypatch.setattr(replies, "SHORTEST_PAUSE", 0.02)


def ending(task):
    return task["status"]["state"].removeprefix("TASK_STATE_"), *claimed(task, "a2a.gate")


def rows(ledger, query):
    with closing(sqlite3.connect(ledger)) as database:
        return database.execute(query).fetchall()


def on_sending(waiter, answer):
    async def override(body):
        if b"messageId" in body:
            waiter.agent.ran.append(body)
            return await answer() if callable(answer) else answer

    waiter.agent.override = override


async def approved(waiter, **options):
    await waiter.decide(task := await waiter.begin(**options))
    return task


async def test_the_refusal_names_the_choice_and_only_true_makes_it(waiter):
    refusal = await waiter.post(*waiting_call(wait=False))
    assert "NO_SEAL" in refusal["message"] and "set human-seal/wait to true" in refusal["message"]
    assert "human-seal/wait has the wrong type" in (await waiter.post(*waiting_call(wait="yes")))["message"]
    await waiter.office.stop()
    assert "the desk is unavailable" in (await waiter.begin())["message"]


async def test_without_a_desk_the_action_is_just_blocked(gated):
    assert await gated.post(*waiting_call()) == "NO_SEAL"


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_the_receipt_is_for_the_callers_task_and_signed_message(waiter, eager, verifier, tmp_path, dialect):
    key = Identity.create(tmp_path / "alice", "did:web:alice.example").signing_key()
    alice = Identity(f"did:key:{multikey(key.profile, key.signer.public_key)}", key.signer)
    caller = Caller("aiohttp", waiter.scene.url, dialect, verifier=verifier, issuer=DID, identity=alice)
    path, body = waiting_call(dialect=dialect, operation="stream")
    async with caller.http, caller.open("POST", path, json=body) as chunks:
        first = outcome_of((await anext(chunks)).decode())
        await waiter.decide(first)
        last = outcome_of(b"".join([each async for each in chunks]).decode())
    (verdict,) = caller.verdicts
    assert verdict and verdict.receipt["task_id"] == first["id"] and "which request" not in str(verdict.not_checked)
    assert len(claimed(last, "a2a.seal")) == len(claimed(last, "a2a.caller")) == 1
    assert waiter.agent.seen[0][2]["a2a-receipts-caller"] == alice.did
    assert first["id"] not in repr(waiter.agent.seen) and next(iter(waiter.agent.tasks)) not in json.dumps(last)


async def test_it_runs_and_is_signed_without_a_poll(waiter, eager, verifier, tmp_path):
    task = await approved(waiter)
    receipts = lambda: run("ledger", "show", task["id"], "--ledger", waiter.scene.ledger, "--json")  # noqa: E731
    await eventually(lambda: waiter.agent.ran)
    async with asyncio.timeout(20):
        while "RELAYED" not in json.dumps((await asyncio.to_thread(receipts)).lines):
            await asyncio.sleep(0.05)
    end = await waiter.call("get", task)
    assert waiter.agent.ran == RAN and end["artifacts"] and await verifier.verify_task(end)
    assert waiter.agent.seen[0][2]["authorization"] == waiter.headers["Authorization"]


async def test_racing_polls_at_several_gates_run_it_once(waiter, ledger_location):
    urls = [(await waiter.another_gate(ledger=ledger_location))[0] for _ in range(3)]
    task = await approved(waiter)
    ends = await asyncio.gather(*(waiter.end_of(task, url=url) for url in urls * 4))
    assert waiter.agent.ran == RAN and {ending(end) for end in ends} == {("COMPLETED", "RELAYED")}
    assert len({end["metadata"]["signed-receipts/v1"]["content_id"] for end in ends}) == 1
    assert len(claimed(ends[0], "a2a.seal")) == 1


async def test_a_cancellation_that_races_the_run_is_true_either_way(waiter):
    first, second = waiter.scene.url, (await waiter.another_gate())[0]
    for delay in (0, 0.002, 0.005, 0.01, 0.03):
        waiter.agent.ran.clear()
        task = await approved(waiter)
        polling = asyncio.create_task(waiter.end_of(task, url=first))
        await asyncio.sleep(delay)
        cancelled = await waiter.call("cancel", task, url=second)
        assert (ending(await polling) == ("CANCELED", "CANCELED")) == (waiter.agent.ran == [])
        assert waiter.agent.ran or cancelled["status"]["state"] == "TASK_STATE_CANCELED"


async def test_a_cancelled_task_never_runs_and_leaves_the_desk(waiter):
    pending, decided = await waiter.begin(), await approved(waiter)
    for task in (pending, decided, decided):
        assert ending(await waiter.call("cancel", task)) == ending(await waiter.call("get", task)) == ("CANCELED",) * 2
    assert waiter.agent.ran == [] and await waiter.person.rows("pending") == []


async def test_a_running_task_is_cancelled_by_the_agent_and_an_ended_one_not_at_all(waiter):
    await waiter.end_of(ended := await approved(waiter))
    assert (await waiter.call("cancel", ended))["code"] == -32002
    waiter.agent.script = lambda _: asyncio.sleep(0)
    task = await approved(waiter)
    while len(waiter.agent.seen) < 2 or "GetTask" not in str(waiter.agent.seen[-1]) or len(waiter.agent.ran) < 2:
        await waiter.call("get", task)
    assert ending(await waiter.call("cancel", task)) == ("CANCELED", "RELAYED")


async def test_only_its_caller_can_read_cancel_or_trigger_it(waiter):
    task = await approved(waiter)
    for headers in ({}, {"Authorization": "Bearer another"}):
        for operation in ("get", "cancel", "subscribe"):
            assert (await waiter.call(operation, task, headers=headers))["code"] == -32001
    assert waiter.agent.seen == []
    assert task["id"].removeprefix("parked-") not in words_of(task) and "collect" not in json.dumps(task)
    again = await waiter.office.ask(headers=waiter.headers)
    assert await waiter.office.seals(again) == []
    assert "began in 1.0-jsonrpc" in (await waiter.call("get", task, legacy=True))["message"]
    assert ending(await waiter.end_of(task)) == ("COMPLETED", "RELAYED")


async def test_a_named_caller_may_renew_its_credentials(waiter):
    await waiter.another_gate(desk='name_header = "X-User"\n', trust_forwarded=True)
    task = await approved(waiter, headers={"X-User": "ops", "Authorization": "old"})
    assert (await waiter.call("get", task, headers={"X-User": "sales", "Authorization": "old"}))["code"] == -32001
    await waiter.end_of(task, headers={"X-User": "ops", "Authorization": "new"})
    assert {seen[2]["authorization"] for seen in waiter.agent.seen} == {"new"}


async def test_it_outlasts_a_restart_with_nothing_readable_on_disk(waiter, verifier, caplog):
    _, stop = await waiter.another_gate(ledger=(ledger := waiter.scene.folder / "own.db"))
    task, anonymous = await approved(waiter), await waiter.begin(headers={})
    await stop()
    await waiter.another_gate(ledger=ledger)
    await eventually(lambda: "the gate's own task" in caplog.text)
    end = await waiter.end_of(task)
    assert waiter.agent.ran == RAN and await verifier.verify_task(end) and claimed(end, "a2a.request") == ["message"]
    assert anonymous["id"] not in repr(waiter.agent.seen)
    stored = b"".join(path.read_bytes() for path in waiter.scene.folder.glob("own.db*"))
    assert b"seal-task/1" in stored
    assert [each for each in (b"first-secret", b"A-17", b"/collect/", b'"hel"') if each in stored] == []


async def test_a_refusal_gives_its_reason(waiter, verifier):
    await waiter.decide(task := await waiter.begin(), "refused", reason="Not {this} order")
    end = await waiter.end_of(task)
    assert ending(end) == ("REJECTED", "REFUSED_BY_PERSON") and '"Not {this} order"' in words_of(end)
    assert await verifier.verify_task(end) and claimed(end, "a2a.seal") == [] and waiter.agent.ran == []
    assert "Not {this} order" in (await waiter.begin())["message"]


async def test_expiry_revocation_and_a_desk_that_forgot_each_end_it(waiter):
    revoked, forgotten = await approved(waiter), await waiter.begin(WIRE)
    other = await waiter.office.person()
    assert isinstance(await other.with_passkey("revoke", kind="approver", name=waiter.person.reference), dict)
    assert ending(await waiter.end_of(revoked)) == ("REJECTED", "REVOKED")
    await waiter.office.start(parked_seconds=0.05)
    assert ending(await waiter.end_of(await waiter.begin())) == ("FAILED", "APPROVAL_EXPIRED")
    waiter.office.store = waiter.scene.folder / "new-desk.db"
    await waiter.office.start()
    assert ending(await waiter.end_of(forgotten)) == ("FAILED", "NO_LONGER_PARKED")
    assert waiter.agent.ran == []


async def test_the_gates_own_checks_still_decide(waiter):
    task = await approved(waiter)
    waiter.scene.issuer.identity = waiter.scene.issuer.spare  # the next gate does not trust the desk's key
    await waiter.another_gate()
    assert ending(await waiter.end_of(task)) == ("REJECTED", "UNTRUSTED_KEY") and waiter.agent.ran == []


async def test_it_waits_while_the_desk_or_a_control_is_down(waiter, monkeypatch):
    monkeypatch.setattr(life, "RETRY_SECONDS", 0)
    task, healthy = await approved(waiter), waiter.scene.url
    await waiter.another_gate(feed=f"{waiter.scene.services}/missing")
    assert "status" in await waiter.call("get", task)
    await waiter.office.stop()
    assert (await waiter.call("get", task))["status"] == task["status"] and waiter.agent.ran == []
    await waiter.office.start()
    assert ending(await waiter.end_of(task, url=healthy)) == ("COMPLETED", "RELAYED")


def rpc(**members):
    return Answer(json.dumps({"jsonrpc": "2.0", "id": 1, **members}).encode())


async def test_each_kind_of_answer_ends_it_in_plain_words(waiter, verifier, monkeypatch):
    monkeypatch.setattr(agent, "ANSWER_BYTES", 1000)
    message = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "refunded"}]}
    unknown = "FAILED", "OUTCOME_UNKNOWN"
    for answer, expected, words in [
        (Answer(b"", status=502), unknown, "may or may not have run"),
        (Answer(b"", status=307, headers={"Location": "/rpc"}), unknown, "HTTP 307"),
        (Answer(b"<html>"), unknown, "cannot be passed on"),
        (rpc(result={"task": {"id": "t", "status": []}}), unknown, "cannot be passed on"),
        (Answer(b" " * 1001), unknown, "larger than"),
        (Answer(b"", status=401), ("FAILED", "AGENT_ERROR"), "HTTP 401"),
        (rpc(error={"code": -32603, "message": "no such order"}), ("FAILED", "AGENT_ERROR"), '"no such order"'),
        (rpc(result={"message": message}), ("COMPLETED", "RELAYED_MESSAGE"), "refunded"),
    ]:
        waiter.agent.ran.clear()
        on_sending(waiter, answer)
        end = await waiter.end_of(await approved(waiter))
        assert ending(end) == expected and words in words_of(end) and len(waiter.agent.ran) == 1
        assert await verifier.verify_task(end) and len(claimed(end, "a2a.seal")) == 1


async def test_an_agent_that_forgets_its_task_leaves_the_outcome_unknown(waiter, monkeypatch):
    monkeypatch.setattr(agent, "_REPLICA_SECONDS", 0)
    on_sending(waiter, rpc(result={"task": {"id": "lost", "status": {"state": "TASK_STATE_WORKING"}}}))
    assert ending(await waiter.end_of(await approved(waiter))) == ("FAILED", "OUTCOME_UNKNOWN")


async def test_an_agents_question_is_shown_and_ends_the_stream(waiter, eager, verifier):
    async def asks(turn):
        turn.chunk("which account?")
        turn.status("INPUT_REQUIRED")

    waiter.agent.script = asks
    caller = Caller("aiohttp", waiter.scene.url, verifier=verifier, issuer=DID, strict=True)
    path, body = waiting_call(operation="stream")
    async with caller.http, caller.open("POST", path, json=body) as chunks:
        await waiter.decide(outcome_of((await anext(chunks)).decode()))
        rest = b"".join([each async for each in chunks])
    assert "INPUT_REQUIRED" in str(parse(rest)[-1]) and b"which account?" in rest and all(caller.verdicts)


async def test_a_slow_agent_is_waited_for_but_a_gate_that_stops_leaves_the_outcome_unknown(waiter, monkeypatch):
    monkeypatch.setattr(life, "SILENT_SECONDS", 1.5)
    on_sending(waiter, asyncio.Event().wait)
    survivor, (doomed, stop) = waiter.scene.url, await waiter.another_gate(limits=Limits(fetch_seconds=1))
    task = await approved(waiter)
    await waiter.call("get", task, url=doomed)
    await asyncio.sleep(1)
    assert (await waiter.call("get", task, url=survivor))["status"]["state"] == "TASK_STATE_WORKING"
    assert (await waiter.call("cancel", task, url=survivor))["code"] == -32002
    await stop()
    end = await waiter.end_of(task, url=survivor)
    assert ending(end) == ("FAILED", "OUTCOME_UNKNOWN") and len(claimed(end, "a2a.seal")) == len(waiter.agent.ran) == 1


async def test_records_streams_and_watching_are_bounded(waiter, eager, monkeypatch):
    waiter.headers = {}  # so that a task takes one record
    monkeypatch.setattr(store, "MOST_RECORDS", 1)
    monkeypatch.setattr(replies, "MOST_STREAMS", 0)
    monkeypatch.setattr(replies, "MOST_WATCHED", 0)
    await waiter.decide(task := await waiter.scene.post(*waiting_call(operation="stream"), headers=waiter.headers))
    assert "Too many tasks" in (await waiter.begin())["message"] and len(await waiter.person.rows("pending")) == 0
    assert waiter.agent.ran == []
    monkeypatch.setattr(store, "KEPT_SECONDS", 0)
    while "status" in (reply := await waiter.call("get", task)):
        pass
    assert reply["code"] == -32001 and waiter.agent.ran == RAN
    await waiter.another_gate()
    await eventually(lambda: not rows(waiter.scene.ledger, "SELECT 1 FROM a2a_records WHERE kind = 'seal-task/1'"))


async def test_a_large_answer_is_shown_only_where_there_is_room(waiter, verifier):
    async def says_much(turn):
        turn.chunk("x" * 3_000_000)
        turn.status("COMPLETED")

    waiter.agent.script = says_much
    end = await waiter.end_of(await approved(waiter))
    assert len(end["artifacts"][0]["parts"][0]["text"]) == 3_000_000 and await verifier.verify_task(end)
    await waiter.another_gate(limits=Limits(in_flight_bytes=16 * 2**20))
    assert "Too many large bodies" in (await waiter.call("get", end))["message"]


@pytest.mark.parametrize("path", ["/rpc", "/north/message:send"])
async def test_a_tenants_task_reaches_the_desks_history_and_passes_verify(waiter, eager, identity, tmp_path, path):
    await waiter.another_gate(upstream='tenant = "north"')
    _, body = waiting_call(dialect="1.0-jsonrpc" if path == "/rpc" else "1.0-rest")
    body.get("params", body)["tenant"] = "north"
    await waiter.decide(task := await waiter.scene.post(path, body))
    parked = parked_at(words_of(task))["id"]
    async with asyncio.timeout(20):
        while "RELAYED" not in json.dumps(await waiter.person.call("show", action=parked)):
            await asyncio.sleep(0.05)
    end = await waiter.scene.post(f"/north/tasks/{task['id']}", None, method="GET")
    assert len(claimed(end, "a2a.seal")) == len(claimed(end, "a2a.request")) == 1
    (saved := tmp_path / "task.json").write_text(json.dumps(end))
    (documents := tmp_path / "documents.json").write_text(json.dumps({DID: identity.document}))
    assert (await asyncio.to_thread(run, "verify", saved, "--did-documents", documents)).code == 0


async def test_a_message_that_is_sent_again_gets_the_same_task(waiter, ledger_location, verifier):
    urls = [(await waiter.another_gate(ledger=ledger_location))[0] for _ in range(2)]
    call = waiting_call()
    tasks = await asyncio.gather(*(waiter.post(*call, url=url) for url in urls * 2))
    assert len({task["id"] for task in tasks}) == len(await waiter.person.rows("pending")) == 1
    await waiter.decide(tasks[0])
    end = await waiter.end_of(tasks[0])
    assert await waiter.post(*call) == end and await verifier.verify_task(end)
    assert waiter.agent.ran == RAN and await waiter.person.rows("pending") == []


async def test_a_messages_id_alone_finds_no_task(waiter):
    path, body = waiting_call()
    callers = waiter.headers, {"Authorization": "Bearer another"}, {}, {}
    tasks = [await waiter.post(path, body, headers=headers) for headers in callers]
    body["params"]["message"]["parts"] = [{"data": WIRE}]
    tasks.append(await waiter.post(path, body))
    assert len({task["id"] for task in tasks}) == 5


@contextmanager
def locked(ledger):
    with closing(sqlite3.connect(ledger, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


async def test_a_ledger_outage_during_the_run_loses_no_answer_and_claims_no_block(waiter, verifier):
    await waiter.another_gate(limits=Limits(signing_seconds=1))
    arrived, may_answer = asyncio.Event(), asyncio.Event()

    async def held(body):
        if b"messageId" in body:
            arrived.set()
            await may_answer.wait()

    waiter.agent.override = held
    await waiter.call("get", task := await approved(waiter))
    await arrived.wait()
    with locked(waiter.scene.ledger):
        may_answer.set()
        async with asyncio.timeout(20):
            while "status" in (reply := await waiter.call("get", task)):
                pass
    assert reply["code"] == -31091 and "blocked" not in reply["message"]
    async with asyncio.timeout(20):
        while "artifacts" not in (end := await waiter.call("get", task)):
            await asyncio.sleep(0.05)
    assert ending(end) == ("COMPLETED", "RELAYED") and waiter.agent.ran == RAN
    assert await verifier.verify_task(end) and len(claimed(end, "a2a.seal")) == 1


async def test_nobody_is_asked_about_a_task_that_the_ledger_did_not_take(waiter, monkeypatch):
    async def down(*_):
        raise Blocked("LEDGER_UNAVAILABLE", "")

    monkeypatch.setattr(store.Store, "add", down)
    assert (await waiter.begin())["code"] == -31091 and await waiter.person.rows("pending") == []


async def test_a_gate_that_is_stopping_leaves_an_approved_action_to_the_next(waiter, monkeypatch):
    survivor, (_, stop) = waiter.scene.url, await waiter.another_gate()
    task, stopping = await approved(waiter), asyncio.Event()
    call, aclose = waiter.scene.gate.desk.call, life.Life.aclose

    async def answered_late(*given, **options):
        await stopping.wait()
        return await call(*given, **options)

    async def noticed(self):
        stopping.set()
        await aclose(self)

    monkeypatch.setattr(waiter.scene.gate.desk, "call", answered_late)
    monkeypatch.setattr(life.Life, "aclose", noticed)
    await waiter.call("get", task)
    await stop()
    assert waiter.agent.ran == []
    assert ending(await waiter.end_of(task, url=survivor)) == ("COMPLETED", "RELAYED") and waiter.agent.ran == RAN


async def test_a_gate_that_is_killed_while_sending_leaves_the_outcome_unknown(waiter, verifier, monkeypatch):
    on_sending(waiter, asyncio.Event().wait)
    scene, task = waiter.scene, await approved(waiter)
    with listening_socket() as reserved:
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
    options = "--identity", scene.folder / "identity", "--gate", scene.folder / "gate.toml", "--ledger", scene.ledger
    command = sys.executable, "-m", "a2a_receipts", "proxy", "--upstream", scene.upstream, "--listen", address
    doomed = await asyncio.create_subprocess_exec(*command, *options)
    try:
        async with asyncio.timeout(30):
            while not waiter.agent.ran:
                with suppress(OSError):
                    await waiter.call("get", task, url=f"http://{address}")
                await asyncio.sleep(0.05)
    finally:
        doomed.kill()
        await doomed.wait()
    assert (await waiter.call("get", task))["status"]["state"] == "TASK_STATE_WORKING"
    monkeypatch.setattr(life, "time", SimpleNamespace(time=lambda: time.time() + life.SILENT_SECONDS))
    end = await waiter.end_of(task)
    assert ending(end) == ("FAILED", "OUTCOME_UNKNOWN") and await verifier.verify_task(end)
    assert len(claimed(end, "a2a.seal")) == len(waiter.agent.ran) == 1


async def test_the_desk_marks_one_callers_tasks_alike_and_anothers_differently(waiter):
    for action, token in ((REFUND, "first"), (WIRE, "first"), (REFUND, "second")):
        await waiter.begin(action, headers={"Authorization": f"Bearer {token}"})
    marks = [row["asker"]["mark"] for row in await waiter.person.rows("pending")]
    assert marks[0] == marks[1] != marks[2]
