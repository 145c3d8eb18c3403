"""Carries out a group of operations in order, with a few statements for the whole group."""

import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, NamedTuple

from ..base.limits import Limits
from ..format import jsontext
from ..format.canonical import canonical
from ..format.claims import CALLER, UPSTREAM, Claim, merge
from ..verify.verdict import Verdict
from . import begun
from .database import Database, marks
from .merkle import Frontier, leaf_hash
from .protocol import Begun, Citation, Keep, Note, Recall, Recalled, Receive, TaskKey
from .received import pin_cited, store_received
from .schema import context_key, hashed, scope_of
from .tree import read_frontier


class Run(NamedTuple):
    work: Callable[[Database], Any]
    writes: bool


Operation = Note | Recall | Keep | Receive | Run


def any_write(operations: list[Operation]) -> bool:
    return any(each.writes if isinstance(each, Run) else not isinstance(each, Recall) for each in operations)


class _Task:
    def __init__(self, key: TaskKey) -> None:
        self.id_hash, self.scope = hashed(key.task_id), scope_of(key.issuer, key.tenant, key.reply)
        self.key = self.id_hash + self.scope
        self.receipts: dict[str, bytes] = {}  # by outcome, oldest first
        self.claims: list[Claim] = []
        self.has_row = False  # among the unfinished
        self.noted = False
        self.begun: Begun | None = None
        self.may_have_begun = False  # so that a task which ends in its first reply costs no further statement


class Batch:
    def __init__(self, database: Database, operations: list[Operation], limits: Limits) -> None:
        self._database = database
        self._operations = operations
        self._limits = limits
        self._now = int(time.time())
        self._tasks = {each.task: _Task(each.task) for each in operations if isinstance(each, Note | Recall | Keep)}
        self._frontier: Frontier | None = None
        self._leaves: list[tuple[Any, ...]] = []
        self._contexts: list[tuple[int, bytes]] = []
        self._cited: dict[tuple[str, str], Verdict | None] = {}
        self.committing = False  # from here on, a failure leaves it unknown whether the batch took effect

    def run(self) -> list[Any]:
        writes = any_write(self._operations)
        self._database.check_in_place()
        with self._database.writing() if writes else nullcontext():
            self._load()
            results = [self._apply(each) for each in self._operations]
            self._save()
            self.committing = writes
        self._database.check_in_place()
        return results

    def _load(self) -> None:
        by_key = {task.key: task for task in self._tasks.values()}
        ids, scopes = list({each.id_hash for each in by_key.values()}), list({each.scope for each in by_key.values()})
        issued = f"SELECT position, task, scope, outcome, receipt FROM a2a_issued WHERE task IN ({marks(ids)})"
        rows = self._database.execute(f"{issued} AND scope IN ({marks(scopes)})", ids + scopes) if ids else []
        for _, id_hash, scope, outcome, receipt in sorted(rows):
            if task := by_key.get(id_hash + scope):
                task.receipts[outcome.hex()] = receipt
        unfinished = "SELECT task_key, expires_at, claims FROM a2a_unfinished WHERE task_key IN"
        for key, expires_at, claims in self._database.where_in(unfinished, list(by_key)):
            by_key[key].has_row = True
            by_key[key].claims = jsontext.loads(claims) if expires_at > self._now else []

    def _apply(self, operation: Operation) -> Any:
        if isinstance(operation, Receive):
            return None
        if isinstance(operation, Run):
            return operation.work(self._database)
        task = self._tasks[operation.task]
        if isinstance(operation, Recall):
            return Recalled(
                task.receipts.get(operation.outcome), next(reversed(task.receipts.values()), None), task.claims
            )
        if isinstance(operation, Keep):
            if operation.if_unknown and (task.receipts or task.claims):
                return None
            task.may_have_begun |= task.has_row or not operation.if_unknown
            return task.receipts.get(operation.outcome) or self._append(task, operation)
        if operation.begun:
            task.begun, task.may_have_begun = operation.begun, True
        if not task.receipts:
            task.claims, task.noted = merge(task.claims, operation.claims, self._limits.claims_per_type), True
            self._cite(operation.claims)
        return None

    def _append(self, task: _Task, keep: Keep) -> bytes:
        frontier = self._frontier = self._frontier or read_frontier(self._database)
        position, hashes = frontier.size, frontier.append(leaf_hash(keep.receipt))
        index = task.id_hash, task.scope, bytes.fromhex(keep.outcome), bytes.fromhex(keep.content_id)
        self._leaves.append((position, self._now, keep.task.issuer, *index, hashes, keep.receipt))
        if keep.context_id:
            self._contexts.append((position, context_key(keep.context_id)))
        self._cite(keep.claims)
        task.receipts[keep.outcome], task.claims = keep.receipt, []
        return keep.receipt

    def _cite(self, claims: Iterable[Claim]) -> None:
        for each in claims:
            if each["type"] in (UPSTREAM, CALLER):
                name = each["detail"], each["evidence_sha256"]
                self._cited[name] = each.verdict if isinstance(each, Citation) else self._cited.get(name)

    def _save(self) -> None:
        database, tasks = self._database, self._tasks.values()
        if arrivals := [each for each in self._operations if isinstance(each, Receive)]:
            store_received(database, arrivals, self._now, self._limits)
        pin_cited(database, self._cited, self._now, self._limits)
        database.insert("a2a_issued", self._leaves)
        # A row is left from before only if someone cut the log, and that must not stop signing.
        database.insert(
            "a2a_contexts", self._contexts, "ON CONFLICT (position) DO UPDATE SET context = excluded.context"
        )
        if self._leaves:
            finished = [task.key for task in tasks if task.has_row and task.receipts]
            database.where_in("DELETE FROM a2a_unfinished WHERE task_key IN", finished)
        begun.store(database, [task.begun for task in tasks if task.begun and not task.receipts])
        begun.remove(database, [key for key, task in self._tasks.items() if task.may_have_begun and task.receipts])
        expires_at = self._now + int(self._limits.unfinished_task_seconds)
        if noted := [
            (task.key, expires_at, canonical(task.claims)) for task in tasks if task.noted and not task.receipts
        ]:
            renew = "ON CONFLICT (task_key) DO UPDATE SET expires_at = excluded.expires_at, claims = excluded.claims"
            database.insert("a2a_unfinished", noted, renew)
            # Each write clears more expired rows than it adds, so they never pile up.
            expired = "SELECT task_key FROM a2a_unfinished WHERE expires_at <= ? LIMIT ?"
            database.execute(f"DELETE FROM a2a_unfinished WHERE task_key IN ({expired})", [self._now, 8 * len(noted)])
