import json
from random import Random

from support import mutations
from support.command_line import run
from support.ledgers import Log
from support.verifiers import by_javascript, by_standalone

from a2a_receipts import Identity


def exit_code(verdict):
    return 0 if verdict["accepted"] else {"INVALID": 1, "UNVERIFIABLE_KEY": 3, "VALID": 4}[verdict["result"]]


def agreed(bundles, documents=None, held=None, believe=False):
    """The module's verdicts, once `verify` and the standalone file have given the same exit codes."""
    files = {("didDocuments", "--did-documents"): documents, ("checkpoints", "--checkpoint"): held}
    options = {name: json.loads(path.read_text()) for (name, _), path in files.items() if path}
    options["trustBundleDocuments"] = believe
    flags = [word for (_, flag), path in files.items() if path for word in (flag, path)]
    flags += ["--trust-bundle-documents"] * believe
    jobs = [{"kind": "bundle", "text": json.dumps(each), "options": options} for each in bundles]
    for job, scripted in zip(jobs, verdicts := by_javascript(jobs), strict=True):
        done = run("verify", "--json", *flags, stdin=job["text"])
        for verdict in (scripted, by_standalone(job)):
            assert exit_code(verdict) == done.code, (verdict["detail"], done.out)
            assert all(part["accepted"] == verdict["accepted"] for part in verdict["parts"])
    return verdicts


def test_a_whole_bundle_is_accepted_with_its_tree(evidence):
    (verdict,) = agreed([json.loads(evidence.bundle.read_text())], evidence.documents, evidence.held)
    assert verdict["accepted"]
    assert [(row["depth"], row["index"]) for row in verdict["tree"]] == [(0, 0), (1, 2), (1, 1), (1, None)]
    assert [part.get("in_held_checkpoint") for part in verdict["parts"]] == [False, True, None, None]


def test_a_bundle_vouches_for_its_keys_only_on_request_and_never_against_the_auditor(evidence, identity, tmp_path):
    bundles = [json.loads(evidence.bundle.read_text())]
    Identity.create(tmp_path / "real", identity.did)
    assert agreed(bundles)[0]["result"] == "UNVERIFIABLE_KEY"
    assert agreed(bundles, believe=True)[0]["accepted"]
    assert agreed(bundles, tmp_path / "real/did.json", believe=True)[0]["reason"] == "KEY_NOT_IN_DID_DOCUMENT"


def test_tampered_bundles(evidence):
    random, bundle = Random(7), json.loads(evidence.bundle.read_text())
    tampered = [mutations.of_structure(random, bundle, skip=["did_documents"]) for _ in range(120)]
    tampered += [bundle | {"entries": [bundle["entries"][0] | {"position": place}]} for place in range(9)]
    tampered += [bundle | {"upstream": bundle["upstream"] * 2}, bundle | {"task_id": "visa"}, bundle | {"upstream": []}]
    verdicts = agreed(tampered, evidence.documents, evidence.held)
    assert 100 < sum(not verdict["accepted"] for verdict in verdicts) < len(tampered)


def test_proofs_hold_between_all_small_sizes_and_a_rewritten_log_fails(identity, tmp_path):
    log, held, jobs = Log(str(tmp_path / "ledger.db"), identity, tmp_path), [], []
    for size in range(8):
        held.append(log.save(f"held-{size}.json", "checkpoint"))
        log.add(f"t{size}")
        for place, old in enumerate(held):
            text = log.save("bundle.json", "bundle", f"t{place}", "--from", old).read_text()
            options = {"didDocuments": identity.document, "checkpoints": json.loads(old.read_text())}
            jobs.append({"kind": "bundle", "text": text, "options": options})
    assert [verdict["accepted"] for verdict in (*by_javascript(jobs), *map(by_standalone, jobs))] == [True] * 72

    log.sql("DELETE FROM a2a_issued WHERE position = 1")
    log.rehash()
    rewritten = json.loads(log.save("bundle.json", "bundle", "t7").read_text())
    assert agreed([rewritten], tmp_path / "identity/did.json", held[7])[0]["result"] == "INVALID"
