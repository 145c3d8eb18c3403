import io
import os
import sys
import time

import pytest
from support.command_line import issue, json_lines, run

from a2a_receipts.base.errors import ReceiptsError
from a2a_receipts.cli.progress import Progress
from a2a_receipts.verify import bulk
from a2a_receipts.verify.trust import Trust


async def where(verifier, item):
    return item, os.getpid()


async def die(verifier, item):
    if item == 2600:
        os._exit(1)


def test_large_inputs_go_to_other_processes_in_order_and_few_at_a_time():
    taken, seen, processes = [], [], set()
    with bulk.Bulk(Trust(resolvers=["key"]), where, 2) as pool:
        for batch in pool.map((taken.append(each) or each, 1) for each in range(20_000)):
            assert len(taken) - len(seen) <= 4000
            seen += [item for item, _ in batch]
            processes |= {process for _, process in batch}
            assert len(seen) > bulk.ITEMS_BEFORE_POOL or processes == {os.getpid()}
    assert seen == taken and len(processes) > 1


def test_a_workers_death_is_a_clear_error():
    with bulk.Bulk(Trust(resolvers=["key"]), die, 2) as pool, pytest.raises(ReceiptsError, match="worker process died"):
        list(pool.map((each, 1) for each in range(4000)))


def test_verify_and_audit_say_the_same_on_several_cores(embedded, identity, monkeypatch):
    monkeypatch.setattr(bulk, "ITEMS_BEFORE_POOL", 0)
    monkeypatch.setattr(bulk, "_BATCH_ITEMS", 2)
    receipts = embedded.add(*"abcdefg")
    text = json_lines(*receipts, issue(identity) | {"task_id": "x"}, *receipts)
    one, two = (run("verify", *embedded.documents, "--jobs", jobs, stdin=text) for jobs in (1, 2))
    assert one == two and one.code == 1 and "15 checked: 14 VALID, accepted; 1 INVALID" in one.out
    embedded.sql("UPDATE a2a_issued SET task = ? WHERE position = 4", b"")
    one, two = (embedded.run("audit", *embedded.documents, "--jobs", jobs) for jobs in (1, 2))
    assert one == two and one.code == 1 and "entry 4: EDITED" in one.out


@pytest.mark.parametrize("terminal", [True, False])
def test_the_bar_is_only_for_a_terminal(monkeypatch, terminal):
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    screen.isatty = lambda: terminal
    with Progress(10, " receipts") as progress:
        time.sleep(0.6)  # the bar waits for half a second, so that short jobs show none
        progress.advance(5)
    assert "50%" in screen.getvalue() if terminal else screen.getvalue() == ""
