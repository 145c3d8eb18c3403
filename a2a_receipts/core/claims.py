"""The claims that are gathered for a task's receipt while an agent works on it."""

from dataclasses import dataclass, field

from ..base.errors import ConfigError
from ..format.claims import Claim, merge
from ..ledger.protocol import Citation, TaskKey
from ..verify.verdict import Verdict


@dataclass(slots=True)
class TaskClaims:
    cap: int
    # Once this is set, claims go to the ledger too, where whichever call ends the task finds them.
    task: TaskKey | None = None
    gathered: list[Claim] = field(default_factory=list)

    def add(self, claims: list[Claim]) -> None:
        self.gathered = merge(self.gathered, claims, self.cap)


def upstream_claim(verdict: Verdict) -> Claim:
    if not verdict.accepted or verdict.receipt is None:
        raise ConfigError("only an accepted receipt can be cited")
    return Citation(verdict)
