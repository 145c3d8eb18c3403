"""Callers' acknowledgements, which stand among the received receipts.

Only a caller whom one of our receipts cites can acknowledge it, and only once. So a stranger adds at most one row for
each receipt that the agent gave them, and a large one comes out of the day's quota.
"""

import time
from collections.abc import Iterator
from contextlib import suppress

from ..base.errors import Malformed
from ..base.limits import Limits
from ..format import jsontext
from ..format.claims import ACKNOWLEDGES, CALLER, claims_of
from ..format.receipt import SHA256_HEX, Receipt
from ..format.results import Reason
from ..verify.callers import bind_acknowledgement
from ..verify.chain import Cited
from ..verify.verdict import Verdict
from .database import Database
from .protocol import Acknowledge
from .reader import Filter, LedgerReader, Received, stored_receipt
from .received import pin_cited
from .schema import hashed

# Stands in for a receipt that the log lacks, so that the refusal does not tell a stranger which ones it has.
_NO_RECEIPT: Receipt = {"issuer": None, "content_id": None, "task_id": None, "claims": []}
_IS_KEPT = "SELECT 1 FROM a2a_received WHERE content_id = ? AND issuer = ? AND pinned = 1 AND receipt IS NOT NULL"


def store_acknowledgement(given: Acknowledge, limits: Limits, database: Database) -> Verdict | None:
    """Gives the verdict bound to the log's receipt, or None if there is no room today. Call it in a transaction."""
    assert given.verdict.receipt
    caller, content_id = given.verdict.receipt["issuer"], given.verdict.receipt["content_id"]
    acknowledged = _named_receipt(database, given.agent, given.verdict.receipt)
    if not (verdict := bind_acknowledgement(given.verdict, acknowledged)):
        return verdict
    token, now = hashed("acknowledgement", acknowledged["content_id"], caller), int(time.time())
    if not database.execute("SELECT 1 FROM a2a_used WHERE token = ?", [token]):
        pin_cited(database, {(caller, content_id): verdict}, now, limits)
        if not database.execute(_IS_KEPT, [bytes.fromhex(content_id), caller]):
            return None
        database.insert("a2a_used", [(token, now)])
    return verdict


def find_signatures(reader: LedgerReader, receipt: Receipt) -> Iterator[tuple[Cited, Received | None]]:
    """Each signature that the receipt cites, with its row if the ledger has it."""
    for each in claims_of(receipt, CALLER):
        did, content_id = cited = str(each.get("detail")), str(each.get("evidence_sha256"))
        is_name = SHA256_HEX.fullmatch(content_id) and did.isprintable()
        rows = reader.received(Filter(issuer=did, content_id=bytes.fromhex(content_id))) if is_name else ()
        yield cited, next((row for row in rows if row.accepted and row.receipt), None)


def find_acknowledgements(reader: LedgerReader, receipt: Receipt) -> Iterator[Received]:
    for row in reader.received(Filter(task_id=receipt["task_id"])):
        if row.accepted and row.receipt:
            named = claims_of(found := stored_receipt(row), ACKNOWLEDGES)
            # A released agent may have accepted it as an upstream receipt, which nothing had bound.
            if named and not bind_acknowledgement(Verdict(Reason.KEY_RESOLVED, "", found), receipt).refusals:
                yield row


def _named_receipt(database: Database, agent: str, acknowledgement: Receipt) -> Receipt:
    for each in claims_of(acknowledgement, ACKNOWLEDGES)[:1]:
        if SHA256_HEX.fullmatch(content_id := str(each.get("evidence_sha256"))):
            issued = "SELECT receipt FROM a2a_issued WHERE content_id = ? AND issuer = ? LIMIT 1"
            for (text,) in database.execute(issued, [bytes.fromhex(content_id), agent]):
                with suppress(
                    Malformed, TypeError, KeyError, ValueError
                ):  # a damaged row must not fail the commit that this shares
                    stored = jsontext.loads(text)
                    return {name: stored[name] for name in _NO_RECEIPT} | {"claims": [*map(dict, stored["claims"])]}
    return _NO_RECEIPT
