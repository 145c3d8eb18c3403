"""What the agent says, in A2A 1.0, and how the other dialects spell it."""

from dataclasses import dataclass

from support.scripted_agent import DIALECTS, KINDS

IDS = {"taskId": "t-1", "contextId": "c-1"}


@dataclass
class Call:
    operation: str
    events: list
    continues: bool = False  # its message names the task

    @property
    def streams(self):
        return self.operation in ("stream", "subscribe")


@dataclass
class Scene:
    """Calls by one client. Only the reply to the last one is mutated."""

    name: str
    dialect: str
    calls: list


def status(state, text=None):
    message = {"messageId": "m-agent", "role": "ROLE_AGENT", "parts": [{"text": text}]}
    return {"state": f"TASK_STATE_{state}"} | ({"message": message} if text else {})


def artifact(name, *parts):
    return {"artifactId": name, "parts": [{"text": part} if isinstance(part, str) else part for part in parts]}


def task(now, *artifacts, task_id="t-1"):
    return {"task": {"id": task_id, "contextId": "c-1", "status": now, "artifacts": list(artifacts)}}


def update(now):
    return {"statusUpdate": {**IDS, "status": now}}


def chunk(piece, **flags):
    return {"artifactUpdate": {**IDS, "artifact": piece, **flags}}


def scenes():
    a, b = artifact("a", "one", "two"), artifact("b", "three", {"data": {"sum": 3}})
    c = artifact("c", "four", {"url": "https://files.example/c", "mediaType": "text/plain"})
    working, done, failed = status("WORKING"), status("COMPLETED", "done"), status("FAILED", "sorry")
    a_in_pieces = [chunk(artifact("a", "one")), chunk(artifact("a", "two"), append=True)]
    first_turn = Call("stream", [task(working), chunk(a), update(status("INPUT_REQUIRED", "more?"))])
    rest = [chunk(b), chunk(c), update(done)]
    plays = {
        "send": [Call("send", [task(done, a, b)])],
        "get": [Call("get", [task(done, a, c)])],
        "list": [Call("list", [task(done, a, b), task(failed, c, task_id="t-2")])],
        "stream": [Call("stream", [task(working), *a_in_pieces, chunk(b), update(done)])],
        "later turn": [first_turn, Call("stream", rest, continues=True)],
        "subscribe": [Call("subscribe", [task(working, a), chunk(b), chunk(c), update(failed)])],
    }
    return [
        Scene(name, dialect, calls)
        for name, calls in plays.items()
        for dialect in DIALECTS
        if name != "list" or dialect.startswith("1.0")
    ]


def spell(event, dialect, *, bare=False):
    """An event or a reply as it travels. `bare` leaves out the wrapper that names its kind."""
    ((name, body),) = event.items()
    body = _respell(body, dialect)
    if dialect.startswith("0.3") and name == "statusUpdate":
        body["final"] = "working" not in body["status"]["state"].lower()
    payload = body | {"kind": KINDS[name]} if dialect == "0.3-jsonrpc" else body if bare else {name: body}
    return {"jsonrpc": "2.0", "id": 1, "result": payload} if dialect.endswith("rpc") else payload


def _respell(value, dialect):
    if isinstance(value, list):
        return [_respell(each, dialect) for each in value]
    if not isinstance(value, dict):
        return value
    value = {name: _respell(each, dialect) for name, each in value.items()}
    if dialect == "0.3-rest":
        match value:
            case {"messageId": _}:
                value["content"] = value.pop("parts")
            case {"url": url, "mediaType": media_type}:
                return {"file": {"fileWithUri": url, "mimeType": media_type}}
            case {"data": _}:
                return {"data": value}
    elif dialect == "0.3-jsonrpc":
        match value:
            case {"messageId": _}:
                value |= {"kind": "message", "role": "agent"}
            case {"state": state}:
                value["state"] = state.removeprefix("TASK_STATE_").lower().replace("_", "-")
            case {"url": url, "mediaType": media_type}:
                return {"kind": "file", "file": {"uri": url, "mimeType": media_type}}
            case {"text": _} | {"data": _}:
                value["kind"] = next(iter(value))
    return value
