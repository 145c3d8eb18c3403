"""Large inputs made of really signed receipts."""

import sys
from contextlib import closing
from hashlib import sha256

from a2a_receipts.base.limits import Limits
from a2a_receipts.format.canonical import canonical
from a2a_receipts.format.claims import OUTCOME, REQUEST, claim
from a2a_receipts.ledger.batch import Batch
from a2a_receipts.ledger.protocol import Keep, TaskKey
from a2a_receipts.ledger.schema import open_database
from a2a_receipts.signing.identity import sign_receipt

COMMAND = [sys.executable, "-m", "a2a_receipts"]
DID = "did:web:agent.example"

_BATCH = 5000


async def signed(identity, task_id):
    digest = sha256(task_id.encode()).hexdigest()
    claims = [claim(OUTCOME, "completed", digest), claim(REQUEST, "message", digest)]
    receipt = await sign_receipt(identity, "https://agent.example/.well-known/agent-card.json", task_id, claims)
    return Keep(TaskKey(identity.did, "", task_id), digest, canonical(receipt), receipt["content_id"])


async def build(path, identity, size):
    """Through the store's own code, but in large groups and without waiting for the disk."""
    with closing(open_database(path, create=True)[0]) as database:
        database.execute("PRAGMA synchronous=OFF")
        for start in range(0, size, _BATCH):
            numbers = range(start, min(size, start + _BATCH))
            Batch(database, [await signed(identity, f"task-{each}") for each in numbers], Limits()).run()
    return path
