"""Searches among a million receipts on each store, as whole commands, and what the index costs an agent.

It needs about 5 GB of temporary disk.
"""

import subprocess
import tempfile
import time
from contextlib import closing
from functools import partial
from hashlib import sha256
from pathlib import Path
from statistics import median

from a2a_receipts import Identity
from a2a_receipts.base.encoding import timestamp
from a2a_receipts.base.limits import Limits
from a2a_receipts.format.canonical import canonical
from a2a_receipts.format.claims import CALLER, OUTCOME, REQUEST, RULES, claim
from a2a_receipts.ledger import spans
from a2a_receipts.ledger.batch import Batch
from a2a_receipts.ledger.copy import copy_ledger
from a2a_receipts.ledger.protocol import Keep, TaskKey
from a2a_receipts.ledger.schema import open_database
from a2a_receipts.signing.identity import sign_receipt

from ._ledgers import COMMAND, DID
from ._stress import postgres_cluster
from .harness import Row, measure

SLOW = True

_BATCH, _CALLERS, _ROUNDS = 5000, 1000, 5


def digest(*words):
    return sha256(repr(words).encode()).hexdigest()


async def receipt(identity, n):
    claims = [claim(OUTCOME, "completed", digest(n)), claim(REQUEST, "message", digest(n, "asked"))]
    claims += [claim(CALLER, f"did:web:caller-{n % _CALLERS}.example", digest(n, "signed"))]
    claims += [{"type": RULES, "detail": "2"}]
    signed = await sign_receipt(identity, "https://agent.example/.well-known/agent-card.json", f"task-{n}", claims)
    task = TaskKey(DID, "", f"task-{n}")
    return Keep(task, digest(n), canonical(signed), signed["content_id"], context_id=f"context-{n // 4}")


async def fill(database, identity, size):
    """One receipt a second."""
    database.execute("PRAGMA synchronous=OFF")
    for start in range(0, size, _BATCH):
        Batch(database, [await receipt(identity, n) for n in range(start, min(size, start + _BATCH))], Limits()).run()
        database.execute("UPDATE a2a_issued SET stored_at = position WHERE position >= ?", [start])


def seconds_of(*words):
    started = time.perf_counter()
    done = subprocess.run([*COMMAND, "ledger", *words], capture_output=True, check=True)
    return time.perf_counter() - started, done.stdout.count(b"\n")


def searches(store, location, size):
    middle = size // 2
    for name, words in {
        "task": ["--task", f"task-{middle}"],
        "context": ["--context", f"context-{middle // 4}"],
        "claim": ["--claim", f"{REQUEST}={digest(middle, 'asked')}"],
        "caller": ["--caller", "did:web:caller-7.example"],
        "time": ["--since", timestamp(middle), "--until", timestamp(middle + 60)],
    }.items():
        seconds, found = map(
            median, zip(*(seconds_of("list", *words, "--ledger", location) for _ in range(_ROUNDS)), strict=True)
        )
        assert found
        yield Row(f"{store}, list by {name} / one second", seconds, f"{found:,} of {size:,} receipts", at_most=1)


async def commit_cost(store, location, identity):
    """A receipt alone in its commit, which is the worst case."""
    with closing(open_database(location)[0]) as database:

        def commit(side, keeps):
            Batch(database, [keeps[side]], Limits()).run()

        fresh = [
            (await receipt(identity, -n), (await receipt(identity, -n - 1))._replace(context_id=""))
            for n in range(1, 2 * 22 * 40, 2)
        ]
        sides = {"with": partial(commit, 0), "without": partial(commit, 1)}
        timings = await measure(sides, lambda: [fresh.pop() for _ in range(40)], rounds=21, clock=time.perf_counter)
    return timings.row(f"{store}, a commit with its context / without", "with", "without")


async def run(size=1_000_000):
    with tempfile.TemporaryDirectory() as folder, postgres_cluster() as postgres:
        identity = Identity.create(Path(folder, "identity"), DID)
        stores = {"SQLite": str(Path(folder, "receipts.db")), "PostgreSQL": postgres.new_database()}
        with closing(open_database(stores["SQLite"], create=True)[0]) as database:
            started = time.process_time()
            await fill(database, identity, size)
            filled = time.process_time()
            while spans.extend(database):
                pass
            index, sign = (time.process_time() - filled) / size, (filled - started) / size
            yield Row(
                "CPU to index a receipt / to sign and store it",
                index / sign,
                f"{index * 1e6:.0f} / {sign * 1e6:.0f} us",
            )
            copy_ledger(database, stores["PostgreSQL"])
        for store, location in stores.items():
            for row in searches(store, location, size):
                yield row
            yield await commit_cost(store, location, identity)
