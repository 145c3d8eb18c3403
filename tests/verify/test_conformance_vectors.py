import json
import re

import pytest
from a2a_receipts.vectors import generate, kit, seal_cases
from cryptography.hazmat.backends.openssl.backend import backend
from csoai_openshell_harness import interceptor as reference
from support import ROOT, cli, shared

from a2a_receipts.cli import main
from a2a_receipts.interceptor import verify_receipt_result

OURS = ROOT / "vectors/receipts.json"
SEALS = ROOT / "vectors/seals.json"


def run(capsys, *words):
    code = main(["conformance", "--json", *map(str, words)])
    return code, [json.loads(line) for line in capsys.readouterr().out.splitlines()]


@pytest.fixture(params=["cryptography", "pqcrypto"])
def back_end(request, monkeypatch):
    if request.param == "pqcrypto":
        monkeypatch.setattr(type(backend), "mldsa_supported", lambda self: False)


def test_the_published_cases_match_in_result_and_reason(back_end, capsys, tmp_path):
    path = shared("data/published/vectors.json")
    published = json.loads(path.read_bytes())
    cases = published["cases"] + published["interop"]["cases"]
    code, rows = run(capsys, path, "--out", tmp_path / "out.json")
    assert (code, len(rows)) == (0, 21)
    assert [(row["result"], row["reason"]) for row in rows] == [(c["expected"], c["reason_code"]) for c in cases]
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["results"] == {case["id"]: case["expected"] for case in cases}
    assert report["implementation"].startswith("a2a-receipts ")


def test_the_field_cases_match_in_result_and_decision(back_end, capsys):
    path = shared("data/field-cases.json")
    cases = json.loads(path.read_bytes())["cases"]
    _, rows = run(capsys, path)
    assert [(row["result"], row["accepted"]) for row in rows] == [(c["expected"], c["accepted"]) for c in cases]


def test_our_vectors_match(back_end, capsys):
    code, rows = run(capsys)
    assert [row for row in rows if not row["pass"]] == []
    assert (code, len(rows)) == (0, (OURS.read_text() + SEALS.read_text()).count('"expected":'))


def test_the_compatible_function_gives_the_same_results():
    for case in json.loads(OURS.read_bytes())["cases"]:
        if "receipt" in case:
            result, reason = verify_receipt_result(case["receipt"], case["did_documents"].get)
            assert (result, reason.partition(":")[0]) == (case["expected"], case["reason_code"]), case["id"]


def test_the_reference_agrees_on_our_cases_of_integrity():
    cases = json.loads(OURS.read_bytes())["cases"]
    common = [c for c in cases if c["id"].startswith(("genuine", "jcs-", "signed-over", "edited", "forged", "rehash"))]
    assert len(common) > 10
    for case in common:
        assert reference.verify_receipt_result(case["receipt"], case["did_documents"].get)[0] == case["expected"]


def test_the_file_is_what_the_generator_writes():
    assert generate.generate() == OURS.read_bytes()
    assert generate.generate_from(seal_cases) == SEALS.read_bytes()


def test_the_standards_eleven_seal_cases_are_there_by_name():
    rows = re.findall(r"^`(\w+)`\t.*\t(.*)$", shared("specs/human-seal-conformance.txt").read_text(), re.M)
    ours = {case["id"]: case["expected"] for case in json.loads(SEALS.read_bytes())["cases"]}
    assert len(rows) == 11
    assert [ours[name] for name, _ in rows] == [{"valid": "VALID", "must FAIL": "INVALID"}[each] for _, each in rows]


def test_without_the_file_only_the_randomised_signatures_differ(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(kit, "FILE", tmp_path / "receipts.json")
    kit.FILE.write_bytes(generate.generate())
    changed = set(kit.FILE.read_text().splitlines()) - set(OURS.read_text().splitlines())
    assert changed and all(line.startswith('{"id":"ml-dsa-') for line in changed)
    assert run(capsys, kit.FILE)[0] == 0


@pytest.mark.parametrize(
    "wrong",
    [
        {"expected": "INVALID"},
        {"reason_code": "KEY_REVOKED"},
        {"accepted": False},
        {"refusals": ["NOT_FRESH"]},
        {"kind": "task"},
    ],
)
def test_any_difference_fails(wrong, tmp_path, capsys):
    (path := tmp_path / "v.json").write_text(json.dumps({"cases": [kit.case("a\x1b[2J", "", kit.GOOD) | wrong]}))
    assert main(["conformance", str(path)]) == 1
    assert capsys.readouterr().out.startswith(r"FAIL a\x1b[2J: VALID KEY_RESOLVED")


CASE = {"id": "a", "expected": "VALID", "receipt": {}}


@pytest.mark.parametrize(
    "vectors",
    [
        [],
        {"cases": []},
        {"cases": 1},
        {"cases": [1]},
        {"cases": [CASE, CASE]},
        {"cases": [{"id": "a", "expected": "VALID"}]},
        {"cases": [{"id": "a", "expected": "VALID", "task": {}, "dialect": []}]},
        *[
            {"cases": [CASE | {name: value}]}
            for name in ("expected", "did_documents", "trusted_public_keys", "policy")
            for value in (None, "x", [1])
        ],
        *[
            {"cases": [CASE | {"seal_text": "{}", "action_text": "{}"} | {name: value}]}
            for name in ("seal_text", "action_text", "trusted_keys", "trusted_issuers")
            for value in (None, [1], ["x"])
        ],
        {"cases": [CASE | {"policy": {"max_age": "1"}}]},
    ],
)
def test_a_broken_vectors_file_is_a_usage_error(vectors, tmp_path, capsys):
    (path := tmp_path / "v.json").write_text(json.dumps(vectors))
    assert main(["conformance", str(path)]) == 2
    assert capsys.readouterr().err.startswith("a2a-receipts: ")


def test_results_never_overwrite_the_vectors(tmp_path):
    (path := tmp_path / "v.json").write_bytes(OURS.read_bytes())
    assert cli("conformance", path, "--out", path).returncode == 2
    assert path.read_bytes() == OURS.read_bytes()
