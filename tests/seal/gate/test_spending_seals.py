import asyncio
import base64
import json
import re
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest
from support import free_port
from support.command_line import run
from support.processes import proxy_process
from support.sealing import REFUND, WIRE, eventually, key_of

from a2a_receipts import Identity, Interceptor, Verifier
from a2a_receipts.base.encoding import b64url, from_base64
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.base.limits import Limits
from a2a_receipts.seal import Blocked, Gate
from a2a_receipts.seal.revocations import sign_revocations


def states(ledger):
    return [each["state"] for each in run("seal", "runs", "--ledger", ledger, "--json").lines]


async def gate_process(scene, ledger, settings):
    process = proxy_process(scene.upstream, scene.folder / "identity", "--gate", settings, "--ledger", ledger)
    return await asyncio.to_thread(scene.stack.enter_context, process)


async def test_two_seals_are_consumed_both_or_neither(scene, ledger_location):
    await scene.start(ledger_location)
    first, second, third, fourth = [await scene.approve(WIRE, name) for name in "abcd"]
    assert await scene.attempt(first, action=WIRE) == "SECOND_APPROVER_MISSING"
    assert await scene.attempt(first, first, action=WIRE) == "SAME_APPROVER"
    assert await scene.attempt(first, await scene.approve(WIRE, "e", approved=False), action=WIRE) == "NOT_APPROVED"
    assert await scene.attempt(first, second, action=WIRE) == "ALLOWED"
    assert await scene.attempt(third, second, action=WIRE) == "ALREADY_USED"
    assert await scene.attempt(third, fourth, action=WIRE) == "ALLOWED"
    assert len(scene.agent.ran) == 2 and states(scene.ledger) == ["answered"] * 2


async def test_a_respelled_seal_is_still_used(gated):
    entry = await gated.approve()
    assert await gated.attempt(entry) == "ALLOWED"
    for name in ("signature_ed25519", "public_key"):
        raw = from_base64((members := json.loads(entry["seal"]))[name])
        for spelling in (raw.hex(), raw.hex().upper(), base64.b64encode(raw).decode()):
            respelled = entry | {"seal": json.dumps(members | {name: spelling}, indent=1)}
            assert await gated.attempt(respelled) == "ALREADY_USED"


async def test_only_the_issuers_keys_count(gated, tmp_path):
    did = gated.issuer.identity.did
    for signer in (gated.identity, Identity.create(tmp_path / "stranger", did)):
        assert await gated.attempt(await gated.approve(by=signer)) == "UNTRUSTED_KEY"
        assert await gated.attempt(await gated.approve(by=signer, changed={"issuer": did})) == "UNTRUSTED_KEY"
    text = (path := gated.settings()).read_text()
    for ours, agents in ((did, gated.identity.did), (b64url(key_of(gated.issuer.spare)), key_of(gated.identity).hex())):
        path.write_text(text.replace(ours, agents))
        with pytest.raises(ConfigError, match="own identity"):
            Gate(path, gated.ledger, agent=gated.identity)


async def test_an_issuer_without_pinned_keys_is_resolved(scene):
    (path := scene.settings()).write_text(re.sub("(?m)^keys = .*", "", path.read_text()))
    issuer, ledger = scene.issuer.identity, scene.folder / "ledger.db"
    async with Gate(path, ledger, verifier=Verifier(did_documents={issuer.did: issuer.document})) as gate:
        assert await gate.run(REFUND, [await scene.approve()], lambda action: asyncio.sleep(0, action)) == REFUND
        with pytest.raises(Blocked, match="UNTRUSTED_KEY"):
            await gate.run(REFUND, [await scene.approve(by=scene.issuer.spare)], None)
    async with Gate(path, ledger, verifier=Verifier(did_documents={})) as gate:
        with pytest.raises(Blocked, match="KEY_UNRESOLVABLE"):
            await gate.run(REFUND, [await scene.approve()], None)


async def test_a_list_that_cannot_be_trusted_blocks_and_consumes_nothing(scene, tmp_path):
    await scene.start()
    issuer, entry = scene.issuer, await scene.approve()
    issuer.sequence = 5
    assert await scene.attempt(await scene.approve()) == "ALLOWED"
    for served in (
        await sign_revocations(issuer.identity, 5, lifetime=-1),
        await sign_revocations(issuer.identity, 4),
        (await sign_revocations(issuer.identity, 6, seal_ids=["gone"])).replace(b'"gone"', b""),
        await sign_revocations(Identity.create(tmp_path / "forger", issuer.identity.did), 6),
        await sign_revocations(Identity.create(tmp_path / "other", "did:web:other.example"), 6),
        *(b"<html>", b"[]", 500, 404, 302),
    ):
        issuer.served = served
        assert await scene.attempt(entry) == "REVOCATIONS_UNAVAILABLE"
    issuer.served = None
    assert await scene.attempt(entry) == "ALLOWED" and len(scene.agent.ran) == 2


@pytest.mark.parametrize("fault", ["unreachable", "older than the gate allows"])
async def test_a_feed_that_is_down_or_old_blocks(scene, fault):
    down = {"feed": f"http://127.0.0.1:{free_port()}/list"}
    await scene.start(**down if fault == "unreachable" else {"top": "revocations_max_age = 0.000001"})
    assert await scene.attempt(await scene.approve(), dialect="1.0-rest") == "REVOCATIONS_UNAVAILABLE"
    assert scene.response.status == 503 and not scene.agent.seen


async def test_a_revoked_key_stays_revoked(gated):
    issuer, entry = gated.issuer, await gated.approve(by=gated.issuer.spare)
    issuer.revoke(keys=[key_of(issuer.spare)])
    assert await gated.attempt(entry) == "REVOKED"
    issuer.revoke()
    assert await gated.attempt(entry) == "REVOKED"
    issuer.served = await sign_revocations(issuer.spare, 99)
    assert await gated.attempt(entry) == "REVOCATIONS_UNAVAILABLE"
    issuer.served = None
    assert await gated.attempt(await gated.approve()) == "ALLOWED"


async def test_a_list_may_keep_or_drop_expired_seals(gated):
    expired = await gated.approve(lifetime=-86400)
    for seal_ids in ([json.loads(expired["seal"])["seal_id"], *map(str, range(20_000))], []):
        gated.issuer.revoke(seal_ids=seal_ids)
        assert await gated.attempt(expired) == "EXPIRED"
        assert await gated.attempt(await gated.approve()) == "ALLOWED"


async def test_an_attempt_that_gave_up_on_the_ledger_consumes_nothing(scene):
    async def perform(action):
        return action

    ledger, entry = scene.folder / "ledger.db", await scene.approve()
    await scene.start(limits=Limits(signing_seconds=0.3))
    assert await scene.attempt(await scene.approve()) == "ALLOWED"
    with closing(sqlite3.connect(ledger, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert await scene.attempt(entry) == "LEDGER_UNAVAILABLE"
    async with Gate(scene.settings(), ledger) as gate:
        await scene.gate.ledger.head()
        assert await gate.run(REFUND, [entry], perform) == REFUND


async def test_the_library_runs_a_copy_of_what_was_approved(scene):
    action = {"type": "refund", "payload": {"cents": 5, "rate": 0.5}}
    entries = [await scene.approve(action, tenant="north") for _ in range(2)]

    async def perform(approved):
        action["payload"]["cents"] = 500
        return repr(approved["payload"])

    async def fail(_):
        raise KeyError

    async with Gate(scene.settings(), ledger := scene.folder / "ledger.db") as gate:
        for given, code in (
            (action, "TENANT_MISMATCH"),
            (action | {"payload": {"cents": 5.5, "rate": 0.5}}, "ACTION_MISMATCH"),
            (action | {"payload": 2**53 + 1}, "MALFORMED_ACTION"),
            (action | {"payload": {1, 2}}, "MALFORMED_ACTION"),
            (action | {"more": 1}, "MALFORMED_ACTION"),
            (action | {"type": "Refund"}, "UNREGISTERED_ACTION"),
        ):
            with pytest.raises(Blocked, match=code):
                await gate.run(given, entries[:1], perform)
        with pytest.raises(KeyError):
            await gate.run(action, entries[1:], fail, tenant="north")
        action["payload"]["cents"] = 5.0
        assert await gate.run(action, entries[:1], perform, tenant="north") == "{'cents': 5, 'rate': 0.5}"
    assert states(ledger) == ["unknown", "answered"]


async def test_a_hundred_uses_across_two_gates_run_once(scene, ledger_location):
    settings, entry = scene.settings(), await scene.approve()
    gates = await asyncio.gather(*[gate_process(scene, ledger_location, settings) for _ in range(2)])
    outcomes = await asyncio.gather(*[scene.attempt(entry, url=gates[n % 2].url) for n in range(100)])
    assert Counter(outcomes) == {"ALLOWED": 1, "ALREADY_USED": 99} and len(scene.agent.ran) == 1
    assert all(gate.events("no_alert_channel") for gate in gates)
    alerts = run("seal", "alerts", "--gate", settings, "--json").lines
    assert [each["count"] for each in alerts if each["kind"] == "approval_refused"] == [1, 98]


async def test_a_gate_killed_after_consuming_leaves_an_unknown_run(scene):
    ledger, entry = scene.folder / "ledger.db", await scene.approve()
    doomed = await gate_process(scene, ledger, scene.settings(more=scene.paging()))
    await scene.start(more=scene.paging())
    scene.agent.override = lambda _: asyncio.Event().wait()
    attempt = asyncio.create_task(scene.attempt(entry, url=doomed.url))
    await eventually(lambda: scene.agent.seen)
    await asyncio.sleep(2.5)  # longer than a run lasts without a sign of life
    assert states(ledger) == ["consumed"]
    doomed.process.kill()
    await asyncio.gather(attempt, return_exceptions=True)
    alert = await scene.pager.told("outcome_unknown")
    (listed,) = run("seal", "runs", "--ledger", ledger, "--json", "--state", "unknown").lines
    assert alert["subject"] == listed["run_id"]
    assert await scene.attempt(entry) == "ALREADY_USED" and not scene.agent.ran


@pytest.mark.parametrize("revokes_itself", [False, True])
async def test_revoking_a_stolen_key_undoes_its_sequence(gated, revokes_itself):
    issuer, stolen = gated.issuer, key_of(gated.issuer.spare)
    entry = await gated.approve()
    issuer.served = await sign_revocations(issuer.spare, 2**53 - 1, keys=[stolen] * revokes_itself)
    await gated.attempt(await gated.approve())
    issuer.served = None
    assert await gated.attempt(entry) == "REVOCATIONS_UNAVAILABLE"
    issuer.revoke(keys=[stolen])
    recovering = await sign_revocations(issuer.identity, issuer.sequence, keys=[stolen])
    assert await gated.attempt(entry) == "ALLOWED"
    issuer.revoke(keys=[stolen], approvers=["p1"])
    assert await gated.attempt(await gated.approve()) == "REVOKED"
    for served in (recovering, await sign_revocations(issuer.spare, 9, keys=[key_of(issuer.identity)])):
        issuer.served = served
        assert await gated.attempt(await gated.approve()) == "REVOCATIONS_UNAVAILABLE"
    issuer.served = None
    assert await gated.attempt(await gated.approve(approver="p2")) == "ALLOWED"


async def test_inside_an_agent_the_gate_must_know_the_agents_keys(scene):
    path, spare = scene.settings(), b64url(key_of(scene.issuer.spare))
    path.write_text(path.read_text().replace(spare, b64url(key_of(scene.identity))))
    own = await scene.approve(by=scene.identity, changed={"issuer": scene.issuer.identity.did})
    async with Gate(path, scene.folder / "ledger.db") as gate:
        with Interceptor(scene.identity).task("t"), pytest.raises(ConfigError, match="agent="):
            await gate.run(REFUND, [own], lambda action: asyncio.sleep(0))


def test_receipts_alone_load_nothing_of_seals():
    modules = "interceptor", "adapters.aiohttp", "proxy.server", "cli.proxy", "cli.verify", "cli.ledger", "cli.demo"
    code = f"import sys, {', '.join(f'a2a_receipts.{name}' for name in modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "a2a_receipts.proxy.server" in loaded and "a2a_receipts.seal" not in loaded
