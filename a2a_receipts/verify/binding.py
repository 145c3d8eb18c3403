"""Whether a receipt is for the very task, outcome and requests that it is presented with."""

from collections.abc import Iterable
from dataclasses import replace

from ..base.encoding import printable
from ..base.errors import Malformed
from ..base.limits import Limits
from ..format.claims import OUTCOME, REQUEST, claims_of
from ..format.results import Reason
from ..wire.digests import Outcome, TaskView
from ..wire.events import TASK, Event
from .verdict import RefusalCode, Verdict

UNBOUND = "any task: the receipt was checked by itself"
_UNSIGNED_PARTS = "artifact names, descriptions, metadata, history and the content behind URLs"
_ANY_REQUEST = "which request the task answers"


def no_receipt(detail: str = "the task carries no receipt") -> Verdict:
    return Verdict(Reason.NO_RECEIPT, detail)


def bind(verdict: Verdict, outcome: Outcome, requests: Iterable[str] = ()) -> Verdict:
    """`requests` are the digests of the messages that we sent to this task."""
    if (receipt := verdict.receipt) is None:
        return verdict
    sent = set(requests)
    left = [each for each in verdict.not_checked if each != UNBOUND]
    verdict = replace(verdict, not_checked=(*left, _UNSIGNED_PARTS, *([] if sent else [_ANY_REQUEST])))
    if receipt["task_id"] != outcome.task_id:
        verdict = verdict.refused(RefusalCode.TASK_MISMATCH, f"the receipt is for task {printable(receipt['task_id'])}")
    claimed = claims_of(receipt, OUTCOME)
    if len(claimed) != 1:
        verdict = verdict.refused(
            RefusalCode.OUTCOME_MISMATCH, "the receipt does not have exactly one a2a.outcome claim"
        )
    elif (claimed[0].get("detail"), claimed[0].get("evidence_sha256")) != (outcome.state, outcome.digest):
        verdict = verdict.refused(
            RefusalCode.OUTCOME_MISMATCH, "the task's artifacts or status are not those that were signed"
        )
    if not sent.issubset(request_digests(verdict)):
        verdict = verdict.refused(RefusalCode.REQUEST_MISMATCH, "the receipt does not answer the message that was sent")
    return verdict


def request_digests(verdict: Verdict) -> list[str]:
    return [str(each.get("evidence_sha256")) for each in claims_of(verdict.receipt or {"claims": []}, REQUEST)]


def bind_event(verdict: Verdict, event: Event, limits: Limits) -> Verdict:
    """Binds to one event met by itself, which must be a whole, finished task."""
    view = TaskView(limits.artifacts_per_task)
    try:
        view.apply(event)
    except Malformed as error:
        return ambiguous(verdict, error)
    if event.kind != TASK:
        return partial(verdict, "this is one event of a task, not the whole task")
    if view.outcome is None:
        return verdict.refused(RefusalCode.OUTCOME_MISMATCH, "the task has not finished")
    return bind(verdict, view.outcome)


def ambiguous(verdict: Verdict, error: Malformed) -> Verdict:
    return verdict.refused(RefusalCode.AMBIGUOUS_TASK, str(error))


def partial(verdict: Verdict, why: str) -> Verdict:
    return verdict.refused(RefusalCode.PARTIAL_VIEW, why)
