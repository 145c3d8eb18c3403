"""The one-file verifier, as `page --python` writes it, in a Python that can import only `cryptography`."""

import ast
import json
import subprocess
import sys
from collections import Counter

import pytest
from support import DID, ROOT
from support.command_line import issue, run
from support.ledgers import Log
from support.verifiers import cases_in, run_standalone

from a2a_receipts import Identity
from a2a_receipts.web import standalone_verifier

CASES = {case["id"]: case for name in ("receipts", "seals") for case in cases_in(ROOT / f"vectors/{name}.json")}
ISOLATED = """
import runpy, sys

class OnlyCryptography:
    def find_spec(self, name, path, target=None):
        allowed = {*sys.stdlib_module_names, "cryptography", "_cffi_backend"}
        if name.partition(".")[0] not in allowed or name == hidden:
            raise ImportError(name)

_, hidden, *sys.argv = sys.argv
sys.meta_path.insert(0, OnlyCryptography())
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def verify(tmp_path):
    assert run("page", "--python", "--out", tmp_path / "verify.py").code == 0
    for name in ("genuine", "edited", "issuer-is-someone-else", "ml-dsa-jwk"):
        (tmp_path / name).write_text(json.dumps(CASES[name]["receipt"]))
        (tmp_path / f"{name}.did").write_text(json.dumps(CASES[name]["did_documents"]))
    for name in ("task-1.0-rest", "message-1.0-jsonrpc", "pause-genuine", "history-edited", "history-0.3-rest"):
        (tmp_path / name).write_text(json.dumps(CASES[name]["task"]))
    (tmp_path / "both").write_text(json.dumps(CASES["genuine"]["receipt"] | {"Artifacts": []}))
    (tmp_path / "seal").write_text(CASES["valid_ascii"]["seal_text"])
    (tmp_path / "action").write_text(CASES["valid_ascii"]["action_text"])
    (tmp_path / "broken").write_text("{")
    (tmp_path / "blank").write_text("\n \n")
    (tmp_path / "array").write_text(json.dumps([CASES["genuine"]["receipt"]]))
    indented = "\n" + json.dumps(CASES["genuine"]["receipt"], indent=2)
    (tmp_path / "indented").write_text(indented, encoding="utf-8-sig", newline="\r\n")

    def verify(words, hidden="", stdin=""):
        command = [sys.executable, "-I", "-c", ISOLATED, hidden, "verify.py", *words.split()]
        done = subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done

    return verify


KEY = CASES["genuine"]["receipt"]["signature"]["signer_public_key"]
CODES = {
    "genuine --did-documents genuine.did": 0,
    f"genuine --trust-key {DID}={KEY}": 0,
    "ml-dsa-jwk --did-documents ml-dsa-jwk.did": 0,
    "genuine": 3,
    "genuine edited": 1,
    "issuer-is-someone-else genuine --did-documents genuine.did": 4,
    "genuine --did-documents genuine.did --trust-issuer did:web:other.example": 4,
    "indented --did-documents genuine.did": 0,
    "broken": 1,
    "blank": 2,
    "array --did-documents genuine.did": 0,
    "missing": 2,
    "task-1.0-rest message-1.0-jsonrpc --did-documents genuine.did": 0,
    "history-0.3-rest --dialect 0.3-rest --did-documents genuine.did": 0,
    "pause-genuine --did-documents genuine.did": 4,
    "history-edited --did-documents genuine.did": 4,
    "both --did-documents genuine.did": 1,
    "genuine --did-documents broken": 2,
    f"genuine --trust-key {KEY}": 2,
    f"seal --action action --trust-key {KEY}": 0,
    f"seal --action action --trust-key -{'A' * 42}": 1,
    f"seal --action genuine --trust-key {KEY}": 1,
    "seal --action action": 3,
    "seal --action broken": 2,
    "seal": 2,
}


@pytest.mark.parametrize("words", CODES)
def test_exit_codes(verify, words):
    assert verify(words).returncode == CODES[words]


def test_json_from_standard_input(verify):
    done = verify("- --json --did-documents genuine.did", stdin=json.dumps(CASES["genuine"]["receipt"]))
    assert json.loads(done.stdout).items() >= {"result": "VALID", "reason": "KEY_RESOLVED", "accepted": True}.items()


def test_each_line_of_a_ledger_export_gets_its_verdict(verify, identity, tmp_path):
    log = Log(str(tmp_path / "ledger.db"), identity, tmp_path)
    log.add("a", "b", "c")
    (tmp_path / "export").write_text(exported := run("ledger", "export", "--ledger", tmp_path / "ledger.db").out)
    first, second, third = exported.splitlines()
    flags = "--json --did-documents identity/did.json"
    done = verify(f"export {flags}")
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 3)

    done = verify(f"- {flags}", stdin="\r\n".join([f"\ufeff{first}", "", second[:-9], third]))
    verdicts = [(each["line"], each["accepted"]) for each in map(json.loads, done.stdout.splitlines())]
    assert (done.returncode, verdicts) == (1, [(1, True), (3, False), (4, True)])
    for last, code in (("[]", 2), (" " * 2**23 + third, 1)):
        assert verify(f"- {flags}", stdin=f"{first}\n{last}").returncode == code


def test_a_missing_library_is_not_taken_for_forgery(verify):
    assert verify("genuine", hidden="cryptography").returncode == 2


def test_a_missing_algorithm_is_neither_success_nor_forgery(verify):
    done = verify("ml-dsa-jwk", hidden="cryptography.hazmat.primitives.asymmetric.mldsa")
    assert (done.returncode, done.stdout.splitlines()[0]) == (3, "ml-dsa-jwk:1: NOT_CHECKED, not accepted")


def test_an_evidence_file_in_words_and_as_json(verify, calls):
    file = calls.path("1.0-rest-revising-stream")
    unasked, done = verify(str(file)), verify(f"{file} --trust-bundle-documents")
    assert (unasked.returncode, done.returncode, "Pay 100" in unasked.stdout) == (3, 0, False)
    assert "  Asked:\n    | Pay 100\n  Answered:\n    | final\n    | <img" in done.stdout
    assert "\\u202e\n    | second line\n" in done.stdout and "its maker could have written them" in done.stdout
    signed = f"{calls.path('0.3-rest-signed')} --did-documents {calls.folder / 'documents.json'}"
    assert f"the request was signed by {calls.caller.did}" in verify(signed).stdout
    assert json.loads(verify(f"{signed} --json").stdout)["acknowledgements"][0]["issuer"] == calls.caller.did


def test_only_a_bundle_passes_with_a_held_checkpoint(verify, evidence):
    flags = f"--did-documents {evidence.documents} --checkpoint"
    assert verify(f"{evidence.bundle} {flags} {evidence.held}").returncode == 0
    assert verify(f"{evidence.held} {flags} {evidence.held}").returncode == 4
    assert verify(f"{evidence.bundle} {flags} genuine").returncode == 2


def test_each_saved_file_gets_its_code_and_its_cause(saved, tmp_path):
    wrong = {}
    for name, case in saved.cases.items():
        (tmp_path / "file").write_bytes(case.data)
        (tmp_path / "request").write_bytes(case.request or b"")
        asked = ["--request", tmp_path / "request"] if case.request else []
        done = run_standalone(tmp_path / "file", "--did-documents", saved.documents_file, *asked)
        if done.code != case.code or case.says not in done.out or (done.code == 2 and "INVALID" in done.out):
            wrong[name] = done
    assert not wrong


def test_a_bundle_that_cannot_be_compared_does_not_read_like_tampering(verify, evidence, identity, tmp_path):
    plain, flags = evidence.log.save("plain.json", "bundle", "trip"), f"--did-documents {evidence.documents}"
    for given in (flags, ""):
        done = verify(f"{plain} {given} --checkpoint {evidence.held}")
        assert done.returncode == 1 and "more is needed" in done.stdout and "ledger bundle --from" in done.stdout
        assert "INVALID" not in done.stdout

    (other := Log(str(tmp_path / "other.db"), identity, tmp_path)).add("a")
    done = verify(f"{plain} {flags} --checkpoint {other.save('other.json', 'checkpoint')}")
    assert done.returncode == 2 and "another log" in done.stdout

    evidence.log.add("later")
    done = verify(f"{plain} {flags} --checkpoint {evidence.log.save('later.json', 'checkpoint')}")
    assert done.returncode == 1 and "ask for a new bundle" in done.stdout and "INVALID" not in done.stdout

    plain.write_text(plain.read_text().replace('"completed"', '"failed"', 1))
    assert "INVALID" in verify(f"{plain} {flags} --checkpoint {evidence.held}").stdout


def test_a_stream_for_another_request_is_refused_whatever_else_it_lacks(saved, tmp_path):
    (tmp_path / "file").write_bytes(saved["1.0-rest later turn alone"])
    (tmp_path / "request").write_bytes(saved.requests["1.0-rest reply"])
    done = run_standalone(tmp_path / "file", "--did-documents", saved.documents_file, "--request", tmp_path / "request")
    assert done.code == 4 and "REQUEST_MISMATCH" in done.out and "more is needed" not in done.out


@pytest.mark.parametrize("name", ["1.0-rest reply", "1.0-jsonrpc reply"])
def test_a_requests_configuration_is_not_read(saved, tmp_path, name):
    (tmp_path / "file").write_bytes(saved[name])
    (tmp_path / "request").write_bytes(saved.requests[name].replace(b'"message":', b'"configuration": 1, "message":'))
    words = [tmp_path / "file", "--did-documents", saved.documents_file, "--request", tmp_path / "request"]
    assert run_standalone(*words).code == run("verify", *words).code == 0


def test_a_keep_alive_in_json_does_not_decide_a_streams_dialect(saved, tmp_path):
    for dialect in ("1.0-jsonrpc", "0.3-jsonrpc", "1.0-rest", "0.3-rest"):
        (tmp_path / "file").write_bytes(b"event: ping\ndata: {}\n\n" + saved[f"{dialect} stream hello"])
        assert run_standalone(tmp_path / "file", "--did-documents", saved.documents_file).code == 0


def test_a_key_that_is_not_found_comes_with_the_next_step(verify, identity, tmp_path):
    (tmp_path / "old.did").write_text(json.dumps(identity.document))
    assert run("keys", "rotate", "--dir", tmp_path / "identity").code == 0
    (tmp_path / "new").write_text(json.dumps(issue(Identity.load(tmp_path / "identity"))))
    (tmp_path / "own").write_text(json.dumps(issue(Identity.create(tmp_path / "key", "did:key"))))
    for words, code, advice in (
        ("new --did-documents old.did", 1, "may be out of date"),
        ("new", 3, f"Give the DID document of {DID}"),
        ("own --did-documents old.did", 3, "A did:key is its own document"),
    ):
        done = verify(words)
        assert done.returncode == code and advice in done.stdout
    assert "out of date" not in verify(f"new --trust-key {DID}={KEY}").stdout


@pytest.mark.parametrize(
    ("option", "name", "hint"),
    [
        ("--did-documents", "checkpoint", "goes with --checkpoint"),
        ("--did-documents", "did:webvh log", "a did:webvh log"),
        ("--did-documents", "1.0-rest stream hello", "with no option before it"),
        ("--checkpoint", "DID document", "goes with --did-documents"),
        ("--checkpoint", "CSV", "spreadsheet"),
        ("--request", "receipt", "with no option before it"),
    ],
)
def test_a_file_given_to_the_wrong_option_is_told_where_it_belongs(saved, tmp_path, option, name, hint):
    (tmp_path / "receipt").write_bytes(saved["receipt"])
    (tmp_path / "wrong").write_bytes(saved[name])
    done = run_standalone(tmp_path / "receipt", option, tmp_path / "wrong", "--json")
    assert (done.code, done.lines[0]["result"]) == (2, None) and hint in done.lines[0]["error"] and hint in done.err


def test_no_part_of_the_file_hides_a_name_of_another():
    names = Counter()
    for node in ast.parse(standalone_verifier()).body:
        stored = (each for target in getattr(node, "targets", ()) for each in ast.walk(target))
        names.update([node.name] if hasattr(node, "name") else [each.id for each in stored if type(each) is ast.Name])
    assert len(names) > 100 and max(names.values()) == 1
