"""What a file says of keys is a stranger's text. It overrides no choice of the user's, and is read once."""

import json

import pytest

from a2a_receipts import Identity, Verifier
from a2a_receipts.base import plugins
from a2a_receipts.dispute import stamp_evidence, verify_evidence
from a2a_receipts.evidence import key_past
from a2a_receipts.signing.identity import sign_receipt


def receipt_in(evidence):
    return evidence["replies"][0]["body"]["result"]["task"]["metadata"]["signed-receipts/v1"]


async def test_a_files_log_does_not_stand_in_for_the_trusted_keys(story):
    await story.begin("webvh")
    await story.call()
    did, key = story.identity.did, receipt_in(story.read())["signature"]["signer_public_key"]
    bank = "did:web:bank.example"
    for trusted, accepted in (({bank: ["11" * 32]}, False), ({bank: [key]}, False), ({did: [key]}, True)):
        report = await verify_evidence(
            story.file, Verifier(trusted_keys=trusted), tsa_roots=[story.authority.root_file]
        )
        assert bool(report) == accepted


async def test_a_files_log_does_not_add_to_the_pinned_documents(story, tmp_path):
    await story.begin("webvh")
    await story.call()
    Identity.create(tmp_path / "bank", "did:web:bank.example")
    (tmp_path / "did.json").write_text(json.dumps(story.identity.document))
    for pinned, code in ((tmp_path / "bank", 3), (tmp_path / "did.json", 0)):
        assert (await story.verdict(keys=["--did-documents", pinned]))[0] == code


async def test_a_file_with_too_many_documents_of_one_did_is_refused(story):
    await story.begin("web")
    await story.call()
    for number in range(16):
        story.write(story.read() | {"did_documents": {story.identity.did: {"id": story.identity.did, "n": number}}})
        await stamp_evidence(story.file, story.tsa)
    code, verdict = await story.verdict()
    assert code == 3 and "more than 16 documents" in verdict["detail"]


async def test_a_caller_known_only_by_the_files_log_is_shown_as_such(story, tmp_path):
    made_up = Identity.create(tmp_path / "caller", "did:webvh:localhost%3A1")
    await story.begin("key", verifier=Verifier(did_documents={made_up.did: made_up.document}))
    assert (await story.call("--identity", tmp_path / "caller")).code == 0
    story.write(story.read() | {"did_logs": {made_up.did: made_up.history.published()}})
    words = (await story.as_of("--trust-issuer", story.identity.did)).out
    _, signed, after = words.partition(f"request was signed by {made_up.did}.")
    assert signed and "Anyone can put a host's name" in after and "later revocation would not show" in after


@pytest.mark.parametrize("date", ["9999-12-31T23:59:59-23:59", "2999-01-01"])
async def test_a_revocation_that_is_still_to_come_is_not_called_past(story, date):
    await story.begin("web")
    await story.call()
    document = json.loads(story.keys.document_path.read_text())
    document["verificationMethod"][0]["revoked"] = date
    story.keys.document_path.write_text(json.dumps(document))
    code, verdict = await story.verdict()
    assert (code, verdict["as_of"]["revoked_from"]) == (0, None)
    assert "since been revoked" not in (await story.as_of()).out


@pytest.mark.parametrize("damage", ["", "{}\n"], ids=["good log", "bad log"])
async def test_key_material_is_read_once_for_all_receipts(story, monkeypatch, damage):
    await story.begin("webvh")
    await story.call()
    evidence, did, reads = story.read(), story.identity.did, []
    first = receipt_in(evidence)
    evidence["upstream"] = [await sign_receipt(story.identity, first["subject_card"], f"t{n}", []) for n in range(20)]
    evidence["did_logs"][did]["log"] += damage
    story.write(evidence)
    for owner, name in ((key_past, "read_keys"), (plugins.load("resolvers", "webvh"), "read_history")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, real=real: reads.append(1) or real(*given))
    await verify_evidence(story.file, Verifier(["key"]), tsa_roots=[story.authority.root_file])
    assert 0 < len(reads) < 10
