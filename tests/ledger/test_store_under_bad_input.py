import asyncio
from contextlib import closing
from dataclasses import replace

import pytest
from support.ledgers import Log, outcome_receipt

from a2a_receipts.base.errors import ConfigError
from a2a_receipts.base.limits import Limits
from a2a_receipts.format.canonical import canonical
from a2a_receipts.ledger.database import resolve_location
from a2a_receipts.ledger.protocol import Citation, TaskKey
from a2a_receipts.ledger.sql import SqlLedger


def test_a_small_cited_receipt_does_not_bring_in_a_strangers_large_document(
    ledger_location, identity, verifier, tmp_path
):
    log, receipt = Log(ledger_location, identity, tmp_path), outcome_receipt(identity, "a")
    padded = identity.document | {"padding": "x" * Limits.unpinned_receipt_bytes}
    verdict = replace(asyncio.run(verifier.verify(receipt)), did_document=padded)
    with closing(SqlLedger(ledger_location)) as ledger:
        ledger.receive(verdict, named=False)
        asyncio.run(ledger.note(TaskKey(identity.did, "", "t"), [Citation(verdict)]))
    assert log.sql("SELECT receipt, document FROM a2a_received WHERE pinned = 1") == [(canonical(receipt), None)]


def test_a_damaged_log_id_is_neither_audited_nor_signed(ledger_location, identity, tmp_path):
    log = Log(ledger_location, identity, tmp_path)
    log.sql("UPDATE a2a_meta SET value = 'zz' WHERE name = 'log_id'")
    for done in (log.run("audit"), log.run("checkpoint", "--identity", tmp_path / "identity")):
        assert done.code == 2 and "log's id" in done.err


def test_a_password_with_a_question_mark_is_not_taken_for_a_host():
    with pytest.raises(ConfigError, match="%40") as refused:
        resolve_location("postgresql://agent:a?b@hunter2@db.example/receipts")
    assert "hunter2" not in str(refused.value)
    for url in ("postgresql://agent:a?b@db.example/receipts", "postgresql://db.example/receipts?user=a@b"):
        assert resolve_location(url) == url
