"""What an operator can set or will see must be in the manual."""

import dataclasses
import re
import subprocess

import pytest
from support import PAGES, ROOT, doc_example, program

from a2a_receipts import Limits

MANUAL = "".join(page.read_text() for page in PAGES)
SOURCE = "".join(path.read_text() for path in (ROOT / "a2a_receipts").rglob("*.py"))


@pytest.mark.parametrize(
    "names",
    [
        [field.name for field in dataclasses.fields(Limits)],
        re.findall(r'telemetry\.count\(\s*"(\w+)"', SOURCE),
        re.findall(r'telemetry\.event\(\s*[\w.]+,\s*"(\w+)"', SOURCE),
    ],
    ids=["limits", "metrics", "log events"],
)
def test_each_name_is_documented(names):
    assert len(names) > 5
    assert {name for name in names if f"`{name}`" not in MANUAL} == set()


def test_the_readme_commands_are_the_makefiles():
    """They cannot be run from inside the tests. The installed package's own test runs the demo."""
    program("make")
    commands = doc_example("test_the_readme_commands_are_the_makefiles").replace("make ", "make --dry-run ARGS= ")
    planned = subprocess.run(["sh", "-ec", commands], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "a2a-receipts demo" in planned and "pytest" in planned
    paths = re.findall(r"tests/\S+", planned)
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []
