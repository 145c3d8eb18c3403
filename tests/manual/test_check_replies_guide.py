"""The guide to checking replies, followed against the tutorial's agent."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from support import calls, cli, doc_example, free_port
from support.outbound import outbound_process
from support.processes import running


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """A folder as the tutorial leaves it, with its agent running and the guide's caller saved."""
    folder, port = tmp_path_factory.mktemp("reader"), free_port()
    cli("init", "--did", "did:key", cwd=folder, check=True)
    (folder / "agent.py").write_text(doc_example("test_the_tutorials_agent").replace("8000", str(port)))
    (folder / "ask.py").write_text(doc_example("test_the_guides_caller").replace("8000", str(port)))
    with running([sys.executable, "agent.py"], port, cwd=folder):
        yield SimpleNamespace(folder=folder, port=port, did=cli("keys", "list", cwd=folder).stdout.splitlines()[0])


def shell(script, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)


def test_the_guides_caller_accepts(reader):
    done = shell(doc_example("test_the_guides_caller_accepts"), reader.folder)
    assert done.stdout.splitlines() == [
        f"VALID, accepted (KEY_RESOLVED: {reader.did} publishes the signing key)",
        "[{'text': 'You owe 100 EUR.'}]",
    ], done.stderr


def test_the_guides_caller_refuses_another_issuer(reader):
    done = shell("python ask.py did:web:other.example", reader.folder)
    assert done.returncode == 1 and "100 EUR" not in done.stdout
    assert f"UNEXPECTED_ISSUER: {reader.did} signed, but you expected did:web:other.example" in done.stderr


def test_the_outbound_command_as_documented(reader):
    command = doc_example("test_the_outbound_command_as_documented").replace("8000", str(reader.port))
    with outbound_process(*shlex.split(command.replace("$did", reader.did))[2:], cwd=reader.folder) as proxy:
        card = httpx.get(f"{proxy.url}/.well-known/agent-card.json").json()
        endpoint = card["supportedInterfaces"][0]["url"]
        reply = httpx.post(endpoint, json=calls.send(), headers={"A2A-Version": "1.0"}).json()
    assert endpoint.startswith(proxy.url)
    assert reply["result"]["task"]["artifacts"][0]["parts"] == [{"text": "You owe 100 EUR."}]
    assert len(list((reader.folder / "evidence").rglob("*answer*.json"))) == 1
