import time
from contextlib import closing
from dataclasses import replace

import aiohttp
import pytest
from aiohttp import web
from support import serve
from support.calls import reply, send, task
from support.processes import proxy_process
from support.stores import key, rows

from a2a_receipts import Identity, Limits, Policy, Verifier
from a2a_receipts.format.canonical import canonical
from a2a_receipts.format.receipt import SLOT
from a2a_receipts.ledger.protocol import Citation
from a2a_receipts.ledger.sql import SqlLedger

DAY = 24 * 3600


@pytest.fixture
def stranger(tmp_path):
    return Identity.create(tmp_path / "stranger", "did:key")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """It stands still, so that no test crosses midnight by chance."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


async def issued(stranger, name, bulk):
    return await stranger.issue(
        name, [{"type": "x", "detail": f"{n} {'y' * 1900}"} for n in range(bulk)], subject_card="x"
    )


async def shown(stranger, name, bulk=5, **options):
    return await Verifier(**options).verify(await issued(stranger, name, bulk))


def size_of(verdict):
    return sum(len(canonical(each)) for each in (verdict.receipt, verdict.did_document, verdict.to_json()))


async def show(location, quota, *verdicts, cited):
    """Each call is another replica, or the same one after a restart."""
    with closing(SqlLedger(location, Limits(stranger_bytes_per_day=quota))) as ledger:
        for verdict in verdicts:
            if cited:
                await ledger.note(key("t"), [Citation(verdict)])
            else:
                ledger.receive(verdict, named=False)


def kept(location, verdicts):
    stored = {receipt for (receipt,) in rows(location, "a2a_received", "receipt")}
    return [canonical(each.receipt) in stored for each in verdicts]


@pytest.mark.parametrize("short", [0, 1])
@pytest.mark.parametrize("cited", [False, True])
async def test_replicas_share_the_quota_to_the_byte_and_repeats_are_free(ledger_location, stranger, cited, short):
    first, second = verdicts = [await shown(stranger, name) for name in "ab"]
    quota = sum(map(size_of, verdicts)) * (1 if cited else 2) - short
    for some in ([first, first], [first], [second]):
        await show(ledger_location, quota, *some, cited=cited)
    assert kept(ledger_location, verdicts) == [True, not short]


async def test_receipts_that_nobody_cites_leave_room_for_cited_ones(ledger_location, stranger, caplog):
    verdicts = [await shown(stranger, name) for name in "abcdef"]
    quota = 4 * size_of(verdicts[0])
    await show(ledger_location, quota, *verdicts, cited=False)
    assert kept(ledger_location, verdicts) == [True] * 2 + [False] * 4
    assert len(rows(ledger_location, "a2a_received")) == 6 and "stranger_quota_spent" not in caplog.text
    await show(ledger_location, quota, *verdicts, cited=True)
    assert kept(ledger_location, verdicts) == [True] * 4 + [False] * 2
    assert len(rows(ledger_location, "a2a_received WHERE pinned = 1")) == 4
    assert caplog.text.count("stranger_quota_spent") == 1


async def test_small_receipts_and_named_issuers_need_no_quota(ledger_location, stranger):
    small, padded = [await shown(stranger, name, bulk=0) for name in "ab"]
    padded = replace(padded, did_document=padded.did_document | {"padding": "x" * 5000})
    named = await shown(stranger, "c", policy=Policy(trusted_issuers=[stranger.did]))
    await show(ledger_location, 1, small, padded, named, cited=True)
    assert kept(ledger_location, [small, padded, named]) == [True] * 3
    assert rows(ledger_location, "a2a_received WHERE document IS NULL", "receipt") == [(canonical(padded.receipt),)]


async def test_a_long_did_is_no_way_round_the_quota(ledger_location, stranger):
    verdict, did = await shown(stranger, "a", bulk=0), "did:web:" + "x" * 8000
    receipt = verdict.receipt | {"signature": verdict.receipt["signature"] | {"kid": f"{did}#key"}}
    await show(ledger_location, 1, replace(verdict, receipt=receipt, issuer=did), cited=False)
    ((issuer, stored),) = rows(ledger_location, "a2a_received", "issuer, verdict")
    assert issuer is None and len(stored) < 1024


@pytest.mark.parametrize(("step", "renewed"), [(DAY, True), (-DAY, False), (-400 * DAY, True)])
async def test_a_new_day_renews_it_and_a_wrong_clock_does_not_block_it(ledger_location, stranger, clock, step, renewed):
    verdicts = [await shown(stranger, name) for name in "ab"]
    await show(ledger_location, size_of(verdicts[0]), *verdicts, cited=True)
    clock[0] += step
    await show(ledger_location, size_of(verdicts[0]), verdicts[1], cited=True)
    assert kept(ledger_location, verdicts) == [True, renewed]


async def test_a_flood_through_the_proxy_is_served_and_signed_but_not_stored(tmp_path, identity, stranger):
    async def handle(request):
        return web.json_response(
            reply(task=task(task_id=(await request.json())["params"]["message"]["parts"][0]["text"]))
        )

    app = web.Application()
    app.router.add_post("/", handle)
    (settings := tmp_path / "proxy.toml").write_text("[limits]\nstranger_bytes_per_day = 500_000")
    async with serve(app) as agent, aiohttp.ClientSession() as session:
        with proxy_process(agent, tmp_path / "identity", "--config", settings) as proxy:
            for name in map(str, range(30)):
                call, receipt = send(name), await issued(stranger, name, bulk=100)
                call["params"]["message"]["metadata"] = {SLOT: receipt}
                answer = await (await session.post(proxy.url, json=call)).json()
                claims = answer["result"]["task"]["metadata"][SLOT]["claims"]
                assert receipt["content_id"] in [each.get("evidence_sha256") for each in claims]
            assert proxy.events("stranger_quota_spent")
    ((stored,),) = rows(str(tmp_path / "receipts.db"), "a2a_received", "sum(length(receipt))")
    assert 0 < stored <= 2 * 500_000  # the proxy's own clock may pass midnight
