"""Follows docs/guides/frameworks.md and docs/guides/proxy.md in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, doc_example, free_port
from support.processes import running
from support.stores import rows

from a2a_receipts import Identity


class Reader:
    """Types what a guide shows, with free ports in place of the guide's."""

    def __init__(self, folder):
        self.folder, self.ports = folder, {"8000": free_port(), "8080": free_port()}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        did = Identity.create(folder / "identity", "did:key").did
        self.place = {"cwd": folder, "env": os.environ | {"PATH": path, "DID": did}}

    def _moved(self, text):
        return re.sub("8000|8080", lambda port: str(self.ports[port[0]]), text)

    def save(self, name, code):
        (self.folder / name).write_text(self._moved(code))

    def start(self, command, port):
        return running(self._moved(command).split(), self.ports[port], **self.place)

    def start_agent_of(self, guide):
        (command,) = re.findall(r"`(uvicorn [^`]+)`", (ROOT / "docs/guides" / guide).read_text())
        return self.start(command, "8000")

    def type(self, command):
        return subprocess.run(["bash", "-euc", self._moved(command)], capture_output=True, text=True, **self.place)


@pytest.fixture
def reader(tmp_path):
    reader = Reader(tmp_path)
    reader.save("echo.py", doc_example("test_the_guides_agent_without_receipts"))
    return reader


def assert_accepted(done):
    assert done.returncode == 0 and done.stdout.startswith("Hello\n"), done
    assert "VALID, accepted" in done.stdout + done.stderr


def test_the_frameworks_guide(reader):
    reader.save("signed.py", doc_example("test_the_guides_middleware"))
    with reader.start_agent_of("frameworks.md") as agent:
        assert_accepted(reader.type(doc_example("test_the_frameworks_guide")))
        assert "not spec-compliant" not in agent.output  # the SDK's warning about a card


def test_the_proxy_guide(reader):
    call = doc_example("test_the_proxy_guide")
    with reader.start_agent_of("proxy.md"), reader.start(doc_example("test_the_documented_command_signs"), "8080"):
        assert_accepted(reader.type(call))
        past_the_proxy = reader.type(call.replace("8080", "8000"))
        assert past_the_proxy.returncode and "Hello" not in past_the_proxy.stdout
    assert len(rows(reader.folder / "receipts.db", "a2a_issued")) == 1
