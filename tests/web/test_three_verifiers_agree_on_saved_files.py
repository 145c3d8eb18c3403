"""`verify`, the standalone file and the JavaScript module give one exit code on a file as someone saved it."""

import json
import os
import re
from collections import Counter
from random import Random

import pytest
from support import saved_mutations
from support.command_line import issue, run
from support.ledgers import Log, outcome_receipt
from support.saved_mutations import message_in, reading, replies_of
from support.verifiers import by_javascript, raw, refusals, run_standalone

ROUNDS = int(os.environ.get("MUTATIONS", 1000)) // 5
SEED = os.environ.get("SEED", "")


def summary(code, verdicts):
    """An evidence file is one verdict, or one for each part, so repeats do not count."""
    given = [each for each in verdicts if each["result"]]
    found = {code for each in given if each["result"] == "VALID" for code in refusals(each)} - {"BUNDLE_NOT_ACCEPTED"}
    failures = {each["reason"] for each in given if each["result"] != "VALID"}
    # A stream that is cut short may be garbled as well, and a verifier may name either fault.
    if failures == {"NO_RECEIPT"} and "cut short" in str(verdicts):
        failures = {"MALFORMED"}
    return {
        "code": code,
        "refusals": found,
        "failures": failures,
        "any accepted": any(each["accepted"] for each in given),
    }


def agreed(files, documents, folder, *flags, **options):
    """What `verify` makes of each file and request, once the others have made the same of them."""
    (folder / "pinned.json").write_text(json.dumps(documents))
    options |= {"didDocuments": documents}
    jobs = [
        {"kind": "file", "text": data, "options": options | ({} if request is None else {"request": request})}
        for data, request in files
    ]
    summaries, differences = [], []
    for (data, request), scripted in zip(files, by_javascript(jobs), strict=True):
        (folder / "file").write_bytes(raw(data))
        (folder / "request").write_bytes(raw(request or ""))
        words = [folder / "file", "--json", "--did-documents", folder / "pinned.json", *flags]
        words += [] if request is None else ["--request", folder / "request"]
        product, single = run("verify", "--jobs", 1, *words), run_standalone(*words)
        summaries.append(due := summary(product.code, product.lines))
        if ["needs" in each for each in single.lines[:1]] != ["needs" in each for each in product.lines[:1]]:
            differences.append(f"only one of the commands asks for more\nrequest {request!r}\n{data!r}")
        others = {
            "standalone": (single.code, single.lines),
            "javascript": (scripted["exit_code"], scripted["verdicts"]),
        }
        for name, (code, verdicts) in others.items():
            if (found := summary(code, verdicts)) != due:
                causes = [(each.get("error") or each["detail"], each["refusals"]) for each in verdicts + product.lines]
                differences.append(f"{name} {found}\nverify {due}\n{causes}\nrequest {request!r}\n{data!r}")
    assert not differences, f"{len(differences)} differ:\n" + "\n\n".join(differences[:4])
    return summaries


def test_on_the_table(saved, tmp_path):
    files = [(each.data, each.request and each.request.decode()) for each in saved.cases.values()]
    found = agreed(files, saved.documents, tmp_path)
    codes = {name: each["code"] for name, each in zip(saved.cases, found, strict=True)}
    assert codes == {name: case.code for name, case in saved.cases.items()}


def test_on_evidence_files_with_a_request(calls, tmp_path):
    sending = [each for each in calls.files.values() if "messageId" in json.dumps(each["request"])]
    sending = [each for each in sending if "/acme/" not in each["request"]["url"]]  # a body alone lacks that tenant
    own = [(json.dumps(each), json.dumps(each["request"]["body"])) for each in sending]
    edited = [(data, re.sub(r'("messageId": ")', r"\1other", request)) for data, request in own]
    found = agreed(own + edited, calls.documents, tmp_path)
    assert [each["refusals"] for each in found] == [set()] * len(own) + [{"REQUEST_MISMATCH"}] * len(edited)
    assert [each["code"] for each in found] == [0] * len(own) + [4] * len(edited)


def test_on_a_bundle_whose_task_cites_one_that_answers_another_request(saved, tmp_path):
    log, request = Log(str(tmp_path / "ledger.db"), saved.identity, saved.folder), saved.requests["1.0-jsonrpc reply"]
    cited = outcome_receipt(saved.identity, "trip", *log.add("visa"))["claims"][1:]
    log.keep(issue(saved.identity, "trip", json.loads(saved["receipt"])["claims"] + cited))
    bundle = log.run("bundle", "trip", "--identity", saved.folder / "identity").out
    files = [(bundle, request.decode().replace("Pay 100", words)) for words in ("Pay 100", "Pay 900")]
    assert [each["code"] for each in agreed(files, saved.documents, tmp_path)] == [0, 4]


@pytest.mark.parametrize("what", ["headers", "framing", "order", "lists", "text", "requests"])
def test_on_seeded_mutations(calls, tmp_path, what):
    random, replies = Random(what + SEED), replies_of(calls)
    files = [getattr(saved_mutations, f"of_{what}")(random, replies) for _ in range(ROUNDS)]
    codes = [each["code"] for each in agreed(files, calls.documents, tmp_path)]
    assert min(Counter(map(bool, codes))[way] for way in (True, False)) > ROUNDS / 50

    genuine = {task for each in replies for task in reading(each.text())}
    turns = {(task, message_in(json.dumps(each.request))) for each in replies for task in reading(each.text())}
    for (data, request), code in zip(files, codes, strict=True):
        assert code or reading(data) <= genuine, data
        if request and not code:  # a task answers each of its turns
            answered = {task[0] for task, message in turns if message == message_in(request)}
            assert answered >= {task[0] for task in reading(data)} and answered, (request, data)
