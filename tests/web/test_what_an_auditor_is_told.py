"""What `verifyFile` gives beside a verdict: outcomes, the chain, the timeline, and what to do next."""

import base64
import json
from datetime import UTC, datetime

from support import program
from support.command_line import issue, run
from support.ledgers import Log, outcome_receipt
from support.verifiers import by_javascript

from a2a_receipts import Identity
from a2a_receipts.cli.throwaway_tsa import ThrowawayTsa
from a2a_receipts.verify.tokens import new_query


def told(text, documents=None, held=None, **options):
    """The one verdict, once `verify` has given the same exit code."""
    files = {("didDocuments", "--did-documents"): documents, ("checkpoints", "--checkpoint"): held}
    given = {name: path.read_text() for (name, _), path in files.items() if path}
    (report,) = by_javascript([{"kind": "file", "text": text, "options": given | options}])
    if not options:
        flags = [word for (_, flag), path in files.items() if path for word in (flag, path)]
        assert report["exit_code"] == run("verify", *flags, stdin=text).code
    (verdict,) = report["verdicts"]
    return verdict


def advice(verdict):
    return verdict["standing"], [each["code"] for each in verdict["next"]]


def test_a_bundle_has_outcomes_claims_dates_and_a_tree(evidence):
    bundle = json.loads(evidence.bundle.read_text())
    verdict = told(json.dumps(bundle), evidence.documents, evidence.held)
    assert advice(verdict) == ("accepted", [])
    trip, *cited = verdict["tasks"]
    assert (trip["task_id"], trip["outcome"]) == ("trip", "completed")
    assert trip["issued_at"] == bundle["entries"][0]["receipt"]["issued_at"]
    assert [each["type"] for each in trip["claims"]] == ["a2a.outcome", *["a2a.upstream"] * 3]
    names = {each["index"]: each["task_id"] for each in (trip, *cited)}
    rows = [(row["depth"], names.get(row["index"])) for row in verdict["tree"]]
    assert rows == [(0, "trip"), (1, "flight"), (1, "visa"), (1, None)]
    assert [(each["event"], each["checked"]) for each in verdict["timeline"]] == [("signed", True)] * 4


def test_a_bundle_that_lacks_the_proof_is_not_called_tampered_unless_it_is(evidence):
    text = evidence.log.save("plain.json", "bundle", "trip").read_text()
    verdict = told(text, evidence.documents, evidence.held)
    assert advice(verdict) == ("needs", ["NEEDS_PROOF"])
    assert "--from" in verdict["next"][0]["text"] and verdict["tree"] and not verdict["accepted"]
    for edited in (text.replace("completed", "failed"), json.dumps(json.loads(text) | {"task_id": "visa"})):
        assert advice(told(edited, evidence.documents, evidence.held)) == ("failed", [])


def test_a_bundle_that_is_older_than_the_checkpoint_needs_a_new_one(evidence):
    evidence.log.add("later")
    newer = evidence.log.save("newer.json", "checkpoint")
    assert advice(told(evidence.bundle.read_text(), evidence.documents, newer)) == ("needs", ["NEEDS_PROOF"])


def test_a_checkpoint_of_another_log_is_the_wrong_file(evidence, identity, tmp_path):
    other = Log(str(tmp_path / "other.db"), identity, tmp_path).save("other.json", "checkpoint")
    assert advice(told(evidence.bundle.read_text(), evidence.documents, other)) == ("none", ["OTHER_LOG"])


def test_a_document_from_before_a_rotation_may_be_out_of_date(identity, tmp_path):
    (old := tmp_path / "old.json").write_text(json.dumps(identity.document))
    assert run("keys", "rotate", "--identity", tmp_path / "identity").code == 0
    verdict = told(json.dumps(issue(Identity.load(tmp_path / "identity"))), old)
    assert (verdict["reason"], *advice(verdict)) == ("KEY_NOT_IN_DID_DOCUMENT", "failed", ["STALE_DOCUMENT"])


def test_a_missing_document_is_asked_for(identity):
    verdict = told(json.dumps(issue(identity)), didDocuments={})
    assert advice(verdict) == ("needs", ["NEEDS_DOCUMENT"])
    assert "https://agent.example/.well-known/did.json" in verdict["next"][0]["text"]


def test_a_did_key_beside_an_unrelated_document_is_read_only_when_allowed(identity, tmp_path):
    signer = Identity.create(tmp_path / "key", "did:key")
    text, documents = json.dumps(issue(signer)), tmp_path / "identity/did.json"
    verdict = told(text, documents)
    assert (*advice(verdict), verdict["next"][0]["did"]) == ("needs", ["KEY_DID"], signer.did)
    assert told(text, documents, keyDids=[signer.did])["accepted"]


def test_the_timeline_has_a_revocation(identity):
    receipt, document = issue(identity), json.loads(json.dumps(identity.document))
    document["verificationMethod"][0]["revoked"] = "2020-01-01T00:00:00Z"
    verdict = told(json.dumps(receipt), didDocuments=document)
    assert advice(verdict) == ("failed", ["REVOKED_SINCE"])
    events = [(each["event"], each["at"]) for each in verdict["timeline"]]
    assert events == [("revoked", "2020-01-01T00:00:00Z"), ("signed", receipt["issued_at"])]


def test_the_timeline_has_the_time_that_a_timestamp_states_and_says_it_is_unchecked(calls, tmp_path):
    program("openssl")
    before = datetime.now(UTC).replace(microsecond=0)
    token = base64.b64encode(ThrowawayTsa(tmp_path / "tsa").reply_to(new_query(bytes(32))[0])).decode()
    file = calls.files["1.0-rest-signed"] | {"timestamps": [{"token": token}]}
    asked, *_, stamp = told(json.dumps(file), didDocuments=calls.documents)["timeline"]
    assert asked["what"] == "the caller's request"
    assert (stamp["event"], stamp["checked"]) == ("timestamped", False)
    assert before <= datetime.fromisoformat(stamp["at"]) <= datetime.now(UTC)


def test_a_request_is_compared_with_the_task_and_not_with_the_receipts_that_it_cites(saved, tmp_path):
    log, request = Log(str(tmp_path / "ledger.db"), saved.identity, saved.folder), saved.requests["1.0-jsonrpc reply"]
    cited = outcome_receipt(saved.identity, "trip", *log.add("visa"))["claims"][1:]
    log.keep(issue(saved.identity, "trip", json.loads(saved["receipt"])["claims"] + cited))
    bundle = log.run("bundle", "trip", "--identity", saved.folder / "identity").out
    for words, standing in (("Pay 100", "accepted"), ("Pay 900", "refused")):
        verdict = told(bundle, saved.documents_file, request=request.decode().replace("Pay 100", words))
        assert verdict["standing"] == standing and len(verdict["tree"]) == 2
