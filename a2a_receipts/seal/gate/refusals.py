"""How the gate tells a caller that its action was blocked."""

from aiohttp import web

from ...adapters.aiohttp.server import to_response
from ...wire.calls import Call
from ...wire.refusals import UNAVAILABLE, ErrorKind, error_reply
from ..format.next_steps import NEXT_STEPS
from ..format.seal import Blocked

BLOCKED = ErrorKind(-31092, 403, "PERMISSION_DENIED", "ACTION_BLOCKED", "a2a-receipts")
MAY_PASS_LATER = (
    "LEDGER_UNAVAILABLE",
    "REVOCATIONS_UNAVAILABLE",
    "KEY_UNRESOLVABLE",
    "AGENT_PATH_WRONG",
    "AGENT_UNAVAILABLE",
)


def refusal(call: Call | None, blocked: Blocked, **metadata: str) -> web.Response:
    # Why a fetch failed would let a stranger map our network.
    later = blocked.code in MAY_PASS_LATER
    why = "a control is unavailable; a retry may help" if later else blocked.detail
    message = f"The action was blocked ({blocked.code}): {why}."
    if blocked.code in NEXT_STEPS and "desk" not in metadata:  # what the desk said comes with its own advice
        message += f" {NEXT_STEPS[blocked.code]}"
    reply = error_reply(call, UNAVAILABLE if later else BLOCKED, message, reason=blocked.code, **metadata)
    return to_response(reply)
