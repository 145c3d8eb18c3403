"""A parked action's life: pending, and then approved, refused or expired."""

import time
from typing import Any

from ...base.encoding import timestamp
from .notices import Denied
from .store import Database, Row, first, hashed

# Conditions on a row of `actions`.
UNOPENED = "NOT EXISTS (SELECT 1 FROM reviews WHERE action = actions.id)"
HAS_REVOKED_SEAL = """EXISTS (SELECT 1 FROM reviews
    WHERE action = actions.id AND seal_id IS NOT NULL AND revoked_for IS NOT NULL)"""


def find(database: Database, tenant: str, action_id: str) -> Row:
    expire(database)
    if action := first(database, "SELECT * FROM actions WHERE id = ? AND tenant = ?", action_id, tenant):
        return action
    raise Denied(404, "NOT_FOUND", "There is no such action in your tenant.")


def content_of(database: Database, action: Row) -> bytes | None:
    row = first(database, "SELECT content FROM contents WHERE action = ?", action["id"])
    return row["content"] if row else None


def end(database: Database, action_id: str, state: str, expires_at: float) -> None:
    ended_at = expires_at if state == "expired" else time.time()  # the desk may have been down when it expired
    ending = "UPDATE actions SET state = ?, ended_at = ?, expires_at = ? WHERE id = ?"
    database.execute(ending, [state, ended_at, expires_at, action_id])


def refusal_of(database: Database, action: Row) -> Row | None:
    """The refusal that ended this action or revoked its Seals, which may be a twin's."""
    query = """SELECT action, approver, label, decided_at, seal, reason FROM reviews JOIN actions ON id = action
        JOIN approvers ON reference = approver WHERE action = ? AND decision = 'refused'"""
    return first(database, query, action["ended_by_twin"] or action["id"])


def collect(database: Database, secret: str) -> dict[str, Any]:
    """It can be asked again, since a reply may get lost. The gate is what makes a Seal single-use."""
    action = _parked_under(database, secret)
    state, refusal, sealed = action["state"], refusal_of(database, action), []
    if state == "refused" and refusal:
        sealed = [refusal]
    elif state == "approved" and action["expires_at"] <= time.time():
        state = "expired"
    elif state == "approved" and action["revoked"]:
        state = "revoked"  # a gate would block them, but an offline check could not tell
    elif state == "approved":
        database.execute("UPDATE actions SET collected = 1 WHERE id = ? AND NOT collected", [action["id"]])
        signed = "SELECT approver, seal FROM reviews WHERE action = ? AND seal IS NOT NULL"
        sealed = database.execute(signed, [action["id"]]).fetchall()
    seals = [{"approver": row["approver"], "seal": row["seal"]} for row in sealed]
    reason = {"reason": refusal["reason"]} if refusal and refusal["reason"] else {}
    return {"state": state, "seals": seals, "expires_at": timestamp(action["expires_at"])} | reason


def cancel(database: Database, secret: str) -> None:
    """Its caller no longer wants it. That ends the wait at once, and is no refusal."""
    action = _parked_under(database, secret)
    if action["state"] == "pending":
        end(database, action["id"], "expired", time.time())
        database.execute("UPDATE actions SET cancelled = 1 WHERE id = ?", [action["id"]])
    elif not action["cancelled"]:
        raise Denied(409, "NOT_PENDING", f"This action is already {action['state']}.")


def expire(database: Database) -> None:
    due = "SELECT id, expires_at FROM actions WHERE state = 'pending' AND expires_at <= ?"
    for action_id, expires_at in database.execute(due, [time.time()]).fetchall():
        end(database, action_id, "expired", expires_at)


def _parked_under(database: Database, secret: str) -> Row:
    expire(database)
    query = f"SELECT *, {HAS_REVOKED_SEAL} AS revoked FROM actions WHERE collect = ?"
    if not (action := first(database, query, hashed(secret))):
        raise Denied(404, "NOT_FOUND", "No action is parked under this URL. Send it to the gate again.")
    return action
