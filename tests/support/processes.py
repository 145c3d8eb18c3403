"""Real processes on loopback: the proxy command, and agents on the official SDKs."""

import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import COMMAND, ROOT, free_port, program, shared

JS = ROOT / "tests" / "js"


class Server:
    def __init__(self, process, port, log):
        self.process, self.port, self._log = process, port, log
        self.url = f"http://127.0.0.1:{port}"

    @property
    def output(self):
        return self._log.read_text()

    def events(self, name):
        lines = [json.loads(line) for line in self.output.splitlines()]
        return [line for line in lines if line["event"] == name]


@contextmanager
def running(command, port, **options):
    """Starts a process, waits until it listens on `port`, and ends it afterwards."""
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as output:
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=output, **options)
        try:
            deadline = time.monotonic() + 60
            while not _listens(port):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.03)
            yield Server(process, port, log)
        finally:
            process.kill()
            process.wait()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def proxy_process(upstream, identity_folder, *flags, port=None, **options):
    port = port or free_port()
    command = [
        *COMMAND,
        "proxy",
        "--upstream",
        upstream,
        "--listen",
        f"127.0.0.1:{port}",
        "--identity",
        identity_folder,
    ]
    with running([*command, *flags], port, **{"cwd": Path(identity_folder).parent, **options}) as proxy:
        deadline = time.monotonic() + 60
        while "proxy_started" not in proxy.output:
            assert proxy.process.poll() is None and time.monotonic() < deadline, proxy.output
            time.sleep(0.02)
        yield proxy


def echo_agent():
    port = free_port()
    return running([sys.executable, shared("a2a/echo_agent.py"), port], port)


def node(script, package="@a2a-js/sdk"):
    command = [program("node"), JS / script]
    if not (JS / "node_modules" / package).exists():
        pytest.skip(f"needs {package}: npm install --prefix tests/js")
    return command


def js_agent():
    port = free_port()
    return running([*node("agent.mjs"), port], port)
