"""Finds the rows of one side of a ledger that pass a filter, in the order of storing."""

import time
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from ..format.canonical import canonical
from . import spans
from .database import Database, marks
from .schema import context_key, hashed
from .spans import ISSUED, Side, term

EVERY_ROW = range(-(2**63), 2**63 - 1)
_PAGE = 100

Tests = list[tuple[str, list[Any]]]


class Filter(NamedTuple):
    task_id: str | None = None
    content_id: bytes | None = None
    issuer: str | None = None
    since: float | None = None
    until: float | None = None  # exclusive
    result: str | None = None  # only received receipts have one
    context_id: str | None = None
    claims: tuple[tuple[str, ...], ...] = ()  # each a type, alone or with its detail or its evidence_sha256


def find(database: Database, side: Side, columns: tuple[str, ...], only: Filter, rows: range) -> Iterator[Any]:
    by_context = only.context_id is not None
    if (side is ISSUED and only.result is not None) or (by_context and not database.has_table("a2a_contexts")):
        return
    tests, receipt = _tests(database, side, only), columns.index("receipt")
    where = "".join(f"{test} AND " for test, _ in tests)
    select, values = (
        f"SELECT {', '.join(columns)} FROM {side.table} WHERE {where}",
        [v for _, each in tests for v in each],
    )
    if only.task_id is not None or only.content_id or (by_context and side is not ISSUED):
        # With an indexed test, +0 keeps the planner from walking the whole table in key order instead.
        found = _in_order(database, select, values, f"{side.key} + 0", rows)
    elif tests and database.has_table("a2a_spans"):
        found = _through_spans(database, side, select, values, only, rows)
    else:
        found = _in_order(database, select, values, side.key, rows)
    yield from (row for row in found if not only.claims or spans.claims_in(row[receipt]).issuperset(only.claims))


def _tests(database: Database, side: Side, only: Filter) -> Tests:
    plain = {
        "task = ?": None if only.task_id is None else hashed(only.task_id),
        "content_id = ?": only.content_id,
        "issuer = ?": only.issuer,
        "stored_at >= ?": only.since,
        "stored_at < ?": only.until,
        "result = ?": only.result,
    }
    tests: Tests = [(test, [value]) for test, value in plain.items() if value is not None]
    # Receipts are stored in canonical form, so this spares reading most of those that lack the claim.
    tests += [(database.holds("receipt"), [canonical(each[-1])]) for each in only.claims]
    if only.context_id is not None and side is ISSUED:
        own = "(SELECT context FROM a2a_contexts WHERE a2a_contexts.position = a2a_issued.position) = ?"
        tests.append((own, [context_key(only.context_id)]))
    elif only.context_id is not None:
        archived = "content_id IN (SELECT content_id FROM a2a_archive WHERE context = ? AND expires_at > ?)"
        tests.append((archived, [context_key(only.context_id), int(time.time())]))
    return tests


def _terms(only: Filter) -> list[bytes]:
    context = None if only.context_id is None else context_key(only.context_id).hex()
    named = {"issuer": only.issuer, "result": only.result, "context": context}
    terms = [term(name, value) for name, value in named.items() if value is not None]
    return terms + [term("claim", *each) for each in only.claims]


def _through_spans(
    database: Database, side: Side, select: str, values: list[Any], only: Filter, rows: range
) -> Iterator[Any]:
    covered = spans.covered(database, side)
    indexed = range(max(rows.start, 0), min(rows.stop, covered))
    numbers = spans.candidates(database, side, _terms(only), only.since, only.until, indexed)
    while some := list(islice(numbers, _PAGE)):
        yield from database.execute(f"{select}{side.key} IN ({marks(some)}) ORDER BY {side.key}", values + some)
    yield from _in_order(database, select, values, side.key, range(max(rows.start, covered), rows.stop))


def _in_order(database: Database, select: str, values: list[Any], key: str, rows: range) -> Iterator[Any]:
    page, start = f"{select}{key} >= ? AND {key} < ? ORDER BY {key} LIMIT {_PAGE}", rows.start
    while start < rows.stop and (found := database.execute(page, [*values, start, rows.stop])):
        yield from found
        if len(found) < _PAGE:
            return
        start = found[-1][0] + 1
