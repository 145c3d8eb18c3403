"""Ledgers filled through the real store, and edited behind its back."""

import asyncio
from contextlib import closing
from hashlib import sha256

from a2a_receipts.format.canonical import canonical
from a2a_receipts.format.claims import OUTCOME, UPSTREAM, claim
from a2a_receipts.ledger.database import connect
from a2a_receipts.ledger.merkle import Frontier, leaf_hash
from a2a_receipts.ledger.protocol import TaskKey
from a2a_receipts.ledger.sql import SqlLedger
from support.command_line import issue, run
from support.stores import entry


def outcome_receipt(identity, task_id, *cited):
    upstream = [claim(UPSTREAM, each["issuer"], each["content_id"]) for each in cited]
    return issue(identity, task_id, [claim(OUTCOME, "completed", sha256(task_id.encode()).hexdigest()), *upstream])


class Log:
    def __init__(self, location, identity, folder):
        self.location, self.identity, self.folder = location, identity, folder
        self.documents = ["--did-documents", folder / "identity"]
        SqlLedger(location).close()

    def keep(self, *receipts, tenant="", received=()):
        async def store():
            for verdict in received:
                ledger.receive(verdict, named=False)
            for each in receipts:
                task = TaskKey(each["issuer"], tenant, each["task_id"])
                await ledger.keep(entry(task, each["claims"][0]["evidence_sha256"], canonical(each)))

        with closing(SqlLedger(self.location)) as ledger:
            asyncio.run(store())
        return receipts

    def add(self, *task_ids):
        return self.keep(*(outcome_receipt(self.identity, each) for each in task_ids))

    def run(self, *args):
        return run("ledger", *args, "--ledger", self.location)

    def save(self, name, *args):
        done = self.run(*args, "--identity", self.folder / "identity")
        assert done.code == 0, done.err
        (self.folder / name).write_text(done.out)
        return self.folder / name

    def sql(self, statement, *parameters):
        with closing(connect(self.location)) as database:
            return database.execute(statement, parameters)

    def rehash(self):
        """Covers the tracks of an edit."""
        frontier = Frontier()
        for position, receipt in self.sql("SELECT position, receipt FROM a2a_issued ORDER BY position"):
            update = "UPDATE a2a_issued SET position = ?, hashes = ? WHERE position = ?"
            self.sql(update, frontier.size, frontier.append(leaf_hash(receipt)), position)
