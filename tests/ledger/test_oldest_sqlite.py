import sqlite3

import pytest

from a2a_receipts.base.errors import ConfigError
from a2a_receipts.ledger.sql import SqlLedger
from a2a_receipts.seal.alerts.alert_store import AlertStore
from a2a_receipts.seal.desk.store import Store


@pytest.mark.parametrize("store", [SqlLedger, AlertStore, Store])
def test_an_old_sqlite_is_named_before_any_file_is_made(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(ConfigError, match=r"SQLite 3\.31\.1.*3\.32 or later"):
        store(tmp_path / "store.db")
    assert list(tmp_path.iterdir()) == []
