"""What the desk has yet to hear about runs. It is kept in the ledger, so that any gate with this audience can tell it.

A run's entry is made by the transaction that spends its Seals. Its receipt is found by reading the log onward for the
Seal's claim, so it does not matter which process signs it, or when. Each method runs inside a ledger's transaction.
"""

import time
from contextlib import suppress
from typing import Any, NamedTuple

from ...base.errors import Malformed
from ...base.limits import KIB
from ...format import jsontext
from ...format.canonical import canonical
from ...format.claims import MESSAGE_REPLY, OUTCOME, PAUSE, SEAL, claims_of
from ...ledger.database import Database
from ...ledger.schema import hashed
from ...ledger.tree import tree_size
from . import spending

Json = dict[str, Any]

_RECEIPT_BYTES = 256 * KIB
_RECEIPTS_AT_ONCE, _REPORTS_AT_ONCE = 200, 20


class Report(NamedTuple):
    name: str
    body: Json
    is_news: bool


class Outbox:
    def __init__(self, tenant: str, audience: str) -> None:
        scope = hashed(tenant, audience).hex()[:32]
        # The number is the version of the record's body.
        self._entries, self._cursor = f"seal-report/1/{scope}", f"seal-report-cursor/1/{scope}"

    def add(self, database: Database, run: Json, receipt_by: float) -> None:
        """`receipt_by` is when to stop waiting for the run's receipt."""
        if self._next_due(database) is None:
            self._move_cursor(database, tree_size(database))
        entry = {"run_id": run["run_id"], "at": run["consumed_at"], "receipt_by": int(receipt_by)}
        self._put(database, _name(run), entry)

    def settled(self, database: Database, run: Json, at: str) -> None:
        self._amend(database, _name(run), at=at)

    def has_work(self, database: Database) -> bool:
        """It only reads."""
        due = self._next_due(database)
        return due is not None and (due <= time.time() or self._read_to(database) < tree_size(database))

    def due(self, database: Database) -> list[Report]:
        self._find_receipts(database)
        select = f"SELECT name, body FROM a2a_records WHERE kind = ? AND due <= ? ORDER BY due LIMIT {_REPORTS_AT_ONCE}"
        rows = database.execute(select, [self._entries, int(time.time())])
        return [_report(database, name, jsontext.loads(body)) for name, body in rows]

    def told(self, database: Database, report: Report, look_again: float) -> None:
        """The entry stays for as long as there may be more to tell."""
        if (entry := spending.read_record(database, self._entries, report.name)) is None:
            return
        entry["told"] = _mark(report.body)
        if _report(database, report.name, entry).is_news:  # it changed while the report was on its way
            self._put(database, report.name, entry)
        elif report.body["state"] == spending.CONSUMED:  # if its gate dies, only the run's own record will change
            self._put(database, report.name, entry, look_again)
        elif not entry.get("ended") and time.time() < entry["receipt_by"]:
            self._put(database, report.name, entry, entry["receipt_by"])
        else:
            self.drop(database, report)

    def put_last(self, database: Database, report: Report) -> None:
        """So that one which the desk keeps failing on does not hold up the rest."""
        update = "UPDATE a2a_records SET due = ? WHERE kind = ? AND name = ?"
        database.execute(update, [int(time.time()), self._entries, report.name])

    def drop(self, database: Database, report: Report) -> None:
        database.execute("DELETE FROM a2a_records WHERE kind = ? AND name = ?", [self._entries, report.name])

    def _find_receipts(self, database: Database) -> None:
        select = f"SELECT position, receipt FROM a2a_issued WHERE position >= ? ORDER BY 1 LIMIT {_RECEIPTS_AT_ONCE}"
        rows = database.execute(select, [self._read_to(database)])
        for position, text in rows:
            with suppress(Malformed, LookupError, TypeError):  # `ledger audit` finds a damaged receipt
                if SEAL.encode() in text:
                    self._take_receipt(database, position, jsontext.loads(text))
        if rows:
            self._move_cursor(database, rows[-1][0] + 1)

    def _take_receipt(self, database: Database, position: int, receipt: Json) -> None:
        outcomes = claims_of(receipt, OUTCOME)
        ended, states = bool(outcomes or claims_of(receipt, MESSAGE_REPLY)), outcomes or claims_of(receipt, PAUSE)
        if ended or states:
            task = {"task_id": receipt["task_id"], "task_state": states[0]["detail"]} if states else {}
            for seal in claims_of(receipt, SEAL):
                self._amend(database, seal["evidence_sha256"], position=position, task=task, ended=ended)

    def _amend(self, database: Database, name: str, **facts: Any) -> None:
        if entry := spending.read_record(database, self._entries, name):
            self._put(database, name, entry | facts)

    def _put(self, database: Database, name: str, entry: Json, due: float = 0) -> None:
        spending.write_record(database, self._entries, name, entry, due)

    def _next_due(self, database: Database) -> int | None:
        due: int | None = database.execute("SELECT min(due) FROM a2a_records WHERE kind = ?", [self._entries])[0][0]
        return due

    def _read_to(self, database: Database) -> int:
        return int((spending.read_record(database, self._cursor, "") or {"position": 0})["position"])

    def _move_cursor(self, database: Database, position: int) -> None:
        spending.write_record(database, self._cursor, "", {"position": position})


def _name(run: Json) -> str:
    """What a receipt knows the run by."""
    return str(run["seals"][0]["sha256"])


def _report(database: Database, name: str, entry: Json) -> Report:
    run = spending.read_run(database, entry["run_id"])
    seal_ids = [each["seal_id"] for each in run["seals"]]
    body = {"run_version": 1, "run_id": run["run_id"], "seal_ids": seal_ids, "state": run["state"], "at": entry["at"]}
    if "position" in entry:
        body |= entry["task"]
        for (text,) in database.execute("SELECT receipt FROM a2a_issued WHERE position = ?", [entry["position"]]):
            body |= {"receipt": text.decode(errors="replace")} if len(text) <= _RECEIPT_BYTES else {}
    return Report(name, body, _mark(body) != entry.get("told"))


def _mark(body: Json) -> str:
    return hashed(canonical(body).decode()).hex()
