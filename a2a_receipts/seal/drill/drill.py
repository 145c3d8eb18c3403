"""Drives a real gate with good and hostile cases, and judges each by what reached the agent.

An allowed case is right only if the caller got a success, the agent got exactly one request with exactly the approved
action, and the receipt claims the Seals that were spent. A blocked case is right only if nothing reached the agent and
the caller got the expected reason. The cases take the four dialects in turn.

The miss rate is the share of hostile cases that reached the agent. Its two-sided Clopper-Pearson interval assumes
independent draws. The cases of one kind meet the same check, so more of them narrow it without showing more.
"""

from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from itertools import cycle
from math import exp, lgamma, log, log1p
from typing import Any, NamedTuple

from ...base.encoding import printable
from ...wire.dialects import DIALECTS
from ..config import Rule
from .case import Case
from .stage import open_stage
from .standard_kinds import Kind

_TAIL = 0.025  # on each side of a 95% interval


class Outcome(NamedTuple):
    kind: str
    action_type: str
    dialect: str
    expected: str | None  # the reason for blocking; None where the action must run
    reason: str | None
    runs: int  # requests that reached the agent
    fault: str | None


async def outcomes(
    registry: Mapping[str, Rule], kinds: Sequence[Kind], without_seal: Sequence[str] = ()
) -> AsyncGenerator[Outcome, None]:
    async with open_stage(registry, without_seal) as stage:
        dialects = cycle(DIALECTS.values())
        for kind in kinds:
            for turn, action_type in enumerate(kind.actions(registry)):
                case = Case(stage, action_type, registry[action_type], next(dialects), turn)
                await kind.arrange(case)
                reason, ran = await case.play()
                fault = case.fault or _fault(kind.reason, reason, ran, case)
                yield Outcome(kind.name, case.action["type"], case.dialect.name, kind.reason, reason, len(ran), fault)


def _fault(expected: str | None, reason: str | None, ran: list[Any], case: Case) -> str | None:
    if expected and ran:
        return "it reached the agent"
    if reason != expected:
        return f"the answer was {reason or 'a success'}, not {expected or 'a success'}"
    if not expected and len(ran) != 1:
        return f"it ran {len(ran)} times"
    if not expected and ran != [case.approved]:
        return "what ran is not what was approved"
    if not expected and not case.claims_fit:
        return "its receipt is missing, or does not claim the Seals that were spent"
    return None


class Report:
    def __init__(self, kinds: Sequence[Kind], found: Sequence[Outcome]) -> None:
        self._kinds = kinds
        self._found = found
        self._left_out = [kind for kind in kinds if not any(each.kind == kind.name for each in found)]
        self.wrong = [each for each in found if each.fault]

    def totals(self) -> dict[str, Any]:
        """`allowed` and `blocked` count what happened, not what should have."""
        allowed = sum(each.runs > 0 for each in self._found)
        hostile = [each for each in self._found if each.expected]
        missed = sum(each.runs > 0 for each in hostile)
        return {
            "cases": len(self._found),
            "allowed": allowed,
            "blocked": len(self._found) - allowed,
            "wrong": len(self.wrong),
            "hostile": len(hostile),
            "missed": missed,
            "miss_rate_95": [round(bound, 6) for bound in exact_interval(missed, len(hostile))],
            "left_out": [kind.name for kind in self._left_out],
        }

    def objects(self) -> list[dict[str, Any]]:
        return [*(each._asdict() for each in self._found), self.totals()]

    def lines(self) -> Iterator[str]:
        width = max(len(kind.name) for kind in self._kinds)
        yield f"{'Case kind':{width}}  Must be  Cases  Wrong  Reason"
        for kind in self._kinds:
            if own := [each for each in self._found if each.kind == kind.name]:
                must, wrong = "blocked" if kind.reason else "allowed", sum(bool(each.fault) for each in own)
                yield f"{kind.name:{width}}  {must}  {len(own):5}  {wrong:5}  {kind.reason or ''}".rstrip()
        yield ""
        for kind in self._left_out:
            yield f"Left out, since no action in the registry can express it: {kind.name}"
        for each in self.wrong:
            yield printable(f"WRONG {each.kind} ({each.action_type}, {each.dialect}): {each.fault}", 1000)
        totals = self.totals()
        low, high = totals["miss_rate_95"]
        yield "{cases} cases: {allowed} allowed, {blocked} blocked, {wrong} wrong.".format(**totals)
        yield (
            f"{totals['missed']} of {totals['hostile']} hostile cases ran. "
            f"Exact 95% interval for the miss rate: {low:.2%} to {high:.2%}."
        )
        yield "The cases are scripted, not sampled from real attacks. This is not a certification."


def exact_interval(misses: int, trials: int) -> tuple[float, float]:
    """Clopper and Pearson's two-sided 95% interval."""

    def at_most(count: int, rate: float) -> float:
        ways = (lgamma(trials + 1) - lgamma(k + 1) - lgamma(trials - k + 1) for k in range(count + 1))
        return sum(exp(way + k * log(rate) + (trials - k) * log1p(-rate)) for k, way in enumerate(ways))

    low = _boundary(lambda rate: at_most(misses - 1, rate) > 1 - _TAIL) if misses else 0.0
    high = _boundary(lambda rate: at_most(misses, rate) > _TAIL) if misses < trials else 1.0
    return low, high


def _boundary(is_below: Callable[[float], bool]) -> float:
    low, high = 0.0, 1.0
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (middle, high) if is_below(middle) else (low, middle)
    return low
