"""A verifier that judges each receipt's key as it stood at the time which the file's timestamp proves."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..base.encoding import printable, timestamp
from ..base.errors import Unresolvable
from ..format.receipt import Signed, check_integrity
from ..format.results import Reason
from ..verify.policy import CLOCK_SKEW_SECONDS
from ..verify.verdict import AsOf, RefusalCode, Verdict
from ..verify.verifier import Verifier
from .file import Evidence
from .key_past import HOLDER, KeyPast, Past
from .timestamps import Stamp, Timestamps

_HOLDERS_KEYS = "whether the file's own DID documents are genuine, and whether the key has since been revoked"
_LOG_ENDS = (
    "The signer's log is the file's copy, and ends at {}. A later revocation would not show in it, "
    "so check against today's log if you can."
)
_ANY_HOST = (
    "Anyone can put a host's name into a did:webvh, and this log was not fetched from that host. "
    "Name the whole DID that you mean with --trust-issuer."
)


class AsOfVerifier(Verifier):
    """A receipt that no trusted timestamp covers is judged as of now. Its own `issued_at` never counts."""

    def __init__(self, today: Verifier, evidence: Evidence, stamps: Timestamps, *, believed: bool) -> None:
        super().__init__((), policy=today.policy, profiles=today.profiles.values(), limits=today.limits)
        self._today, self._stamps, self._believed = today, stamps, believed
        self._pasts: dict[str, KeyPast] = {}
        self._documents = defaultdict(list, {did: [each] for did, each in evidence.get("did_documents", {}).items()})
        self._logs = defaultdict(list, {did: [each] for did, each in evidence.get("did_logs", {}).items()})
        for keys in stamps.keys:
            self._documents[keys["did"]].append(keys["document"])
            self._logs[keys["did"]] += [keys] if "log" in keys else []
        self.times: list[float | None] = []  # of each receipt that was judged
        self.latest = AsOf()  # of the accepted receipts so far, that of the one which was stamped last

    async def verify_value(self, receipt: Any, size: int = 0) -> Verdict:
        verdict = await self._verify_as_of(receipt, size)
        if verdict and verdict.as_of and (verdict.as_of.time or 0) >= (self.latest.time or 0):
            self.latest = verdict.as_of
        return verdict

    async def _verify_as_of(self, receipt: Any, size: int) -> Verdict:
        today = await self._today.verify_value(receipt, size)
        if today.receipt is None:
            return today
        signed, stamp = check_integrity(receipt, self.profiles), self._stamps.of(receipt)
        self.times.append(stamp and stamp.time)
        did, then = signed.did, stamp.time if stamp else time.time()
        as_of = AsOf(stamp.time, stamp.authority, notes=(_existed(stamp),)) if stamp else AsOf()
        if did not in self._pasts:
            self._pasts[did] = KeyPast(did, self._today, self._documents[did], self._logs[did], believed=self._believed)
        bare = replace(today, refusals=self.policy.refusals(receipt, signed), issuer=None, as_of=as_of)
        try:
            past = await self._pasts[did].at(then, signed, today, stamp.documents if stamp else None)
        except Unresolvable as error:
            return replace(bare, reason=Reason.DID_UNRESOLVABLE, detail=f"whose key this was is not known: {error}")
        return self._judged(bare, as_of, signed, past, then) if past else replace(today, as_of=as_of)

    def _judged(self, bare: Verdict, as_of: AsOf, signed: Signed, past: Past, then: float) -> Verdict:
        did, when = signed.did, f"at {timestamp(then)}" if as_of.time else "now"
        bare.not_checked = (*(each for each in bare.not_checked if each != "who signed"), *_left_open(past, then))
        bare.key_source = past.word
        if past.revoked_from <= then:
            since = f" from {timestamp(past.revoked_from)}" if past.revoked_from > 0 else " and gives no date"
            why = "the timestamp is no earlier" if as_of.time else "no timestamp that you trust covers the receipt"
            detail = f"{did} says that the key is revoked{since}, and {why}"
            return replace(bare, reason=Reason.KEY_REVOKED, detail=detail)
        if past.key is None:
            detail = f"by its own log, {did} did not have the key {printable(signed.kid)} {when}"
            return replace(bare, reason=Reason.KEY_NOT_IN_DID_DOCUMENT, detail=detail)
        revoked_from = past.revoked_from if past.revoked_from <= time.time() + CLOCK_SKEW_SECONDS else None
        notes = (*as_of.notes, *_said_of(past, revoked_from)) if as_of.time else ()
        if -math.inf < past.known_until <= then:
            notes += (_LOG_ENDS.format(timestamp(past.known_until)),)
        if past.unfetched:
            notes += (f"Today's log could not be fetched: {printable(past.unfetched, 400).rstrip('.')}.",)
        if math.isfinite(past.known_until) and not (self._today.names_its_issuers and self.policy.trusts(did)):
            notes += (_ANY_HOST,)
        verdict = replace(bare, reason=Reason.KEY_RESOLVED, detail=f"the key was live {when}", issuer=did)
        verdict.as_of = as_of._replace(key_word=past.word, revoked_from=revoked_from, notes=notes)
        verdict.refusals += self.policy.use_refusals(past.key)
        if past.key.expires <= then:
            return verdict.refused(RefusalCode.KEY_EXPIRED, f"the key {printable(past.key.id)} had expired {when}")
        return verdict


def _existed(stamp: Stamp) -> str:
    by = timestamp(math.ceil(stamp.time))
    return f"It existed by {by}, on the word of the timestamp authority {printable(stamp.authority)}."


def _said_of(past: Past, revoked_from: float | None) -> Iterator[str]:
    yield f"The key was the issuer's and live then, on the word of {past.word}."
    if revoked_from:
        yield f"The key has since been revoked: from {timestamp(revoked_from)}, the issuer says."
    elif past.gone:
        yield f"The issuer has since {past.gone}."


def _left_open(past: Past, then: float) -> Iterator[str]:
    if past.word == HOLDER:
        yield _HOLDERS_KEYS
    elif past.known_until != math.inf:
        before = ", even before the timestamp" if past.known_until <= then else ""
        yield f"whether the issuer revoked the key after the file's log ends{before}"
