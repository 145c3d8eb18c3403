"""Plays a scene's agent behind our middleware, in memory, and keeps the signed replies."""

import json
from dataclasses import dataclass

import httpx
from support.scripted_agent import Answer
from support.shells import asgi_app

from a2a_receipts import Interceptor
from a2a_receipts.adapters.asgi import ReceiptsMiddleware
from a2a_receipts.format.receipt import EXT_URI, PROGRESS_URI

from .oracle import fold
from .readers import by_python, is_get
from .scenes import Call, spell
from .wire import Draft, Frame, Reply


@dataclass
class Recorded:
    reply: Reply
    task: Reply  # for a client that fetches the task during this call


class Agent:
    def __init__(self, dialect):
        self.dialect, self.call, self.task = dialect, None, {}

    async def answer(self, method, path, query, headers, body):
        call, dialect = self.call, self.dialect
        streams = call.streams and not is_get(path, body)
        if is_get(path, body):
            values = [spell({"task": self.task}, dialect, bare=True)]
        elif call.operation == "list":
            values = [spell({"": {"tasks": [event["task"] for event in call.events]}}, dialect, bare=True)]
        else:
            values = [spell(event, dialect) for event in call.events]
        if dialect.endswith("rpc"):
            values = [value | {"id": json.loads(body)["id"]} for value in values]
        content_type = "text/event-stream" if streams else "application/json"
        return Answer(bytes(Draft(dialect, list(map(Frame, values)), streams, content_type).reply()), content_type)


async def record(scene, identity, *, strict):
    """A strict client asks for more receipts."""
    agent, interceptor, recording = Agent(scene.dialect), Interceptor(identity), []
    signer = httpx.ASGITransport(ReceiptsMiddleware(asgi_app(agent), interceptor))
    headers = {"A2A-Extensions": f"{EXT_URI}, {PROGRESS_URI}"} if strict else {}
    for call in scene.calls:
        agent.call, agent.task = call, fold(call.events[:1] if call.operation == "list" else call.events, agent.task)
        replies = [(await by_python(signer, scene.dialect, each, headers))[0] for each in (call, Call("get", []))]
        recording.append(Recorded(*replies))
    interceptor.close()
    return recording
