"""The released code and this checkout call each other. See README.md."""

import asyncio
import http.client
import io
import json
import os
import site
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import pytest
from support import DID, ROOT, free_port, program
from support.callers import Caller
from support.intermediary import SLOT, intermediary
from support.processes import running
from support.scripted_agent import DIALECTS
from support.sealing import REFUND, gated_call, sealing_scene

from a2a_receipts import Identity, Verifier

RELEASE = "d4a8ee2"
PEER = Path(__file__).with_name("peer.py")
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "tests")}

every_agent = pytest.mark.parametrize("agent", ["asgi", "aiohttp", "proxy"], ids="{} agent".format)
every_client = pytest.mark.parametrize("client", ["httpx", "aiohttp"], ids="{} client".format)
every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
blocking_and_streaming = pytest.mark.parametrize("how", ["send", "stream"])


def unpack_release(folder):
    git = [program("git"), "-C", ROOT]
    found = subprocess.run([*git, "cat-file", "-e", f"{RELEASE}^{{commit}}"], capture_output=True, text=True)
    if found.returncode:
        pytest.skip(f"needs the commit {RELEASE}, which shallow clones and source archives lack: {found.stderr}")
    archive = subprocess.run([*git, "archive", "--format=zip", RELEASE], capture_output=True, check=True).stdout
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)


def install(source, environment):
    """Does without pip what pip would do, in a new environment that borrows our dependencies. Gives its Python."""
    venv.create(environment, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    settings = tomllib.loads((source / "pyproject.toml").read_text())
    for package, folder in sorted(settings["tool"]["setuptools"]["package-dir"].items()):
        (source / folder).rename(packages.joinpath(*package.split(".")))
    version = settings["project"]["version"]
    (info := packages / f"a2a_receipts-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: a2a-receipts\nVersion: {version}\n")
    with (info / "entry_points.txt").open("w") as listing:
        for group, entries in settings["project"]["entry-points"].items():
            print(f"[{group}]", *(f"{name} = {target}" for name, target in entries.items()), sep="\n", file=listing)
    # Python reads no .pth files in a folder that a .pth file names, so the checkout's editable install stays off.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return environment / "bin/python"


class Version:
    """One version's processes: peer.py, and the proxy command in front of its bare agent."""

    def __init__(self, python, folder, stack):
        self.python, self.folder, self._stack = python, folder, stack
        self.peer = self._start(port := free_port(), PEER, port)
        self.agents = self.ask("agents")
        flags = "--upstream", self.agents["bare"], "--listen", f"127.0.0.1:{(port := free_port())}"
        self.agents["proxy"] = self._start(port, "-m", "a2a_receipts", "proxy", *flags).url
        self.documents = str(folder / "identity/did.json")

    def _start(self, port, *words):
        return self._stack.enter_context(running([self.python, *words], port, cwd=self.folder, env=ENVIRONMENT))

    def ask(self, route, **order):
        with closing(http.client.HTTPConnection("127.0.0.1", self.peer.port)) as connection:
            connection.request("POST", f"/{route}", json.dumps(order))
            reply = connection.getresponse()
            assert reply.status == 200, self.peer.output
            return json.load(reply)

    def run(self, *words):
        return subprocess.run([self.python, *words], cwd=self.folder, env=ENVIRONMENT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    unpack_release(folder / "source")
    with ExitStack() as stack:
        yield Version(install(folder / "source", folder / "env"), folder, stack)


@pytest.fixture(scope="module")
def checkout(released, tmp_path_factory):  # asks for the release so as to start nothing without it
    with ExitStack() as stack:
        yield Version(sys.executable, tmp_path_factory.mktemp("checkout"), stack)


class Pair(NamedTuple):
    checker: Version
    signer: Version

    def call(self, agent, client, dialect="1.0-jsonrpc", how="send", texts=(), *, url=None, **options):
        """The report of the checker's client on the signer's agent. With no texts, it fetches the card."""
        order = {"client": client, "dialect": dialect, "how": how, "texts": texts, "options": options}
        return self.checker.ask(
            "client", url=url or self.signer.agents[agent], documents=self.signer.documents, **order
        )

    async def call_through(self, edit, agent, *args, **options):
        async with intermediary(self.signer.agents[agent]) as between:
            between.tamper(edit)
            return await asyncio.to_thread(self.call, agent, *args, url=between.url, **options)


@pytest.fixture(params=["release checks", "release signs"])
def pair(request, released, checkout):
    return Pair(released, checkout) if request.param == "release checks" else Pair(checkout, released)


def accepted_receipt(report):
    assert report["refusal"] is None
    (verdict,) = report["verdicts"]
    assert verdict["accepted"] and verdict["receipt"] == report["events"][-1]["metadata"][SLOT]
    return verdict["receipt"]


def texts_in(report):
    events = report["events"]
    artifacts = events[-1].get("artifacts") or [event["artifact"] for event in events if "artifact" in event]
    return [part["text"] for artifact in artifacts for part in artifact["parts"]]


@every_agent
@every_client
@every_dialect
@pytest.mark.parametrize("how", ["send", "stream", "poll"])
def test_an_answer_is_accepted(pair, agent, client, dialect, how):
    report = pair.call(agent, client, dialect, how, ["grü-ße 😀"])
    assert accepted_receipt(report) and texts_in(report) == ["grü", "ße", "😀"]


@every_agent
@every_client
@every_dialect
@blocking_and_streaming
def test_a_second_turn_is_accepted_with_both_requests(pair, agent, client, dialect, how):
    report = pair.call(agent, client, dialect, how, ["first pause", "second"])
    assert [claim["type"] for claim in accepted_receipt(report)["claims"]].count("a2a.request") == 2
    assert texts_in(report)[-1] == "second"


@every_agent
@every_client
@every_dialect
@blocking_and_streaming
def test_a_message_passes_when_allowed(pair, agent, client, dialect, how):
    report = pair.call(agent, client, dialect, how, ["chat"], allow_messages=True)
    assert (report["refusal"], report["verdicts"]) == (None, [])
    (message,) = report["events"]
    assert [part["text"] for part in message.get("parts") or message["content"]] == ["no task"]


@every_agent
@every_client
@every_dialect
@blocking_and_streaming
async def test_an_edited_answer_is_refused(pair, agent, client, dialect, how):
    report = await pair.call_through(
        lambda reply: reply.parts[0].update(text="900"), agent, client, dialect, how, ["100"]
    )
    assert report["refusal"] == ["OUTCOME_MISMATCH"]


@every_agent
@every_client
async def test_a_signed_card_is_accepted_unless_edited(pair, agent, client):
    genuine = pair.call(agent, client, verify_cards=True)
    assert [verdict["accepted"] for verdict in genuine["verdicts"]] == [True]
    edited = await pair.call_through(lambda reply: reply.events[0].update(name="X"), agent, client, verify_cards=True)
    assert edited["refusal"] == ["BAD_SIGNATURE"]


def test_a_push_is_accepted_with_the_receipt_of_the_reply(pair):
    report = pair.checker.ask("webhook", url=pair.signer.agents["asgi"], documents=pair.signer.documents)
    assert report["push"]["accepted"] and report["push"] == report["reply"]


def test_the_verify_command_accepts_saved_tasks_unless_edited(pair, tmp_path):
    def verify(name, tasks):
        files = [tmp_path / f"{name}-{dialect}.json" for dialect in DIALECTS]
        for file, task in zip(files, tasks, strict=True):
            file.write_text(json.dumps(task))
        done = pair.checker.run(
            "-m", "a2a_receipts", "verify", *files, "--did-documents", pair.signer.documents, "--json"
        )
        return done.returncode, [json.loads(line)["accepted"] for line in done.stdout.splitlines()]

    tasks = [
        Pair(pair.signer, pair.signer).call("asgi", "aiohttp", each, texts=["100"])["events"][0] for each in DIALECTS
    ]
    assert verify("genuine", tasks) == (0, [True] * 4)
    for task in tasks:
        task["artifacts"][0]["parts"][0]["text"] = "900"
    assert verify("edited", tasks) == (4, [False] * 4)


def test_each_side_runs_only_its_own_code(released, checkout):
    for pair in (Pair(released, checkout), Pair(checkout, released)):
        assert accepted_receipt(pair.call("asgi", "httpx", texts=["load the plug-ins"]))
    old, new = released.ask("origins"), checkout.ask("origins")
    assert {"a2a_receipts", "entry points"} < old.keys()
    assert [path for path in old.values() if not Path(path).is_relative_to(released.folder / "env")] == []
    assert Path(new["a2a_receipts"]) == ROOT / "a2a_receipts/__init__.py"


@pytest.fixture
def signing(released, tmp_path):
    """A client's arguments for signing with a DID that the released agent cannot resolve."""
    alice = Identity.create(tmp_path / "alice", "did:web:alice.example")
    return {"verifier": Verifier(did_documents=released.documents), "issuer": DID, "identity": alice}


@every_agent
@every_client
@every_dialect
@blocking_and_streaming
async def test_a_released_agent_serves_a_client_that_signs(released, signing, agent, client, dialect, how, caplog):
    caller = Caller(client, released.agents[agent], dialect, acknowledge=True, **signing)
    async with caller.http:
        await caller.send("hello", how)
    (verdict,) = caller.verdicts
    assert verdict and any("does not cite it" in each for each in verdict.not_checked)
    assert "not_acknowledged" not in caplog.text


@every_dialect
async def test_a_released_gate_serves_a_client_that_signs(released, signing, tmp_path, dialect, caplog):
    async with sealing_scene(tmp_path, None) as scene:
        flags = "--gate", scene.settings(), "--ledger", tmp_path / "gate.db", "--upstream", scene.upstream
        command = [
            released.python,
            "-m",
            "a2a_receipts",
            "proxy",
            *flags,
            "--listen",
            f"127.0.0.1:{(port := free_port())}",
        ]
        gate = running(command, port, cwd=released.folder, env=ENVIRONMENT)
        url = (await asyncio.to_thread(scene.stack.enter_context, gate)).url
        caller = Caller("aiohttp", url, dialect, **signing)
        path, body = gated_call(REFUND, [await scene.approve()], dialect)
        async with caller.http:
            await caller.fetch("POST", path, json=body)
    assert caller.verdicts[0] and len(scene.agent.ran) == 1 and "request_not_signed" in caplog.text
