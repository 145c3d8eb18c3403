"""Starts servers on loopback and loads them with wrk. Linux only, for /proc."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from a2a_receipts import Identity

_SCRIPT = """
local sent = 0
local template = [[%s]]
function request()
  sent = sent + 1
  return wrk.format("POST", nil, {["Content-Type"] = "application/json"}, (template:gsub("COUNT", tostring(sent))))
end
"""
_REPORT = """
function done(summary, latency)
  local e = summary.errors
  local errors = e.status + e.read + e.write + e.timeout
  print("RESULT", summary.requests, summary.duration, latency:percentile(99), summary.bytes, errors)
end
"""


def message(text, method="SendMessage"):
    sent = f'{{"messageId":"m-COUNT","role":"ROLE_USER","parts":[{{"text":"{text}"}}]}}'
    return f'{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{{"message":{sent}}}}}'


def post(server, body):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(urllib.request.Request(server.url + "/rpc", body.encode(), {"Content-Type": "application/json"}))


class Server(NamedTuple):
    url: str
    pid: int

    def cpu_seconds(self):
        times = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return sum(map(int, times)) / os.sysconf("SC_CLK_TCK")

    def peak_bytes(self):
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) * 1024


class Load(NamedTuple):
    requests: int
    seconds: float
    p99_seconds: float
    reply_bytes: float
    cpu_seconds: float  # the server's


class Bench(ExitStack):
    """Ends its servers and removes its folder on leaving."""

    def __enter__(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.identity = self.folder / "identity"
        Identity.create(self.identity, "did:web:agent.example")
        return self

    def server(self, kind, *arguments, under=()):
        return self._start(lambda port: ["benchmarks._servers", kind, port, *arguments], under)

    def proxy(self, upstream, *flags, ledger=None, under=()):
        def command(port):
            places = [f"--identity={self.identity}", f"--ledger={ledger or self.folder / f'{port}.db'}"]
            return ["a2a_receipts", "proxy", "--upstream", upstream.url, f"--listen=127.0.0.1:{port}", *places, *flags]

        return self._start(command, under)

    def _start(self, command, under=()):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        process = subprocess.Popen([*under, sys.executable, "-m", *map(str, command(port))], stderr=subprocess.DEVNULL)
        self.callback(process.wait)
        self.callback(process.terminate)
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return Server(f"http://127.0.0.1:{port}", process.pid)
            time.sleep(0.05)
        sys.exit("a server did not start")

    def load(self, server, path, body=None, *, connections=64, seconds=1):
        if not shutil.which("wrk"):
            sys.exit("this group needs the program wrk")
        with tempfile.NamedTemporaryFile("w", dir=self.folder) as script:
            print(_SCRIPT % body if body else "", _REPORT, file=script, flush=True)
            options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", script.name]
            before = server.cpu_seconds()
            printed = subprocess.run(["wrk", *options, server.url + path], capture_output=True, text=True, check=True)
        requests, duration, p99, size, errors = map(float, printed.stdout.partition("RESULT")[2].split())
        assert requests and not errors, printed.stdout
        return Load(int(requests), duration / 1e6, p99 / 1e6, size / requests, server.cpu_seconds() - before)


def in_turn(contenders, rounds):
    """Calls each contender in rotating order, once to warm up and then once a round."""
    order, results = list(contenders), {name: [] for name in contenders}
    for _ in range(rounds + 1):
        order.append(order.pop(0))
        for name in order:
            results[name].append(contenders[name]())
    return {name: each[1:] for name, each in results.items()}
