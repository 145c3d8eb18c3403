"""`desk setup`, and docs/guides/approval.md. What either says to run is run, by a shell, as real processes."""

import asyncio
import json
import os
import re
import shlex
import ssl
import subprocess
import sys
import tomllib
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
from support import ROOT, doc_example, free_port, program
from support.command_line import run
from support.processes import running

from a2a_receipts import Identity
from a2a_receipts.cli import desk_setup
from a2a_receipts.cli.throwaway_tls import throwaway_tls
from a2a_receipts.seal.config import load_gate_config
from a2a_receipts.seal.desk.config import load_desk_config

pytest.importorskip("webauthn")

ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
UPSTREAM = ["--upstream", "http://127.0.0.1:9000"]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def set_up(*flags):
    return run("desk", "setup", *UPSTREAM, *flags)


def words_of(command):
    return shlex.split(command.replace("\\\n", ""))[1:]


def as_typed(command):
    done = run(*words_of(command))
    assert done.code == 0, done.err
    return done


def commands_in(output):
    return re.findall(r"^   ((?:DESK_TOKEN_FILE=.*)?a2a-receipts (?:.*\\\n)?.*)$", output, re.M)


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def started(stack, command, port):
    return stack.enter_context(running([program("bash"), "-c", f"exec env {command}"], port, env=ENVIRONMENT))


async def approver(stack, output, tls=True):
    from support.desks import Person

    origin, secret = re.search(r"(\S+)/enrol#(\S+)", output).groups()
    http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)))
    return Person(SimpleNamespace(http=http, url=origin, origin=origin), None, secret)


@asynccontextmanager
async def asking(command):
    """Gives the process, and the parked action whose link it has printed."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    call = await asyncio.create_subprocess_exec("bash", "-c", f"exec {command}", env=ENVIRONMENT, **pipes)
    try:
        async with asyncio.timeout(60):
            assert (said := await call.stderr.readline()).startswith(b"Waiting"), said
            yield call, {"id": (await call.stderr.readline()).decode().strip().rpartition("/")[2]}
    finally:
        if call.returncode is None:
            call.kill()
            await call.wait()


def test_the_how_to_shows_what_setup_prints():
    printed = commands_in(as_typed(doc_example("test_the_how_to_sets_up")).out)
    shown = [*doc_example("test_the_how_to_starts").splitlines()[1:], doc_example("test_the_how_to_asks")]
    assert [each.split() for each in printed[:3]] == [each.split() for each in shown]


async def test_the_printed_steps_lead_to_an_approved_action_that_runs():
    """The how-to's set-up, but on free ports, and in a folder whose name needs quoting."""
    at_agent, at_desk, at_gate = free_port(), free_port(), free_port()
    more = f'--public-url http://localhost:{at_desk} --gate-url http://localhost:{at_gate} --dir "it\'s $here"'
    output = as_typed(f"{doc_example('test_the_how_to_sets_up').replace('9000', str(at_agent))} {more}").out
    start_desk, start_gate, ask, invite = commands_in(output)
    Path("refunds.py").write_text(doc_example("test_the_how_to_has_an_agent").replace("9000", str(at_agent)))
    async with AsyncExitStack() as stack:
        agent = started(stack, doc_example("test_the_how_to_starts").splitlines()[0], at_agent)
        started(stack, start_desk, at_desk)
        started(stack, start_gate, at_gate)
        person = await approver(stack, output)
        assert await person.enrol() == {}

        other = ask.replace("A-17", "B-1")
        hasty = await asyncio.to_thread(run, *words_of(other.replace("--wait-for-approval", "")))
        assert hasty.code == 1 and "With --wait-for-approval" in hasty.err
        async with asking(other) as (call, parked):
            await person.decide(parked, "refused")
            assert b"a person refused the action" in await call.stderr.read() and await call.wait() == 1
        async with asking(f"{ask} --save call.json") as (call, parked):
            assert "Refunded" not in agent.output
            await person.decide(parked)
            answer = (await call.stdout.read()).decode()
            assert await call.wait() == 0, await call.stderr.read()
        assert answer.startswith("Refunded order A-17\n\nVALID, accepted")
        assert agent.output.count("Refunded") == 1
        desk = ["desk", "--config", "it's $here/desk/desk.toml"]
        async with asyncio.timeout(30):
            while not (listed := run(*desk, "list", "actions", "--json").lines)[-1]["receipt"]:
                await asyncio.sleep(0.1)
    assert [each["outcome"] for each in listed] == ["refused", "ran"]
    assert json.loads(listed[1]["receipt"])["issuer"] == f"did:web:localhost%3A{at_gate}"
    assert "  refund  ran  " in run(*desk, "list", "actions").out
    seal = run(*desk, "list", "seals", "--json").lines[-1]
    assert (seal["run"], seal["seal_id"]) == ("answered", listed[1]["decisions"][0]["seal_id"])
    assert "Already ran; revoking cannot undo it." in run(*desk, "revoke", "--seal", seal["seal_id"]).out
    trust = ["--trust-issuer", f"did:web:localhost%3A{at_gate}", "--did-documents", "it's $here/gate/identity"]
    assert (await asyncio.to_thread(run, "verify", "call.json", *trust)).code == 0
    assert "Warning" not in as_typed(invite).err
    assert sorted(os.listdir()) == ["call.json", "it's $here", "refunds.py"]


async def test_over_https_with_a_private_ca_and_then_with_fetched_keys(tmp_path):
    tls, at_agent, at_desk, at_gate = throwaway_tls(tmp_path), free_port(), free_port(), free_port()
    output = set_up(
        *("--upstream", f"http://127.0.0.1:{at_agent}", "--gate-url", f"http://localhost:{at_gate}"),
        *("--public-url", f"https://localhost:{at_desk}", "--ca-file", tls.ca_file),
        *("--tls-cert", tls.cert_file, "--tls-key", tls.key_file),
    ).out
    start_desk, start_gate, ask, _ = commands_in(output)
    async with AsyncExitStack() as stack:
        agent = stack.enter_context(running([sys.executable, ROOT / "examples/refund_agent.py", at_agent], at_agent))
        started(stack, start_desk, at_desk)
        person = await approver(stack, output, ssl.create_default_context(cafile=tls.ca_file))
        assert await person.enrol() == {}
        cookie = {"Cookie": f"__Host-desk={person.response.cookies['__Host-desk'].value}"}
        person.call = lambda path, call=person.call, **body: call(path, cookie, **body)
        for flags in ("", f"--allow-host localhost --ca-file {tls.ca_file}"):
            async with AsyncExitStack() as gate:
                started(gate, f"{start_gate} {flags}", at_gate)
                async with asking(ask) as (call, parked):
                    await person.decide(parked)
                    assert await call.wait() == 0, await call.stderr.read()
            assert run("keys", "rotate", "--dir", "desk/identity").code == 0  # which a gate that fetches keys follows
            settings = Path("gate/gate.toml")
            settings.write_text(re.sub(r"(?m)^keys = .*", "", settings.read_text()))
        assert agent.output.count("Refunded") == 2


def test_the_production_set_up_matches(monkeypatch):
    output = as_typed(doc_example("test_the_how_to_goes_to_production")).out
    assert "pass https://approvals.example on to http://127.0.0.1:8090" in output
    assert "https://approvals.example/enrol#" in output
    gate = load_gate_config(Path("production/gate/gate.toml"))
    (key,) = as_typed(doc_example("test_the_how_to_lists_the_keys")).lines
    assert [(each.did, each.keys) for each in gate.issuers] == [("did:web:approvals.example", (key["public_key"],))]
    assert (gate.desk.url, list(gate.actions)) == ("https://approvals.example", ["refund", "wire"])
    invite, token = doc_example("test_the_how_to_adds_people_and_gates").splitlines()
    assert "https://approvals.example/enrol#" in as_typed(invite).out and as_typed(token).out
    os.rename("production/desk", "moved")
    assert run("desk", "--config", "moved/desk.toml", "list", "gates").out == "acme  payments\nacme  shipping\n"
    assert load_desk_config(Path("moved/desk.toml"), {}).identity == Path("moved/identity").absolute()


def test_secrets_are_private_and_git_takes_none():
    done = set_up()
    token = Path("gate/desk-token").read_text().strip()
    assert [path for path, data in everything().items() if data and token.encode() in data] == [Path("gate/desk-token")]
    assert token not in done.out + done.err
    assert [name for name in ("desk", "gate", "desk/desk.db", "gate/desk-token") if os.stat(name).st_mode & 0o77] == []
    subprocess.run([program("git"), "init", "-q"], check=True)
    taken = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True).split()
    assert taken == ["desk/.gitignore", "desk/desk.toml", "gate/.gitignore", "gate/gate.toml", "gate/proxy.toml"]


def test_identities_that_exist_are_used_and_left_alone():
    desk, agent = Identity.create("desk/identity", "did:web:desk.example"), Identity.create("mine", "did:key")
    before = everything()
    output = set_up("--agent-identity", "mine").out
    assert before.items() <= everything().items() and not Path("gate/identity").exists()
    assert load_gate_config(Path("gate/gate.toml")).issuers[0].did == desk.did and f"--issuer {agent.did}" in output


def test_odd_names_stay_text():
    odd = 'a "b" \\ {c} é😀 # [d]'
    assert set_up("--tenant", odd, "--audience", odd, "--action", odd, "--action", "x.y").code == 0
    gate = tomllib.loads(Path("gate/gate.toml").read_text())
    assert (gate["tenant"], gate["audience"], list(gate["actions"])) == (odd, odd, [odd, "x.y"])


def test_commands_beside_the_folders_mean_that_desk():
    set_up()
    assert run("desk", "invite", "--tenant", "main", "--authority", 1).code == 0
    assert len(run("desk", "list", "approvers", "--json").lines) == 2 and not Path("desk.db").exists()


@pytest.mark.parametrize(
    "taken",
    [
        "desk",
        "desk/desk.toml",
        "desk/desk.db",
        "gate/.gitignore",
        "gate/gate.toml",
        "gate/desk-token",
        "gate/identity/x",
    ],
)
def test_nothing_is_overwritten(taken):
    Path(taken).parent.mkdir(parents=True, exist_ok=True)
    Path(taken).write_text("mine")
    before, done = everything(), set_up()
    assert (done.code, done.out, everything()) == (2, "", before) and taken.removesuffix("/x") in done.err


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["--upstream", "127.0.0.1:9000"], "--upstream is"),
        (["--upstream", "http://user:word@127.0.0.1:9000"], "--upstream is"),
        (["--upstream", "http://127.0.0.1:8080"], "the gate's port"),
        (["--upstream", "http://127.0.0.1:8090"], "--listen"),
        (["--listen", "127.0.0.1:0"], "fixed port"),
        (["--public-url", "http://desk.example"], "passkeys need"),
        (["--gate-url", "http://agent.example"], "--gate-url must"),
        (["--gate-url", "https://agent.example/a"], "--gate-url must"),
        (["--gate-url", "https://one.example", "--public-url", "https://one.example"], "a DID and a key each"),
        (["--tenant", ""], "the tenant must"),
        (["--audience", " padded"], "the audience must"),
        (["--tenant", "a\nb"], "--tenant holds"),
        (["--label", "x" * 201], "the label must"),
        (["--action", ""], "type must"),
        (["--action", "\udc80"], "type must"),
        (["--tls-cert", "cert.pem"], "both"),
        (["--tls-cert", "cert.pem", "--tls-key", "key.pem"], "cert.pem"),
        (["--ca-file", "ca.pem"], "ca.pem"),
        (["--identity", "mistyped"], "mistyped"),
        (["--agent-identity", "new/place/gate/mistyped"], "mistyped"),
        (["--identity", "new/place/gate/key"], "neither may lie in the other"),
        (["--identity", "quantum", "--agent-identity", "quantum"], "neither may lie in the other"),
        (["--identity", "quantum"], "Ed25519"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(flags, problem):
    if "quantum" in flags:
        Identity.create("quantum", "did:web:desk.example", alg="ML-DSA-65")
    before, done = everything(), set_up("--dir", "new/place", *flags)
    assert (done.code, done.out, everything()) == (2, "", before) and problem in done.err


def test_an_interruption_leaves_nothing(monkeypatch):
    def interrupt(*_):
        assert json.loads(Path("gate/identity/did.json").read_text())
        raise KeyboardInterrupt

    monkeypatch.setattr(desk_setup.accounts, "invite", interrupt)
    assert (set_up().code, everything()) == (130, {})
