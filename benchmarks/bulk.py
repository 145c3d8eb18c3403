"""The whole `verify` and `ledger audit` commands, start-up included, with two processes against one."""

import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from a2a_receipts import Identity
from a2a_receipts.verify.bulk import cores

from ._ledgers import COMMAND, DID, build
from ._load import in_turn
from .harness import Row

_ROUNDS = 3


def seconds(words):
    started = time.perf_counter()
    subprocess.run([*COMMAND, *words], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


async def run(size=100_000):
    if cores() < 2:
        raise SystemExit("the bulk benchmark needs two cores")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ledger = await build(folder / "receipts.db", Identity.create(folder / "identity", DID), size)
        with (folder / "receipts.jsonl").open("wb") as file:
            subprocess.run([*COMMAND, "ledger", "export", "--ledger", ledger], check=True, stdout=file)
        commands = {"verify": ["verify", file.name], "audit": ["ledger", "audit", "--ledger", ledger]}
        for what, words in commands.items():
            words = [*words, "--did-documents", folder / "identity", "--jobs"]
            timed = in_turn({jobs: partial(seconds, [*words, jobs]) for jobs in "12"}, _ROUNDS)
            rounds = list(zip(*timed.values(), strict=True))
            one, two = (size / median(each) for each in zip(*rounds, strict=True))
            ratio, figures = median(a / b for a, b in rounds), f"{two:,.0f} / {one:,.0f} receipts a second"
            yield Row(f"{what} of {size:,} receipts, two cores / one", ratio, figures, at_least=1.5)
