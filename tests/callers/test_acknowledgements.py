import asyncio
import json

import pytest
from support import DID
from support.callers import DIALECTS
from support.command_line import run
from support.shells import evidence

from a2a_receipts import Identity, Limits, ReceiptRefused, ReceiptsError
from a2a_receipts.adapters.httpx import ReceiptsTransport
from a2a_receipts.format.claims import claim
from a2a_receipts.ledger.reader import LedgerReader
from a2a_receipts.signing.identity import sign_receipt

ROUTE = "/rpc/receipts:acknowledge"


@pytest.fixture
def ledger(tmp_path):
    return str(tmp_path / "ledger.db")


def kept(ledger):
    with LedgerReader(ledger) as reader:
        receipts = [json.loads(row.receipt) for row in reader.received() if row.receipt]
    return [each for each in receipts if each["claims"][0]["type"] == "a2a.acknowledges"]


def acknowledgement(by, receipt, *more, **changes):
    receipt = receipt | changes
    claims = [claim("a2a.acknowledges", receipt["issuer"], receipt["content_id"]), *more]
    return sign_receipt(by, receipt["subject_card"], receipt["task_id"], claims)


async def answered(scene):
    caller = scene.connect()
    await caller.send("hi")
    return caller.verdicts[0].receipt


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("operation", ["send", "stream"])
async def test_the_ledger_has_it_when_the_caller_gets_the_answer(scene, shell, library, dialect, operation, ledger):
    await scene.start(shell, ledger=ledger)
    caller = scene.connect(library, dialect, acknowledge=True)
    await caller.send("hi", operation)
    (found,), (verdict,) = kept(ledger), caller.verdicts
    assert found["claims"] == [claim("a2a.acknowledges", DID, verdict.receipt["content_id"])]
    assert (found["issuer"], found["task_id"]) == (scene.alice.did, verdict.receipt["task_id"])
    assert len(scene.agent.seen) == 1


async def test_a_polled_task_is_acknowledged_and_shown_with_its_signature(scene, ledger_location, alice):
    await scene.start(ledger=ledger_location, paths=["/rpc"], limits=Limits(unpinned_receipts=1))
    caller = scene.connect(acknowledge=True)
    task = await caller.poll(await caller.begin("hi", wait=False), "completed")
    for _ in range(3):  # refused receipts push out whatever is not kept for good
        await scene.post(
            {"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"metadata": {"signed-receipts/v1": 1}}}
        )
    await caller.call("get", id=task["id"])
    show = "ledger", "show", task["id"], "--ledger", ledger_location
    _, signature, acknowledged = (await asyncio.to_thread(run, *show, "--json")).lines
    assert (signature["role"], [signature["content_id"]]) == ("signature", evidence(task, "a2a.caller"))
    assert (acknowledged["role"], [acknowledged["receipt"]]) == ("acknowledgement", kept(ledger_location))
    lines = (await asyncio.to_thread(run, *show)).out.splitlines()
    assert [line.partition(":")[0] for line in lines if "accepted" in line and alice.did in line] == [
        "signature",
        "acknowledgement",
    ]


async def test_one_is_kept_for_each_receipt_and_caller(scene, ledger_location, alice):
    await scene.start(ledger=ledger_location)
    receipt = await answered(scene)
    many = [await acknowledgement(alice, receipt, {"type": "n", "detail": str(n)}) for n in range(8)]
    assert await asyncio.gather(*(scene.post(each, ROUTE) for each in many)) == ["SERVED"] * 8
    assert len(kept(ledger_location)) == 1


async def test_nothing_else_is_kept(scene, shell, ledger, alice, bob):
    await scene.start(shell, ledger=ledger)
    receipt = await answered(scene)
    assert await scene.post(await acknowledgement(bob, receipt), ROUTE) == "ANSWER_MISMATCH"
    about_a_known_receipt = scene.reply
    for change in ({"content_id": "0" * 64}, {"content_id": "x"}, {"task_id": "other"}, {"issuer": bob.did}):
        await scene.post(await acknowledgement(alice, receipt, **change), ROUTE)
        assert scene.reply == about_a_known_receipt
    assert await scene.post(receipt, ROUTE) == "WRONG_KIND"
    assert await scene.post(await acknowledgement(alice, receipt) | {"task_id": "x"}, ROUTE) == "CONTENT_ID_MISMATCH"
    assert [await scene.post(each, ROUTE) for each in ([], {}, "text")] == ["MALFORMED"] * 3
    assert await scene.post(None, ROUTE, data=b"{") == "INVALID_REQUEST"
    await scene.post(await acknowledgement(alice, receipt, {"type": "n", "detail": "x" * 2**15}), ROUTE)
    assert scene.response.status == 413 and kept(ledger) == [] and len(scene.agent.seen) == 1


async def test_a_strangers_large_one_comes_out_of_the_quota(scene, ledger, alice):
    await scene.start(ledger=ledger, limits=Limits(stranger_bytes_per_day=20_000))
    padding, first, second = {"type": "n", "detail": "x" * 12_000}, await answered(scene), await answered(scene)
    assert await scene.post(await acknowledgement(alice, first, padding), ROUTE) == "SERVED"
    assert await scene.post(await acknowledgement(alice, second, padding), ROUTE) == "UNAVAILABLE"
    assert await scene.post(await acknowledgement(alice, second), ROUTE) == "SERVED"
    assert len(kept(ledger)) == 2


async def test_an_answer_that_is_not_accepted_is_not_acknowledged(scene, library, ledger):
    def objecting(verdict):
        raise ReceiptRefused(verdict)

    await scene.start(ledger=ledger)
    with pytest.raises(ReceiptRefused):
        await scene.connect(library, acknowledge=True, on_verdict=objecting).send("hi")
    del scene.documents[DID]
    caller = scene.connect(library, acknowledge=True, enforce=False)
    await caller.send("hi")
    assert not caller.verdicts[0] and kept(ledger) == []


async def test_an_agent_without_a_ledger_says_so_and_the_answer_stands(scene, library, caplog):
    await scene.start()
    caller = scene.connect(library, acknowledge=True)
    await caller.send("hi")
    assert caller.verdicts[0] and "not_acknowledged" in caplog.text and "has no ledger" in caplog.text


def test_acknowledging_needs_an_identity():
    for options in ({"acknowledge": True}, {"identity": "identity"}):
        with pytest.raises(ReceiptsError, match="identity"):
            ReceiptsTransport(**options)


async def test_a_post_quantum_caller_fits_and_the_log_still_passes_its_audit(scene, shell, ledger, tmp_path):
    carol = Identity.create(tmp_path / "carol", "did:web:carol.example", alg="ML-DSA-65")
    scene.documents[carol.did] = carol.document
    await scene.start(shell, ledger=ledger)
    caller = scene.connect(identity=carol, acknowledge=True)
    task_id = await caller.begin("hi")
    assert scene.callers == [each["issuer"] for each in kept(ledger)] == [carol.did]
    folder = tmp_path / "identity"
    audit = await asyncio.to_thread(run, "ledger", "audit", "--ledger", ledger, "--did-documents", folder)
    bundle = await asyncio.to_thread(run, "ledger", "bundle", task_id, "--ledger", ledger, "--identity", folder)
    checked = await asyncio.to_thread(run, "verify", "-", "--did-documents", folder, stdin=bundle.out)
    assert (audit.code, bundle.code, checked.code) == (0, 0, 0), (audit, bundle.err, checked)
