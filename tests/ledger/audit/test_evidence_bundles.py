import asyncio
import json
from types import SimpleNamespace

import pytest
from support.command_line import run
from support.ledgers import outcome_receipt

from a2a_receipts import Identity, Verifier
from a2a_receipts.did.resolver import Resolvers
from a2a_receipts.format.canonical import canonical
from a2a_receipts.ledger.bundle import make_bundle
from a2a_receipts.ledger.checkpoint import read_checkpoint, sign_checkpoint
from a2a_receipts.ledger.merkle import leaf_hash
from a2a_receipts.ledger.reader import LedgerReader

BELIEVE = "--trust-bundle-documents"


def filled(log, other):
    """Task `top` cites another issuer's receipt and one of our own."""
    first, _, _ = log.add(*"abc")
    log.save("held.json", "checkpoint")
    theirs = outcome_receipt(other, "theirs")
    verdict = asyncio.run(Verifier(did_documents={other.did: other.document}).verify(theirs))
    log.keep(outcome_receipt(log.identity, "top", theirs, first), received=[verdict])
    return json.loads(log.save("bundle.json", "bundle", "top", "--from", log.folder / "held.json").read_text())


@pytest.fixture
def bundle(embedded, other):
    return filled(embedded, other)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(Resolvers, "fetch", lambda *_: pytest.fail("a bundle is checked offline"))


def verify(bundle, *flags):
    done = run("verify", "--json", *flags, stdin=json.dumps(bundle))
    assert {each["accepted"] for each in done.lines} == {done.code == 0}
    return done


def test_a_bundle_holds_the_tree_and_its_documents_count_only_on_request(log, other):
    bundle = filled(log, other)
    done = verify(bundle, BELIEVE, "--tree", "--checkpoint", log.folder / "held.json")
    parts = [(each["part"], each["in_held_checkpoint"]) for each in done.lines]
    assert (done.code, parts) == (0, [("checkpoint", None), ("entry", False), ("entry", True), ("upstream", None)])
    assert (verify(bundle).code, verify(bundle, *log.documents).code) == (3, 3)
    assert verify(bundle, BELIEVE, *log.documents).code == 0
    shown = log.run("show", "top", "--json").lines
    tree = [(each["depth"], each["kind"], each["task_id"]) for each in shown]
    assert tree == [(0, "issued", "top"), (1, "received", "theirs"), (1, "issued", "a")]
    assert "as recorded" in log.run("show", shown[1]["content_id"]).out


def test_the_auditors_documents_win(bundle, identity, tmp_path):
    Identity.create(tmp_path / "real", identity.did)
    assert verify(bundle, BELIEVE, "--did-documents", tmp_path / "real").code == 1


SPOILERS = {
    "no receipts": lambda b: b.update(entries=[], upstream=[]),
    "no proof": lambda b: b["entries"][0].pop("path"),
    "empty proof": lambda b: b["entries"][0].update(path=[]),
    "other position": lambda b: b["entries"][0].update(position=2),
    "proof dodged": lambda b: b["upstream"].append(b["entries"].pop(0)["receipt"]),
    "edited receipt": lambda b: b["entries"][0]["receipt"].update(task_id="x"),
    "unsigned member": lambda b: b["entries"][0]["receipt"]["signature"].update(note="x"),
    "other task": lambda b: b.update(task_id="a"),
    "uncited receipt": lambda b: b["upstream"].append(b["checkpoint"]),
    "repeated receipt": lambda b: b["upstream"].append(b["upstream"][0]),
    "receipt as checkpoint": lambda b: b.update(checkpoint=b["entries"][0]["receipt"]),
    "edited checkpoint": lambda b: b["checkpoint"]["claims"][0].update(size=9),
    "newer version": lambda b: b.update(version=3),
    "also a task": lambda b: b.update(artifacts=[]),
    "no consistency": lambda b: b.update(consistency=[]),
    "wrong consistency": lambda b: b["consistency"][0]["path"].reverse(),
}


def test_a_spoiled_bundle_never_passes(bundle, tmp_path):
    for name, spoil in SPOILERS.items():
        spoil(copy := json.loads(json.dumps(bundle)))
        assert verify(copy, BELIEVE, "--checkpoint", tmp_path / "held.json").code == 1, name
    for junk in (None, True, -1, "x", [None], {"id": 1}):
        for name in bundle.keys() - {"did_documents"}:
            assert verify(bundle | {name: junk}, BELIEVE).code == 1
        for name in bundle["entries"][0]:
            assert verify(bundle | {"entries": [bundle["entries"][0] | {name: junk}]}, BELIEVE).code == 1
        assert verify(bundle | {"did_documents": dict.fromkeys(bundle["did_documents"], junk)}, BELIEVE).code == 3


def test_a_checkpoint_from_another_issuer_never_passes(bundle, other):
    forged = asyncio.run(sign_checkpoint(other, other.card_url(), read_checkpoint(bundle["checkpoint"])))
    done = verify(bundle | {"checkpoint": forged}, BELIEVE)
    assert done.code == 1 and "different issuers" in done.lines[0]["detail"]


def test_one_kind_does_not_pass_for_another(bundle, embedded, identity, tmp_path):
    inner = bundle["checkpoint"]
    head = read_checkpoint(inner)._replace(size=1, root=leaf_hash(canonical(inner)))
    outer = asyncio.run(sign_checkpoint(identity, identity.card_url(), head))
    entries = [{"receipt": inner, "position": 0, "path": []}]
    posing = bundle | {"task_id": inner["task_id"], "checkpoint": outer, "entries": entries, "upstream": []}
    assert "not a receipt for a task" in verify(posing, BELIEVE).lines[0]["detail"]
    assert verify(embedded.run("prove", "a").lines[0]).code == 2
    bare = bundle["entries"][0]["receipt"]
    assert verify(bare, *embedded.documents, "--checkpoint", tmp_path / "held.json").code == 4


def test_an_absent_upstream_receipt_is_told_and_fails_a_tree(bundle):
    done = verify(bundle | {"upstream": []}, BELIEVE)
    assert done.code == 0 and any("lacks" in each for each in done.lines[0]["not_checked"])
    assert run("verify", "--tree", BELIEVE, stdin=json.dumps(bundle | {"upstream": []})).code == 1


def test_a_bundle_cannot_supply_the_document_of_a_did_key(embedded, identity, tmp_path):
    victim = Identity.create(tmp_path / "victim", "did:key").did
    key = identity.signing_key()
    document = json.loads(json.dumps(identity.document).replace(identity.did, victim))
    posing = key._replace(kid=key.kid.replace(identity.did, victim))
    forger = SimpleNamespace(did=victim, document=document, history=None, signing_key=lambda: posing)
    embedded.keep(outcome_receipt(forger, "a"))
    with LedgerReader(embedded.location) as reader:
        forged = asyncio.run(make_bundle(reader, "a", forger, identity.card_url()))
    assert set(verify(forged, BELIEVE, "--trust-issuer", victim).reasons) == {"KEY_NOT_IN_DID_DOCUMENT"}


def test_the_bundle_of_a_receipt_leaves_out_another_tenants_task_of_the_same_id(embedded, identity):
    (asked,) = embedded.keep(outcome_receipt(identity, "a"), tenant="acme")
    embedded.keep(outcome_receipt(identity, "a", asked), tenant="rival")
    bundle = json.loads(embedded.save("bundle.json", "bundle", asked["content_id"]).read_text())
    assert [each["receipt"] for each in bundle["entries"]] == [asked]
