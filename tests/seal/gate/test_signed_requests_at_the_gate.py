import asyncio

import pytest
from support import DID
from support.callers import DIALECTS, Caller
from support.command_line import run
from support.sealing import REFUND, gated_call, outcome_of
from support.shells import evidence

from a2a_receipts import Identity
from a2a_receipts.signing.keystore import multikey


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_the_gate_records_and_passes_on_who_asked(gated, verifier, tmp_path, dialect):
    key = Identity.create(tmp_path / "alice", "did:web:alice.example").signing_key()
    alice = Identity(f"did:key:{multikey(key.profile, key.signer.public_key)}", key.signer)
    caller = Caller("aiohttp", gated.url, dialect, verifier=verifier, issuer=DID, identity=alice, acknowledge=True)
    path, body = gated_call(REFUND, [await gated.approve()], dialect)
    async with caller.http:
        reply = await caller.fetch("POST", path, json=body, headers={"A2A-Receipts-Caller": "did:web:bob.example"})
    task = outcome_of(reply.decode())
    assert len(evidence(task, "a2a.seal")) == len(evidence(task, "a2a.caller")) == 1
    ((_, _, headers, passed),) = gated.agent.seen
    assert headers["a2a-receipts-caller"] == alice.did and b"signed-receipts" not in passed
    (record,) = (await asyncio.to_thread(run, "seal", "runs", "--ledger", gated.ledger, "--json")).lines
    shown = (await asyncio.to_thread(run, "ledger", "show", task["id"], "--ledger", gated.ledger, "--json")).lines
    assert record["caller"] == alice.did and shown[-1]["role"] == "acknowledgement"
