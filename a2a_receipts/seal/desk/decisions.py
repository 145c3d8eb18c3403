"""Showing an action to a person, and turning decisions into Seals.

A Seal's `oversight.shown_at` is when the desk first sent that person the action, and `decided_at` is when they decided.
Both are by the desk's clock, so neither shows that the action was read.
"""

import asyncio
import json
import time
import unicodedata

from ...base.encoding import timestamp
from ...base.errors import Malformed
from ...signing.identity import Identity
from ..format.seal import APPROVED, REFUSED, issue_seal
from . import parked, revoking
from .notices import PERSON_REFUSED, Alert, Denied, needs_second
from .store import Database, Row, first

REASON_CHARS = 500

# Whether the person in `approvers` could approve the row of `actions` now.
_FIT = "approvers.state = 'active' AND approvers.tenant = actions.tenant AND authority >= min_authority"
_REVIEWS = "reviews JOIN actions ON id = action JOIN approvers ON reference = approver"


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


def read_reason(given: object, decision: str) -> str:
    """It goes on to the caller's logs and terminal, so it may hold no control character but a line break."""
    if not isinstance(given, str):
        raise Malformed("a reason must be text")
    reason = given.replace("\r\n", "\n").replace("\t", " ").strip()
    if reason and decision != REFUSED:
        raise Malformed("only a refusal takes a reason")
    if len(reason) > REASON_CHARS:
        raise Malformed(f"a reason may take {REASON_CHARS} characters")
    if any(char != "\n" and unicodedata.category(char) in ("Cc", "Cs") for char in reason):
        raise Malformed("a reason may hold no control characters")
    return reason


def approve(database: Database, identity: Identity, person: Row, action: Row) -> Alert | None:
    """Call this, or `refuse`, only once `obstacle` has none and the person's passkey has answered for exactly this.

    No approval is signed until the last one is given. So the first does not age while it waits, and a refusal
    leaves no approving Seal behind.
    """
    _record(database, person, action, APPROVED)
    approvals = _standing(database, action["id"], APPROVED)
    if len(approvals) < action["needed"]:
        return needs_second(action)
    _seal_and_end(database, identity, action, approvals, APPROVED)
    return None


def refuse(database: Database, identity: Identity, person: Row, action: Row, reason: str) -> Alert:
    _withdraw(database, action["id"], person["reference"])
    _record(database, person, action, REFUSED)
    database.execute("UPDATE actions SET reason = ? WHERE id = ?", [reason or None, action["id"]])
    _seal_and_end(database, identity, action, _standing(database, action["id"], REFUSED), REFUSED)
    _end_twins(database, person, action)
    detail = f"{person['reference']} refused {action['content_hash']} at {action['audience']}."
    return Alert(action["tenant"], PERSON_REFUSED, f"{action['type']} {action['id']}", detail)


def waiting_approvers(database: Database, action_id: str) -> list[str]:
    """The people whose approval of a pending action counts."""
    return [review["approver"] for review in _standing(database, action_id, APPROVED)]


def withdraw_unfit(database: Database, reference: str) -> None:
    """Waiting approvals that this person could not give now stop counting, even if the person becomes fit again."""
    unfit = f"""SELECT action FROM {_REVIEWS}
        WHERE approver = ? AND actions.state = 'pending' AND revoked_for IS NULL AND NOT ({_FIT})"""
    for (action_id,) in database.execute(unfit, [reference]).fetchall():
        _withdraw(database, action_id, reference)


def _standing(database: Database, action_id: str, decision: str) -> list[Row]:
    query = f"""SELECT reviews.*, authority FROM {_REVIEWS} WHERE action = ? AND actions.state = 'pending'
        AND decision = ? AND (decision = 'refused' OR ({_FIT})) ORDER BY decided_at"""
    return database.execute(query, [action_id, decision]).fetchall()


def _record(database: Database, person: Row, action: Row, decision: str) -> None:
    recording = "UPDATE reviews SET decision = ?, decided_at = ? WHERE action = ? AND approver = ?"
    database.execute(recording, [decision, time.time(), action["id"], person["reference"]])


def _withdraw(database: Database, action_id: str, reference: str) -> None:
    approval, values = "action = ? AND approver = ? AND decision = 'approved'", [action_id, reference]
    keeping = f"INSERT INTO withdrawn SELECT action, approver, shown_at, decided_at FROM reviews WHERE {approval}"
    database.execute(keeping, values)
    database.execute(f"UPDATE reviews SET decision = NULL, decided_at = NULL WHERE {approval}", values)


def _seal_and_end(database: Database, identity: Identity, action: Row, reviews: list[Row], state: str) -> None:
    expires_at = int(time.time() + action["max_age"])
    for review in reviews:
        seal = _seal(identity, action, parked.content_of(database, action), review)
        database.execute(
            "UPDATE reviews SET seal_id = ?, seal = ? WHERE action = ? AND approver = ?",
            [json.loads(seal)["seal_id"], seal, action["id"], review["approver"]],
        )
    parked.end(database, action["id"], state, expires_at)


def _end_twins(database: Database, person: Row, refused: Row) -> None:
    """Any Seal for this content at this gate would let the refused action run, whoever had asked for it."""
    twins = """SELECT id, state FROM actions WHERE content_hash = ? AND +tenant = ? AND audience = ?
        AND +state IN ('pending', 'approved')"""
    for twin in database.execute(twins, [refused["content_hash"], refused["tenant"], refused["audience"]]).fetchall():
        if twin["state"] == "pending":
            parked.end(database, twin["id"], REFUSED, int(time.time() + refused["max_age"]))
        elif not revoking.revoke_twin(database, twin["id"], person):
            continue
        database.execute("UPDATE actions SET ended_by_twin = ? WHERE id = ?", [refused["id"], twin["id"]])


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
