"""A key past its `expires`, wherever a key is used. The vectors cover how the value is read."""

import asyncio
import copy
import json
import re
import time
from types import SimpleNamespace

import pytest
from support import DID
from support.command_line import issue, json_lines, run
from support.did_host import receipt_of
from support.ledgers import Log, outcome_receipt
from support.sealing import REFUND, sealing_scene
from support.verifiers import by_javascript, refusals

from a2a_receipts import Identity, Limits, Verifier
from a2a_receipts.base.encoding import timestamp
from a2a_receipts.did import document as reading
from a2a_receipts.runtime.cards import CardWriter
from a2a_receipts.seal import Blocked, Gate
from a2a_receipts.seal.revocations import sign_revocations
from a2a_receipts.signing.keystore import KeyStore
from a2a_receipts.verify.cards import verify_card

PAST = "2020-01-01T00:00:00Z"


def expiring(document, expires=PAST):
    """A copy in which the first key expires."""
    changed = copy.deepcopy(document)
    changed["verificationMethod"][0]["expires"] = expires
    return changed


def saved(path, *documents):
    path.write_text(json.dumps({each["id"]: each for each in documents}))
    return "--did-documents", path


def test_verify_exits_with_4(identity, tmp_path):
    done = run("verify", *saved(tmp_path / "d.json", expiring(identity.document)), stdin=json.dumps(issue(identity)))
    assert done.code == 4 and "VALID, but refused" in done.out and f"KEY_EXPIRED: the key {DID}#key-1" in done.out


@pytest.mark.parametrize("fetched", [True, False])
async def test_a_remembered_document_does_not_keep_a_key_alive(identity, monkeypatch, fetched):
    expires, fetches = int(time.time()) + 100, []
    document = expiring(identity.document, timestamp(expires))

    class Publisher:
        async def resolve(self, did):
            fetches.append(did)
            return document

    verifier = Verifier([Publisher()]) if fetched else Verifier(did_documents={DID: document})
    receipt = await receipt_of(identity)
    for now, codes in ((expires - 0.001, []), (expires, ["KEY_EXPIRED"])):
        monkeypatch.setattr(reading, "time", SimpleNamespace(time=lambda now=now: now))
        verdict = await verifier.verify(receipt)
        assert (verdict.result, verdict.accepted, refusals(verdict.to_json())) == ("VALID", not codes, codes)
    assert len(fetches) == fetched


async def test_a_card_is_refused_and_a_changed_one_is_still_invalid(identity):
    card = json.loads(await CardWriter(identity, Limits()).rewrite(b'{"name": "a"}', in_result=False, move=None))
    live, expired = (Verifier(did_documents={DID: expiring(identity.document, end)}) for end in ("2999-01-01", PAST))
    assert await verify_card(card, live, DID.__eq__)
    verdict = await verify_card(card, expired, DID.__eq__)
    assert (verdict.result, verdict.accepted, refusals(verdict.to_json())) == ("VALID", False, ["KEY_EXPIRED"])
    changed = await verify_card(card | {"name": "b"}, expired, DID.__eq__)
    assert (changed.reason, changed.issuer) == ("BAD_SIGNATURE", None)


async def test_a_gate_takes_neither_a_seal_nor_a_list_from_it(identity, tmp_path):
    async with sealing_scene(tmp_path, identity) as scene:
        old, new = scene.issuer.identity, scene.issuer.spare
        document = expiring(old.document)
        document["verificationMethod"].append(new.document["verificationMethod"][0] | {"id": "#key-2"})
        (path := scene.settings()).write_text(re.sub("(?m)^keys = .*", "", path.read_text()))
        async with Gate(path, tmp_path / "ledger.db", verifier=Verifier(did_documents={old.did: document})) as gate:
            good = await scene.approve(by=new)
            with pytest.raises(Blocked, match=r"^REVOCATIONS_UNAVAILABLE.*KEY_EXPIRED"):
                await gate.run(REFUND, [good], None)
            scene.issuer.served = await sign_revocations(new, 1)
            with pytest.raises(Blocked, match=r"^KEY_EXPIRED"):
                await gate.run(REFUND, [await scene.approve(by=old)], None)
            assert await gate.run(REFUND, [good], lambda action: asyncio.sleep(0, action)) == REFUND


def test_an_upstream_receipt_breaks_its_link_and_its_bundle(identity, tmp_path):
    other = Identity.create(tmp_path / "other", "did:web:other.example")
    theirs = outcome_receipt(other, "flight")
    ours = outcome_receipt(identity, "trip", theirs)
    documents = saved(tmp_path / "d.json", identity.document, expiring(other.document))
    top, _ = run("verify", "--tree", "--json", *documents, stdin=json_lines(ours, theirs)).lines
    assert (top["accepted"], top["upstream"][0]["link"]) == (False, "NOT_ACCEPTED")

    log = Log(str(tmp_path / "ledger.db"), identity, tmp_path)
    log.keep(ours, received=[asyncio.run(Verifier(did_documents={other.did: other.document}).verify(theirs))])
    bundle = log.save("bundle.json", "bundle", "trip")
    done = run("verify", "--json", bundle, *documents)
    options = {"didDocuments": documents[1].read_text()}
    (scripted,) = by_javascript([{"kind": "bundle", "text": bundle.read_text(), "options": options}])
    expected = {"checkpoint": ["BUNDLE_NOT_ACCEPTED"], "entry": ["BUNDLE_NOT_ACCEPTED"], "upstream": ["KEY_EXPIRED"]}
    assert (done.code, scripted["result"], scripted["accepted"]) == (4, "VALID", False)
    for parts in (done.lines, scripted["parts"]):
        assert {part["part"]: refusals(part) for part in parts} == expected


@pytest.fixture
def old_log(identity, tmp_path):
    """key-1 signed a, b, the held checkpoint and c, and has expired since. key-2 signed d."""
    log = Log(str(tmp_path / "ledger.db"), identity, tmp_path)
    log.add("a", "b")
    log.held = log.save("held.json", "checkpoint")
    log.add("c")
    store = KeyStore(tmp_path / "identity")
    store.document_path.write_text(json.dumps(expiring(store.rotate().document)))
    log.add("d")
    return log


def test_an_audit_refuses_old_receipts_but_calls_nothing_forged(old_log):
    def audit():
        done = old_log.run("audit", "--json", *old_log.documents, "--checkpoint", old_log.held)
        return done.code, done.lines[:-1], done.lines[-1]

    code, findings, summary = audit()
    assert (code, summary["findings"], summary["results"], summary["held_size"]) == (4, {"REFUSED": 3}, {"VALID": 4}, 2)
    assert all(each["detail"].startswith("KEY_EXPIRED") for each in findings)
    old_log.sql("DELETE FROM a2a_issued WHERE position = 0")
    old_log.rehash()
    code, _, summary = audit()
    assert (code, summary["findings"]) == (1, {"REFUSED": 2, "REWRITTEN": 1})


@pytest.mark.parametrize(("task", "code", "inside"), [("a", 4, True), ("c", 4, False), ("d", 0, False)])
def test_a_held_checkpoint_keeps_its_weight_for_a_bundle(old_log, task, code, inside):
    bundle = old_log.save("bundle.json", "bundle", task, "--from", old_log.held)
    done = run("verify", "--json", bundle, *old_log.documents, "--checkpoint", old_log.held)
    options = {"didDocuments": old_log.identity.document, "checkpoints": old_log.held.read_text()}
    (scripted,) = by_javascript([{"kind": "bundle", "text": bundle.read_text(), "options": options}])
    assert (done.code, scripted["result"], scripted["accepted"]) == (code, "VALID", code == 0)
    for parts in (done.lines, scripted["parts"]):
        assert [part["in_held_checkpoint"] for part in parts if part["part"] == "entry"] == [inside]


@pytest.mark.parametrize(("expires", "expired"), [(PAST, True), ("soon", True), ("2999-01-01", False)])
def test_resolve_shows_it(identity, tmp_path, expires, expired):
    documents = saved(tmp_path / "d.json", expiring(identity.document, expires))
    done = run("resolve", DID, *documents)
    assert (done.code, "EXPIRED" in done.out) == (int(expired), expired)
    assert run("resolve", DID, "--json", *documents).lines[0]["keys"][0]["expired"] is expired


@pytest.mark.parametrize(
    ("retired", "here", "served", "expected"),
    [
        (False, PAST, PAST, [("failed", "private_key"), ("failed", "served_key")]),
        (True, PAST, PAST, [("warning", "served_key")]),
        (True, PAST, None, [("failed", "served_key")]),
        (True, None, PAST, [("failed", "served_key")]),
        (False, "2999-01-01", "2999-01-01", []),
    ],
)
def test_doctor_shows_it(identity, tmp_path, retired, here, served, expected):
    store = KeyStore(tmp_path / "identity")
    document = (store.rotate() if retired else store.read()).document
    store.document_path.write_text(json.dumps(expiring(document, here)))
    done = run("doctor", "--json", "--dir", store.folder, *saved(tmp_path / "d.json", expiring(document, served)))
    found = [each for each in done.lines if each["status"] != "ok"]
    assert [(each["status"], each["check"]) for each in found] == expected
    assert all("expired" in each["detail"] for each in found)
    assert done.code == any(status == "failed" for status, _ in expected)
