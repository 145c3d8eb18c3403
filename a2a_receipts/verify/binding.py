"""Whether a receipt is for the very reply that it is presented with.

Under `a2a.rules`, the digests of `a2a.messages` and `a2a.details` must be equal too, or absent on both sides. If they
are not, the task needs a supplement. One exception holds for a finished task that is saved or read again: it may show
nothing that would need an `a2a.messages` claim, and the verdict then says that it may not show all messages. Of these
two claims only `evidence_sha256` is read; if one is repeated, the last counts.

These rules complete the table of reply receipts in docs/reference/receipt-format.md.

- A message's `contextId` and `taskId` are `""` when missing. The message itself is not among the `items`.
- A message's receipt has the `task_id` `message:` and 32 hex digits, which a verifier does not compare with anything.
- In a pause, `status` is the status message's item, or null. `artifacts` has, for each artifact, its details with
  `sha256` and with `append`, which is true if its start was not shown. `previous` is `""`. A stream's later pause has
  the digest of the pause before it as `previous`, and only the artifacts that changed since, in the order of their
  first change; a task changes all. Chunks after a stream's opening task are no pause, though that task was paused.
- A supplement is read only if the task's receipt has `a2a.rules`, and its two digests are not exactly those shown. It
  must then be accepted, have the same `issuer`, and cite that receipt in its only `a2a.supplements` claim. Its
  `a2a.messages` and `a2a.details` then take the place of that receipt's, with `unlisted` still judged by that receipt.
  In the reply to a message, it lists that message.

A saved task is checked with the receipt under the task's key or, if that is absent or null, with the reply receipt.
With neither, the reason is NO_RECEIPT. After the receipt's own checks, these follow:

1. If the event is ambiguous, refuse it as AMBIGUOUS_TASK, and stop.
2. If it is a status or artifact update, refuse it as PARTIAL_VIEW, and stop.
3. If it is an unfinished task with something under the task's key, refuse it as OUTCOME_MISMATCH, and stop.
4. If it is a task whose `id` is not `task_id`, refuse it as TASK_MISMATCH, and go on.
5. If the receipt's claims of the four types below are not exactly the one that is due, with its `detail` and digest,
   refuse it as OUTCOME_MISMATCH, and go to 8.
6. If there is no `a2a.rules` and the form is unusual, refuse it as AMBIGUOUS_TASK, and go to 8.
7. If there is `a2a.rules`, and `a2a.messages` or `a2a.details` does not fit, refuse it as OUTCOME_MISMATCH, and go on.
   Only a finished task has details.
8. If the task is unfinished, refuse it as NOT_FINISHED, so that no program takes it for an outcome.

From step 4 on, the verdict has a `kind`: `task` if the task is finished, `message`, `pause` in the two waiting states,
or else `progress`. The claim that is due is `a2a.outcome`, `a2a.message`, `a2a.pause` or `a2a.progress` in turn. In a
saved pause or progress, `previous` is `""` and each `append` is false.
"""

from dataclasses import replace

from ..base.encoding import printable
from ..base.errors import Malformed
from ..base.limits import Limits
from ..format.claims import (
    DETAILS,
    MESSAGES,
    OUTCOME,
    RULES,
    STATEMENTS,
    SUPPLEMENTS,
    claims_of,
    request_digests,
)
from ..format.receipt import Receipt
from ..format.results import Reason
from ..wire.digests import TaskView
from ..wire.events import MESSAGE, TASK, Event
from .verdict import RefusalCode, Verdict

UNBOUND = "any task: the receipt was checked by itself"
ANY_REQUEST = "which request the task answers"
_NEVER_BOUND = "metadata and the content behind URLs"
_UNBOUND_BY_FIRST_RULES = "artifact names, descriptions, metadata, history and the content behind URLs"
_ROUNDING = ". If a protobuf reader saved it, rounding may have changed an integer beyond 2^53"
_DIFFERS = {
    MESSAGES: "what the agent said, or the form of its events, is not what was signed",
    DETAILS: "an artifact's name or description, or a large integer, is not what was signed",
}


def no_receipt(detail: str = "the task carries no receipt") -> Verdict:
    return Verdict(Reason.NO_RECEIPT, detail)


def binds_every_answer(receipt: Receipt) -> bool:
    """False for a receipt made by the first rules, which bind only the outcome."""
    return bool(claims_of(receipt, RULES))


def further_digests(receipt: Receipt) -> dict[str, str]:
    return {kind: str(each.get("evidence_sha256")) for kind in _DIFFERS for each in claims_of(receipt, kind)}


def covers(signed: dict[str, str], shown: dict[str, str], *, exactly: bool) -> bool:
    """A task that is read again may be shown without any of its messages."""
    return signed == shown or (not exactly and signed == {MESSAGES: signed.get(MESSAGES), **shown})


def bind(
    verdict: Verdict,
    view: TaskView,
    supplement: Verdict | None = None,
    *,
    asked: str | None = None,
    progress: bool = False,
) -> Verdict:
    """`supplement` is the verdict on the reply receipt beside a finished task's own.

    `asked` is the digest of our message, if the reply answers one. Then no message of the agent's may be missing.
    """
    if (receipt := verdict.receipt) is None:
        return verdict
    due = view.statement(as_progress=progress)
    left = [each for each in verdict.not_checked if each != UNBOUND]
    left += [_NEVER_BOUND if binds_every_answer(receipt) else _UNBOUND_BY_FIRST_RULES, ANY_REQUEST]
    verdict = replace(verdict, not_checked=tuple(left), kind=STATEMENTS[due["type"]])
    if view.closed_by != MESSAGE and receipt["task_id"] != view.task_id:
        verdict = verdict.refused(RefusalCode.TASK_MISMATCH, f"the receipt is for task {printable(receipt['task_id'])}")
    claimed = [each for kind in STATEMENTS for each in claims_of(receipt, kind)]
    if len(claimed) != 1 or claimed[0]["type"] != due["type"]:
        return _mismatch(verdict, f"the receipt does not have exactly one {due['type']} claim")
    if any(claimed[0].get(name) != due[name] for name in due):
        why = "the task's artifacts or status are not those that were signed"
        return _mismatch(verdict, why if due["type"] == OUTCOME else _DIFFERS[MESSAGES])
    if not binds_every_answer(receipt):
        return _by_first_rules(verdict, view)
    shown = view.further_digests(request_digests(receipt["claims"]), of_outcome=due["type"] == OUTCOME)
    signed = further_digests(receipt)
    if signed != shown and supplement is not None:
        if not (supplement.receipt and supplement and _supplements(supplement.receipt, receipt)):
            return _mismatch(verdict, "the reply receipt beside the task's own is not accepted, or is for another")
        if asked and asked not in request_digests(supplement.receipt["claims"]):
            return _mismatch(verdict, "the reply was signed for another call than yours")
        signed, is_all = further_digests(supplement.receipt), bool(asked)
    else:
        is_all = signed == shown
    if not covers(signed, shown, exactly=bool(asked) or due["type"] != OUTCOME):
        return _mismatch(verdict, _DIFFERS[DETAILS if signed.get(DETAILS) != shown.get(DETAILS) else MESSAGES])
    return verdict if is_all else verdict.leaving_open("that the reply shows all of the agent's messages")


def bind_event(verdict: Verdict, event: Event, limits: Limits, supplement: Verdict | None = None) -> Verdict:
    """Binds to one event met by itself. Only a message or a whole, finished task is accepted."""
    view = TaskView(limits.artifacts_per_task)
    try:
        view.apply(event)
        if event.kind not in (TASK, MESSAGE):
            return partial(verdict, "this is one event of a task, not the whole task")
        if not view.ended and event.receipt is not None:
            return _mismatch(verdict, "the task has not finished")
        verdict = bind(verdict, view, supplement)
    except Malformed as error:
        return ambiguous(verdict, error)
    if verdict.refusals and (last := verdict.refusals[-1]).detail in _DIFFERS.values():
        verdict = replace(verdict, refusals=(*verdict.refusals[:-1], last._replace(detail=last.detail + _ROUNDING)))
    return verdict if view.ended else verdict.refused(RefusalCode.NOT_FINISHED, f"the task's state is {view.state}")


def ambiguous(verdict: Verdict, error: Malformed) -> Verdict:
    return verdict.refused(RefusalCode.AMBIGUOUS_TASK, str(error))


def partial(verdict: Verdict, why: str) -> Verdict:
    return verdict.refused(RefusalCode.PARTIAL_VIEW, why)


def _mismatch(verdict: Verdict, why: str) -> Verdict:
    return verdict.refused(RefusalCode.OUTCOME_MISMATCH, why)


def _supplements(supplement: Receipt, receipt: Receipt) -> bool:
    cited = [each.get("evidence_sha256") for each in claims_of(supplement, SUPPLEMENTS)]
    return cited == [receipt["content_id"]] and supplement["issuer"] == receipt["issuer"]


def _by_first_rules(verdict: Verdict, view: TaskView) -> Verdict:
    if view.unusual:
        return ambiguous(verdict, Malformed("the reply has a form that its receipt cannot vouch for"))
    if view.reordered:
        return _mismatch(verdict, "the artifacts came in another order than they were signed in")
    return verdict.leaving_open("chunks that a later one replaced") if view.replaced else verdict
