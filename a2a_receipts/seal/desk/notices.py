"""What the desk tells people: its refusals, its own alerts, and the alerts and concerns that gates deliver."""

import time
from dataclasses import asdict, dataclass
from typing import NamedTuple

from ...base.encoding import timestamp
from ...base.errors import Malformed, ReceiptsError
from ..alerts.alert_store import FOLD_SECONDS, PARKED, SECOND_NEEDED
from ..format.seal import read_time
from .config import DeskLimits
from .store import Database, Row, first, insert

TOKEN_REFUSED, PASSKEY_REFUSED, PERSON_REFUSED = "token_refused", "passkey_refused", "person_refused"
ASKED_AGAIN, DESK_FULL, REVOKED = "asked_again", "desk_full", "revoked"
NO_TENANT = ""  # of an alert about the desk itself, which only its operator sees

_KINDS_PER_GATE = 32


class Alert(NamedTuple):
    """A stranger chooses no part of a subject, so repeats fold together."""

    tenant: str
    kind: str
    subject: str
    detail: str


class Denied(ReceiptsError):
    """Undoes the transaction. Its alert is raised afterwards."""

    def __init__(self, status: int, code: str, message: str, alert: Alert | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.alert = alert


@dataclass(frozen=True, kw_only=True)
class Delivered:
    """An alert as a gate's webhook sends it."""

    id: str
    kind: str
    subject: str
    detail: str
    source: str
    count: int
    first_at: str
    last_at: str


def now_parked(action: Row) -> Alert | None:
    if action["state"] != "pending":
        return None
    needs = "two people" if action["needed"] > 1 else "one person"
    detail = f"It needs {needs} with authority {action['min_authority']} by {timestamp(action['expires_at'])}."
    return Alert(action["tenant"], PARKED, action["id"], detail)


def needs_second(action: Row) -> Alert:
    return Alert(action["tenant"], SECOND_NEEDED, action["id"], f"It waits until {timestamp(action['expires_at'])}.")


def asked_again(refused: Row) -> Alert:
    detail = f"The action {refused['id']} was asked for after a person had refused it."
    return Alert(refused["tenant"], ASKED_AGAIN, f"{refused['audience']} {refused['type']}", detail)


def keep_own(database: Database, alert: Alert, source: str, limits: DeskLimits) -> None:
    now = time.time()
    folded = database.execute(
        """UPDATE alerts SET count = count + 1, last_at = ?
        WHERE tenant = ? AND kind = ? AND subject = ? AND detail = ? AND id IS NULL AND first_at > ?""",
        [now, alert.tenant, alert.kind, alert.subject, alert.detail, now - FOLD_SECONDS],
    )
    if not folded.rowcount:
        _make_room(database, alert.tenant, "", alert.kind, limits)
        insert(database, "alerts", **alert._asdict(), audience="", source=source, count=1, first_at=now, last_at=now)


def keep_delivered(database: Database, gate: Row, alert: Delivered, limits: DeskLimits) -> None:
    tenant, audience = gate["tenant"], gate["audience"]
    try:
        times = {"first_at": read_time(alert.first_at), "last_at": read_time(alert.last_at)}
    except ValueError:
        raise Malformed("first_at and last_at must be RFC 3339 times") from None
    its_kinds = "SELECT DISTINCT kind FROM alerts WHERE tenant = ? AND audience = ?"
    kinds = {kind for (kind,) in database.execute(its_kinds, [tenant, audience])}
    if alert.kind not in kinds and len(kinds) >= _KINDS_PER_GATE:
        raise Malformed("there are too many kinds of alert")
    known = "SELECT 1 FROM alerts WHERE tenant = ? AND audience = ? AND id = ?"
    if not first(database, known, tenant, audience, alert.id):
        _make_room(database, tenant, audience, alert.kind, limits)
        insert(database, "alerts", **asdict(alert) | times, tenant=tenant, audience=audience)


def _make_room(database: Database, tenant: str, audience: str, kind: str, limits: DeskLimits) -> None:
    """The source with the most alerts of the kind loses its oldest. No gate can push out another's, or the desk's."""
    by_source = """SELECT count(*), min(number) FROM alerts WHERE tenant = ? AND audience = ? AND kind = ?
        GROUP BY source ORDER BY 1 DESC, 2"""
    sources = database.execute(by_source, [tenant, audience, kind]).fetchall()
    if sum(count for count, _ in sources) >= limits.alerts_per_kind:
        database.execute("DELETE FROM alerts WHERE number = ?", [sources[0][1]])
