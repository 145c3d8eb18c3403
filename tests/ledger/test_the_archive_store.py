import random
import time
from contextlib import closing
from pathlib import Path

import pytest
from support.stores import key, rows

from a2a_receipts.base.errors import ConfigError, LedgerUnavailable
from a2a_receipts.ledger import archive
from a2a_receipts.ledger.database import connect
from a2a_receipts.ledger.schema import open_database


@pytest.fixture
def database(ledger_location):
    with closing(open_database(ledger_location, create=True)[0]) as opened:
        yield opened


def put(database, task_id, content, context_id="", content_id="", seconds=60):
    with database.writing():
        archive.store(database, entry := archive.Entry(key(task_id), context_id, content_id, content), seconds)
    return entry


def contents(database, *task_id, **name):
    return [each.content for each in archive.read(database, *task_id, **name)]


def test_content_comes_back_by_task_and_by_receipt(database):
    put(database, "a", b"1")
    entry = put(database, "a", b"2", content_id="ab" * 32)
    put(database, "b", b"3")
    with database.writing():
        archive.store(database, entry, 60)
    assert contents(database, "a") == [b"1", b"2"] and contents(database, content_id="ab" * 32) == [b"2"]


def test_erasing_a_context_takes_all_of_its_tasks_and_no_other(database):
    for task_id, context_id in [("a", "c"), ("a", ""), ("b", "c"), ("other", "d")]:
        put(database, task_id, b"{}", context_id)
    assert archive.erase(database, context_id="c") == 3
    assert [len(contents(database, each)) for each in ("a", "b", "other")] == [0, 0, 1]


def test_expired_content_is_not_shown_and_is_deleted(database, ledger_location, monkeypatch):
    put(database, "a", b"old", seconds=10)
    put(database, "a", b"new", seconds=1000)
    later = time.time() + 11
    monkeypatch.setattr(time, "time", lambda: later)
    assert contents(database, "a") == [b"new"]
    assert archive.expire_some(database) == 1 and len(rows(ledger_location, "a2a_archive")) == 1


def test_erased_content_is_in_no_sqlite_file_while_others_have_it_open(tmp_path):
    """Rows of many sizes, erased in no order, make SQLite move their neighbours between pages."""
    path, chance = tmp_path / "receipts.db", random.Random(1)
    with closing(open_database(path, create=True)[0]) as agent, closing(connect(path)) as operator:
        agent.execute("PRAGMA synchronous=OFF")
        operator.execute("PRAGMA synchronous=OFF")
        for n in range(600):
            put(agent, str(n), b"<secret %d>" % n * chance.choice([1, 5, 30, 100, 900]))
        erased = chance.sample(range(600), 450)
        for n in erased:
            archive.erase(operator, task_id=str(n))
        stored = b"".join(map(Path.read_bytes, tmp_path.glob("receipts.db*")))
    assert {n for n in range(600) if b"<secret %d>" % n not in stored} == set(erased)


def test_erasing_fails_while_a_reader_keeps_a_copy_alive(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_WIPE_SECONDS", 0)
    path = tmp_path / "receipts.db"
    with closing(open_database(path, create=True)[0]) as operator, closing(connect(path)) as backup:
        put(operator, "a", b"a secret")
        backup.execute("BEGIN")
        backup.execute("SELECT count(*) FROM a2a_archive")
        with pytest.raises(LedgerUnavailable, match="erase again"):
            archive.erase(operator, task_id="a")
        backup.execute("COMMIT")
        archive.erase(operator, task_id="a")
        assert b"a secret" not in b"".join(map(Path.read_bytes, tmp_path.glob("receipts.db*")))


@pytest.mark.parametrize("days", [0, -1, True, "30", float("nan"), float("inf"), 10**9])
def test_a_retention_period_is_a_number_of_days(days):
    with pytest.raises(ConfigError, match="number of days"):
        archive.retention_seconds(days)
