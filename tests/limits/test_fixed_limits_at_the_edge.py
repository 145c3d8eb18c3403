"""Each fixed limit at its real value: the largest input passes, and the next is refused.

Nesting is in the conformance vectors too, and a concern's size in tests/seal/gate.
"""

import asyncio
import io
import json
import time

import pytest
from a2a_receipts.vectors import kit
from support import DID
from support.calls import task
from support.command_line import read_records, run
from support.sealing import REFUND, gated_call, sealing_scene

from a2a_receipts import Limits, Policy, Verifier
from a2a_receipts.base.encoding import timestamp
from a2a_receipts.base.errors import ConfigError, Malformed
from a2a_receipts.did.material import read_material
from a2a_receipts.did.web import as_web
from a2a_receipts.evidence.check import Rules, check_file
from a2a_receipts.format import jsontext
from a2a_receipts.format.canonical import canonical
from a2a_receipts.proxy.config import load_config
from a2a_receipts.seal import issue_seal
from a2a_receipts.seal.format import canonical as seal_canonical
from a2a_receipts.seal.revocations import read_revocations, sign_revocations
from a2a_receipts.signing.identity import sign_receipt
from a2a_receipts.wire.digests import TaskView
from a2a_receipts.wire.saved import read_saved

KIB, MIB = 2**10, 2**20
TERMS = {"audience": "a", "tenant": "t", "approver": "p", "authority": 1}
ACTION = {"type": "refund", "payload": ""}

pytestmark = pytest.mark.parametrize("over", [0, 1], ids=["at", "past"])


def refused(function, *args, **options):
    try:
        function(*args, **options)
    except (Malformed, ConfigError):
        return True
    return False


def pinned(*methods, **options):
    return Verifier(did_documents=kit.documents(*methods or [kit.method()]), **options)


def signed_bytes(receipt):
    return len(canonical(kit.edited(receipt, signature=kit.ABSENT)))


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_nesting(over, opening, closing):
    text = opening * (128 + over) + "1" + closing * (128 + over)
    assert refused(jsontext.loads, text) == refused(seal_canonical.loads, text) == over
    assert refused(canonical, json.loads(text)) == refused(seal_canonical.dumps, json.loads(text)) == over


def test_values_in_one_text(over):
    start = '[{ },[\n],{"a,[":"\\",{\\\\"},[""]'  # seven values so far
    assert refused(jsontext.loads, start + ",0" * (6_000_000 - 7 + over) + "]") == over


def test_values_beside_a_string_full_of_punctuation(over):
    assert refused(jsontext.loads, '["' + "1,[{" * 3_000_000 + '"' + ",0" * (6_000_000 - 2 + over) + "]") == over


async def test_a_receipt_when_verified(over):
    receipt = kit.receipt(pad="x" * (MIB + over - signed_bytes(kit.receipt(pad=""))))
    assert (await pinned().verify(receipt)).reason == ["KEY_RESOLVED", "MALFORMED"][over]


async def test_a_receipt_with_unsigned_members(over):
    receipt = kit.with_signature(kit.receipt(), pad="")
    room = MIB - signed_bytes(receipt) - len(canonical({"signature": receipt["signature"]}))
    verdict = await pinned().verify(kit.with_signature(receipt, pad="x" * (room + over)))
    assert verdict.reason == ["KEY_RESOLVED", "MALFORMED"][over]


def test_a_receipt_when_issued(over, identity):
    def issue(task_id):
        return asyncio.run(sign_receipt(identity, "https://agent.example", task_id, []))

    assert refused(issue, "x" * (MIB + over - signed_bytes(issue("")))) == over


@pytest.mark.parametrize("form", [bytes, bytes.decode])
async def test_a_receipts_text(over, form):
    text = canonical(kit.receipt(note="é")).ljust(8 * MIB + over)
    assert (await pinned().verify(form(text))).reason == ["KEY_RESOLVED", "MALFORMED"][over]


@pytest.mark.parametrize("name", ["id", "contextId", "artifactId"])
def test_an_id(over, name):
    given = task()
    (given["artifacts"][0] if name == "artifactId" else given)[name] = "\U0001f600" * (2048 + over)
    assert refused(TaskView(1).apply, read_saved(given)) == over


def test_a_did_web(over):
    assert (as_web(f"{DID}:".ljust(2048 + over, "a")) is None) == over


async def test_a_key_id(over):
    kid = kit.KID.ljust(8192 + over, "k")
    verdict = await pinned(kit.method(id=kid)).verify(kit.receipt(kid=kid))
    assert verdict.reason == ["KEY_RESOLVED", "MALFORMED"][over]


def test_a_keys_spelling(over):
    (material,) = read_material({"publicKeyBase58": "2" * (4096 + over)}, {})
    assert ("cannot be decoded" in material.fault) == over


def test_an_own_claim(over, identity):
    claim = {"type": "note", "detail": "é"}
    claim["detail"] += "x" * (2 * KIB + over - len(canonical(claim)))
    assert refused(asyncio.run, identity.issue("t", [claim])) == over


async def test_the_receipts_and_proofs_in_a_bundle(over):
    entries, proofs = [{"receipt": {}, "position": 0, "path": []}], [{"old_size": 0, "path": []}] * (99_998 + over)
    bundle = {"format": "a2a-receipts/evidence", "version": 2, "task_id": "t", "checkpoint": {}, "upstream": [{}]}
    parts = (await check_file(bundle | {"entries": entries, "consistency": proofs}, pinned(), Rules())).parts
    assert ("more than 100000" in parts[0].verdict.detail) == over


def test_the_receipts_in_a_tree(over, monkeypatch):
    monkeypatch.setattr(Limits, "tree_receipts", 3)
    done = run("verify", "--tree", "--resolver", "key", stdin='{"claims": []}\n' * (3 + over))
    assert (done.code, "at most 3" in done.err) == [(1, False), (2, True)][over]


@pytest.mark.parametrize("text", [b'{"a": "%b"}\n', b'{\n"a":\n"%b"\n}\n'])
def test_a_value_in_a_file(over, text):
    records = list(read_records(io.BytesIO(text % (b"x" * (100 + over)) + b"{}\n"), len(text) + 98))
    assert [each.text is None for each in records] == [over, False]


@pytest.mark.parametrize(("padded", "limit", "code"), [("seal", 64 * KIB, 1), ("action", 256 * KIB, 2)])
def test_a_seal_and_its_action_when_verified(over, identity, tmp_path, padded, limit, code):
    texts = {"seal": asyncio.run(issue_seal(identity, ACTION, **TERMS)), "action": json.dumps(ACTION)}
    for name, text in texts.items():
        (tmp_path / name).write_text(text.ljust(limit + over if name == padded else 0))
    key = identity.signing_key().signer.public_key.hex()
    done = run("seal", "verify", tmp_path / "seal", "--action", tmp_path / "action", "--trust-key", key)
    assert (done.code, "larger than" in done.out + done.err) == [(0, False), (code, True)][over]


def test_a_seal_when_issued(over, identity):
    def issue(**terms):
        return asyncio.run(issue_seal(identity, ACTION, **TERMS | terms))

    assert refused(issue, approver="p" * (1 + 64 * KIB + over - len(issue()))) == over
    assert refused(issue, authority=10**15 - 1 + over) == over


async def test_a_revocation_list(over, identity):
    assert refused(read_revocations, (await sign_revocations(identity, 1)).ljust(8 * MIB + over)) == over


async def test_what_a_gate_takes(over, identity, tmp_path):
    async with sealing_scene(tmp_path, identity) as scene:
        await scene.start()
        seals = [await scene.approve(approver=f"p{number}") for number in range(8 + over)]
        assert await scene.attempt(*seals) == ["ALLOWED", "MALFORMED"][over]

        action = ACTION | {"payload": "x" * (256 * KIB - len(seal_canonical.dumps(ACTION)))}
        seal = await scene.approve(action)
        action["payload"] += "x" * over
        assert await scene.attempt(seal, action=action) == ["ALLOWED", "MALFORMED_ACTION"][over]

        path, body = gated_call(REFUND, [await scene.approve()])
        await scene.post(path, json.dumps(body).encode().ljust(1536 * KIB + over))
        assert len(scene.agent.ran) == [3, 0][over]


async def test_a_receipts_age_and_how_far_ahead_it_may_be(over, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)
    for offset in (-60 - over, 300 + over):
        receipt = kit.receipt(issued_at=timestamp(time.time() + offset))
        assert (await pinned(policy=Policy(max_age=60)).verify(receipt)).accepted != over


def test_workers(over):
    assert refused(load_config, None, {"upstream": "http://127.0.0.1:9000", "workers": 256 + over}) == over
