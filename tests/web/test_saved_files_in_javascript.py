"""The module's `verifyFile` and `sortFile`, on files as people save them."""

import json
import subprocess
from hashlib import sha256

import pytest
from support import ROOT, program
from support.verifiers import by_javascript

from a2a_receipts.format.canonical import canonical


@pytest.fixture(scope="module")
def reports(saved):
    jobs = [
        {
            "kind": "file",
            "text": case.data,
            "options": {"didDocuments": saved.documents, "request": case.request and case.request.decode()},
        }
        for case in saved.cases.values()
    ]
    return dict(zip(saved.cases, by_javascript(jobs), strict=True))


def test_each_file_gets_its_exit_code(saved, reports):
    codes = {name: each["exit_code"] for name, each in reports.items()}
    assert codes == {name: case.code for name, case in saved.cases.items()}


def test_tampering_a_want_of_more_and_a_foreign_file_never_look_alike(reports):
    def due(name, code):
        if "later turn alone" in name or "without artifacts" in name:
            return {"needs"}
        if "another request" in name or "another context" in name:
            return {"refused"}
        return {0: set(), 1: {"failed"}, 2: {"none"}, 4: {"failed"}}[code]

    for name, report in reports.items():
        standings = {each["standing"] for each in report["verdicts"]} or {"none"}
        assert standings - {"accepted"} - ({"none"} if "foreign one and" in name else set()) == due(
            name, report["exit_code"]
        ), name
        assert bool(report["error"]) != bool(report["verdicts"]), name
        assert all(each["next"] for each in report["verdicts"] if each["standing"] == "needs"), name


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("receipt in a fence after prose", "a Markdown fence (line 3)"),
        ("receipt with a comment", "a comment, which JSON does not allow (line 2)"),
        ("receipt after a comment", "a comment, which JSON does not allow (line 1)"),
        ("receipt with a trailing comma", "a trailing comma"),
        ("receipt with smart quotes", "a smart quote"),
        ("receipt cut short", "cut short"),
        ("stream with text after it", "(line 9)"),
        ("headers with an event among them", "line 2 is among the HTTP headers"),
    ],
)
def test_a_broken_file_names_its_cause(reports, name, cause):
    verdict, *_ = reports[name]["verdicts"]
    assert verdict["result"] == "INVALID" and cause in verdict["detail"]


@pytest.mark.parametrize(
    ("name", "role", "what"),
    [
        ("1.0-rest stream with headers", "evidence", "an event stream"),
        ("list", "evidence", "a list of tasks"),
        ("checkpoint", "checkpoint", "a checkpoint"),
        ("DID document", "documents", "a DID document"),
        ("DID map", "documents", "a map of DID documents"),
        ("REST request", "request", "a request"),
        ("seal", "seal", "a Seal"),
        ("XLSX", "other", "a spreadsheet"),
        ("CSV", "other", "a spreadsheet"),
        ("blank", "other", "an empty file"),
    ],
)
def test_files_are_sorted_by_what_they_are(reports, name, role, what):
    assert (reports[name]["sorted"]["role"], reports[name]["sorted"]["what"]) == (role, what)


def test_the_digest_of_a_growing_list_is_sha256_at_every_length():
    script = """
        const { GrowingDigest } = await import(process.argv[1]);
        const [items, growing] = [JSON.parse(process.argv[2]), new GrowingDigest()];
        const digests = (list) =>
          Promise.all([growing, growing, new GrowingDigest()].map((each) => each.of(list, JSON.stringify)));
        console.log(JSON.stringify(await Promise.all(items.map((_, count) => digests(items.slice(0, count))))));
    """
    items = [11, *[1] * 130, 11, *[1] * 130, "\u00e9\U0001f600" * 50, ""]
    source = (ROOT / "a2a_receipts/web/growing.mjs").as_uri()
    command = [program("node"), "--input-type=module", "-e", script, source, json.dumps(items)]
    found = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert found == [[sha256(canonical(items[:count])).hexdigest()] * 3 for count in range(len(items))]
