"""The released proxy writes a ledger, in each store, and this checkout takes it over."""

import json
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from support import free_port
from support.command_line import run
from support.processes import proxy_process, running
from support.shells import message, receipt_of
from support.stores import rows
from test_talking_to_the_release import ENVIRONMENT, released  # noqa: F401

from a2a_receipts.ledger import spans
from a2a_receipts.ledger.database import connect
from a2a_receipts.ledger.schema import TABLES
from a2a_receipts.ledger.sql import SqlLedger

# Dies in the middle of the migration's transaction, with the new tables made and the version set.
CRASH = """import os, sys
from a2a_receipts.ledger import schema
migrate = schema._bring_up_to_date
schema._bring_up_to_date = lambda database: (migrate(database), os._exit(9))
schema.open_database(sys.argv[1], create=True)"""


def call(proxy, method, **params):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    headers = {"Content-Type": "application/json", "A2A-Version": "1.0"}
    with urllib.request.urlopen(urllib.request.Request(f"{proxy.url}/rpc", body, headers)) as response:
        result = json.load(response)["result"]
    return result.get("task", result)


def send(proxy):
    return call(proxy, "SendMessage", message=message(role="ROLE_USER"))


class Old:
    def __init__(self, release, location):
        self.release, self.location, self.identity = release, location, release.folder / "identity"

    @contextmanager
    def proxy(self):
        flags = "--upstream", self.release.agents["bare"], "--listen", f"127.0.0.1:{(port := free_port())}"
        command = [self.release.python, "-m", "a2a_receipts", "proxy", *flags, "--ledger", self.location]
        with running(command, port, cwd=self.release.folder, env=ENVIRONMENT) as proxy:
            yield proxy

    def run(self, *words):
        return self.release.run("-m", "a2a_receipts", "ledger", *words, "--ledger", self.location)

    def run_new(self, *words):
        return run("ledger", *words, "--ledger", self.location)

    @property
    def version(self):
        return dict(rows(self.location, "a2a_meta"))["version"]

    def tables(self):
        with closing(connect(self.location)) as database:
            return {name: rows(self.location, name) for name in database.tables()}


@pytest.fixture
def old(released, ledger_location):  # noqa: F811
    return Old(released, ledger_location)


def test_commands_that_read_leave_it_at_version_1(old, tmp_path):
    with old.proxy() as proxy:
        task = send(proxy)
    before = old.tables()
    for words in (["list", "--claim", "a2a.outcome=completed"], ["show", task["id"]], ["export", "--cursor", ""]):
        assert task["id"] in old.run_new(*words).out
    for words in (
        ["list", "--context", task["contextId"]],
        ["audit", "--did-documents", old.identity],
        ["bundle", task["id"], "--identity", old.identity],
        ["erase", "--task", task["id"]],
        ["copy", "--to", tmp_path / "copy.db"],
    ):
        assert old.run_new(*words).code == 0, words
    assert old.tables() == before and old.version == "1" and old.run("list").returncode == 0
    assert dict(rows(tmp_path / "copy.db", "a2a_meta"))["version"] == "2"


def test_a_crash_changes_nothing_and_replicas_may_then_start_together(old):
    with old.proxy() as proxy:
        send(proxy)
    before = old.tables()
    assert subprocess.run([sys.executable, "-c", CRASH, old.location]).returncode == 9
    assert old.tables() == before and old.run("list").returncode == 0
    together = threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: (together.wait(), SqlLedger(old.location).log_id)[1], range(8)))) == 1
    after = old.tables()
    assert old.version == "2" and after.keys() == TABLES.keys() and after["a2a_issued"] == before["a2a_issued"]


def test_an_old_replica_signs_on_beside_a_new_one_but_cannot_start_again(old, tmp_path):
    with old.proxy() as earlier:
        tasks = [send(earlier)]
        (held := tmp_path / "held.json").write_text(old.run("checkpoint").stdout)
        flags = "--ledger", old.location, "--archive-days", "1"
        with proxy_process(old.release.agents["bare"], old.identity, *flags) as later:
            assert old.version == "2"
            assert receipt_of(call(later, "GetTask", id=tasks[0]["id"])) == receipt_of(tasks[0])
            tasks += [send(later), *(send(earlier) for _ in range(spans.SPAN))]
    assert old.run_new("migrate").code == 0 and rows(old.location, "a2a_spans", "first_row") == [(0,)]
    for task in tasks[:3]:
        outcome = next(each for each in receipt_of(task)["claims"] if each["type"] == "a2a.outcome")
        assert old.run_new("export", "--claim", f"a2a.outcome={outcome['evidence_sha256']}").lines == [receipt_of(task)]
    assert old.run_new("export", "--context", tasks[1]["contextId"]).lines == [receipt_of(tasks[1])]
    assert old.run_new("show", tasks[1]["id"], "--json").lines[-1]["kind"] == "content"
    assert old.run_new("audit", "--checkpoint", held, "--did-documents", old.identity).code == 0
    assert "use a newer release" in old.run("list").stderr
