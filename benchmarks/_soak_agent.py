"""The soak's agent. Its tasks go on without their callers, and outlive its own outages."""

import asyncio
import json
import time

from aiohttp import web

from . import _stress as stress

WORKING = {"status": {"state": "TASK_STATE_WORKING"}, "artifacts": []}
CREDENTIALS = CALLER, OPERATOR = "Bearer caller", "Bearer operator"
_PAGE = 20


class Agent:
    def __init__(self, chance):
        self.chance = chance
        self.tasks, self.ends_at, self.order = {}, {}, []
        self.named_at = {}  # when a reply with the task's id went out to the proxy
        self.uploads = set()

    def shown(self, task_id):
        return self.tasks[task_id] | (WORKING if time.monotonic() < self.ends_at[task_id] else {})

    async def serve(self, request):
        body = await request.content.read()
        if request.path == "/upload":
            self.uploads.add(body)
            return web.Response()
        if request.path == "/endless":
            return await _endless(request)
        if request.headers.get("Authorization") not in CREDENTIALS:
            return web.Response(status=401)
        call = json.loads(body)
        if call["method"] == "GetTask":
            return _whole(**self.shown(call["params"]["id"]))
        if call["method"] == "ListTasks":
            return _whole(tasks=list(map(self.shown, self.order[-_PAGE:])))
        return await self._work(request, call)

    async def _work(self, request, call):
        task, waits = stress.task_for(call), "configuration" not in call["params"]
        seconds = self.chance.uniform(0, 0.1 if waits else 1.5)
        self.tasks[task["id"]], self.ends_at[task["id"]] = task, time.monotonic() + seconds
        self.order.append(task["id"])

        async def work():
            self.named_at[task["id"]] = time.monotonic()
            await asyncio.sleep(seconds)

        if call["method"] == "SendStreamingMessage":
            return await stress.stream_task(request, task, work)
        await asyncio.sleep(seconds if waits else 0)
        response = _whole(task=task if waits else self.shown(task["id"]))
        await response.prepare(request)
        await response.write_eof()
        self.named_at[task["id"]] = time.monotonic()
        return response


def _whole(**result):
    return web.Response(body=stress.reply(**result), content_type="application/json")


async def _endless(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b"x" * 65536)
