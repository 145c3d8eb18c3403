"""Copies a whole ledger into an empty one, in either store.

Every table and the log's id come from one snapshot, so earlier checkpoints stay good. The target gets everything or
nothing. A copy that fails can leave an empty ledger there, and can be run again.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from ..base.errors import ConfigError
from .database import Database, Location
from .schema import TABLES, VERSION, open_database

_META = "a2a_meta"
_PAGE = 200
_PAGES = dict.fromkeys(("a2a_archive", "a2a_stamps", "a2a_keys"), 4)  # their rows can be large


def copy_ledger(source: Database, to: Location) -> dict[str, int]:
    """From one snapshot, in one transaction. Gives the number of rows in each table."""
    counts = dict.fromkeys(TABLES, 0)
    with closing(open_database(to, create=True)[0]) as target, target.writing():
        target.allow_silence()
        if any(target.execute(f"SELECT 1 FROM {table} LIMIT 1") for table in TABLES if table != _META):
            raise ConfigError("the ledger to copy into is not empty, and is never overwritten")
        target.execute(f"DELETE FROM {_META}")
        if target.blob != "BLOB":
            target.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        for table, rows in _snapshot(source):
            target.insert(table, rows)
            counts[table] += len(rows)
        target.execute(f"UPDATE {_META} SET value = ? WHERE name = 'version'", [str(VERSION)])
    return counts


def _snapshot(source: Database) -> Iterator[tuple[str, list[Any]]]:
    pages = {table: _PAGES.get(table, _PAGE) for table in TABLES if source.has_table(table)}
    if source.blob == "BLOB":
        source.execute("BEGIN")
        for table, page in pages.items():
            after, start = ">=", -(2**63)
            select = f"SELECT rowid, * FROM {table} WHERE rowid {{}} ? ORDER BY rowid LIMIT {page}"
            while rows := source.execute(select.format(after), [start]):
                yield table, [row[1:] for row in rows]
                after, start = ">", rows[-1][0]
    else:
        source.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        source.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        for table, page in pages.items():
            source.execute(f"DECLARE all_of_{table} CURSOR FOR SELECT * FROM {table}")
            while rows := source.execute(f"FETCH {page} FROM all_of_{table}"):
                yield table, rows
    source.execute("COMMIT")
