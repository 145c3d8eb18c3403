"""Each wrong set-up on the page gives the message that heads it, and each right one works."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from aiohttp import web
from support import BLOCK, ROOT, doc_example, free_port, listening_socket, serve
from support.processes import running

from a2a_receipts import Identity
from a2a_receipts.cli.throwaway_tls import throwaway_tls
from a2a_receipts.seal import issue_seal

PAGE = (ROOT / "docs/troubleshooting.md").read_text()
ENTRIES = [entry.partition("\n") for entry in PAGE.split("\n### ")[1:]]
MESSAGES = {BLOCK.search(body)["code"]: heading.strip("`") for heading, _, body in ENTRIES}
AGENT = doc_example("test_the_tutorials_agent")
MIDDLEWARE_LINE = "app = web.Application(middlewares=[receipts_middleware(interceptor)])\n"
CALL = 'a2a-receipts call http://127.0.0.1:8000 Hello --issuer "$DID"'
REDACT = """
@web.middleware
async def redact(request, handler):
    response = await handler(request)
    response.body = response.body.replace(b"100 EUR", b"some money")
    return response
"""


def wrong_and_right(example):
    return re.split(r"^# (?:Wrong|Right).*\n", example, flags=re.M)[1:]


class Reader:
    """Works in one folder, with free ports in place of the page's."""

    def __init__(self, folder, terminals):
        self.folder, self._terminals = folder, terminals
        self.ports = {port: free_port() for port in ("8000", "8080", "9000")}
        self.environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def local(self, text):
        return re.sub("|".join(self.ports), lambda port: str(self.ports[port[0]]), text)

    def enter(self, commands):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "input": "", "timeout": 60}
        return subprocess.run(["bash", "-euc", self.local(commands)], cwd=self.folder, env=self.environment, **options)

    def succeeds(self, commands):
        done = self.enter(commands)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def init(self, did="did:key"):
        self.environment["DID"] = Identity.create(self.folder / "identity", did).did

    def terminal(self, command, port):
        words = ["bash", "-c", f"exec {self.local(command)}"]
        return running(words, self.ports[port], cwd=self.folder, env=self.environment)

    def start(self, command, port):
        self._terminals.enter_context(self.terminal(command, port))

    def save(self, name, code):
        (self.folder / name).write_text(self.local(code))

    def start_agent(self):
        self.save("agent.py", AGENT)
        self.start("python agent.py", "8000")

    def start_unsigned_agent(self):
        self.save("plain.py", AGENT.replace(MIDDLEWARE_LINE, "app = web.Application()\n").replace("8000", "9000"))
        self.start("python plain.py", "9000")

    def start_proxy(self, flags=""):
        self.start_unsigned_agent()
        self.start(f"a2a-receipts proxy --upstream http://127.0.0.1:9000 --listen 127.0.0.1:8080 {flags}", "8080")

    def save_evidence(self):
        self.start_agent()
        self.succeeds(f"{CALL} --did-documents identity/did.json --save evidence.json")

    def sees_the_message(self, example, commands):
        done = self.enter(commands)
        assert done.returncode != 0 and MESSAGES[example] in done.stdout, done.stdout
        return done.stdout

    def follows(self, example):
        wrong, right = wrong_and_right(example)
        self.sees_the_message(example, wrong)
        assert "VALID, accepted" in self.succeeds(right)


@pytest.fixture
def reader(tmp_path):
    with ExitStack() as terminals:
        yield Reader(tmp_path, terminals)


def test_every_entry_has_its_own_wrong_and_right_example():
    assert len(MESSAGES) == len(ENTRIES) == len(BLOCK.findall(PAGE))
    assert {len(wrong_and_right(example)) for example in MESSAGES} == {2}


@pytest.mark.parametrize(
    ("example", "where"),
    [(doc_example("test_trouble_no_identity"), "elsewhere"), (doc_example("test_trouble_no_public_url"), ".")],
    ids=["no identity", "no public URL"],
)
def test_an_agent_that_does_not_start(reader, example, where):
    reader.init()
    for name, code in zip(("wrong.py", "right.py"), wrong_and_right(example), strict=True):
        reader.save(name, f"from pathlib import Path\nfrom a2a_receipts import Identity, Interceptor\n{code}")
    run = f'top=$PWD; mkdir -p {where}; cd {where}; python "$top"/'
    reader.sees_the_message(example, run + "wrong.py")
    reader.succeeds(run + "right.py")


def test_an_upstream_with_a_path(reader):
    wrong, right = wrong_and_right(example := doc_example("test_trouble_upstream_path"))
    reader.init()
    reader.sees_the_message(example, wrong)
    reader.start_unsigned_agent()
    reader.start(f"{right.strip()} --listen 127.0.0.1:8080", "8080")
    reader.succeeds(CALL.replace("8000", "8080"))


def test_a_wrong_url_and_an_unnamed_issuer(reader):
    reader.init()
    reader.start_agent()
    reader.follows(doc_example("test_trouble_no_card"))
    reader.follows(doc_example("test_trouble_unexpected_issuer"))


def test_a_call_past_the_proxy(reader):
    reader.init()
    reader.start_proxy()
    reader.follows(doc_example("test_trouble_no_receipt"))


def test_a_middleware_that_edits_after_signing(reader):
    example = doc_example("test_trouble_changed_answer")
    reader.init()
    for name, line in zip(("wrong.py", "right.py"), wrong_and_right(example), strict=True):
        reader.save(name, AGENT.replace(MIDDLEWARE_LINE, REDACT + line))
    with reader.terminal("python wrong.py", "8000"):
        reader.sees_the_message(example, CALL)
    with reader.terminal("python right.py", "8000"):
        assert "You owe some money." in reader.succeeds(CALL)


def test_an_unsigned_message(reader):
    reader.init()
    reader.start_proxy(f"--trust-caller {Identity.create(reader.folder / 'caller', 'did:key').did}")
    reader.follows(doc_example("test_trouble_unsigned_message"))


def test_an_unpublished_and_an_old_document(reader):
    reader.init(f"did:web:localhost%3A{free_port()}")
    shutil.copy(reader.folder / "identity/did.json", reader.folder / "old-did.json")
    reader.succeeds("a2a-receipts keys rotate")
    reader.save_evidence()
    reader.follows(doc_example("test_trouble_unpublished_document"))
    reader.follows(doc_example("test_trouble_old_document"))


async def test_a_document_on_an_internal_host(reader):
    async def document(request):
        return web.FileResponse(reader.folder / "identity/did.json")

    listener, tls, app = listening_socket(), throwaway_tls(reader.folder), web.Application()
    app.router.add_get("/.well-known/did.json", document)
    reader.init(f"did:web:localhost%3A{listener.getsockname()[1]}")
    reader.save_evidence()
    async with serve(app, listener=listener, tls=tls.server_context()):
        await asyncio.to_thread(reader.follows, doc_example("test_trouble_internal_host"))


def test_an_action_without_a_seal(reader):
    """tests/seal/desk/test_setting_up.py goes on to approve the action."""
    wrong, right = wrong_and_right(example := doc_example("test_trouble_no_seal"))
    reader.ports["8090"] = free_port()
    reader.save("refunds.py", doc_example("test_the_how_to_has_an_agent"))
    addresses = "--public-url http://localhost:8090 --gate-url http://localhost:8080"
    reader.succeeds(f"{doc_example('test_the_how_to_sets_up').strip()} {addresses}")
    for command, port in zip(doc_example("test_the_how_to_starts").splitlines(), ("9000", "8090", "8080"), strict=True):
        reader.start(f"env {command}", port)
    reader.sees_the_message(example, wrong)
    assert "Waiting for a person to approve" in reader.enter(f"{right.strip()} --timeout 5").stdout


async def test_a_respelled_amount(reader):
    desk, action = Identity.create(reader.folder / "desk", "did:key"), {"type": "refund", "payload": {"amount": 100}}
    seal = await issue_seal(desk, action, audience="payments", tenant="acme", approver="p-1", authority=1)
    (reader.folder / "seal.json").write_text(seal)
    reader.environment["DESK_DID"] = desk.did
    reader.follows(doc_example("test_trouble_respelled_action"))
