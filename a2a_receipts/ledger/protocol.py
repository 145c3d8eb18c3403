"""What a ledger can do, and the same operations as values. Receipts cross it as their canonical bytes."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from ..format.claims import UPSTREAM, Claim, claim
from ..verify.verdict import Verdict


class TaskKey(NamedTuple):
    issuer: str
    tenant: str
    task_id: str
    reply: str = ""  # for a reply receipt, the digest of its claims; each stands apart from the task's own receipts


class Recalled(NamedTuple):
    receipt: bytes | None  # the one already issued for this very outcome
    latest: bytes | None  # the newest one issued for the task, for whatever outcome
    claims: list[Claim]  # noted while the task was unfinished


class Citation(Claim):
    """An upstream or a caller claim that brings its evidence along, so that one commit can store both."""

    def __init__(self, verdict: Verdict, kind: str = UPSTREAM) -> None:
        assert verdict.receipt
        super().__init__(claim(kind, verdict.receipt["issuer"], verdict.receipt["content_id"]))
        self.verdict = verdict


class Head(NamedTuple):
    log_id: str
    size: int
    root: bytes


class Begun(NamedTuple):
    """A task that has no receipt yet, and how to ask the agent for it."""

    task: TaskKey
    due: int  # when its follower's lease ends
    asked_at: int  # when the agent answered its latest message
    dialect: str
    path: str
    had_credential: bool
    cause: str


class Note(NamedTuple):
    task: TaskKey
    claims: list[Claim]
    begun: Begun | None = None


class Recall(NamedTuple):
    task: TaskKey
    outcome: str  # the digest in the a2a.outcome claim


class Keep(NamedTuple):
    task: TaskKey
    outcome: str  # for a receipt that replaces another of the same outcome, the other's content_id
    receipt: bytes
    content_id: str
    claims: Sequence[Claim] = ()  # those that the receipt was made from, for the sake of the citations among them
    if_unknown: bool = False
    context_id: str = ""  # for searching; only its hash is stored


class Receive(NamedTuple):
    verdict: Verdict
    named: bool  # a list of trusted issuers judged it


class Acknowledge(NamedTuple):
    """Gives the verdict, bound to the agent's receipt that it names. If that is still accepted, the ledger has it.

    Gives None if the day's quota has no room for it.
    """

    agent: str
    verdict: Verdict


class Ledger(Protocol):
    durable: bool  # if not, it keeps no log and no tokens, so `head` and `consume` raise LedgerUnavailable

    async def note(self, task: TaskKey, claims: list[Claim], begun: Begun | None = None) -> None:
        """Adds to an unfinished task's claims, by `claims.merge`. Once the task has a receipt, this does nothing.

        If it fails or is cancelled, the note waits in memory, and `recall` and `keep` know of it all the same.
        """

    async def recall(self, task: TaskKey, outcome: str) -> Recalled: ...

    async def keep(self, entry: Keep) -> bytes | None:
        """Stores the receipt unless this outcome already has one, and returns the one that stands.

        With `if_unknown`, a task that has any receipt or noted claim is left as it is, and the answer is None.
        """

    def receive(self, verdict: Verdict, *, named: bool) -> None:
        """Records a receipt that we were shown, without waiting or raising."""

    async def consume(self, tokens: Collection[bytes]) -> list[bytes]:
        """Gives those of the tokens that were used before. If there are none, all are now used."""

    async def head(self) -> Head: ...

    async def is_up(self) -> bool:
        """Whether it can be read now, and the last write did not fail."""

    def close(self) -> None:
        """Stores what is still queued. It blocks; later use opens the ledger again."""
