"""Resolves did:example names from the table `documents(did, document)` of the SQLite file in $DID_DIRECTORY."""

import asyncio
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory


class DirectoryResolver:
    name = "company directory"

    def __init__(self, *, limits=None):
        """The verifier enforces the limits, so a resolver is free to ignore them."""

    async def resolve(self, did):
        if not did.startswith("did:example:"):
            return None
        return await asyncio.to_thread(_look_up, self.path(), did)

    def path(self):
        return Path(os.environ["DID_DIRECTORY"])


class ScratchDirectoryResolver(DirectoryResolver):
    """For `a2a-receipts conformance`: the same resolver, on a directory that it may overwrite."""

    test_did_prefix = "did:example:"

    def __init__(self, *, limits=None):
        self._folder = TemporaryDirectory()

    def path(self):
        return Path(self._folder.name, "directory.db")

    async def load_test_documents(self, documents):
        rows = [(did, json.dumps(document)) for did, document in documents.items()]
        with closing(sqlite3.connect(self.path())) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE IF NOT EXISTS documents (did, document)")
            database.execute("DELETE FROM documents")
            database.executemany("INSERT INTO documents VALUES (?, ?)", rows)


def _look_up(path, did):
    address = path.absolute().as_uri() + "?mode=ro"
    with closing(sqlite3.connect(address, uri=True)) as database:
        row = database.execute("SELECT document FROM documents WHERE did = ?", (did,)).fetchone()
    if row is None:
        raise LookupError("the directory does not list it")
    return json.loads(row[0])
