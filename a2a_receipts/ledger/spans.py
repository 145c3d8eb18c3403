"""The search index: one row for each 256 receipts, with their times and a short hash of each term.

It is made from the receipts after they are stored, so signing never waits for it. It only narrows a search: each
receipt that it names is then compared in full, and so are all those that it does not cover yet.

For each term, `terms` holds five bytes of its hash, a byte for the number of its rows less one, and a byte for each
row's place. An audit does not check the index. To rebuild it, stop the agents, delete every span, and run
`ledger migrate`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from ..base.errors import Malformed
from ..base.limits import MIB
from ..format import jsontext
from .database import Database

SPAN = 256
_TERM_BYTES = 5
_MOST_BYTES = (
    4 * MIB
)  # a span of larger receipts would hold up the ledger's thread, so it gets no terms and is always read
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
    tests = [each for each in tests if each[1] is not None]
    tests += [(f"(length(terms) = 0 OR {database.holds('terms')})", each) for each in terms]
    where = " AND ".join(["side = ? AND first_row >= ? AND first_row < ?", *(test for test, _ in tests)])
    select = f"SELECT first_row, {'terms' if terms else 'NULL'} FROM a2a_spans WHERE {where} ORDER BY first_row"
    for start in range(rows.start - rows.start % SPAN, rows.stop, _SOUGHT_AT_ONCE):
        bounds = side.name, start, start + _SOUGHT_AT_ONCE
        for first, listed in database.execute(select, [*bounds, *(value for _, value in tests)]):
            places = [_places(listed, each) for each in terms if listed and isinstance(listed, bytes)]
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
    span = f"FROM {side.table} WHERE {side.key} BETWEEN {first} AND {first + SPAN - 1}"
    sizes = database.execute(f"SELECT stored_at, length(receipt) {span}")
    times = [stored_at for stored_at, _ in sizes if type(stored_at) is int] or [0]
    is_small = sum(size or 0 for _, size in sizes) <= _MOST_BYTES
    return side.name, first, min(times), max(times), _terms(database, side, first, span) if is_small else b""


def _terms(database: Database, side: Side, first: int, span: str) -> bytes:
    places, known_term = defaultdict[bytes, set[int]](set), lru_cache(SPAN)(term)
    select = f"SELECT {side.key}, issuer, {'result' if side is RECEIVED else 'NULL'}, receipt {span}"
    for number, issuer, result, receipt in database.execute(select):
        claims = (known_term("claim", *each) for each in claims_in(receipt))
        for each in (known_term("issuer", str(issuer)), known_term("result", str(result)), *claims):
            places[each].add(number - first)
    if side is ISSUED:
        for number, context in database.execute(f"SELECT position, context {span.replace(side.table, 'a2a_contexts')}"):
            if isinstance(context, bytes):
                places[term("context", context.hex())].add(number - first)
    return b"".join(b"%b%c%b" % (each, len(numbers) - 1, bytes(numbers)) for each, numbers in places.items())
