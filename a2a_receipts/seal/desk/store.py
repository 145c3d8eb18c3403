"""The desk's SQLite file. A server and the command line may have it open at once.

Secrets are kept as hashes. Deleted content is overwritten, and there is no write-ahead log for it to linger in.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from ...base.errors import ConfigError, ReceiptsError
from ...ledger.database import require_recent_sqlite
from .schema import STEPS

VERSION = len(STEPS)

Database = sqlite3.Connection
Row = sqlite3.Row

_APPLICATION_ID = int.from_bytes(b"a2dk")


class StoreUnavailable(ReceiptsError):
    """The desk's file could not be read or written just now."""


def hashed(secret: str) -> bytes:
    """Every secret here is 256 random bits, so a quick hash is enough."""
    return sha256(secret.encode(errors="replace")).digest()


class Store:
    """It blocks, and serves one thread at a time."""

    def __init__(self, path: Path) -> None:
        require_recent_sqlite()
        self.path = path
        if not path.exists():  # closing a file that SQLite has open would drop its locks
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        with self._translating_errors():
            self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._database.row_factory = Row
            for pragma in ("foreign_keys = ON", "secure_delete = ON", "temp_store = MEMORY"):
                self._database.execute(f"PRAGMA {pragma}")
        with self.transaction() as database:
            self._bring_up_to_date(database)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        with self._translating_errors(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield self._database

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreUnavailable(f"the desk's file {self.path} cannot be used: {error}") from None

    def _bring_up_to_date(self, database: Database) -> None:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            version = 0
        elif database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise ConfigError(f"{self.path} is not a desk's file")
        elif not 1 <= version <= VERSION:
            raise ConfigError(f"{self.path} has version {version}; this release reads versions up to {VERSION}")
        for reached, statements in enumerate(STEPS[version:], version + 1):
            for statement in statements:
                database.execute(statement)
            database.execute(f"PRAGMA user_version = {reached}")


def first(database: Database, query: str, *values: object) -> Row | None:
    row: Row | None = database.execute(query, values).fetchone()
    return row


def insert(database: Database, table: str, **values: object) -> None:
    marks = ", ".join("?" * len(values))
    database.execute(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})", [*values.values()])
