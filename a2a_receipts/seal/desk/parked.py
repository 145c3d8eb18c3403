"""A parked action's life: pending, and then approved, refused or expired. Only a pending one has its content."""

import hmac
import secrets
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...base.encoding import b64url, timestamp
from ...base.errors import ConfigError
from ..config import Rule
from ..format import canonical
from ..format.actions import read_action
from ..format.seal import content_hash
from .accounts import MAX_AUTHORITY
from .config import HOUR, DeskLimits
from .notices import ASKED_AGAIN, DESK_FULL, Alert, Denied
from .revoking import REVIEW_IS_REVOKED
from .store import Database, Row, first, hashed, insert
from .visible import fits

_AT_GATE = "tenant = :tenant AND audience = :audience"
_UNOPENED = "id NOT IN (SELECT action FROM reviews)"


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a gate sends to park an action."""

    tenant: str
    audience: str
    action: str  # in canonical form
    rule: Rule
    source: str  # has a quota, and is shown to the approver
    caller: str  # opaque; callers of one source with different credentials differ in it


class Checked(NamedTuple):
    request: Request
    type: str
    content_hash: str


def check(request: Request) -> Checked:
    action = read_action(request.action)
    if canonical.dumps(action).decode() != request.action:
        raise ConfigError("the action is not in canonical form")
    if max(map(len, (action["type"], request.source, request.caller))) > DeskLimits.name_chars:
        raise ConfigError(f"an action's type, source and caller may each take {DeskLimits.name_chars} characters")
    if request.rule.min_authority > MAX_AUTHORITY:
        raise ConfigError("nobody can have that authority")
    if not fits(action, DeskLimits.action_lines, DeskLimits.action_marks):
        raise Denied(413, "TOO_LONG_TO_SHOW", "The action is too long for a person to read.")
    return Checked(request, action["type"], content_hash(action))


def park(database: Database, token: str, checked: Checked, limits: DeskLimits) -> tuple[Row, str, Alert | None]:
    """The action, its collect secret, and an alert if room had to be made.

    A caller who asks again finds its own action. Another caller gets one of its own, and so never the first's Seals.
    """
    request, rule, now = checked.request, checked.request.rule, time.time()
    facts = {name: getattr(request, name) for name in ("tenant", "audience", "source", "caller")}
    facts |= {"type": checked.type, "content_hash": checked.content_hash, "tier": rule.tier, "needed": rule.approvers}
    facts |= {"min_authority": rule.min_authority, "max_age": min(rule.max_age, limits.seal_seconds)}
    expire(database)
    refused = f"SELECT 1 FROM actions WHERE content_hash = :content_hash AND {_AT_GATE} AND +state = 'refused'"
    if database.execute(f"{refused} AND ended_at > :since", facts | {"since": now - limits.refused_seconds}).fetchone():
        subject = f"{request.audience} {checked.type}"
        again = Alert(request.tenant, ASKED_AGAIN, subject, "An action was asked for after a person had refused it.")
        raise Denied(409, "REFUSED_BY_PERSON", "A person has refused this action.", again)
    same = " AND ".join(f"{name} = :{name}" for name in facts)
    unclaimed = "(state = 'pending' OR (state = 'approved' AND NOT collected)) AND expires_at > :now"
    for row in database.execute(f"SELECT * FROM actions WHERE {same} AND {unclaimed}", facts | {"now": now}).fetchall():
        if hashed(secret := _collect_secret(token, row["id"])) == row["collect"]:
            return row, secret, None
    alert, action_id = _make_room(database, facts, limits), secrets.token_hex(16)
    secret, times = _collect_secret(token, action_id), {"parked_at": now, "expires_at": now + limits.parked_seconds}
    insert(database, "actions", id=action_id, collect=hashed(secret), state="pending", **facts, **times)
    insert(database, "contents", action=action_id, content=request.action.encode())
    return find(database, request.tenant, action_id), secret, alert


def find(database: Database, tenant: str, action_id: str) -> Row:
    expire(database)
    if action := first(database, "SELECT * FROM actions WHERE id = ? AND tenant = ?", action_id, tenant):
        return action
    raise Denied(404, "NOT_FOUND", "There is no such action in your tenant.")


def content_of(database: Database, action: Row) -> bytes | None:
    row = first(database, "SELECT content FROM contents WHERE action = ?", action["id"])
    return row["content"] if row else None


def end(database: Database, action_id: str, state: str, expires_at: float) -> None:
    ending = "UPDATE actions SET state = ?, ended_at = ?, expires_at = ? WHERE id = ?"
    database.execute(ending, [state, time.time(), expires_at, action_id])
    database.execute("DELETE FROM contents WHERE action = ?", [action_id])


def collect(database: Database, secret: str) -> dict[str, Any]:
    """It can be asked again, since a reply may get lost. The gate is what makes a Seal single-use."""
    expire(database)
    if not (action := first(database, "SELECT * FROM actions WHERE collect = ?", hashed(secret))):
        raise Denied(404, "NOT_FOUND", "No action is parked under this URL. Send it to the gate again.")
    state, sealed = action["state"], "FROM reviews WHERE action = ? AND seal IS NOT NULL"
    if state == "approved":
        database.execute("UPDATE actions SET collected = 1 WHERE id = ? AND NOT collected", [action["id"]])
        if action["expires_at"] <= time.time():
            state = "expired"
        elif first(database, f"SELECT 1 {sealed} AND {REVIEW_IS_REVOKED}", action["id"]):
            state = "revoked"  # a gate would block them, but an offline check could not tell
    rows = database.execute(f"SELECT approver, seal {sealed}", [action["id"]])
    seals = [] if state in ("expired", "revoked") else [dict(row) for row in rows]
    return {"state": state, "seals": seals, "expires_at": timestamp(action["expires_at"])}


def expire(database: Database) -> None:
    due = "SELECT id, expires_at FROM actions WHERE state = 'pending' AND expires_at <= ?"
    for action_id, expires_at in database.execute(due, [time.time()]).fetchall():
        end(database, action_id, "expired", expires_at)


def sweep(database: Database, limits: DeskLimits) -> None:
    """A record outlasts its Seals, so that they can be revoked, and a refusal, so that it holds."""
    expire(database)
    now, kept = time.time(), max(limits.history_seconds, limits.refused_seconds)
    database.execute("DELETE FROM actions WHERE ended_at < ? AND expires_at < ?", [now - kept, now])
    unnoticed = f"DELETE FROM actions WHERE state = 'expired' AND ended_at < ? AND {_UNOPENED}"
    database.execute(unnoticed, [now - HOUR])


def _collect_secret(token: str, action_id: str) -> str:
    """Only the gate's token gives it, so neither the approval link nor the desk's file does."""
    return b64url(hmac.digest(token.encode(), f"collect {action_id}".encode(), "sha256"))


def _make_room(database: Database, facts: dict[str, Any], limits: DeskLimits) -> Alert | None:
    """At a full gate, a source with more than its share loses its newest action that nobody has opened."""
    pending = f"FROM actions WHERE state = 'pending' AND {_AT_GATE}"
    counts = dict(database.execute(f"SELECT source, count(*) {pending} GROUP BY source", facts).fetchall())
    own = counts.get(facts["source"], 0)
    alert = Alert(facts["tenant"], DESK_FULL, facts["audience"], "More actions came than can be parked.")
    if own < limits.parked_per_source:
        if sum(counts.values()) < limits.parked_per_gate:
            return None
        unopened = database.execute(f"SELECT id, source {pending} AND {_UNOPENED} ORDER BY parked_at DESC", facts)
        loudest = max(unopened, key=lambda row: counts[row["source"]], default=None)
        if loudest and counts[loudest["source"]] > own + 1:
            database.execute("DELETE FROM actions WHERE id = ?", [loudest["id"]])
            return alert
    raise Denied(429, "DESK_FULL", "Too many actions are waiting.", alert)
