"""Gives each outcome its one receipt."""

from collections.abc import Iterable
from typing import Any

from ..base import telemetry
from ..base.limits import Limits
from ..format import jsontext
from ..format.claims import OUTCOME, REQUEST, SUPERSEDES, Claim, claim, claims_of, merge
from ..format.receipt import Receipt, written
from ..ledger.protocol import Keep, Recall, Recalled, Receive, TaskKey
from ..verify.verdict import Verdict
from ..wire.digests import Outcome
from ..wire.events import Event
from .claims import upstream_claim
from .needs import Sign, Steps, Verify
from .unanswered import Unanswered


class Issuer:
    """`signs_cheaply` is false for a key service, which may charge for each signature."""

    def __init__(self, did: str, limits: Limits, *, signs_cheaply: bool, names_issuers: bool) -> None:
        self.did = did
        self.unanswered = Unanswered()
        self._limits = limits
        self._signs_cheaply = signs_cheaply
        self._names_issuers = names_issuers

    def receipt_for(
        self,
        task: TaskKey,
        outcome: Outcome,
        claims: list[Claim],
        shown: Event,
        occupant: Any,
        *,
        likely_new: bool,
    ) -> Steps[bytes]:
        """`claims` are what this call knows that the ledger may not, and `shown` is the fullest event of the task.

        `occupant` is what the agent left in the receipt's slot. A task that is `likely_new` may be signed without
        asking the ledger first, which refuses that if it was not.
        """
        racing = (yield from self.unanswered.racing(task, shown, _request_digests(claims))) if self.unanswered else []
        guessing = likely_new and self._signs_cheaply and not racing and occupant is None
        if guessing and (kept := (yield from _issue(task, outcome, claims, if_unknown=True))):
            return kept
        recalled: Recalled = yield Recall(task, outcome.digest)
        if recalled.receipt is not None:
            telemetry.count("receipts_repeated")
            return recalled.receipt
        if recalled.latest is not None:
            claims = _superseding(jsontext.loads(recalled.latest))
        else:
            # The history vouches for one sending of a message. If that one is noted, this is a repeat.
            noted = _request_digests(recalled.claims)
            raced = [found for each in racing if each.digest not in noted for found in each.claims.gathered]
            cited = yield from self._cite(occupant)
            claims = merge(recalled.claims, [*raced, *claims, *cited], self._limits.claims_per_type)
        kept = yield from _issue(task, outcome, claims, if_unknown=False)
        assert kept
        return kept

    def _cite(self, occupant: Any) -> Steps[list[Claim]]:
        if occupant is None:
            return []
        verdict: Verdict = yield Verify(occupant)
        yield Receive(verdict, self._names_issuers)
        return [upstream_claim(verdict)] if verdict else []


def _issue(task: TaskKey, outcome: Outcome, claims: list[Claim], *, if_unknown: bool) -> Steps[bytes | None]:
    claims = [claim(OUTCOME, outcome.state, outcome.digest), *claims]
    receipt: Receipt = yield Sign(outcome.task_id, claims)
    text = written(receipt)
    kept: bytes | None = yield Keep(task, outcome.digest, text, receipt["content_id"], claims, if_unknown)
    if kept:
        telemetry.count("receipts_issued" if kept == text else "receipts_repeated")
    return kept


def _request_digests(claims: Iterable[Claim]) -> set[str]:
    return {each["evidence_sha256"] for each in claims if each["type"] == REQUEST}


def _superseding(earlier: Receipt) -> list[Claim]:
    """The other claims froze when the task was first signed, so they carry over as they are."""
    kept = [each for each in earlier["claims"] if each["type"] not in (OUTCOME, SUPERSEDES)]
    return [*kept, claim(SUPERSEDES, claims_of(earlier, OUTCOME)[0]["detail"], earlier["content_id"])]
