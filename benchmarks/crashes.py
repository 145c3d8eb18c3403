"""Kills a proxy under load with SIGKILL, again and again, then looks for every receipt that a caller saw."""

import asyncio
import json
import random
import sys
import tempfile
import uuid
from asyncio.subprocess import PIPE
from contextlib import suppress
from pathlib import Path

import aiohttp
from aiohttp import web

from a2a_receipts import Identity
from a2a_receipts.format.canonical import canonical
from a2a_receipts.format.receipt import SLOT
from a2a_receipts.ledger.checkpoint import CHECKPOINT_PATH

from .harness import Row

COMMAND = [sys.executable, "-m", "a2a_receipts"]
CALLERS = 32


async def agent(request):
    call, task_id = await request.json(), str(uuid.uuid4())
    done = {"contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}}

    def reply(**result):
        return json.dumps({"jsonrpc": "2.0", "id": 1, "result": result})

    if call["method"] == "SendMessage":
        return web.json_response(text=reply(task={"id": task_id, **done}))
    working = {"id": task_id, "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}}
    events = reply(task=working), reply(statusUpdate={"taskId": task_id, **done})
    return web.Response(text="".join(f"data: {each}\n\n" for each in events), content_type="text/event-stream")


async def call_until_cut_off(session, url, method, seen):
    with suppress(aiohttp.ClientError):
        while True:
            message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": "hello"}]}
            call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}
            async with session.post(url, json=call) as response:
                # A receipt counts as seen even if the stream that brought it never ends.
                async for line in response.content:
                    if SLOT.encode() in line:
                        (carrier,) = json.loads(line.removeprefix(b"data:"))["result"].values()
                        seen.add(canonical(carrier["metadata"][SLOT]))


async def one_life(folder, upstream, seen, chance, held):
    flags = ["--upstream", upstream, "--listen", "127.0.0.1:0"]
    proxy = await asyncio.create_subprocess_exec(*COMMAND, "proxy", *flags, cwd=folder, stderr=PIPE)
    try:
        async with asyncio.timeout(60), aiohttp.ClientSession() as session:
            url, enough = json.loads(await proxy.stderr.readline())["listen"], len(seen) + chance.randint(50, 400)
            methods = ["SendMessage", "SendStreamingMessage"] * (CALLERS // 2)
            load = asyncio.gather(proxy.stderr.read(), *(call_until_cut_off(session, url, m, seen) for m in methods))
            while len(seen) < enough:
                await asyncio.sleep(0.005)
            async with session.get(url + CHECKPOINT_PATH, raise_for_status=True) as response:
                held.write_bytes(await response.read())
            await asyncio.sleep(chance.uniform(0, 0.03))  # so that the kill falls anywhere in a commit
            proxy.kill()
            await asyncio.gather(load, proxy.wait())
    finally:
        if proxy.returncode is None:
            with suppress(ProcessLookupError):
                proxy.kill()
        await proxy.wait()


async def ledger_command(folder, *words):
    process = await asyncio.create_subprocess_exec(*COMMAND, "ledger", *words, cwd=folder, stdout=PIPE)
    return (await process.communicate())[0], process.returncode


async def run(kills=50):
    app, seen, chance = web.Application(), set(), random.Random(0)
    app.router.add_post("/", agent)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    with tempfile.TemporaryDirectory() as folder:
        identity = Identity.create(Path(folder, "identity"), "did:web:agent.example")
        Path(folder, "documents.json").write_text(json.dumps({identity.did: identity.document}))
        checkpoints = [Path(folder, f"checkpoint-{number}.json") for number in range(kills)]
        try:
            for held in checkpoints:
                await one_life(folder, f"http://127.0.0.1:{runner.addresses[0][1]}", seen, chance, held)
        finally:
            await runner.cleanup()
        stored = {canonical(json.loads(line)) for line in (await ledger_command(folder, "export"))[0].splitlines()}
        against = [f"--checkpoint={each}" for each in checkpoints]
        _, code = await ledger_command(folder, "audit", "--did-documents=documents.json", *against)
    figures = f"{kills} kills; {len(seen)} seen, {len(seen - stored)} lost, {len(stored - seen)} stored but never seen"
    return [
        Row("receipts in the ledger / receipts that callers saw", len(seen & stored) / len(seen), figures, at_least=1),
        Row("the audit passes", float(code == 0), "against a checkpoint from before each kill", at_least=1),
    ]
