"""What `desk list` prints. Columns are named one by one, since the tables also hold secrets."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..base.encoding import printable
from ..seal.desk import parked, runs
from ..seal.desk.outcomes import outcome_of
from ..seal.desk.store import Database, Row

Entry = dict[str, Any]


class Listing(NamedTuple):
    query: str
    in_text: str  # scripts read these by position, so further columns go only into the JSON


def _time(column: str) -> str:
    return f"strftime('%Y-%m-%dT%H:%M:%SZ', {column}, 'unixepoch') AS {column}"


LISTS = {
    "approvers": Listing(
        f"""SELECT reference, tenant, authority, state, label, issuer, subject, revoked_by, {_time("revoked_at")}
        FROM approvers ORDER BY tenant, label""",
        "reference tenant authority state label",
    ),
    "actions": Listing(
        f"""SELECT id, {_time("parked_at")}, {_time("ended_at")}, tenant, audience, type, content_hash,
        source, did, name FROM actions ORDER BY actions.parked_at""",
        "parked_at tenant audience type outcome id summary",
    ),
    "alerts": Listing(
        f"""SELECT {_time("last_at")}, tenant, audience, kind, subject, detail, source, count
        FROM alerts ORDER BY alerts.last_at""",
        "last_at tenant audience kind subject detail source count",
    ),
    "gates": Listing("SELECT tenant, audience FROM gates ORDER BY 1, 2", "tenant audience"),
    "seals": Listing(
        f"""SELECT seal_id, {_time("decided_at")}, tenant, audience, type, decision, approver, content_hash, action,
        (SELECT group_concat(runs.state) FROM runs WHERE runs.seal_id = reviews.seal_id) AS run,
        revoked_for, revoked_by, {_time("revoked_at")}
        FROM reviews JOIN actions ON id = action WHERE seal_id IS NOT NULL ORDER BY reviews.decided_at""",
        "seal_id decided_at tenant audience type decision approver content_hash",
    ),
}


def entries(database: Database, name: str) -> Iterator[Entry]:
    for row in database.execute(LISTS[name].query).fetchall():
        yield dict(row) | (_what_became_of(database, row) if name == "actions" else {})


def as_text(entry: Entry, name: str) -> str:
    return printable("  ".join(str(entry[column]) for column in LISTS[name].in_text.split()), 2000)


def _what_became_of(database: Database, listed: Row) -> Entry:
    action = database.execute("SELECT * FROM actions WHERE id = ?", [listed["id"]]).fetchone()
    decisions = f"""SELECT approver, decision, {_time("decided_at")}, seal_id, revoked_by, {_time("revoked_at")}
        FROM reviews WHERE action = :id AND decision IS NOT NULL
        UNION ALL SELECT approver, 'withdrawn', {_time("decided_at")}, NULL, NULL, NULL
        FROM withdrawn WHERE action = :id ORDER BY decided_at"""
    refusal = parked.refusal_of(database, action)
    return outcome_of(database, action)._asdict() | {
        "decisions": [dict(row) for row in database.execute(decisions, {"id": action["id"]})],
        "reason": refusal and refusal["reason"],
        "receipt": runs.receipt_of(database, action["id"]),
    }
