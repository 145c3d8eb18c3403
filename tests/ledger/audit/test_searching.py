"""A search gives the same rows whether or not the index covers them, and the feed gives each row once."""

import asyncio
import json
import subprocess
import time
from contextlib import closing, contextmanager
from functools import cache
from hashlib import sha256
from itertools import islice

import pytest
from support import COMMAND
from support.command_line import issue
from support.ledgers import Log
from support.outages import stopped, taken_away
from support.stores import entry, key

from a2a_receipts import Limits, Verifier
from a2a_receipts.format.canonical import canonical
from a2a_receipts.format.claims import CALLER, OUTCOME, claim
from a2a_receipts.ledger import archive, spans
from a2a_receipts.ledger.batch import Batch
from a2a_receipts.ledger.database import connect
from a2a_receipts.ledger.protocol import Receive
from a2a_receipts.ledger.sql import SqlLedger

SIZE = 2 * spans.SPAN + 50
DAY = 24 * 3600


def digest(n):
    return sha256(b"%d" % n).hexdigest()


def store(log, operations, **limits):
    with closing(connect(log.location)) as database:
        Batch(database, operations, Limits(**limits)).run()


def fill(log, numbers):
    def keep(n):
        claims = [claim(OUTCOME, "failed" if n % 7 == 0 else "completed", digest(n))]
        claims += [claim(CALLER, f"did:web:caller-{n % 100}.example", digest(-n))]
        claims += [{"type": "order", "detail": f"a=é\n{n}"}] * (n % 50 == 0)
        receipt = canonical(issue(log.identity, f"t{n}", claims))
        return entry(key(f"t{n}"), digest(n), receipt, context_id=f"context-{n % 90}")

    store(log, [keep(n) for n in numbers])


@cache  # so that a repeat is the very same receipt
def receipt_from(other, n):
    return issue(other, f"r{n}", [claim("order", str(n % 100), digest(n))])


def receive(log, other, numbers, *, named=True, **limits):
    verifier = Verifier(did_documents={other.did: other.document})
    receipts = [receipt_from(other, n) for n in numbers]
    store(log, [Receive(asyncio.run(verifier.verify(each)), named) for each in receipts], **limits)
    return receipts


def found(log, *words):
    done = log.run("list", "--json", *words)
    assert done.code == 0, done.err
    return [each["task_id"] for each in done.lines]


def test_each_search_is_the_same_with_and_without_the_index(log):
    fill(log, range(SIZE))
    log.sql(f"UPDATE a2a_issued SET stored_at = position / 100 * {DAY}")
    log.sql(f"UPDATE a2a_issued SET stored_at = {DAY} WHERE position = 500")  # a replica whose clock is behind
    searches = {
        ("--context", "context-3"): lambda n: n % 90 == 3,
        ("--caller", "did:web:caller-55.example"): lambda n: n % 100 == 55,
        ("--claim", "a2a.outcome=failed"): lambda n: n % 7 == 0,
        ("--claim", f"a2a.outcome={digest(255)}"): lambda n: n == 255,
        ("--claim", f"a2a.caller={digest(255)}"): lambda n: False,
        ("--claim", "order"): lambda n: n % 50 == 0,
        ("--claim", "order=a=é\n300"): lambda n: n == 300,
        ("--claim", "order", "--claim", "a2a.outcome=failed"): lambda n: n % 350 == 0,
        ("--claim", "failed"): lambda n: False,
        ("--claim", "\udcff='%?"): lambda n: False,
        ("--context", ""): lambda n: False,
        ("--since", "1970-01-02", "--until", "1970-01-03"): lambda n: 100 <= n < 200 or n == 500,
        ("--since", "1970-01-04", "--context", "context-3"): lambda n: n >= 300 and n % 90 == 3,
        ("--task", "t93", "--context", "context-3"): lambda n: n == 93,
        ("--issuer", log.identity.did): lambda n: True,
    }
    expected = {words: [f"t{n}" for n in filter(fits, range(SIZE))] for words, fits in searches.items()}
    assert {words: found(log, *words) for words in searches} == expected
    assert log.run("migrate").code == 0 and len(log.sql("SELECT side FROM a2a_spans")) == 2
    assert {words: found(log, *words) for words in searches} == expected
    assert len(log.run("export", "--caller", "did:web:caller-55.example").lines) == 6


def test_the_index_narrows_a_search_to_its_matches(embedded):
    fill(embedded, range(SIZE))
    embedded.run("migrate")
    with closing(connect(embedded.location)) as database:
        terms = [spans.term("claim", CALLER, "did:web:caller-7.example")]
        assert [*spans.candidates(database, spans.ISSUED, terms, None, None, range(512))] == [*range(7, 512, 100)]


def test_a_span_that_is_too_large_to_index_is_still_searched(log, monkeypatch):
    monkeypatch.setattr(spans, "_MOST_BYTES", 1000)
    fill(log, range(spans.SPAN))
    log.run("migrate")
    assert log.sql("SELECT terms FROM a2a_spans") == [(b"",)]
    assert found(log, "--context", "context-3") == ["t3", "t93", "t183"]


def test_a_running_agent_builds_the_index(log):
    fill(log, range(SIZE))
    with closing(SqlLedger(log.location)) as ledger:
        asyncio.run(ledger.head())
        deadline = time.monotonic() + 30
        while len(log.sql("SELECT side FROM a2a_spans")) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_received_receipts_are_indexed_once_no_stranger_s_is_among_them(log, other):
    receive(log, other, range(300))
    receive(log, other, [300], named=False)
    receipts = receive(log, other, range(301, SIZE))
    log.run("migrate")
    assert log.sql("SELECT side, first_row FROM a2a_spans") == [("received", 0)]
    assert found(log, "--claim", "order=0", "--result", "valid") == [f"r{n}" for n in range(0, SIZE, 100)]
    with closing(connect(log.location)) as database, database.writing():
        archive.store(database, archive.Entry(key("r301"), "ours", receipts[0]["content_id"], b"{}"), 60)
    assert found(log, "--context", "ours") == ["r301"]


def test_a_stranger_s_receipt_cannot_name_a_caller(embedded, other):
    receipt = issue(other, "forged", [claim(CALLER, "did:web:victim.example", digest(1))])
    embedded.keep(received=[asyncio.run(Verifier(did_documents={other.did: other.document}).verify(receipt))])
    assert found(embedded) == ["forged"] and found(embedded, "--caller", "did:web:victim.example") == []


def feed(log, cursor="", *words):
    done = log.run("export", "--cursor", cursor, *words)
    assert done.code == 0, done.err
    return done.lines


def test_the_feed_goes_on_from_any_line(log, other):
    fill(log, range(3))
    receive(log, other, range(3))
    first = feed(log)
    assert [each["receipt"]["task_id"] for each in first] == ["r0", "r1", "r2", "t0", "t1", "t2"]
    for place, line in enumerate(first, 1):
        assert feed(log, line["cursor"]) == first[place:]
    fill(log, range(3, 8))
    receive(log, other, [0, 3])
    assert [each["task_id"] for each in feed(log, first[3]["cursor"])] == ["r3", *(f"t{n}" for n in range(1, 8))]
    assert [each["task_id"] for each in feed(log, first[-1]["cursor"], "--claim", "a2a.outcome=failed")] == ["t7"]


def test_the_feed_tells_of_strangers_receipts_that_were_dropped_unread(log, other):
    receive(log, other, [0])
    for n in (1, 2, 3, 3, 3):
        receive(log, other, [n], named=False, unpinned_receipts=1)
    lines = feed(log)
    assert [(each["kind"], each.get("first"), each.get("last")) for each in lines][1] == ("gap", 1, 2)
    assert [each.get("task_id") for each in lines] == ["r0", None, "r3"] and feed(log, lines[1]["cursor"]) == lines[2:]
    receive(log, other, [4], named=False, unpinned_receipts=1)
    assert [each["task_id"] for each in feed(log, lines[-1]["cursor"])] == ["r4"]


def test_a_damaged_row_does_not_hold_up_the_feed(embedded):
    fill(embedded, range(3))
    embedded.sql("UPDATE a2a_issued SET receipt = 'x' WHERE position = 1")
    assert [each["kind"] for each in feed(embedded)] == ["issued", "damaged", "issued"]


def test_a_cursor_fits_only_its_own_history(embedded, tmp_path):
    fill(embedded, range(2))
    embedded.run("copy", "--to", tmp_path / "restored.db")
    fill(embedded, [2])
    cursor = feed(embedded)[-1]["cursor"]
    restored, another = (Log(str(tmp_path / name), embedded.identity, tmp_path) for name in ("restored.db", "new.db"))
    assert "after a restore" in restored.run("export", "--cursor", cursor).err
    fill(restored, [5, 6])
    for log, given, why in [
        (restored, cursor, "restore"),
        (another, cursor, "another"),
        (embedded, "7", "not a cursor"),
    ]:
        done = log.run("export", "--follow", "--cursor", given)
        assert (done.code, done.out) == (2, "") and why in done.err


@contextmanager
def following(log, cursor=""):
    command = [*COMMAND, "ledger", "export", "--follow", "--cursor", cursor, "--ledger", log.location]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield map(json.loads, process.stdout), process.stderr
        finally:
            process.kill()


def test_following_misses_and_repeats_nothing_across_an_outage_and_a_kill(log, other, request):
    fill(log, range(150))
    with following(log) as (lines, errors):
        seen = [*islice(lines, 150)]
        with (stopped if "://" in log.location else taken_away)(log.location, request):
            assert b"waiting for it to come back" in errors.readline()
        receive(log, other, range(120))
        fill(log, range(150, 300))
        seen += islice(lines, 140)
    with following(log, seen[-1]["cursor"]) as (lines, _):
        fill(log, [300])
        seen += islice(lines, 131)
    assert sorted(each["task_id"] for each in seen) == sorted(
        [*map("t{}".format, range(301)), *map("r{}".format, range(120))]
    )


@pytest.mark.parametrize(
    "words",
    [
        ["list", "--claim", "=x"],
        ["list", "--received", "--caller", "did:web:a.example"],
        ["export", "--follow", "--format", "csv"],
        ["erase"],
        ["erase", "--task", "a", "--context", "b"],
    ],
)
def test_wrong_usage(embedded, words):
    done = embedded.run(*words)
    assert done.code == 2 and done.err and not done.out
