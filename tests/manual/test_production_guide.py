"""Follows docs/guides/production.md in an empty folder, up to the steps that need a domain."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from support import DID, cli, doc_example, free_port
from support.processes import running


def test_the_production_guide(tmp_path):
    port = free_port()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    place = {"cwd": tmp_path, "env": os.environ | {"PATH": path}}

    def on_our_port(code):
        return code.replace("8000", str(port))

    def typed(commands):
        done = subprocess.run(
            ["bash", "-euc", on_our_port(commands)], input="", capture_output=True, text=True, **place
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def verified(name):
        done = cli("verify", name, "--did-documents", "identity/did.json", "--json", cwd=tmp_path)
        return json.loads(done.stdout)["reason"]

    agent = doc_example("test_the_tutorials_agent")
    init, start = doc_example("test_the_production_guide, starting").splitlines()
    call = doc_example("test_the_production_guide, calling").strip()
    (tmp_path / "agent.py").write_text(on_our_port(agent))
    typed(init)
    with running(start.split(), port, **place):
        assert DID in typed(call)

    with_ledger = doc_example("test_the_production_guide, the ledger")
    agent, changes = re.subn(r"(?m)^interceptor = .*\n", with_ledger, agent)
    assert changes == 1
    (tmp_path / "agent.py").write_text(on_our_port(agent))
    with running(start.split(), port, **place):
        typed(f"{call} --save before.json")
        typed(doc_example("test_the_production_guide, backing up"))
        typed(doc_example("test_the_production_guide, rotating"))
        typed(f"{call} --save after.json")
        assert verified("before.json") == "KEY_RESOLVED"
        typed(doc_example("test_the_production_guide, revoking"))
    assert (verified("before.json"), verified("after.json")) == ("KEY_REVOKED", "KEY_RESOLVED")
