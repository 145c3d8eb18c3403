"""What goes wrong in the soak."""

import asyncio
import gzip
import json
import os
import signal
import sqlite3
from contextlib import closing, suppress

import aiohttp

from a2a_receipts import Identity
from a2a_receipts.format.receipt import SLOT
from a2a_receipts.signing.keystore import KeyStore

from . import _stress as stress
from ._soak_callers import AGENT, DID_HOST, LEDGER, MEMORY, WORKER

LIMITS = """[limits]
document_seconds = 2
failure_seconds = 0.1
worker_seconds = 3
reply_seconds = 4
in_flight_bytes = 100_000_000
stranger_bytes_per_day = 4_000_000
"""
_AWAY_SECONDS = 3
_HUNG_SECONDS = 7.5  # a connection that hangs is given up after 6
_LARGE = gzip.compress(json.dumps({"padding": "x" * 4_000_000}).encode())


class Faults:
    """`postgres` and `relay` are None on SQLite."""

    def __init__(self, callers, folder, proxy, hosts, postgres, relay):
        self.callers, self.folder, self.proxy, self.hosts = callers, folder, proxy, hosts
        self.postgres, self.relay, self.outages = postgres, relay, callers.outages
        self.stranger = Identity.create(folder / "stranger", "did:key")

    async def round(self, seconds):
        """The faults of a line come one after another, since what waits in a worker's memory dies with it."""
        lines = [
            [self.stop_ledger, self.freeze_worker, *([self.hang_connections] if self.relay else [])],
            [self.stop_agent, self.stop_reading, self.upload_in_unknown_codings],
            [self.stop_did_host, self.rotate_twice],
            [self.flood, self.send_large_receipts],
        ]

        async def in_turn(line):
            for fault in self.callers.chance.sample(line, len(line)):
                await asyncio.sleep(self.callers.chance.uniform(0, seconds / 2 / len(line)))
                await fault()

        await asyncio.gather(asyncio.sleep(seconds), *map(in_turn, lines))

    def wrong(self, what):
        self.callers.faults["trouble"][what] += 1

    async def stop_agent(self):
        await self._stop_host(AGENT)

    async def stop_did_host(self):
        await self._stop_host(DID_HOST)

    async def _stop_host(self, part):
        async with self.outages.of(part):
            await self.hosts[part].stop()
            await asyncio.sleep(_AWAY_SECONDS)
            await self.hosts[part].start()

    async def stop_ledger(self):
        async with self.outages.of(LEDGER):
            if self.postgres:
                await asyncio.to_thread(self.postgres.stop)
                await asyncio.sleep(_AWAY_SECONDS)
                await asyncio.to_thread(self.postgres.start)
            else:
                with closing(sqlite3.connect(self.folder / "receipts.db", 30, check_same_thread=False)) as other:
                    await asyncio.to_thread(other.execute, "BEGIN IMMEDIATE")
                    await asyncio.sleep(2 * _AWAY_SECONDS)
        await asyncio.sleep(1.5)

    async def hang_connections(self):
        async with self.outages.of(LEDGER):
            self.relay.swallow_open_connections()
            await asyncio.sleep(_HUNG_SECONDS)
        await asyncio.sleep(1.5)

    async def freeze_worker(self):
        """The younger one, so that the other's memory can be watched throughout. It may hold the ledger's lock."""
        async with self.outages.of(WORKER, LEDGER):
            os.kill(frozen := self.proxy.workers()[-1], signal.SIGSTOP)
            async with asyncio.timeout(20):
                while frozen in self.proxy.workers():
                    await asyncio.sleep(0.1)
        await asyncio.sleep(1.5)

    async def rotate_twice(self):
        for _ in range(2):
            await asyncio.to_thread(KeyStore(self.folder / "partner").rotate)
            self.callers.partner = Identity.load(self.folder / "partner")
            await asyncio.sleep(0.3)

    async def stop_reading(self):
        reader, writer = await asyncio.open_connection(*self.proxy.url.removeprefix("http://").split(":"))
        writer.write(b"GET /endless HTTP/1.1\r\nHost: x\r\n\r\n")
        await asyncio.sleep(6)
        with closing(writer), suppress(ConnectionError):
            for _ in range(1000):
                if not await reader.read(65536):
                    return
            self.wrong("a caller who stopped reading stayed connected")

    async def upload_in_unknown_codings(self):
        for coding in ("br", "zstd", "snappy", "aws-chunked"):
            body = self.callers.chance.randbytes(100)
            status = await self._post("/upload", data=body, headers={"Content-Encoding": coding})
            if status == 200 and body not in self.callers.agent.uploads:
                self.wrong(f"a body in {coding} got 200 and did not arrive")

    async def flood(self):
        async with self.outages.of(MEMORY):
            posts = [self._post("/", data=_LARGE, headers={"Content-Encoding": "gzip"}) for _ in range(60)]
            self.callers.counts["flood refused"] += (await asyncio.gather(*posts)).count(503)

    async def send_large_receipts(self):
        for number in range(100):
            claims = [{"type": "soak", "detail": os.urandom(900).hex()} for _ in range(15)]
            receipt = await self.stranger.issue(f"t{number}", claims, subject_card="https://stranger.example/card")
            await self._post("/", json=stress.new_call("SendMessage", metadata={SLOT: receipt}))

    async def _post(self, path, **options):
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("POST", self.proxy.url + path, **options) as response:
                return response.status
