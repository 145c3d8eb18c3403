"""What the pages are given. Every query here is held to the tenant of the person who asks."""

import time
from collections.abc import Callable
from functools import partial
from math import ceil

from ..alerts.alert_store import DECOY
from . import action_views, alert_views, parked, revoking
from .action_views import View as View
from .action_views import label_of, view_of
from .config import DAY, DeskLimits
from .store import Database, Row, first

ONLY = {"decided": "state != 'expired'", "missed": "state = 'expired'"}  # parts of the history


def person_view(person: Row) -> View:
    return view_of(person, "reference tenant authority label state") | {"sign_on": person["issuer"] is not None}


def counts(database: Database, person: Row) -> View:
    parked.expire(database)
    waiting = "SELECT count(*) FROM actions WHERE state = 'pending' AND tenant = ?"
    (pending,), now = database.execute(waiting, [person["tenant"]]).fetchone(), time.time()
    decoys = "SELECT 1 FROM alerts WHERE tenant = ? AND kind = ? AND last_at > ?"
    return {"pending": pending, "decoy": bool(first(database, decoys, person["tenant"], DECOY, now - DAY)), "now": now}


def listing(database: Database, person: Row, limits: DeskLimits, name: str, page: int, only: str | None) -> View:
    current, size = counts(database, person), DeskLimits.page_rows
    view: Callable[[Database, Row], View]
    if name in _ACTIONS:
        query = _ACTIONS[name].format(only=ONLY[only] if only else "true")
        view = partial(action_views.row_view, person=person, limits=limits)
    else:
        query, view = _LISTS[name]
    values = {"tenant": person["tenant"]}
    (total,) = database.execute(f"SELECT count(*) FROM ({query})", values).fetchone()
    rows = database.execute(f"{query} LIMIT {size} OFFSET {page * size:d}", values).fetchall()
    paging = {"more": total > (page + 1) * size, "total": total, "pages": max(1, ceil(total / size))}
    return {"rows": [view(database, row) for row in rows]} | paging | current


def revocation_preview(database: Database, person: Row, kind: str, name: str) -> View:
    """What a person should know before confirming."""
    reference, tenant = revoking.target(database, kind, name, person)["approver"], person["tenant"]
    whose = database.execute("SELECT * FROM approvers WHERE reference = ?", [reference]).fetchone()
    colleagues = """SELECT count(*), max(authority) FROM approvers
        WHERE tenant = ? AND state = 'active' AND reference != ?"""
    others, their_authority = database.execute(colleagues, [tenant, reference]).fetchone()
    effect = revoking.effect(database, kind, name)
    view = {"person": person_view(whose), "self": reference == person["reference"], "last": not others}
    view |= {"others": others, "others_authority": their_authority} | effect._asdict()
    consequences = ["Gates will block this approval once they have fetched the desk's list of revocations."]
    if kind == revoking.APPROVER:
        consequences = _without_approver(view, whose)
    return view | {"consequences": consequences + revoking.cannot_undo(database, kind, name)}


def _without_approver(preview: View, whose: Row) -> list[str]:
    active, others = whose["state"] == "active", preview["others"]
    sentences = [
        (preview["self"], "This is you. You will be signed out, and your passkey will never work here again."),
        (not preview["self"], "They will never again be able to sign in or decide as this approver."),
        (preview["last"], "This is the last approver. Nobody can approve or refuse until the operator adds someone."),
        (active and others == 1, "One approver will remain, so nothing that needs two people can be approved."),
        (
            active and others and preview["others_authority"] < whose["authority"],
            f"Nobody will remain who can approve what needs an authority above {preview['others_authority']}.",
        ),
        (preview["waiting_approvals"], f"Waiting approvals that will stop counting: {preview['waiting_approvals']}."),
        (preview["unused_seals"], f"Approvals to be revoked, with no reported use: {preview['unused_seals']}."),
    ]
    return [sentence for applies, sentence in sentences if applies]


def _approver_view(database: Database, person: Row) -> View:
    revocation = {"by": label_of(database, person["revoked_by"]), "at": person["revoked_at"]}
    return person_view(person) | {"revocation": revocation if person["state"] == "revoked" else None}


_ACTIONS = {
    # Each source's oldest comes before any source's second, so a flood sinks to the end.
    "pending": """SELECT * FROM actions WHERE state = 'pending' AND tenant = :tenant
        ORDER BY row_number() OVER (PARTITION BY audience, source ORDER BY parked_at), parked_at""",
    "history": """SELECT * FROM actions WHERE tenant = :tenant AND ended_at IS NOT NULL AND {only}
        ORDER BY ended_at DESC""",
}
_LISTS: dict[str, tuple[str, Callable[[Database, Row], View]]] = {
    "alerts": (alert_views.ALERTS, alert_views.alert_view),
    "concerns": (alert_views.CONCERNS, alert_views.concern_view),
    "approvers": ("SELECT * FROM approvers WHERE tenant = :tenant ORDER BY state, label", _approver_view),
}
LISTS = (*_ACTIONS, *_LISTS)
