"""keys, resolve and doctor, as a user runs them."""

import json
import os
import pty
import subprocess

import pytest
from support import COMMAND, DID, cli, cli_async
from support.did_host import did_host

from a2a_receipts import Identity
from a2a_receipts.cli import main
from a2a_receipts.signing.keystore import KeyStore


@pytest.fixture
async def host(tmp_path, tls):
    async with did_host(tmp_path / "issuer", tls) as host:
        yield host


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: (main(list(map(str, words))), *capsys.readouterr())


def statuses(run):
    return [json.loads(line)["status"] for line in run("keys", "list", "--json")[1].splitlines()]


def at_a_terminal(words, prompt, answer):
    ours, theirs = pty.openpty()
    process = subprocess.Popen([*COMMAND, *words], stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True)
    shown = b""
    while prompt not in shown:
        shown += os.read(ours, 4096)
    os.write(ours, answer + b"\n")
    code = process.wait()
    os.close(theirs)
    shown += os.read(ours, 4096)
    os.close(ours)
    return code, shown.decode()


def test_list_rotate_and_revoke(identity, run):
    assert "--prepare" in run("keys", "rotate")[1]
    run("keys", "rotate", "--identity", "identity", "--prepare")
    assert statuses(run) == ["retired", "active", "prepared"]
    code, out, err = run("keys", "revoke", f"{DID}#key-1", "--yes", "--dir", "identity")
    assert (code, "INVALID" in err, "https://agent.example/.well-known/did.json" in out) == (0, True, True)
    assert run("keys", "list")[1].split()[:4] == [DID, "key-1", "Ed25519", "revoked"]


def test_revoking_names_the_other_keys_that_a_thief_may_have(identity, run):
    for words in ([], [], ["--prepare"]):
        run("keys", "rotate", *words)
    os.unlink("identity/key-1.pem")
    _, out, err = run("keys", "revoke", "key-3", "--yes")
    assert "The prepared key-4 is revoked with it" in err
    assert "revoke these too: key-2\n" in out
    assert statuses(run) == ["retired", "retired", "revoked", "revoked", "active"]


def test_the_commands_work_with_standard_input_closed(identity, run, monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    assert (run("keys", "rotate")[0], run("keys", "revoke", "key-1")[0]) == (0, 2)


def test_revoking_without_a_terminal_needs_yes(identity, run):
    done = cli("keys", "revoke", "key-1", stdin="y\n")
    assert (done.returncode, "--yes" in done.stderr, statuses(run)) == (2, True, ["active"])


@pytest.mark.parametrize(("answer", "code", "after"), [(b"", 1, ["active"]), (b"y", 0, ["revoked", "active"])])
def test_revoking_at_a_terminal_warns_and_then_asks(identity, run, answer, code, after):
    ended, shown = at_a_terminal(["keys", "revoke", "key-1"], b"[y/N]", answer)
    assert shown.index("INVALID") < shown.index("[y/N]")
    assert (ended, statuses(run)) == (code, after)


def test_a_passphrase_is_asked_for_and_not_shown(run):
    Identity.create("identity", DID, passphrase="sesame")
    code, shown = at_a_terminal(["keys", "rotate"], b"Passphrase", b"sesame")
    assert (code, "sesame" in shown, statuses(run)) == (0, False, ["retired", "active"])
    assert "A2A_RECEIPTS_PASSPHRASE" in run("keys", "rotate")[2]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("keys rotate --dir absent", "holds no identity"),
        ("doctor --dir absent", "holds no identity"),
        ("keys revoke key-9 --yes", "no such key"),
        ("keys rotate --alg RSA", "Ed25519, ML-DSA-65"),
        ("keys rotate --dir fixed", "cannot rotate"),
        ("resolve agent.example", "is not a DID"),
    ],
)
def test_mistakes_are_named(identity, run, words, cause):
    Identity.create("fixed", "did:key")
    code, _, err = run(*words.split())
    assert (code, cause in err, statuses(run)) == (2, True, ["active"])


async def test_resolve_shows_the_url_the_keys_and_what_was_skipped(host):
    document = json.loads(host.served)
    document["keyAgreement"] = [{"id": "#\x1b[2J", "type": "X25519KeyAgreementKey2020"}]
    host.served = json.dumps(document).encode()
    done = await cli_async("resolve", host.did, *host.flags)
    assert done.returncode == 0
    for expected in (
        f"https://localhost:{host.port}/.well-known/did.json",
        "#key-1",
        r"\x1b[2J: it is a key-agreement",
    ):
        assert expected in done.stdout
    refused = await cli_async("resolve", host.did, "--json")
    assert (refused.returncode, "not an allowed host" in json.loads(refused.stdout)["error"]) == (3, True)


def test_resolve_fails_when_no_key_can_sign(run, tmp_path):
    (tmp_path / "did.json").write_text(json.dumps({"id": DID}))
    assert run("resolve", DID, "--did-documents", "did.json")[0] == 1


async def test_a_two_step_rotation_leaves_no_invalid_receipt(host):
    async def doctor():
        return await cli_async("doctor", "--dir", host.folder, *host.flags)

    verifier = host.verifier()
    await cli_async("keys", "rotate", "--prepare", "--dir", host.folder)
    assert await verifier.verify(await host.receipt())
    done = await doctor()
    assert (done.returncode, "do not switch to it yet" in done.stdout) == (1, True)
    host.upload()
    assert (await doctor()).returncode == 0
    host.store.rotate()
    verdict = await verifier.verify(await host.receipt())
    assert (verdict.accepted, verdict.receipt["signature"]["kid"]) == (True, f"{host.did}#key-2")


def foreign(store, served):
    served["verificationMethod"].append({"id": "#extra", "publicKeyHex": bytes(range(32)).hex()})


AILMENTS = {
    "its receipts are INVALID": lambda store, served: store.rotate(),
    "still served as good": lambda store, served: store.revoke("key-1"),
    "is not revoked here": lambda store, served: served["verificationMethod"][0].update(revoked=True),
    "not in the local did.json": foreign,
    "UNVERIFIABLE_KEY": lambda store, served: served.update(id="did:web:other.example"),
    "No such file": lambda store, served: store.key_path("key-1").unlink(),
}


@pytest.mark.parametrize("finding", AILMENTS)
def test_doctor_finds(identity, run, tmp_path, finding):
    store = KeyStore("identity")
    AILMENTS[finding](store, served := store.read().document)
    (tmp_path / "served.json").write_text(json.dumps(served))
    code, out, _ = run("doctor", "--did-documents", "served.json", "--json")
    failures = [each["detail"] for each in map(json.loads, out.splitlines()) if each["status"] == "failed"]
    assert (code, finding in failures[0]) == (1, True)


def test_doctor_warns_of_a_key_that_anyone_can_read(identity, run):
    os.chmod("identity/key-1.pem", 0o644)
    code, out, _ = run("doctor", "--did-documents", "identity")
    assert (code, "chmod o-r" in out) == (0, True)
