"""Audits a log. Nothing stored is believed: the tree is built anew from the receipts' own bytes.

1. Each held checkpoint is this log's, and from one of its issuers      here
2. Each receipt is accepted, and its row's columns fit it               entries.py
3. The positions run from 0 without a gap                               here
4. The stored hashes are those of the rebuilt tree                      here
5. The rebuilt tree passes through each held checkpoint's root          here
6. SQLite's indexes lead to the same rows                               entries.py

An audit cannot check `stored_at`, which is not signed, so a time that is far from `issued_at` gives only a note.
No receipt names its tenant, so `scope` is checked only against the tenants that the auditor names. Received receipts,
the search index and PostgreSQL's indexes are not audited.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from ..format.did_syntax import DID
from ..format.results import UNVERIFIABLE_KEY, Reason
from ..verify.bulk import Bulk, Checker
from ..verify.policy import CLOCK_SKEW_SECONDS
from ..verify.trust import Trust
from . import begun
from .entries import Examined, Finding, examine, extent, read_entries, store_faults
from .held import Held, verify_held, was_genuine
from .merkle import HASH_BYTES, Frontier
from .reader import LedgerReader

_ROWS_TO_FIND_AN_ISSUER = 100
_POSITIONS_IN_A_NOTE = 20


@dataclass
class _OutOfTime:
    """Entries stored long after or before they were issued. A store that hung or a clock that stepped does that."""

    code: str
    side: str
    count: int = 0
    longest: int = 0
    positions: list[int] = field(default_factory=list)

    def add(self, entry: Examined) -> None:
        self.count, self.longest = self.count + 1, max(self.longest, abs(entry.delay))
        if self.count <= _POSITIONS_IN_A_NOTE:
            self.positions.append(entry.position)

    def note(self) -> dict[str, Any]:
        which = ", ".join(map(str, self.positions)) + (", ..." if self.count > len(self.positions) else "")
        detail = f"{self.count} stored up to {self.longest} seconds {self.side} the time of issue (positions {which})"
        return {"note": self.code, "count": self.count, "positions": self.positions, "detail": detail}


class Audit:
    """Go through `run`, then read `summary`."""

    def __init__(
        self, reader: LedgerReader, trust: Trust, held: Sequence[Held] = (), tenants: Collection[str] | None = None
    ) -> None:
        self._reader, self._held, self._tenants = reader, held, tenants
        self._last, self.rows = extent(reader.database)
        self._unsigned = begun.tally(reader.database)
        self._named = trust.trusted_issuers or [each.issuer for each in held]
        self._issuers = sorted(set(self._named or self._first_issuer()))
        self._trust = replace(trust, trusted_issuers=self._issuers)
        self._frontier = Frontier()
        self._ahead: list[tuple[Held, bool]] = []  # largest first, each with whether it is known to be genuine
        self._expected = 0
        self._leaves_intact = True
        self._results: Counter[str] = Counter()
        self._other_tenants = self._revoked = self._revoked_and_held = self._held_size = 0
        self._late, self._early = _OutOfTime("STORED_LATE", "after"), _OutOfTime("STORED_EARLY", "before")
        self.findings: Counter[str] = Counter()

    def run(self, jobs: int | None = None, advance: Callable[[int], object] = int) -> Iterator[Finding]:
        for finding in self._walk(jobs, advance):
            self.findings[finding.code] += 1
            yield finding

    def summary(self) -> dict[str, Any]:
        return {
            "passed": not self.findings,
            "log_id": self._reader.log_id,
            "size": self._frontier.size,
            "root": self._frontier.root.hex(),
            "issuers": self._issuers,
            "results": dict(self._results),
            "findings": dict(self.findings),
            "notes": [each.note() for each in (self._late, self._early) if each.count],
            "unsigned_tasks": self._unsigned.unsigned,
            "given_up_tasks": self._unsigned.given_up,
            "held_size": self._held_size,
            "revoked_in_held_checkpoint": self._revoked_and_held,
            "revoked_outside_held_checkpoint": self._revoked - self._revoked_and_held,
            "not_checked": list(self._not_checked()),
        }

    def _not_checked(self) -> Iterator[str]:
        if not self._held:
            yield "whether the log was truncated or rewritten: that takes an earlier checkpoint (--checkpoint)"
        elif self._held_size < self._frontier.size:
            yield f"whether the entries from position {self._held_size} on were rewritten: no checkpoint confirms them"
        if not self._named:
            yield "whose log this is: its first entry's word was taken (name the issuer with --trust-issuer)"
        if self._other_tenants:
            yield f"the scope column of {self._other_tenants} entries filed under a tenant (name them with --tenant)"
        yield "received receipts, which are not in the log"
        yield "whether the claims are true"

    def _first_issuer(self) -> list[str]:
        for row in islice(read_entries(self._reader.database, self._last), _ROWS_TO_FIND_AN_ISSUER):
            if isinstance(row[2], bytes) and DID.fullmatch(did := row[2].decode(errors="replace")):
                return [did]
        return []

    def _walk(self, jobs: int | None, advance: Callable[[int], object]) -> Iterator[Finding]:
        yield from self._admit_checkpoints()
        yield from self._compare_checkpoints()
        rows = ((row, len(row[-1] or b"")) for row in read_entries(self._reader.database, self._last))
        with Bulk(self._trust, partial(examine, self._tenants), jobs) as bulk:
            for batch in bulk.map(rows):
                for entry in batch:
                    yield from self._take(entry)
                advance(len(batch))
        if self._frontier.size != self.rows:
            yield Finding("MISPLACED", f"the table has {self.rows} rows, and {self._frontier.size} stand in the log")
        for held, _ in self._ahead:
            sizes = f"{held.head.size} entries, and the log has only {self._frontier.size}"
            yield Finding("TRUNCATED", f"{held.name} covers {sizes}")
        yield from store_faults(self._reader.database)

    def _admit_checkpoints(self) -> Iterator[Finding]:  # Step 1
        with closing(Checker(self._trust)) as checker:
            verdicts = checker.run(verify_held, list(self._held))
        for held, verdict in zip(self._held, verdicts, strict=True):
            unverifiable = verdict.result == UNVERIFIABLE_KEY and not verdict.refusals
            if held.head.log_id != self._reader.log_id:
                ids = f"{held.head.log_id}, and this is {self._reader.log_id}"
                yield Finding("OTHER_LOG", f"{held.name} is a checkpoint of the log {ids}")
            elif unverifiable or was_genuine(verdict):
                self._ahead.append((held, not unverifiable))
                if unverifiable:
                    yield Finding(UNVERIFIABLE_KEY, f"{held.name}: {verdict.detail}")
            else:
                yield Finding("BAD_CHECKPOINT", f"{held.name} is {verdict}")
        self._ahead.sort(key=lambda each: -each[0].head.size)

    def _take(self, entry: Examined) -> Iterator[Finding]:
        position = entry.position
        self._results[entry.result] += 1
        self._other_tenants += entry.other_tenant
        self._revoked += any(each.code == Reason.KEY_REVOKED for each in entry.findings)
        if abs(entry.delay) > CLOCK_SKEW_SECONDS:
            (self._late if entry.delay > 0 else self._early).add(entry)
        if position != self._expected:  # Step 3
            self._leaves_intact = False
            if position < self._expected:
                yield Finding("MISPLACED", "no entry can stand at this position", position)
            else:
                yield Finding("REMOVED", f"{position - self._expected} missing from here on", self._expected)
        self._expected = max(self._expected, position + 1)
        yield from entry.findings
        rebuilt = self._frontier.append(entry.leaf)
        if entry.hashes != rebuilt:  # Step 4
            if not isinstance(entry.hashes, bytes) or entry.hashes[:HASH_BYTES] != entry.leaf:
                self._leaves_intact = False
                yield Finding("HASH_MISMATCH", "the stored leaf hash is not this receipt's", position)
            elif self._leaves_intact:  # otherwise this only echoes an earlier finding
                detail = "the stored hashes do not fit the entries up to here; were some edited or reordered?"
                yield Finding("HASH_MISMATCH", detail, position)
        if self._ahead:
            yield from self._compare_checkpoints()

    def _compare_checkpoints(self) -> Iterator[Finding]:  # Step 5
        while self._ahead and self._ahead[-1][0].head.size == self._frontier.size:
            held, genuine = self._ahead.pop()
            if held.head.root != self._frontier.root:
                yield Finding("REWRITTEN", f"the first {held.head.size} entries are not those that {held.name} covers")
            elif genuine:
                self._held_size, self._revoked_and_held = held.head.size, self._revoked
