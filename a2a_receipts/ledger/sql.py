"""The durable ledger, on SQLite or PostgreSQL."""

import logging
import threading
import time
from collections.abc import Callable, Collection
from typing import TypeVar, cast

from ..base import telemetry
from ..base.errors import LedgerUnavailable
from ..base.limits import Limits
from ..format.claims import Claim, merge
from ..format.results import Reason
from ..verify.verdict import Verdict
from .backlog import Backlog
from .batch import Run
from .database import Database, Location, resolve_location
from .protocol import Begun, Head, Keep, Note, Recall, Recalled, Receive, TaskKey
from .schema import open_database
from .tree import read_frontier
from .writer import Writer

T = TypeVar("T")


class SqlLedger:
    """Opens the ledger, making it if need be. Each awaited write is durable when it returns, or raises."""

    durable = True

    def __init__(self, location: Location, limits: Limits | None = None) -> None:
        self._location = resolve_location(location)
        database, self.log_id = open_database(self._location, create=True)
        database.close()
        self._writer = Writer(self.connect, limits or Limits())
        self._backlog = Backlog(self._writer.submit, limits or Limits())

    async def note(self, task: TaskKey, claims: list[Claim], begun: Begun | None = None) -> None:
        try:
            await self._writer.submit(note := self._backlog.joined(Note(task, claims, begun)))
        except BaseException:
            self._backlog.add(note)
            raise

    def note_later(self, note: Note) -> None:
        self._backlog.add(note)

    async def recall(self, task: TaskKey, outcome: str) -> Recalled:
        # Before and after, since a note may leave the backlog or join it while the ledger is read.
        waiting = self._backlog.claims(task)
        recalled: Recalled = await self._writer.submit(Recall(task, outcome))
        if recalled.latest is None and (waiting := [*waiting, *self._backlog.claims(task)]):
            return recalled._replace(claims=merge(recalled.claims, waiting, self._backlog.cap))
        return recalled

    async def keep(self, entry: Keep) -> bytes | None:
        if entry.if_unknown and self._backlog.claims(entry.task):
            return None
        return cast("bytes | None", await self._writer.submit(entry))

    def receive(self, verdict: Verdict, *, named: bool) -> None:
        if verdict.reason is not Reason.NO_RECEIPT and not self._writer.offer(Receive(verdict, named)):
            telemetry.count("ledger_failures", operation="receive")

    async def consume(self, tokens: Collection[bytes]) -> list[bytes]:
        given_up = threading.Event()  # while the transaction waited for its lock

        def work(database: Database) -> list[bytes]:
            return [] if given_up.is_set() or use_once(database, tokens) else _used(database, list(tokens))

        try:
            return await self.run(work)
        finally:
            given_up.set()

    async def is_up(self) -> bool:
        try:
            await self.head()
        except LedgerUnavailable:
            return False
        return not self._writer.failing

    async def head(self) -> Head:
        frontier = await self.run(read_frontier, writes=False)
        return Head(self.log_id, frontier.size, frontier.root)

    async def run(self, work: Callable[[Database], T], *, writes: bool = True) -> T:
        """Runs `work` in the ledger's thread, inside a transaction that it shares with others.

        It must be quick and must not raise. It may run twice, if the first transaction is rolled back.
        """
        return cast(T, await self._writer.submit(Run(work, writes)))

    def run_later(self, work: Callable[[Database], object]) -> bool:
        """As `run`, without waiting for it. False if the ledger is down, or too far behind to take it."""
        return self._writer.offer(Run(work, writes=True)) and not self._writer.failing

    def close(self) -> None:
        self._writer.close(notes := self._backlog.take_all())
        if notes and self._writer.failing:
            telemetry.event(logging.ERROR, "claims_dropped", tasks=len(notes))

    def connect(self) -> Database:
        """A connection of one's own. It blocks."""
        database, log_id = open_database(self._location, migrate=True)  # it may be an older backup
        if log_id != self.log_id:
            database.close()
            raise LedgerUnavailable("the database now holds another log; restart to use it")
        return database


def _used(database: Database, tokens: list[bytes]) -> list[bytes]:
    return [token for (token,) in database.where_in("SELECT token FROM a2a_used WHERE token IN", tokens)]


def use_once(database: Database, tokens: Collection[bytes]) -> bool:
    """Marks all the tokens used, or none if any of them already is. Call it inside `Database.writing`."""
    distinct = list(set(tokens))
    if _used(database, distinct):
        return False
    database.insert("a2a_used", [(token, int(time.time())) for token in distinct])
    return True
