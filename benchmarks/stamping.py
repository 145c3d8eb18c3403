"""One round of stamping on SQLite, with `openssl ts` as the authority, against signing the receipts that it covers."""

import tempfile
import time
from contextlib import closing
from pathlib import Path

from a2a_receipts import Identity, Limits, Verifier
from a2a_receipts.cli.throwaway_tsa import ThrowawayTsa
from a2a_receipts.ledger.received import keep_received
from a2a_receipts.ledger.sql import SqlLedger
from a2a_receipts.runtime.authority import Authority
from a2a_receipts.runtime.stamping import LedgerStamps

from ._ledgers import DID, build, signed
from .harness import Row


async def run(size=10_000):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        identity, started = Identity.create(folder / "identity", DID), time.perf_counter()
        receipts = [(await signed(identity, f"task-{each}")).receipt for each in range(size)]
        signing, verifier = time.perf_counter() - started, Verifier(did_documents={DID: identity.document})
        verdicts = [await verifier.verify(each) for each in receipts]
        async with ThrowawayTsa(folder / "tsa").serving() as url:
            for side in ("issued", "received"):
                path = await build(folder / f"{side}.db", identity, size if side == "issued" else 0)
                with closing(SqlLedger(path)) as ledger, closing(ledger.connect()) as database:
                    with database.writing():
                        keep_received(database, verdicts if side == "received" else [], int(time.time()), Limits())
                    stamps, started = LedgerStamps(ledger, identity, identity.card_url()), time.perf_counter()
                    assert await stamps.stamp(Authority(url)) == size
                    seconds = time.perf_counter() - started
                    stored = "SELECT length(token) + length(hashes) + coalesce(length(checkpoint), 0) FROM a2a_stamps"
                    figures = f"{seconds * 1e3:.0f} / {signing * 1e3:.0f} ms; {database.execute(stored)[0][0]:,} bytes"
                yield Row(f"a round of {size:,} {side} / signing them", seconds / signing, figures, at_most=1)
