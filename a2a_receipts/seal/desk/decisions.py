"""Showing an action to a person, and turning decisions into Seals."""

import asyncio
import json
import time

from ...base.encoding import timestamp
from ...signing.identity import Identity
from ..format.seal import APPROVED, REFUSED, issue_seal
from . import parked
from .notices import PERSON_REFUSED, Alert, Denied
from .store import Database, Row, first


def note_shown(database: Database, person: Row, action: Row) -> None:
    """The first time counts."""
    noting = "INSERT OR IGNORE INTO reviews (action, approver, shown_at) VALUES (?, ?, ?)"
    database.execute(noting, [action["id"], person["reference"], time.time()])


def obstacle(database: Database, person: Row, action: Row, decision: str) -> Denied | None:
    """Anyone of the tenant may refuse, even after approving, for as long as the action waits."""
    query = "SELECT * FROM reviews WHERE action = ? AND approver = ?"
    review = first(database, query, action["id"], person["reference"])
    if action["state"] != "pending":
        return Denied(409, "NOT_PENDING", f"This action is already {action['state']}.")
    if review is None:
        return Denied(409, "NOT_SHOWN", "Open the action before you decide on it.")
    if decision == APPROVED and review["decision"]:
        return Denied(409, "SAME_APPROVER", "You have approved. It now waits for a second, different person.")
    if decision == APPROVED and person["authority"] < action["min_authority"]:
        needs = f"Approving takes authority {action['min_authority']}, and yours is {person['authority']}."
        return Denied(403, "AUTHORITY_TOO_LOW", needs)
    return None


def decide(database: Database, identity: Identity, person: Row, action: Row, decision: str) -> Alert | None:
    """Call this only once `obstacle` has none, and the person's passkey has answered for exactly this.

    No approval is signed until the last one is given. So the first does not age while it waits, and a refusal
    leaves no approving Seal behind.
    """
    database.execute(
        "UPDATE reviews SET decision = ?, decided_at = ? WHERE action = ? AND approver = ?",
        [decision, time.time(), action["id"], person["reference"]],
    )
    reviews = database.execute(
        """SELECT reviews.*, authority FROM reviews JOIN approvers ON reference = approver
        WHERE action = ? AND decision = ? AND state = 'active' ORDER BY decided_at""",
        [action["id"], decision],
    ).fetchall()
    if decision == APPROVED and len(reviews) < action["needed"]:
        return None
    expires_at = int(time.time() + action["max_age"])
    for review in reviews:
        seal = _seal(identity, action, parked.content_of(database, action), review)
        database.execute(
            "UPDATE reviews SET seal_id = ?, seal = ? WHERE action = ? AND approver = ?",
            [json.loads(seal)["seal_id"], seal, action["id"], review["approver"]],
        )
    parked.end(database, action["id"], decision, expires_at)
    if decision != REFUSED:
        return None
    detail = f"{person['reference']} refused {action['content_hash']} at {action['audience']}."
    return Alert(action["tenant"], PERSON_REFUSED, f"{action['type']} {action['id']}", detail)


def _seal(identity: Identity, action: Row, content: bytes | None, review: Row) -> str:
    oversight = {name: timestamp(review[name]) for name in ("shown_at", "decided_at")}
    signing = issue_seal(
        identity,
        content,
        audience=action["audience"],
        tenant=action["tenant"],
        approver=review["approver"],
        authority=review["authority"],
        approved=review["decision"] == APPROVED,
        lifetime=action["max_age"],
        oversight=oversight | {"method": "passkey", "user_verified": True},
    )
    return asyncio.run(signing)  # on the store's thread, so that the Seal and the decision are one transaction
