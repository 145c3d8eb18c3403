"""What an operator can set or will see must be in the manual."""

import re
import subprocess

from support import ROOT, doc_example, program

from a2a_receipts.seal.alerts.alert_store import BACK, DARK
from tools.reference.telemetry import EVENTS

SOURCE = "".join(path.read_text() for path in (ROOT / "a2a_receipts").rglob("*.py"))


def test_the_documented_log_events_are_those_that_the_code_logs():
    logged = {DARK, BACK, *re.findall(r'telemetry\.event[(,]\s*[\w.]+,\s*"(\w+)"', SOURCE)}
    assert {name for group in EVENTS.values() for names in group for name in names.split()} == logged


def test_the_readme_commands_are_the_makefiles():
    """They cannot be run from inside the tests. The installed package's own test runs the demo."""
    program("make")
    commands = doc_example("test_the_readme_commands_are_the_makefiles").replace("make ", "make --dry-run ARGS= ")
    planned = subprocess.run(["sh", "-ec", commands], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "a2a-receipts demo" in planned and "pytest" in planned
    paths = re.findall(r"tests/\S+", planned)
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
