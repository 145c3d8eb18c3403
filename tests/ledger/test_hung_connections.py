"""One connection to PostgreSQL hangs, while new ones work."""

import asyncio
import gc
import os
import signal
import threading
from contextlib import closing, contextmanager, suppress

import pytest
from support.relay import Relay
from support.sealing import eventually
from support.stores import OUTCOME, entry, key, receipt_for, rows

from a2a_receipts import Limits
from a2a_receipts.base.errors import LedgerUnavailable
from a2a_receipts.ledger import database
from a2a_receipts.ledger.reader import LedgerReader
from a2a_receipts.ledger.sql import SqlLedger


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(database, "_WAIT_SECONDS", 1)
    monkeypatch.setattr(database, "_SILENCE_SECONDS", 1.5)


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def relay(postgres):
    with Relay(postgres.port) as relay:
        yield relay


@pytest.fixture
def ledger(url, relay):
    with closing(SqlLedger(relay.url_for(url), Limits(ledger_stall_seconds=0.5))) as ledger:
        yield ledger


async def keep(ledger, identity, name):
    return await ledger.keep(entry(key(name), OUTCOME, await receipt_for(identity, name)))


async def until_kept(ledger, identity, name):
    async with asyncio.timeout(30):
        while True:
            with suppress(LedgerUnavailable):
                return await keep(ledger, identity, name)
            await asyncio.sleep(0.05)


def backends(url):
    others = "datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
    return [pid for (pid,) in rows(url, f"pg_stat_activity WHERE {others}", "pid")]


def backend_of(connection):
    return connection.execute("SELECT pg_backend_pid()")[0][0]


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize(
    ("sent", "delivered"),
    [(b"", False), (b"SET lock", True), (b"BEGIN", True), (b"INSERT", True), (b"COMMIT\0", False), (b"COMMIT\0", True)],
)
async def test_a_swallowed_connection_is_replaced_at_any_stage(url, relay, ledger, identity, sent, delivered):
    # With this, only ending the old session frees the writers' lock.
    if sent not in (b"", b"SET lock"):
        await until_kept(ledger, identity, "first")
        await ledger.run(lambda each: each.execute("SET idle_in_transaction_session_timeout = 0"))
    relay.swallow_at(sent, delivered=delivered)
    receipt = await until_kept(ledger, identity, "t")
    assert relay.swallowed == 1 and rows(url, "a2a_issued", "receipt").count((receipt,)) == 1
    assert await ledger.is_up()


async def test_a_frozen_backend_is_left_behind(url, ledger, identity):
    await until_kept(ledger, identity, "before")
    with frozen(pid := await ledger.run(backend_of)):
        await until_kept(ledger, identity, "during")
    await eventually(lambda: pid not in backends(url))
    await until_kept(ledger, identity, "after")
    assert sorted(rows(url, "a2a_issued", "position")) == [(0,), (1,), (2,)]


async def test_nothing_piles_up_behind_a_frozen_backend_that_holds_the_lock(url, relay, ledger, identity):
    def freeze(connection):
        if not pids:
            pids.append(backend_of(connection))
            os.kill(pids[0], signal.SIGSTOP)

    pids = []
    await until_kept(ledger, identity, "before")
    threads = set(threading.enumerate())
    try:
        with pytest.raises(LedgerUnavailable):
            await ledger.run(freeze)
        for _ in range(12):
            with pytest.raises(LedgerUnavailable):
                await keep(ledger, identity, "during")
            await asyncio.sleep(0.2)
        assert "a2a-receipts-ledger" not in [each.name for each in set(threading.enumerate()) - threads]
        await eventually(lambda: relay.open_clients <= 1 and len(backends(url)) <= 2)
    finally:
        os.kill(pids[0], signal.SIGCONT)
    await until_kept(ledger, identity, "after")


async def test_connections_that_hang_as_they_open_are_closed_without_the_collector(relay, ledger, identity):
    for sent in (b"", b"", b"SET lock"):
        relay.swallow_at(sent)
    gc.disable()
    try:
        await until_kept(ledger, identity, "t")
        await eventually(lambda: relay.open_clients == 1)
    finally:
        gc.enable()
    assert relay.swallowed == 3


def test_a_reader_waits_for_a_slow_search(url, ledger):
    with LedgerReader(url) as reader:
        assert reader.database.execute("SELECT 1 FROM pg_sleep(1.8)") == [(1,)]
