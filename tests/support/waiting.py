"""A caller who waits for approval as a task, at a gate with a real desk."""

import asyncio
import json
from contextlib import AsyncExitStack

from a2a_receipts.seal.gate.requests import WAIT_SLOT

from .callers import OPERATIONS
from .sealing import REFUND, gated_call

OPEN = ("TASK_STATE_AUTH_REQUIRED", "TASK_STATE_WORKING")


def waiting_call(action=REFUND, dialect="1.0-jsonrpc", operation="send", wait=True):
    path, body = gated_call(action, [], dialect, operation)
    body.get("params", body)["message"]["metadata"] = {WAIT_SLOT: wait}
    return path, body


def parked_at(link):
    """What `Person.decide` takes."""
    return {"id": link.rpartition("/")[2]}


def words_of(task):
    message = task["status"]["message"]
    return (message.get("parts") or message["content"])[0]["text"]


def claimed(task, kind):
    return [each["detail"] for each in task["metadata"]["signed-receipts/v1"]["claims"] if each["type"] == kind]


class Waiter:
    def __init__(self, office, person):
        self.office, self.person, self.scene, self.agent = office, person, office.scene, office.scene.agent
        self.headers = {"Authorization": "Bearer first-secret"}

    async def another_gate(self, desk="", **options):
        """On the same ledger. Gives its URL, and what stops it."""
        scene, link = self.scene, f'[desk]\nurl = "{self.office.url}"\ntoken_env = "DESK_TOKEN"\n{desk}'
        outer, scene.stack = scene.stack, await scene.stack.enter_async_context(AsyncExitStack())
        await scene.start(**{"feed": f"{self.office.url}/revocations.json", "more": link} | options)
        own, scene.stack = scene.stack, outer
        return scene.url, own.aclose

    async def post(self, path, body, url=None, headers=None):
        """The task, or the error."""
        headers = self.headers if headers is None else headers
        async with self.scene.http.post((url or self.scene.url) + path, json=body, headers=headers) as response:
            reply = json.loads(await response.text())
        return reply.get("error") or reply["result"].get("task", reply["result"])

    async def begin(self, action=REFUND, **options):
        return await self.post(*waiting_call(action), **options)

    async def call(self, operation, task, legacy=False, **options):
        body = {"jsonrpc": "2.0", "id": 1, "method": OPERATIONS[operation][legacy], "params": {"id": task["id"]}}
        return await self.post("/rpc", body, **options)

    async def decide(self, task, decision="approved", **more):
        parked = parked_at(words_of(task))
        await self.person.call("show", action=parked["id"])
        reply = await self.person.with_passkey("decide", action=parked["id"], decision=decision, **more)
        assert isinstance(reply, dict), reply

    async def end_of(self, task, **options):
        async with asyncio.timeout(20):
            while (task := await self.call("get", task, **options))["status"]["state"] in OPEN:
                await asyncio.sleep(0.01)
        return task
