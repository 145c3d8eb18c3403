"""An action as the pages are given it: what is asked, by whom, who decided, and what became of it."""

import json
import time
from hashlib import sha256
from typing import Any

from ..format.seal import APPROVED
from . import decisions, parked, retention, runs
from .config import DeskLimits
from .outcomes import outcome_of
from .store import Database, Row, first
from .visible import Piece, pieces

View = dict[str, Any]

# These come from outside, and reach the page as visible pieces.
_TEXTS = ("type", "tenant", "audience", "source", "label", "did", "name", "run_id", "task_id", "task_state")
_OF_AN_ACTION = "id type audience source content_hash tier needed min_authority state parked_at expires_at ended_at"
_DECISIONS = f"""SELECT approver, decision, shown_at, decided_at, seal_id, revoked_for, revoked_by, revoked_at,
        {runs.SEAL_IS_USED} AS used, false AS withdrawn FROM reviews WHERE action = :id AND decision IS NOT NULL
    UNION ALL SELECT approver, 'approved', shown_at, decided_at, NULL, NULL, NULL, NULL, false, true
        FROM withdrawn WHERE action = :id
    ORDER BY decided_at"""
_MARK_CHARS = 6


def view_of(row: Row, names: str) -> View:
    return {name: _visible(row[name]) if name in _TEXTS else row[name] for name in names.split()}


def label_of(database: Database, reference: str | None) -> list[Piece] | None:
    person = first(database, "SELECT label FROM approvers WHERE reference = ?", reference)
    return pieces(person["label"]) if person else None


def row_view(database: Database, action: Row, person: Row, limits: DeskLimits) -> View:
    live = action["expires_at"] > time.time()
    decided = database.execute(_DECISIONS, {"id": action["id"]}).fetchall()
    standing = {row["approver"]: row["decision"] for row in decided if not row["withdrawn"]}
    sealed = sum(row["decision"] == APPROVED and row["seal_id"] is not None for row in decided)
    reported = runs.of_action(database, action["id"])
    return {
        **view_of(action, _OF_AN_ACTION),
        **outcome_of(database, action)._asdict(),
        **_kept_content(database, action, limits),
        "live": live,
        "asker": view_of(action, "did name") | {"mark": _mark(action["caller"])},
        "opened": bool(first(database, "SELECT 1 FROM reviews WHERE action = ?", action["id"])),
        "approvals": sealed or len(decisions.waiting_approvers(database, action["id"])),
        "yours": standing.get(person["reference"]),
        "decisions": [_decision_view(database, row, live) for row in decided],
        "refusal": _refusal_view(database, action),
        "runs": [view_of(run, "run_id state at task_id task_state has_receipt") for run in reported],
    }


def page_view(database: Database, action: Row, person: Row, limits: DeskLimits) -> View:
    twins = database.execute(
        f"""SELECT CASE WHEN EXISTS (SELECT 1 FROM reviews WHERE action = actions.id AND {runs.SEAL_IS_USED})
            THEN 'already sent to the agent' WHEN {parked.HAS_REVOKED_SEAL} THEN 'revoked' ELSE state END, count(*)
        FROM actions WHERE content_hash = ? AND +tenant = ? AND audience = ? AND id != ? AND +state != 'expired'
        GROUP BY 1""",
        [action["content_hash"], action["tenant"], action["audience"], action["id"]],
    ).fetchall()
    obstacle = decisions.obstacle(database, person, action, APPROVED)
    more = {"twins": dict(twins), "obstacle": obstacle and str(obstacle), "now": time.time()}
    return row_view(database, action, person, limits) | more


def _visible(text: str | None) -> list[Piece] | None:
    return None if text is None else pieces(text)


def _mark(caller: str) -> str | None:
    """A caller cannot choose its mark, since `caller` is a hash under the gate's token. A slash sets off a task."""
    return sha256(caller.partition("/")[0].encode()).hexdigest()[:_MARK_CHARS] if caller else None


def _kept_content(database: Database, action: Row, limits: DeskLimits) -> View:
    kept = first(database, "SELECT fields FROM contents WHERE action = ?", action["id"])
    until = retention.content_until(action, limits)
    if kept is None or (until is not None and until <= time.time()):  # the next sweep erases it
        return {"fields": [], "content_until": None, "erased": True}
    return {"fields": json.loads(kept["fields"]), "content_until": until, "erased": False}


def _decision_view(database: Database, row: Row, live: bool) -> View:
    used, revoked = bool(row["used"]), row["revoked_for"] is not None
    revocation = {"cause": row["revoked_for"], "by": label_of(database, row["revoked_by"]), "at": row["revoked_at"]}
    return view_of(row, "approver decision shown_at decided_at seal_id") | {
        "label": label_of(database, row["approver"]),
        "withdrawn": bool(row["withdrawn"]),
        "used": used,
        "revocable": row["decision"] == APPROVED and row["seal_id"] is not None and live and not (used or revoked),
        "revoked": revoked,
        "revocation": revocation | {"too_late": used} if revoked else None,
    }


def _refusal_view(database: Database, action: Row) -> View | None:
    if not (refusal := parked.refusal_of(database, action)):
        return None
    reason = refusal["reason"] and pieces(refusal["reason"], breaks=True)
    return view_of(refusal, "action label") | {"at": refusal["decided_at"], "reason": reason}
