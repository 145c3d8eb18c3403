"""The tasks that began and have no receipt yet. The commit that stores a task's receipt removes its record.

A record's `due` is when its follower's lease ends, and any process that signs for the same issuer may take it over.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..base.errors import LedgerUnavailable, Malformed
from ..format import jsontext
from ..format.canonical import canonical
from .database import Database
from .protocol import Begun, TaskKey
from .schema import hashed

NEVER = 2**52  # the `due` of a task that has been given up

_KIND = "begun/1"  # the number is the version of the record's body
_OF_KIND = f"a2a_records WHERE kind = '{_KIND}'"
_REPLACE = "ON CONFLICT (kind, name) DO UPDATE SET due = excluded.due, body = excluded.body"
_PAGE = 500
_FACTS = {"asked_at": int, "dialect": str, "path": str, "had_credential": bool, "cause": str}


class Tally(NamedTuple):
    unsigned: int
    given_up: int


def store(database: Database, records: Sequence[Begun]) -> None:
    database.insert("a2a_records", [(_KIND, _name(each.task), each.due, _body(each)) for each in records], _REPLACE)


def remove(database: Database, tasks: Sequence[TaskKey]) -> None:
    database.where_in(f"DELETE FROM {_OF_KIND} AND name IN", list(map(_name, tasks)))


def tally(database: Database) -> Tally:
    counts = f"SELECT count(*), count(CASE WHEN due = {NEVER} THEN 1 END) FROM {_OF_KIND}"
    return Tally(*database.execute(counts)[0])


def unattended(database: Database, issuer: str, now: int) -> list[Begun]:
    """Some of those whose lease has ended. A damaged record is passed over, and `listed` names it."""
    due = f"SELECT due, body FROM {_OF_KIND} AND due <= ? AND name LIKE ? ORDER BY due LIMIT {_PAGE}"
    return list(filter(None, (_read(*row) for row in database.execute(due, [now, f"{_prefix(issuer)}%"]))))


def take_over(database: Database, issuer: str, now: int, until: int) -> list[Begun]:
    """Call it inside `Database.writing`, so that each goes to one process."""
    store(database, taken := [each._replace(due=until) for each in unattended(database, issuer, now)])
    return taken


def listed(database: Database) -> Iterator[Begun]:
    after, page = "", f"SELECT name, due, body FROM {_OF_KIND} AND name > ? ORDER BY name LIMIT {_PAGE}"
    while rows := database.execute(page, [after]):
        for _, due, body in rows:
            if (record := _read(due, body)) is None:
                raise LedgerUnavailable("the record of a task without a receipt is damaged")
            yield record
        after = rows[-1][0]


def _prefix(issuer: str) -> str:
    return hashed(issuer).hex()[:16]


def _name(task: TaskKey) -> str:
    return _prefix(task.issuer) + hashed(*task).hex()


def _body(record: Begun) -> bytes:
    return canonical(record.task._asdict() | {name: getattr(record, name) for name in _FACTS})


def _read(due: object, body: object) -> Begun | None:
    try:
        facts = jsontext.loads(body) if isinstance(body, bytes) else None
    except Malformed:
        return None
    kinds = dict.fromkeys(TaskKey._fields, str) | _FACTS
    if type(due) is not int or type(facts) is not dict or any(type(facts.get(n)) is not k for n, k in kinds.items()):
        return None
    return Begun(TaskKey(*map(facts.get, TaskKey._fields)), due, *map(facts.get, _FACTS))  # type: ignore[arg-type]
