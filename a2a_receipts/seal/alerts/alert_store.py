"""Alerts and their deliveries, in an SQLite file of their own: the ledger may be the thing that is down.

All of it blocks, and several processes may share one file. An alert never changes once it can be sent, so a
receiver may drop repeats by id. What repeats within FOLD_SECONDS is counted in one more alert, sent when that ends.
Past its allowance a flood is "only listed": it goes to desks, which page nobody, and to no other channel.
"""

import json
import os
import secrets
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ...base.encoding import timestamp
from ...base.errors import ConfigError, ReceiptsError
from ...ledger.database import require_recent_sqlite
from .wording import HELD_BACK, Known, word

VERSION = 1
REFUSED, DECOY, CONCERN = "approval_refused", "decoy_used", "concern"
DARK, BACK, UNKNOWN_RUN = "control_dark", "control_back", "outcome_unknown"
WAITING = PARKED, SECOND_NEEDED = "action_parked", "second_approver_needed"  # each is told once for a subject

FOLD_SECONDS = 300
KEPT_PER_KIND, KEPT_FIRST = 10_000, 100
SENT_PER_SOURCE, SENT_PER_KIND = 10, 50  # in FOLD_SECONDS, of the kinds whose subjects have no bound
PARKED_SENT_PER_SOURCE = 25  # one agent at one address may well have a batch to ask for
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1.0, 300.0
SENDING_SECONDS = 10.0

_APPLICATION_ID = int.from_bytes(b"a2al")
_SCHEMA = (
    # `send_at` of an alert that is only listed is when it stopped counting repeats.
    """TABLE alerts (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, kind TEXT NOT NULL,
        subject TEXT NOT NULL, detail TEXT NOT NULL, source TEXT NOT NULL, count INTEGER NOT NULL,
        first_at REAL NOT NULL, last_at REAL NOT NULL, send_at REAL NOT NULL, only_listed INTEGER NOT NULL)""",
    # `due` is NULL once delivered.
    """TABLE deliveries (alert INTEGER NOT NULL REFERENCES alerts ON DELETE CASCADE, channel TEXT NOT NULL,
        attempts INTEGER NOT NULL, due REAL, PRIMARY KEY (alert, channel))""",
    "INDEX alerts_by_subject ON alerts (kind, subject)",
    "INDEX alerts_by_source ON alerts (kind, source)",
    "INDEX alerts_sent ON alerts (kind, only_listed, send_at)",
    "INDEX deliveries_due ON deliveries (channel, due)",
)
# Earlier releases ignore this table, and so can go on sharing the file.
_KNOWN = (
    "TABLE IF NOT EXISTS known (alert INTEGER PRIMARY KEY REFERENCES alerts ON DELETE CASCADE, facts TEXT NOT NULL)"
)
_FACTS = "(SELECT facts FROM known WHERE known.alert = number) AS facts"


class AlertsUnavailable(ReceiptsError):
    """The file of alerts could not be read or written just now."""


class Occurrence(NamedTuple):
    kind: str
    subject: str  # occurrences of one kind and subject are folded together
    detail: str
    source: str = ""  # the caller's address, where there is a caller
    known: Known = Known()


class AlertStore:
    def __init__(self, path: Path, channels: Sequence[str] = (), desks: Collection[str] = ()) -> None:
        """A channel that is new takes over the alerts that nobody was told of. `desks` are among the channels."""
        require_recent_sqlite()
        self.path = path
        self._channels = channels
        self._desks = desks
        with self._writing() as database:
            for channel in channels:
                database.execute(
                    """INSERT OR IGNORE INTO deliveries SELECT number, ?, 0, send_at FROM alerts
                    WHERE CASE WHEN ? THEN subject != '' OR detail != ? ELSE NOT only_listed END
                    AND number NOT IN (SELECT alert FROM deliveries WHERE due IS NULL)""",
                    [channel, channel in desks, HELD_BACK],
                )

    def add(self, counted: Mapping[Occurrence, int]) -> None:
        with self._writing() as database:
            for occurrence, count in counted.items():
                self._add(database, occurrence, count, time.time())

    def take_due(self, channel: str) -> list[dict[str, Any]]:
        """The oldest due alert of each kind, so that no kind waits behind another. Report each to `attempted`."""
        with self._writing() as database:
            rows = database.execute(
                f"""SELECT *, {_FACTS} FROM alerts WHERE number IN (SELECT min(number) FROM deliveries
                JOIN alerts ON number = alert WHERE channel = ? AND due <= ? GROUP BY kind) ORDER BY number""",
                [channel, now := time.time()],
            ).fetchall()
            database.executemany(
                "UPDATE deliveries SET due = ? WHERE alert = ? AND channel = ?",
                [(now + (len(rows) + 1) * SENDING_SECONDS, row["number"], channel) for row in rows],
            )
            return [_as_json(row) for row in rows]

    def attempted(self, channel: str, alert: dict[str, Any], *, delivered: bool) -> None:
        with self._writing() as database:
            database.execute(
                """UPDATE deliveries SET attempts = attempts + 1, due = ? + min(? * (1 << min(attempts, 30)), ?)
                WHERE channel = ? AND alert IN (SELECT number FROM alerts WHERE kind = ? AND subject = ? AND id = ?)""",
                [
                    *(None if delivered else time.time(), FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS, channel),
                    *(alert["kind"], alert["subject"], alert["id"]),
                ],
            )

    def dark_controls(self) -> set[str]:
        with self._writing() as database:
            latest = "SELECT subject, kind, max(number) FROM alerts WHERE kind IN (?, ?) GROUP BY subject"
            return {row["subject"] for row in database.execute(latest, [DARK, BACK]) if row["kind"] == DARK}

    def listed(self) -> list[dict[str, Any]]:
        """Oldest first, each with the number of channels that have it and that still await it."""
        with self._writing() as database:
            rows = database.execute(
                f"""SELECT alerts.*, {_FACTS}, count(channel) - count(due) AS delivered, count(due) AS waiting
                FROM alerts LEFT JOIN deliveries ON alert = number GROUP BY number ORDER BY number"""
            ).fetchall()
        return [_as_json(row) | {"delivered": row["delivered"], "waiting": row["waiting"]} for row in rows]

    def _add(self, database: sqlite3.Connection, new: Occurrence, count: int, now: float) -> None:
        latest = database.execute(
            "SELECT * FROM alerts WHERE kind = ? AND subject = ? ORDER BY number DESC LIMIT 1", new[:2]
        ).fetchone()
        if new.kind in WAITING and new.subject:
            if latest is not None:
                return
            count = 1
        # A control's change is never held back: the last word that a person has of it must be true.
        if latest is None or latest["send_at"] + FOLD_SECONDS <= now or new.kind in (DARK, BACK):
            only_listed = (
                new.kind in (CONCERN, UNKNOWN_RUN, PARKED) and bool(new.subject) and _floods(database, new, now)
            )
            self._insert(database, new, 1, now, now, only_listed)
            if only_listed:
                more = Occurrence(new.kind, "", HELD_BACK, known=Known(new.known.origin, new.known.tenant))
                self._add(database, more, 1, now)
            if count > 1:
                self._add(database, new, count - 1, now)
        elif latest["send_at"] > now:
            counting = "UPDATE alerts SET count = count + ?, last_at = ? WHERE number = ?"
            database.execute(counting, [count, now, latest["number"]])
        else:
            self._insert(database, new, count, now, latest["send_at"] + FOLD_SECONDS, latest["only_listed"])

    def _insert(
        self, database: sqlite3.Connection, new: Occurrence, count: int, now: float, send_at: float, only_listed: bool
    ) -> None:
        _make_room(database, new.kind)
        row = [secrets.token_hex(16), *new[:4], count, now, now, send_at, only_listed]
        number = database.execute(f"INSERT INTO alerts VALUES (NULL{', ?' * len(row)})", row).lastrowid
        if any(new.known):
            database.execute("INSERT INTO known VALUES (?, ?)", [number, json.dumps(new.known._asdict())])
        channels = list(self._desks if only_listed else self._channels)
        if (new.subject, new.detail) == ("", HELD_BACK):  # a desk has each alert that this one stands for
            channels = [each for each in channels if each not in self._desks]
        database.executemany("INSERT INTO deliveries VALUES (?, ?, 0, ?)", [(number, c, send_at) for c in channels])

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """Opened anew each time, so a file that was deleted is made again."""
        try:
            if not self.path.exists():  # closing a file that SQLite has open would drop its locks
                os.close(os.open(self.path, os.O_CREAT | os.O_WRONLY, 0o600))
            with closing(sqlite3.connect(self.path, isolation_level=None)) as database:
                database.row_factory = sqlite3.Row
                database.execute("PRAGMA foreign_keys = ON")
                database.execute("BEGIN IMMEDIATE")
                self._check_version(database)
                yield database
                database.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            raise AlertsUnavailable(f"alerts cannot be kept in {self.path}: {error}") from None

    def _check_version(self, database: sqlite3.Connection) -> None:
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            for statement in _SCHEMA:
                database.execute(f"CREATE {statement}")
            database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.execute(f"PRAGMA user_version = {VERSION}")
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise ConfigError(f"{self.path} holds something other than alerts")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) != VERSION:
            raise ConfigError(f"{self.path} has version {version}; this release reads {VERSION}")
        database.execute(f"CREATE {_KNOWN}")


def _floods(database: sqlite3.Connection, new: Occurrence, now: float) -> bool:
    sent = "SELECT source FROM alerts WHERE kind = ? AND only_listed = 0 AND send_at > ?"
    sources = [source for (source,) in database.execute(sent, [new.kind, now - FOLD_SECONDS])]
    per_source = PARKED_SENT_PER_SOURCE if new.kind == PARKED else SENT_PER_SOURCE
    return len(sources) >= SENT_PER_KIND or sources.count(new.source) >= per_source


def _make_room(database: sqlite3.Connection, kind: str) -> None:
    """The source with the most alerts pays for the room, and keeps its first ones and its newest."""
    if database.execute("SELECT count(*) FROM alerts WHERE kind = ?", [kind]).fetchone()[0] >= KEPT_PER_KIND:
        loudest = "SELECT source, count(*) FROM alerts WHERE kind = ? GROUP BY source ORDER BY 2 DESC, min(number)"
        source, count = database.execute(f"{loudest} LIMIT 1", [kind]).fetchone()
        oldest = "SELECT number FROM alerts WHERE kind = ? AND source = ? ORDER BY number LIMIT 1 OFFSET ?"
        database.execute(f"DELETE FROM alerts WHERE number = ({oldest})", [kind, source, min(KEPT_FIRST, count // 2)])


def _as_json(row: sqlite3.Row) -> dict[str, Any]:
    facts = {name: row[name] for name in ("id", "kind", "subject", "detail", "source", "count")}
    times = {name: timestamp(row[name]) for name in ("first_at", "last_at")}
    stored = json.loads(row["facts"] or "{}")
    known = Known(*(stored.get(name, "") for name in Known._fields))
    words = word(row["kind"], row["subject"], row["detail"], known)
    return {"alert_version": VERSION, **facts, **times, **words._asdict(), "tenant": known.tenant}
