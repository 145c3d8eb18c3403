"""The Merkle tree as the issued receipts' table holds it."""

from functools import partial

from ..base.errors import LedgerUnavailable
from .database import Database
from .merkle import HASH_BYTES, Frontier, Node


def tree_size(database: Database) -> int:
    return int(database.execute("SELECT coalesce(max(position) + 1, 0) FROM a2a_issued")[0][0])


def read_nodes(database: Database, nodes: list[Node]) -> list[bytes]:
    positions = list({node.last for node in nodes})
    stored = database.where_in("SELECT position, hashes FROM a2a_issued WHERE position IN", positions)
    rows = {position: hashes for position, hashes in stored if isinstance(hashes, bytes)}
    found = [rows.get(last, b"")[level * HASH_BYTES : (level + 1) * HASH_BYTES] for last, level in nodes]
    if any(len(each) != HASH_BYTES for each in found):
        raise LedgerUnavailable("the ledger's log is damaged; run: a2a-receipts ledger audit")
    return found


def read_frontier(database: Database, size: int | None = None) -> Frontier:
    """Rows are never changed, so this needs no transaction."""
    return Frontier(tree_size(database) if size is None else size, partial(read_nodes, database))
