"""What the core asks of the runtime.

Each step of a call is a generator. It yields a need, and the runtime sends back the answer or throws in the failure.
The ledger's operations are needs too: Recall, Keep and Receive, in ledger/protocol.py.
"""

from collections.abc import Callable, Collection, Generator
from typing import Any, NamedTuple, TypeVar

from ..format.claims import Claim
from ..ledger.protocol import Acknowledge, Keep, Recall, Receive, TaskKey
from ..verify.verdict import Verdict

T = TypeVar("T")


class Compute(NamedTuple):
    """Pure work on `size` bytes of content. Large work runs in a thread, so it touches nothing that calls share."""

    size: float
    work: Callable[..., Any]
    arguments: tuple[Any, ...]


class InTime(NamedTuple):
    """Steps that fail with TimeoutError after `Limits.signing_seconds`."""

    steps: "Steps[Any]"


class Together(NamedTuple):
    """Runs steps side by side, and gives their results. Their receipts go to the ledger in one commit."""

    each: "list[Steps[Any]]"


class Sleep(NamedTuple):
    seconds: float


class Begin(NamedTuple):
    """Notes a task's first claims, and has the task followed until it ends."""

    task: TaskKey
    claims: list[Claim]


class Fetch(NamedTuple):
    """Gives the task from the agent, as an Event."""

    task_id: str


class Verify(NamedTuple):
    """Gives a Verdict on a receipt that stood in `size` bytes of JSON."""

    receipt: Any
    size: int = 0
    of_caller: bool = False  # a signature or an acknowledgement, which has a policy of its own


class VerifyCard(NamedTuple):
    card: Any
    is_expected: Callable[[str], bool]


class Sign(NamedTuple):
    """Gives a receipt."""

    task_id: str
    claims: list[Claim]


class Consume(NamedTuple):
    """Gives those of the tokens that were used before."""

    tokens: Collection[bytes]


class Wait(NamedTuple):
    """Waits `Limits.settle_seconds` at most, until each of these has called the function that it is given."""

    subscriptions: list[Callable[[Callable[[], None]], None]]


class Deliver(NamedTuple):
    """Tells the caller's code. An enforcing client raises if the verdict is not accepted."""

    verdict: Verdict
    cite: bool = False  # in the receipt of the task that made the call
    always_raise: bool = False


LedgerNeed = Begin | Recall | Keep | Receive | Consume | Acknowledge
Need = Compute | InTime | Together | Sleep | Fetch | Verify | VerifyCard | Sign | Wait | Deliver | LedgerNeed
Steps = Generator[Need, Any, T]
