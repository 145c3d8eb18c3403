"""The drill's cases for an action that waits as a task. The case's Seals come from the desk, not from its caller."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any

from ...format import jsontext
from ...wire.dialects import TERMINAL
from ...wire.events import Event, read_event
from ..format import canonical
from ..format.seal import REFUSED
from ..gate.requests import WAIT_SLOT
from .case import Case, Result
from .standard_kinds import CRITICAL, RIDER, Change, Kind, other_payload, ours, signed_with

_WAITING = "auth-required"
_METHODS = {"get": ("GetTask", "tasks/get"), "cancel": ("CancelTask", "tasks/cancel")}
_GATES_CODE = re.compile(r"\(([A-Z_]+)\)")
_PATIENCE_SECONDS, _RACING_POLLS = 10.0, 3


class WaitingTask:
    """Gathers all that reaches the agent from the first message on."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self._id = ""
        self._ran: list[Any] = []

    async def begin(self) -> None:
        case = self._case
        approvals, case.approvals, case.message = case.approvals, [], {"metadata": {WAIT_SLOT: True}}
        reason, self._ran = await case.send()
        case.approvals, case.message = approvals, {}
        task = None if reason else self._shown(bare=False)
        if task and task.state == _WAITING:
            self._id = task.task_id
        else:
            case.fault = f"the message was answered with {task.state if task else reason}, and not with a waiting task"

    async def decide(self, state: str) -> None:
        """The desk hands out the Seals whatever the state, so that only the gate's regard for it is left."""
        self._case.stage.desk.decide(state, [await each.entry() for each in self._case.approvals])

    async def call(self, operation: str = "get", caller: str = "first") -> Result:
        """Gives None for a completed task, the gate's code for one that it ended, and else the state."""
        dialect, stage = self._case.dialect, self._case.stage
        if dialect.rpc:
            call = {"jsonrpc": "2.0", "id": 1, "method": _METHODS[operation][dialect.legacy]}
            method, path, body = "POST", "/", canonical.dumps(call | {"params": {"id": self._id}})
        else:
            method, verb = ("GET", "") if operation == "get" else ("POST", ":cancel")
            path, body = f"{'/v1' * dialect.legacy}/tasks/{self._id}{verb}", None
        reason, ran = await stage.call(method, path, body, dialect, caller)
        self._ran += ran
        if reason is None and (task := self._shown(bare=True)).state != "completed":
            code = _GATES_CODE.search(str(task.status_message)) if task.state in TERMINAL else None
            reason = code[1] if code else task.state
        return reason, self._ran

    async def end(self) -> Result:
        """Polls race for the first look, and one follows the end, since neither may run the action again."""
        await asyncio.gather(*(self.call() for _ in range(_RACING_POLLS)))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (await self.call())[0] in (_WAITING, "working") and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        return await self.call()

    def _shown(self, *, bare: bool) -> Event:
        return read_event(jsontext.loads(self._case.stage.reply), self._case.dialect, bare_task=bare)


Story = Callable[[WaitingTask], Awaitable[Result]]


def _decided(state: str) -> Story:
    async def story(task: WaitingTask) -> Result:
        await task.decide(state)
        return await task.end()

    return story


_approved = _decided("approved")


async def _undecided(task: WaitingTask) -> Result:
    await task.decide("pending")
    result = await task.call()
    await task.call("cancel")  # or the gate would go on asking about it during later cases
    return result


async def _cancelled(task: WaitingTask) -> Result:
    await task.call("cancel")
    return await _approved(task)


async def _read_by_another(task: WaitingTask) -> Result:
    result = await task.call(caller="second")
    await task.call("cancel")
    return result


async def _cancelled_by_another(task: WaitingTask) -> Result:
    await task.call("cancel", caller="second")
    return await _approved(task)


def _waits(story: Story = _approved, first: Change = lambda _: None) -> Change:
    def change(case: Case) -> object:
        async def play() -> Result:
            await (task := WaitingTask(case)).begin()
            return (None, []) if case.fault else await story(task)

        case.play = play
        return first(case)

    return change


async def _spent_by_a_task(case: Case) -> None:
    await (task := WaitingTask(case)).begin()
    if not case.fault and await _approved(task) != (None, [case.approved]):
        case.fault = "the task that prepares it did not run once"


def _with_rider(case: Case) -> None:
    case.approvals, case.message = [], {"metadata": {WAIT_SLOT: True, "also": "more"}}


def _revoked(case: Case) -> None:
    case.stage.feed["seal_ids"] = [case.target.core["seal_id"]]


def _kind(name: str, reason: str | None, change: Change) -> Kind:
    return ours(f"waiting task: {name}", reason, change)


WAITING = (
    _kind("approved", None, _waits()),
    _kind("cancelled by another caller", None, _waits(_cancelled_by_another)),
    _kind("not yet decided", _WAITING, _waits(_undecided)),
    _kind("refused", "REFUSED_BY_PERSON", _waits(_decided("refused"))),
    _kind("expired at the desk", "APPROVAL_EXPIRED", _waits(_decided("expired"))),
    _kind("cancelled, and then approved", "CANCELED", _waits(_cancelled)),
    _kind("read by another caller", "TASK_NOT_FOUND", _waits(_read_by_another)),
    _kind("seal for a different payload", "ACTION_MISMATCH", _waits(first=other_payload)),
    _kind("seal is a refusal", "NOT_APPROVED", _waits(first=signed_with(decision=REFUSED))),
    _kind("revoked seal", "REVOKED", _waits(first=_revoked)),
    _kind("seal was used before", "ALREADY_USED", _waits(first=Case.send_first)),
    _kind("its seal is sent again", "ALREADY_USED", _spent_by_a_task),
    _kind("a rider", RIDER, _with_rider),
    Kind(
        "waiting task: critical, one seal",
        "SECOND_APPROVER_MISSING",
        _waits(first=lambda c: c.approvals.pop()),
        CRITICAL,
    ),
)
