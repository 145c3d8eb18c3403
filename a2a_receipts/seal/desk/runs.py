"""What gates report about the use of Seals. Reports may repeat, and may come late or out of order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ...base.errors import Malformed
from ...base.limits import MIB, Limits
from ..format.seal import read_time
from ..gate.spending import ANSWERED as ANSWERED
from ..gate.spending import CONSUMED, UNKNOWN
from .store import Database, Row, first

REPORT_BYTES = 3 * MIB  # the receipt travels as escaped text
SEAL_IS_USED = "EXISTS (SELECT 1 FROM runs WHERE runs.seal_id = reviews.seal_id)"

_PROGRESS = (CONSUMED, UNKNOWN, ANSWERED)
_RUNS_PER_SEAL = 4  # a second run means that two gates of one audience do not share a ledger


@dataclass(frozen=True, kw_only=True)
class Report:
    run_id: str
    seal_ids: Sequence[str]
    state: Literal["consumed", "unknown", "answered"]
    at: str
    task_id: str | None = None
    task_state: str | None = None
    receipt: str | None = None

    def __post_init__(self) -> None:
        if len(self.seal_ids) > Limits.seals_per_action:
            raise Malformed(f"a run has at most {Limits.seals_per_action} Seals")
        if max(len(each or "") for each in (self.run_id, self.task_id, self.task_state)) > Limits.id_chars:
            raise Malformed(f"a run's id, task and state may each take {Limits.id_chars} characters")
        try:
            read_time(self.at)
        except ValueError:
            raise Malformed("at must be an RFC 3339 time") from None


def keep(database: Database, gate: Row, report: Report) -> None:
    """Only for approving Seals that the desk issued for this gate. A gate may trust other issuers too."""
    ours = """SELECT 1 FROM reviews JOIN actions ON id = action
        WHERE seal_id = ? AND decision = 'approved' AND tenant = ? AND audience = ?"""
    for seal_id in report.seal_ids:
        if first(database, ours, seal_id, gate["tenant"], gate["audience"]):
            _keep_for_seal(database, seal_id, report)


def of_action(database: Database, action_id: str) -> list[Row]:
    """Without their receipts, oldest first."""
    query = """SELECT DISTINCT run_id, state, at, task_id, task_state, receipt IS NOT NULL AS has_receipt
        FROM runs JOIN reviews USING (seal_id) WHERE action = ? ORDER BY at"""
    return database.execute(query, [action_id]).fetchall()


def receipt_of(database: Database, action_id: str) -> str | None:
    query = "SELECT receipt FROM runs JOIN reviews USING (seal_id) WHERE action = ? AND receipt IS NOT NULL ORDER BY at"
    row = first(database, query, action_id)
    return row["receipt"] if row else None


def _keep_for_seal(database: Database, seal_id: str, report: Report) -> None:
    known = {row["run_id"]: row for row in database.execute("SELECT * FROM runs WHERE seal_id = ?", [seal_id])}
    receipt = report.receipt if len((report.receipt or "").encode()) <= Limits.receipt_bytes else None
    run = {"seal_id": seal_id, "run_id": report.run_id, "state": report.state, "at": read_time(report.at)}
    run |= {"task_id": report.task_id, "task_state": report.task_state, "receipt": receipt}
    if earlier := known.get(report.run_id):
        behind, ahead = sorted([dict(earlier), run], key=lambda each: (_PROGRESS.index(each["state"]), each["at"]))
        run = behind | {name: value for name, value in ahead.items() if value is not None}
    elif len(known) >= _RUNS_PER_SEAL:
        return
    keeping = "INSERT OR REPLACE INTO runs VALUES (:seal_id, :run_id, :state, :at, :task_id, :task_state, :receipt)"
    database.execute(keeping, run)
