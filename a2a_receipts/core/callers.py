"""Decides what a caller's signature proves, whether its request may pass, and which acknowledgements are kept."""

from typing import Any, NamedTuple

from ..base.errors import LedgerUnavailable
from ..format.results import INVALID, Reason
from ..ledger.protocol import Acknowledge, Receive
from ..verify.callers import bind_signature
from ..verify.verdict import RefusalCode, Verdict, report
from ..wire import refusals
from ..wire.calls import Call
from ..wire.refusals import Refuse
from .needs import Compute, Steps, Verify

# These say that we do not know the signer, and nothing against the request.
_UNKNOWN_SIGNER = (RefusalCode.UNTRUSTED_ISSUER, RefusalCode.ALGORITHM_NOT_ALLOWED, RefusalCode.NOT_ASSERTION_METHOD)
_NOT_NOW = Refuse(refusals.UNAVAILABLE, "The acknowledgement cannot be stored just now. A retry may help.", {})


class Callers(NamedTuple):
    agent: str  # our DID
    home: str  # the path of our public URL
    required: bool  # each message must be signed by one of the trusted callers
    named: bool  # a list judges who may sign

    def judge(self, call: Call, *, relayed: bool) -> Steps[Verdict | None]:
        """`relayed` says that a proxy of ours, which may have another DID, has taken the signature for its own."""
        unbound = yield Verify(call.signature, call.size, of_caller=True)
        verdict: Verdict = yield Compute(call.size, bind_signature, (unbound, call, self.agent, self.home))
        if relayed and any(each.code == RefusalCode.AGENT_MISMATCH for each in verdict.refusals):
            return None
        report(verdict, "signature")
        yield Receive(verdict, self.named)
        return verdict

    def refuses(self, verdict: Verdict) -> bool:
        """Unless one is required, a signature that we merely cannot vouch for counts as none."""
        is_forged = verdict.result == INVALID and verdict.reason is not Reason.UNSUPPORTED_ALGORITHM
        is_misused = any(each.code not in _UNKNOWN_SIGNER for each in verdict.refusals)
        return not verdict and (self.required or is_forged or is_misused)

    def advice(self, verdict: Verdict) -> str:
        codes = [each.code for each in verdict.refusals]
        if RefusalCode.AGENT_MISMATCH in codes:
            return f" This agent is {self.agent}; if it is the one that you mean, pin it as the issuer."
        return " Check your clock." if codes == [RefusalCode.NOT_FRESH] else ""

    def acknowledge(self, receipt: Any) -> Steps[Verdict | Refuse]:
        """The verdict is accepted only once the ledger has the acknowledgement."""
        verdict: Verdict = yield Verify(receipt, of_caller=True)
        try:
            stored: Verdict | None = (yield Acknowledge(self.agent, verdict)) if verdict else verdict
        except LedgerUnavailable:
            return _NOT_NOW
        if stored is None:
            return _NOT_NOW
        report(stored, "acknowledgement")
        return stored
