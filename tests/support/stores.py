"""Small things to put in a ledger, and a look at its tables from outside."""

import json
from contextlib import closing

from a2a_receipts.format.canonical import canonical
from a2a_receipts.ledger.database import connect
from a2a_receipts.ledger.protocol import Keep, TaskKey

from . import DID

OUTCOME = "aa" * 32


def key(task_id):
    return TaskKey(DID, "", task_id)


def entry(task, outcome, receipt, citations=(), **options):
    """A receipt's bytes with its columns, as a ledger is handed them."""
    read = json.loads(receipt)
    return Keep(task, outcome, receipt, read["content_id"], [*read["claims"], *citations], **options)


async def receipt_for(identity, task_id):
    return canonical(await identity.issue(task_id, []))


def rows(location, table, columns="*"):
    with closing(connect(location)) as database:
        return database.execute(f"SELECT {columns} FROM {table}")
