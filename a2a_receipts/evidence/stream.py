"""Checks a stream that was saved without its request, by the steps of a live strict client. Nothing is sent."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from yarl import URL

from ..base.errors import Malformed, ReceiptsError
from ..core.client import ClientCall
from ..core.conversations import Conversations
from ..core.needs import Deliver, Need, Verify
from ..format import jsontext
from ..format.claims import REQUEST
from ..format.results import Reason
from ..runtime.driver import drive
from ..verify.binding import ANY_REQUEST, ambiguous, no_receipt
from ..verify.verdict import ReceiptRefused, Verdict
from ..verify.verifier import Verifier
from ..wire.asked import Asked
from ..wire.calls import STREAM, Call
from ..wire.dialects import Dialect
from ..wire.events import ERROR, Event
from ..wire.own_calls import OwnCall
from ..wire.replies import read_frame
from ..wire.saved import dialect_of_stream
from ..wire.sse import Frame
from .replay import OneIssuer

LATER_TURN = "this is a later turn of the task, and the file lacks what came before"

_NOWHERE = URL("https://saved.invalid")
_OTHER_MESSAGES = "the task's other messages, which this client did not send"
_CUT_SHORT = "the stream seems cut short: it ends before the event that carries its receipt"


class UnreadableEvent(Malformed):
    def __init__(self, index: int, cause: Malformed) -> None:
        super().__init__(str(cause))
        self.index = index  # among the frames


async def check_stream(frames: list[Frame], verifier: Verifier, dialect_name: str | None = None) -> Verdict:
    """Raises UnreadableEvent, since only the caller knows where a frame stood."""
    dialect = dialect_of_stream(values_in(frames), dialect_name)
    events: list[Event] = []
    for index, frame in enumerate(frames):
        try:
            if frame.data and (event := read_frame(frame, dialect)):
                events.append(event)
        except Malformed as error:
            if frame.cut_short and not _last_receipts(events):
                return no_receipt(_CUT_SHORT)
            raise UnreadableEvent(index, error) from None
    receipts = _last_receipts(events)
    try:
        verdict = await _play(events, _as_asked(events, receipts, dialect), verifier)
    except ReceiptRefused as refused:
        verdict = refused.verdict
    except Malformed as error:
        if not receipts:
            return Verdict(Reason.MALFORMED, f"the stream cannot be checked: {error}")
        verdict = ambiguous(await verifier.verify_value(receipts[0]), error)
    if verdict.receipt is None:
        return no_receipt(_CUT_SHORT) if verdict.detail.startswith("the stream ended before") else verdict
    left_open = tuple(each for each in verdict.not_checked if each != _OTHER_MESSAGES)
    return replace(verdict, not_checked=left_open).leaving_open(ANY_REQUEST)


def values_in(frames: Iterable[Frame]) -> Iterator[dict[str, Any]]:
    for frame in frames:
        with suppress(Malformed):
            if frame.data and type(value := jsontext.loads_traffic(frame.data)[0]) is dict:
                yield value


def _last_receipts(events: list[Event]) -> list[Any]:
    """Of the last event that carries any: the task's own, and then the reply's."""
    for event in reversed(events):
        with suppress(Malformed):
            if found := [each for each in (event.receipt, event.reply_receipt) if each is not None]:
                return found
    return []


def _as_asked(events: list[Event], receipts: list[Any], dialect: Dialect) -> OwnCall:
    """The call that the receipts say was made. They are unchecked yet, and are then held to what they say.

    A reply to a message must show all that the agent said, whereas a task that is only read may show none of it.
    """
    requests = [_request_claims(each) for each in receipts] or [[]]
    is_later_turn = any(len({str(claim.get("evidence_sha256")) for claim in each}) > 1 for each in requests)
    call = Call(dialect, STREAM, "", task_id=events[0].task_id if is_later_turn else "")
    for claim in requests[-1][-1:]:
        address = str(claim.get("address_sha256", ""))
        return OwnCall(call, Asked(str(claim.get("evidence_sha256")), address, "", "", address), blocks=False)
    return OwnCall(call, None, blocks=False)


def _request_claims(receipt: Any) -> list[dict[str, Any]]:
    claims = receipt["claims"] if type(receipt) is dict and type(receipt.get("claims")) is list else []
    return [each for each in claims if type(each) is dict and each.get("type") == REQUEST]


async def _play(events: list[Event], own: OwnCall, verifier: Verifier) -> Verdict:
    """Raises ReceiptRefused or Malformed."""
    verdicts: list[Verdict] = []
    limits = verifier.limits

    async def meet(need: Need) -> Verdict | None:
        if isinstance(need, Verify):
            return await verifier.verify_value(need.receipt)
        if not isinstance(need, Deliver):
            raise ReceiptsError(LATER_TURN)
        if not need.verdict:
            raise ReceiptRefused(need.verdict)
        verdicts.append(need.verdict)
        return None

    call = ClientCall(own, _NOWHERE, OneIssuer(None, allow_messages=False, strict=True), Conversations(limits), limits)
    for event in events:
        await drive(call.receive_event(event, 0), meet, limits)
    await drive(call.receive_end(), meet, limits)
    if events[-1].kind == ERROR:
        return no_receipt("the agent answered with an error, and nobody signs those")
    return verdicts[-1] if verdicts else no_receipt("the stream carries no receipt")
