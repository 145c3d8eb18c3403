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

VERSION = 1

Database = sqlite3.Connection
Row = sqlite3.Row

_APPLICATION_ID = int.from_bytes(b"a2dk")
_SCHEMA = (
    "TABLE desk (sequence INTEGER NOT NULL, origin TEXT)",
    "TABLE gates (tenant TEXT, audience TEXT, token BLOB NOT NULL UNIQUE, PRIMARY KEY (tenant, audience))",
    # An approver has an invitation until enrolment, and a credential from then on.
    """TABLE approvers (reference TEXT PRIMARY KEY, tenant TEXT NOT NULL, authority INTEGER NOT NULL,
        label TEXT NOT NULL, state TEXT NOT NULL, invitation BLOB UNIQUE, invited_until REAL NOT NULL,
        credential_id BLOB UNIQUE, public_key BLOB, sign_count INTEGER)""",
    "TABLE sessions (secret BLOB PRIMARY KEY, approver TEXT NOT NULL REFERENCES approvers, expires_at REAL NOT NULL)",
    # `expires_at` ends the wait while the action is pending, and is its Seals' expiry once it is decided.
    """TABLE actions (id TEXT PRIMARY KEY, collect BLOB NOT NULL UNIQUE, tenant TEXT NOT NULL, audience TEXT NOT NULL,
        source TEXT NOT NULL, caller TEXT NOT NULL, type TEXT NOT NULL, content_hash TEXT NOT NULL, tier TEXT NOT NULL,
        needed INTEGER NOT NULL, min_authority INTEGER NOT NULL, max_age REAL NOT NULL, state TEXT NOT NULL,
        parked_at REAL NOT NULL, expires_at REAL NOT NULL, ended_at REAL, collected INTEGER NOT NULL DEFAULT 0)""",
    "TABLE contents (action TEXT PRIMARY KEY REFERENCES actions ON DELETE CASCADE, content BLOB NOT NULL)",
    """TABLE reviews (action TEXT NOT NULL REFERENCES actions ON DELETE CASCADE,
        approver TEXT NOT NULL REFERENCES approvers, shown_at REAL NOT NULL, decision TEXT, decided_at REAL,
        seal_id TEXT UNIQUE, seal TEXT, PRIMARY KEY (action, approver))""",
    "TABLE revoked (kind TEXT, name TEXT, listed_until REAL, PRIMARY KEY (kind, name))",
    """TABLE alerts (number INTEGER PRIMARY KEY, id TEXT, tenant TEXT NOT NULL, audience TEXT NOT NULL,
        kind TEXT NOT NULL, subject TEXT NOT NULL, detail TEXT NOT NULL, source TEXT NOT NULL, count INTEGER NOT NULL,
        first_at REAL NOT NULL, last_at REAL NOT NULL, UNIQUE (tenant, audience, id))""",
    "INDEX actions_by_state ON actions (state, tenant, audience)",
    "INDEX actions_by_hash ON actions (content_hash)",
    "INDEX alerts_by_kind ON alerts (tenant, kind, subject)",
)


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
            self._check_version(database)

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

    def _check_version(self, database: Database) -> None:
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in _SCHEMA:
                database.execute(f"CREATE {statement}")
            database.execute("INSERT INTO desk VALUES (0, NULL)")
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {VERSION}")
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise ConfigError(f"{self.path} is not a desk's file")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) != VERSION:
            raise ConfigError(f"{self.path} has version {version}; this release reads {VERSION}")


def first(database: Database, query: str, *values: object) -> Row | None:
    row: Row | None = database.execute(query, values).fetchone()
    return row


def insert(database: Database, table: str, **values: object) -> None:
    marks = ", ".join("?" * len(values))
    database.execute(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})", [*values.values()])
