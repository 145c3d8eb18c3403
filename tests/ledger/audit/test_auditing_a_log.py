import json
import time
from pathlib import Path

import pytest
from support.command_line import run
from support.ledgers import Log, outcome_receipt

from a2a_receipts import Identity
from a2a_receipts.format.canonical import canonical
from a2a_receipts.ledger.reader import Issued
from a2a_receipts.ledger.schema import hashed


def audit(log, *flags):
    done = log.run("audit", "--json", *log.documents, *flags)
    *findings, summary = done.lines
    assert summary["passed"] == (done.code == 0)
    return done.code, {(each["finding"], each["position"]) for each in findings}, summary


def test_a_sound_log_passes_and_says_what_was_not_checked(log):
    empty = log.save("0.json", "checkpoint")
    log.add(*"abc")
    three = log.save("3.json", "checkpoint")
    log.add(*"de")
    done = log.run("audit", *log.documents)
    assert done.code == 0 and "truncated or rewritten" in done.out and "5 VALID" in done.out and not done.err
    code, _, summary = audit(log, "--checkpoint", three, "--checkpoint", empty)
    assert (code, summary["held_size"]) == (0, 3) and "from position 3 on" in summary["not_checked"][0]


def test_an_edit_to_any_column_is_found(log):
    log.add(*"abcde")
    for column in Issued._fields[1:]:
        ((stored,),) = log.sql(f"SELECT {column} FROM a2a_issued WHERE position = 3")
        values = {"stored_at": [-1, 2**62], "issuer": ["did:web:x.example", ""]}.get(column) or [
            b"",
            stored[:-1] + b"\xfe\xfe",
        ]
        values += [7.5, "text", -9] if "://" not in log.location else []
        for value in values:
            log.sql(f"UPDATE a2a_issued SET {column} = ? WHERE position = 3", value)
            code, findings, _ = audit(log)
            assert code == 1 and {position for _, position in findings} == {3}, (column, value)
            for reading in (["list"], ["show", "d"], ["export", "--format", "csv"], ["prove", "e"]):
                assert log.run(*reading).code in (0, 2)
        log.sql(f"UPDATE a2a_issued SET {column} = ? WHERE position = 3", stored)
    assert audit(log)[0] == 0


def test_a_hung_store_or_a_stepped_clock_is_a_note(log, monkeypatch):
    now = time.time()
    for name, issued, stored in (("a", 0, 0), ("b", 0, 3600), ("c", 0, -900), ("d", 86400, 86400), ("e", -600, 0)):
        with monkeypatch.context() as clock:
            clock.setattr(time, "time", lambda at=now + issued: at)
            receipt = outcome_receipt(log.identity, name)
            clock.setattr(time, "time", lambda at=now + stored: at)
            log.keep(receipt)
    code, findings, summary = audit(log)
    assert (code, findings) == (0, set())
    notes = [(each["note"], each["count"], each["positions"]) for each in summary["notes"]]
    assert notes == [("STORED_LATE", 2, [1, 4]), ("STORED_EARLY", 1, [2])]
    done = log.run("audit", *log.documents)
    assert done.code == 0 and "STORED_LATE: 2 stored up to 3600 seconds after" in done.out


@pytest.mark.parametrize("column", Issued._fields[1:])
def test_text_that_is_not_utf_8_is_a_finding(embedded, column):
    embedded.add(*"ab")
    embedded.sql(f"UPDATE a2a_issued SET {column} = CAST(x'ff00fe' AS TEXT) WHERE position = 0")
    code, findings, _ = audit(embedded)
    assert code == 1 and {position for _, position in findings} == {0}


def test_what_the_signature_does_not_cover_is_found_even_when_rehashed(log):
    (receipt,) = log.add("a")
    for text in (json.dumps(receipt).encode(), canonical(receipt | {"signature": receipt["signature"] | {"x": 1}})):
        log.sql("UPDATE a2a_issued SET receipt = ?", text)
        log.rehash()
        assert audit(log)[:2] == (1, {("EDITED", 0)})


def test_removal_and_reordering_are_found_and_with_a_checkpoint_even_when_rehashed(log):
    log.add(*"abcdef")
    held = "--checkpoint", log.save("held.json", "checkpoint")
    for old, new in ((1, -5), (2, 1), (-5, 2)):
        log.sql("UPDATE a2a_issued SET position = ? WHERE position = ?", new, old)
        assert audit(log)[0] == 1
    log.rehash()
    assert audit(log)[0] == 0 and audit(log, *held)[:2] == (1, {("REWRITTEN", None)})
    log.sql("DELETE FROM a2a_issued WHERE position = 2")
    assert audit(log)[:2] == (1, {("REMOVED", 2)})
    log.rehash()
    assert audit(log, *held)[:2] == (1, {("TRUNCATED", None)})


def test_another_issuers_valid_receipt_passes_only_when_named(log, other):
    log.add("a")
    log.keep(outcome_receipt(other, "b"))
    (log.folder / "both.json").write_text(json.dumps({each.did: each.document for each in (log.identity, other)}))
    log.documents = ["--did-documents", log.folder / "both.json"]
    assert audit(log)[:2] == (1, {("FOREIGN_ISSUER", 1)})
    assert audit(log, "--trust-issuer", other.did)[:2] == (1, {("FOREIGN_ISSUER", 0)})
    assert audit(log, "--trust-issuer", other.did, "--trust-issuer", log.identity.did)[0] == 0


def test_unusable_checkpoints(embedded, identity, tmp_path):
    (receipt,) = embedded.add("a")
    elsewhere = Log(str(tmp_path / "elsewhere.db"), identity, tmp_path).save("elsewhere.json", "checkpoint")
    assert audit(embedded, "--checkpoint", elsewhere)[:2] == (1, {("OTHER_LOG", None)})
    Identity.create(tmp_path / "impostor", identity.did)
    (file := tmp_path / "c.json").write_text(embedded.run("checkpoint", "--identity", tmp_path / "impostor").out)
    assert audit(embedded, "--checkpoint", file)[:2] == (1, {("BAD_CHECKPOINT", None)})
    for text in (file.read_text().replace('"size": 1', '"size": 0'), json.dumps(receipt), ""):
        file.write_text(text)
        assert embedded.run("audit", *embedded.documents, "--checkpoint", file).code == 2


def test_missing_keys_policy_and_tenants(embedded, other):
    embedded.keep(outcome_receipt(embedded.identity, "a"), tenant="acme")
    assert any("--tenant" in each for each in audit(embedded)[2]["not_checked"])
    assert [audit(embedded, "--tenant", name)[0] for name in ("acme", "else")] == [0, 1]
    assert audit(embedded, "--algorithm", "ML-DSA-65")[0] == 4
    assert audit(embedded, "--did-documents", embedded.folder / "other")[:2] == (3, {("UNVERIFIABLE_KEY", 0)})


def test_revoked_receipts_stay_invalid_and_are_split_by_the_held_checkpoint(log):
    log.add(*"abc")
    held = "--checkpoint", log.save("held.json", "checkpoint")
    log.add("d")
    for words in (["rotate"], ["revoke", "key-1", "--yes"]):
        assert run("keys", *words, "--dir", log.folder / "identity").code == 0
    log.add("e")

    def split(*flags):
        code, _, summary = audit(log, *flags)
        assert code == 1
        return summary["revoked_in_held_checkpoint"], summary["revoked_outside_held_checkpoint"]

    assert (split(), split(*held)) == ((0, 4), (3, 1))
    later = log.save("b.json", "bundle", "b", "--from", held[1]), log.save("d.json", "bundle", "d", "--from", held[1])
    for flags, expected in ((held, [True, False]), ((), [False, False])):
        done = run("verify", "--json", *later, *log.documents, *flags)
        assert done.code == 1 and not any(each["accepted"] for each in done.lines)
        assert [each["in_held_checkpoint"] for each in done.lines if each["part"] == "entry"] == expected
    log.sql("DELETE FROM a2a_issued WHERE position = 0")
    log.rehash()
    assert split(*held) == (0, 3)


def test_an_index_that_has_lost_a_receipt_is_found(embedded):
    embedded.add(*"abc")
    file, task = Path(embedded.location), hashed("b")
    before, _, after = file.read_bytes().rpartition(task)  # the index stands after the table
    file.write_bytes(before + task[:-1] + bytes([task[-1] ^ 1]) + after)
    assert embedded.run("show", "b").code == 2
    assert audit(embedded)[:2] == (1, {("DAMAGED_STORE", None)})
