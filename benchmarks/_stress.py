"""A proxy command to watch from outside, and loopback servers that can fail and return. Linux only, for /proc."""

import asyncio
import json
import os
import re
import socket
import sys
import uuid
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from a2a_receipts.format.canonical import canonical

COMMAND = [sys.executable, "-m", "a2a_receipts"]
DONE = {"state": "TASK_STATE_COMPLETED"}


class Usage(NamedTuple):
    memory: int  # resident bytes
    files: int


class Proxy(NamedTuple):
    url: str
    pid: int

    def usage(self):
        resident = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]
        return Usage(int(resident) * 1024, len(os.listdir(f"/proc/{self.pid}/fd")))

    def workers(self):
        """Their process ids, the oldest first."""
        return list(map(int, Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()))

    async def usage_at_rest(self, agent):
        """Without the idle connections to the agent, which would close by themselves within seconds."""
        agent.hang_up()
        earlier, now = None, self.usage()
        while now != earlier:
            await asyncio.sleep(0.5)
            earlier, now = now, self.usage()
        return now


@asynccontextmanager
async def proxy_command(folder, upstream, *flags):
    """Runs in `folder`, which holds its identity, and logs to proxy.log there."""
    log = folder / "proxy.log"
    words = ["proxy", "--upstream", f"http://127.0.0.1:{upstream.port}", "--listen", "127.0.0.1:0", *map(str, flags)]
    with log.open("w") as output:
        process = await asyncio.create_subprocess_exec(*COMMAND, *words, cwd=folder, stderr=output)
    try:
        async with asyncio.timeout(60):
            while not (started := re.search(r'"listen": "(.*?)"', log.read_text())):
                assert process.returncode is None, log.read_text()
                await asyncio.sleep(0.05)
        yield Proxy(started[1], process.pid)
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


def postgres_cluster():
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.postgres import cluster

    return cluster()


def relay_to(port):
    from support.relay import Relay

    return Relay(port)


async def ledger_command(folder, *words):
    process = await asyncio.create_subprocess_exec(*COMMAND, "ledger", *words, cwd=folder, stdout=PIPE)
    return (await process.communicate())[0], process.returncode


async def stored_receipts(folder, *flags):
    exported, _ = await ledger_command(folder, "export", *flags)
    return {canonical(json.loads(line)) for line in exported.splitlines()}


class Host:
    """Serves one handler. While it is stopped its port stays reserved, and refuses connections."""

    def __init__(self, handler, tls=None):
        self._server, self._tls = (
            web.Server(handler, handler_cancellation=True, access_log=None, auto_decompress=False),
            tls,
        )
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]

    async def start(self):
        loop = asyncio.get_running_loop()
        self._listening = await loop.create_server(self._server, "127.0.0.1", self.port, ssl=self._tls, backlog=1024)

    async def stop(self):
        self._listening.close()
        self.hang_up()

    def hang_up(self):
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.close()

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()
        await self._server.shutdown(1)
        self._reserved.close()


def new_call(method, **fields):
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": "hello"}], **fields}
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message}}


def task_for(call):
    """What the agents here answer. Its caller can work it out too, and so knows what a receipt must cover."""
    name = call["params"]["message"]["messageId"]
    artifact = {"artifactId": "answer", "parts": [{"text": name * 16}]}
    return {"id": f"task-{name}", "contextId": name, "status": DONE, "artifacts": [artifact]}


def reply(**result):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "result": result}).encode()


async def stream_task(request, task, pause):
    """Sends the task and its artifact, awaits `pause()`, and ends the task."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    ids = {"taskId": task["id"], "contextId": task["contextId"]}
    opening = task | {"status": {"state": "TASK_STATE_WORKING"}, "artifacts": []}
    await response.write(b"data: %b\n\n" % reply(task=opening))
    await response.write(b"data: %b\n\n" % reply(artifactUpdate=ids | {"artifact": task["artifacts"][0]}))
    await pause()
    await response.write(b"data: %b\n\n" % reply(statusUpdate=ids | {"status": DONE}))
    return response


async def events(response):
    async for line in response.content:
        if line.startswith(b"data:"):
            yield json.loads(line.removeprefix(b"data:"))["result"]


async def rest_of(task, stream):
    """The task as the remaining events leave it, or None if they do not end it."""
    async for event in stream:
        if update := event.get("artifactUpdate"):
            task["artifacts"].append(update["artifact"])
        elif update := event.get("statusUpdate"):
            return task | {"status": update["status"], "metadata": update.get("metadata", {})}
