"""Floods of large and gzipped bodies, each against a fresh proxy whose address space is capped at 512 MiB.

The ratio is the peak address space to the cap. Sizes are after inflating. The caller of an abandoned call leaves within
a second. The last figure is the median time of a small call during the flood.
"""

import asyncio
import gzip
import json
import re
import resource
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median

import aiohttp
from aiohttp import web

from ._load import Bench, Server
from ._servers import event
from .harness import Row

MIB = 2**20
CAP = 512 * MIB
CALLERS, SECONDS = 64, 3
# Each makes a part of about this many bytes. Most sizes below are near the largest that the proxy takes under the cap.
PARTS = {
    "text": lambda size: b'{"text":"%b"}' % (b"x" * size),
    "wide text": lambda size: b'{"text":"%b"}' % ("\U0001f600".encode() + b"x" * size),
    "file": lambda size: b'{"raw":"%b"}' % (b"AAAA" * (size // 4)),
    "tiny values": lambda size: b'{"data":[%b[]]}' % (b"{}," * (size // 3)),
    "repeated member": lambda size: b'{"a":1,"a":1,"data":[%b0]}' % (b"[1e-7]," * (size // 7)),
    "broken": lambda size: b'{"text":"%b",}' % (b"x" * size),
}
FLOODS = [
    ("requests", "text", 15 * MIB),
    ("requests", "text", MIB),
    ("gzip requests", "file", 15 * MIB),
    ("gzip requests", "wide text", 6 * MIB),
    ("gzip requests", "tiny values", 750_000),
    ("gzip requests", "repeated member", 750_000),
    ("gzip requests", "broken", 15 * MIB),
    ("gzip requests", "text", 100 * MIB),
    ("abandoned gzip requests", "file", 15 * MIB),
    ("replies", "file", 15 * MIB),
    ("gzip replies", "wide text", 6 * MIB),
    ("events", "file", 7 * MIB),
    ("fetched tasks", "file", 3 * MIB),
    ("abandoned replies", "text", MIB),
    ("abandoned events", "file", 2 * MIB),
]


def call(part, method="SendMessage"):
    message = b'{"messageId":"m","role":"ROLE_USER","parts":[%b]}' % part
    return b'{"jsonrpc":"2.0","id":1,"method":"%b","params":{"message":%b}}' % (method.encode(), message)


def agent(kind, part):
    """It keeps no request, and sends the one large part in slices. So the load generator's own memory stays small."""
    count = 0

    async def rpc(request):
        nonlocal count
        start = await request.content.read(1024)
        while await request.content.readany():
            pass
        count += 1
        ordinary = b'"ordinary"' in start or "requests" in kind
        fetches = b'"GetTask"' in start
        task_id = json.loads(start)["params"]["id"] if fetches else f"t{count}"
        task = {"id": task_id, "status": {"state": "TASK_STATE_COMPLETED"}}
        task["artifacts"] = [{"artifactId": "a", "parts": ["PART"]}]
        streams = not (ordinary or fetches or "replies" in kind)
        text = json.dumps({"jsonrpc": "2.0", "id": 1, "result": task if fetches else {"task": task}}).encode()
        head, _, tail = (event(task=task) if streams else text).partition(b'"PART"')
        pieces = [head, b'{"text":"x"}' if ordinary else part, tail]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream" if streams else "application/json"})
        if streams and kind == "fetched tasks":
            task_id = json.loads(start)["params"]["message"]["taskId"]
            pieces = [event(statusUpdate={"taskId": task_id, "status": task["status"]})]
        elif kind == "gzip replies" and not ordinary:
            response.headers["Content-Encoding"] = "gzip"
            pieces = [gzip.compress(head), part, gzip.compress(tail)]
        with suppress(ConnectionError):
            await response.prepare(request)
            async for piece in sliced(*pieces):
                await response.write(piece)
        return response

    app = web.Application()
    app.router.add_post("/rpc", rpc)
    return web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=0.1)


async def sliced(*pieces):
    for piece in pieces:
        for start in range(0, len(piece), 64 * 1024):
            yield piece[start : start + 64 * 1024]


async def post(session, url, body, headers=()):
    """What became of the call."""
    data = sliced(body) if len(body) > MIB // 4 else body
    async with session.post(url, data=data, headers={"Accept-Encoding": "identity", **dict(headers)}) as response:
        signed, tail = False, b""
        async for chunk in response.content.iter_any():
            signed, tail = signed or b"a2a.outcome" in tail + chunk, chunk[-16:]
    return {200: "signed" if signed else "unsigned", 503: "busy", 413: "too large"}.get(response.status, "failed")


async def flood(url, kind, part):
    body, headers = call(b'{"text":"x"}', "SendMessage" if "replies" in kind else "SendStreamingMessage"), {}
    if "requests" in kind:
        body = call(part)
    if "gzip requests" in kind:
        body, headers = gzip.compress(body), {"Content-Encoding": "gzip"}
    results, waits, end = Counter(), [], time.monotonic() + SECONDS

    async def caller(number):
        turn = 0
        while time.monotonic() < end:
            turn += 1
            named = b'"taskId":"old-%d-%d","role"' % (number, turn)
            try:
                async with asyncio.timeout(0.05 * (1 + number % 16) if "abandoned" in kind else None):
                    sent = body.replace(b'"role"', named) if kind == "fetched tasks" else body
                    results[await post(session, url, sent, headers)] += 1
            except TimeoutError:
                results["abandoned"] += 1
            except aiohttp.ClientError:
                results["failed"] += 1
            await asyncio.sleep(0.1)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        callers = asyncio.gather(*map(caller, range(CALLERS)))
        while not callers.done():
            started = time.monotonic()
            try:
                ordinary = await post(session, url, call(b'{"text":"ordinary"}'))
                # Abandoned calls go on, so that their replies pile up until even small calls are refused.
                may_be_refused = kind in ("abandoned replies", "abandoned events")
                results["failed"] += ordinary != "signed" and not (may_be_refused and ordinary == "busy")
            except aiohttp.ClientError:
                results["failed"] += 1
            waits.append(time.monotonic() - started)
            await asyncio.sleep(0.05)
        await callers
    return results, median(waits)


async def measure(bench, kind, shape, size):
    part = PARTS[shape](size)
    runner = agent(kind, gzip.compress(part) if kind == "gzip replies" else part)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        upstream = Server(f"http://127.0.0.1:{runner.addresses[0][1]}", 0)
        proxy = bench.proxy(upstream, under=["prlimit", f"--as={CAP}"])
        assert resource.prlimit(proxy.pid, resource.RLIMIT_AS) == (CAP, CAP)
        results, wait = await flood(proxy.url + "/rpc", kind, part)
    finally:
        await runner.cleanup()
    name = f"{kind}, {shape}, {size / MIB:.3g} MiB"
    if not (peak := re.search(r"VmPeak:\s+(\d+)", Path(f"/proc/{proxy.pid}/status").read_text())):
        return Row(name, float("nan"), "the proxy died", at_most=1)
    said = ", ".join(f"{count} {what}" for what, count in sorted((+results).items()))
    figures = f"{proxy.peak_bytes() // MIB} MiB resident; {said}; an ordinary call {wait * 1000:.0f} ms"
    # A broken body is passed on unread, and the rest must be signed or refused.
    wrong = results["failed"] or (results["unsigned"] and shape != "broken")
    return Row(name, float("nan") if wrong else int(peak[1]) * 1024 / CAP, figures, at_most=1)


async def run():
    """Each ratio is the proxy's peak address space to the cap."""
    for each in FLOODS:
        with Bench() as bench:
            yield await measure(bench, *each)
