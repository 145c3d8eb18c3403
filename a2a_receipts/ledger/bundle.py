"""Gathers a task's receipts from a ledger, with their proofs and key material.

A task's id gives the receipts that stand today. The content_id of a replaced receipt gives that one alone, to be
checked as of its timestamp. A received receipt has no inclusion proof, so its bundle needs no identity.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

from ..base.errors import ConfigError
from ..format.claims import ACKNOWLEDGES, ASKS, SUPERSEDES, claims_of
from ..format.receipt import Receipt
from ..signing.identity import Identity
from . import keys, rounds
from .checkpoint import read_checkpoint, sign_checkpoint
from .held import Held
from .lineage import find_issued, find_received, not_found, walk
from .proofs import consistency_proof, head_of, inclusion_proof
from .reader import Filter, Issued, LedgerReader, Received, stored_object, stored_receipt
from .schema import reply_key

Row = TypeVar("Row", Issued, Received)

FORMAT, VERSION = "a2a-receipts/evidence", 2  # a bundle is an evidence file
ONLY_A_REPLY = "a bundle is made for a finished task, and the ledger has only a pause or a message for this"


async def make_bundle(
    reader: LedgerReader, name: str, identity: Identity, subject_card: str, held: Sequence[Held] = ()
) -> dict[str, Any]:
    """For a task that we finished. `name` is its id, or the content_id of one of its receipts."""
    if not (found := find_issued(reader, name)):
        raise not_found(name)
    if reply_key(stored_receipt(found[0])):
        raise ConfigError(ONLY_A_REPLY)
    task_id = stored_receipt(found[0])["task_id"]
    scopes = {row.scope for row in found}  # another tenant's task may have the same id
    if not (own := [row for row in reader.issued(Filter(task_id, issuer=identity.did)) if row.scope in scopes]):
        raise ConfigError(f"that task's receipts were not issued by {identity.did}; give their issuer's identity")
    standing = _standing(own, identity)
    replaced = [row for row in own if row not in standing and row.content_id.hex() == name]
    rows = list({step.cited: step.row for step in walk(reader, replaced or standing) if step.row}.values())
    proven = [row for row in rows if isinstance(row, Issued) and _is_outcome_of(row, identity.did)]
    earlier = [head_of(reader, each) for each in held]
    size = max(*(row.position + 1 for row in proven), *(each.size for each in earlier), 0)
    # The head is read last, so that it covers all of these while the log grows.
    checkpoint = _stamped_checkpoint(reader, identity, subject_card, size) or await sign_checkpoint(
        identity, subject_card, reader.head()
    )
    head, positions = read_checkpoint(checkpoint), set(proven)
    bundle = {
        "format": FORMAT,
        "version": VERSION,
        "task_id": task_id,
        "checkpoint": checkpoint,
        "entries": [
            {
                "receipt": stored_receipt(row),
                "position": row.position,
                "path": inclusion_proof(reader, row, head)["path"],
            }
            for row in proven
        ],
        "upstream": [stored_receipt(row) for row in rows if row not in positions],
        "consistency": [
            {"old_size": old.size, "path": consistency_proof(reader, old, head)["path"]} for old in earlier
        ],
        "did_documents": {identity.did: identity.document},
    }
    bundle |= {"did_logs": {identity.did: history.published()}} if (history := identity.history) else {}
    return with_keys_of(reader, bundle, rows)


def find_answer(reader: LedgerReader, name: str) -> Received | None:
    """Of the receipts that we received, the one with this content_id, or the one that stands for this task."""
    rows = [row for row in find_received(reader, name) if not _is_a_callers(stored_receipt(row))]
    rows = [row for row in rows if row.accepted] or rows
    rows = [row for row in rows if not reply_key(stored_receipt(row))] or rows
    if len({row.issuer for row in rows}) > 1 and stored_receipt(rows[0])["content_id"] != name:
        raise ConfigError("several issuers have a task of that id; give a content_id, as `ledger list` shows it")
    return (_standing(rows, None) or rows)[-1] if rows else None


def received_bundle(reader: LedgerReader, row: Received) -> dict[str, Any]:
    receipt, *cited = map(stored_receipt, rows := list({s.cited: s.row for s in walk(reader, [row]) if s.row}.values()))
    members = {"task_id": receipt["task_id"], "receipts": [receipt], "upstream": cited}
    return with_keys_of(reader, {"format": FORMAT, "version": VERSION, **members}, rows)


def with_keys_of(reader: LedgerReader, bundle: dict[str, Any], rows: Sequence[Issued | Received]) -> dict[str, Any]:
    """Adds the key material that was recorded with these rows, for each DID of which the bundle has none."""
    documents, logs = dict(bundle.get("did_documents", {})), dict(bundle.get("did_logs", {}))
    has_logs = reader.database.has_table("a2a_keys")
    # The newest stands: it may show a revocation.
    for row in sorted((row for row in rows if isinstance(row, Received)), key=lambda row: -row.number):
        if row.issuer and row.document and row.issuer not in documents:
            documents[row.issuer] = stored_object(row, row.document)
            if has_logs and (leaf := keys.leaf_for(reader.database, row.issuer, row.document)):
                found = keys.read_keys(reader.database, leaf)
                published = {name: found[name] for name in ("log", "witness") if name in found}
                logs |= {row.issuer: published} if published else {}
    return bundle | {"did_documents": documents} | ({"did_logs": logs} if logs else {})


def _standing(rows: list[Row], identity: Identity | None) -> list[Row]:
    """Without those that were replaced. Our own receipt for an earlier outcome stays for as long as its key does."""
    receipts = list(map(stored_receipt, rows))
    later = {str(claim.get("evidence_sha256")): claim for each in receipts for claim in claims_of(each, SUPERSEDES)}

    def stands(receipt: Receipt) -> bool:
        if (claim := later.get(receipt["content_id"])) is None:
            return True
        return not (identity is None or "cause" in claim or identity.has_revoked(_kid(receipt)))

    return [row for row, receipt in zip(rows, receipts, strict=True) if stands(receipt)]


def _stamped_checkpoint(reader: LedgerReader, identity: Identity, subject_card: str, size: int) -> Receipt | None:
    """A new checkpoint has no timestamp, so a later revocation of its key would fail the whole bundle."""
    if (found := rounds.last_with_checkpoint(reader.database, size)) is None:
        return None
    checkpoint, key = found.read_checkpoint(), identity.signing_key()
    signed = _kid(checkpoint), checkpoint["signature"]["signer_public_key"], checkpoint["subject_card"]
    return checkpoint if signed == (key.kid, key.profile.encode(key.signer.public_key), subject_card) else None


def _kid(receipt: Receipt) -> str:
    return str(signature.get("kid")) if type(signature := receipt.get("signature")) is dict else ""


def _is_outcome_of(row: Issued, did: str) -> bool:
    return row.issuer == did and not reply_key(stored_receipt(row))


def _is_a_callers(receipt: Receipt) -> bool:
    return bool(claims_of(receipt, ASKS) or claims_of(receipt, ACKNOWLEDGES))
