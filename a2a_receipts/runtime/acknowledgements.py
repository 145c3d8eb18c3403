"""The route at which an agent takes its callers' acknowledgements.

An acknowledgement is posted as the whole JSON body. The path is the JSON-RPC endpoint's without a closing slash, or the
one before the HTTP+JSON route, followed by `/receipts:acknowledge`. Errors have the shape of HTTP+JSON in A2A 1.0.

- 200, `{"acknowledged": true}`: the ledger holds it, or the same caller's earlier one for that receipt.
- 400: it is not accepted. A receipt that the ledger lacks gives ANSWER_MISMATCH.
- 405, 413 and 501: it was not posted, it is too large, or the agent keeps no ledger.
- 503: the caller's key or the ledger cannot be had, or the day's quota is spent. A retry may help.

No caller can be made to acknowledge, so a missing acknowledgement proves nothing.
"""

import json
from collections.abc import Awaitable, Callable

from ..base.errors import Malformed
from ..core.admission import not_accepted
from ..core.callers import Callers
from ..core.needs import Steps
from ..format import jsontext
from ..verify.verdict import Verdict
from ..wire import refusals
from ..wire.calls import UNKNOWN, Call
from ..wire.dialects import REST_1
from ..wire.refusals import ErrorKind, Refuse, Reply
from .incoming import Incoming

_NOT_POSTED = ErrorKind(-32600, 405, "UNIMPLEMENTED", "UNSUPPORTED_OPERATION")
_NOT_KEPT = _NOT_POSTED._replace(http_status=501)

Run = Callable[[Steps[Verdict | Refuse]], Awaitable[Verdict | Refuse]]


async def take_acknowledgement(request: Incoming, callers: Callers, run: Run, limit: int, *, durable: bool) -> Reply:
    if request.method != "POST":
        reply = _error(Refuse(_NOT_POSTED, "An acknowledgement is posted.", {}))
        return reply._replace(headers=reply.headers | {"Allow": "POST"})
    if not durable:
        return _error(Refuse(_NOT_KEPT, "This agent has no ledger to keep acknowledgements in.", {}))
    body = bytearray()
    try:
        while len(body) <= limit and request.read and (chunk := await request.read()):
            body += chunk
        if len(body) > limit:
            return _error(Refuse(refusals.TOO_LARGE, f"An acknowledgement may take {limit} bytes at most.", {}))
        receipt = jsontext.loads(bytes(body))
    except Malformed as error:
        return _error(Refuse(refusals.UNREADABLE, f"The acknowledgement cannot be read: {error}.", {}))
    outcome = await run(callers.acknowledge(receipt))
    if not isinstance(outcome, Verdict):
        return _error(outcome)
    if not outcome:
        return _error(not_accepted(outcome, "acknowledgement"))
    return Reply(200, {"Content-Type": "application/json"}, json.dumps({"acknowledged": True}).encode())


def _error(refusal: Refuse) -> Reply:
    """In the shape of HTTP+JSON, whatever the dialect of the call that is acknowledged."""
    return refusal.reply(Call(REST_1, UNKNOWN, ""))
