"""Decides whether a request, with the receipts that it brings, reaches the agent."""

import asyncio
import logging
from typing import Literal, get_args

from ..base import telemetry
from ..base.errors import ConfigError, LedgerUnavailable, Malformed, cause_of
from ..base.limits import Limits
from ..format.results import UNVERIFIABLE_KEY, Reason
from ..ledger.protocol import Ledger
from ..ledger.schema import hashed
from ..verify import binding
from ..verify.verdict import RefusalCode, Verdict
from ..verify.verifier import Verifier
from ..wire import refusals
from ..wire.calls import PUSH, UNKNOWN, Call
from ..wire.dialects import REST_03, REST_1
from ..wire.digests import TaskView
from ..wire.events import STATUS
from ..wire.refusals import Reply, error_reply
from ..wire.saved import read_saved
from ..wire.sniffing import ReceiptFinder
from .fetching import FetchTask, fetch_finished
from .offload import by_size
from .request import Incoming, Unreadable

Mode = Literal["observe", "refuse", "require"]


def report(verdict: Verdict, where: str) -> None:
    refusal = verdict.refusals[0].code if verdict.refusals else ""
    telemetry.count("verdicts", where=where, result=verdict.result, reason=str(verdict.reason), refusal=refusal)
    if not verdict:
        telemetry.event(logging.WARNING, "receipt_not_accepted", where=where, verdict=str(verdict))


class Admission:
    def __init__(self, verifier: Verifier, mode: Mode, limits: Limits, single_use: bool) -> None:
        if mode not in get_args(Mode):
            raise ConfigError(f"the mode must be one of {', '.join(get_args(Mode))}")
        if mode == "require" and not verifier.names_its_issuers:
            raise ConfigError("requiring receipts needs a list of trusted issuers, since anyone can make a DID")
        if single_use and not verifier.names_its_issuers:
            raise ConfigError("single use needs a list of trusted issuers, since anyone can make new receipts")
        if single_use and mode == "observe":
            raise ConfigError("single use refuses requests, which the mode observe never does")
        self._verifier = verifier
        self._single_use = single_use
        self._mode = mode
        self._limits = limits

    async def verdicts(self, call: Call, fetch: FetchTask | None, ledger: Ledger) -> tuple[Verdict, ...]:
        if call.operation == PUSH:
            found = await self._push_verdicts(call, fetch)
        else:
            found = [await self._verifier.verify_value(receipt, call.size) for receipt in call.receipts]
        for verdict in found:
            self._record(call, verdict, ledger)
        return tuple(found)

    async def consume(self, call: Call, verdicts: tuple[Verdict, ...], ledger: Ledger) -> Reply | None:
        """The last step, so that a request refused for another cause uses up nothing."""
        if not (self._single_use and verdicts):
            return None
        tokens = {hashed("receipt", r["issuer"], r["content_id"]): each for each in verdicts if (r := each.receipt)}
        try:
            spent = await ledger.consume(tokens)
        except LedgerUnavailable:
            message = "Whether the receipt was used before cannot be checked just now. A retry may help."
            return error_reply(call, refusals.UNAVAILABLE, message)
        refused = [
            tokens[token].refused(RefusalCode.ALREADY_USED, "an earlier request used this receipt") for token in spent
        ]
        for verdict in refused:
            self._record(call, verdict, ledger)
        return _refuse(call, refused[0]) if refused else None

    def refusal(self, call: Call, verdicts: tuple[Verdict, ...]) -> Reply | None:
        if self._mode == "observe":
            return None
        # A retry cannot help while any receipt is refused for good, so those come first.
        if refused := sorted((each for each in verdicts if not each), key=_may_pass_later):
            return _refuse(call, refused[0])
        if self._mode == "require" and not verdicts and (call.sends or call.operation in (PUSH, UNKNOWN)):
            message = "This agent requires a receipt from an issuer that it trusts, at metadata['signed-receipts/v1']."
            return error_reply(call, refusals.REQUIRED, message, reason=Reason.NO_RECEIPT)
        return None

    def unreadable(self, problem: Unreadable, request: Incoming) -> Reply | None:
        refused = self._mode == "require" or (self._mode == "refuse" and problem.suspect)
        telemetry.count("unreadable_requests", action="refused" if refused else "passed")
        if not refused:
            if self._mode == "refuse" and problem.too_large and request.cut_off:
                request.cut_off(ReceiptFinder().found_in)
            return None
        kind = refusals.TOO_LARGE if problem.too_large else refusals.UNREADABLE
        return error_reply(problem.route, kind, f"The request cannot be checked for receipts: {problem}.")

    def _record(self, call: Call, verdict: Verdict, ledger: Ledger) -> None:
        report(verdict, "push" if call.operation == PUSH else "request")
        ledger.receive(verdict, named=self._verifier.names_its_issuers)

    async def _push_verdicts(self, call: Call, fetch: FetchTask | None) -> list[Verdict]:
        limits = self._limits
        try:
            event = read_saved(call.params)
            if event.dialect is REST_03:  # no SDK pushes that, and a handler that reads 1.0 would miss parts of it
                event = read_saved(call.params, REST_1.name)
            receipt = event.receipt
        except Malformed as error:
            return [Verdict(Reason.MALFORMED, str(error))] if call.receipts else []
        if receipt is None:
            return [Verdict(Reason.MALFORMED, "the receipt is not in the event's metadata")] if call.receipts else []
        verdict = await self._verifier.verify_value(receipt, call.size)
        if event.kind != STATUS or fetch is None or not verdict:
            return [await by_size(call.size, limits, binding.bind_event, verdict, event, limits)]
        try:
            view = TaskView(limits.artifacts_per_task)
            await by_size(call.size, limits, view.apply, event)
            if view.outcome is None:
                return [binding.bind_event(verdict, event, limits)]
            async with asyncio.timeout(limits.signing_seconds):
                await asyncio.to_thread(view.complete, await fetch_finished(fetch, view.task_id))
        except Exception as error:
            return [binding.partial(verdict, f"the whole task could not be had: {cause_of(error)}")]
        return [binding.bind(verdict, view.outcome)]


def _may_pass_later(verdict: Verdict) -> bool:
    return verdict.result == UNVERIFIABLE_KEY and not verdict.refusals


def _refuse(call: Call, verdict: Verdict) -> Reply:
    # Only codes go to the caller: why a fetch failed would let a stranger map our network.
    codes = ",".join(each.code for each in verdict.refusals)
    facts = {"result": verdict.result, "reason": str(verdict.reason), "refusals": codes}
    if _may_pass_later(verdict):
        message = "The receipt's key could not be resolved (UNVERIFIABLE_KEY). A retry may help."
        return error_reply(call, refusals.UNVERIFIABLE, message, **facts)
    why = codes if verdict.reason in (Reason.KEY_RESOLVED, Reason.DID_UNRESOLVABLE) else verdict.reason
    return error_reply(call, refusals.REFUSED, f"The receipt was not accepted ({verdict.result}: {why}).", **facts)
