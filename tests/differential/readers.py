"""The official SDKs' client transports. Each tells what it gave the application, as events in A2A 1.0."""

import base64
import json
import subprocess
from dataclasses import dataclass

import httpx
from a2a import types as t
from a2a.client.transports.jsonrpc import JsonRpcTransport
from a2a.client.transports.rest import RestTransport
from a2a.compat.v0_3.jsonrpc_transport import CompatJsonRpcTransport
from a2a.compat.v0_3.rest_transport import CompatRestTransport
from google.protobuf.json_format import MessageToDict
from support.processes import node

from .wire import Reply

ORIGIN = "https://agent.example"
TRANSPORTS = {
    "1.0-jsonrpc": JsonRpcTransport,
    "1.0-rest": RestTransport,
    "0.3-jsonrpc": CompatJsonRpcTransport,
    "0.3-rest": CompatRestTransport,
}


@dataclass
class Reading:
    events: list
    raised: str | None


def is_get(path, body):
    return path.endswith(("/tasks/t-1", "/tasks/t-2")) or b'"GetTask"' in body or b'"tasks/get"' in body


class Tap(httpx.AsyncBaseTransport):
    """Keeps all that a transport lets through, however soon the SDK gives up, so that the other SDK can have it too."""

    def __init__(self, transport):
        self.transport, self.passed = transport, Reply(200, "", [])

    async def handle_async_request(self, request):
        if request.url.path == "/rpc":  # Python's ids are random; JavaScript's first is 1, and must come back
            del request.headers["Content-Length"]
            body = json.loads(request.content) | {"id": 1}
            request = httpx.Request("POST", request.url, headers=request.headers, json=body)
        try:
            response = await self.transport.handle_async_request(request)
            self.passed = Reply(response.status_code, response.headers.get("Content-Type", ""), [])
            async for chunk in response.aiter_bytes():
                self.passed.chunks.append(chunk)
        except Exception as error:
            self.passed.error = error
        return self.passed.response()


async def by_python(transport, dialect, call, headers=None):
    """The reply that came through the transport, and the reading of it."""
    tap, reading = Tap(transport), Reading([], None)
    http = httpx.AsyncClient(transport=tap, headers={"A2A-Version": dialect[:3], **(headers or {})})
    sdk = TRANSPORTS[dialect](http, t.AgentCard(), ORIGIN + "/rpc" * dialect.endswith("rpc"))
    shown = []
    try:
        async for event in _events(sdk, call):
            shown.append(event)
    except Exception as error:
        reading.raised = repr(error)
    if tap.passed.error:  # or each trial would keep its frames alive
        tap.passed.error.__traceback__ = tap.passed.error.__context__ = None
    reading.events = [MessageToDict(event) for event in shown]
    return tap.passed, reading


async def _events(sdk, call):
    names = {"message_id": "m-2", "task_id": "t-1", "context_id": "c-1"} if call.continues else {"message_id": "m-1"}
    message = t.Message(role=t.Role.ROLE_USER, parts=[t.Part(text="hello")], **names)
    request = t.SendMessageRequest(message=message, configuration=t.SendMessageConfiguration())
    match call.operation:
        case "send":
            yield await sdk.send_message(request)
        case "get":
            yield t.StreamResponse(task=await sdk.get_task(t.GetTaskRequest(id="t-1")))
        case "list":
            for task in (await sdk.list_tasks(t.ListTasksRequest(include_artifacts=True))).tasks:
                yield t.StreamResponse(task=task)
        case "stream":
            async for event in sdk.send_message_streaming(request):
                yield event
        case "subscribe":
            async for event in sdk.subscribe(t.SubscribeToTaskRequest(id="t-1")):
                yield event


def by_javascript(trials):
    """The reading of each reply that came through our client, from one node process."""
    jobs = [
        {
            "dialect": trial.scene.dialect,
            "operation": trial.scene.calls[-1].operation,
            "status": trial.passed.status,
            "contentType": trial.passed.content_type,
            "chunks": [base64.b64encode(chunk).decode() for chunk in trial.passed.chunks],
            "breaks": trial.passed.error is not None,
        }
        for trial in trials
    ]
    done = subprocess.run(node("read_replies.mjs"), input=json.dumps(jobs).encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-2000:]
    return [Reading(**each) for each in json.loads(done.stdout)]
