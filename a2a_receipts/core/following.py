"""One look at a task that began and has no receipt: it is signed if it has ended, with no caller there to read it."""

import math
from typing import NamedTuple

from ..base.limits import Limits
from ..format import jsontext
from ..format.claims import Claim
from ..ledger.protocol import Recall, Recalled, TaskKey
from ..wire.digests import TaskView
from ..wire.events import Event
from .issuing import Answer, Issuer, Owed, Turn, lacks_request
from .needs import Compute, Fetch, InTime, Sleep, Steps

RUNNING = "the task was still running"
_PAUSED = "the task was waiting for its caller"


class Unsigned(NamedTuple):
    """What a call leaves behind when it closes before its task has a receipt."""

    task: TaskKey
    claims: list[Claim]
    turn: Turn = None
    owed: Owed | None = None  # if the call saw the end, and only signing failed
    cause: str = RUNNING


def waiting_cause(view: TaskView) -> str:
    return f"{_PAUSED} ({view.state})" if view.is_pause else RUNNING


def look(issuer: Issuer, unsigned: Unsigned, limits: Limits) -> Steps[str | None]:
    """Gives why the task still has no receipt, or None once it has one."""
    task, claims, turn, owed, cause = unsigned
    recalled: Recalled = yield Recall(task, "")
    if recalled.latest is not None and not lacks_request(jsontext.loads(recalled.latest), claims, turn):
        return None
    if owed and recalled.latest is None and (yield InTime(issuer.for_owed(owed, recalled.claims))):
        return None
    event: Event = yield Fetch(task.task_id)
    view = TaskView(limits.artifacts_per_task, task.task_id)
    yield Compute(math.inf, view.apply, (event,))
    if view.outcome is None:
        return waiting_cause(view)
    # After a pause, the reply to the next message may be on its way through another replica, which knows more.
    if cause.startswith(_PAUSED):
        yield Sleep(limits.settle_seconds / 4)
    yield InTime(issuer.standing(Answer(task, view, event, None, claims, turn=turn)))
    return None
