"""Keeps the receipts that others showed us, within a bound that strangers cannot move.

A row is pinned, and so kept for good, if its receipt was accepted from an issuer that the operator named, or is
cited by one of our own tasks. The other rows are small, and only the most recent are kept. Pinned or not, a
stranger's row that is larger than an ordinary one must fit in the day's quota.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from ..base.errors import Malformed
from ..base.limits import KIB, Limits
from ..format.canonical import canonical
from ..verify.verdict import Verdict
from ..verify.verifier import ANYONE
from . import keys
from .database import Database
from .protocol import Receive
from .quota import Quota
from .schema import hashed
from .stamps import keys_of

_SIGNATURE_MEMBERS = ("alg", "kid", "signer_public_key", "sig")
_DROPPED = "dropped/1", "received"
_SOUGHT_AT_ONCE = 1000
_ISSUER_CHARS = 512  # in a row that keeps only the verdict
_ORDINARY_BYTES = 4 * KIB  # these are free, so that a flood of large receipts cannot crowd them out


class _Row(NamedTuple):
    """The columns after `number` and `stored_at`."""

    issuer: str | None
    task: bytes | None
    content_id: bytes | None
    fingerprint: bytes | None
    result: str
    accepted: int
    pinned: int
    verdict: bytes
    receipt: bytes | None
    document: bytes | None

    @property
    def size(self) -> int:
        return len(self.verdict) + len(self.receipt or b"") + len(self.document or b"")


class _Arrival(NamedTuple):
    verdict: Verdict
    row: _Row
    from_stranger: bool

    @property
    def needs_quota(self) -> bool:
        return self.from_stranger and self.row.size > _ORDINARY_BYTES


def store_received(database: Database, shown: list[Receive], now: int, limits: Limits) -> None:
    arrivals = []
    for verdict, named in shown:
        row = _row(verdict, pinned=verdict.accepted and named)
        if not row.pinned and row.receipt and row.size > limits.unpinned_receipt_bytes:
            row = _verdict_only(row, verdict, "too large to keep")
        arrivals.append(_Arrival(verdict, row, from_stranger=not row.pinned))
    _store(database, arrivals, now, limits)
    _store_logs(database, (each.verdict for each in arrivals if each.row.pinned), now, limits, trusted=True)


def keep_received(database: Database, verdicts: Sequence[Verdict], now: int, limits: Limits) -> None:
    """For a client that was told to keep all that its own calls brought, refused or not."""
    _store(database, [_Arrival(each, _row(each, pinned=True), from_stranger=False) for each in verdicts], now, limits)
    _store_logs(database, verdicts, now, limits, trusted=True)


def pin_cited(database: Database, cited: dict[tuple[str, str], Verdict | None], now: int, limits: Limits) -> None:
    """Leaves one whole, pinned copy for each issuer and content_id, from the verdict if no row holds one."""
    copies = """SELECT pinned, number, issuer, content_id FROM a2a_received
        WHERE accepted = 1 AND receipt IS NOT NULL AND content_id IN"""
    names = list(cited)
    best: dict[tuple[str, str], int] = {}
    for start in range(0, len(names), _SOUGHT_AT_ONCE):
        some = names[start : start + _SOUGHT_AT_ONCE]
        rows = database.where_in(copies, [bytes.fromhex(content_id) for _, content_id in some])
        best |= {(issuer, content_id.hex()): number for _, number, issuer, content_id in sorted(rows)}
        found = [best[name] for name in some if name in best]
        database.where_in("UPDATE a2a_received SET pinned = 1 WHERE pinned = 0 AND number IN", found)
    if missing := [_cited(verdict, limits) for name, verdict in cited.items() if verdict and name not in best]:
        _store(database, missing, now, limits)
    _store_logs(database, filter(None, cited.values()), now, limits, trusted=False)


def _store_logs(database: Database, verdicts: Iterable[Verdict], now: int, limits: Limits, *, trusted: bool) -> None:
    """Each DID log once for each of its documents. A stranger's must fit in the day's quota."""
    histories = {(log.did, log.versions[-1].id): (log, each) for each in verdicts if (log := each.did_history)}
    for history, verdict in histories.values():
        if (document := _document(verdict)) is None or keys.has_log(database, history.did, document):
            continue
        if not trusted and ANYONE in verdict.not_checked:
            quota = Quota(database, now, limits.stranger_bytes_per_day)
            fits = quota.take(len(document) + sum(map(len, history.published().values())), cited=True)
            quota.save()
            if not fits:
                continue
        with suppress(Malformed):
            keys.store_keys(database, keys_of(history.did, verdict.did_document, history.published()))


def _cited(verdict: Verdict, limits: Limits) -> _Arrival:
    row, from_stranger = _row(verdict, pinned=verdict.accepted), ANYONE in verdict.not_checked
    # Or each small receipt that a stranger sends would store another copy of their large document.
    if from_stranger and len(row.document or b"") > limits.unpinned_receipt_bytes:
        row = row._replace(document=None)
    return _Arrival(verdict, row, from_stranger)


def _store(database: Database, arrivals: list[_Arrival], now: int, limits: Limits) -> None:
    rows = [each.row for each in arrivals]
    if any(each.needs_quota for each in arrivals):
        quota = Quota(database, now, limits.stranger_bytes_per_day)
        rows = [row for each in _without_repeats(database, arrivals) if (row := _within(quota, each))]
        quota.save()
    first = database.execute("SELECT coalesce(max(number) + 1, 0) FROM a2a_received")[0][0]
    numbered = [(first + index, now, *row) for index, row in enumerate(rows)]
    database.insert("a2a_received", numbered, "ON CONFLICT (fingerprint) DO NOTHING")
    _drop_below(database, first + len(rows) - limits.unpinned_receipts)


def last_dropped(database: Database) -> int:
    """No row with a higher number has been dropped."""
    found = database.execute("SELECT due FROM a2a_records WHERE kind = ? AND name = ?", _DROPPED)
    return next((number for (number,) in found if type(number) is int), -1)


def _drop_below(database: Database, oldest_kept: int) -> None:
    """The newest row always stays, or its number would be given again, behind the cursors that have passed it."""
    old = "a2a_received WHERE pinned = 0 AND number < ? AND number < (SELECT max(number) FROM a2a_received)"
    if (
        oldest_kept > 0
        and (last := database.execute(f"SELECT max(number) FROM {old}", [oldest_kept])[0][0]) is not None
    ):
        database.execute(f"DELETE FROM {old}", [oldest_kept])
        database.insert(
            "a2a_records", [(*_DROPPED, last, b"{}")], "ON CONFLICT (kind, name) DO UPDATE SET due = excluded.due"
        )


def _without_repeats(database: Database, arrivals: list[_Arrival]) -> list[_Arrival]:
    """A repeat is not stored, so it must not use up the quota."""
    large = [each.row.fingerprint for each in arrivals if each.needs_quota]
    seen, new = set(), []
    for start in range(0, len(large), _SOUGHT_AT_ONCE):
        stored = "SELECT fingerprint FROM a2a_received WHERE fingerprint IN"
        seen |= {each for (each,) in database.where_in(stored, large[start : start + _SOUGHT_AT_ONCE])}
    for each in arrivals:
        if not (each.needs_quota and each.row.fingerprint in seen):
            seen.add(each.row.fingerprint)
            new.append(each)
    return new


def _within(quota: Quota, arrival: _Arrival) -> _Row | None:
    row = arrival.row
    if not arrival.needs_quota or quota.take(row.size, cited=bool(row.pinned)):
        return row
    if not row.pinned:
        return _verdict_only(row, arrival.verdict, "not kept, since the day's quota for strangers is spent")
    # A pinned row without its receipt would stand in the way of a whole copy on another day.
    bare = row._replace(document=None)
    return bare if bare.size <= _ORDINARY_BYTES else None


def _document(verdict: Verdict) -> bytes | None:
    """A stranger writes it, and one that has no canonical form must not fail the commit that it shares."""
    try:
        return None if verdict.did_document is None else canonical(verdict.did_document, rounding=True)
    except Malformed:
        return None


def _row(verdict: Verdict, *, pinned: bool) -> _Row:
    receipt, facts = verdict.receipt, verdict.to_json()
    if receipt is None:  # its signature did not hold, so its bytes could be anything, user content too
        facts |= {"detail": "not kept, since its signature does not hold", "refusals": []}  # a detail can quote it
        return _Row(None, None, None, None, verdict.result, 0, 0, canonical(facts), None, None)
    # The signature object is not signed, so whatever else it holds is a bystander's.
    text = canonical(receipt | {"signature": {name: receipt["signature"][name] for name in _SIGNATURE_MEMBERS}})
    codes = [verdict.reason, *(each.code for each in verdict.refusals)]
    fingerprint = sha256(canonical([*map(str, codes), pinned]) + text).digest()
    issuer, task = receipt["signature"]["kid"].partition("#")[0], hashed(receipt["task_id"])
    identifiers = issuer, task, bytes.fromhex(receipt["content_id"]), fingerprint
    decision = verdict.result, int(verdict.accepted), int(pinned)
    return _Row(*identifiers, *decision, canonical(facts), text, _document(verdict))


def _verdict_only(row: _Row, verdict: Verdict, why: str) -> _Row:
    """Leaves out whatever a stranger can make long."""
    refusals = [{"code": each.code} for each in verdict.refusals]
    facts: dict[str, Any] = verdict.to_json() | {"detail": why, "task_id": None, "refusals": refusals}
    if len(row.issuer or "") > _ISSUER_CHARS:
        row, facts["issuer"] = row._replace(issuer=None), None
    return row._replace(verdict=canonical(facts), receipt=None, document=None)
