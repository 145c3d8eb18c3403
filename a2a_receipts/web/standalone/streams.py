"""A stream that was saved without its request, followed as the reply to the message that its receipt names."""

import re
from contextlib import suppress
from typing import Any

from .basics import Object, Stop
from .documents import Trust
from .events import REPLY_SLOT, SLOT, Event
from .exchange import CUT_SHORT, LACKS_TASK, Exchange, Refused
from .opening import Stream
from .parts import child, children
from .receipts import check_receipt
from .replies import Reply, frame_event, parse_traffic
from .request import ANY_REQUEST, OTHER_TURNS, Request
from .saved import dialect_of_stream, refuse_strays, strays
from .verdicts import Verdict, refuse, stopped

SEEMS_CUT_SHORT = "the stream seems cut short: it ends before the event that carries its receipt"
BETWEEN_EVENTS = "any text between the stream's A2A events: comments, ids, keep-alives and events of other names"
LATER_TURN = "this is a later turn of the task, and the file lacks what came before"


def objects_in(stream: Stream) -> list[Object]:
    values = []
    for _, data in stream.frames:
        with suppress(Stop):
            values.append(parse_traffic(data))
    return [each for each in values if type(each) is dict]


def last_receipts(events: list[Event]) -> list[Any]:
    """Of the last event that carries any: the task's own, and then the reply's."""
    for event in reversed(events):
        with suppress(Stop):
            if found := [each for each in map(event.receipt_in, (SLOT, REPLY_SLOT)) if each is not None]:
                return found
    return []


def events_of(stream: Stream, dialect: str) -> list[Event]:
    events: list[Event] = []
    for place, frame in enumerate(stream.frames, 1):
        try:
            events += filter(None, [frame_event(*frame, dialect)])
        except Stop as stop:
            if stream.is_open and place == len(stream.frames) and not last_receipts(events):
                raise Stop("NO_RECEIPT", CUT_SHORT) from None
            cause = re.sub(r" \(line \d+, column \d+\)", "", stop.args[1])  # those count within the event
            raise Stop("MALFORMED", f"the event on line {stream.starts[place - 1]} cannot be read: {cause}") from None
    return events


def claimed_request(events: list[Event], receipts: list[Any], dialect: str) -> Request:
    """The receipts are unchecked yet, and are then held to what they say.

    A reply to a message must show all that the agent said, whereas a task that is only read may show none of it.
    """
    listed = [[one for one in children(each, "claims") if child(one, "type") == "a2a.request"] for each in receipts]
    is_later_turn = any(len({str(claim.get("evidence_sha256")) for claim in each}) > 1 for each in listed)
    request = Request(dialect, events[0].task_id if is_later_turn else "", streams=True)
    if listed and listed[-1]:
        request.digest = str(listed[-1][-1].get("evidence_sha256"))
        request.address = request.tenantless = str(listed[-1][-1].get("address_sha256", ""))
    return request


def follow_stream(stream: Stream, trust: Trust, dialect: str) -> Verdict:
    receipts = []
    try:
        receipts = last_receipts(events := events_of(stream, dialect))
        exchange = Exchange(claimed_request(events, receipts, dialect), trust)
        return exchange.stream(events, Reply(200, "", b""))
    except Refused as refused:
        return dict(refused.args[0])
    except Stop as stop:
        if stop.args[0] == "MALFORMED" and receipts:
            return refuse(check_receipt(lambda: receipts[0], trust), "AMBIGUOUS_TASK", stop.args[1])
        return stopped(Stop("NO_RECEIPT", SEEMS_CUT_SHORT) if stop.args[1] == CUT_SHORT else stop)


def verify_stream(stream: Stream, trust: Trust, dialect: str | None) -> Verdict:
    values = objects_in(stream)
    found = follow_stream(stream, trust, dialect or dialect_of_stream(values))
    if found["result"] != "VALID":
        return found
    if [each["detail"] for each in found["refusals"]] == [LACKS_TASK]:
        found["refusals"][0]["detail"] = LATER_TURN
    kept = [each for each in found["not_checked"] if each not in (OTHER_TURNS, ANY_REQUEST)]
    found["not_checked"] = [*kept, ANY_REQUEST, BETWEEN_EVENTS]
    return refuse_strays(found, {name for each in values for name in strays(each)})
