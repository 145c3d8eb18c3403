"""An SQLite ledger of a million receipts against one a tenth of the size. It needs about 2 GB of temporary disk."""

import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from a2a_receipts import Identity
from a2a_receipts.ledger.reader import Filter, LedgerReader
from a2a_receipts.ledger.sql import SqlLedger

from ._ledgers import COMMAND, DID, build, signed
from .harness import Row, measure

_ROUNDS, _CALLS = 21, 40
_AUDIT_MEGABYTES = 200
# A child's peak starts at its parent's size, so the audit is started by a small process.
_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))"""


def operations(ledger, reader, size):
    """Each takes a fraction of the way through the log, and a new receipt."""

    async def append(given):
        await ledger.keep(given[1])

    def look_up(given):
        (_,) = reader.issued(Filter(task_id=f"task-{int(given[0] * size)}"))

    return {
        "durable append": append,
        "lookup by task": look_up,
        "inclusion proof": lambda given: reader.prove_inclusion(int(given[0] * size), size),
        "consistency proof": lambda given: reader.prove_consistency(int(given[0] * size), size),
    }


async def run(size=1_000_000):
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, sides = Path(name), {}
        identity = Identity.create(folder / "identity", DID)
        for side, count in {"small": size // 10, "large": size}.items():
            path = await build(folder / f"{side}.db", identity, count)
            opened = stack.enter_context(closing(SqlLedger(path))), stack.enter_context(LedgerReader(path))
            sides[side] = operations(*opened, count)
        os.sync()
        for what in sides["large"]:
            fresh = [await signed(identity, f"new-{each}") for each in range((_ROUNDS + 1) * _CALLS)]
            timings = await measure(
                {side: calls[what] for side, calls in sides.items()},
                lambda fresh=fresh: [(chance.random(), fresh.pop()) for _ in range(_CALLS)],
                rounds=_ROUNDS,
                clock=time.perf_counter,
            )
            yield timings.row(f"{what}, {size:,} / {size // 10:,} receipts", "large", "small", at_most=2)
        audit = [*COMMAND, "ledger", "audit", "--ledger", folder / "large.db", "--did-documents", folder / "identity"]
        started = time.perf_counter()
        megabytes = int(subprocess.check_output([sys.executable, "-c", _PEAK, *audit])) / 1e6
        figures = f"{megabytes:.0f} MB, {time.perf_counter() - started:.1f} s"
        yield Row(f"audit's largest process / {_AUDIT_MEGABYTES} MB", megabytes / _AUDIT_MEGABYTES, figures, at_most=1)
