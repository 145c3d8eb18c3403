"""One connection to SQLite or PostgreSQL, behind the few calls that the ledger makes. All of it blocks."""

import os
import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..base.errors import ConfigError, LedgerUnavailable

Location = str | os.PathLike[str]

_WAIT_SECONDS = 5  # for a connection, a lock or a silent peer
_SILENCE_SECONDS = _WAIT_SECONDS + 1  # a server that waits for a lock says so before this
_WIPE_MILLISECONDS = 50  # no writer gets in while we wait for the readers of the write-ahead log
_WRITER_LOCK = int.from_bytes(b"a2a-rcpt")
_MAX_PARAMETERS = 30_000
_OLDEST_SQLITE = 3, 32  # before it, a statement takes only 999 parameters


def require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        found, needed = sqlite3.sqlite_version, ".".join(map(str, _OLDEST_SQLITE))
        raise ConfigError(f"this Python has SQLite {found}; use one with SQLite {needed} or later")


def marks(values: Sequence[Any]) -> str:
    return ",".join("?" * len(values))


class Database:
    """Statements use ? for parameters. Any failure of the store is raised as LedgerUnavailable."""

    blob: str  # the column type for bytes
    _connection: Any
    _errors: tuple[type[Exception], ...]
    _begin_writing: str
    _list_tables: str
    _placeholder = "?"

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            cursor = self._connection.execute(sql.replace("?", self._placeholder), parameters or ())
            return list(cursor.fetchall()) if cursor.description else []
        except self._errors as error:
            raise self._unavailable(error) from None

    def where_in(self, sql: str, values: Sequence[Any]) -> list[Any]:
        """Runs `sql`, which ends in IN, on the values."""
        return self.execute(f"{sql} ({marks(values)})", values) if values else []

    def insert(self, table: str, rows: Sequence[Sequence[Any]], on_conflict: str = "") -> None:
        """Many rows in one statement: each statement costs a round trip, or a wait for the interpreter's lock."""
        step = _MAX_PARAMETERS // len(rows[0]) if rows else 1
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            values = ",".join([f"({marks(some[0])})"] * len(some))
            self.execute(f"INSERT INTO {table} VALUES {values} {on_conflict}", [each for row in some for each in row])

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A durable transaction, and the only writing one in the whole fleet while it lasts."""
        try:
            self.execute(self._begin_writing)
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(LedgerUnavailable):
                self.execute("ROLLBACK")
            raise

    def tables(self) -> set[str]:
        return {name for (name,) in self.execute(self._list_tables)}

    def has_table(self, name: str) -> bool:
        return name in self.tables()

    def holds(self, column: str) -> str:
        """A test of whether the bytes of one parameter are in those of the column."""
        return f"instr({column}, ?) > 0" if self.blob == "BLOB" else f"position(? IN {column}) > 0"

    def wipe_deleted(self, seconds: float) -> bool:
        """Removes the copies of deleted rows that we can reach. False if a reader still needs them after `seconds`."""
        return True

    def check_in_place(self) -> None:
        """Raises if what this connection reads and writes is no longer what its location names."""

    def allow_silence(self, seconds: float = float("inf")) -> None:
        """Lets a statement take longer than usual before its server counts as hung."""

    def take_over_from(self, previous: "Database") -> None:
        """Frees what a closed connection still holds on a server that never heard of the closing."""

    def close(self) -> None:
        with suppress(*self._errors):
            self._connection.close()

    @staticmethod
    def _unavailable(error: Exception) -> LedgerUnavailable:
        # Later lines of a PostgreSQL error can quote the row.
        return LedgerUnavailable(f"the ledger failed: {str(error).partition(os.linesep)[0]}")


class _Sqlite(Database):
    blob = "BLOB"
    _errors = (sqlite3.Error, OverflowError)
    _begin_writing = "BEGIN IMMEDIATE"
    _list_tables = "SELECT name FROM sqlite_master WHERE type = 'table'"

    def __init__(self, path: Path, create: bool) -> None:
        require_recent_sqlite()
        if not create and not path.is_file():
            raise LedgerUnavailable(f"there is no ledger at {path}")
        try:
            self._connection = sqlite3.connect(path, timeout=_WAIT_SECONDS, isolation_level=None)
        except sqlite3.Error as error:
            raise LedgerUnavailable(f"the ledger {path} cannot be opened: {error}") from None
        try:
            # Without FULL, a commit in WAL mode can be lost with the power. macOS needs fullfsync for the same.
            for pragma in ("synchronous=FULL", "fullfsync=ON", "cache_size=-8192", "secure_delete=ON"):
                self.execute(f"PRAGMA {pragma}")
            if create:
                self._use_wal()
            self.execute("SELECT 1 FROM sqlite_master LIMIT 1")  # opens the write-ahead log
        except LedgerUnavailable as error:
            self.close()
            raise LedgerUnavailable(f"{path}: {error}") from None
        self._paths = path, Path(f"{path.resolve()}-wal")
        self._opened = [_inode(each) for each in self._paths]

    def check_in_place(self) -> None:
        # SQLite goes on committing to a deleted file, without a word.
        if any(was and _inode(path) != was for path, was in zip(self._paths, self._opened, strict=True)):
            raise LedgerUnavailable(f"the ledger {self._paths[0]} was deleted or replaced")

    def _use_wal(self) -> None:
        """SQLite does not wait for this lock by itself, and workers that start together all want it."""
        deadline = time.monotonic() + _WAIT_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode=WAL").fetchall()
                return
            except sqlite3.Error as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise self._unavailable(error) from None
                time.sleep(0.01)

    def wipe_deleted(self, seconds: float) -> bool:
        """Deleting writes zeros, but only to the write-ahead log, which also still holds the pages as they were."""
        deadline = time.monotonic() + seconds
        self.execute(f"PRAGMA busy_timeout={_WIPE_MILLISECONDS}")
        try:
            while (is_busy := self.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]) and time.monotonic() < deadline:
                time.sleep(4 * _WIPE_MILLISECONDS / 1000)
        finally:
            self.execute(f"PRAGMA busy_timeout={_WAIT_SECONDS * 1000}")
        return not is_busy


class _Postgres(Database):
    blob = "BYTEA"
    _begin_writing = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({_WRITER_LOCK})"
    _list_tables = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    _placeholder = "%s"

    def __init__(self, url: str) -> None:
        try:
            import psycopg

            from .postgres_connection import Connection
        except ImportError:
            raise ConfigError("a PostgreSQL ledger needs the postgres extra") from None
        self._errors = (psycopg.Error,)
        milliseconds = _WAIT_SECONDS * 1000
        patience: dict[str, Any] = {"connect_timeout": _WAIT_SECONDS, "tcp_user_timeout": milliseconds}
        patience |= {"keepalives_idle": _WAIT_SECONDS, "keepalives_interval": 1}
        try:
            options: dict[str, Any] = patience | psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            raise ConfigError("the ledger's PostgreSQL URL is malformed") from None  # its message quotes the password
        try:
            self._connection = Connection.connect(autocommit=True, prepare_threshold=None, **options)
        except psycopg.Error as error:
            raise self._unavailable(error) from None
        self.allow_silence(_SILENCE_SECONDS)
        # A frozen replica must not hold the writers' lock for ever, and no setting may make commits less than durable.
        self.execute(f"SET lock_timeout = {milliseconds}; SET idle_in_transaction_session_timeout = {2 * milliseconds}")
        if self.execute("SHOW synchronous_commit") == [("off",)]:
            self.execute("SET synchronous_commit = on")
        # A lock that nobody else wants marks this session. Its process id would not: a pooler passes those on.
        self.mark = secrets.randbits(31), secrets.randbits(31)
        self.execute("SELECT pg_try_advisory_lock(?, ?)", self.mark)

    def allow_silence(self, seconds: float = float("inf")) -> None:
        self._connection.silence_seconds = max(seconds, _SILENCE_SECONDS)

    def take_over_from(self, previous: Database) -> None:
        # Only a session that waits for us is ended. One that waits for a standby would show its commit too early.
        ending = """SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
            WHERE locktype = 'advisory' AND (classid, objid, objsubid) = (?, ?, 2) AND wait_event_type = 'Client'"""
        assert isinstance(previous, _Postgres)
        with suppress(LedgerUnavailable):  # if we may not, the server's own timeout frees the writers' lock
            self.execute(ending, previous.mark)


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def resolve_location(location: Location, folder: Path | None = None) -> str:
    """A PostgreSQL URL as it is, and anything else as an SQLite file's absolute path."""
    text = os.fspath(location)
    if text.startswith(("postgresql://", "postgres://")):
        # The driver would take a part of such a password for the host or the database, and quote it in its error.
        rest = text.partition("://")[2]
        if rest.partition("/")[0].count("@") > 1 or "/" in rest.partition("?")[0].rpartition("@")[0]:
            raise ConfigError("in the ledger's URL, write an @ or / of the user or password as %40 or %2F")
        return text
    # What was meant for PostgreSQL must not become a file's name, which messages quote.
    if "://" in text or "password=" in text or text.startswith(("postgresql:", "postgres:")):
        raise ConfigError("a PostgreSQL ledger is named like postgresql://user@host/database")
    if "\0" in text or text in ("", ":memory:"):
        raise ConfigError("a ledger is a file's path or a postgresql:// URL")
    return str(((folder or Path.cwd()) / os.path.expanduser(text)).absolute())


def connect(location: Location, *, create: bool = False) -> Database:
    where = resolve_location(location)
    return _Postgres(where) if "://" in where else _Sqlite(Path(where), create)
