"""Proofs as JSON. Each is checked before it is given out, since the store may be damaged."""

from typing import Any

from ..base.errors import ConfigError, LedgerUnavailable
from . import merkle
from .held import Held
from .protocol import Head
from .reader import Issued, LedgerReader, damaged

INCLUSION = "a2a-receipts/inclusion-proof"
CONSISTENCY = "a2a-receipts/consistency-proof"
VERSION = 1


def head_of(reader: LedgerReader, held: Held) -> Head:
    """The checkpoint's head, provided that this log once had it."""
    if held.head.size > reader.size() or reader.head(held.head.size) != held.head:
        raise ConfigError(f"this log does not grow from {held.name}; run: a2a-receipts ledger audit --checkpoint")
    return held.head


def inclusion_proof(reader: LedgerReader, row: Issued, head: Head) -> dict[str, Any]:
    if row.position >= head.size:
        raise ConfigError(f"entry {row.position} came after that checkpoint, which covers {head.size} entries")
    if row.position < 0 or not isinstance(row.receipt, bytes):
        raise damaged(row)
    leaf, path = merkle.leaf_hash(row.receipt), reader.prove_inclusion(row.position, head.size)
    if not merkle.check_inclusion(leaf, row.position, head.size, head.root, path):
        raise damaged(row)
    return _proof(INCLUSION, head, path, position=row.position, leaf_hash=leaf.hex())


def consistency_proof(reader: LedgerReader, old: Head, head: Head) -> dict[str, Any]:
    if old.size > head.size:
        raise ConfigError("the checkpoint to prove from is later than the one to prove to")
    path = reader.prove_consistency(old.size, head.size)
    if not merkle.check_consistency(old.size, old.root, head.size, head.root, path):
        raise LedgerUnavailable("the ledger's log is damaged; run: a2a-receipts ledger audit")
    return _proof(CONSISTENCY, head, path, old_size=old.size, old_root=old.root.hex())


def _proof(kind: str, head: Head, path: list[bytes], **more: Any) -> dict[str, Any]:
    tree = {"log_id": head.log_id, "size": head.size, "root": head.root.hex()}
    return {"format": kind, "version": VERSION, **tree, **more, "path": [each.hex() for each in path]}
