"""Follows the tutorial and the README's first screen as a reader does, and holds their output to the real one."""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from support import BLOCK, ROOT, doc_example, free_port, listening_socket, serve
from support.browser import chromium, new_page
from support.firefox import firefox
from support.processes import running
from support.verifier_page import ACCEPTED, TAMPERED, drop, fill, press, text_of

from a2a_receipts.cli.call_report import refusal_in_words
from a2a_receipts.cli.throwaway_tls import throwaway_tls
from a2a_receipts.format.results import Reason
from a2a_receipts.verify.verdict import RefusalCode, Verdict

TUTORIAL, README = ROOT / "docs/tutorial.md", ROOT / "README.md"
EXPECTED = "Signers that you expect"
ACTIVATED = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def shell(commands, folder, environment=ACTIVATED):
    """What a terminal shows, so with the error stream."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "input": ""}
    return subprocess.run(["bash", "-euc", commands], cwd=folder, env=environment, **options)


def outputs_on(page):
    return [block["code"] for block in BLOCK.finditer(page.read_text()) if block["language"] == "text"]


def is_shown_as(real, shown):
    """An ellipsis stands for one value, or alone on the last line for the remaining lines."""
    pattern = re.escape(shown.removesuffix("\n…\n")).replace("…", r"\S+")
    return re.fullmatch(pattern + (r"\n.+" if shown.endswith("\n…\n") else ""), real, re.S)


@pytest.mark.parametrize(
    ("real", "fits"),
    [("task 1\nmore\n", True), ("task 1 and 2\nmore\n", False), ("task 1\n", False), ("a\ntask 1\nmore\n", False)],
)
def test_an_ellipsis_hides_only_a_value_or_the_end(real, fits):
    assert bool(is_shown_as(real, "task …\n…\n")) is fits


def follow(folder, environment=ACTIVATED, activate=""):
    """Every step after the installation. Only the ports differ."""
    ports = {"8000": free_port(), "8001": free_port()}

    def enter(commands):
        return shell(activate + commands, folder, environment)

    def local(text):
        return re.sub("|".join(ports), lambda port: str(ports[port[0]]), text)

    def start(command, port):
        terminal = ["bash", "-c", f"{activate}exec {command}"]
        terminals.enter_context(running(terminal, ports[port], cwd=folder, env=environment))

    init = enter(doc_example("test_the_tutorials_init"))
    did = init.stdout.split()[1]
    pasted = doc_example("test_the_tutorials_did").replace("did:key:z6Mk…", did)
    call = local(doc_example("test_the_tutorials_call"))
    with ExitStack() as terminals:
        (folder / "agent.py").write_text(local(doc_example("test_the_tutorials_agent")))
        start(doc_example("test_the_tutorial_starts_the_agent"), "8000")
        genuine = enter(pasted + call)
        (folder / "relay.py").write_text(local(doc_example("test_the_tutorials_relay")))
        start(doc_example("test_the_tutorial_starts_the_relay"), "8001")
        tampered = enter(pasted + local(doc_example("test_the_tutorials_tampered_call")))
    assert enter(doc_example("test_the_tutorials_page")).returncode == 0
    return SimpleNamespace(folder=folder, did=did, call=call, steps=[init, genuine, tampered])


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    return follow(tmp_path_factory.mktemp("tutorial"))


def assert_prints_what_is_shown(followed):
    for step, shown in zip(followed.steps, outputs_on(TUTORIAL), strict=True):
        assert is_shown_as(step.stdout, shown), step.stdout
    assert [step.returncode for step in followed.steps] == [0, 0, 4]


def test_the_tutorial_shows_what_its_commands_print(followed):
    assert_prints_what_is_shown(followed)


@pytest.mark.timeout(900)
def test_the_tutorial_needs_only_what_it_installs(tmp_path):
    """Needs pip's package index. It installs from a copy, so that building leaves nothing in the checkout."""
    ignored = [line.strip("/") for line in (ROOT / ".gitignore").read_text().split()]
    clone = shutil.copytree(ROOT, tmp_path / "clone", ignore=shutil.ignore_patterns(".git", *ignored))
    (folder := tmp_path / "empty").mkdir()
    environment = {name: value for name, value in ACTIVATED.items() if not name.startswith("PYTHON")}
    installation = doc_example("test_the_tutorials_installation").replace("SOURCE", shlex.quote(str(clone)))
    done = shell(installation, folder, environment)
    assert done.returncode == 0 and (folder / ".venv/bin/a2a-receipts").exists(), done.stdout
    assert_prints_what_is_shown(follow(folder, environment, activate=installation.splitlines(keepends=True)[1]))


async def check_the_evidence(page, followed):
    def file(name):
        return {name: (followed.folder / name).read_bytes()}

    await page.goto((followed.folder / "verifier.html").as_uri())
    await fill(page, "issuers", followed.did)
    assert await drop(page, file("genuine.json")) == ACCEPTED
    shown = await text_of(page, "body")
    assert [each for each in ("What do I owe?", "You owe 100 EUR.", EXPECTED) if each not in shown] == []
    await press(page, "Remove")
    assert await drop(page, file("tampered.json")) == TAMPERED
    assert all(f'"{words}"' in TUTORIAL.read_text() for words in (EXPECTED, ACCEPTED, "Remove", TAMPERED))


async def test_the_evidence_is_checked_in_chromium(followed):
    async with chromium() as browser, new_page(browser) as page:
        await check_the_evidence(page, followed)


async def test_the_evidence_is_checked_in_firefox(followed):
    async with firefox() as page:
        await check_the_evidence(page, followed)


@pytest.mark.parametrize(
    ("did", "code", "advice"),
    [("", 2, "set that in this terminal"), (None, 1, "start the agent")],
    ids=["in the wrong terminal", "with no agent running"],
)
def test_a_reader_who_slips_is_told_what_to_do(followed, tmp_path, did, code, advice):
    done = shell(f"DID={followed.did if did is None else did}\n{followed.call}", tmp_path)
    assert done.returncode == code and advice in done.stdout, done.stdout


def test_a_refusal_with_no_advice_of_the_commands_own_still_names_a_next_step():
    verdict = Verdict(Reason.KEY_RESOLVED, "").refused(RefusalCode.NOT_FRESH, "it is too old")
    assert verdict.next_step and list(refusal_in_words(verdict))[-1] == verdict.next_step


async def test_the_readme_shows_what_its_commands_print(tmp_path, monkeypatch):
    """The domain is localhost here, which a caller has to allow, and whose certificate it has to trust."""
    monkeypatch.chdir(tmp_path)
    listener, tls = listening_socket(), throwaway_tls(tmp_path)
    port = listener.getsockname()[1]

    def local(text):
        return text.replace("web:agent.example", f"web:localhost%3A{port}").replace(
            "agent.example", f"localhost:{port}"
        )

    @web.middleware
    async def gateway(request, handler):
        response = await handler(request)
        response.body = response.body.replace(b"100 EUR", amount)
        return response

    assert shell(local(doc_example("test_the_readmes_init")), tmp_path).returncode == 0
    agent = {"app": (app := web.Application(middlewares=[gateway]))}
    exec(doc_example("test_the_tutorials_agent").partition("\ninterceptor =")[0], agent)
    app.add_routes([web.get("/.well-known/agent-card.json", agent["card"]), web.post("/", agent["answer"])])
    exec(doc_example("test_the_readmes_line"), {"app": app})
    call = local(doc_example("test_the_readmes_call")).strip() + " --allow-host localhost --ca-file ca.pem"
    async with serve(app, listener=listener, tls=tls.server_context()):
        for amount, shown in zip((b"100 EUR", b"900 EUR"), outputs_on(README), strict=True):
            done = await asyncio.to_thread(shell, call, tmp_path)
            assert is_shown_as(done.stdout, local(shown)), (amount, done.stdout)
