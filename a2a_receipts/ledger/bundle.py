"""Makes an evidence bundle; see docs/evidence-file.md."""

from collections.abc import Sequence
from typing import Any

from ..base.errors import ConfigError
from ..signing.identity import Identity
from .checkpoint import sign_checkpoint
from .held import Held
from .lineage import find_issued, not_found, walk
from .proofs import consistency_proof, head_of, inclusion_proof
from .reader import Filter, Issued, LedgerReader, Received, stored_object, stored_receipt
from .schema import reply_key

FORMAT, VERSION = "a2a-receipts/evidence", 2  # a bundle is an evidence file


async def make_bundle(
    reader: LedgerReader, name: str, identity: Identity, subject_card: str, held: Sequence[Held] = ()
) -> dict[str, Any]:
    """`name` is a task's id, or the content_id of one of its receipts."""
    if not (found := find_issued(reader, name)):
        raise not_found(name)
    if reply_key(stored_receipt(found[0])):
        raise ConfigError("a bundle is made for a finished task, and the ledger has only a pause or a message for this")
    task_id = stored_receipt(found[0])["task_id"]
    scopes = {row.scope for row in found}  # another tenant's task may have the same id
    if not (own := [row for row in reader.issued(Filter(task_id, issuer=identity.did)) if row.scope in scopes]):
        raise ConfigError(f"that task's receipts were not issued by {identity.did}; give their issuer's identity")
    rows = list({step.cited: step.row for step in walk(reader, own) if step.row}.values())
    earlier = [head_of(reader, each) for each in held]
    head = reader.head()  # read last, so that it covers all of these while the log grows
    entries, upstream, documents = [], [], {}
    for row in rows:
        if isinstance(row, Issued) and row.issuer == identity.did and not reply_key(stored_receipt(row)):
            path = inclusion_proof(reader, row, head)["path"]
            entries.append({"receipt": stored_receipt(row), "position": row.position, "path": path})
        else:
            upstream.append(stored_receipt(row))
    for seen in sorted((row for row in rows if isinstance(row, Received) and row.document), key=lambda row: row[0]):
        documents[seen.issuer] = stored_object(seen, seen.document)  # the newest stands: it may show a revocation
    return {
        "format": FORMAT,
        "version": VERSION,
        "task_id": task_id,
        "checkpoint": await sign_checkpoint(identity, subject_card, head),
        "entries": entries,
        "upstream": upstream,
        "consistency": [
            {"old_size": old.size, "path": consistency_proof(reader, old, head)["path"]} for old in earlier
        ],
        "did_documents": documents | {identity.did: identity.document},
    }
