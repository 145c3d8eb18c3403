"""Issuing and verifying, against the reference interceptor, obsigna and the bare primitives.

"libsodium" is one PyNaCl verification of bytes that are already canonical, and the bare ML-DSA-65 primitive has its key
already parsed. "Cached DID" is the default resolvers with the document fetched, and "pinned DID" is `did_documents`.
"""

import base64
import secrets
import uuid
from typing import NamedTuple

import obsigna
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA65PrivateKey
from csoai_openshell_harness import interceptor as reference
from nacl.bindings import crypto_sign_open
from obsigna.receipt.create import ActionInput

from a2a_receipts import Identity, Verifier
from a2a_receipts import interceptor as ours
from a2a_receipts.format.canonical import canonical
from a2a_receipts.signing.identity import sign_receipt
from a2a_receipts.signing.signer import LocalSigner

from .harness import measure

DID = "did:web:agent.example"
KID = f"{DID}#key-1"
CARD = "https://agent.example/.well-known/agent-card.json"
BATCH = 100

KEY = Ed25519PrivateKey.generate()
PUBLIC_KEY = KEY.public_key().public_bytes_raw()
DOCUMENTS = {DID: Identity(DID, LocalSigner(KEY)).document}


class Sample(NamedTuple):
    receipt: dict
    signed_message: bytes


class CachedResolver:
    """Not marked offline, so it stands where did:web does among the default resolvers, and is cached."""

    async def resolve(self, did):
        return DOCUMENTS.get(did)


def tasks():
    """Each has the two claims of an ordinary exchange."""
    kinds = (("a2a.outcome", "completed"), ("a2a.request", "message"))
    return [
        (str(uuid.uuid4()), [{"type": t, "detail": d, "evidence_sha256": secrets.token_hex(32)} for t, d in kinds])
        for _ in range(BATCH)
    ]


def issuing(module):
    return lambda task: module.issue_receipt(KEY, KID, DID, task[0], CARD, task[1])


def samples():
    found = []
    for receipt in map(issuing(ours), tasks()):
        signature = bytes.fromhex(receipt["signature"]["sig"])
        found.append(Sample(receipt, signature + canonical(without_signature(receipt))))
    return found


def verifying(module):
    def verify(sample):
        assert module.verify_receipt_result(sample.receipt, DOCUMENTS.get)[0] == "VALID"

    return verify


def verifying_with(verifier):
    async def verify(sample):
        assert (await verifier.verify(sample.receipt)).accepted

    return verify


async def run():
    timings = await measure({"reference": issuing(reference), "ours": issuing(ours)}, tasks)
    yield timings.row("issue: reference / issue_receipt", "reference", "ours", at_least=4)

    contenders = {
        "verify_receipt_result": verifying(ours),
        "Verifier.verify, cached DID": verifying_with(Verifier([CachedResolver(), "key", "jwk"])),
        "Verifier.verify, pinned DID": verifying_with(Verifier(did_documents=DOCUMENTS)),
    }
    baselines = {
        "reference": verifying(reference),
        "libsodium": lambda sample: crypto_sign_open(sample.signed_message, PUBLIC_KEY),
    }
    timings = await measure(contenders | baselines, samples)
    for name in contenders:
        yield timings.row(f"verify: reference / {name}", "reference", name, at_least=3.2)
    for name in contenders:
        yield timings.row(f"verify: {name} / libsodium", name, "libsodium")

    async for row in against_obsigna():
        yield row
    async for row in ml_dsa():
        yield row


async def against_obsigna():
    """Each library on its own receipts, through its own two public calls."""
    pair = obsigna.generate_key_pair()

    def theirs(task):
        described = obsigna.CreateReceiptInput(
            issuer=obsigna.Issuer(id=DID),
            principal=obsigna.Principal(id="did:web:caller.example"),
            action=ActionInput(type="filesystem.file.read", risk_level="low"),
            outcome=obsigna.Outcome(status="success"),
            chain=obsigna.Chain(sequence=1, previous_receipt_hash=None, chain_id=task[0]),
        )
        return obsigna.sign_receipt(obsigna.create_receipt(described), pair.private_key, KID)

    timings = await measure({"obsigna": theirs, "ours": issuing(ours)}, tasks, rounds=15)
    yield timings.row("issue: obsigna / issue_receipt", "obsigna", "ours", at_least=3)

    def verify_theirs(both):
        assert obsigna.verify_receipt(both[0], pair.public_key)

    def verify_ours(both):
        assert ours.verify_receipt_result(both[1], DOCUMENTS.get)[0] == "VALID"

    def pairs():
        return [(theirs(task), issuing(ours)(task)) for task in tasks()]

    timings = await measure({"obsigna": verify_theirs, "ours": verify_ours}, pairs, rounds=15)
    yield timings.row("verify: obsigna / verify_receipt_result", "obsigna", "ours")


async def ml_dsa():
    key = MLDSA65PrivateKey.generate()
    identity, public_key = Identity(DID, LocalSigner(key)), key.public_key()
    verifier = Verifier(did_documents={DID: identity.document})

    def signed():
        """Each task with its receipt, that receipt's signed bytes and its signature."""
        receipts = [(task, ours.issue_receipt(key, KID, DID, task[0], CARD, task[1])) for task in tasks()[:40]]
        return [
            (task, receipt, canonical(without_signature(receipt)), base64.b64decode(receipt["signature"]["sig"]))
            for task, receipt in receipts
        ]

    async def issue(each):
        await sign_receipt(identity, CARD, *each[0])

    async def verify(each):
        assert (await verifier.verify(each[1])).accepted

    contenders = {
        "issue": issue,
        "bare signing": lambda each: key.sign(each[2]),
        "verify": verify,
        "bare verifying": lambda each: public_key.verify(each[3], each[2]),
    }
    timings = await measure(contenders, signed, rounds=25)
    yield timings.row("ML-DSA-65: issuing / the bare primitive", "issue", "bare signing", at_most=1.3)
    yield timings.row("ML-DSA-65: Verifier.verify / the bare primitive", "verify", "bare verifying")


def without_signature(receipt):
    return {name: value for name, value in receipt.items() if name != "signature"}
