"""What became of an action, as a word and a sentence.

The desk knows that an action did not run on an approval only if it never handed out the Seals. Otherwise it says
what the gate has and has not reported.
"""

import time
from typing import NamedTuple

from ..gate.spending import ANSWERED, UNKNOWN
from . import parked, runs
from .store import Database, Row, first


class Outcome(NamedTuple):
    outcome: str
    summary: str


def outcome_of(database: Database, action: Row) -> Outcome:
    if action["state"] == "pending":
        return Outcome("pending", "It waits for a decision.")
    if action["state"] == "refused":
        what = "another request for this very action, which ended this one too" if action["ended_by_twin"] else "it"
        return Outcome("refused", f"A person refused {what}.")
    if action["cancelled"]:
        return Outcome("cancelled", "Its caller withdrew it before it was decided.")
    if action["state"] == "expired":
        opened = first(database, "SELECT 1 FROM reviews WHERE action = ?", action["id"])
        return Outcome("missed", f"It expired before {'it was decided' if opened else 'anybody opened it'}.")
    revoked = bool(first(database, f"SELECT 1 FROM actions WHERE id = ? AND {parked.HAS_REVOKED_SEAL}", action["id"]))
    if reported := runs.of_action(database, action["id"]):
        return _used(reported, revoked)
    return _with_no_report(action, revoked)


def _used(reported: list[Row], revoked: bool) -> Outcome:
    states = {run["state"] for run in reported}
    if ANSWERED in states:
        outcome, summary = "ran", "It ran: the gate sent it to the agent, which answered."
        if not {run["task_state"] for run in reported} <= {None, "completed"}:
            summary += " The agent did not report its task as completed."
        elif not any(run["task_state"] or run["has_receipt"] for run in reported):
            summary += " The gate has reported no receipt, so that answer may have been an error."
    elif UNKNOWN in states:
        outcome, summary = "unknown", "The gate sent it to the agent, but got no answer. Check whether it took effect."
    else:
        outcome, summary = "sent", "The gate let it through to the agent, and has not yet reported an answer."
    if len({run["run_id"] for run in reported}) > 1:
        summary += " Its Seals were used in more than one run."
    if revoked:
        summary += f" Already {'ran' if outcome == 'ran' else 'sent'}; revoking cannot undo it."
    return Outcome(outcome, summary)


def _with_no_report(action: Row, revoked: bool) -> Outcome:
    live = action["expires_at"] > time.time()
    if not action["collected"]:
        if revoked:
            return Outcome("revoked", "The approval was revoked before the caller collected it, so it was never used.")
        if live:
            return Outcome("ready", "It is approved. The caller has not yet collected the approval.")
        return Outcome("never_collected", "The approval expired before the caller collected it, so it was never used.")
    if not action["reports"]:
        collected = "The caller collected the approval" + (" before it was revoked" if revoked else "")
        return Outcome("unreported", f"{collected}. Its gate did not report uses, so it may have run.")
    if revoked:
        return Outcome(
            "revoked", "The approval was revoked after the caller collected it. The gate has reported no use."
        )
    if live:
        return Outcome("ready", "The caller has collected the approval. The gate has reported no use so far.")
    return Outcome("lapsed", "The caller collected the approval, which has expired. The gate has reported no use.")
