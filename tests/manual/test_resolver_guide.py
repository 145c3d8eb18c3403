"""The guide to writing a resolver, followed in an empty folder."""

import os
import subprocess
import sys
from pathlib import Path

from support import ROOT, doc_example


def test_the_guides_resolver_as_a_plug_in(tmp_path):
    site = tmp_path / "site"
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{site}{os.pathsep}{ROOT}",
        "PIP_TARGET": str(site),
        "PIP_NO_INDEX": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this as the value of build_isolation
    }

    def shell(script):
        done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    shell(doc_example("test_the_resolver_guides_identity"))
    (tmp_path / "directory_resolver.py").write_text(doc_example("test_the_guides_resolver"))
    accepted = "VALID, accepted (KEY_RESOLVED: did:example:billing publishes the signing key)\n"
    assert shell("python directory_resolver.py") == accepted

    (tmp_path / "pyproject.toml").write_text(doc_example("test_the_resolver_guides_project"))
    assert "VALID, accepted" in shell(doc_example("test_the_guides_resolver_as_a_plug_in"))

    (tmp_path / "directory/billing.json").unlink()
    assert shell("python directory_resolver.py").startswith("UNVERIFIABLE_KEY")
