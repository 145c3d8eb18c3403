"""The result of the checks, and beside it the decision whether to accept."""

import logging
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

from ..base import telemetry
from ..base.encoding import printable, timestamp
from ..base.errors import ReceiptsError
from ..did.history import History
from ..format.results import INVALID, RESULTS, VALID, Reason
from .next_steps import NEXT_STEPS


class RefusalCode(StrEnum):
    """Each member equals its name. docs/reference/reasons.md says what they mean."""

    # The signing key
    KEY_EXPIRED = "KEY_EXPIRED"

    # The policy
    ISSUER_MISMATCH = "ISSUER_MISMATCH"
    AMBIGUOUS_RECEIPT = "AMBIGUOUS_RECEIPT"
    UNTRUSTED_ISSUER = "UNTRUSTED_ISSUER"
    ALGORITHM_NOT_ALLOWED = "ALGORITHM_NOT_ALLOWED"
    NOT_FRESH = "NOT_FRESH"
    NOT_ASSERTION_METHOD = "NOT_ASSERTION_METHOD"
    KEY_OF_ANOTHER_ISSUER = "KEY_OF_ANOTHER_ISSUER"

    # The task that the receipt came with
    TASK_MISMATCH = "TASK_MISMATCH"
    OUTCOME_MISMATCH = "OUTCOME_MISMATCH"
    REQUEST_MISMATCH = "REQUEST_MISMATCH"
    UNEXPECTED_ISSUER = "UNEXPECTED_ISSUER"
    PARTIAL_VIEW = "PARTIAL_VIEW"
    AMBIGUOUS_TASK = "AMBIGUOUS_TASK"
    NOT_FINISHED = "NOT_FINISHED"

    # A caller's signature or acknowledgement
    WRONG_KIND = "WRONG_KIND"
    AGENT_MISMATCH = "AGENT_MISMATCH"
    ANSWER_MISMATCH = "ANSWER_MISMATCH"

    # Chains, single use, bundles and cards
    BROKEN_LINK = "BROKEN_LINK"
    ALREADY_USED = "ALREADY_USED"
    BUNDLE_NOT_ACCEPTED = "BUNDLE_NOT_ACCEPTED"
    NOT_IN_BUNDLE = "NOT_IN_BUNDLE"
    UNSIGNED_MEMBERS = "UNSIGNED_MEMBERS"

    # Proof of time
    NOT_TIMESTAMPED = "NOT_TIMESTAMPED"

    # Seals
    NOT_APPROVED = "NOT_APPROVED"
    EXPIRED = "EXPIRED"


class Refusal(NamedTuple):
    """One demand of the policy that a receipt does not meet."""

    code: RefusalCode
    detail: str

    def to_json(self) -> dict[str, str]:
        return {"code": str(self.code), "detail": self.detail}


class AsOf(NamedTuple):
    """How a key was judged as of a timestamp, and on whose word."""

    time: float | None = None  # None if no trusted timestamp covers the receipt, so that it was judged as of now
    authority: str | None = None
    key_word: str | None = None
    revoked_from: float | None = None  # a later time, as the issuer states it
    notes: tuple[str, ...] = ()  # all of that in sentences

    def to_json(self) -> dict[str, Any]:
        times = {name: (at := getattr(self, name)) and timestamp(at) for name in ("time", "revoked_from")}
        return self._asdict() | times


@dataclass(slots=True)
class Verdict:
    """Truthy only when accepted."""

    reason: Reason
    detail: str
    # Set once the signature holds. Until the result is VALID, it is anyone's word.
    receipt: dict[str, Any] | None = None
    refusals: tuple[Refusal, ...] = ()
    not_checked: tuple[str, ...] = ()
    key_source: str | None = None
    key_fetched_at: float | None = None
    did_document: Any = field(default=None, repr=False)
    # The DID whose key signed. Set only when the result is VALID, and never from the receipt's mere word.
    issuer: str | None = None
    # What the receipt was compared with: task, message, pause or progress, and for a caller's receipt, request or
    # acknowledgement. None if it was checked by itself.
    kind: str | None = None
    # The signed log that did_document came from, if the DID has one.
    did_history: History | None = field(default=None, repr=False)
    as_of: AsOf | None = None

    @property
    def result(self) -> str:
        return RESULTS[self.reason]

    @property
    def accepted(self) -> bool:
        return self.reason is Reason.KEY_RESOLVED and not self.refusals

    @property
    def next_step(self) -> str:
        """What to do about it, in sentences that quote nothing from the receipt. Empty when accepted."""
        # Nothing else matters about an INVALID receipt, and no retry would lift a refusal.
        codes = [self.reason] if self.result == INVALID or not self.refusals else [code for code, _ in self.refusals]
        return " ".join(dict.fromkeys(NEXT_STEPS[code] for code in codes if code in NEXT_STEPS))

    def __bool__(self) -> bool:
        return self.accepted

    def refused(self, code: RefusalCode, detail: str) -> "Verdict":
        return replace(self, refusals=(*self.refusals, Refusal(code, detail)))

    def leaving_open(self, what: str) -> "Verdict":
        return self if what in self.not_checked else replace(self, not_checked=(*self.not_checked, what))

    def __str__(self) -> str:
        causes = [] if self.result == VALID and self.refusals else [f"{self.reason}: {self.detail}"]
        causes += [f"{code}: {detail}" for code, detail in self.refusals]
        decision = "accepted" if self.accepted else "not accepted"
        return printable(f"{self.result}, {decision} ({'; '.join(causes)})", 2000)

    def to_json(self) -> dict[str, Any]:
        receipt = self.receipt or {}
        return {
            "result": self.result,
            "reason": str(self.reason),
            "accepted": self.accepted,
            "detail": self.detail,
            "refusals": [refusal.to_json() for refusal in self.refusals],
            "not_checked": list(self.not_checked),
            "kind": self.kind,
            "issuer": self.issuer,
            "task_id": receipt.get("task_id"),
            "content_id": receipt.get("content_id"),
            "key_source": self.key_source,
            "key_fetched_at": None if self.key_fetched_at is None else timestamp(self.key_fetched_at),
        } | ({"as_of": self.as_of.to_json()} if self.as_of else {})


def report(verdict: Verdict, where: str) -> None:
    """Tells the operator of a verdict on live traffic."""
    refusal = str(verdict.refusals[0].code) if verdict.refusals and verdict.result != INVALID else ""
    telemetry.count("verdicts", where=where, result=verdict.result, reason=str(verdict.reason), refusal=refusal)
    if not verdict:
        telemetry.event(logging.WARNING, "receipt_not_accepted", where=where, verdict=str(verdict))


class ReceiptRefused(ReceiptsError):
    """A reply to our own call was not accepted."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        return f"{self.verdict}. {self.verdict.next_step}"
