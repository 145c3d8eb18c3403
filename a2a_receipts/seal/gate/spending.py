"""What gates share in the ledger: used Seals, the newest revocation list seen, and a record of each run.

Each function runs inside one of the ledger's write transactions.
"""

import time
from collections.abc import Collection, Iterator
from typing import Any

from ...format import jsontext
from ...format.canonical import canonical
from ...ledger.database import Database
from ...ledger.schema import hashed
from ...ledger.sql import use_once
from ..format.seal import Seal
from ..revocations import Revocations

# The number after the slash is the version of the record's body.
_LISTS, _RUNS = "seal-revocations/1", "seal-run/1"
_REPLACE = "ON CONFLICT (kind, name) DO UPDATE SET due = excluded.due, body = excluded.body"
_NEVER = 2**62

STATES = CONSUMED, ANSWERED, UNKNOWN = "consumed", "answered", "unknown"


def accept_list(database: Database, listed: Revocations) -> set[bytes] | None:
    """Every key that this issuer ever revoked; or None if the list is older than one seen, or signed by such a key.

    Revoked keys are remembered, so that whoever stole one cannot sign a newer list that leaves it out. Nor can
    the thief keep a huge sequence in force: a list that revokes the key which set it may start lower.
    """
    name = hashed(listed.issuer).hex()
    seen = read_record(database, _LISTS, name) or {"sequence": -1, "signed_by": "", "keys": []}
    revoked = {key.hex() for key in listed.keys}
    rolled_back = listed.sequence < seen["sequence"] and seen["signed_by"] not in revoked
    if rolled_back or listed.signed_by.hex() in seen["keys"]:
        return None
    now: dict[str, Any] = {
        "sequence": listed.sequence,
        "signed_by": listed.signed_by.hex(),
        "keys": sorted({*seen["keys"], *revoked}),
    }
    if now != seen:
        write_record(database, _LISTS, name, now)
    return None if listed.signed_by in listed.keys else set(map(bytes.fromhex, now["keys"]))


def is_revoked(seal: Seal, listed: Revocations, revoked_keys: set[bytes]) -> bool:
    by_name = seal.text("seal_id") in listed.seal_ids or seal.text("approver") in listed.approvers
    return by_name or seal.public_key in revoked_keys


def consume(database: Database, seals: list[Seal]) -> bool:
    """By issuer and id, never by signature, which has several spellings."""
    tokens = {hashed("seal", seal.text("issuer") or "", seal.text("seal_id") or "") for seal in seals}
    return len(tokens) == len(seals) and use_once(database, tokens)


def record_run(database: Database, run: dict[str, Any], answer_by: float | None = None) -> None:
    """A run that is still CONSUMED at `answer_by` has lost its gate, and becomes UNKNOWN."""
    write_record(database, _RUNS, run["run_id"], run, _NEVER if answer_by is None else answer_by)


def read_run(database: Database, run_id: str) -> Any:
    return read_record(database, _RUNS, run_id)


def postpone_runs(database: Database, run_ids: Collection[str], until: float = _NEVER) -> None:
    """For runs that a living gate still waits on, and for unknown ones of which a person has been told."""
    for run_id in run_ids:
        update = "UPDATE a2a_records SET due = ? WHERE kind = ? AND name = ? AND due < ?"
        database.execute(update, [int(until), _RUNS, run_id, _NEVER])


def take_overdue_runs(database: Database, again_at: float) -> list[dict[str, Any]]:
    """They fall due again unless postponed, since the taker may die before it has raised the alert."""
    rows = database.execute(
        "SELECT body FROM a2a_records WHERE kind = ? AND due < ? LIMIT 100", [_RUNS, int(time.time())]
    )
    runs = [jsontext.loads(body) | {"state": UNKNOWN} for (body,) in rows]
    for run in runs:
        record_run(database, run, again_at)
    return runs


def all_runs(database: Database) -> Iterator[dict[str, Any]]:
    """Oldest first, since a run's id starts with its time. An overdue one is UNKNOWN even if no gate is left."""
    after, page = "", "SELECT name, due, body FROM a2a_records WHERE kind = ? AND name > ? ORDER BY name LIMIT 500"
    while rows := database.execute(page, [_RUNS, after]):
        for _, due, body in rows:
            yield jsontext.loads(body) | ({"state": UNKNOWN} if due < int(time.time()) else {})
        after = rows[-1][0]


def write_record(database: Database, kind: str, name: str, body: dict[str, Any], due: float = _NEVER) -> None:
    database.insert("a2a_records", [(kind, name, int(due), canonical(body))], _REPLACE)


def read_record(database: Database, kind: str, name: str) -> Any:
    rows = database.execute("SELECT body FROM a2a_records WHERE kind = ? AND name = ?", [kind, name])
    return jsontext.loads(rows[0][0]) if rows else None
