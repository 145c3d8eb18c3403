"""Both clients keep each exchange, in a folder or a ledger, and `verify` takes what they kept."""

import asyncio
import json
import shutil
import threading
from contextlib import AsyncExitStack

import httpx
import pytest
from a2a import types as t
from a2a.client import ClientConfig, ClientFactory
from support import serve
from support.callers import DIALECTS, Caller, signing_agent, speller_app
from support.command_line import run
from support.scripted_agent import Answer, ScriptedAgent
from support.shells import aiohttp_app

from a2a_receipts import Identity, Interceptor, Limits, ReceiptRefused, Verifier
from a2a_receipts.adapters.aiohttp import receipts_client_middleware, receipts_middleware
from a2a_receipts.adapters.httpx import ReceiptsTransport
from a2a_receipts.base import telemetry
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.evidence import folder as folder_module

each_library = pytest.mark.parametrize("library", ["aiohttp", "httpx"])
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
each_store = pytest.mark.parametrize("scene", ["evidence", "kept.db"], indirect=True)
TOKEN = "Bearer s3cret/token-value"


class Scene:
    def __init__(self, folder, identity, keep):
        self.folder, self.identity, self.keep = folder, identity, folder / keep
        self.agent, self.stack, self.go_on = ScriptedAgent(), AsyncExitStack(), asyncio.Event()

    async def begin(self, **options):
        self.interceptor = Interceptor(self.identity, ledger=self.folder / "agent.db", **options)
        self.stack.callback(self.interceptor.close)
        app = aiohttp_app(self.agent, [receipts_middleware(self.interceptor)])
        self.url = await self.stack.enter_async_context(serve(app))

    def caller(self, library="aiohttp", dialect="1.0-jsonrpc", limits=None, url=None, **options):
        verifier = Verifier(did_documents={self.identity.did: self.identity.document}, limits=limits)
        options = {"issuer": self.identity.did, "keep": self.keep} | options
        caller = Caller(library, url or self.url, dialect, verifier=verifier, **options)
        self.stack.push_async_callback(caller.close)
        return caller

    async def slowly(self, turn):
        turn.chunk("hel")
        await self.go_on.wait()
        turn.chunk("lo", append=True)
        turn.status("COMPLETED")

    async def asks_first(self, turn):
        if len(turn.task["history"]) == 1:
            turn.chunk("draft")
            return turn.status("INPUT_REQUIRED")
        turn.chunk("final", "a2")
        return turn.status("COMPLETED")

    def files(self):
        return sorted(self.keep.glob("*/*.json"), key=lambda file: file.name)

    def kinds(self):
        return [file.name.split("-")[1] for file in self.files()]

    def stored(self):
        files = [*self.keep.rglob("*"), *self.folder.glob("kept.db*")]
        return b"".join(file.read_bytes() for file in files if file.is_file())

    async def verified(self, name):
        """What `verify` says of the latest that was kept for this task."""
        if self.keep.is_dir():
            text = self.files()[-1].read_text()
        else:
            done = await asyncio.to_thread(run, "ledger", "bundle", name, "--ledger", self.keep)
            assert done.code == 0, done.err
            text = done.out
        keys = "--did-documents", self.folder / "identity", "--trust-bundle-documents"
        return (await asyncio.to_thread(run, "verify", "--json", *keys, stdin=text)).lines[0]

    async def shows(self, name):
        verdict = await self.verified(name)
        assert verdict["accepted"], verdict
        return verdict["asked"], verdict["answer"]


@pytest.fixture
async def scene(request, tmp_path, identity):
    scene = Scene(tmp_path, identity, getattr(request, "param", "evidence"))
    async with scene.stack:
        await scene.begin()
        yield scene


def not_kept():
    return telemetry.counters["exchanges", (("outcome", "not_kept"),)]


@each_store
@each_library
@each_dialect
@pytest.mark.parametrize("operation", ["send", "stream"])
async def test_an_answer_is_kept_before_the_caller_has_it(scene, library, dialect, operation):
    task_id = await scene.caller(library, dialect).begin("What do I owe?", operation)
    assert not scene.keep.is_dir() or scene.kinds() == ["answer"]
    assert await scene.shows(task_id) == ("What do I owe?", "hello")


@each_store
@each_dialect
@pytest.mark.parametrize("reading", ["get", "subscribe", "subscribe without the task", "cancel"])
@pytest.mark.parametrize("sending", ["send", "stream"])
async def test_an_answer_that_is_read_later_joins_its_message_even_after_a_restart(scene, dialect, sending, reading):
    scene.agent.script, sender = scene.slowly, scene.caller("httpx", dialect)
    params = sender.message("What do I owe?") | {"configuration": {"returnImmediately": True}}
    async with sender.open(**sender.request(sending, params)) as chunks:
        await anext(chunks)
    (task_id,), reader = scene.agent.tasks, scene.caller("aiohttp", dialect)
    assert not scene.keep.is_dir() or scene.kinds() == ["waiting"]
    await reader.call("get", id=task_id)
    scene.agent.opens_with_task = reading == "subscribe"
    if reading.startswith("subscribe"):
        seen = len(scene.agent._watchers[task_id])
        subscribed = asyncio.create_task(reader.call("subscribe", id=task_id))
        while len(scene.agent._watchers[task_id]) == seen:
            await asyncio.sleep(0.005)
        scene.go_on.set()
        await subscribed
    elif reading == "cancel":
        await reader.call("cancel", id=task_id)
    else:
        scene.go_on.set()
        await reader.poll(task_id, "completed")
    await reader.call("get", id=task_id)
    assert not scene.keep.is_dir() or scene.kinds().count("answer") == 1
    assert await scene.shows(task_id) == ("What do I owe?", "hel" if reading == "cancel" else "hello")


@each_store
@each_dialect
async def test_a_task_whose_message_someone_else_sent_is_kept_without_it(scene, dialect):
    task_id = await scene.caller(dialect=dialect, keep=None).begin("not ours")
    await scene.caller(dialect=dialect).call("get", id=task_id)
    verdict = await scene.verified(task_id)
    assert (verdict["accepted"], verdict["asked"], verdict["answer"]) == (True, None, "hello")
    assert any("which request" in each for each in verdict["not_checked"])


async def test_an_edited_answer_to_a_read_is_refused(scene):
    task_id = await scene.caller(keep=None).begin("not ours")
    await scene.caller().call("get", id=task_id)
    (file,) = scene.files()
    file.write_text(file.read_text().replace('"hel"', '"hal"'))
    assert [each["code"] for each in (await scene.verified(task_id))["refusals"]] == ["OUTCOME_MISMATCH"]


@each_store
@each_library
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("how", ["send", "stream", "stream without the task"])
async def test_each_turn_is_kept(scene, library, how, strict):
    scene.agent.script, caller = scene.asks_first, scene.caller(library, strict=strict)
    task_id = await caller.begin("first", how.split()[0])
    assert ((verdict := await scene.verified(task_id))["accepted"], verdict["kind"]) == (True, "pause")
    scene.agent.opens_with_task = how == "stream"
    await caller.send("second", how.split()[0], taskId=task_id)
    asked, answer = await scene.shows(task_id)
    assert asked == "second" and "final" in answer
    assert not scene.keep.is_dir() or scene.kinds() == ["answer", "answer"]


@each_store
async def test_a_message_that_the_agent_never_took_is_not_shown_as_the_question(scene):
    scene.agent.script, caller = scene.slowly, scene.caller()
    task_id = await caller.begin("first", wait=False)
    scene.agent.token = "another"
    await caller.fetch(**caller.request("send", caller.message("second", taskId=task_id)))
    scene.agent.token = None
    scene.go_on.set()
    await caller.poll(task_id, "completed")
    assert await scene.shows(task_id) == ("first", "hello")


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(("text", "kind"), [("hel-lo", "task"), ("chat", "message"), ("draft pause", "pause")])
async def test_the_official_sdk_on_both_sides(scene, verifier, streaming, text, kind):
    """Its client stops reading at a message, and so never reaches the stream's end."""
    transport = ReceiptsTransport(verifier, issuer=scene.identity.did, keep=scene.keep)
    with signing_agent(speller_app, scene.identity) as url:
        async with httpx.AsyncClient(transport=transport) as http:
            client = await ClientFactory(ClientConfig(httpx_client=http, streaming=streaming)).create_from_url(url)
            message = t.Message(message_id="m", role=t.Role.ROLE_USER, parts=[t.Part(text=text)])
            assert [event async for event in client.send_message(t.SendMessageRequest(message=message))]
    verdict = await scene.verified(None)
    assert (scene.kinds(), verdict["accepted"], verdict["kind"], verdict["asked"]) == (["answer"], True, kind, text)


@each_store
async def test_a_bare_message_is_kept(scene):
    async def chat(_):
        message = {"messageId": "m", "role": "ROLE_AGENT", "contextId": "c", "parts": [{"text": "hi"}]}
        return Answer(json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"message": message}}).encode())

    scene.agent.override, caller = chat, scene.caller()
    await caller.send("hello?")
    assert await scene.shows(caller.verdicts[0].receipt["content_id"]) == ("hello?", "hi")


@each_store
@each_library
@pytest.mark.parametrize("operation", ["send", "stream"])
@pytest.mark.parametrize(
    ("edit", "why"), [((b'"hel"', b'"hal"'), "OUTCOME_MISMATCH"), ((b"signed-receipts/v1", b"x"), "NO_RECEIPT")]
)
async def test_a_refusal_is_kept_and_verify_refuses_it_too(scene, library, operation, edit, why):
    honest, liar = scene.caller(keep=None), ScriptedAgent()

    async def relay(body):
        answer = await honest.fetch("POST", "/rpc", body, headers={"Content-Type": "application/json"})
        return Answer(answer.replace(*edit), honest.headers["Content-Type"])

    liar.override = relay
    url = await scene.stack.enter_async_context(serve(aiohttp_app(liar, [])))
    with pytest.raises(ReceiptRefused, match=why):
        await scene.caller(library, url=url).send("What do I owe?", operation)
    assert not scene.keep.is_dir() or scene.kinds() == ["refused"]
    verdict = await scene.verified(next(iter(scene.agent.tasks)))
    assert not verdict["accepted"] and why in json.dumps(verdict)


@each_store
@each_library
@pytest.mark.parametrize("polls", [False, True])
async def test_the_signature_as_sent_and_the_acknowledgement_are_kept(scene, library, polls):
    own = Identity.create(scene.folder / "caller", "did:key")
    scene.agent.script, caller = scene.slowly, scene.caller(library, identity=own, acknowledge=True)
    polls or scene.go_on.set()
    task_id = await caller.begin("What do I owe?", wait=not polls)
    scene.go_on.set()
    await caller.poll(task_id, "completed")
    verdict = await scene.verified(task_id)
    signed = [(each["accepted"], each["issuer"]) for each in (verdict["caller"], *verdict["acknowledgements"])]
    assert signed == [(True, own.did)] * 2


@each_store
@each_library
async def test_no_credential_is_stored_even_if_an_error_quotes_it(scene, library):
    async def quoting(body):
        quoted = f"no {TOKEN.split()[1]}, in-the-query, in-a-cookie or for-pushes"
        return Answer(json.dumps({"error": quoted}).encode(), status=401) if b"refuse me" in body else None

    scene.agent.override, caller = quoting, scene.caller(library)
    for text in ("refuse me", "answer me"):
        params = caller.message(text)
        params["configuration"]["taskPushNotificationConfig"] = {"url": "http://127.0.0.1/", "token": "for-pushes"}
        request = caller.request("send", params) | {"params": {"key": "in-the-query"}}
        request["headers"] |= {"Authorization": TOKEN, "Cookie": "a=b; session=in-a-cookie"}
        await caller.fetch(**request)
    stored = scene.stored()
    assert b"refuse me" in stored and b"no ***, ***, *** or ***" in stored
    assert [each for each in (b"s3cret", b"in-the-query", b"in-a-cookie", b"for-pushes") if each in stored] == []
    assert await scene.shows(next(iter(scene.agent.tasks))) == ("answer me", "hello")


async def test_files_are_private_and_a_tasks_id_chooses_no_path(scene):
    async def odd(_):
        task = {"id": "../../.unstamped/ x", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}}
        return Answer(json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"task": task}}).encode())

    scene.agent.override = odd
    await scene.caller().send("hello")
    (file,) = scene.files()
    assert file.parent.name.startswith("_______unstamped__x-")
    assert [each.stat().st_mode & 0o077 for each in (scene.keep, file.parent, file)] == [0, 0, 0]


@each_library
async def test_a_store_that_fails_breaks_no_call_and_is_reported(scene, library, caplog):
    caller, before = scene.caller(library), not_kept()
    shutil.rmtree(scene.keep)
    scene.keep.write_text("in the way")
    await caller.send("What do I owe?")
    assert caller.verdicts[-1] and not_kept() == before + 1 and "exchange_not_kept" in caplog.text
    scene.keep.unlink()
    assert await scene.shows(await caller.begin("Again?")) == ("Again?", "hello")


async def test_a_store_that_hangs_holds_up_no_call_and_takes_bounded_memory(scene, monkeypatch):
    is_back, create = threading.Event(), folder_module.create_file
    monkeypatch.setattr(folder_module, "create_file", lambda *given: is_back.wait(30) and create(*given))
    caller, before = scene.caller(limits=Limits(kept_bytes=40_000, ledger_stall_seconds=0.05)), not_kept()
    try:
        for _ in range(12):
            await caller.send("What do I owe?")
        dropped = not_kept() - before
        assert scene.files() == [] and 0 < dropped < 12
    finally:
        is_back.set()
    async with asyncio.timeout(20):
        while len(scene.files()) < 12 - dropped:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize("operation", ["send", "stream"])
async def test_a_reply_past_the_limit_passes_unkept_and_its_room_comes_back(scene, operation):
    async def large(turn):
        turn.chunk("x" * 50_000)
        turn.status("COMPLETED")

    caller, before, small = scene.caller(limits=Limits(kept_bytes=30_000)), not_kept(), scene.agent.script
    scene.agent.script = large
    await caller.send("much", operation)
    assert caller.verdicts[-1] and not_kept() == before + 1 and "answer" not in scene.kinds()
    scene.agent.script = small
    for _ in range(20):
        await caller.send("little", operation)
    assert scene.kinds().count("answer") == 20


def test_settings_that_cannot_work_are_refused_at_once(tmp_path):
    (tmp_path / "file").write_text("no ledger")
    for options, words in (
        ({"tsa": "http://127.0.0.1:1"}, "needs keep"),
        ({"keep": tmp_path / "kept", "tsa": "authority"}, "http://"),
        ({"keep": True}, "names a folder"),
        ({"keep": tmp_path / "file" / "kept"}, "cannot be kept"),
    ):
        with pytest.raises(ConfigError, match=words):
            receipts_client_middleware(**options)
