"""did:webvh over real TLS on loopback."""

import asyncio
import gzip
import json

import pytest
from a2a_receipts.resolvers.webvh import WebvhResolver
from aiohttp import web
from support import cli_async
from support.did_host import did_host
from support.did_logs import Log, approvals, new_key, witnessed_by

from a2a_receipts import Policy, Verifier
from a2a_receipts.base.errors import Unresolvable

UNCACHED = {"document_seconds": 0, "failure_seconds": 0}


@pytest.fixture
async def host(tmp_path, tls):
    async with did_host(tmp_path / "identity", tls, method="webvh") as running:
        yield running


async def test_a_verdict_carries_the_log_and_the_cache_keeps_it(host):
    verifier = host.verifier()
    verdict = await verifier.verify(await host.receipt())
    assert verdict and verdict.key_source == "did:webvh"
    assert verdict.did_history == host.identity.history == await verifier.history(host.did)
    assert host.paths == ["/.well-known/did.jsonl"]


async def test_other_dids_have_no_history(tmp_path, tls):
    async with did_host(tmp_path / "plain", tls) as plain:
        assert await plain.verifier().history(plain.did) is None and plain.identity.history is None


async def test_a_rotation_is_seen_at_once(host):
    verifier, old = host.verifier(), await host.receipt()
    assert await verifier.verify(old)
    host.store.rotate()
    host.upload()
    assert await verifier.verify(await host.receipt()) and await verifier.verify(old)


async def test_the_host_cannot_take_back_a_revocation(host):
    verifier, receipt, before = host.verifier(**UNCACHED), await host.receipt(), host.served
    host.store.revoke("key-1")
    host.upload()
    assert (await verifier.verify(receipt)).reason == "KEY_REVOKED"
    for served, why in ((before, "no longer has entry 3"), (host.served[:-20], "entry 3 of the log")):
        host.served = served
        verdict = await verifier.verify(receipt)
        assert verdict.result == "UNVERIFIABLE_KEY" and why in verdict.detail


async def test_a_deactivated_did_is_unverifiable_but_keeps_its_history(host):
    verifier, receipt = host.verifier(document_seconds=0, stale_document_seconds=600), await host.receipt()
    assert await verifier.verify(receipt)
    log = host.store._open_log(stored := host.store.read())
    log.append(stored.document, {"deactivated": True})
    host.served = log.text.encode()
    history = await verifier.history(host.did)
    assert history.is_deactivated
    for each in (verifier, host.verifier(), Verifier(did_documents={host.did: history})):
        verdict = await each.verify(receipt)
        assert verdict.result == "UNVERIFIABLE_KEY" and "deactivated" in verdict.detail


async def test_a_log_under_another_scid_is_not_this_dids(host):
    receipt = await host.receipt()
    host.served = Log(f"localhost%3A{host.port}").text.encode()
    verdict = await host.verifier().verify(receipt)
    assert verdict.result == "UNVERIFIABLE_KEY" and "another DID" in verdict.detail


async def test_witnesses_proofs_are_fetched_from_beside_the_log(host):
    log = Log(f"localhost%3A{host.port}:team", witness=witnessed_by(1, witness := new_key()))
    files = {"/team/did.jsonl": log.text}

    async def from_files(request):
        return web.Response(text=files[request.path]) if request.path in files else web.Response(status=404)

    host.behaviour = from_files
    with pytest.raises(Unresolvable, match=r"did-witness\.json: it answered HTTP 404"):
        await host.verifier().history(log.did)
    files["/team/did-witness.json"] = json.dumps([approvals(log.last.version_id, witness)])
    assert (await host.verifier().history(log.did)).witness == files["/team/did-witness.json"]


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        ({"status": 302, "headers": {"Location": "/elsewhere"}}, "redirect"),
        ({"body": b" " * (3 * 2**20 + 1)}, "larger than"),
        ({"body": gzip.compress(b" " * 2**23), "headers": {"Content-Encoding": "gzip"}}, "3145728"),
        ({"body": b"<html>"}, "HTML"),
        ({"body": b"\xff"}, "not UTF-8"),
        (None, "no whole answer"),
    ],
)
async def test_a_bad_answer(host, answer, why):
    async def respond(_):
        return web.Response(**answer) if answer else await asyncio.Future()

    host.behaviour = respond
    verdict = await host.verifier(fetch_seconds=30 if answer else 0.2).verify(await host.receipt())
    assert verdict.result == "UNVERIFIABLE_KEY" and why in verdict.detail
    assert "/elsewhere" not in host.paths


async def test_the_guards_of_did_web_apply(host, tls):
    for verifier, did, why in (
        (Verifier(), host.did, "not an allowed host"),
        (Verifier(), host.did.replace("localhost", "127.0.0.1"), "not an IP address"),
        (Verifier([WebvhResolver(allow_hosts=["localhost"])]), host.did, "certificate was refused"),
        (host.verifier(), f"{host.did}:%2E%2E", "lead out of its path"),
        (host.verifier(), f"did:webvh:localhost%3A{host.port}", "lacks its SCID"),
        (host.verifier(policy=Policy(trusted_issuers=[])), host.did, "not a trusted issuer"),
    ):
        with pytest.raises(Unresolvable, match=why):
            await verifier.history(did)
    assert host.paths == []


async def test_doctor_compares_the_served_log_with_the_folders(host):
    async def failures():
        done = await cli_async("doctor", "--dir", host.folder, "--json", *host.flags)
        found = [json.loads(line) for line in done.stdout.splitlines()]
        return {each["check"]: each["detail"] for each in found if each["status"] == "failed"}

    before = host.served
    assert await failures() == {}
    host.store.replace_update_key(host.folder.parent / "new.pem")
    assert "upload did.jsonl" in (await failures())["served_log"]
    host.upload()
    host.store.document_path.write_bytes(before.replace(b"false", b"true"))
    found = await failures()
    assert "update key is stolen" in found["served_log"] and "entry 1" in found["log"]
