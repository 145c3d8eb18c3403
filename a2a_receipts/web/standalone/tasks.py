"""Whether the receipt in a saved task or message is for exactly that task or message."""

from typing import Any

from .basics import MAX_FILE, Stop, need
from .binding import MISMATCH, OTHER_DETAILS, OTHER_MESSAGES, bind
from .documents import Trust
from .events import REPLY_SLOT, SLOT, Event, is_error
from .jsontext import parse
from .receipts import check_receipt
from .request import ANY_REQUEST
from .saved import read_saved, refuse_strays, strays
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
    found["not_checked"].append(ANY_REQUEST)
    for each in found["refusals"]:
        each["detail"] += f". {ROUNDING}" if each["detail"] in (OTHER_MESSAGES, OTHER_DETAILS) else ""
    if not view.has_ended:
        refuse(found, "NOT_FINISHED", f"the task's state is {view.state}")


def verify_task(data: bytes, trust: Trust, dialect: str | None = None) -> Verdict:
    try:
        return check_task(parse(data, MAX_FILE), trust, dialect)
    except Stop as stop:
        return stopped(stop)


def check_task(saved: Any, trust: Trust, dialect: str | None) -> Verdict:
    try:
        need(not (type(saved) is dict and is_error(saved)), "the agent answered with an error, and nobody signs those")
        event = read_saved(saved, dialect)
        own, beside = map(event.receipt_in, (SLOT, REPLY_SLOT))
        need(own is not None or beside is not None, "the task carries no receipt", "NO_RECEIPT")
    except Stop as stop:
        return stopped(stop)
    found = check_receipt(lambda: beside if own is None else own, trust)
    if found["result"] == "VALID":
        bind_saved(found, event, trust)
    return refuse_strays(found, strays(saved))
