import json
import stat

import pytest
from support import cli
from support.command_line import TASK, run

from a2a_receipts.cli import passphrase
from a2a_receipts.format.receipt import PRIOR_SLOT, SLOT


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("A2A_RECEIPTS_PASSPHRASE", raising=False)


def verify(text, *flags):
    return run("verify", "--did-documents", "identity", *flags, stdin=text)


@pytest.mark.parametrize("alg", ["Ed25519", "ML-DSA-65"])
def test_init_then_sign_then_verify(tmp_path, alg):
    made = run("init", "--did", "did:web:example.org:agents:a", "--alg", alg)
    assert made.code == 0 and "https://example.org/agents/a/did.json" in made.out
    assert stat.S_IMODE((tmp_path / "identity/key-1.pem").stat().st_mode) == 0o600
    signed = run("sign", "--task-id", "t1", "--claim", "review=a=b")
    assert json.loads(signed.out)["claims"] == [{"type": "review", "detail": "a=b"}]
    assert verify(signed.out, "--algorithm", alg).code == 0


def test_a_did_key_needs_a_public_url_and_no_documents():
    assert "did:key:z6Mk" in run("init", "--did", "did:key").out
    sign = ["sign", "--task-id", "t1", "--claim", "a=b"]
    assert "--public-url" in run(*sign).err
    assert run(*sign, "--public-url", "agent.example").code == 2
    signed = run(*sign, "--public-url", "https://agent.example/").out
    assert json.loads(signed)["subject_card"] == "https://agent.example/.well-known/agent-card.json"
    assert run("verify", stdin=signed).code == 0


def test_init_overwrites_nothing(identity, tmp_path):
    before = {path: path.read_bytes() for path in (tmp_path / "identity").iterdir()}
    done = run("init", "--did", "did:web:other.example")
    assert done.code == 2 and "never overwritten" in done.err
    assert before == {path: path.read_bytes() for path in (tmp_path / "identity").iterdir()}


@pytest.mark.parametrize("flags", [["--did", "a.example"], ["--alg", "RSA"], ["--dir", ""], ["--did", "did:web:"]])
def test_wrong_init_usage_writes_nothing(tmp_path, flags):
    assert run("init", "--did", "did:web:a.example", *flags).code == 2
    assert list(tmp_path.iterdir()) == []


def test_a_passphrase_from_the_terminal_or_the_environment(monkeypatch, tmp_path):
    typed = iter(["one", "two", "secret", "secret", "secret"])
    monkeypatch.setattr(passphrase, "getpass", lambda prompt: next(typed))
    init = ["init", "--did", "did:web:a.example", "--ask-passphrase"]
    sign = ["sign", "--task-id", "t", "--claim", "a=b"]
    assert "differ" in run(*init).err
    assert run(*init).code == 0
    assert b"ENCRYPTED" in (tmp_path / "identity/key-1.pem").read_bytes()
    assert "passphrase" in run(*sign).err
    assert run(*sign, terminal=True).code == 0
    monkeypatch.setenv("A2A_RECEIPTS_PASSPHRASE", "secret")
    assert run(*sign, terminal=True).code == 0  # nothing is left to type
    assert "key, encrypted" in run("init", "--did", "did:key", "--dir", "second").out
    assert b"ENCRYPTED" in (tmp_path / "second/key-1.pem").read_bytes()


def test_no_passphrase_is_asked_without_a_terminal():
    done = cli("init", "--did", "did:key", "--ask-passphrase", stdin="a\na\n", start_new_session=True)
    assert done.returncode == 2 and "no terminal" in done.stderr


def test_claims_come_from_flags_and_files(identity, tmp_path):
    claim = {"type": "report", "detail": "né", "evidence_sha256": "0" * 64}
    (tmp_path / "claims.json").write_text(json.dumps([claim]), "utf-8-sig")
    signed = run("sign", "--task-id", "t", "--claim", "a=b", "--claims", "claims.json").out
    assert json.loads(signed)["claims"] == [{"type": "a", "detail": "b"}, claim]


@pytest.mark.parametrize("kind", ["a2a.outcome", "ledger.checkpoint"])
def test_reserved_claim_types_are_refused(identity, tmp_path, kind):
    (tmp_path / "claims.json").write_text(json.dumps({"type": kind, "detail": "x"}))
    for subject in (["--task-id", "t"], ["-"]):
        for claims in (["--claim", f"{kind}=x"], ["--claims", "claims.json"]):
            done = run("sign", *subject, *claims, stdin=json.dumps(TASK))
            assert (done.code, done.out) == (2, "") and "reserved" in done.err


@pytest.mark.parametrize(
    "args", [[], ["--task-id", "t"], ["--task-id", "t", "--claim", "x"], ["-", "--task-id", "t"], ["absent.json"]]
)
def test_wrong_sign_usage(identity, args):
    done = run("sign", *args)
    assert (done.code, done.out) == (2, "") and done.err


LEGACY = TASK | {"kind": "task", "status": {"state": "completed"}, "artifacts": [], "metadata": None}


@pytest.mark.parametrize("saved", [TASK, {"task": TASK}, {"jsonrpc": "2.0", "id": 1, "result": LEGACY}])
def test_a_task_comes_back_with_its_receipt(identity, saved):
    signed = run("sign", "-", "--claim", "a=b", stdin="\ufeff" + json.dumps(saved, indent=2))
    (verdict,) = verify(signed.out, "--json").lines
    assert verdict["accepted"] and "any task" not in str(verdict["not_checked"])


def test_signing_changes_nothing_else_and_keeps_an_earlier_receipt(identity):
    rest = json.dumps(TASK, indent=1)[1:-1] + ', "n": [1.50, 12345678901234567891, "é"]}\n'
    once = run("sign", "-", stdin="{" + rest).out
    assert once.endswith(rest)
    twice = run("sign", "-", "--claim", "a=b", stdin=once).out
    assert json.loads(twice)["metadata"][PRIOR_SLOT] == json.loads(once)["metadata"][SLOT]
    assert verify(twice).code == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(TASK | {"status": {"state": "TASK_STATE_WORKING"}}), "finished"),
        (json.dumps({"statusUpdate": {"taskId": "t", "status": TASK["status"]}}), "whole task"),
        (json.dumps(TASK | {"artifacts": TASK["artifacts"] * 2}), "same id"),
        (json.dumps(TASK | {"metadata": []}), "wrong type"),
        ("[" * 100_000, "deeper"),
        ("", "not JSON"),
        ("[]", "neither a task"),
    ],
    ids=range(7),
)
def test_only_a_whole_finished_task_is_signed(identity, text, cause):
    done = run("sign", "-", stdin=text)
    assert (done.code, done.out) == (2, "") and cause in done.err


@pytest.mark.parametrize(
    ("host", "port_hint", "host_hint"),
    [("agent.example:team", 0, 0), ("agent.example:8080", 1, 0), ("127.0.0.1%3A8080", 0, 1), ("localhost:80", 1, 1)],
)
def test_init_warns_of_a_did_web_that_will_not_resolve_as_meant(tmp_path, host, port_hint, host_hint):
    printed = run("init", "--did", f"did:web:{host}", "--dir", tmp_path / "new").out
    assert ("%3APORT" in printed, "--allow-host" in printed) == (port_hint, host_hint)
