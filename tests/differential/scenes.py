"""What the agent says, in A2A 1.0, and how the other dialects spell it."""

from dataclasses import dataclass

from support.scripted_agent import DIALECTS, KINDS

IDS = {"taskId": "t-1", "contextId": "c-1"}
HELLO = {"messageId": "m-1", "role": "ROLE_USER", "parts": [{"text": "hello"}]}
LARGE = 2**53 + 1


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


def message(text):
    return {"messageId": f"m-{text}", "role": "ROLE_AGENT", "parts": [{"text": text}]}


def status(state, text=None):
    return {"state": f"TASK_STATE_{state}"} | ({"message": message(text)} if text else {})


def artifact(artifact_id, *parts, **labels):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"artifactId": artifact_id, "parts": parts, **labels}


def task(now, *artifacts, **more):
    return {"task": {"id": "t-1", "contextId": "c-1", "status": now, "artifacts": list(artifacts), **more}}


def update(now):
    return {"statusUpdate": {**IDS, "status": now}}


def chunk(piece, **flags):
    return {"artifactUpdate": {**IDS, "artifact": piece, **flags}}


def scenes():
    a, b = artifact("a", "one", "two"), artifact("b", "three", {"data": {"sum": 3}})
    c = artifact("c", "four", {"url": "https://files.example/c", "mediaType": "text/plain"})
    named = artifact("b", "five", {"data": {"account": LARGE}}, name="bill", description="to pay")
    working, done, failed = status("WORKING"), status("COMPLETED", "done"), status("FAILED", "sorry")
    silent, question = status("COMPLETED"), status("INPUT_REQUIRED", "more?")
    opening, history = task(working, history=[HELLO]), [HELLO, message("pay"), message("100")]
    a_in_pieces = [chunk(artifact("a", "one")), chunk(artifact("a", "two"), append=True)]
    words = [update(status("WORKING", text)) for text in ("pay", "100")]
    first_turn = Call("stream", [opening, chunk(a), update(question)])
    rest = [chunk(b), chunk(c), update(done)]
    asks_again = [task(question, a), update(working), chunk(named), update(status("AUTH_REQUIRED", "who?"))]
    plays = {
        "send": [Call("send", [task(done, a, named)])],
        "get": [Call("get", [task(done, b, c, history=history)])],
        "list": [Call("list", [task(done, a, b), task(failed, c, id="t-2")])],
        "stream": [Call("stream", [task(working), *a_in_pieces, chunk(named), update(done)])],
        "later turn": [first_turn, Call("stream", rest, continues=True)],
        "subscribe": [Call("subscribe", [task(working, a), chunk(b), words[0], chunk(c), update(failed)])],
        "only history": [Call("send", [task(silent, history=history)])],
        "only statuses": [Call("stream", [opening, *words, update(silent)])],
        "supplement": [
            Call("stream", [opening, *words, update(silent)]),
            Call("get", [task(silent, history=history[2:])]),
        ],
        "message": [Call("send", [{"message": message("pay")}])],
        "streamed message": [Call("stream", [{"message": message("pay") | {"contextId": "c-1"}}])],
        "pause": [Call("send", [task(question, named, history=history)])],
        "streamed pause": [first_turn],
        "later pause": [first_turn, Call("stream", asks_again, continues=True)],
        "poll": [first_turn, Call("get", [task(status("WORKING", "soon"), a, history=history)])],
        "replaced": [Call("stream", [opening, chunk(artifact("b", "draft")), chunk(a), chunk(named), update(done)])],
        "message within": [Call("stream", [opening, {"message": message("pay") | IDS}, chunk(a), update(done)])],
        "closing task": [Call("stream", [opening, chunk(a), words[0], update(done), task(done, a, history=history)])],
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
                value |= {"kind": "message", "role": value["role"].removeprefix("ROLE_").lower()}
            case {"state": state}:
                value["state"] = state.removeprefix("TASK_STATE_").lower().replace("_", "-")
            case {"url": url, "mediaType": media_type}:
                return {"kind": "file", "file": {"uri": url, "mimeType": media_type}}
            case {"text": _} | {"data": _}:
                value["kind"] = next(iter(value))
    return value
