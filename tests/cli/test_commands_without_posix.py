"""The commands, in a Python from which the calls that Windows lacks were taken."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import DID, cli, free_port
from support.command_line import TASK
from support.processes import proxy_process


@pytest.fixture(autouse=True)
def without_posix(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("without_posix")))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


def succeeds(*words, **options):
    done = cli(*words, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_module_imports():
    script = """
import importlib, os, pkgutil, a2a_receipts
assert not hasattr(os, "fork")
for module in pkgutil.walk_packages(a2a_receipts.__path__, "a2a_receipts."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_demo():
    assert "Only the first was accepted" in succeeds("demo")


def test_the_life_of_a_key(monkeypatch):
    monkeypatch.setenv("A2A_RECEIPTS_PASSPHRASE", "secret")
    succeeds("init", "--did", DID)
    Path("task.json").write_text(json.dumps(TASK))
    Path("signed.json").write_text(succeeds("sign", "task.json"))
    succeeds("keys", "rotate")
    succeeds("doctor", "--did-documents", "identity/did.json")
    verify = "verify", "signed.json", "--did-documents", "identity"
    assert "VALID" in succeeds(*verify)
    succeeds("keys", "revoke", "key-1", "--yes")
    assert cli(*verify).returncode == 1


def test_the_proxy_starts_and_stops_and_its_ledger_can_be_audited(identity, tmp_path):
    ledger = "--ledger", tmp_path / "ledger.sqlite"
    with proxy_process(f"http://127.0.0.1:{free_port()}", tmp_path / "identity", *ledger) as proxy:
        proxy.process.terminate()
        assert proxy.process.wait() == 0
        assert proxy.events("proxy_stopped")
    succeeds("ledger", "audit", *ledger, "--did-documents", "identity")


def test_several_workers_are_refused_in_plain_words(identity):
    done = cli("proxy", "--upstream", f"http://127.0.0.1:{free_port()}", "--identity", "identity", "--workers", 2)
    assert (done.returncode, "leave out --workers" in done.stderr) == (2, True)
