"""How long the desk keeps an action that has ended: first its content goes, and later its record."""

import time

from . import parked
from .config import DeskLimits
from .store import Database, Row


def content_until(action: Row, limits: DeskLimits) -> float | None:
    return None if action["ended_at"] is None else action["ended_at"] + _content_seconds(limits)


def erase_content(database: Database, limits: DeskLimits) -> None:
    """The fields that lists show are in the same row, and go with it."""
    erasing = "DELETE FROM contents WHERE (SELECT ended_at FROM actions WHERE id = action) <= ?"
    database.execute(erasing, [time.time() - _content_seconds(limits)])


def sweep(database: Database, limits: DeskLimits) -> None:
    """A record outlasts its Seals, so that they can be revoked, and a refusal, so that it holds."""
    parked.expire(database)
    now, kept = time.time(), max(limits.history_seconds, limits.refused_seconds)
    database.execute("DELETE FROM actions WHERE ended_at < ? AND expires_at < ?", [now - kept, now])
    _bound_unopened(database, limits.parked_per_gate)
    erase_content(database, limits)


def _content_seconds(limits: DeskLimits) -> float:
    return min(limits.content_seconds, limits.history_seconds)


def _bound_unopened(database: Database, per_gate: int) -> None:
    """Strangers choose how many actions end unopened. At each gate, the source with the most loses its oldest."""
    database.execute(
        f"""WITH unopened AS (
            SELECT id, tenant, audience, ended_at,
                row_number() OVER (PARTITION BY tenant, audience, source ORDER BY ended_at DESC) AS of_source
            FROM actions WHERE state IN ('expired', 'refused') AND {parked.UNOPENED}
        ), ranked AS (
            SELECT id, row_number() OVER (PARTITION BY tenant, audience ORDER BY of_source, ended_at DESC) AS of_gate
            FROM unopened
        )
        DELETE FROM actions WHERE id IN (SELECT id FROM ranked WHERE of_gate > ?)""",
        [per_gate],
    )
