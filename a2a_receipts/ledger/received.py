"""Keeps the receipts that others showed us, within a bound that strangers cannot move.

A row is pinned, and so kept for good, if its receipt was accepted from an issuer that the operator named, or is
cited by one of our own tasks. The other rows are small, and only the most recent are kept.
"""

from dataclasses import replace
from hashlib import sha256

from ..base.errors import Malformed
from ..base.limits import Limits
from ..format.canonical import canonical
from ..verify.verdict import Verdict
from .database import Database
from .protocol import Receive
from .schema import hashed

_SIGNATURE_MEMBERS = ("alg", "kid", "signer_public_key", "sig")
_CITED_AT_ONCE = 1000


def store_received(database: Database, arrivals: list[Receive], now: int, limits: Limits) -> None:
    first = database.execute("SELECT coalesce(max(number) + 1, 0) FROM a2a_received")[0][0]
    rows = [(first + index, now, *_columns(arrival, limits)) for index, arrival in enumerate(arrivals)]
    database.insert("a2a_received", rows, "ON CONFLICT (fingerprint) DO NOTHING")
    oldest_kept = first + len(rows) - limits.unpinned_receipts
    database.execute("DELETE FROM a2a_received WHERE pinned = 0 AND number < ?", [oldest_kept])


def pin_cited(database: Database, cited: dict[tuple[str, str], Verdict | None], now: int, limits: Limits) -> None:
    """Leaves one whole, pinned copy for each issuer and content_id, from the verdict if no row holds one."""
    copies = """SELECT pinned, number, issuer, content_id FROM a2a_received
        WHERE accepted = 1 AND receipt IS NOT NULL AND content_id IN"""
    names = list(cited)
    best: dict[tuple[str, str], int] = {}
    for start in range(0, len(names), _CITED_AT_ONCE):
        some = names[start : start + _CITED_AT_ONCE]
        rows = database.where_in(copies, [bytes.fromhex(content_id) for _, content_id in some])
        best |= {(issuer, content_id.hex()): number for _, number, issuer, content_id in sorted(rows)}
        found = [best[name] for name in some if name in best]
        database.where_in("UPDATE a2a_received SET pinned = 1 WHERE pinned = 0 AND number IN", found)
    if missing := [verdict for name, verdict in cited.items() if verdict and name not in best]:
        store_received(database, [Receive(_without_bulk(each, limits), True) for each in missing], now, limits)


def _without_bulk(verdict: Verdict, limits: Limits) -> Verdict:
    """Or each small receipt that a stranger sends would store another copy of their large document."""
    large = len(_document(verdict) or b"") > limits.unpinned_receipt_bytes
    return replace(verdict, did_document=None) if large else verdict


def _document(verdict: Verdict) -> bytes | None:
    """A stranger writes it, and one that has no canonical form must not fail the commit that it shares."""
    try:
        return None if verdict.did_document is None else canonical(verdict.did_document, rounding=True)
    except Malformed:
        return None


def _columns(arrival: Receive, limits: Limits) -> tuple[object, ...]:
    verdict, receipt = arrival.verdict, arrival.verdict.receipt
    pinned, facts = verdict.accepted and arrival.named, verdict.to_json()
    if receipt is None:  # its signature did not hold, so its bytes could be anything, user content too
        facts |= {"detail": "not kept, since its signature does not hold", "refusals": []}  # a detail can quote it
        return None, None, None, None, verdict.result, 0, 0, canonical(facts), None, None
    # The signature object is not signed, so whatever else it holds is a bystander's.
    text = canonical(receipt | {"signature": {name: receipt["signature"][name] for name in _SIGNATURE_MEMBERS}})
    document = _document(verdict)
    codes = [verdict.reason, *(each.code for each in verdict.refusals)]
    fingerprint = sha256(canonical([*map(str, codes), pinned]) + text).digest()
    issuer, task = receipt["signature"]["kid"].partition("#")[0], hashed(receipt["task_id"])
    kept: list[bytes | None] = [text, document]
    if not pinned and len(text) + len(document or b"") + len(canonical(facts)) > limits.unpinned_receipt_bytes:
        kept = [None, None]
        facts |= {"detail": "too large to keep", "task_id": None, "refusals": [{"code": code} for code in codes[1:]]}
    identifiers = issuer, task, bytes.fromhex(receipt["content_id"]), fingerprint
    return *identifiers, verdict.result, int(verdict.accepted), int(pinned), canonical(facts), *kept
