"""Where the event loop's time goes in a loaded server, sampled from outside by py-spy."""

import re
import shutil
import subprocess
import sys
from collections import Counter

from ._load import Bench
from .harness import Row
from .traffic import SMALL

SLOW = True
SECONDS = 30
# A sample belongs to the innermost frame that one of these matches.
PARTS = {
    "the signature": r"nacl/",
    "making the receipt, and seeing that the key still stands": r"a2a_receipts/(format/receipt\.py|signing/)",
    "strict JSON and canonical bytes": r"a2a_receipts/format/(jsontext|canonical)\.py",
    "reading A2A, digests and splicing": r"a2a_receipts/wire/",
    "the ledger, but for its thread": r"a2a_receipts/ledger/",
    "the core, the runtime and the adapter": r"a2a_receipts/(core|runtime|adapters)/",
    "the relay's headers and timeouts": r"a2a_receipts/proxy/(relay|headers|sink|app|upstream)\.py",
    "aiohttp, asyncio, sockets and any handler": r"aiohttp/|benchmarks/|run_forever",
}


def part_of(stack):
    return next(name for frame in reversed(stack) for name, pattern in PARTS.items() if re.search(pattern, frame))


def shares(bench, name, server):
    spy = shutil.which("py-spy") or sys.exit("this group needs the program py-spy")
    output = bench.folder / "samples"
    options = ["--full-filenames", "-r", "100", "-f", "raw", "-o", output, "-d", str(SECONDS)]
    with subprocess.Popen([spy, "record", *options, "-p", str(server.pid)], stdout=subprocess.DEVNULL):
        bench.load(server, "/rpc", SMALL, seconds=SECONDS)
    samples = Counter()
    for line in output.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        if "run_forever" in stack:
            samples[part_of(stack.split(";"))] += int(count)
    return [Row(f"{name}: {part}", samples[part] / samples.total()) for part in PARTS if samples[part]]


def run():
    with Bench() as bench:
        yield from shares(bench, "middleware", bench.server("agent", bench.identity))
        yield from shares(bench, "proxy", bench.proxy(bench.server("agent")))
