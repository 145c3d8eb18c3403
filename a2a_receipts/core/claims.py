"""The claims that are gathered for a task's receipt while an agent works on it."""

from dataclasses import dataclass, field

from ..base.errors import ConfigError
from ..format.claims import RULES, Claim, claim, merge, request_digests
from ..ledger.protocol import Citation, TaskKey
from ..verify.callers import as_upstream
from ..verify.verdict import Verdict
from ..wire.digests import TaskView


@dataclass(slots=True)
class TaskClaims:
    cap: int
    # Once this is set, claims go to the ledger too, where whichever call ends the task finds them.
    task: TaskKey | None = None
    gathered: list[Claim] = field(default_factory=list)

    def add(self, claims: list[Claim]) -> None:
        self.gathered = merge(self.gathered, claims, self.cap)


def view_claims(view: TaskView, gathered: list[Claim], *, as_progress: bool = False) -> list[Claim]:
    """All the claims of the receipt for what a view shows."""
    further = view.further_digests(request_digests(gathered), of_outcome=not as_progress)
    return [view.statement(as_progress=as_progress), *gathered, *rules_claims(further)]


def rules_claims(further: dict[str, str]) -> list[Claim]:
    claims: list[Claim] = [{"type": RULES, "detail": "2"}]
    for kind, evidence in further.items():
        claims.append(claim(kind, "as shown", evidence))
    return claims


def upstream_claim(verdict: Verdict) -> Claim:
    if not as_upstream(verdict).accepted or verdict.receipt is None:
        raise ConfigError("only an accepted receipt can be cited")
    return Citation(verdict)
