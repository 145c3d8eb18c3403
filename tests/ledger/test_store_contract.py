"""What every ledger promises, on each store."""

import asyncio
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
from support import DID
from support.stores import OUTCOME, entry, key, receipt_for, rows

from a2a_receipts import Identity, Limits, Verifier
from a2a_receipts.base.errors import ConfigError, LedgerUnavailable
from a2a_receipts.format.canonical import canonical
from a2a_receipts.format.claims import REQUEST, claim
from a2a_receipts.ledger.batch import Batch
from a2a_receipts.ledger.database import connect
from a2a_receipts.ledger.memory import MemoryLedger
from a2a_receipts.ledger.protocol import Citation, TaskKey
from a2a_receipts.ledger.sql import SqlLedger

FIRST, SECOND = (claim(REQUEST, "message", digit * 64) for digit in "12")
OTHER = "bb" * 32


@pytest.fixture
def durable(ledger_location):
    """Opens one more replica's ledger."""
    opened = []

    def durable(**limits):
        opened.append(SqlLedger(ledger_location, Limits(**limits)))
        return opened[-1]

    yield durable
    for ledger in opened:
        ledger.close()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def any_ledger(request, tmp_path):
    opened = []

    def any_ledger(**limits):
        if request.param == "memory":
            return MemoryLedger(Limits(**limits))
        where = tmp_path / "l.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
        opened.append(SqlLedger(where, Limits(**limits)))
        return opened[-1]

    yield any_ledger
    for ledger in opened:
        ledger.close()


async def test_a_receipt_made_without_asking_is_kept_only_for_an_unknown_task(any_ledger, identity):
    ledger, receipt = any_ledger(), await receipt_for(identity, "t")
    await ledger.note(key("noted"), [FIRST])
    assert await ledger.keep(entry(key("noted"), OUTCOME, receipt, if_unknown=True)) is None
    assert await ledger.recall(key("noted"), OUTCOME) == (None, None, [FIRST])
    racing = (ledger.keep(entry(key("t"), outcome, receipt, if_unknown=True)) for outcome in (OUTCOME, OTHER))
    assert await asyncio.gather(*racing) == [receipt, None]
    assert (await ledger.recall(key("t"), OTHER)).receipt is None


async def test_a_note_is_stored_though_the_host_then_blocks_its_loop(durable):
    ledger = durable()
    noting = asyncio.create_task(ledger.note(key("t"), [FIRST]))
    await asyncio.sleep(0)
    time.sleep(0.5)
    noting.cancel()  # as a timeout would that fell due meanwhile
    assert (await ledger.recall(key("t"), OUTCOME)).claims == [FIRST]


async def test_claims_gather_until_the_first_receipt_which_then_stands(any_ledger, identity):
    ledger, task = any_ledger(), key("t")
    one, rival, later = [await receipt_for(identity, name) for name in ("one", "rival", "later")]
    assert await ledger.recall(task, OUTCOME) == (None, None, [])
    await ledger.note(task, [FIRST])
    await ledger.note(task, [SECOND, FIRST])
    assert await ledger.recall(task, OUTCOME) == (None, None, [FIRST, SECOND])
    assert await asyncio.gather(ledger.keep(entry(task, OUTCOME, one)), ledger.keep(entry(task, OUTCOME, rival))) == [
        one,
        one,
    ]
    await ledger.note(task, [FIRST])
    assert await ledger.recall(task, OTHER) == (None, one, [])
    assert await ledger.keep(entry(task, OTHER, later)) == later
    assert await ledger.recall(task, OUTCOME) == (one, later, [])


async def test_tasks_stay_apart_whatever_their_names(any_ledger, identity):
    names = ["a", "A", "a ", "a\0", "a\0b", "\ud800", "\udc00", "\\ud800", "?", "%s", "'; --", "x" * 100_000, ""]
    tasks = [key(name) for name in names] + [TaskKey(DID, name, "a") for name in names[:-1]]
    tasks.append(TaskKey("did:web:other.example", "", "a"))
    ledger = any_ledger()
    for number, task in enumerate(tasks):
        await ledger.note(task, [noted := claim(REQUEST, task.task_id[:9], f"{number:064x}")])
        assert await ledger.recall(task, OUTCOME) == (None, None, [noted])
        receipt = await receipt_for(identity, f"{number}{task.task_id[:9]}")
        assert (
            await ledger.keep(entry(task, OUTCOME, receipt)) == receipt == (await ledger.recall(task, OUTCOME)).receipt
        )


async def test_unfinished_tasks_expire_and_their_claims_are_capped(any_ledger):
    expiring, capped = any_ledger(unfinished_task_seconds=0), any_ledger(claims_per_type=2)
    await expiring.note(key("t"), [FIRST])
    assert (await expiring.recall(key("t"), OUTCOME)).claims == []
    await capped.note(key("u"), [FIRST, claim(REQUEST, "message", OTHER), SECOND])
    assert (await capped.recall(key("u"), OUTCOME)).claims == [FIRST, SECOND]


async def test_expired_and_finished_tasks_leave_no_row(durable, ledger_location, identity, monkeypatch):
    ledger = durable()
    await asyncio.gather(*(ledger.note(key(f"old {n}"), [FIRST]) for n in range(8)))
    later = time.time() + Limits().unfinished_task_seconds + 1
    monkeypatch.setattr(time, "time", lambda: later)
    await ledger.note(key("new"), [FIRST])
    assert len(rows(ledger_location, "a2a_unfinished")) == 1
    await ledger.keep(entry(key("new"), OUTCOME, await receipt_for(identity, "new")))
    assert rows(ledger_location, "a2a_unfinished") == []


def test_replicas_make_one_schema_and_refuse_a_newer_one(durable, ledger_location):
    together = threading.Barrier(6)
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: (together.wait(), durable().log_id)[1], range(6)))) == 1
    with closing(connect(ledger_location)) as database:
        database.execute("UPDATE a2a_meta SET value = '3' WHERE name = 'version'")
    with pytest.raises(ConfigError, match=r"version 3.*newer release"):
        durable()


async def test_racing_replicas_keep_one_receipt_for_each_outcome_and_a_restart_finds_it(
    durable, ledger_location, identity
):
    async def race(name):
        offers = [await receipt_for(identity, f"{name} {n}") for n in range(3)]
        (kept,) = set(await asyncio.gather(*map(lambda r, o: r.keep(entry(key(name), OUTCOME, o)), replicas, offers)))
        return kept

    replicas = [durable() for _ in range(3)]
    kept = await asyncio.gather(*(race(str(n)) for n in range(60)))
    stored = rows(ledger_location, "a2a_issued", "position, receipt")
    assert sorted(position for position, _ in stored) == list(range(60)) and {r for _, r in stored} == set(kept)
    assert (await durable().recall(key("7"), OUTCOME)).receipt == kept[7]


async def test_commits_are_grouped_off_the_loop_and_come_before_the_answer(
    durable, ledger_location, identity, monkeypatch
):
    def watched(batch):
        threads.append(threading.current_thread())
        assert release.wait(10)
        return run(batch)

    threads, release, run, ledger = [], threading.Event(), Batch.run, durable()
    monkeypatch.setattr(Batch, "run", watched)
    receipts = [await receipt_for(identity, str(n)) for n in range(200)]
    keeping = [asyncio.create_task(ledger.keep(entry(key(str(n)), OUTCOME, each))) for n, each in enumerate(receipts)]
    await asyncio.sleep(0.02)
    assert not any(each.done() for each in keeping)
    release.set()
    await keeping[-1]
    assert len(rows(ledger_location, "a2a_issued")) == 200
    assert len(threads) <= 2 and threading.current_thread() not in threads


async def test_commits_wait_for_the_disk_even_if_the_server_is_set_otherwise(durable, ledger_location):
    if on_postgres := "://" in ledger_location:
        with closing(connect(ledger_location)) as database:
            database.execute(f"ALTER DATABASE {ledger_location.rpartition('/')[2]} SET synchronous_commit = off")
    asking, durably = ("SHOW synchronous_commit", "on") if on_postgres else ("PRAGMA synchronous", 2)
    assert await durable().run(lambda database: database.execute(asking)) == [(durably,)]


async def test_tokens_are_consumed_once_and_all_or_none(durable):
    replicas = [durable() for _ in range(3)]
    for token in (bytes([n]) for n in range(10)):
        assert sorted(await asyncio.gather(*(each.consume([token]) for each in replicas * 2))) == [[], *[[token]] * 5]
    assert await replicas[0].consume([b"new", b"\0"]) == [b"\0"]
    assert await replicas[1].consume([b"new", b"new"]) == []


async def test_a_use_that_gave_up_behind_a_lock_consumes_nothing(durable, ledger_location):
    ledger = durable(ledger_stall_seconds=0.3)
    with closing(connect(ledger_location)) as other, other.writing(), pytest.raises(LedgerUnavailable):
        await ledger.consume([b"token"])
    ledger.close()
    assert await durable().consume([b"token"]) == []


async def test_strangers_stay_within_the_bound_while_trusted_and_cited_receipts_are_kept(
    durable, ledger_location, identity, tmp_path
):
    async def shown(name, bulk=0):
        claims = [{"type": "x", "detail": f"{n} {'y' * 1900}"} for n in range(bulk)]
        return await verifier.verify(await stranger.issue(name, claims, subject_card="x"))

    stranger, verifier = Identity.create(tmp_path / "stranger", "did:key"), Verifier()
    ledger = durable(unpinned_receipts=20)
    trusted, early, evicted, large = [await shown(*each) for each in (["trusted"], ["early"], ["late"], ["large", 30])]
    for verdict in (trusted, trusted, early, evicted):
        ledger.receive(verdict, named=verdict is trusted)
    await ledger.note(key("t"), [dict(Citation(early))])
    for number in range(60):
        verdict = await shown(str(number), bulk=30 * (number % 2))
        ledger.receive(verdict, named=False)
        ledger.receive(verdict.refused("UNTRUSTED_ISSUER", "no"), named=True)
        ledger.receive(await verifier.verify(verdict.receipt | {"task_id": "forged"}), named=True)
    ledger.receive(large, named=False)
    for name in "uv":
        await ledger.keep(
            entry(key(name), OUTCOME, await receipt_for(identity, name), [Citation(evicted), Citation(large)])
        )
    stored = rows(ledger_location, "a2a_received", "pinned, receipt, document, verdict")
    assert sorted(row[1:3] for row in stored if row[0]) == sorted(
        (canonical(each.receipt), canonical(each.did_document)) for each in (trusted, early, evicted, large)
    )
    sizes = [sum(len(each or b"") for each in row[1:]) for row in stored if not row[0]]
    assert 10 < len(sizes) <= 20 and max(sizes) <= Limits().unpinned_receipt_bytes


async def test_a_document_without_a_canonical_form_fails_no_commit(durable, ledger_location, identity, verifier):
    ledger, verdict = durable(), await verifier.verify(await identity.issue("\0\ud800", []))
    ledger.receive(replace(verdict, did_document={"n": 10**400}), named=True)
    await ledger.note(key("t"), [FIRST])
    assert rows(ledger_location, "a2a_received", "receipt, document") == [(canonical(verdict.receipt), None)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_forked_after_use_share_the_log(durable, ledger_location, identity):
    async def keep(name):
        for number in range(10):
            await ledger.keep(entry(key(f"{name}{number}"), OUTCOME, await receipt_for(identity, f"{name}{number}")))

    ledger, forking = durable(), multiprocessing.get_context("fork")
    asyncio.run(keep("before"))
    workers = [forking.Process(target=lambda name=name: asyncio.run(keep(name))) for name in "ab"]
    for worker in workers:
        worker.start()
    asyncio.run(keep("after"))
    ledger.close()
    assert [(worker.join(30), worker.exitcode)[1] for worker in workers] == [0, 0]
    assert sorted(rows(ledger_location, "a2a_issued", "position")) == [(n,) for n in range(40)]
