"""Holds 2,000 streams open through the proxy command, then ends them all at once."""

import asyncio
import tempfile
from pathlib import Path

import aiohttp

from a2a_receipts import Identity, Verifier
from a2a_receipts.base.listening import raise_open_file_limit

from . import _stress as stress
from .harness import Row

_OPENING_AT_ONCE = 100


async def wave(proxy, release, verifier, streams):
    """The proxy's usage while all are open, and how many then end with an accepted receipt."""
    opening = asyncio.Semaphore(_OPENING_AT_ONCE)

    async def open_one():
        async with opening:
            response = await session.post(proxy.url, json=stress.new_call("SendStreamingMessage"))
            stream = stress.events(response)
            return response, (await anext(stream))["task"], stream

    async def end_one(response, opening_task, stream):
        async with response:
            return await stress.rest_of(opening_task, stream)

    release.clear()
    async with asyncio.timeout(120), aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        opened = await asyncio.gather(*(open_one() for _ in range(streams)))
        held = proxy.usage()
        release.set()
        tasks = await asyncio.gather(*(end_one(*each) for each in opened))
    return held, len({task["id"] for task in tasks if task and await verifier.verify_task(task)})


async def run(streams=2000, wave_count=16):
    """An allocator keeps freed memory for reuse, so memory has returned if further waves need no more of it."""
    raise_open_file_limit()
    release = asyncio.Event()

    async def serve(request):
        return await stress.stream_task(request, stress.task_for(await request.json()), release.wait)

    with tempfile.TemporaryDirectory() as name:
        identity = Identity.create(Path(name, "identity"), "did:web:agent.example")
        verifier, waves = Verifier(did_documents={identity.did: identity.document}), []
        async with stress.Host(serve) as agent, stress.proxy_command(Path(name), agent) as proxy:
            await wave(proxy, release, verifier, 10)
            idle = await proxy.usage_at_rest(agent)
            for _ in range(wave_count):
                waves.append((*await wave(proxy, release, verifier, streams), await proxy.usage_at_rest(agent)))
    held, accepted, after = zip(*waves, strict=True)
    signed = f"{sum(accepted)} in {wave_count} waves of {streams}"
    each = f"{(held[0].memory - idle.memory) / streams / 1024:.1f} KiB a stream; {mib(held[0], idle)}"
    files = (held[0].files - idle.files) / streams
    later = [usage.memory / 2**20 for usage in after[1:]]
    return [
        Row("accepted receipts / streams", sum(accepted) / (wave_count * streams), signed, at_least=1),
        Row("memory with the streams open / before", held[0].memory / idle.memory, each),
        Row("open files / streams", files, f"{held[0].files} in all", at_most=2),
        Row(
            "open files afterwards / before",
            after[-1].files / idle.files,
            f"{after[-1].files} / {idle.files}",
            at_most=1,
        ),
        Row("memory after the first wave / before", after[0].memory / idle.memory, mib(after[0], idle)),
        Row(
            "memory after the last wave / after the second",
            after[-1].memory / after[1].memory,
            f"from the second on, {min(later):.1f} to {max(later):.1f} MiB",
            at_most=1.1,
        ),
    ]


def mib(*usages):
    return " / ".join(f"{each.memory / 2**20:.1f}" for each in usages) + " MiB"
