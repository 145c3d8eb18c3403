"""What an agent was asked and answered comes back from its ledger, and verifies as an evidence file."""

import asyncio
import json
import time
from contextlib import closing
from pathlib import Path

import pytest
from support.command_line import run
from support.outages import locked
from support.scripted_agent import DIALECTS, Answer, encode, hello
from support.shells import SHELLS, message, next_event, receipt_of
from support.stores import rows

from a2a_receipts import Interceptor, Limits
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.ledger import upkeep
from a2a_receipts.ledger.database import connect
from a2a_receipts.ledger.schema import TABLES
from a2a_receipts.runtime.budget import pools

NO_WAITING = {"configuration": {"returnImmediately": True}}

on_sqlite = pytest.mark.parametrize("ledger_location", ["sqlite"], indirect=True)


@pytest.fixture
def finish(agent):
    event = asyncio.Event()

    async def script(turn):
        await event.wait()
        await hello(turn)

    agent.script = script
    return event


class Operator:
    def __init__(self, location, folder):
        self.location, self.folder = location, folder

    async def run(self, *words):
        return await asyncio.to_thread(run, "ledger", *words, "--ledger", self.location)

    async def contents(self, name):
        return [each for each in (await self.run("show", name, "--json")).lines if each["kind"] == "content"]

    async def wait_for(self, name, count=1, *, signed=True):
        async with asyncio.timeout(30):
            while len(found := [c for c in await self.contents(name) if c["content_id"] or not signed]) < count:
                await asyncio.sleep(0.05)
        return found

    async def verified(self, name, count=1):
        """The task's latest exchange under a receipt, as text, once `verify` has accepted it."""
        kept = (await self.wait_for(name, count))[-1]
        file = {"format": "a2a-receipts/evidence", "version": 1, "request": kept["request"], "replies": kept["replies"]}
        (path := self.folder / "evidence.json").write_text(json.dumps(file))
        done = await asyncio.to_thread(run, "verify", path, "--json", "--did-documents", self.folder / "identity")
        assert done.code == 0 and done.lines[-1]["content_id"] == kept["content_id"], done
        return json.dumps(kept)

    def everything(self):
        return repr([rows(self.location, table) for table in TABLES])


@pytest.fixture
def operator(ledger_location, tmp_path):
    return Operator(ledger_location, tmp_path)


def task_of(event):
    return event.get("id") or event["taskId"]


@pytest.mark.parametrize("shell", SHELLS)
async def test_a_reply_and_a_stream_verify_in_every_dialect(replica, operator, shell):
    caller = await replica(shell, archive_days=30)
    for caller.dialect in DIALECTS:
        for operation in ("send", "stream"):
            end = await caller.call(operation, message=message(f"by {operation}"))
            assert f"by {operation}" in await operator.verified(task_of(end))
            assert len(await operator.contents(receipt_of(end)["content_id"])) == 1
            await caller.call("get", id=task_of(end))
    caller.interceptor.close()
    assert len(rows(operator.location, "a2a_archive")) == 8
    shown = (await operator.run("show", task_of(end))).out
    assert '"text": "by stream"' in shown and '"text": "hel"' in shown


async def test_by_default_no_content_and_no_context_is_stored(replica, operator):
    caller = await replica()
    task = await caller.call("send", message=message("a private matter"))
    caller.interceptor.close()
    assert "a private matter" not in operator.everything() and task["contextId"] not in operator.everything()
    assert [
        each["task_id"] for each in (await operator.run("list", "--json", "--context", task["contextId"])).lines
    ] == [task["id"]]


@on_sqlite
@pytest.mark.parametrize("shell", SHELLS)
async def test_answers_that_nobody_reads_are_archived(replica, operator, finish, shell):
    caller, tasks = await replica(shell, archive_days=30), []
    for caller.dialect in DIALECTS:
        tasks.append((await caller.call("send", message=message("later"), **NO_WAITING))["id"])
        async with caller.request("stream", message=message("later")) as response:
            tasks.append((await next_event(response))["id"])
            response.close()
    finish.set()
    for each in tasks:
        assert '"hel"' in await operator.verified(each)


async def test_a_polled_answer_is_kept_though_the_agent_then_forgets_it(replica, agent, operator, finish):
    sender, reader = await replica(archive_days=30), await replica(archive_days=30)
    task_id = (await sender.call("send", message=message(), **NO_WAITING))["id"]
    await operator.wait_for(task_id, signed=False)
    sender.interceptor.close()
    reader.interceptor.server.stop_following()
    finish.set()
    assert receipt_of(await reader.call("get", id=task_id))
    agent.tasks.clear()
    assert '"hel"' in await operator.verified(task_id)


@on_sqlite
async def test_a_stream_s_request_outlives_its_process(replica, operator, finish):
    first = await replica(archive_days=30)
    async with first.request("stream", message=message("before the crash")) as response:
        task_id = (await next_event(response))["id"]
        (kept,) = await operator.wait_for(task_id, signed=False)
    assert "before the crash" in json.dumps(kept["request"]) and kept["replies"] == []


@on_sqlite
@pytest.mark.parametrize("hooked", [False, True])
async def test_each_turn_of_a_conversation_verifies(replica, agent, operator, hooked):
    async def ask_first(turn):
        turn.chunk("so far", "first")
        turn.status("INPUT_REQUIRED")

    async def get_task(task_id, _):
        return agent.tasks[task_id]

    caller = await replica("asgi", archive_days=30, **({"get_task": get_task} if hooked else {}))
    for caller.dialect in DIALECTS:
        agent.script, agent.opens_with_task = ask_first, True
        task_id = (await caller.call("send", message=message("one")))["id"]
        await operator.verified(task_id)
        agent.script, agent.opens_with_task = hello, False
        await caller.call("stream", message=message("two", taskId=task_id))
        assert '"two"' in await operator.verified(task_id, 2)


@on_sqlite
async def test_a_reply_that_is_only_a_message_verifies(replica, agent, operator):
    async def reply(_):
        return Answer(encode("message", message("just this", role="ROLE_AGENT", contextId="c-7"), DIALECTS[0]))

    agent.override, caller = reply, await replica(archive_days=30)
    receipt = (await caller.call("send", message=message()))["metadata"]["signed-receipts/v1/reply"]
    assert "just this" in await operator.verified(receipt["content_id"])
    assert (await operator.run("erase", "--context", "c-7", "--json")).lines == [{"erased": 1}]


@on_sqlite
async def test_no_credential_is_archived(replica, operator, session):
    caller = await replica(archive_days=30)
    push = {"url": "https://hook.example/?key=SECRET", "token": "SECRET", "authentication": {"credentials": "SECRET"}}
    for name in ("taskPushNotificationConfig", "pushNotificationConfig", "push_notification"):
        params = {"message": message(), "configuration": {name: push, "historyLength": 9}}
        body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
        headers = {"Authorization": "Bearer SECRET", "Cookie": "a=SECRET"}
        async with session.post(f"{caller.url}/rpc?key=SECRET", json=body, headers=headers) as response:
            assert "historyLength" in await operator.verified((await response.json())["result"]["task"]["id"])
    assert "SECRET" not in operator.everything()


async def test_erasing_leaves_the_log_whole_and_a_later_read_brings_nothing_back(replica, operator, tmp_path):
    caller = await replica(archive_days=30)
    gone, other, kept = [await caller.call("send", message=message(text)) for text in ("<one>", "<two>", "<three>")]
    await operator.wait_for(kept["id"])
    (held := tmp_path / "held.json").write_text(
        (await operator.run("checkpoint", "--identity", tmp_path / "identity")).out
    )
    proof = await operator.run("prove", gone["id"], "--to", held)
    assert (await operator.run("erase", "--task", gone["id"], "--json")).lines == [{"erased": 1}]
    assert "1 exchange." in (await operator.run("erase", "--context", other["contextId"])).out
    assert receipt_of(await caller.call("get", id=gone["id"])) == receipt_of(gone)
    await operator.wait_for((await caller.call("send", message=message()))["id"])
    stored = operator.everything() + repr([*map(Path.read_bytes, tmp_path.glob("*.db*"))])
    assert [text in stored for text in ("<one>", "<two>", other["contextId"], "<three>")] == [False, False, False, True]
    assert proof.code == 0 and await operator.run("prove", gone["id"], "--to", held) == proof
    assert (await operator.run("audit", "--checkpoint", held, "--did-documents", tmp_path / "identity")).code == 0


@on_sqlite
async def test_a_task_that_is_erased_while_it_streams_stays_erased(replica, operator, finish):
    caller = await replica(archive_days=30)
    async with caller.request("stream", message=message()) as response:
        task_id = (await next_event(response))["id"]
        await operator.wait_for(task_id, signed=False)
        await operator.run("erase", "--task", task_id)
        finish.set()
        await response.read()
    await operator.wait_for((await caller.call("send", message=message()))["id"])
    assert await operator.contents(task_id) == []


async def test_a_running_agent_deletes_what_has_expired_even_with_its_archive_off(
    replica, operator, tmp_path, monkeypatch
):
    monkeypatch.setattr(upkeep, "_WIPE_SECONDS", 0.1)
    caller = await replica(archive_days=1)
    await operator.wait_for((await caller.call("send", message=message("<old>")))["id"])
    caller.interceptor.close()
    with closing(connect(operator.location)) as database:
        database.execute("UPDATE a2a_archive SET expires_at = expires_at - ?", [24 * 3600])
    await replica()
    async with asyncio.timeout(30):
        while "<old>" in operator.everything() + repr([*map(Path.read_bytes, tmp_path.glob("*.db*"))]):
            await asyncio.sleep(0.1)


@on_sqlite
async def test_content_past_the_limit_is_reported_and_the_caller_is_served(replica, agent, operator, caplog):
    async def chatter(turn):
        turn.chunk("x")
        for _ in range(100):
            turn.chunk("x", append=True)
        turn.status("COMPLETED")

    limits = Limits(archived_bytes=8000, in_flight_bytes=77_777_777)
    agent.script, agent.keeps_history, caller = chatter, False, await replica(archive_days=30, limits=limits)
    await operator.verified(
        task_of(await caller.call("stream", message=message()))
    )  # the task is smaller than its stream
    assert "content_not_archived" not in caplog.text
    task = await caller.call("send", message=message("y" * 9000))
    (kept,) = await operator.wait_for(task["id"])
    assert receipt_of(task) and kept["request"]["body"]["params"] == {} and "the request is larger" in caplog.text
    async with asyncio.timeout(30):
        while any(pool.used for pool in pools(limits.in_flight_bytes, False)):
            await asyncio.sleep(0.01)


@on_sqlite
async def test_in_an_outage_content_waits_within_the_memory_budget(replica, operator, caplog):
    limits = Limits(ledger_stall_seconds=0.1, settle_seconds=0.1, in_flight_bytes=4_800_000)
    caller, held = await replica(archive_days=30, limits=limits), pools(limits.in_flight_bytes, False)[0]
    with locked(operator.location, None):
        tasks = [await caller.call("send", message=message("z" * 10_000)) for _ in range(30)]
        assert all(each["artifacts"] for each in tasks) and held.size // 8 < held.used <= held.size // 4
    assert "z" * 10_000 in await operator.verified(tasks[0]["id"]) and "content_not_archived" in caplog.text


async def test_a_broken_archive_does_not_stop_signing(replica, operator, caplog):
    caller = await replica(archive_days=30)
    await operator.wait_for((await caller.call("send", message=message()))["id"])
    with closing(connect(operator.location)) as database:
        database.execute("ALTER TABLE a2a_archive ADD COLUMN wrong INTEGER")
        database.execute("ALTER TABLE a2a_archive DROP COLUMN dialect")
        database.execute("ALTER TABLE a2a_archive DROP COLUMN content")
    deadline = time.monotonic() + 30
    while "content_not_archived" not in caplog.text:
        assert receipt_of(await caller.call("send", message=message())) and time.monotonic() < deadline
    assert receipt_of(await caller.call("send", message=message())) and "ledger_down" not in caplog.text


async def test_closing_stores_what_waits_and_a_copy_has_it(replica, operator, tmp_path):
    caller = await replica("aiohttp", archive_days=30)
    task = await caller.call("send", message=message())
    caller.interceptor.close()
    assert (await operator.run("copy", "--to", tmp_path / "copy.db")).code == 0
    assert (
        await Operator(tmp_path / "copy.db", tmp_path).contents(task["id"]) == await operator.contents(task["id"]) != []
    )


def test_the_archive_needs_a_durable_ledger(identity):
    with pytest.raises(ConfigError, match="durable ledger"):
        Interceptor(identity, archive_days=30)
