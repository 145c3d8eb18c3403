"""One scene, replayed to the Python SDK through our enforcing transport."""

import json
from dataclasses import dataclass, replace

import httpx

from a2a_receipts.adapters.httpx import ReceiptsTransport

from .readers import Reading, by_python, is_get
from .scenes import Scene
from .wire import Reply

CLIENTS = {"default": {}, "strict": {"strict": True}, "holding": {"hold_stream": True}}


@dataclass
class Trial:
    scene: Scene
    client: str
    name: str
    mutations: list
    sent: Reply
    passed: Reply  # what our client let through
    accepted: list  # task ids, and None for a message
    python: Reading


async def run(scene, client, recording, verifier, name="control", sent=None, mutations=()):
    """`sent` takes the place of the last reply."""
    verdicts, steps = [], [*recording[:-1], replace(recording[-1], reply=sent or recording[-1].reply)]

    def answer(request):
        if call.operation == "get" or not is_get(request.url.path, request.content):
            return step.reply.response()
        echo = {"id": json.loads(request.content)["id"]} if request.content else {}
        return httpx.Response(200, json=json.loads(bytes(step.task)) | echo)

    ours = ReceiptsTransport(
        verifier, on_verdict=verdicts.append, transport=httpx.MockTransport(answer), **CLIENTS[client]
    )
    for call, step in zip(scene.calls, steps, strict=True):  # noqa: B007 - answer() reads both
        verdicts.clear()
        passed, reading = await by_python(ours, scene.dialect, call)
    accepted = [None if each.kind == "message" else each.receipt["task_id"] for each in verdicts if each.accepted]
    return Trial(scene, client, name, list(mutations), step.reply, passed, accepted, reading)
