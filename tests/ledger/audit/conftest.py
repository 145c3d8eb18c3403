import pytest
from support.ledgers import Log

from a2a_receipts import Identity


@pytest.fixture
def log(ledger_location, identity, tmp_path):
    return Log(ledger_location, identity, tmp_path)


@pytest.fixture
def embedded(identity, tmp_path):
    """For what does not depend on the store."""
    return Log(str(tmp_path / "embedded.db"), identity, tmp_path)


@pytest.fixture
def other(tmp_path):
    return Identity.create(tmp_path / "other", "did:web:other.example")
