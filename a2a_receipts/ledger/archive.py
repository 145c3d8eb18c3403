"""What was asked and answered, beside the log and no part of it: erasing content touches no receipt and no proof.

Content is a JSON object with the evidence file's members `request` and `replies`. Nothing here parses it.
Call whatever writes inside `Database.writing`, or through `SqlLedger.run`.

An entry expires by the retention period that was in force at its request. Reading a task again does not bring erased
content back, but a new message to that task is archived. Tasks that began while the archive was off are not kept.
"""

import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..base.errors import ConfigError, LedgerUnavailable
from ..base.limits import MIB
from ..wire.transcript import without_stream
from .database import Database
from .protocol import TaskKey
from .schema import context_key, hashed, scope_of

# SQLite leaves stray copies when it moves a row's start between pages, and never moves the rest. So content begins
# after a page of spaces, where deleting it overwrites the only copy. PostgreSQL compresses them away.
_MARGIN = b" " * 4096
_DAY = 24 * 3600
_LONGEST_DAYS = 36_500
_DELETED_AT_ONCE, _DELETED_BYTES = 256, 4 * MIB  # in one transaction
_TURN_SECONDS = 0.1  # SQLite has no queue for its lock, so a writer that waits gets in only during a pause
_WIPE_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class Entry:
    task: TaskKey
    context_id: str  # or ""
    content_id: str  # of the receipt that covers the answer, or ""
    content: bytes
    # For `conclude`: the request's dialect, and how much of the content comes before the replies.
    dialect: str = ""
    request_bytes: int = 0
    name: bytes = field(default_factory=lambda: secrets.token_bytes(16))  # so that storing it twice does no harm


class Archived(NamedTuple):
    number: int
    stored_at: int
    expires_at: int
    issuer: str
    content_id: str
    content: bytes


class _Waiting(NamedTuple):
    expires_at: int
    dialect: str
    name: bytes


def retention_seconds(days: Any) -> int:
    if type(days) not in (int, float) or not 0 < days <= _LONGEST_DAYS:
        raise ConfigError(f"the archive keeps content for a number of days above 0 and at most {_LONGEST_DAYS}")
    return max(1, round(days * _DAY))


def store(database: Database, entry: Entry, seconds: int) -> None:
    """Keeps it for that long."""
    _insert(database, entry, entry.content, int(time.time()) + seconds)


def replace_replies(database: Database, entry: Entry) -> None:
    """Its content is only what follows the request, in the entry of the same name. If that was erased, it stays so."""
    if (request := _request(database, entry.name)) is not None:
        update = "UPDATE a2a_archive SET context = ?, content_id = ?, content = ? WHERE name = ?"
        database.execute(update, [*_links(entry), b"".join([_MARGIN, request, entry.content]), entry.name])


def conclude(database: Database, entry: Entry) -> None:
    """Adds an answer that came after its call had closed. Its content is only what follows the request.

    It joins a copy of the task's latest request and expires with that, so what was erased does not come back.
    """
    waiting = _waiting(database, entry.task, entry.content_id)
    if waiting and waiting.dialect == entry.dialect and (request := _request(database, waiting.name)):
        request = without_stream(request)
        _insert(database, entry, request + entry.content, waiting.expires_at, len(request))


def awaited_dialect(database: Database, task: TaskKey, content_id: str) -> str | None:
    """That of the task's latest request, if the archive has one, and lacks the answer that this receipt covers."""
    return waiting.dialect if (waiting := _waiting(database, task, content_id)) else None


def read(database: Database, task_id: str | None = None, *, content_id: str | None = None) -> Iterator[Archived]:
    """A task's content, or that under one receipt, oldest first. What has expired is left out."""
    if not database.has_table("a2a_archive"):
        return
    test, value = ("content_id", bytes.fromhex(content_id)) if content_id else ("task", hashed(task_id or ""))
    live = f"SELECT number FROM a2a_archive WHERE {test} = ? AND expires_at > ?"
    one = f"SELECT {', '.join(Archived._fields)} FROM a2a_archive WHERE number = ? AND {test} = ?"
    for (number,) in sorted(database.execute(live, [value, int(time.time())])):
        for row in map(Archived._make, database.execute(one, [number, value])):
            found: Any = row.content_id or b""
            if [type(each) for each in (*row[1:4], found, row.content)] != [int, int, str, bytes, bytes]:
                raise LedgerUnavailable(f"entry {number} of the archive is damaged")
            yield row._replace(content_id=found.hex(), content=row.content.lstrip(b" "))


def erase(database: Database, *, task_id: str | None = None, context_id: str | None = None) -> int:
    """Erases a task's content, or that of every task in a context, and whatever has expired. Gives how many entries.

    It makes its own transactions, each short enough that no agent's signing waits for long.
    """
    if not database.has_table("a2a_archive"):
        return 0
    tasks = [] if task_id is None else [hashed(task_id)]
    if context_id is not None:
        in_context = "SELECT DISTINCT task FROM a2a_archive WHERE context = ?"
        tasks += [task for (task,) in database.execute(in_context, [context_key(context_id)])]
    count = _delete_all(database, [*(("task = ?", task) for task in tasks), ("expires_at <= ?", int(time.time()))])
    if not database.wipe_deleted(_WIPE_SECONDS):
        raise LedgerUnavailable(
            "the content is deleted, but SQLite keeps a copy for a program that is still reading the ledger; "
            "erase again when that has ended"
        )
    return count


def expire_some(database: Database) -> int:
    """Makes its own transaction, if there is anything to delete. Gives how many entries went."""
    return _delete_some(database, "expires_at <= ?", int(time.time()))


def _delete_all(database: Database, tests: list[tuple[str, object]]) -> int:
    count, since = 0, time.monotonic()
    while tests:
        count += (deleted := _delete_some(database, *tests[-1]))
        if not deleted:
            tests.pop()
        if time.monotonic() - since > _TURN_SECONDS:
            time.sleep(_TURN_SECONDS)
            since = time.monotonic()
    return count


def _delete_some(database: Database, test: str, value: object) -> int:
    some = f"SELECT name, length(content) FROM a2a_archive WHERE {test} LIMIT {_DELETED_AT_ONCE}"
    names, room = [], _DELETED_BYTES
    for name, size in database.execute(some, [value]):
        names.append(name)
        if (room := room - size) <= 0:
            break
    if names:
        with database.writing():
            database.where_in("DELETE FROM a2a_archive WHERE name IN", names)
    return len(names)


def _waiting(database: Database, task: TaskKey, content_id: str) -> _Waiting | None:
    of_task = """SELECT number, expires_at, dialect, name, content_id FROM a2a_archive
        WHERE task = ? AND scope = ? AND expires_at > ? AND request_bytes > 0"""
    rows = database.execute(of_task, [hashed(task.task_id), scope_of(task.issuer, task.tenant), int(time.time())])
    return _Waiting(*max(rows)[1:4]) if rows and all(row[4] != bytes.fromhex(content_id) for row in rows) else None


def _request(database: Database, name: bytes) -> bytes | None:
    start = (
        f"SELECT substr(content, {len(_MARGIN) + 1}, CAST(request_bytes AS INTEGER)) FROM a2a_archive WHERE name = ?"
    )
    return next((found for (found,) in database.execute(start, [name]) if isinstance(found, bytes)), None)


def _links(entry: Entry) -> tuple[bytes | None, bytes | None]:
    return context_key(entry.context_id) if entry.context_id else None, bytes.fromhex(entry.content_id) or None


def _insert(database: Database, entry: Entry, content: bytes, expires_at: int, request_bytes: int = 0) -> None:
    task = entry.task
    row = entry.name, int(time.time()), expires_at, task.issuer, hashed(task.task_id)
    rest = scope_of(task.issuer, task.tenant), *_links(entry), entry.dialect, request_bytes or entry.request_bytes
    number = "(SELECT coalesce(max(number) + 1, 0) FROM a2a_archive)"
    insert = f"INSERT INTO a2a_archive VALUES ({number}{', ?' * 11}) ON CONFLICT (name) DO NOTHING"
    database.execute(insert, [*row, *rest, _MARGIN + content])
