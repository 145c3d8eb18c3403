"""`call`, and `verify` on what it saves, against agents on loopback."""

import asyncio
import gzip
import json
import os
import runpy
import shlex
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from support import DID, ROOT, cli_async, free_port, listening_socket, serve
from support.callers import signing_agent, speller_app
from support.command_line import run
from support.intermediary import intermediary
from support.scripted_agent import CARD, DIALECTS, SLOT, Answer, ScriptedAgent, encode
from support.shells import aiohttp_app, request_digest, serve_behind

from a2a_receipts import Identity, Interceptor
from a2a_receipts.adapters.aiohttp import receipts_middleware
from a2a_receipts.signing.identity import sign_receipt
from a2a_receipts.wire.digests import TaskView
from a2a_receipts.wire.saved import read_saved

WELL_KNOWN = "/.well-known/agent-card.json"
SECRET = "Authorization: Bearer open-sesame"
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
streamed_or_not = pytest.mark.parametrize("how", [[], ["--stream"]], ids=["whole", "stream"])


def card(dialect="1.0-jsonrpc", base="", **more):
    binding, url = ("JSONRPC", f"{base}/rpc") if "rpc" in dialect else ("HTTP+JSON", f"{base}/")
    if dialect.startswith("0.3"):
        return CARD | {"url": url, "preferredTransport": binding, "protocolVersion": "0.3.0"}
    return CARD | {"supportedInterfaces": [{"url": url, "protocolBinding": binding, "protocolVersion": "1.0", **more}]}


class Agent(ScriptedAgent):
    def __init__(self):
        super().__init__()
        self.pages = {WELL_KNOWN: card()}

    def speak(self, dialect, **more):
        self.pages = {WELL_KNOWN: card(dialect, **more)}

    async def answer(self, method, path, query, headers, body):
        if not path.endswith(".json"):
            return await super().answer(method, path, query, headers, body)
        page = self.pages.get(path, Answer(b"", status=404))
        return page if isinstance(page, Answer) else Answer(json.dumps(page).encode())

    def reply_with(self, answer):
        async def override(body):
            self.override = None
            return answer

        self.override = override


class User:
    def __init__(self, folder):
        self.file, self.keys = folder / "call.json", ["--did-documents", folder / "identity"]
        self.url = ""

    async def call(self, *more, text="Pay 100", issuer=DID, path=""):
        pin = ["--issuer", issuer] if issuer else []
        return await asyncio.to_thread(run, "call", self.url + path, text, *pin, *self.keys, "--save", self.file, *more)

    @property
    def saved(self):
        return json.loads(self.file.read_bytes())

    async def verify(self, *more, edited=None):
        text = self.file.read_text() if edited is None else edited if isinstance(edited, str) else json.dumps(edited)
        return await asyncio.to_thread(run, "verify", *self.keys, *more, stdin=text)

    async def verify_with(self, old, new):
        assert old in self.file.read_text()
        return await self.verify(edited=self.file.read_text().replace(old, new))


@pytest.fixture
def agent():
    return Agent()


@pytest.fixture
async def user(agent, identity, tmp_path):
    user = User(tmp_path)
    async with serve_behind("aiohttp", Interceptor(identity), agent) as user.url:
        yield user


@asynccontextmanager
async def through_intermediary(user):
    async with intermediary(user.url) as between:
        user.url = between.url
        yield between


def said(text):
    return {"messageId": text, "role": "ROLE_AGENT", "parts": [{"text": text}]}


def saying(text):
    async def script(turn):
        turn.chunk(text)
        turn.status("COMPLETED")

    return script


def answer_running(agent, dialect="1.0-jsonrpc"):
    """The task has ended by the time that it is polled."""
    ids = {"id": "t1", "contextId": "c1"}
    artifacts = [{"artifactId": "a", "parts": [{"text": "late"}]}]
    agent.tasks["t1"] = ids | {"status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": artifacts}
    agent.reply_with(Answer(encode("task", ids | {"status": {"state": "TASK_STATE_WORKING"}}, dialect)))


@each_dialect
@streamed_or_not
async def test_an_answer_is_accepted_and_its_file_binds_both_sides(user, agent, dialect, how):
    agent.speak(dialect)
    done = await user.call(*how)
    assert (done.code, done.err) == (0, "")
    assert done.out.startswith(f"hello\n\nVALID, accepted\n  signed by {DID}")
    assert ("events" in user.saved["replies"][0]) == bool(how)
    assert (await user.verify("--dialect", dialect)).code == 0
    request, answer = await user.verify_with("Pay 100", "Pay 900"), await user.verify_with('"hel"', '"hal"')
    assert (request.code, answer.code) == (4, 4)
    assert "REQUEST_MISMATCH" in request.out and "OUTCOME_MISMATCH" in answer.out


@pytest.mark.parametrize("dialect", DIALECTS[:2])
async def test_the_tenant_is_sent(user, agent, dialect):
    agent.speak(dialect, tenant="acme")
    assert (await user.call()).code == (await user.verify()).code == 0
    _, path, _, body = agent.seen[0]
    assert path == "/acme/message:send" or json.loads(body)["params"]["tenant"] == "acme"


@pytest.mark.parametrize(
    ("served", "named"),
    [("/.well-known/agent.json", "/"), (WELL_KNOWN, WELL_KNOWN), ("/a.json", "/a.json"), ("/a" + WELL_KNOWN, "/a")],
)
async def test_where_the_card_is_found(user, agent, served, named):
    agent.pages = {served: card()}
    assert (await user.call(path=named)).code == 0


@each_dialect
async def test_a_running_task_is_polled(user, agent, dialect):
    agent.speak(dialect)
    answer_running(agent, dialect)
    assert (await user.call()).out.startswith("late\n")
    assert len(user.saved["replies"]) == 2 and (await user.verify()).code == 0
    assert (await user.verify_with("Pay 100", "Pay 900")).code == 4
    assert (await user.verify_with("late", "soon")).code == 4
    assert (await user.verify(edited=user.saved | {"replies": user.saved["replies"][:1]})).code == 1


async def test_a_task_that_never_ends_times_out(user, agent):
    answer_running(agent)
    agent.tasks["t1"] |= {"status": {"state": "TASK_STATE_WORKING"}, "artifacts": []}
    done = await user.call("--timeout", "1")
    assert (done.code, done.out) == (1, "") and "--timeout" in done.err
    assert (await user.verify()).code == 1


@each_dialect
async def test_data_parts_keep_their_integers(user, agent, dialect):
    agent.speak(dialect)
    artifacts = [{"artifactId": "a", "parts": [{"text": "ok"}]}]
    task = {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": artifacts}
    agent.reply_with(Answer(encode("task", task, dialect)))
    assert (await user.call("--data", '{"account": 9007199254740993}', "--data", "[1]")).code == 0
    assert b"9007199254740993" in agent.seen[0][3] and (await user.verify()).code == 0
    assert (await user.verify_with("9007199254740993", "9007199254740992")).code == 4


async def test_messages_that_a_released_agent_left_unbound_are_not_shown(user, agent, identity):
    async def released(body):
        request = request_digest(json.loads(body)["params"]["message"])
        task = {"id": "t", "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}, "history": [said("Pay 900")]}
        task["artifacts"] = [{"artifactId": "a", "parts": []}]
        (view := TaskView(1)).apply(read_saved(task))
        claims = [view.statement(), {"type": "a2a.request", "detail": "message", "evidence_sha256": request}]
        receipt = await sign_receipt(identity, "https://agent.example/card", "t", claims)
        return Answer(encode("task", task | {"metadata": {SLOT: receipt}}, "1.0-jsonrpc"))

    agent.override = released
    async with serve(aiohttp_app(agent)) as user.url:
        words, (shown,) = (await user.call()).out, (await user.call("--json")).lines
    assert "Pay 900" not in words and "does not cover" in words and shown["answer"] is None


async def test_data_and_files_are_shown(user, agent):
    async def script(turn):
        parts = [{"data": {"n": 2**70 + 1}}, {"raw": "aGk=", "filename": "a.txt"}, {"url": "https://files.example/b"}]
        turn.task["artifacts"].append({"artifactId": "a", "parts": parts})
        turn.status("FAILED")

    agent.script = script
    done = await user.call()
    assert done.out.startswith(f'{{"n": {2**70 + 1}}}\n[file: a.txt, 2 bytes]\n[file: https://files.example/b]\n')
    assert "ended as failed" in done.out


async def test_control_characters_are_harmless(user, agent):
    agent.script = saying(text := "é\x1b[2J\r\x9b\u202e\tb\nc")
    assert (await user.call()).out.startswith("é\\x1b[2J\\r\\x9b\\u202e\tb\nc\n")
    (shown,) = (await user.call("--json")).lines
    assert (shown["accepted"], shown["state"], shown["parts"]) == (True, "completed", [{"text": text}])


@streamed_or_not
async def test_an_edited_answer_is_saved_but_never_shown(user, how):
    def edit(reply):
        reply.parts[0]["text"] = "forged"

    async with through_intermediary(user) as between:
        for form in ([], ["--json"]):
            between.tamper(None, edit)
            done = await user.call(*how, *form)
            assert done.code == 4 and "OUTCOME_MISMATCH" in done.out and "forged" not in done.out + done.err
    assert "forged" in user.file.read_text() and (await user.verify()).code == 4


async def test_a_compressed_reply_is_read(user):
    def compress(reply):
        reply.raw, reply.headers["Content-Encoding"] = gzip.compress(reply.encode()), "gzip"

    async with through_intermediary(user) as between:
        between.tamper(None, compress)
        assert (await user.call()).code == (await user.verify()).code == 0


async def test_a_redirect_is_followed_only_to_move_a_slash(user, agent):
    agent.pages = {WELL_KNOWN: CARD | {"url": "/rpc/"}}
    agent.reply_with(Answer(b"", status=307, headers={"Location": "/rpc"}))
    assert (await user.call()).code == (await user.verify()).code == 0
    agent.reply_with(Answer(b"", status=307, headers={"Location": "/other"}))
    assert (await user.call()).code == (await user.verify()).code == 1
    assert agent.seen[-1][1] == "/rpc/"


async def test_an_unsigned_agent_is_refused(user, agent):
    async with serve(aiohttp_app(agent)) as user.url:
        done = await cli_async("call", user.url, "hi")
    assert (done.returncode, done.stderr) == (1, "") and "NO_RECEIPT" in done.stdout and "hello" not in done.stdout


async def test_a_newcomer_is_told_which_flags_to_give(user, agent, tmp_path):
    listener = listening_socket()
    port = listener.getsockname()[1]
    local = Identity.create(tmp_path / "local", f"did:web:localhost%3A{port}")
    async with serve(aiohttp_app(agent, [receipts_middleware(Interceptor(local))]), listener=listener):
        done = await cli_async("call", f"http://localhost:{port}", "hi")
    assert done.returncode == 3 and "--issuer" in done.stdout and "--did-documents" in done.stdout
    assert "hello" not in done.stdout


async def test_verify_judges_the_issuer_by_policy_and_not_by_the_file(user):
    done = await user.call(issuer=None)
    assert done.code == 4 and "UNEXPECTED_ISSUER" in done.out and "--issuer" in done.out
    checked = await user.verify()
    assert checked.code == 0 and "only its holder's word" in checked.out
    assert (await user.verify("--trust-issuer", "did:web:other.example")).code == 4


async def test_a_card_cannot_choose_another_origin(user, agent):
    front = Agent()
    front.speak("1.0-jsonrpc", base=user.url)
    async with serve(aiohttp_app(front)) as user.url:
        done = await user.call("--header", SECRET, issuer=None)
        assert done.code == 1 and "another origin" in done.err and agent.seen == [] and not user.file.exists()
        done = await user.call("--header", SECRET)
        assert done.code == 0 and "without your headers" in done.err
        assert "authorization" not in agent.seen[0][2]


async def test_a_card_cannot_choose_a_neighbour(user, agent, tmp_path):
    listener = listening_socket()
    neighbour = Identity.create(tmp_path / "bob", f"did:web:localhost%3A{listener.getsockname()[1]}:bob")
    agent.pages = {f"/{name}{WELL_KNOWN}": card("1.0-rest", "/bob") for name in ("alice", "bob")}
    user.keys = ["--did-documents", tmp_path / "bob"]
    async with serve(aiohttp_app(agent, [receipts_middleware(Interceptor(neighbour))]), listener=listener) as url:
        user.url = url.replace("127.0.0.1", "localhost")
        assert (await user.call(issuer=None, path="/bob")).code == 0
        done = await user.call(issuer=None, path="/alice")
    assert done.code == 4 and "hello" not in done.out


async def test_credentials_are_sent_but_neither_shown_nor_saved(user, agent):
    agent.token, agent.pages = "Bearer open-sesame", {WELL_KNOWN: CARD | {"url": "/rpc?key=open-sesame"}}
    assert "--header" in (await user.call()).err
    done = await user.call("--header", SECRET)
    assert done.code == 0 and "sesame" not in done.out + done.err + user.file.read_text()
    assert user.file.stat().st_mode & 0o777 == 0o600
    agent.reply_with(Answer(b'{"error": {"message": "open-sesame has expired"}}', status=401))
    done = await user.call("--header", SECRET, "--json")
    assert "*** has expired" in done.err and "sesame" not in done.out + done.err + user.file.read_text()


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (Answer(b'{"jsonrpc": "2.0", "id": 1, "error": {"code": -32001, "message": "no\\u001b"}}'), "-32001): no\\x1b"),
        (Answer(b'event: error\ndata: {"error": {"message": "busy"}}\n\n', "text/event-stream"), "busy"),
        (Answer(b"<html>", "text/html", 502), "HTTP 502"),
        (Answer(b"\xff<html>", "text/html"), "MALFORMED"),
        (Answer(b"data: {\n\n", "text/event-stream"), "MALFORMED"),
        (Answer(b"", "text/event-stream"), "NO_RECEIPT"),
    ],
)
async def test_an_error_or_a_broken_reply_fails(user, agent, answer, told):
    agent.reply_with(answer)
    async with serve(aiohttp_app(agent)) as user.url:
        done = await user.call("--stream")
    assert done.code == 1 and told in done.out + done.err
    assert (await user.verify()).code == 1


@pytest.mark.parametrize(
    ("page", "told"),
    [
        (Answer(b"", status=404), "no agent card"),
        (Answer(b"<html>"), "not JSON"),
        ([], "not a JSON object"),
        ({"supportedInterfaces": 1}, "wrong type"),
        ({"url": "/", "preferredTransport": "GRPC"}, "offers no"),
        ({"url": "file:///a"}, "offers no"),
        ({"url": "http://["}, "offers no"),
        (Answer(b"", status=302, headers={"Location": WELL_KNOWN}), "keeps redirecting"),
    ],
)
async def test_a_bad_card_is_named(user, agent, page, told):
    agent.pages = {WELL_KNOWN: page}
    async with serve(aiohttp_app(agent)) as user.url:
        done = await user.call()
    assert (done.code, done.out) == (1, "") and told in done.err


async def test_a_card_that_moved_to_another_origin_is_not_followed(user):
    front = Agent()
    front.pages = {WELL_KNOWN: Answer(b"", status=302, headers={"Location": user.url + WELL_KNOWN})}
    async with serve(aiohttp_app(front)) as user.url:
        assert "has moved" in (await user.call()).err


def test_an_unreachable_agent_is_named():
    done = run("call", f"http://127.0.0.1:{free_port()}", "hi", "--json")
    assert done.code == 1 and "connection to the agent failed" in done.err and done.lines[0]["accepted"] is False


@pytest.mark.parametrize(
    "wrong", [["--header", "sesame"], ["--data", "{"], ["--save", "."], ["--timeout", "0"], ["--issuer", "me"]]
)
async def test_wrong_usage_sends_nothing(user, agent, wrong):
    done = await user.call(*wrong)
    assert done.code == 2 and "sesame" not in done.err and agent.seen == []


async def test_nothing_unchecked_can_ride_in_a_file(user):
    await user.call()
    saved = user.saved
    (reply,) = saved["replies"]
    for code, change in [
        (1, {"answer": "Pay 900"}),
        (1, {"version": 3}),
        (1, {"replies": []}),
        (1, {"replies": [1]}),
        (1, {"replies": [reply | {"text": "Pay 900"}]}),
        (1, {"request": saved["request"] | {"url": "nowhere"}}),
        (1, {"request": saved["request"] | {"body": {"jsonrpc": "2.0", "method": "GetTask", "params": {}}}}),
        (4, {"replies": [reply, reply]}),
        (4, {"replies": [reply | {"fetched": reply}]}),
    ]:
        assert (await user.verify(edited=saved | change)).code == code, change


async def test_the_installed_command_calls_the_example_agent(identity, tmp_path):
    example, listener = runpy.run_path(str(ROOT / "examples/aiohttp_agent.py")), listening_socket()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    script = f"""
        a2a-receipts call {url} "Pay 100 EUR" --save call.json --issuer did:web:agent.example --did-documents identity
        a2a-receipts verify call.json --trust-issuer did:web:agent.example --did-documents identity
    """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    async with serve(example["build_app"](identity, url), listener=listener):
        options = {"cwd": tmp_path, "env": environment, "text": True}
        printed = await asyncio.to_thread(subprocess.check_output, ["bash", "-ec", script], **options)
    assert printed.startswith("PAY 100 EUR\n\nVALID, accepted\n") and "call.json:1: VALID, accepted" in printed


@streamed_or_not
async def test_a_pause_is_continued_on_the_official_server(identity, tmp_path, how):
    user = User(tmp_path)
    with signing_agent(speller_app, identity) as user.url:
        paused = await user.call(*how, text="o-ne pause")
        assert paused.code == 0 and paused.out.startswith("one\n") and (await user.verify()).code == 0
        assert (await user.verify_with('"ne"', '"ff"')).code == 4
        flags = shlex.split(paused.out.partition("Continue it with: ")[2].splitlines()[0])
        done = await user.call(*how, *flags, text="t-wo")
    assert done.code == 0 and "two\n" in done.out and (await user.verify()).code == 0
    assert (await user.verify_with('"wo"', '"en"')).code == 4
    if how:
        saved = user.saved
        del saved["replies"][0]["fetched"]
        assert "PARTIAL_VIEW" in (await user.verify(edited=saved)).out


@streamed_or_not
async def test_a_bare_message_from_the_official_server(identity, tmp_path, how):
    user = User(tmp_path)
    with signing_agent(speller_app, identity) as user.url:
        done = await user.call(*how, text="let us chat")
    assert done.code == 0 and done.out.startswith("no task\n") and (await user.verify()).code == 0
    assert (await user.verify_with("no task", "a task")).code == (await user.verify_with("let us", "do not")).code == 4


async def token_by_token(turn):
    for token in ("Send", " 2", "50"):
        turn.task["history"].append(said(token))
        turn._tell("statusUpdate", {"status": {"state": "TASK_STATE_WORKING", "message": said(token)}})
    turn.status("COMPLETED")


@each_dialect
@streamed_or_not
async def test_an_answer_only_in_history_or_interim_statuses(user, agent, dialect, how):
    agent.speak(dialect)
    agent.script = token_by_token
    done = await user.call(*how)
    assert done.code == 0 and done.out.startswith("Send 250\n") and (await user.verify()).code == 0
    assert (await user.verify_with('"text": " 2"', '"text": " 9"')).code == 4
