"""One A2A agent that does what a test tells it, in four dialects and on any server. It shares no code with ours."""

import asyncio
import copy
import gzip
import json
import re
import uuid
from dataclasses import dataclass, field

SLOT = "signed-receipts/v1"
DIALECTS = ("1.0-jsonrpc", "1.0-rest", "0.3-jsonrpc", "0.3-rest")
OPERATIONS = ("send", "stream", "get", "cancel", "subscribe", "list")
METHODS = {
    "1.0-jsonrpc": ("SendMessage", "SendStreamingMessage", "GetTask", "CancelTask", "SubscribeToTask", "ListTasks"),
    "0.3-jsonrpc": ("message/send", "message/stream", "tasks/get", "tasks/cancel", "tasks/resubscribe", None),
}
KINDS = {"task": "task", "message": "message", "statusUpdate": "status-update", "artifactUpdate": "artifact-update"}
CARD = {"name": "Scripted", "description": "d", "version": "1", "capabilities": {"streaming": True}, "skills": []}
REST = re.compile(r"(?:/(?!v1/)[^/]+)??(/v1)?/(?:message:(send|stream)|tasks(?:/([^/:]+)(?::(cancel|subscribe))?)?)")


@dataclass
class Answer:
    body: object  # bytes, or an async iterator of them
    content_type: str = "application/json"
    status: int = 200
    headers: dict = field(default_factory=dict)


def respell(value, dialect):
    """From 1.0 into another dialect, for text parts."""
    if isinstance(value, list):
        return [respell(each, dialect) for each in value]
    if not isinstance(value, dict) or dialect.startswith("1.0"):
        return value
    value = {name: each if name == "metadata" else respell(each, dialect) for name, each in value.items()}
    if dialect == "0.3-rest":
        if "messageId" in value and "parts" in value:
            value["content"] = value.pop("parts")
        return value | ({"state": "TASK_STATE_CANCELLED"} if value.get("state") == "TASK_STATE_CANCELED" else {})
    if "state" in value:
        value["state"] = value["state"].removeprefix("TASK_STATE_").lower().replace("_", "-")
    return value | ({"kind": "text"} if "text" in value else {})


def encode(name, body, dialect, *, bare=False):
    body = respell(body, dialect)
    wrapped = body if bare else {name: body}
    payload = body | {"kind": KINDS[name]} if dialect == "0.3-jsonrpc" else wrapped
    return json.dumps({"jsonrpc": "2.0", "id": 1, "result": payload} if "rpc" in dialect else payload).encode()


class Turn:
    """A script's hold on its task."""

    def __init__(self, task, watchers):
        self.task, self._watchers = task, watchers

    def chunk(self, text, artifact_id="a1", append=False):
        artifact = {"artifactId": artifact_id, "parts": [{"text": text}]}
        if append:
            next(a for a in self.task["artifacts"] if a["artifactId"] == artifact_id)["parts"].append({"text": text})
        else:
            self.task["artifacts"].append(copy.deepcopy(artifact))
        self._tell("artifactUpdate", {"artifact": artifact, "append": append})

    def status(self, state, **more):
        self.task.update(status={"state": f"TASK_STATE_{state}"}, **more)
        self._tell("statusUpdate", {"status": self.task["status"], **more})
        if state != "WORKING":
            self.raw(None)

    def raw(self, item):
        """Bytes for every open stream, an exception to kill it, or None to end it."""
        for queue in self._watchers:
            queue.put_nowait(item)

    def _tell(self, name, body):
        self.raw((name, {"taskId": self.task["id"], "contextId": self.task["contextId"], **body}))


async def hello(turn):
    name = f"a{len(turn.task['artifacts'])}"
    turn.chunk("hel", name)
    turn.chunk("lo", name, append=True)
    turn.status("COMPLETED")


class ScriptedAgent:
    def __init__(self):
        self.script = hello
        self.opens_with_task = True
        self.keeps_history = True
        self.override = None  # an async function from the body to an Answer, or to None for the usual one
        self.token = None
        self.tasks = {}
        self.seen = []  # the method, path, headers and body of each request that reached the agent
        self._watchers = {}
        self._running = []

    def turn(self, task_id):
        return Turn(self.tasks[task_id], self._watchers.setdefault(task_id, []))

    async def answer(self, method, path, query, headers, body):
        self.seen.append((method, path, headers, body))
        if self.override and (answer := await self.override(body)):
            return answer
        if path == "/.well-known/agent-card.json":
            return Answer(json.dumps(CARD).encode(), headers={"ETag": '"agent"'})
        if self.token and headers.get("authorization") != self.token:
            return Answer(b'{"error": {"code": 401}}', status=401)
        try:
            body = gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body
            return await self._serve(*_read_call(path, query, json.loads(body or "{}")))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return Answer(b'{"error": {"code": 400, "message": "the agent refuses"}}', status=400)

    async def _serve(self, dialect, operation, params):
        if operation == "list":
            hidden = () if params.get("includeArtifacts") else ("artifacts",)
            tasks = [{k: v for k, v in task.items() if k not in hidden} for task in self.tasks.values()]
            return Answer(encode("", {"tasks": tasks}, dialect, bare=True))
        sends = operation in ("send", "stream")
        turn = self.turn(self._take(params["message"]) if sends else params["id"])
        if operation == "cancel":
            turn.status("CANCELED")
        if operation in ("get", "cancel"):
            return Answer(encode("task", turn.task, dialect, bare=True))
        queue = asyncio.Queue()
        self._watchers[turn.task["id"]].append(queue)
        if self.opens_with_task:
            queue.put_nowait(("task", copy.deepcopy(turn.task)))
        if sends:
            self._running.append(asyncio.create_task(self.script(turn)))
        if operation != "send":
            return Answer(_events(queue, dialect), "text/event-stream")
        while not params.get("configuration", {}).get("returnImmediately") and await queue.get() is not None:
            pass
        return Answer(encode("task", turn.task, dialect))

    def _take(self, message):
        parts = [{"text": part["text"]} for part in message.get("parts") or message["content"]]
        if not (task_id := message.get("taskId")):
            task_id = str(uuid.uuid4())
            self.tasks[task_id] = {"id": task_id, "contextId": str(uuid.uuid4()), "artifacts": [], "history": []}
        self.tasks[task_id]["status"] = {"state": "TASK_STATE_WORKING"}
        if self.keeps_history:
            self.tasks[task_id]["history"].append({"messageId": message["messageId"], "parts": parts})
        return task_id


def _read_call(path, query, body):
    if path == "/rpc":
        dialect = "0.3-jsonrpc" if "/" in body["method"] else "1.0-jsonrpc"
        return dialect, OPERATIONS[METHODS[dialect].index(body["method"])], body["params"]
    legacy, sends, task_id, verb = REST.fullmatch(path).groups()
    params = body | {"id": task_id, "includeArtifacts": "includeArtifacts=true" in query}
    return "0.3-rest" if legacy else "1.0-rest", sends or verb or ("get" if task_id else "list"), params


async def _events(queue, dialect):
    while (item := await queue.get()) is not None:
        if isinstance(item, Exception):
            raise item
        yield item if isinstance(item, bytes) else b"data: " + encode(*item, dialect) + b"\r\n\r\n"
