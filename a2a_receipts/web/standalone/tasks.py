"""Whether the receipt in a saved task or message is for exactly that task or message."""

from .basics import MAX_FILE, Stop, need
from .binding import MISMATCH, OTHER_DETAILS, OTHER_MESSAGES, bind
from .documents import Trust
from .events import REPLY_SLOT, SLOT, Event
from .jsontext import parse
from .receipts import check_receipt
from .saved import read_saved, strays
from .verdicts import Verdict, refuse, stopped
from .view import View

ROUNDING = "If it was saved by a protobuf reader, rounding may have changed an integer beyond 2^53"


def bind_saved(found: Verdict, event: Event, trust: Trust) -> None:
    view, has_own = View(), event.receipt_in(SLOT) is not None
    try:
        view.apply(event)
        need(event.kind in ("task", "message"), "this is one event, not the whole task", "PARTIAL_VIEW")
        need(view.has_ended or not has_own, "the task has not finished", MISMATCH)
    except Stop as stop:
        refuse(found, "AMBIGUOUS_TASK" if stop.args[0] == "MALFORMED" else stop.args[0], stop.args[1])
        return
    bind(found, view, trust, event.receipt_in(REPLY_SLOT) if has_own else None)
    found["not_checked"].append("which request the task answers")
    for each in found["refusals"]:
        each["detail"] += f". {ROUNDING}" if each["detail"] in (OTHER_MESSAGES, OTHER_DETAILS) else ""
    if not view.has_ended:
        refuse(found, "NOT_FINISHED", f"the task's state is {view.state}")


def verify_task(data: bytes, trust: Trust, dialect: str | None = None) -> Verdict:
    try:
        event = read_saved(saved := parse(data, MAX_FILE), dialect)
        own, beside = map(event.receipt_in, (SLOT, REPLY_SLOT))
        need(own is not None or beside is not None, "the task carries no receipt", "NO_RECEIPT")
    except Stop as stop:
        return stopped(stop)
    found = check_receipt(lambda: beside if own is None else own, trust)
    if found["result"] == "VALID":
        bind_saved(found, event, trust)
    if found["accepted"] and (added := strays(saved)):
        refuse(found, "AMBIGUOUS_TASK", f"the receipt does not cover the member {min(added)}")
    return found
