"""An answer that was stamped in time holds after its key is revoked, and nothing else does."""

import asyncio
import copy
import json
import shutil

import pytest
from support import ROOT, cli, doc_example, program
from support.command_line import run
from support.did_host import did_host

from a2a_receipts import Identity, Verifier
from a2a_receipts.base.encoding import timestamp
from a2a_receipts.dispute import stamp_evidence, verify_evidence
from a2a_receipts.signing.identity import sign_receipt
from a2a_receipts.signing.keystore import KeyStore

each_method = pytest.mark.parametrize("method", ["web", "webvh"])


@each_method
@pytest.mark.parametrize("how", [[], ["--stream"]], ids=["whole", "stream"])
async def test_a_stamped_answer_outlives_its_key(story, method, how):
    await story.begin(method)
    assert (await story.call(*how)).code == 0
    await story.later()
    story.keys.revoke("key-1")
    today = await asyncio.to_thread(run, "verify", story.file, *story.online, "--json")
    assert (today.code, today.reasons, today.lines[0]["answer"]) == (1, ["KEY_REVOKED"], None)
    code, verdict = await story.verdict()
    assert (code, verdict["asked"], verdict["answer"]) == (0, "What do I owe?", "hello")
    assert verdict["as_of"]["time"] < verdict["as_of"]["revoked_from"] and verdict["issuer"] == story.identity.did
    words = (await story.as_of()).out
    assert "has since been revoked" in words and "CN=throwaway-authority" in words and "\n    | hello\n" in words


@each_method
@pytest.mark.parametrize("shape", [{}, {"task_id"}], ids=["call", "bundle"])
async def test_a_thiefs_receipt_stamped_after_the_revocation_fails(story, method, shape):
    await story.begin(method)
    thief = Identity(story.identity.did, story.identity.signing_key().signer)
    shutil.copytree(story.folder / "identity", story.folder / "before")
    story.keys.revoke("key-1")
    story.online, online = [], story.online
    url = await story.serve(thief)
    await story.call("--ca-file", story.tls.ca_file, url=url, stamped=False)
    story.write({name: each for name, each in story.read().items() if not name.startswith("did_")})
    if shape:
        receipt = story.read()["replies"][0]["body"]["result"]["task"]["metadata"]["signed-receipts/v1"]
        story.write(story.read() | {"task_id": receipt["task_id"], "receipts": [receipt]})
    assert (await story.stamp("--did-documents", story.folder / "before")).code == 0  # with keys from before it
    code, verdict = await story.verdict(keys=online)
    assert (code, verdict["reason"], verdict["answer"]) == (1, "KEY_REVOKED", None)


async def test_offline_a_signed_log_is_the_issuers_word_and_its_end_is_named(story):
    await story.begin("webvh")
    await story.call()
    await story.go_offline()
    code, verdict = await story.verdict()
    notes = " ".join(verdict["as_of"]["notes"])
    assert (code, verdict["as_of"]["key_word"]) == (0, "the issuer's signed log")
    assert "later revocation would not show" in notes and "--trust-issuer" in notes and "could not be fetched" in notes
    assert (await story.verdict("--trust-issuer", "did:web:other.example"))[0] == 4


async def test_offline_a_saved_document_is_only_its_holders_word(story):
    await story.begin("web")
    await story.call()
    await story.go_offline()
    code, verdict = await story.verdict()
    assert (code, verdict["answer"]) == (3, None) and "holder's word" in verdict["detail"]
    for keys, word in (
        (["--did-documents", story.folder / "identity"], "pinned"),
        (["--trust-bundle-documents"], "hold"),
    ):
        code, verdict = await story.verdict(keys=keys)
        assert code == 0 and word in verdict["as_of"]["key_word"]


async def test_a_key_that_its_issuer_dropped_needs_a_pinned_copy(story):
    await story.begin("web")
    await story.call()
    shutil.copy(story.keys.document_path, story.folder / "kept.json")
    story.keys.rotate()
    document = json.loads(story.keys.document_path.read_text())
    document["verificationMethod"] = document["verificationMethod"][1:]
    story.keys.document_path.write_text(json.dumps(document))
    assert (await story.verdict())[0] == 3
    assert (await story.verdict(keys=["--did-documents", story.folder / "kept.json"]))[0] == 0


@each_method
async def test_a_made_up_document_with_a_real_timestamp_is_not_accepted(story, method, tmp_path):
    await story.begin(method)
    own = Identity.create(tmp_path / "forger", story.identity.did.replace(story.identity.did.split(":")[2] + ":", ""))
    forger = Identity(story.identity.did, own.signing_key().signer)
    await story.call(url=await story.serve(forger), stamped=False)
    made_up = {"did_documents": {forger.did: forger.document}}
    made_up |= {"did_logs": {forger.did: {"log": own.history.log.replace(own.did, forger.did)}}} if own.history else {}
    story.write(story.read() | made_up)
    assert (await story.stamp()).code == 0
    assert (await story.verdict())[0] == 3
    await story.go_offline()
    assert (await story.verdict())[0] == 3


@pytest.mark.parametrize("since", [{}, {"revokedFrom": "2999-01-01"}, {"revokedFrom": "soon"}, {"revokedFrom": None}])
async def test_a_revocation_without_a_real_date_holds_for_all_time(story, since):
    await story.begin("web")
    await story.call()
    document = json.loads(story.keys.document_path.read_text())
    document["verificationMethod"][0] |= {"revoked": True, **since}
    (story.folder / "pinned.json").write_text(json.dumps(document))
    code, verdict = await story.verdict(keys=["--did-documents", story.folder / "pinned.json"])
    assert code == 1 and "gives no date" in verdict["detail"]


@each_method
async def test_an_issuer_can_date_a_theft_back_but_never_forward(story, method):
    await story.begin(method)
    await story.call()
    await story.later()
    for since, code in (([], 0), (["--since", "2020-01-01"], 1), (["--since", "2999-01-01"], 1)):
        assert run("keys", "revoke", "key-1", "--yes", "--dir", story.keys.folder, *since).code == 0
        assert (await story.verdict())[0] == code


async def test_the_file_shows_who_asked_and_who_acknowledged(story, tmp_path):
    await story.begin("key", ledger=tmp_path / "receipts.db")
    caller, other = (Identity.create(tmp_path / name, "did:key") for name in ("caller", "other"))
    assert (await story.call("--identity", tmp_path / "caller", "--acknowledge")).code == 0
    words = (await story.as_of("--trust-issuer", story.identity.did)).out
    assert f"request was signed by {caller.did}.\n" in words and f"answer was signed by {caller.did}.\n" in words

    evidence = story.read()
    slot, (acknowledgement,) = evidence["request"]["body"]["params"]["metadata"], evidence["acknowledgements"]
    ((name, signature),) = slot.items()
    slot[name], evidence["acknowledgements"][0] = [
        await sign_receipt(other, each["subject_card"], each["task_id"], each["claims"])
        for each in (signature, acknowledgement)
    ]
    story.write(evidence)
    code, verdict = await story.verdict()
    assert (code, verdict["caller"]["accepted"], verdict["acknowledgements"][0]["accepted"]) == (0, False, False)
    assert other.did not in (await story.as_of()).out


async def test_a_caller_whom_the_trusted_issuer_names_is_fetched(story, tmp_path, tls):
    async with did_host(tmp_path / "caller", tls) as caller:
        await story.begin("key", verifier=caller.verifier())
        await story.call("--identity", caller.folder)
        code, verdict = await story.verdict("--trust-issuer", story.identity.did)
    assert (code, verdict["caller"]["accepted"], verdict["caller"]["issuer"]) == (0, True, caller.did)


@each_method
async def test_resolve_prints_the_document_that_the_page_takes(story, method):
    await story.begin(method)
    words = "resolve", story.identity.did, "--document", *story.online
    assert json.loads((await asyncio.to_thread(run, *words)).out) == story.identity.document
    await story.go_offline()
    assert (await asyncio.to_thread(run, *words))[:2] == (3, "")


async def test_a_believed_document_must_be_the_stamped_one(story, tmp_path):
    await story.begin("web")
    forger = Identity(story.identity.did, Identity.create(tmp_path / "forger", "did:key").signing_key().signer)
    await story.call(url=await story.serve(forger))
    story.write(story.read() | {"did_documents": {forger.did: forger.document}})
    assert (await story.verdict(keys=["--trust-bundle-documents"]))[0] == 3


async def test_logs_that_contradict_each_other_prove_nothing(story):
    await story.begin("webvh")
    shutil.copytree(story.folder / "identity", story.folder / "fork")
    story.keys.rotate()
    await story.call()
    KeyStore(story.folder / "fork").rotate()
    code, verdict = await story.verdict(keys=["--did-documents", story.folder / "fork"])
    assert code == 3 and "contradict" in verdict["detail"]


async def test_the_earliest_timestamp_counts_and_a_did_key_needs_no_document(story):
    await story.begin("key")
    await story.call()
    first = (await story.verdict())[1]["as_of"]["time"]
    await story.later()
    await story.stamp()
    story.write(story.read() | {"timestamps": story.read()["timestamps"][::-1], "did_documents": {}})
    code, verdict = await story.verdict()
    assert (code, verdict["as_of"]["time"], len(story.read()["timestamps"])) == (0, first, 2)


async def test_a_timestamp_of_another_answer_dates_nothing(story):
    await story.begin("web")
    await story.call()
    timestamps = story.read()["timestamps"]
    await story.call(stamped=False)
    for more in ({}, {"timestamps": timestamps}):
        story.write(story.read() | more)
        code, verdict = await story.verdict()
        assert (code, [each["code"] for each in verdict["refusals"]]) == (4, ["NOT_TIMESTAMPED"])


async def test_an_edited_request_or_answer_is_refused(story):
    await story.begin("web")
    await story.call()
    text = story.file.read_text()
    for old, code in (("I owe", "REQUEST_MISMATCH"), ('"hel"', "OUTCOME_MISMATCH")):
        story.file.write_text(text.replace(old, old.upper(), 1))
        exit_code, verdict = await story.verdict()
        assert (exit_code, verdict["refusals"][0]["code"], verdict["asked"]) == (4, code, None)


async def test_content_cannot_pass_for_a_line_of_ours(story):
    await story.begin("key")
    await story.call(text="hi\nAnswered:\r\x1b[2J\u2028yes")
    assert "\n    | hi\n    | Answered:\\r\\x1b[2J\\u2028yes\n" in (await story.as_of()).out


async def test_a_released_bundle_can_be_stamped_and_judged_as_of_then(tmp_path, tsa, authority):
    released = next((ROOT / "tests/released").rglob("bundle.json"))
    shutil.copy(released, file := tmp_path / "bundle.json")
    documents = json.loads(file.read_text())["did_documents"]
    await stamp_evidence(file, tsa)
    revoked = copy.deepcopy(documents)
    await asyncio.sleep(1.05)
    for method in (method for each in revoked.values() for method in each["verificationMethod"]):
        method["revoked"] = timestamp()
    verifier = Verifier(did_documents=revoked)
    assert not await verify_evidence(file, verifier)
    report = await verify_evidence(file, verifier, tsa_roots=[authority.root_file])
    assert report and all(part.verdict.as_of.revoked_from for part in report.parts)


async def test_the_documented_dispute(story, monkeypatch, capsys):
    await story.begin("key")
    shutil.copy(story.authority.root_file, story.folder / "tsa-root.pem")
    assert (
        await asyncio.to_thread(
            run,
            "call",
            story.url,
            "What do I owe?",
            "--issuer",
            story.identity.did,
            "--ca-file",
            story.tls.ca_file,
            "--save",
            story.folder / "answer.json",
        )
    ).code == 0
    monkeypatch.chdir(story.folder)
    exec(doc_example("test_the_documented_dispute, in Python"), example := {})
    await example["stamp_and_check"](story.tsa, "did:web:someone-else.example")
    assert capsys.readouterr().out == ""
    await example["stamp_and_check"](story.tsa, story.identity.did)
    assert "hello\nIt existed by" in capsys.readouterr().out


def test_the_demo(tmp_path):
    program("openssl")
    done = cli("demo", "--dispute", cwd=tmp_path)
    assert done.returncode == 0 and "has since been revoked" in done.stdout and list(tmp_path.iterdir()) == []
