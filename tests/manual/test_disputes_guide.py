"""Follows docs/guides/disputes.md in an empty folder, with the tutorial's agent and an authority on loopback."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import doc_example, free_port, program
from support.processes import running

from a2a_receipts import Identity
from a2a_receipts.cli.throwaway_tsa import ThrowawayTsa


async def test_the_disputes_guide(tmp_path):
    program("openssl")
    port, authority = free_port(), ThrowawayTsa(tmp_path / "tsa")
    names = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def typed(commands):
        script = ["sh", "-euc", commands.replace("8000", str(port))]
        done = subprocess.run(script, cwd=tmp_path, env=names, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    typed(doc_example("test_the_tutorials_init"))
    names["DID"] = Identity.load(tmp_path / "identity").did
    (tmp_path / "agent.py").write_text(doc_example("test_the_tutorials_agent").replace("8000", str(port)))
    call, verify = doc_example("test_the_disputes_guide").splitlines()
    with running([sys.executable, "agent.py"], port, cwd=tmp_path, env=names):
        typed(call)
    shown = doc_example("test_the_disputes_guide, the output")
    assert re.match(re.escape(shown).replace("…", r"\S+"), typed(verify))

    async with authority.serving() as names["TSA"]:
        await asyncio.to_thread(typed, doc_example("test_the_disputes_guide, stamping"))
    shutil.copy(authority.root_file, tmp_path / "tsa-root.pem")
    assert "It existed by" in typed(doc_example("test_the_disputes_guide, checking"))
