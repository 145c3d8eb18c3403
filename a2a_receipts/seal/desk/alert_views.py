"""Alerts and concerns as the pages are given them. Every lookup is held to the alert's own tenant."""

import json
import re
from typing import Any

from ..alerts import wording
from ..alerts.alert_store import BACK, CONCERN, DARK, UNKNOWN_RUN
from ..alerts.wording import HELD_BACK, MENDED, OF_A_GATE, OF_THE_DESK, SEVERITIES, VARIANTS, Known, Wording
from ..gate.spending import ANSWERED
from .fields import SHOWN
from .notices import Alert
from .store import Database, Row, first
from .visible import PLAIN, Piece, pieces

_RECENT_SECONDS = 7 * 24 * 3600
_REFERENCE = re.compile(r"\bp-[0-9a-f]{16}\b")
_ID = re.compile(r"\b[0-9a-f]{32}\b")  # of an action or a Seal
_CONTENT_HASH = re.compile(r"sha256:[0-9a-f]{64}")
_LINK_TEXTS = {"": None, "/": "Open the pending actions", "/approvers": "Open the approvers"}

# A gate's own notice of a flood has the same kind, but never a subject. A caller's words always have one.
_A_CALLERS_WORDS = f"(kind = '{CONCERN}' AND (subject != '' OR detail != '{HELD_BACK}'))"
_WORKS_AGAIN = f"""kind = '{DARK}' AND EXISTS (SELECT 1 FROM alerts WHERE tenant = :tenant AND kind = '{BACK}'
    AND subject = merged.subject AND audience = merged.audience AND last_at > merged.last_at)"""
_RUNS = "runs JOIN reviews USING (seal_id) JOIN actions ON actions.id = reviews.action"
_ANSWERED_AFTER_ALL = f"""kind = '{UNKNOWN_RUN}' AND (audience, subject) IN (SELECT audience, run_id FROM {_RUNS}
    WHERE tenant = :tenant AND runs.state = '{ANSWERED}')"""


def _rank(kinds: dict[str, Wording]) -> str:
    """SQL for an alert's place in SEVERITIES."""
    cases = {
        f"kind = '{kind}' AND subject || ' ' GLOB '{word} *'": each
        for (kind, word), each in VARIANTS.items()
        if kind in kinds
    }
    cases |= {f"kind = '{kind}'": each for kind, each in kinds.items()}
    whens = (f"WHEN {case} THEN {SEVERITIES.index(each.severity)}" for case, each in cases.items())
    return f"CASE {' '.join(whens)} ELSE {SEVERITIES.index(wording.UNKNOWN.severity)} END"


CONCERNS = f"SELECT * FROM alerts WHERE tenant = :tenant AND {_A_CALLERS_WORDS} ORDER BY last_at DESC, number DESC"
ALERTS = f"""SELECT *, last_at < strftime('%s', 'now') - {_RECENT_SECONDS} AS old,
        ({_WORKS_AGAIN}) OR ({_ANSWERED_AFTER_ALL}) AS mended
    FROM (SELECT tenant, audience, kind, subject, detail, source, sum(count) AS count, min(first_at) AS first_at,
            max(last_at) AS last_at, max(number) AS number
        FROM alerts WHERE tenant = :tenant AND NOT {_A_CALLERS_WORDS} GROUP BY audience, kind, subject, detail, source
    ) AS merged
    ORDER BY old, CASE WHEN mended THEN {SEVERITIES.index(wording.ROUTINE)}
        WHEN audience = '' THEN {_rank(OF_THE_DESK)} ELSE {_rank(OF_A_GATE)} END, last_at DESC, number DESC"""


def alert_view(database: Database, row: Row) -> dict[str, Any]:
    alert = Alert(*(row[name] for name in Alert._fields))
    template = _template(row["audience"], *alert[1:], row["mended"])
    if not row["audience"]:
        known = known_of(database, alert)
    else:
        known = _of_a_run(database, row) if alert.kind == UNKNOWN_RUN else Known()
    words = wording.word(*alert[1:], known, template)
    link = {"link": words.link or None, "link_text": _LINK_TEXTS.get(words.link, "Open the action")}
    record = concern_view(database, row) | {name: pieces(row[name]) for name in ("kind", "subject")}
    return (
        record
        | words._asdict()
        | link
        | {"summary": _with_fields(database, words.summary, known), "old": bool(row["old"])}
    )


def concern_view(_: Database, row: Row) -> dict[str, Any]:
    texts = {name: pieces(row[name], breaks=name == "detail") for name in ("detail", "source", "audience")}
    return texts | {name: row[name] for name in ("count", "first_at", "last_at")}


def known_of(database: Database, alert: Alert) -> Known:
    """For one of the desk's own alerts. It holds nothing of an action's content, and so may leave the desk."""
    known = Known(
        person=_label(database, alert.tenant, alert.subject), actor=_label(database, alert.tenant, alert.detail)
    )
    query = "SELECT * FROM actions WHERE tenant = ?1 AND id IN (?2, (SELECT action FROM reviews WHERE seal_id = ?2))"
    for name in reversed(_ID.findall(f"{alert.subject} {alert.detail}")):
        if action := first(database, query, alert.tenant, name):
            return known._replace(action=_phrase(action), action_id=action["id"])
    return known


def _template(audience: str, kind: str, subject: str, detail: str, mended: bool) -> Wording:
    """A gate cannot speak in the desk's words."""
    if mended:
        return MENDED[kind]
    return wording.template_for(kind, subject, detail, OF_A_GATE if audience else OF_THE_DESK)


def _of_a_run(database: Database, alert: Row) -> Known:
    """Without the gate's report of the run, an action is named only if no other of that content could be meant."""
    content_hash = found[0] if (found := _CONTENT_HASH.search(alert["detail"])) else ""
    query = "SELECT * FROM actions WHERE content_hash = ? AND +tenant = ? AND audience = ? AND collected"
    actions = database.execute(query, [content_hash, alert["tenant"], alert["audience"]]).fetchall()
    ran = "SELECT 1 FROM runs JOIN reviews USING (seal_id) WHERE action = ? AND run_id = ?"
    actions = [each for each in actions if first(database, ran, each["id"], alert["subject"])] or actions
    return Known(action=_phrase(actions[0]), action_id=actions[0]["id"]) if len(actions) == 1 else Known()


def _with_fields(database: Database, summary: str, known: Known) -> list[Piece]:
    """The fields that the operator picked follow the action's name. They are content, and so only for the page."""
    kept = first(database, "SELECT fields FROM contents WHERE action = ?", known.action_id)
    fields = [each for each in json.loads(kept["fields"]) if each["state"] == SHOWN] if kept else []
    if not (fields and known.action in summary):
        return pieces(summary)
    before, action, after = summary.rpartition(known.action)
    shown = pieces(before + action)
    for number, each in enumerate(fields):
        shown += [(PLAIN, ", " if number else " ("), *each["name"], (PLAIN, " "), *each["value"]]
    return shown + pieces(f"){after}")


def _label(database: Database, tenant: str, text: str) -> str:
    if not (references := _REFERENCE.findall(text)):
        return ""
    person = first(database, "SELECT label FROM approvers WHERE tenant = ? AND reference = ?", tenant, references[-1])
    return str(person["label"] if person and person["label"] else references[-1])


def _phrase(action: Row) -> str:
    return f'{wording.action_phrase(action["type"])} at the gate "{action["audience"]}"'
