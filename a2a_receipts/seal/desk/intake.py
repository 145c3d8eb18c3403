"""Taking in an action that a gate parks: checking it, finding it again, and making room for it.

Callers are told apart by their address, their DID or name, and the headers that the gate passes on. Two callers who
share all of these share one approval. Any other request for the same action at that gate is a twin, and is parked on
its own. A refusal holds for the twins, but not for a variation of the action.
"""

import hmac
import json
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...base.encoding import b64url
from ...base.errors import ConfigError
from ...base.limits import Limits
from ..config import Rule
from ..format import canonical
from ..format.actions import read_action
from ..format.seal import content_hash
from . import parked
from .accounts import MAX_AUTHORITY
from .config import DeskLimits
from .fields import pick_fields
from .notices import DESK_FULL, Alert, Denied, asked_again
from .store import Database, Row, hashed, insert
from .visible import fits

_AT_GATE = "tenant = :tenant AND audience = :audience"


@dataclass(frozen=True, kw_only=True)
class Request:
    """What a gate sends to park an action."""

    tenant: str
    audience: str
    action: str  # in canonical form
    rule: Rule
    source: str  # has a quota, and is shown to the approver
    caller: str  # opaque; callers of one source with different credentials differ in it


@dataclass(frozen=True, kw_only=True)
class ParkedWith:
    """What a gate adds in the header of that name. A gate of the first release sends none."""

    reports: bool = False  # it will report the use of the Seals
    did: str | None = None  # the caller's, verified
    name: str | None = None  # from the operator's authentication
    show: Sequence[str] = ()  # dotted paths in the payload

    def __post_init__(self) -> None:
        if max(len(self.did or ""), len(self.name or "")) > Limits.id_chars:
            raise ConfigError(f"a caller's DID and name may each take {Limits.id_chars} characters")


class Checked(NamedTuple):
    request: Request
    parked_with: ParkedWith
    type: str
    content_hash: str
    fields: str


class RefusedByPerson(Denied):
    def __init__(self, action: Row) -> None:
        super().__init__(409, "REFUSED_BY_PERSON", "A person has refused this action.", asked_again(action))
        self.reason: str | None = action["reason"]


def check(request: Request, parked_with: ParkedWith) -> Checked:
    action = read_action(request.action)
    if canonical.dumps(action).decode() != request.action:
        raise ConfigError("the action is not in canonical form")
    if max(map(len, (action["type"], request.source, request.caller))) > DeskLimits.name_chars:
        raise ConfigError(f"an action's type, source and caller may each take {DeskLimits.name_chars} characters")
    if request.rule.min_authority > MAX_AUTHORITY:
        raise ConfigError("nobody can have that authority")
    if not fits(action, DeskLimits.action_lines, DeskLimits.action_marks):
        raise Denied(413, "TOO_LONG_TO_SHOW", "The action is too long for a person to read.")
    fields = json.dumps(pick_fields(action.get("payload"), parked_with.show))
    return Checked(request, parked_with, action["type"], content_hash(action), fields)


def park(database: Database, token: str, checked: Checked, limits: DeskLimits) -> tuple[Row, str, Alert | None]:
    """The action, its collect secret, and an alert if room had to be made.

    A caller who asks again finds its own action. Another caller gets one of its own, and so never the first's Seals.
    """
    request, rule, now = checked.request, checked.request.rule, time.time()
    facts = {name: getattr(request, name) for name in ("tenant", "audience", "source", "caller")}
    facts |= {"type": checked.type, "content_hash": checked.content_hash, "tier": rule.tier, "needed": rule.approvers}
    facts |= {"min_authority": rule.min_authority, "max_age": min(rule.max_age, limits.seal_seconds)}
    facts |= {"did": checked.parked_with.did or None, "name": checked.parked_with.name or None}
    parked.expire(database)
    refused = f"""SELECT * FROM actions WHERE content_hash = :content_hash AND {_AT_GATE} AND +state = 'refused'
        AND ended_by_twin IS NULL AND ended_at > :since ORDER BY ended_at DESC"""
    if refusal := database.execute(refused, facts | {"since": now - limits.refused_seconds}).fetchone():
        raise RefusedByPerson(refusal)
    same = " AND ".join(f"{name} IS :{name}" for name in facts)
    collectable = f"state = 'approved' AND NOT collected AND NOT {parked.HAS_REVOKED_SEAL}"
    unclaimed = f"(state = 'pending' OR ({collectable})) AND expires_at > :now"
    for row in database.execute(f"SELECT * FROM actions WHERE {same} AND {unclaimed}", facts | {"now": now}).fetchall():
        if hashed(secret := _collect_secret(token, row["id"])) == row["collect"]:
            return row, secret, None
    alert, action_id = _make_room(database, facts, limits), secrets.token_hex(16)
    secret, times = _collect_secret(token, action_id), {"parked_at": now, "expires_at": now + limits.parked_seconds}
    facts["reports"] = checked.parked_with.reports
    insert(database, "actions", id=action_id, collect=hashed(secret), state="pending", **facts, **times)
    insert(database, "contents", action=action_id, content=request.action.encode(), fields=checked.fields)
    return parked.find(database, request.tenant, action_id), secret, alert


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
        unopened = database.execute(f"SELECT id, source {pending} AND {parked.UNOPENED} ORDER BY parked_at DESC", facts)
        loudest = max(unopened, key=lambda row: counts[row["source"]], default=None)
        if loudest and counts[loudest["source"]] > own + 1:
            parked.end(database, loudest["id"], "expired", time.time())
            return alert
    raise Denied(429, "DESK_FULL", "Too many actions are waiting.", alert)
