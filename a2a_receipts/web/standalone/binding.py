"""Whether a VALID receipt is for exactly the reply that a view shows."""

from typing import Any

from .basics import Object, Stop, need
from .documents import Trust
from .receipts import NO_TASK, check_receipt, claims_of, evidence_in
from .verdicts import Verdict, refuse
from .view import View

STATEMENTS = {"task": "a2a.outcome", "message": "a2a.message", "pause": "a2a.pause", "progress": "a2a.progress"}
MISMATCH = "OUTCOME_MISMATCH"
OTHER_MESSAGES = "what the agent said, or the form of its events, is not what was signed"
OTHER_DETAILS = "an artifact's name or description, or a large integer, is not what was signed"


def further_digests(receipt: Object) -> list[str | None]:
    return [[None, *evidence_in(receipt, kind)][-1] for kind in ("a2a.messages", "a2a.details")]


def compare(receipt: Object, view: View, trust: Trust, supplement: Any, asked: str) -> list[str]:
    """Stops with a refusal. Gives what it had to leave open."""
    due, claims = STATEMENTS[view.kind], claims_of(receipt, *STATEMENTS.values())
    need([each["type"] for each in claims] == [due], f"the receipt does not have exactly one {due} claim", MISMATCH)
    fits = (claims[0].get("detail"), claims[0].get("evidence_sha256")) == view.statement()
    need(fits or view.kind != "task", "the task's artifacts or status are not those that were signed", MISMATCH)
    need(fits, OTHER_MESSAGES, MISMATCH)
    if not claims_of(receipt, "a2a.rules"):
        need(not view.is_unusual, "the reply has a form that its receipt cannot vouch for", "AMBIGUOUS_TASK")
        need(not view.is_reordered, "the artifacts came in another order than they were signed in", MISMATCH)
        return ["chunks that a later one replaced"] if view.has_replaced else []
    shown = view.further_digests(evidence_in(receipt, "a2a.request"))
    if further_digests(receipt) == shown:
        return []
    if supplement is not None:
        is_sound = check_receipt(lambda: supplement, trust)["accepted"] and supplement["issuer"] == receipt["issuer"]
        is_for_it = is_sound and evidence_in(supplement, "a2a.supplements") == [receipt["content_id"]]
        need(is_for_it, "the reply receipt beside the task's own is not accepted, or is for another", MISMATCH)
        is_ours = not asked or asked in evidence_in(supplement, "a2a.request")
        need(is_ours, "the reply was signed for another call", MISMATCH)
    messages, details = further_digests(supplement or receipt)
    need(details == shown[1], OTHER_DETAILS, MISMATCH)
    # A finished task that is read again may be shown without any of its messages.
    need(messages == shown[0] or (shown[0] is None and view.kind == "task" and not asked), OTHER_MESSAGES, MISMATCH)
    return [] if asked else ["that the reply shows all of the agent's messages"]


def bind(found: Verdict, view: View, trust: Trust, supplement: Any = None, asked: str = "") -> None:
    """`supplement` is the reply receipt beside a finished task's own.

    `asked` is the digest of the message that the reply answers. Then no message of the agent's may be missing.
    """
    receipt = found["receipt"]
    unbound = "metadata" if claims_of(receipt, "a2a.rules") else "artifact names, descriptions, metadata, history"
    found["kind"] = view.kind
    found["not_checked"].remove(NO_TASK)
    found["not_checked"].append(f"{unbound} and the content behind URLs")
    if view.kind != "message" and receipt["task_id"] != view.task_id:
        refuse(found, "TASK_MISMATCH", "the receipt is for another task")
    try:
        found["not_checked"] += compare(receipt, view, trust, supplement, asked)
    except Stop as stop:
        refuse(found, "AMBIGUOUS_TASK" if stop.args[0] == "MALFORMED" else stop.args[0], stop.args[1])
