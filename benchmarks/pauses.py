"""Streams with many pauses, through a proxy on SQLite to our strict client, which checks each pause's receipt."""

import json
import time
import uuid
from statistics import median

import aiohttp
from aiohttp import web

from a2a_receipts import Verifier
from a2a_receipts.adapters.aiohttp import receipts_client_middleware

from ._load import Bench, Server, message
from ._servers import event
from .harness import Row

PAUSED, WORKING = {"state": "TASK_STATE_INPUT_REQUIRED"}, {"state": "TASK_STATE_WORKING"}


def artifact(task_id, number):
    return event(artifactUpdate={"taskId": task_id, "artifact": {"artifactId": str(number), "parts": [{"text": "x"}]}})


def pause(task_id):
    return event(statusUpdate={"taskId": task_id, "status": PAUSED})


def alternating(task_id, count):
    resume = event(statusUpdate={"taskId": task_id, "status": WORKING})
    return [resume + artifact(task_id, number) + pause(task_id) for number in range(count)]


def artifacts_first(task_id, count):
    return [artifact(task_id, number) for number in range(count)] + [pause(task_id)] * count


def whole_tasks(task_id, count):
    artifacts = [{"artifactId": str(number), "parts": [{"text": "x"}]} for number in range(10)]
    return [event(task={"id": task_id, "status": PAUSED, "artifacts": artifacts})] * count


SHAPES = {"an artifact before each": alternating, "all artifacts first": artifacts_first, "whole tasks": whole_tasks}


async def agent(request):
    shape, _, count = (await request.json())["params"]["message"]["parts"][0]["text"].partition(":")
    response, task_id = web.StreamResponse(headers={"Content-Type": "text/event-stream"}), str(uuid.uuid4())
    await response.prepare(request)
    await response.write(event(task={"id": task_id, "status": WORKING}))
    await response.write(b"".join(SHAPES[shape](task_id, int(count))))
    await response.write(event(statusUpdate={"taskId": task_id, "status": {"state": "TASK_STATE_COMPLETED"}}))
    return response


async def cpu_seconds(proxy, verifier, shape, count, streams):
    """The client's and the proxy's, for one stream."""
    verdicts, call = [], json.loads(message(f"{shape}:{count}", "SendStreamingMessage"))
    checking = receipts_client_middleware(
        verifier, issuer="did:web:agent.example", strict=True, on_verdict=verdicts.append
    )
    ours, theirs = time.process_time(), proxy.cpu_seconds()
    async with aiohttp.ClientSession(middlewares=[checking]) as session:
        for _ in range(streams):
            async with session.post(proxy.url + "/rpc", json=call) as reply:
                await reply.read()
    assert len(verdicts) == streams * (count + 1) and all(verdicts)
    return (time.process_time() - ours) / streams, (proxy.cpu_seconds() - theirs) / streams


async def run():
    app = web.Application()
    app.router.add_post("/rpc", agent)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    with Bench() as bench:
        proxy = bench.proxy(Server(f"http://127.0.0.1:{runner.addresses[0][1]}", 0))
        verifier = Verifier(did_documents=bench.identity)
        for shape in SHAPES:
            rounds = [
                (await cpu_seconds(proxy, verifier, shape, 2000, 1), await cpu_seconds(proxy, verifier, shape, 200, 10))
                for _ in range(3)
            ]
            for side, name in enumerate(("client", "proxy")):
                pairs = [(long[side], short[side]) for long, short in rounds]
                figures = " / ".join(f"{median(each):.2f}" for each in zip(*pairs, strict=True)) + " s"
                ratio = median(long / short for long, short in pairs)
                yield Row(f"{name}, 2,000 / 200 pauses, {shape}", ratio, figures, at_most=13)
    await runner.cleanup()
