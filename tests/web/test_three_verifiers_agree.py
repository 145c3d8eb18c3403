"""The product, the JavaScript module and the standalone file give one verdict."""

import base64
import json
import os
from collections import Counter
from contextlib import suppress
from hashlib import sha256
from random import Random

import pytest
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from multiformats import multibase
from nacl import bindings
from support import DID, ROOT, mutations, shared
from support.verifiers import answer, by_javascript, by_product, by_standalone, cases_in, findings, raw, refusals

from a2a_receipts.base.errors import Malformed
from a2a_receipts.format.receipt import REPLY_SLOT, SLOT
from a2a_receipts.web import example
from a2a_receipts.wire.digests import TaskView
from a2a_receipts.wire.saved import read_saved

ROUNDS = int(os.environ.get("MUTATIONS", 1000))
CASES = cases_in(ROOT / "vectors/receipts.json") + cases_in(ROOT / "vectors/seals.json")
NAMED = {case["id"]: case for case in CASES}
SEED = sha256(b"a2a-receipts test key: issuer").digest()
KEY = Ed25519PrivateKey.from_private_bytes(SEED)
PUBLIC = KEY.public_key().public_bytes_raw()


def b64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


JWK = {"kty": "OKP", "crv": "Ed25519", "x": b64url(PUBLIC)}


def is_ed25519(case):
    return "ML-DSA" not in json.dumps(case.get("receipt"))


async def agreed(jobs):
    """The product's verdicts, once the others have given the same."""
    verdicts, differences = [], []
    for job, scripted in zip(jobs, by_javascript(jobs), strict=True):
        verdicts.append(verdict := await by_product(job))
        found = refusals if job["kind"] == "seal" else findings
        for name, other in {"javascript": scripted, "standalone": by_standalone(job)}.items():
            if answer(other) != answer(verdict) or (verdict["result"] == "VALID" and found(other) != found(verdict)):
                told = [(answer(each), each["detail"], each["refusals"], found(each)) for each in (other, verdict)]
                differences.append(f"{name} {told[0]}, product {told[1]}\n{job['options']}\n{job['text']}")
    assert not differences, f"{len(differences)} differ:\n" + "\n\n".join(differences[:6])
    return verdicts


def signed(receipt):
    body = {name: value for name, value in receipt.items() if name not in ("content_id", "signature")}
    doubles = json.loads(json.dumps(body), parse_int=float)
    content_id = {"content_id": sha256(rfc8785.dumps(doubles)).hexdigest()}
    signature = {"sig": KEY.sign(rfc8785.dumps(doubles | content_id)).hex()}
    envelope = receipt.get("signature")
    return body | content_id | {"signature": envelope | signature if isinstance(envelope, dict) else envelope}


def with_receipt(receipt, **options):
    job = example(NAMED["genuine"])
    return job | {"text": json.dumps(receipt), "options": job["options"] | options}


def with_methods(*methods):
    document = {"id": DID, "verificationMethod": list(methods)}
    return with_receipt(NAMED["genuine"]["receipt"], didDocuments={DID: document})


async def test_on_our_vectors():
    cases = list(filter(is_ed25519, CASES))
    for case, verdict in zip(cases, await agreed([example(case) for case in cases]), strict=True):
        assert answer(verdict) == (case["expected"], case["reason_code"], case["accepted"]), case["id"]
        assert refusals(verdict) == case.get("refusals", refusals(verdict)), case["id"]
        assert "kind" not in case or verdict["kind"] == case["kind"], case["id"]


async def test_a_rounded_integer_is_refused_with_that_word():
    for verdict in await agreed([example(NAMED[f"large-integer-{name}"]) for name in ("rounded", "in-status-rounded")]):
        assert "rounding" in verdict["refusals"][0]["detail"]


@pytest.mark.parametrize("name", ["message-1.0-jsonrpc", "message-0.3-jsonrpc", "message-0.3-rest"])
async def test_nothing_may_be_added_to_a_message_that_would_pass_for_more(name):
    jobs = []
    for added in ({"history": []}, {"issuer": DID}, {"result": {"status": {}, "artifacts": []}}, {"tasks": {}}):
        job = example(NAMED[name])
        read_saved(saved := json.loads(job["text"])).body.update(added)
        jobs.append(job | {"text": json.dumps(saved)})
    assert not any(verdict["accepted"] for verdict in await agreed(jobs))


async def test_on_the_thousandth_message_of_the_caller():
    history = [{"messageId": str(number % 1001), "role": "ROLE_USER"} for number in range(1003)]
    job = example(NAMED["history-genuine"])
    job["text"] = json.dumps(json.loads(job["text"]) | {"history": history})
    assert (await agreed([signed_as_shown(job)]))[0]["accepted"]


async def test_on_the_published_core_vectors():
    cases = json.loads(shared("data/published/vectors.json").read_bytes())["cases"]
    verdicts = await agreed([example(case | {"accepted": case["expected"] == "VALID"}) for case in cases])
    assert [answer(each)[:2] for each in verdicts] == [(case["expected"], case["reason_code"]) for case in cases]


def test_ml_dsa_is_checked_or_said_to_be_unavailable():
    cases = [case for case in CASES if not is_ed25519(case)]
    jobs = [example(case) for case in cases]
    for case, job, scripted in zip(cases, jobs, by_javascript(jobs), strict=True):
        stated = case["expected"], case["reason_code"], case["accepted"]
        assert answer(by_standalone(job)) == stated
        needs_it = case["reason_code"] not in ("MALFORMED", "CONTENT_ID_MISMATCH")
        assert answer(scripted) in (stated, ("NOT_CHECKED", "ALGORITHM_UNAVAILABLE", False) if needs_it else stated)


def mutated_text(random, case):
    job = example(case)
    part = random.choice(["text", "action"]) if job["kind"] == "seal" else "text"
    return job | {part: mutations.of_text(random, raw(job[part]))}


def mutated_receipt(random, case):
    changed = mutations.of_structure(random, case["receipt"])
    return example(case) | {"text": json.dumps(signed(changed) if random.random() < 0.7 else changed)}


def mutated_document(random, case):
    job, document = example(case), case["did_documents"][DID]
    for _ in range(random.randint(1, 2)):
        document = json.loads(json.dumps(mutations.of_structure(random, document)))
    return job | {"options": job["options"] | {"didDocuments": {DID: document}}}


def mutated_task(random, case):
    job = example(case)
    task = json.loads(job["text"])
    for _ in range(random.randint(1, 2)):
        values = random.choice([mutations.VALUES, mutations.IN_TASKS])
        task = mutations.of_structure(random, task, (SLOT, REPLY_SLOT), values)
    return job | {"text": json.dumps(task), "options": job["options"] | random.choice([{}, {"dialect": None}])}


def signed_as_shown(job):
    """With the product's own digests, so that the others must find the very same ones."""
    saved, view = json.loads(job["text"]), TaskView(100)
    with suppress(Malformed):
        view.apply(event := read_saved(saved, job["options"].get("dialect")))
        further = view.further_digests([], of_outcome=bool(view.outcome))
        claims = [{"type": kind, "evidence_sha256": each} for kind, each in further.items()]
        members = {"task_id": view.task_id, "claims": [view.statement(), {"type": "a2a.rules"}, *claims]}
        event.body["metadata"] = {SLOT if view.outcome else REPLY_SLOT: signed(NAMED["genuine"]["receipt"] | members)}
    return job | {"text": json.dumps(saved)}


def mutated_reply(random, case):
    job = mutated_task(random, case)
    return signed_as_shown(job) if random.random() < 0.7 else job


def mutated_claims(random, case):
    job = example(case)
    metadata = read_saved(saved := json.loads(job["text"]), case["dialect"]).body["metadata"]
    slot = random.choice([name for name, each in metadata.items() if isinstance(each, dict)])
    metadata[slot] = signed(mutations.of_structure(random, metadata[slot]))
    return job | {"text": json.dumps(saved)}


def mutated_seal(random, case):
    def write(value):
        return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()

    seal, action = json.loads(case["seal_text"]), json.loads(case["action_text"])
    if random.random() < 0.3:
        action = mutations.of_structure(random, action)
        seal["content_hash"] = "sha256:" + sha256(write(action)).hexdigest()
    else:
        seal = mutations.of_structure(random, seal)
    if random.random() < 0.7:
        core = {name: value for name, value in seal.items() if name not in ("public_key", "signature_ed25519")}
        seal["signature_ed25519"] = b64url(KEY.sign(write(core)))
    return example(case) | {"text": json.dumps(seal), "action": json.dumps(action)}


SOUND = [case for case in CASES if is_ed25519(case) and case["expected"] == "VALID"]
PLAIN = [case for case in SOUND if "receipt" in case and case["id"] not in ("lone-surrogate", "depth-128")]
DOCUMENTED = [case for case in CASES if is_ed25519(case) and isinstance(case.get("did_documents", {}).get(DID), dict)]
REPLIES = [case for case in SOUND if "kind" in case]
KINDS = {
    mutated_text: SOUND,
    mutated_receipt: PLAIN,
    mutated_document: [case for case in DOCUMENTED if "KEY_" in case["reason_code"] and "dialect" not in case],
    mutated_task: [case for case in SOUND if "dialect" in case and case["accepted"]],
    mutated_reply: [case for case in SOUND if "dialect" in case],
    mutated_claims: REPLIES,
    mutated_seal: [case for case in SOUND if "seal_text" in case and case["seal_text"].startswith("{")],
}


@pytest.mark.parametrize("mutate", KINDS, ids=lambda mutate: mutate.__name__)
async def test_on_seeded_mutations(mutate):
    random = Random(mutate.__name__)
    verdicts = await agreed([mutate(random, random.choice(KINDS[mutate])) for _ in range(ROUNDS)])
    assert len({verdict["reason"] for verdict in verdicts}) >= 3
    assert min(Counter(verdict["accepted"] for verdict in verdicts)[each] for each in (True, False)) > ROUNDS / 20


async def test_on_the_spelling_of_doubles():
    random = Random(1)
    numbers = [random.choice([1, -1.5, random.random()]) * 10.0**power for power in range(-323, 308) for _ in range(3)]
    assert (await agreed([with_receipt(signed(NAMED["genuine"]["receipt"] | {"n": numbers}))]))[0]["accepted"]


async def test_on_self_certifying_dids():
    key = multibase.encode(b"\xed\x01" + PUBLIC, "base58btc")
    kids = {
        f"did:key:{key}#{key}": "KEY_RESOLVED",
        f"did:key:{key}#0": "KEY_NOT_IN_DID_DOCUMENT",
        f"did:key:{multibase.encode(PUBLIC, 'base58btc')}#0": "DID_UNRESOLVABLE",
        f"did:jwk:{b64url(json.dumps(JWK).encode())}#0": "KEY_RESOLVED",
        f"did:jwk:{b64url(json.dumps(JWK | {'d': 'x'}).encode())}#0": "DID_UNRESOLVABLE",
        "did:jwk:x#0": "DID_UNRESOLVABLE",
    }
    genuine = NAMED["genuine"]["receipt"]
    receipts = [genuine | {"signature": genuine["signature"] | {"kid": kid}} for kid in kids]
    verdicts = await agreed([with_receipt(each, didDocuments=None) for each in receipts])
    assert [verdict["reason"] for verdict in verdicts] == list(kids.values())


async def test_a_key_of_small_order_signs_nothing():
    """Under such a key, R = B and S = 1 satisfy the equation for at least one message in eight."""
    order_8 = "26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05"
    points = [bytes.fromhex(order_8)]
    for _ in range(7):
        points.append(bindings.crypto_core_ed25519_add(points[-1], points[0]))
    points += [(y + sign).to_bytes(32, "little") for y in (1, 2**255 - 19, 2**255 - 18) for sign in (0, 2**255)]
    one = (1).to_bytes(32, "little")
    jobs = []
    for point in points:
        for number in range(24):
            receipt = signed(NAMED["genuine"]["receipt"] | {"n": number})
            forged = bindings.crypto_scalarmult_ed25519_base_noclamp(one) + one
            receipt["signature"] |= {"signer_public_key": point.hex(), "sig": forged.hex()}
            jobs.append(with_receipt(receipt))
    assert {verdict["reason"] for verdict in await agreed(jobs)} == {"BAD_SIGNATURE"}


@pytest.mark.parametrize("operations", [None, 1, [[]], {"sign": False}])
async def test_a_jwk_that_cannot_sign_still_revokes_its_key(operations):
    odd = {"publicKeyJwk": JWK | {"key_ops": operations}}
    revoking = with_methods({"id": "#k1", "publicKeyHex": PUBLIC.hex()}, {"id": "#old", "revoked": True} | odd)
    verdicts = await agreed([revoking, with_methods({"id": "#k1"} | odd)])
    assert [verdict["reason"] for verdict in verdicts] == ["KEY_REVOKED", "KEY_NOT_IN_DID_DOCUMENT"]


@pytest.mark.parametrize("revoked", [False, True])
async def test_on_every_spelling_of_a_multibase_key(revoked):
    spellings = []
    for key in (PUBLIC, b"\xed\x01" + PUBLIC):
        for bare in (b64url(key), base64.b64encode(key).decode().rstrip("="), key.hex(), key.hex().upper()):
            spellings += [base + bare + end for base in "fFuUmM" for end in ("", "=", "==", "===", "\n")]
            spellings += [base + bare[:-1] + chr(ord(bare[-1]) + 1) for base in "um"]  # a spare bit is set
    live = [{"id": "#k1", "publicKeyHex": PUBLIC.hex()}] if revoked else []
    methods = [
        {"id": "#old" if revoked else "#k1", "revoked": revoked, "publicKeyMultibase": each} for each in spellings
    ]
    verdicts = await agreed([with_methods(*live, method) for method in methods])
    assert {verdict["accepted"] for verdict in verdicts} == {True, False}
