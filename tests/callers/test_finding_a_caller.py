import asyncio

from support.command_line import run


async def test_a_signed_request_is_found_by_its_caller_and_archived_with_its_signature(scene, alice, bob, tmp_path):
    async def lines(*words):
        return (await asyncio.to_thread(run, "ledger", *words, "--json", "--ledger", ledger)).lines

    await scene.start(ledger=(ledger := tmp_path / "receipts.db"), archive_days=1)
    callers = [scene.connect(identity=each) for each in (alice, bob, None)]
    for each in callers:
        await each.send("hi")
    scene.interceptor.close()
    (found,) = await lines("list", "--caller", bob.did)
    assert found["content_id"] == callers[1].verdicts[0].receipt["content_id"]
    request = (await lines("show", found["task_id"]))[-1]["request"]
    assert request["body"]["params"]["metadata"]["signed-receipts/v1/caller"]["issuer"] == bob.did
