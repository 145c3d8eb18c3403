import re

from support import cli
from support.command_line import run

from a2a_receipts.cli import demo_agent


def test_the_demo_shows_four_verdicts_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = cli("demo", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.findall(r"^\d\..*\n +(.*)", done.stdout, re.M) == [
        "VALID, accepted",
        "VALID, but refused",
        "UNVERIFIABLE_KEY, not accepted",
        "INVALID",
    ]
    assert list(tmp_path.iterdir()) == []


def test_the_demo_fails_when_a_verdict_differs(monkeypatch, caplog):
    caplog.set_level("WARNING", "a2a_receipts")  # so that the level that the demo sets is undone
    monkeypatch.setattr(demo_agent, "ALTERED", demo_agent.ANSWER)
    done = run("demo")
    assert done.code == 1 and done.out.count("WRONG") == 1
