"""What the interceptor needs from a ledger. Receipts cross it as their canonical bytes."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ..format.claims import UPSTREAM, Claim, claim
from ..verify.verdict import Verdict


class TaskKey(NamedTuple):
    issuer: str
    tenant: str
    task_id: str


class Recalled(NamedTuple):
    receipt: bytes | None  # the one already issued for this very outcome
    latest: bytes | None  # the newest one issued for the task, for whatever outcome
    claims: list[Claim]  # noted while the task was unfinished


class Citation(Claim):
    """An upstream claim that brings its evidence along, so that one commit can store both."""

    def __init__(self, verdict: Verdict) -> None:
        assert verdict.receipt
        super().__init__(claim(UPSTREAM, verdict.receipt["issuer"], verdict.receipt["content_id"]))
        self.verdict = verdict


class Ledger(Protocol):
    async def note(self, task: TaskKey, claims: list[Claim]) -> None:
        """Adds to an unfinished task's claims, by `claims.merge`. Once the task has a receipt, this does nothing."""

    async def recall(self, task: TaskKey, outcome: str) -> Recalled:
        """`outcome` is the digest in the a2a.outcome claim."""

    async def keep(
        self, task: TaskKey, outcome: str, receipt: bytes, claims: Sequence[Claim] = (), if_unknown: bool = False
    ) -> bytes | None:
        """Stores the receipt unless this outcome already has one, and returns the one that stands.

        `claims` are those that the receipt was made from, for the sake of the citations among them.
        With `if_unknown`, a task that has any receipt or noted claim is left as it is, and the answer is None.
        """

    def receive(self, verdict: Verdict, *, named: bool) -> None:
        """Records a receipt that we were shown, without waiting or raising. `named`: a trust list judged it."""
