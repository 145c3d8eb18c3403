import asyncio
import csv
import io
import json

import pytest
from support.command_line import run
from support.ledgers import Log, outcome_receipt

from a2a_receipts.base.errors import LedgerUnavailable
from a2a_receipts.format.canonical import canonical
from a2a_receipts.ledger import copy, merkle
from a2a_receipts.ledger.checkpoint import read_checkpoint
from a2a_receipts.ledger.schema import TABLES


def test_list_filters_and_export_pipes_into_verify(log, verifier, other):
    log.add(*"ab")
    log.keep(received=[asyncio.run(verifier.verify(each)) for each in (outcome_receipt(other, "c"), "junk")])

    def tasks(*flags):
        return [each["task_id"] for each in log.run("list", "--json", *flags).lines]

    assert tasks() == tasks("--since", "2020-01-01") == ["a", "b", "c", None]
    assert (tasks("--task", "b"), tasks("--issued"), tasks("--received")) == (["b"], ["a", "b"], ["c", None])
    assert tasks("--issuer", other.did) == tasks("--result", "unverifiable_key") == ["c"]
    assert tasks("--until", "2020-01-01T00:00:00Z") == []
    done = run("verify", "--json", *log.documents, stdin=log.run("export").out)
    assert (done.code, len(done.lines)) == (0, 2)
    assert [each["task_id"] for each in log.run("export", "--received").lines] == ["c"]


def test_task_ids_stay_text(log):
    log.add("=1+1", " @x", "a;-b", '"\n\x1b[2J\0')
    rows = csv.DictReader(io.StringIO(log.run("export", "--format", "csv").out))
    assert [row["task_id"] for row in rows] == ["'=1+1", "' @x", "a;'-b", '"\\n\\x1b[2J\\x00']
    assert "\x1b" not in log.run("list").out + log.run("show", '"\n\x1b[2J\0').out


def test_proofs_lead_to_the_checkpoints(log):
    receipt, _, _ = log.add(*"abc")
    files = [log.save("old.json", "checkpoint")]
    log.add(*"defg")
    files.append(log.save("new.json", "checkpoint"))
    log.add("h")
    old, new = (read_checkpoint(json.loads(each.read_text())) for each in files)
    proofs = log.run("prove", receipt["content_id"], "--from", files[0], "--to", files[1]).lines
    inclusion, consistency = ([bytes.fromhex(each) for each in proof["path"]] for proof in proofs)
    assert merkle.check_inclusion(merkle.leaf_hash(canonical(receipt)), 0, 7, new.root, inclusion)
    assert merkle.check_consistency(3, old.root, 7, new.root, consistency)
    for words in (["h", "--to", files[0]], ["--from", files[1], "--to", files[0]], ["absent"], []):
        assert log.run("prove", *words).code == 2


@pytest.mark.parametrize("action", ["list", "show a", "export", "checkpoint", "prove a", "bundle a", "audit"])
def test_reading_makes_no_ledger(ledger_location, tmp_path, action):
    done = run("ledger", *action.split(), "--ledger", ledger_location)
    assert done.code == 2 and "no ledger" in done.err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("password", ["hunter2", "x@hunter2", "hunter2/x", "hunter2%zz"])
def test_a_password_is_never_printed(postgres, password):
    url = f"postgresql://nobody:{password}@127.0.0.1:{postgres.port}/absent"
    for words in (["--ledger", url], [url], ["--ledger", url.replace("//", "/")], ["--ledger", "password=hunter2"]):
        done = run("ledger", "list", *words)
        assert done.code == 2 and "hunter2" not in done.out + done.err


def contents(log):
    return {table: sorted(log.sql(f"SELECT * FROM {table}")) for table in TABLES}


def test_a_copy_there_and_back_is_one_snapshot_of_every_table(embedded, postgres, verifier, tmp_path, monkeypatch):
    embedded.keep(received=[asyncio.run(verifier.verify(each)) for each in embedded.add(*"abcde")])
    embedded.sql("INSERT INTO a2a_unfinished VALUES (?, 1, ?)", b"task", b"[]")
    embedded.sql("INSERT INTO a2a_used VALUES (?, 1)", b"token")
    embedded.sql("INSERT INTO a2a_records VALUES ('kind', 'name', 1, ?)", b"{}")
    expected, source, snapshot = contents(embedded), embedded, copy._snapshot

    def with_a_write_midway(database):
        yield next(pages := snapshot(database))
        source.add("late")
        yield from pages

    monkeypatch.setattr(copy, "_PAGE", 2)
    monkeypatch.setattr(copy, "_snapshot", with_a_write_midway)
    for location in (postgres.new_database(), str(tmp_path / "back.db")):
        assert source.run("copy", "--to", location).code == 0
        assert "not empty" in source.run("copy", "--to", location).err
        source = Log(location, embedded.identity, tmp_path)
        assert contents(source) == expected
    source.add("more")
    assert source.run("audit", *source.documents).code == 0


def test_a_failed_copy_leaves_no_rows_and_can_be_tried_again(embedded, ledger_location, monkeypatch):
    embedded.add("a")
    snapshot = copy._snapshot

    def failing_at_the_end(database):
        yield from snapshot(database)
        raise LedgerUnavailable("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(copy, "_snapshot", failing_at_the_end)
        done = embedded.run("copy", "--to", ledger_location)
    assert done.code == 2 and "the disk is full" in done.err and "copy again" in done.err
    target = Log(ledger_location, embedded.identity, embedded.folder)
    assert [table for table, rows in contents(target).items() if rows] == ["a2a_meta"]
    assert embedded.run("copy", "--to", ledger_location).code == 0
    assert contents(target) == contents(embedded)


def test_a_row_that_the_target_refuses_undoes_the_copy(embedded, postgres):
    embedded.add("a")
    embedded.sql("INSERT INTO a2a_used VALUES (?, 'not a number')", b"token")
    target = Log(postgres.new_database(), embedded.identity, embedded.folder)
    before = contents(target)
    assert embedded.run("copy", "--to", target.location).code == 2
    assert contents(target) == before


def test_an_export_holds_nothing_that_a_terminal_obeys(embedded):
    receipts = embedded.add("\x9b2J\x7f\u202e\u2028")
    done = embedded.run("export")
    assert done.out.removesuffix("\n").isprintable() and done.lines == list(receipts)
