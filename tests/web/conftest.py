import asyncio
import json
from types import SimpleNamespace

import pytest
from support.command_line import run
from support.ledgers import Log, outcome_receipt
from support.saved_calls import SavedCalls
from support.saved_files import SavedFiles

from a2a_receipts import Identity, Verifier


@pytest.fixture
def evidence(identity, tmp_path):
    """A bundle from `ledger bundle`. Its task cites another issuer's receipt, one of our own, and an absent one."""
    log = Log(str(tmp_path / "ledger.db"), identity, tmp_path)
    other = Identity.create(tmp_path / "other", "did:web:flights.example")
    first, *_ = log.add("visa", "b", "c")
    held = log.save("held.json", "checkpoint")
    log.add("d", "e", "f")
    theirs, absent = outcome_receipt(other, "flight"), outcome_receipt(other, "absent")
    received = asyncio.run(Verifier(did_documents={other.did: other.document}).verify(theirs))
    log.keep(outcome_receipt(identity, "trip", theirs, first, absent), received=[received])
    bundle = log.save("bundle.json", "bundle", "trip", "--from", held)
    unproved = log.save("unproved.json", "bundle", "trip")
    another = Log(str(tmp_path / "another.db"), identity, tmp_path)
    another.add("x")
    foreign = another.save("foreign.json", "checkpoint")
    documents = tmp_path / "documents.json"
    documents.write_text(json.dumps({each.did: each.document for each in (identity, other)}))
    return SimpleNamespace(bundle=bundle, held=held, documents=documents, log=log, unproved=unproved, foreign=foreign)


@pytest.fixture(scope="session")
def calls(tmp_path_factory):
    return SavedCalls(tmp_path_factory.mktemp("calls"))


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    return SavedFiles(tmp_path_factory.mktemp("saved"))


@pytest.fixture(scope="session")
def page_address(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "verifier.html"
    assert run("page", "--out", path).code == 0
    return path.as_uri()
