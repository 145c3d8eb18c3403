"""Decides whether a request, with the receipts that it brings, reaches the agent.

With `trusted_callers`, an unreadable request, an unknown JSON-RPC method and a push without a receipt are refused too,
since each could be a message. A caller's signature does not stand in for the receipt that the mode `require` demands.
"""

from typing import Literal, get_args

from ..base import telemetry
from ..base.errors import ConfigError, LedgerUnavailable, Malformed
from ..base.limits import Limits
from ..format.receipt import CALLER_SLOT
from ..format.results import UNVERIFIABLE_KEY, Reason
from ..ledger.protocol import Receive
from ..ledger.schema import hashed
from ..verify import binding
from ..verify.callers import as_upstream
from ..verify.verdict import RefusalCode, Verdict, report
from ..wire import refusals
from ..wire.calls import OUTDATED, PUSH, UNKNOWN, Call
from ..wire.dialects import REST_03, REST_1
from ..wire.digests import TaskView
from ..wire.events import MESSAGE, STATUS
from ..wire.refusals import Refuse
from ..wire.requests import Unreadable
from ..wire.saved import read_saved
from .callers import Callers
from .needs import Compute, Consume, Steps, Verify
from .tasks import PartialView, complete

Mode = Literal["observe", "refuse", "require"]


class Admission:
    """`names_issuers` says that a list of trusted issuers judges each receipt.

    With `withholds`, no outcome may go out unsigned, so no request passes whose outcome could not be signed.
    """

    def __init__(
        self,
        mode: Mode,
        limits: Limits,
        *,
        single_use: bool,
        names_issuers: bool,
        withholds: bool = False,
        callers: Callers | None = None,
    ) -> None:
        self._needs_signature = bool(callers and callers.required)
        if mode not in get_args(Mode):
            raise ConfigError(f"the mode must be one of {', '.join(get_args(Mode))}")
        if mode == "require" and not names_issuers:
            raise ConfigError("requiring receipts needs a list of trusted issuers, since anyone can make a DID")
        if single_use and not (names_issuers or self._needs_signature):
            raise ConfigError(
                "single use needs a list of trusted issuers or callers, since anyone can make new receipts"
            )
        if single_use and mode == "observe":
            raise ConfigError("single use refuses requests, which the mode observe never does")
        if self._needs_signature and mode == "observe":
            raise ConfigError("a list of trusted callers refuses requests, which the mode observe never does")
        self.mode = mode
        self.callers = callers
        self.withholds = withholds
        self._limits = limits
        self._single_use = single_use
        self._names_issuers = names_issuers

    def verdicts(self, call: Call, can_fetch: bool) -> Steps[tuple[Verdict, ...]]:
        found: list[Verdict] = []
        if call.operation == PUSH:
            found.append((yield from self._push_verdict(call, can_fetch)))
        else:
            for receipt in call.receipts:
                found.append(as_upstream((yield Verify(receipt, call.size))))
        yield from self._record(call, found)
        return tuple(found)

    def refusal(self, call: Call, verdicts: tuple[Verdict, ...], signature: Verdict | None) -> Refuse | None:
        if self.mode != "observe" and self.callers and signature is not None and self.callers.refuses(signature):
            refusal = not_accepted(signature, "signature")
            return refusal._replace(message=refusal.message + self.callers.advice(signature))
        # A push brings a receipt for itself. Without one, it may be a message on a route that we did not know.
        may_send = call.sends or call.operation in (UNKNOWN, OUTDATED) or (call.operation == PUSH and not verdicts)
        if self._needs_signature and may_send and not signature:
            message = f"This agent requires a signature from a caller that it trusts, at metadata['{CALLER_SLOT}']."
            return Refuse(refusals.REQUIRED, message, {"reason": Reason.NO_RECEIPT})
        if self.mode != "observe" and not all(verdicts):
            # A retry cannot help while any receipt is refused for good, so those come first.
            return not_accepted(min((each for each in verdicts if not each), key=_may_pass_later))
        if self.mode == "require" and not verdicts and (call.sends or call.operation in (PUSH, UNKNOWN, OUTDATED)):
            message = "This agent requires a receipt from an issuer that it trusts, at metadata['signed-receipts/v1']."
            return Refuse(refusals.REQUIRED, message, {"reason": Reason.NO_RECEIPT})
        if self.withholds and call.operation == OUTDATED:
            return self.unreadable(Unreadable("it is in A2A 0.1; use 0.3 or 1.0", call, suspect=False))
        return None

    def unreadable(self, problem: Unreadable) -> Refuse | None:
        demands = self.withholds or self._needs_signature or self.mode == "require"
        refused = demands or (self.mode == "refuse" and problem.suspect)
        telemetry.count("unreadable_requests", action="refused" if refused else "passed")
        message = f"The request cannot be checked for receipts: {problem}."
        return Refuse(problem.kind, message, {}) if refused else None

    def consume(self, call: Call, verdicts: tuple[Verdict, ...], signature: Verdict | None) -> Steps[Refuse | None]:
        # Only what a list has judged, or strangers could fill the ledger with tokens.
        judged = [*(verdicts if self._names_issuers else ()), *filter(None, [signature])]
        if not (self._single_use and judged):
            return None
        tokens = {hashed("receipt", r["issuer"], r["content_id"]): each for each in judged if (r := each.receipt)}
        try:
            spent = yield Consume(tokens)
        except LedgerUnavailable:
            message = "Whether the receipt was used before cannot be checked just now. A retry may help."
            return Refuse(refusals.UNAVAILABLE, message, {})
        why = "an earlier request used this receipt"
        refused = [tokens[token].refused(RefusalCode.ALREADY_USED, why) for token in spent]
        yield from self._record(call, refused)
        return not_accepted(refused[0]) if refused else None

    def _record(self, call: Call, verdicts: list[Verdict]) -> Steps[None]:
        for verdict in verdicts:
            report(
                verdict, "push" if call.operation == PUSH else "signature" if verdict.kind == "request" else "request"
            )
            yield Receive(verdict, self._names_issuers)

    def _push_verdict(self, call: Call, can_fetch: bool) -> Steps[Verdict]:
        try:
            event = read_saved(call.params)
            if event.dialect is REST_03:  # no SDK pushes that, and a handler that reads 1.0 would miss parts of it
                event = read_saved(call.params, REST_1.name)
            if event.receipt is None:
                raise Malformed("the receipt is not in the event's metadata")
        except Malformed as error:
            return Verdict(Reason.MALFORMED, str(error))
        verdict: Verdict = yield Verify(event.receipt, call.size)
        if event.kind == MESSAGE:
            return binding.partial(verdict, "this is a message, not the whole task")
        supplement = None if event.reply_receipt is None else (yield Verify(event.reply_receipt, call.size))
        if event.kind == STATUS and can_fetch and verdict:
            view = TaskView(self._limits.artifacts_per_task)
            try:
                yield Compute(call.size, view.apply, (event,))
                if view.outcome:
                    yield from complete(view)
                    return binding.bind(verdict, view, supplement)
            except (PartialView, Malformed) as error:
                return binding.partial(verdict, str(error))
        bound: Verdict = yield Compute(call.size, binding.bind_event, (verdict, event, self._limits, supplement))
        return bound


def _may_pass_later(verdict: Verdict) -> bool:
    return verdict.result == UNVERIFIABLE_KEY and not verdict.refusals


def not_accepted(verdict: Verdict, what: str = "receipt") -> Refuse:
    # Only codes go to the caller: why a fetch failed would let a stranger map our network.
    codes = ",".join(each.code for each in verdict.refusals)
    facts = {"result": verdict.result, "reason": str(verdict.reason), "refusals": codes}
    if _may_pass_later(verdict):
        message = f"The {what}'s key could not be resolved (UNVERIFIABLE_KEY). A retry may help."
        return Refuse(refusals.UNVERIFIABLE, message, facts)
    why = codes if verdict.reason in (Reason.KEY_RESOLVED, Reason.DID_UNRESOLVABLE) else verdict.reason
    step = "Send a new one, or ask the agent's operator what it accepts."
    return Refuse(refusals.REFUSED, f"The {what} was not accepted ({verdict.result}: {why}). {step}", facts)
