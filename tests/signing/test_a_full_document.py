"""Revoking when the DID document is as large as verifiers fetch."""

import asyncio
import json

import pytest
from aiohttp import ClientSession, web
from support import DID, serve
from support.command_line import run
from support.did_host import did_host, receipt_of

from a2a_receipts import Identity, Interceptor, Limits, Verifier
from a2a_receipts.adapters.aiohttp import receipts_middleware
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.signing.keystore import KeyStore


def fill(store, **layout):
    document = store.read().document | {"note": ""}
    document["note"] = "x" * (Limits.document_bytes - len(json.dumps(document, **layout)) - 1)
    store.document_path.write_text(json.dumps(document, **layout) + "\n")


@pytest.mark.parametrize("alg", ["Ed25519", "ML-DSA-65"])
async def test_verifiers_see_every_revocation_and_accept_the_other_keys(tmp_path, tls, alg):
    async with did_host(tmp_path / "identity", tls) as host:
        kept = await host.receipt()
        host.store.rotate(alg)
        fill(host.store, indent=2)
        with pytest.raises(ConfigError, match="that verifiers fetch"):
            host.store.rotate()
        stolen = []
        for _ in range(10):  # into names of two digits
            stolen.append(await host.receipt())
            host.store.revoke(host.store.read().active)
            host.upload()
            verifier = host.verifier(refetch_seconds=0)
            assert await verifier.verify(kept) and await verifier.verify(await host.receipt())
            assert {(await verifier.verify(each)).result for each in stolen} == {"INVALID"}
        assert [number for number in range(1, 15) if host.identity.has_revoked(f"{host.did}#key-{number}")] == [
            *range(2, 12)
        ]
        host.store.revoke("key-1")
        host.upload()
        assert (await host.verifier().verify(kept)).result == "INVALID"


async def test_a_document_full_of_keys_keeps_the_mark_and_is_served_within_the_limit(tmp_path):
    identity, store = Identity.create(tmp_path, DID, alg="ML-DSA-65"), KeyStore(tmp_path)
    with pytest.raises(ConfigError, match="that verifiers fetch"):
        for _ in range(100):
            store.rotate()
    stolen, before = await receipt_of(identity), store.read()
    assert len(store.revoke(before.active).keys) == len(before.keys) + 1
    app = web.Application(middlewares=[receipts_middleware(Interceptor(identity))])
    async with serve(app) as url, ClientSession(url) as session:
        served = await (await session.get("/.well-known/did.json")).read()
    assert len(served) <= Limits.document_bytes
    assert (await Verifier(did_documents={DID: json.loads(served)}).verify(stolen)).reason == "KEY_REVOKED"


def test_a_key_with_a_second_name_does_not_come_back_under_it(tmp_path):
    identity, store = Identity.create(tmp_path, DID), KeyStore(tmp_path)
    stolen, document = asyncio.run(receipt_of(identity)), store.read().document
    document["verificationMethod"].append(document["verificationMethod"][0] | {"id": "#alias"})
    store.document_path.write_text(json.dumps(document))
    store.revoke("key-1")
    fill(store, separators=(",", ":"))
    done = run("keys", "revoke", "key-2", "--yes", "--dir", tmp_path)
    assert "left it. Their receipts stay INVALID: key-2\n" in done.out
    assert [key.revoked for key in store.read().keys] == [True, True, False]
    assert asyncio.run(Verifier(did_documents=tmp_path).verify(stolen)).reason == "KEY_REVOKED"


def test_a_document_that_was_made_too_large_by_hand_is_still_changed_and_draws_a_warning(tmp_path):
    store = KeyStore(tmp_path)
    store.document_path.write_text(json.dumps(store.create(DID).document | {"note": "x" * Limits.document_bytes}))
    done = run("keys", "revoke", "key-1", "--yes", "--dir", tmp_path)
    assert (done.code, "larger than verifiers fetch" in done.err) == (0, True)
    assert Identity.load(tmp_path).has_revoked(f"{DID}#key-1")
