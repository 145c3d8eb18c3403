"""The search index: one row for each 256 receipts, with their times and a short hash of each term.

It is made from the receipts after they are stored, so signing never waits for it. It only narrows a search: each
receipt that it names is then compared in full, and so are all those that it does not cover yet.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from ..base.errors import Malformed
from ..base.limits import KIB
from ..format import jsontext
from .database import Database

SPAN = 256
_TERM_BYTES = 5
_SMALL_BYTES = 16 * KIB  # larger receipts are read one at a time
_SOUGHT_AT_ONCE = 128 * SPAN


class Side(NamedTuple):
    name: str
    table: str
    key: str


ISSUED, RECEIVED = Side("issued", "a2a_issued", "position"), Side("received", "a2a_received", "number")


def term(*words: str) -> bytes:
    return blake2b("\0".join(words).encode(errors="surrogatepass"), digest_size=_TERM_BYTES).digest()


def claims_in(receipt: object) -> set[tuple[str, ...]]:
    """Each claim's type, alone and with each value that it can be found by. `receipt` is as it was stored."""
    found: set[tuple[str, ...]] = set()
    with suppress(Malformed):
        value = jsontext.loads(receipt) if isinstance(receipt, bytes) else None
        claims = value.get("claims") if type(value) is dict else None
        for each in claims if type(claims) is list else ():
            if type(each) is dict and type(kind := each.get("type")) is str:
                found.add((kind,))
                found.update(
                    (kind, each[name]) for name in ("detail", "evidence_sha256") if type(each.get(name)) is str
                )
    return found


def covered(database: Database, side: Side) -> int:
    """The rows below this number are in the index."""
    last = database.execute("SELECT max(first_row) FROM a2a_spans WHERE side = ?", [side.name])[0][0]
    return last + SPAN if type(last) is int else 0


def extend(database: Database) -> bool:
    """Indexes the next span of each side, in transactions of its own. False if there was none."""
    added = False
    for side in (ISSUED, RECEIVED):
        if (first := _next_span(database, side)) is not None:
            row, added = _summary(database, side, first), True
            with database.writing():
                database.insert("a2a_spans", [row], "ON CONFLICT (side, first_row) DO NOTHING")
    return added


def candidates(
    database: Database, side: Side, terms: Sequence[bytes], since: float | None, until: float | None, rows: range
) -> Iterator[int]:
    """Those of the covered `rows` that may have all the terms, and lie between those times."""
    tests: list[tuple[str, Any]] = [("latest >= ?", since), ("earliest < ?", until)]
    tests = [*(each for each in tests if each[1] is not None), *((database.holds("terms"), each) for each in terms)]
    where = " AND ".join(["side = ? AND first_row >= ? AND first_row < ?", *(test for test, _ in tests)])
    select = f"SELECT first_row, {'terms' if terms else 'NULL'} FROM a2a_spans WHERE {where} ORDER BY first_row"
    for start in range(rows.start - rows.start % SPAN, rows.stop, _SOUGHT_AT_ONCE):
        bounds = side.name, start, start + _SOUGHT_AT_ONCE
        for first, listed in database.execute(select, [*bounds, *(value for _, value in tests)]):
            places = [_places(listed, each) for each in terms if isinstance(listed, bytes)]
            numbers = (first + place for place in (sorted(set.intersection(*places)) if places else range(SPAN)))
            yield from filter(rows.__contains__, numbers)


def _places(listed: bytes, sought: bytes) -> set[int]:
    """Bytes that only look like the term add places, and so do no harm."""
    places: set[int] = set()
    at = -1
    while 0 <= (at := listed.find(sought, at + 1)) < len(listed) - _TERM_BYTES:
        start = at + _TERM_BYTES + 1
        places.update(listed[start : start + listed[start - 1] + 1])
    return places


def _next_span(database: Database, side: Side) -> int | None:
    """Only one that can no longer change. So strangers' receipts, which are soon dropped, take no room here."""
    _, table, key = side
    unpinned = "(SELECT min(number) FROM a2a_received WHERE pinned = 0)" if side is RECEIVED else "NULL"
    ends = f"SELECT (SELECT min({key}) FROM {table} WHERE {key} >= ?), (SELECT max({key}) FROM {table}), {unpinned}"
    ((lowest, highest, unsettled),) = database.execute(ends, [covered(database, side)])
    if lowest is None:
        return None
    first: int = lowest - lowest % SPAN
    return first if first + SPAN <= (highest + 1 if unsettled is None else unsettled) else None


def _summary(database: Database, side: Side, first: int) -> tuple[str, int, int, int, bytes]:
    _, table, key = side
    span, places = [first, first + SPAN - 1], defaultdict[bytes, bytearray](bytearray)
    result = "result" if side is RECEIVED else "NULL"
    small = f"length(receipt), CASE WHEN length(receipt) <= {_SMALL_BYTES} THEN receipt END"
    select = f"SELECT {key}, stored_at, issuer, {result}, {small} FROM {table} WHERE {key} BETWEEN ? AND ?"
    rows, known_term = database.execute(select, span), lru_cache(SPAN)(term)
    for number, _, issuer, result, size, receipt in rows:
        if size and receipt is None:
            ((receipt,),) = database.execute(f"SELECT receipt FROM {table} WHERE {key} = ?", [number])
        claims = (known_term("claim", *each) for each in claims_in(receipt))
        for each in {known_term("issuer", str(issuer)), known_term("result", str(result)), *claims}:
            places[each].append(number - first)
    if side is ISSUED:
        contexts = "SELECT position, context FROM a2a_contexts WHERE position BETWEEN ? AND ?"
        for number, context in database.execute(contexts, span):
            if isinstance(context, bytes):
                places[term("context", context.hex())].append(number - first)
    times = [row[1] for row in rows if type(row[1]) is int] or [0]
    distinct = ((each, bytes(set(numbers))) for each, numbers in places.items())
    listed = b"".join(b"%b%c%b" % (each, len(numbers) - 1, numbers) for each, numbers in distinct)
    return side.name, first, min(times), max(times), listed
