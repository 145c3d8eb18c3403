"""How a call ended, in words or as JSON, and what to do next.

The answer is the artifacts and the status message, or a bare Message. Without those, it is the agent's other messages,
if the receipt covers them. On a later turn, a stream shows only that turn's artifacts, and a blocking call shows all.
"""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress

from ..base.encoding import printable
from ..base.errors import Malformed
from ..evidence.answer import as_text, passages
from ..evidence.exchange import Answered, Reply
from ..format import jsontext
from ..format.results import Reason
from ..verify.verdict import RefusalCode, Verdict
from ..wire import media
from ..wire.dialects import PAUSED
from .reporting import KEY_ADVICE, causes, heading, signed_by

_CHANGED = "Something between you and the agent may have changed the {}. Do not act on this reply."
_ADVICE: dict[str, str] = {
    Reason.NO_RECEIPT: "The agent does not sign this kind of reply, or the receipt was lost on the way. "
    "Its operator can add receipts with our middleware, or with `a2a-receipts proxy`.",
    Reason.DID_UNRESOLVABLE: "The issuer's key could not be had, which neither proves nor disproves the receipt. "
    "Try again later. If the agent's DID is not published, as on localhost, name it with --issuer DID and give its "
    "document with --did-documents: the did.json that `a2a-receipts init` wrote.",
    RefusalCode.UNEXPECTED_ISSUER: "Anyone can make a DID and sign with it. If you know from the agent's operator "
    "that this one is theirs, name it with --issuer DID.",
    RefusalCode.REQUEST_MISMATCH: _CHANGED.format("message"),
    **dict.fromkeys(
        (
            Reason.BAD_SIGNATURE,
            Reason.CONTENT_ID_MISMATCH,
            Reason.MALFORMED,
            RefusalCode.OUTCOME_MISMATCH,
            RefusalCode.TASK_MISMATCH,
        ),
        _CHANGED.format("reply"),
    ),
    RefusalCode.PARTIAL_VIEW: "If a stream left out part of the task, try without --stream. "
    "If the agent's receipts do not bind its messages, its operator has to upgrade a2a-receipts.",
}
_UNBOUND = "The agent answered only in messages that its receipt does not cover, so they are not shown."


def refusal_in_words(verdict: Verdict) -> Iterator[str]:
    yield heading(verdict)
    advice = {str(code): text for code, text in KEY_ADVICE.items()} | _ADVICE
    codes = (verdict.reason, *(refusal.code for refusal in verdict.refusals))
    yield from (f"  {line}" for line in causes(verdict))
    yield "\nThe answer is not shown. The agent may still have acted on your message."
    yield from dict.fromkeys(advice[code] for code in codes if code in advice) or [verdict.next_step]


def answer_in_words(answered: Answered) -> Iterator[str]:
    verdict, said = answered.verdict, passages(answered)
    if said:
        yield as_text(said).rstrip("\n") + "\n"
    yield heading(verdict)
    yield f"  {signed_by(verdict)}"
    if not said:
        yield f"  {_UNBOUND if said is None else 'The reply holds no answer.'}"
    if answered.state in PAUSED:
        flags = " ".join(f"--{name}={shlex.quote(value)}" for name, value in _ids(answered).items() if value)
        yield f"  The task is paused ({answered.state}). Continue it with: {printable(flags, len(flags))}"
    elif answered.state not in ("completed", None):
        yield f"  The task did not complete: it ended as {answered.state}."
    yield "\nNot checked:"
    yield from (f"  - {printable(each, 1000)}" for each in verdict.not_checked)


def as_json(verdict: Verdict, answered: Answered | None) -> str:
    shown = {"answer": None, "parts": None, "state": None, "task": None, "context": None}
    if not answered:
        return json.dumps(verdict.to_json() | shown)
    found = {name: value or None for name, value in _ids(answered).items()} | {"state": answered.state}
    if (said := passages(answered)) is None:
        return json.dumps(verdict.to_json() | shown | found)
    content = {"answer": as_text(said), "parts": [part for parts in said for part in parts]}
    return json.dumps(verdict.to_json() | shown | found | content)


def _ids(answered: Answered) -> dict[str, str]:
    contexts = (each for event in answered.events if type(each := event.body.get("contextId")) is str)
    return {"task": answered.events[0].task_id if answered.state else "", "context": next(filter(None, contexts), "")}


def error_in_words(reply: Reply) -> str:
    """The caller makes it printable."""
    what, told = f"HTTP {reply.status}", ""
    with suppress(Malformed, IndexError):
        value = jsontext.loads(reply.frames()[-1].data if media.is_event_stream(reply.content_type) else reply.body)
        error = value.get("error", value) if type(value) is dict else None
        if type(error) is dict:
            what = f"code {error['code']}" if reply.status == 200 and "code" in error else what
            error = error.get("message")
        told = f": {error}" if type(error) is str else ""
    advice = "; give credentials with --header" if reply.status in (401, 403) else ""
    return f"the agent answered with an error, which nobody has signed ({what}){told}{advice}"
