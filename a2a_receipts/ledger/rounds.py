"""Rounds of stamping. One token covers a tree of these hashes, which are all that a round stores:

- the root of the log, and so every issued receipt, with a checkpoint that signs it
- each received receipt that is kept for good and has no token yet
- the key material of both

What is due follows from the stored rounds alone, so a round that fails or is cut short leaves nothing to repair.
Every call blocks, and makes its own transaction if it writes.

A round stores about 2 KB however many receipts were issued, and about 50 bytes for each received one. Replicas take
turns through a lease in the ledger, so a fleet asks the authority no more often than one agent does.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from ..base.errors import LedgerUnavailable, Malformed
from ..base.limits import MIB
from ..format import jsontext
from ..format.receipt import Receipt
from . import keys
from .database import Database
from .merkle import HASH_BYTES, leaf_hash
from .protocol import Head
from .stamps import Keys, Tree, keys_leaf, keys_of
from .tree import read_frontier

_MOST_RECEIVED, _MOST_KEY_BYTES = 20_000, 8 * MIB  # the rest go into a further round
_PAGE = 100
_LEASE = "stamping/1", "lease"
_UNSTAMPED = """FROM a2a_received WHERE number >= ? AND pinned = 1 AND receipt IS NOT NULL
    AND NOT EXISTS (SELECT 1 FROM a2a_stamped WHERE a2a_stamped.number = a2a_received.number) ORDER BY number"""


class Due(NamedTuple):
    head: Head
    issued: int  # how many of the log's entries have no token
    received: list[int]
    received_from: int  # no earlier row can come to need a token
    hashes: list[bytes]
    new_keys: list[Keys]
    is_all: bool

    def tree(self, checkpoint: bytes | None) -> Tree:
        return Tree([*self.hashes, *([leaf_hash(checkpoint)] if checkpoint else [])])


class Round(NamedTuple):
    number: int
    log_size: int
    token: bytes
    checkpoint: bytes | None
    hashes: bytes

    def tree(self) -> Tree:
        """Raises LedgerUnavailable unless the token is for it."""
        with suppress(Malformed, TypeError, IndexError):
            tree = Tree([self.hashes[start : start + HASH_BYTES] for start in range(0, len(self.hashes), HASH_BYTES)])
            if sha256(tree.root).digest() in self.token:
                return tree
        raise self.damaged()

    def read_checkpoint(self) -> Receipt:
        if not (isinstance(self.checkpoint, bytes) and leaf_hash(self.checkpoint) in self.tree()):
            raise self.damaged()
        return dict(jsontext.loads(self.checkpoint))

    def damaged(self) -> LedgerUnavailable:
        return LedgerUnavailable(f"timestamp {self.number} of the ledger is damaged")


def oldest_unstamped(database: Database) -> int | None:
    """When it was stored."""
    size, start = _stamped_so_far(database)
    times = database.execute("SELECT stored_at FROM a2a_issued WHERE position = ?", [size])
    times += database.execute(f"SELECT stored_at {_UNSTAMPED} LIMIT 1", [start])
    return min((stored_at for (stored_at,) in times), default=None)


def take_turn(database: Database, seconds: float) -> bool:
    """True for one replica in so many seconds. It only spares the authority: two rounds at once do no harm."""
    now, length = round(1000 * time.time()), round(1000 * seconds)
    with database.writing():
        # A turn that ends much later comes from a clock that was wrong.
        taken = "SELECT 1 FROM a2a_records WHERE kind = ? AND name = ? AND due > ? AND due <= ?"
        if database.execute(taken, [*_LEASE, now, now + 2 * length]):
            return False
        renew = "ON CONFLICT (kind, name) DO UPDATE SET due = excluded.due"
        database.insert("a2a_records", [(*_LEASE, now + length, b"{}")], renew)
    return True


def publish(database: Database, own: Keys) -> bytes:
    """Leaves an issuer's keys where a round finds them, whoever makes it. Gives their leaf."""
    if not keys.is_stored(database, leaf := keys_leaf(own)):
        with database.writing():
            keys.store_keys(database, own)
    return leaf


def due(database: Database, log_id: str, own: Keys | None) -> Due | None:
    size, start = _stamped_so_far(database)
    # Read before the rows, since a row that is not pinned now may be pinned at any moment.
    ends = """SELECT (SELECT min(number) FROM a2a_received WHERE pinned = 0),
        (SELECT coalesce(max(number) + 1, 0) FROM a2a_received)"""
    resume = min(each for each in database.execute(ends)[0] if each is not None)
    numbers: list[int] = []
    frontier, hashes, new_keys = read_frontier(database), [], []
    if issued := max(0, frontier.size - size):
        hashes += [frontier.root, *_issuers_leaves(database, size, own)]
    seen, room, is_all = set(), _MOST_KEY_BYTES, True
    for number, issuer, receipt, document in _unstamped(database, start):
        if len(numbers) >= _MOST_RECEIVED or room <= 0:
            resume, is_all = min(resume, number), False
            break
        numbers.append(number)
        hashes.append(leaf_hash(receipt))
        if document and (name := (issuer, leaf_hash(document))) not in seen:
            seen.add(name)
            if leaf := keys.leaf_for(database, issuer, document):
                hashes.append(leaf)
                continue
            with suppress(Malformed):  # one damaged row must not keep all the others from their timestamp
                hashes.append(keys_leaf(found := keys_of(issuer, jsontext.loads(document))))
                new_keys.append(found)
                room -= len(document)
    head = Head(log_id, frontier.size, frontier.root)
    return Due(head, issued, numbers, resume, hashes, new_keys, is_all) if hashes else None


def record(database: Database, done: Due, checkpoint: bytes | None, token: bytes) -> None:
    hashes = b"".join(done.tree(checkpoint).hashes)
    with database.writing():
        ((number,),) = database.execute("SELECT coalesce(max(number) + 1, 0) FROM a2a_stamps")
        covers = done.head.size if done.issued else 0, done.received_from
        database.insert("a2a_stamps", [(number, int(time.time()), *covers, token, checkpoint, hashes)])
        database.insert("a2a_stamped", [(each, number) for each in done.received], "ON CONFLICT (number) DO NOTHING")
        for each in done.new_keys:
            keys.store_keys(database, each)


def first_for_issued(database: Database, position: int) -> Round | None:
    return _round(database, "log_size > ? ORDER BY log_size, number", position)


def first_for_received(database: Database, number: int) -> Round | None:
    return _round(database, "number = (SELECT stamp FROM a2a_stamped WHERE a2a_stamped.number = ?)", number)


def last_with_checkpoint(database: Database, size: int) -> Round | None:
    """Of a log of at least this size."""
    return _round(database, "log_size >= ? AND checkpoint IS NOT NULL ORDER BY log_size DESC, number", size)


def _round(database: Database, test: str, value: int) -> Round | None:
    select = f"SELECT {', '.join(Round._fields)} FROM a2a_stamps WHERE {test} LIMIT 1"
    found = database.execute(select, [value]) if database.has_table("a2a_stamps") else []
    return Round(*found[0]) if found else None


def _stamped_so_far(database: Database) -> tuple[int, int]:
    """The size of the stamped log, and the first received row that may lack a token."""
    both = """SELECT (SELECT max(log_size) FROM a2a_stamps),
        (SELECT received_from FROM a2a_stamps ORDER BY number DESC LIMIT 1)"""
    ((size, start),) = database.execute(both)
    return size or 0, start or 0


def _issuers_leaves(database: Database, size: int, own: Keys | None) -> Iterator[bytes]:
    for (did,) in database.execute("SELECT DISTINCT issuer FROM a2a_issued WHERE position >= ?", [size]):
        if not (own and own["did"] == did) and (leaf := keys.latest_leaf(database, did)):
            yield leaf
    if own:
        yield publish(database, own)


def _unstamped(database: Database, start: int) -> Iterator[tuple[int, str, bytes, bytes | None]]:
    while rows := database.execute(f"SELECT number, issuer, receipt, document {_UNSTAMPED} LIMIT {_PAGE}", [start]):
        yield from rows
        start = rows[-1][0] + 1
