"""Every task that begins gets into the ledger, whether or not anyone reads its end."""

import asyncio
import json
from contextlib import closing
from contextvars import ContextVar

import pytest
from support import cli_async, free_port
from support.callers import speller_app
from support.outages import locked, stopped
from support.scripted_agent import DIALECTS, Answer, encode, hello
from support.shells import (
    SHELLS,
    Caller,
    asgi_app,
    evidence,
    message,
    next_event,
    receipt_of,
    request_digest,
    serve_asgi,
)
from support.stores import rows

from a2a_receipts import Interceptor, Limits, Verifier
from a2a_receipts.adapters.asgi import ReceiptsMiddleware
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.ledger.batch import Batch
from a2a_receipts.ledger.database import connect
from a2a_receipts.ledger.schema import TABLES
from a2a_receipts.metrics import prometheus_text
from a2a_receipts.signing.keystore import KeyStore

NO_WAITING = {"configuration": {"returnImmediately": True}}
TOKEN = "Bearer only-in-memory"
IMPATIENT = Limits(ledger_stall_seconds=0.3, settle_seconds=0.2)

on_sqlite = pytest.mark.parametrize("ledger_location", ["sqlite"], indirect=True)


@pytest.fixture
def finish(agent):
    """The agent's tasks run until this is set."""
    event = asyncio.Event()

    async def script(turn):
        await event.wait()
        await hello(turn)

    agent.script = script
    return event


async def eventually(find):
    async with asyncio.timeout(30):
        while not (found := await asyncio.to_thread(find)):
            await asyncio.sleep(0.05)
    return found


async def stored(location, count):
    def receipts():
        found = [json.loads(bytes(text)) for (text,) in rows(location, "a2a_issued ORDER BY position", "receipt")]
        return found if len(found) >= count else None

    return await eventually(receipts)


async def unsigned(location):
    done = await cli_async("ledger", "unsigned", "--ledger", location, "--json")
    assert done.returncode == 0
    return [json.loads(line) for line in done.stdout.splitlines()]


async def unsigned_because(location, cause):
    async with asyncio.timeout(30):
        while not (found := [each for each in await unsigned(location) if cause in each["cause"]]):
            await asyncio.sleep(0.1)
    return found


def requests_in(receipt):
    return [each["evidence_sha256"] for each in receipt["claims"] if each["type"] == "a2a.request"]


async def audit(location, identity, tmp_path, *flags):
    (tmp_path / "map.json").write_text(json.dumps({identity.did: identity.document}))
    return await cli_async("ledger", "audit", "--ledger", location, "--did-documents", tmp_path / "map.json", *flags)


@on_sqlite
@pytest.mark.parametrize("shell", SHELLS)
async def test_tasks_that_nobody_reads_are_signed_with_their_callers_credential(
    replica, agent, finish, shell, ledger_location, verifier
):
    agent.token, caller, sent = TOKEN, await replica(shell), {}
    caller.headers["Authorization"] = TOKEN
    for caller.dialect in DIALECTS:
        task = await caller.call("send", message=(asked := message()), **NO_WAITING)
        sent[task["id"]] = asked
        async with caller.request("stream", message=(asked := message())) as response:
            sent[(await next_event(response))["id"]] = asked
            response.close()
    everything = repr([rows(ledger_location, table) for table in TABLES])
    assert "begun" in everything and TOKEN.split()[1] not in everything
    finish.set()
    receipts = {each["task_id"]: each for each in await stored(ledger_location, len(sent))}
    assert {name: requests_in(each) for name, each in receipts.items()} == {
        name: [request_digest(each)] for name, each in sent.items()
    }
    caller.dialect = DIALECTS[0]
    for task_id, receipt in receipts.items():
        task = await caller.call("get", id=task_id)
        assert receipt_of(task) == receipt and await verifier.verify_task(task)
    assert await unsigned(ledger_location) == [] and len(rows(ledger_location, "a2a_issued")) == len(sent)


@on_sqlite
async def test_a_task_of_the_official_server_is_followed(identity, session, ledger_location, verifier):
    interceptor = Interceptor(identity, ledger=ledger_location)
    app = speller_app(free_port())
    app.add_middleware(ReceiptsMiddleware, interceptor)
    with closing(interceptor):
        async with serve_asgi(app) as url:
            caller = Caller(session, url)
            caller.headers["A2A-Version"] = "1.0"
            task = await caller.call("send", message=message("one two", role="ROLE_USER"), **NO_WAITING)
            (receipt,) = await stored(ledger_location, 1)
            task = await caller.call("get", id=task["id"])
    assert receipt_of(task)["content_id"] == receipt["content_id"] and await verifier.verify_task(task)


@on_sqlite
@pytest.mark.parametrize("operation", ["send", "stream"])
async def test_a_caller_who_leaves_before_the_task_has_a_name_loses_no_outcome(
    replica, agent, finish, operation, ledger_location
):
    agent.opens_with_task, caller = False, await replica()
    calling = asyncio.create_task(caller.call(operation, message=(asked := message())))
    await eventually(lambda: agent.tasks)
    calling.cancel()
    await asyncio.sleep(0.2)
    finish.set()
    assert [requests_in(each) for each in await stored(ledger_location, 1)] == [[request_digest(asked)]]


async def test_replicas_and_readers_make_one_receipt(replica, finish, ledger_location):
    callers = [await replica(shell) for shell in SHELLS]
    tasks = [await caller.call("send", message=message(), **NO_WAITING) for caller in callers * 3]
    finish.set()
    await asyncio.gather(*(caller.call("get", id=task["id"]) for caller in callers for task in tasks[:4]))
    receipts = await stored(ledger_location, len(tasks))
    assert sorted(each["task_id"] for each in receipts) == sorted(each["id"] for each in tasks)
    assert await unsigned(ledger_location) == []


@on_sqlite
@pytest.mark.parametrize("shell", SHELLS)
async def test_after_a_restart_the_operators_credential_goes_on(
    replica, agent, finish, shell, identity, ledger_location, tmp_path
):
    agent.token, first = TOKEN, await replica(shell)
    first.headers["Authorization"] = TOKEN
    task = await first.call("send", message=(asked := message()), **NO_WAITING)
    await asyncio.to_thread(first.interceptor.close)
    finish.set()

    second = await replica(shell)
    await second.call("get", id="any request starts a middleware")
    (listed,) = await unsigned_because(ledger_location, "follow_headers")
    assert listed["task_id"] == task["id"] and not any(task["id"].encode() in each[3] for each in agent.seen)
    await eventually(lambda: "\na2a_receipts_unsigned_tasks 1\n" in prometheus_text())
    report = await audit(ledger_location, identity, tmp_path)
    assert report.returncode == 0 and "no receipt: 1" in report.stdout
    await asyncio.to_thread(second.interceptor.close)

    (tmp_path / "headers").write_bytes(f"\ufeff\r\n  Authorization: {TOKEN} \r\n\r\n".encode())
    third = await replica(shell, follow_headers=tmp_path / "headers")
    await third.call("get", id="any request starts a middleware")
    assert [requests_in(each) for each in await stored(ledger_location, 1)] == [[request_digest(asked)]]
    assert await unsigned(ledger_location) == []
    await eventually(lambda: "\na2a_receipts_unsigned_tasks 0\n" in prometheus_text())


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"sesame\n", "line 1"), (b"\n", "is empty"), ("A: sesame".encode("utf-16"), "not UTF-8"), (None, "be read")],
)
def test_a_bad_credential_file_is_named_and_not_quoted(identity, tmp_path, content, words):
    if content:
        (tmp_path / "headers").write_bytes(content)
    with pytest.raises(ConfigError, match=words) as raised:
        Interceptor(identity, ledger=tmp_path / "ledger.db", follow_headers=tmp_path / "headers")
    assert "sesame" not in str(raised.value)


@on_sqlite
async def test_a_task_that_never_ends_is_given_up_and_stays_listed(replica, finish, ledger_location, caplog):
    caller = await replica(limits=Limits(unfinished_task_seconds=1))
    task = await caller.call("send", message=message(), **NO_WAITING)
    await eventually(lambda: [each for each in caplog.records if each.event == "task_given_up"])
    (listed,) = await unsigned(ledger_location)
    assert (listed["task_id"], listed["status"]) == (task["id"], "given up") and "running" in listed["cause"]


@on_sqlite
async def test_tasks_past_the_limit_on_memory_are_taken_up_later(replica, finish, ledger_location):
    caller = await replica(limits=Limits(followed_bytes=40_000))
    tasks = [await caller.call("send", message=message(), **NO_WAITING) for _ in range(12)]
    finish.set()
    assert {each["task_id"] for each in await stored(ledger_location, 12)} == {each["id"] for each in tasks}


@pytest.mark.parametrize(
    ("ledger_location", "outage"), [("sqlite", locked), ("postgres", stopped)], indirect=["ledger_location"]
)
async def test_what_is_answered_in_an_outage_is_signed_after_it_with_its_request(
    replica, agent, ledger_location, outage, request, verifier
):
    async def chat(body):
        return Answer(encode("message", message("hi"), DIALECTS[0])) if b"chat" in body else None

    agent.override, agent.keeps_history, caller, sent = chat, False, await replica(limits=IMPATIENT), {}
    await caller.call("send", message=message())
    with outage(ledger_location, request):
        for operation, more in [("send", {}), ("stream", {}), ("send", NO_WAITING)] * 2:
            task = await caller.call(operation, message=(asked := message()), **more)
            sent[task.get("id") or task["taskId"]] = asked
        assert "metadata" not in await caller.call("send", message=(chatted := message("chat")))
    receipts = await stored(ledger_location, len(sent) + 2)
    assert sorted(map(requests_in, receipts[1:])) == sorted([request_digest(m)] for m in (*sent.values(), chatted))
    for task_id, asked in sent.items():
        task = await caller.call("get", id=task_id)
        assert evidence(task, "a2a.request") == [request_digest(asked)] and await verifier.verify_task(task)


@pytest.mark.parametrize("keeps_history", [True, False])
@pytest.mark.parametrize("through_another_replica", [True, False])
async def test_a_list_that_sees_the_end_first_does_not_cost_the_sender_its_request(
    replica, agent, keeps_history, through_another_replica, identity, ledger_location, tmp_path, verifier
):
    listed = asyncio.Event()

    async def script(turn):
        turn.chunk("done")
        turn.task["status"] = {"state": "TASK_STATE_COMPLETED"}
        await listed.wait()
        turn.raw(None)

    agent.script, agent.keeps_history, sender = script, keeps_history, await replica(limits=IMPATIENT)
    reader = await replica(limits=IMPATIENT) if through_another_replica else sender
    sending = asyncio.create_task(sender.call("send", message=(asked := message())))
    await eventually(lambda: agent.tasks)
    (seen,) = (await reader.call("list", includeArtifacts=True))["tasks"]
    listed.set()
    task = await sending
    assert await verifier.verify_task(seen) and await verifier.verify_task(task)
    assert evidence(task, "a2a.request") == [request_digest(asked)]
    assert receipt_of(await reader.call("get", id=task["id"])) == receipt_of(task)
    assert (await audit(ledger_location, identity, tmp_path)).returncode == 0


@on_sqlite
async def test_a_strangers_message_to_a_signed_task_does_not_join_its_receipt(replica, agent):
    caller = await replica()
    task = await caller.call("send", message=message())

    async def the_same_task(_):
        return Answer(encode("task", agent.tasks[task["id"]], DIALECTS[0]))

    agent.override = the_same_task
    for later in (message(), message(taskId=task["id"])):
        assert receipt_of(await caller.call("send", message=later)) == receipt_of(task)


async def test_a_page_of_finished_tasks_is_one_commit(replica, agent, ledger_location, monkeypatch):
    for number in range(50):
        artifacts = [{"artifactId": "a", "parts": [{"text": "x"}]}]
        agent.tasks[number] = {"id": f"t{number}", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": artifacts}
    commits, append = set(), Batch._append
    monkeypatch.setattr(Batch, "_append", lambda batch, *rest: commits.add(batch) or append(batch, *rest))
    page = await (await replica()).call("list", includeArtifacts=True)
    assert all(map(receipt_of, page["tasks"])) and len(page["tasks"]) == 50 and len(commits) == 1


@pytest.mark.parametrize("durable", [True, False])
async def test_after_a_revocation_the_same_outcome_gets_a_new_receipt(
    replica, durable, identity, ledger_location, tmp_path
):
    caller = await replica(ledger=ledger_location if durable else None)
    earlier = await caller.call("send", message=message())
    for kid in ("key-1", "key-2"):
        KeyStore(tmp_path / "identity").revoke(kid)
        await eventually(lambda kid=kid: identity.has_revoked(f"{identity.did}#{kid}"))
        task = await caller.call("get", id=earlier["id"])
        verifier = Verifier(did_documents={identity.did: identity.document})
        assert await verifier.verify_task(task) and not await verifier.verify_task(earlier)
        assert evidence(task, "a2a.supersedes") == [receipt_of(earlier)["content_id"]]
        assert evidence(task, "a2a.request") == evidence(earlier, "a2a.request")
        assert await caller.call("get", id=earlier["id"]) == task
        earlier = task
    if durable:
        report = await audit(ledger_location, identity, tmp_path, "--json")
        assert json.loads(report.stdout.splitlines()[-1])["findings"] == {"KEY_REVOKED": 2}


@on_sqlite
async def test_a_damaged_record_is_named(replica, finish, ledger_location):
    await (await replica()).call("send", message=message(), **NO_WAITING)
    with closing(connect(ledger_location)) as database:
        database.execute("UPDATE a2a_records SET body = x'7b'")
    done = await cli_async("ledger", "unsigned", "--ledger", ledger_location)
    assert done.returncode and "damaged" in done.stderr


@on_sqlite
async def test_an_asgi_application_is_asked_only_between_its_startup_and_its_shutdown(
    replica, agent, finish, identity, session, ledger_location
):
    first = await replica()
    await first.call("send", message=message(), **NO_WAITING)
    await asyncio.to_thread(first.interceptor.close)
    phase, asked_in, lifespan = ["starting"], set(), asyncio.Queue()

    async def app(scope, receive, send):
        if scope["type"] == "http":
            asked_in.add(phase[0])
            return await asgi_app(agent)(scope, receive, send)
        for step, next_phase in (("startup", "serving"), ("shutdown", "stopped")):
            await receive()
            phase[0] = f"in its {step}"
            await asyncio.sleep(1.5)
            phase[0] = next_phase
            await send({"type": f"lifespan.{step}.complete"})

    with closing(Interceptor(identity, ledger=ledger_location)) as interceptor:
        lifespan.put_nowait({"type": "lifespan.startup"})
        middleware = ReceiptsMiddleware(app, interceptor)
        living = asyncio.create_task(middleware({"type": "lifespan"}, lifespan.get, asyncio.Queue().put))
        await eventually(lambda: "serving" in asked_in)
        lifespan.put_nowait({"type": "lifespan.shutdown"})
        await living
    assert asked_in == {"serving"}


@on_sqlite
@pytest.mark.parametrize("shell", SHELLS)
async def test_a_messages_idempotency_key_does_not_go_along_when_its_task_is_asked_for(
    replica, agent, finish, shell, ledger_location
):
    """An agent would answer it with its first reply for ever, in which the task is running."""
    caller = await replica(shell)
    caller.headers |= {"Idempotency-Key": "1", "X-Idempotency-Key": "1"}
    await caller.call("send", message=message(), **NO_WAITING)
    finish.set()
    await stored(ledger_location, 1)
    assert [body for _, _, headers, body in agent.seen if "idempotency" in str(headers)] == [agent.seen[0][3]]


@on_sqlite
async def test_a_new_key_does_not_vouch_for_words_that_a_thief_signed(replica, agent, identity, tmp_path):
    caller = await replica()
    status = {"state": "TASK_STATE_COMPLETED"}
    honest = {"id": "t", "status": status, "artifacts": [{"artifactId": "a", "parts": [{"text": "x"}]}]}
    forged = honest | {"history": [message("I owe you a million", role="ROLE_AGENT")]}
    agent.tasks["t"] = forged  # stands for a thief, who has the key and can write to the ledger
    await caller.call("get", id="t")
    agent.tasks["t"] = honest
    KeyStore(tmp_path / "identity").revoke("key-1")
    await eventually(lambda: identity.has_revoked(f"{identity.did}#key-1"))
    task, verifier = await caller.call("get", id="t"), Verifier(did_documents={identity.did: identity.document})
    assert await verifier.verify_task(task)
    assert not await verifier.verify_task(forged | {"metadata": task["metadata"]})


@on_sqlite
async def test_a_task_is_asked_for_as_the_user_whom_an_outer_middleware_put_in_a_context_variable(
    agent, finish, identity, session, ledger_location
):
    user = ContextVar("user", default=None)

    async def hide_from_strangers(_):
        if user.get() is None:
            (task,) = agent.tasks.values()
            return Answer(encode("task", task | {"artifacts": []}, DIALECTS[0], bare=True))

    async def authenticate(scope, receive, send):
        user.set("owner")
        await middleware(scope, receive, send)

    agent.override = hide_from_strangers
    with closing(Interceptor(identity, ledger=ledger_location)) as interceptor:
        middleware = ReceiptsMiddleware(asgi_app(agent), interceptor)
        async with serve_asgi(authenticate) as url:
            task = await Caller(session, url).call("send", message=message(), **NO_WAITING)
            finish.set()
            (receipt,) = await stored(ledger_location, 1)
            assert receipt_of(await Caller(session, url).call("get", id=task["id"])) == receipt


@on_sqlite
@pytest.mark.parametrize("header", ["X-Forwarded-User", "X-Amzn-Oidc-Data"])
async def test_after_a_restart_no_task_is_asked_for_as_a_stranger_whatever_named_its_owner(
    replica, agent, finish, header, ledger_location
):
    first = await replica("asgi")
    first.headers[header] = "owner"
    await first.call("send", message=message(), **NO_WAITING)
    await asyncio.to_thread(first.interceptor.close)
    await replica()
    await unsigned_because(ledger_location, "follow_headers")
    assert all(header.lower() in headers for _, _, headers, _ in agent.seen)


@on_sqlite
@pytest.mark.parametrize("shell", ["asgi", "proxy"])  # the tests' aiohttp server cancels its handler
async def test_a_keep_alive_for_a_caller_who_has_left_loses_no_outcome(replica, agent, shell, ledger_location):
    async def script(turn):
        for _ in range(3):
            await asyncio.sleep(0.2)
            turn.raw(b": ping\n\n")
        await hello(turn)

    agent.script, agent.opens_with_task = script, False
    async with (await replica(shell)).request("stream", message=(asked := message())) as response:
        response.close()
    assert [requests_in(each) for each in await stored(ledger_location, 1)] == [[request_digest(asked)]]
