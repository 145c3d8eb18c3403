"""The ledger of an interceptor that was given none: recent tasks only, and nothing survives a restart."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

from ..base.errors import LedgerUnavailable
from ..base.limits import Limits
from ..base.lru import Lru
from ..format.canonical import canonical
from ..format.claims import Claim, merge
from ..verify.verdict import Verdict
from .protocol import Begun, Head, Keep, Recalled, TaskKey

_OUTCOMES_PER_TASK = 8


@dataclass(slots=True)
class _Unfinished:
    expires: float
    claims: list[Claim] = field(default_factory=list)


class MemoryLedger:
    durable = False

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        # Apart, so that a rush of short tasks does not push out the requests of a long one.
        self._unfinished: Lru[TaskKey, _Unfinished] = Lru(limits.remembered_tasks, limits.remembered_bytes / 2)
        self._finished: Lru[TaskKey, dict[str, bytes]] = Lru(limits.remembered_tasks, limits.remembered_bytes / 2)

    async def note(self, task: TaskKey, claims: list[Claim], begun: Begun | None = None) -> None:
        if self._finished.get(task) is None:
            merged = merge(self._noted(task), map(dict, claims), self._limits.claims_per_type)
            expires = time.monotonic() + self._limits.unfinished_task_seconds
            self._unfinished.put(task, _Unfinished(expires, merged), len(canonical([*task, *merged])))

    async def recall(self, task: TaskKey, outcome: str) -> Recalled:
        receipts = self._finished.get(task) or {}
        return Recalled(receipts.get(outcome), next(reversed(receipts.values()), None), self._noted(task))

    async def keep(self, entry: Keep) -> bytes | None:
        task = entry.task
        receipts = self._finished.get(task) or {}
        if entry.if_unknown and (receipts or self._noted(task)):
            return None
        receipt = receipts.setdefault(entry.outcome, entry.receipt)
        if len(receipts) > _OUTCOMES_PER_TASK:
            del receipts[next(iter(receipts))]
        self._finished.put(task, receipts, sum(map(len, receipts.values())))
        self._unfinished.pop(task)
        return receipt

    def receive(self, verdict: Verdict, *, named: bool) -> None:
        """Nothing could read them back from here."""

    async def consume(self, tokens: Collection[bytes]) -> list[bytes]:
        raise LedgerUnavailable("a ledger in memory would forget what was used")

    async def head(self) -> Head:
        raise LedgerUnavailable("a ledger in memory keeps no log")

    async def is_up(self) -> bool:
        return True

    def close(self) -> None:
        """Nothing is queued."""

    def _noted(self, task: TaskKey) -> list[Claim]:
        unfinished = self._unfinished.get(task)
        return unfinished.claims if unfinished and unfinished.expires > time.monotonic() else []
