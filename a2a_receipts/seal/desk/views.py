"""What the pages are given. Every query here is held to the tenant of the person who asks."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from ..alerts.alert_store import CONCERN
from ..format.seal import APPROVED
from . import decisions, parked
from .config import DeskLimits
from .revoking import REVIEW_IS_REVOKED
from .store import Database, Row
from .visible import pieces

View = dict[str, Any]

# These come from outside, and reach the page as visible pieces.
_TEXTS = ("type", "tenant", "audience", "source", "label", "kind", "subject", "detail")
_OF_AN_ACTION = "id type audience source content_hash tier needed min_authority state parked_at expires_at ended_at"


def person_view(person: Row) -> View:
    return _view(person, "reference tenant authority label state")


def action_view(database: Database, person: Row, action: Row) -> View:
    twins = database.execute(
        """SELECT state, count(*) FROM actions WHERE content_hash = ? AND +tenant = ? AND audience = ? AND id != ?
        AND +state != 'expired' GROUP BY 1""",
        [action["content_hash"], action["tenant"], action["audience"], action["id"]],
    )
    obstacle = decisions.obstacle(database, person, action, APPROVED)
    return _with_decisions(database, action) | {"twins": dict(twins.fetchall()), "obstacle": obstacle and str(obstacle)}


def listing(database: Database, person: Row, name: str, page: int) -> View:
    query, view = _LISTS[name]
    parked.expire(database)
    size, values = DeskLimits.page_rows, {"tenant": person["tenant"], "concern": CONCERN}
    rows = database.execute(f"{query} LIMIT {size + 1} OFFSET {page * size:d}", values).fetchall()
    return {"rows": [view(database, row) for row in rows[:size]], "more": len(rows) > size}


def _view(row: Row, names: str) -> View:
    return {name: pieces(row[name]) if name in _TEXTS else row[name] for name in names.split()}


def _with_decisions(database: Database, action: Row) -> View:
    rows = database.execute(
        f"""SELECT reviews.*, label, {REVIEW_IS_REVOKED} AS revoked FROM reviews JOIN approvers ON reference = approver
        WHERE action = ? AND decision IS NOT NULL ORDER BY decided_at""",
        [action["id"]],
    )
    decided = [_view(row, "approver label decision shown_at decided_at seal_id revoked") for row in rows]
    return _view(action, _OF_AN_ACTION) | {"decisions": decided, "live": action["expires_at"] > time.time()}


def _plain(names: str, _: Database, row: Row) -> View:
    return _view(row, names)


_alert = partial(_plain, "kind subject detail source audience count last_at")
_LISTS: dict[str, tuple[str, Callable[[Database, Row], View]]] = {
    # Each source's oldest comes before any source's second, so a flood sinks to the end.
    "pending": (
        """SELECT * FROM actions WHERE state = 'pending' AND tenant = :tenant
        ORDER BY row_number() OVER (PARTITION BY audience, source ORDER BY parked_at), parked_at""",
        _with_decisions,
    ),
    "history": (
        """SELECT * FROM actions WHERE state != 'pending' AND tenant = :tenant AND id IN (SELECT action FROM reviews)
        ORDER BY ended_at DESC""",
        _with_decisions,
    ),
    # Likewise, the newest of each kind comes first.
    "alerts": (
        """SELECT * FROM alerts WHERE tenant = :tenant AND kind != :concern
        ORDER BY row_number() OVER (PARTITION BY kind ORDER BY last_at DESC), last_at DESC""",
        _alert,
    ),
    "concerns": ("SELECT * FROM alerts WHERE tenant = :tenant AND kind = :concern ORDER BY number DESC", _alert),
    "approvers": (
        "SELECT * FROM approvers WHERE tenant = :tenant ORDER BY state, label",
        lambda _, row: person_view(row),
    ),
}
LISTS = tuple(_LISTS)
