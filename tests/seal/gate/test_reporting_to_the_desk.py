"""What a gate tells its desk: who asks for an action, and what became of each Seal."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
from aiohttp import web
from support import DID, serve
from support.callers import DIALECTS, Caller
from support.scripted_agent import Answer
from support.sealing import REFUND, WIRE, eventually, gated_call
from support.shells import receipt_of, serve_behind

from a2a_receipts import Identity, Interceptor
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.seal import Gate
from a2a_receipts.seal.format.seal import content_hash
from a2a_receipts.signing.keystore import multikey

LINKS = dict.fromkeys(("approval_url", "collect_url", "expires_at"), "x")


class ListeningDesk:
    def __init__(self):
        self.status, self.attempts, self.reports, self.parked = 200, 0, [], []
        self.parking_reply = LINKS, 200
        self.answering = asyncio.Event()
        self.answering.set()

    async def take_report(self, request):
        assert request.headers["Authorization"] == "Bearer token"
        self.attempts += 1
        await self.answering.wait()
        if self.status != 200:
            return web.Response(status=self.status, text="no")
        self.reports.append(await request.json())
        return web.json_response({"stored": True})

    async def park(self, request):
        self.parked.append((json.loads(request.headers["Parked-With"]), await request.json()))
        return web.json_response(self.parking_reply[0], status=self.parking_reply[1])

    async def told(self, **facts):
        return (await eventually(lambda: [each for each in self.reports if facts.items() <= each.items()]))[-1]


@pytest.fixture
async def desk(scene, monkeypatch):
    monkeypatch.setenv("DESK_TOKEN", "token")
    desk, app = ListeningDesk(), web.Application()
    app.add_routes([web.post("/gate/runs", desk.take_report), web.post("/gate/actions", desk.park)])
    url = await scene.stack.enter_async_context(serve(app))
    desk.link = f'[alerts]\nwatch_every = 0.1\n[desk]\nurl = "{url}"\ntoken_env = "DESK_TOKEN"\n'
    return desk


def ids(*entries):
    return [json.loads(each["seal"])["seal_id"] for each in entries]


def waiting_reports(ledger):
    with closing(sqlite3.connect(ledger)) as database:
        return database.execute("SELECT count(*) FROM a2a_records WHERE kind LIKE 'seal-report/%'").fetchone()[0]


async def nothing(_):
    pass


async def test_a_run_is_reported_with_the_receipt_that_its_caller_got(scene, desk, ledger_location):
    await scene.start(ledger_location, more=desk.link)
    for dialect, operation in zip(DIALECTS, ("send", "stream") * 2, strict=True):
        seals = [await scene.approve(WIRE, name) for name in "ab"]
        task = await scene.post(*gated_call(WIRE, seals, dialect, operation))
        report = await desk.told(seal_ids=ids(*seals), state="answered", task_state="completed")
        assert json.loads(report["receipt"]) == receipt_of(task)
        assert report["task_id"] == (task.get("taskId") or task["id"])
    assert len({each["run_id"] for each in desk.reports}) == 4


async def test_a_task_that_ends_later_and_unread_is_reported(scene, desk):
    may_end = asyncio.Event()

    async def slowly(turn):
        await may_end.wait()
        turn.status("FAILED")

    scene.agent.script = slowly
    await scene.start(more=desk.link)
    path, body = gated_call(REFUND, [await scene.approve()])
    body["params"]["configuration"] = {"returnImmediately": True}
    task = await scene.post(path, body)
    assert "receipt" not in await desk.told(state="answered")
    may_end.set()
    assert json.loads((await desk.told(task_state="failed"))["receipt"])["task_id"] == task["id"]
    await eventually(lambda: not waiting_reports(scene.ledger))


async def test_an_answer_that_is_a_message_is_reported_with_its_receipt(scene, desk):
    async def reply(_):
        message = {"messageId": "m1", "contextId": "c1", "role": "ROLE_AGENT", "parts": [{"text": "done"}]}
        return Answer(json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"message": message}}).encode())

    await scene.start(more=desk.link)
    scene.agent.override = reply
    assert await scene.attempt(await scene.approve()) == "ALLOWED"
    await eventually(lambda: any("a2a.message" in each.get("receipt", "") for each in desk.reports))
    await eventually(lambda: not waiting_reports(scene.ledger))


async def test_a_desk_that_hangs_delays_no_action(scene, desk):
    desk.answering.clear()
    await scene.start(more=desk.link)
    for _ in range(3):
        assert await scene.attempt(await scene.approve()) == "ALLOWED"
    assert desk.reports == []
    desk.answering.set()
    await eventually(lambda: len({each["run_id"] for each in desk.reports if "receipt" in each}) == 3)


@pytest.mark.parametrize("status", [401, 500])
async def test_a_report_outlives_its_gate_until_the_desk_takes_it(scene, desk, status, caplog):
    settings, ledger, seal = scene.settings(more=desk.link), scene.folder / "ledger.db", await scene.approve()
    desk.status = status
    async with Gate(settings, ledger) as gate:
        await gate.run(REFUND, [seal], nothing)
        await eventually(lambda: desk.attempts > 2)
    assert caplog.text.count("run_not_reported") == 1
    desk.status = 200
    async with Gate(settings, ledger):
        await desk.told(seal_ids=ids(seal), state="answered")
        await eventually(lambda: not waiting_reports(ledger))


async def test_a_short_program_reports_before_it_ends(scene, desk):
    async def fail(_):
        raise OSError

    async with Gate(scene.settings(more=desk.link), scene.folder / "ledger.db") as gate:
        with pytest.raises(OSError):
            await gate.run(REFUND, [await scene.approve()], fail)
    assert desk.reports[-1]["state"] == "unknown"


async def test_a_dead_gates_run_is_reported_as_unknown_by_another(scene, desk):
    settings, ledger = scene.settings(more=desk.link), scene.folder / "ledger.db"
    async with Gate(settings, ledger) as dying:
        never_left = dying.authorised(REFUND, [await scene.approve()])
        await never_left.__aenter__()
        await desk.told(state="consumed")
    async with Gate(settings, ledger):
        await desk.told(state="unknown")


async def test_a_desk_of_an_earlier_release_is_not_asked_again(scene, desk):
    desk.status = 404
    await scene.start(more=desk.link)
    assert await scene.attempt(await scene.approve()) == "ALLOWED"
    await eventually(lambda: desk.attempts and not waiting_reports(scene.ledger))


async def test_a_blocked_attempt_is_no_use_and_another_audience_tells_nothing(scene, desk):
    settings, ledger = scene.settings(more=desk.link), scene.folder / "ledger.db"
    desk.status = 500
    async with Gate(settings, ledger) as gate:
        await gate.run(REFUND, [await scene.approve()], nothing)
    desk.status = 200
    settings.write_text(settings.read_text().replace("payments", "other"))
    async with Gate(settings, ledger) as gate:
        with pytest.raises(Exception, match="AUDIENCE_MISMATCH"):
            await gate.run(REFUND, [await scene.approve()], nothing)
    assert (desk.reports, waiting_reports(ledger)) == ([], 1)


async def test_the_body_is_as_released_and_the_rest_is_in_a_header(scene, desk, verifier, tmp_path):
    shown = '[actions.pay]\ntier = "low"\nmin_authority = 1\nmax_age = 60\nshow = ["amount", "payee.név"]\n'
    await scene.start(more=desk.link + shown)
    key = Identity.create(tmp_path / "alice", "did:web:alice.example").signing_key()
    alice = Identity(f"did:key:{multikey(key.profile, key.signer.public_key)}", key.signer)
    path, body = gated_call({"type": "pay", "payload": {}}, [])
    await scene.post(path, body, headers={"A2A-Receipts-Caller": "did:web:bob.example"})
    caller = Caller("aiohttp", scene.url, "1.0-jsonrpc", verifier=verifier, issuer=DID, identity=alice)
    async with caller.http:
        await caller.fetch("POST", path, json=body)
    (unsigned, parked), (signed, _) = desk.parked
    assert unsigned == {"reports": True, "did": None, "name": None, "show": ["amount", "payee.név"]}
    assert signed["did"] == alice.did
    assert parked.keys() == {"tenant", "audience", "source", "caller", "action", "rule"}
    assert parked["rule"] == {"tier": "low", "min_authority": 1, "max_age": 60}


async def test_a_name_counts_only_as_the_one_value_from_the_front_end(scene, desk):
    await scene.start(more=desk.link + 'name_header = "X-Auth-User"', trust_forwarded=True)
    for names in (["Zoë"], ["ann"], [], ["boss", "ann"], ["boss, ann"], ["a" * 201], ["a\u202eb"]):
        await scene.attempt(headers=[("X-Auth-User", name) for name in names])
    assert [header["name"] for header, _ in desk.parked] == ["Zoë", "ann"] + [None] * 5
    assert len({body["caller"] for _, body in desk.parked}) == 3


async def test_a_name_needs_a_front_end_and_a_header_that_is_no_secret(scene, desk):
    with pytest.raises(ConfigError, match="trust_forwarded_headers"):
        await scene.start(more=desk.link + 'name_header = "X-Auth-User"')
    with pytest.raises(ConfigError, match="no secret"):
        await scene.start(more=desk.link + 'name_header = "authorization"', trust_forwarded=True)
    await scene.start(more=desk.link, trust_forwarded=True)
    await scene.attempt(headers={"X-Auth-User": "boss"})
    assert desk.parked[0][0]["name"] is None


async def test_the_reason_for_a_refusal_reaches_the_caller(scene, desk):
    desk.parking_reply = {"code": "REFUSED_BY_PERSON", "reason": "Wrong {payee}\x1b[2J"}, 409
    await scene.start(more=desk.link)
    await scene.attempt()
    error = (await scene.response.json())["error"]
    assert error["data"][0]["metadata"]["refusal_reason"] == "Wrong {payee}\x1b[2J"
    assert "Wrong {payee}" in error["message"] and error["message"].isprintable()


async def test_whole_numbers_are_parked_sealed_and_run_as_integers(scene, desk):
    await scene.start(more=desk.link)
    sent, meant = ({"type": "refund", "payload": {"cents": [n], "rate": 0.5}} for n in (1251.0, 1251))
    await scene.attempt(action=sent)
    facts = (await scene.response.json())["error"]["data"][0]["metadata"]
    assert "[1251]" in desk.parked[0][1]["action"] and facts["content_hash"] == content_hash(meant)
    for approved, ran in ((meant, b"[1251]"), (sent, b"[1251.0]")):
        assert await scene.attempt(await scene.approve(approved), action=sent) == "ALLOWED"
        assert ran in scene.agent.seen[-1][3]


async def test_a_library_gate_inside_a_middleware_reports_the_receipt(scene, desk):
    ledger, seal = scene.folder / "ledger.db", await scene.approve()

    async def guarded(turn):
        await gate.run(REFUND, [seal], nothing)
        turn.status("COMPLETED")

    scene.agent.script = guarded
    with closing(Interceptor(scene.identity, ledger=ledger)) as interceptor:
        gate = Gate(scene.settings(more=desk.link), ledger, agent=scene.identity)
        async with gate, serve_behind("aiohttp", interceptor, scene.agent) as url:
            task = await scene.post(*gated_call(REFUND, []), url=url)
            assert json.loads((await desk.told(task_id=task["id"]))["receipt"]) == receipt_of(task)
