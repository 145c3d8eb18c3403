"""What an agent sends: a task, a message, an update or an error, found in a reply or a stream event.

A JSON-RPC reply holds its payload in `result`. In 0.3 JSON-RPC the payload's `kind` is `task`, `message`,
`status-update` or `artifact-update`. Elsewhere the payload wraps exactly one of `task`, `message` (or `msg`),
`statusUpdate` and `artifactUpdate`, except that getting or cancelling a task gives it bare.

These are ambiguous: a reply with both a result and an error; an unknown event or state; a missing or second task
id; a second context id; two artifacts with one id; any other event after the last; a wrapper with `status`, `artifacts`
or `kind` beside it; and an event with another `kind`, or with a wrapper's name or one of these members, even as null:

- Task: `artifact`, `parts`, `messageId`.
- Message: `artifact`, `artifacts`, `status`.
- Status update: `artifact`, `artifacts`, `parts`, `messageId`.
- Artifact update: `artifacts`, `parts`, `status`, `messageId`.

Honest agents send the following unusual forms, but some readers drop them. So each adds an item to `said`, which
said.py describes, and nobody else can put one into a reply. Under a receipt without `a2a.rules` they are refused as
AMBIGUOUS_TASK.

- A wrapper alone in 0.3 JSON-RPC, or `{"task": …}` alone where a bare task is due. It is read as the wrapped event, and
  its item is `{"form": "wrapped"}`.
- No wrapper where one is due, but a known `kind`; or no `kind` where one or a wrapper is due, but an `id` and a
  `status` object. It is read as that kind of event, or a task, and its item is `{"form": "bare"}`.
- A state that is not its dialect's, but is a state's name or `cancelled` once it is in lower case, without `-` and `_`,
  and without a leading `taskstate`. It is read as that state, and its item is `{"state": the spelling}`.
- An append to an unknown artifact, in a view that is whole or whose own message began the task. It is read as a new
  artifact, and its item is `{"appended": artifactId}`.
- A message among a task's events. It is read as no change to the task, and its item is `{contextId, taskId, "message":
  item}`.

In an event of the first two forms, a list of parts that is ambiguous in its dialect is read as 1.0 if that dialect is
0.3 JSON-RPC, and otherwise as 0.3 JSON-RPC.

In live traffic, a member that is repeated with the same value and number spellings counts once, and a reply that gains
a receipt loses the repeats. A stream labelled as NDJSON or JSON Lines has one event a line.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ..base.errors import Malformed
from ..base.limits import Limits
from ..format.receipt import REPLY_SLOT, SLOT
from .dialects import (
    REST_03,
    RPC_03,
    RPC_1,
    Dialect,
    camel_case_in_rpc_03,
    exact_case,
    member,
    objects,
    state_in_any_spelling,
)
from .parts import Part, artifact_parts, message_parts

Path = tuple[str | int, ...]

TASK, MESSAGE, STATUS, ARTIFACT, ERROR = "task", "message", "status-update", "artifact-update", "error"

WRAPPERS = {
    "task": TASK,
    "message": MESSAGE,
    "msg": MESSAGE,
    "statusUpdate": STATUS,
    "status_update": STATUS,
    "artifactUpdate": ARTIFACT,
    "artifact_update": ARTIFACT,
}
_PAYLOAD_NAMES = frozenset(name.casefold() for name in ("result", "tasks", "status", "artifacts", "history", *WRAPPERS))
# Members that would let a reader who goes by shape take an object for another kind of event.
_FOREIGN_MEMBERS = {
    TASK: ("artifact", "parts", "messageId", "message_id", *WRAPPERS),
    MESSAGE: ("artifact", "artifacts", "status", *WRAPPERS),
    STATUS: ("artifact", "artifacts", "parts", "messageId", "message_id", *WRAPPERS),
    ARTIFACT: ("artifacts", "parts", "status", "messageId", "message_id", *WRAPPERS),
}


@dataclass(slots=True)
class Event:
    kind: str
    body: dict[str, Any]
    path: Path  # where the body stands in the JSON text
    dialect: Dialect
    form: str = ""  # "wrapped" or "bare", if that is not how its dialect gives it

    @property
    def task_id(self) -> str:
        return bounded_id(member(self.body, "id" if self.kind == TASK else "taskId", str))

    @property
    def state(self) -> str:
        return self.state_and_spelling[0]

    @property
    def state_and_spelling(self) -> tuple[str, str]:
        """The spelling is empty if it is the dialect's own."""
        state = exact_case(member(self.body, "status", dict)).get("state") if self.kind in (TASK, STATUS) else None
        if state is None:
            return "unknown", ""
        if type(state) in (str, int, float) and state in self.dialect.states:
            return self.dialect.states[state], ""
        if meant := state_in_any_spelling(state):
            return meant, state
        raise Malformed(f"the task's state is not one of {self.dialect.name}")

    @property
    def status_message(self) -> dict[str, Any]:
        status = member(self.body, "status", dict)
        if "message" not in status and "update" not in status:
            return {}
        if self.dialect is not REST_03 and status.get("update") is not None:
            raise Malformed(f"the status has update, which belongs to another dialect than {self.dialect.name}")
        return member(status, "message", dict, "update" if self.dialect is REST_03 else None)

    @property
    def has_content(self) -> bool:
        """Whether a reader could take anything in it for the agent's word."""
        if self.kind not in (TASK, STATUS):
            return self.kind != ERROR
        status, history = member(self.body, "status", dict), self.body.get("history") or []
        user = self.dialect.user_role
        spoke = type(history) is not list or any(type(each) is not dict or each.get("role") != user for each in history)
        return bool(spoke or self.body.get("artifacts") or status.get("message") or status.get("update"))

    @property
    def has_text(self) -> bool:
        """Also counts what is shown as the caller's own, which some readers take for the answer too."""
        return self.has_content or bool(self.body.get("history"))

    @property
    def receipt(self) -> Any:
        return member(self.body, "metadata", dict).get(SLOT) if "metadata" in self.body else None

    @property
    def reply_receipt(self) -> Any:
        return member(self.body, "metadata", dict).get(REPLY_SLOT)

    @property
    def is_occupied(self) -> bool:
        """Whether something stands where our receipts go."""
        if type(self.body.get("metadata")) is not dict:
            return False
        return self.reply_receipt is not None or (self.kind in (TASK, STATUS) and self.receipt is not None)

    def artifact_parts(self, artifact: dict[str, Any]) -> list[Part]:
        return (
            self._in_either_version(artifact_parts, artifact) if self.form else artifact_parts(artifact, self.dialect)
        )

    def message_parts(self, message: dict[str, Any]) -> list[Part]:
        return self._in_either_version(message_parts, message) if self.form else message_parts(message, self.dialect)

    def _in_either_version(
        self, read: Callable[[dict[str, Any], Dialect], list[Part]], holder: dict[str, Any]
    ) -> list[Part]:
        try:
            return read(holder, self.dialect)
        except Malformed:
            return read(holder, RPC_1 if self.dialect is RPC_03 else RPC_03)


def bounded_id(text: str) -> str:
    if len(text) > Limits.id_chars:
        raise Malformed(f"an id is longer than {Limits.id_chars} characters")
    return text


def read_event(value: Any, dialect: Dialect, *, bare_task: bool = False) -> Event:
    """One reply or stream event. `bare_task` is for the calls whose answer is the task itself."""
    result, path = _result(value, dialect)
    if result is None:
        return Event(ERROR, {}, (), dialect)
    return read_payload(result, path, dialect, bare_task=bare_task)


def read_task_list(value: Any, dialect: Dialect) -> list[Event]:
    result, path = _result(value, dialect)
    tasks = objects(exact_case(result), "tasks") if result else []
    return [_checked(TASK, task, (*path, "tasks", index), dialect) for index, task in enumerate(tasks)]


def read_payload(payload: dict[str, Any], path: Path, dialect: Dialect, *, bare_task: bool = False) -> Event:
    """Some agents answer in another version's form than they were asked in."""
    is_wrapped = not WRAPPERS.keys().isdisjoint(payload)
    if is_wrapped and (bare_task or dialect is RPC_03):
        # A reader who does not expect the wrapper would go by whatever stands beside it.
        if len(payload) != 1 or (bare_task and "task" not in payload):
            raise Malformed("a task has members of another kind of event")
        return replace(_unwrap(payload, path, dialect), form="wrapped")
    if bare_task:
        return _checked(TASK, payload, path, dialect)
    if is_wrapped:
        return _unwrap(payload, path, dialect)
    kind = member(payload, "kind", str)
    if kind in _FOREIGN_MEMBERS and dialect is RPC_03:
        return _checked(kind, payload, path, dialect)
    if kind in _FOREIGN_MEMBERS or (not kind and "id" in payload and type(payload.get("status")) is dict):
        return replace(_checked(kind or TASK, payload, path, dialect), form="bare")
    raise Malformed("an event is of no known kind")


def _unwrap(payload: dict[str, Any], path: Path, dialect: Dialect) -> Event:
    if len(payload) == 1:
        ((name, body),) = payload.items()
        if name in WRAPPERS and type(body) is dict:
            return _checked(WRAPPERS[name], body, (*path, name), dialect)
    names = [name for name, body in exact_case(payload).items() if name in WRAPPERS and body is not None]
    if len(names) != 1 or "status" in payload or "artifacts" in payload or "kind" in payload:
        raise Malformed("an event is not exactly one of task, message, statusUpdate and artifactUpdate")
    name = names[0]
    if type(payload[name]) is not dict or sum(WRAPPERS.get(other) == WRAPPERS[name] for other in payload) > 1:
        raise Malformed(f"{name} is not an object, or is given in two spellings")
    return _checked(WRAPPERS[name], payload[name], (*path, name), dialect)


def holds_payload(reply: dict[str, Any]) -> bool:
    """Whether a saved object is a task or holds one."""
    return any(
        isinstance(reply.get(name), dict | list) for name in ("result", "tasks", "status", "artifacts", *WRAPPERS)
    )


def is_error(value: Any) -> bool:
    """Whether every reader of a successful reply takes this for an error, and none finds a result beside it."""
    if not (type(value) is dict and type(value.get("error")) in (dict, str) and value["error"]):
        return False
    return all(each is None for each in _payload_members(value))


def may_show_payload(value: Any) -> bool:
    """Whether a reader could find a result in what an HTTP status or an event's name calls an error."""
    if type(value) is list:
        return any(map(may_show_payload, value))
    found = _payload_members(value) if type(value) is dict else [value]
    # The official SDK parses a string once more.
    return any(type(each) in (dict, list) or (type(each) is str and "{" in each) for each in found)


def _payload_members(reply: dict[str, Any]) -> list[Any]:
    """Errors have a status and a message too, but as plain values."""
    folded = ((name.casefold(), value) for name, value in reply.items())
    return [
        value
        for name, value in folded
        if name in _PAYLOAD_NAMES and (type(value) in (dict, list) or name not in ("status", "message", "msg"))
    ]


def _checked(kind: str, body: dict[str, Any], path: Path, dialect: Dialect) -> Event:
    if exact_case(body).get("kind") not in (None, kind) or not body.keys().isdisjoint(_FOREIGN_MEMBERS[kind]):
        raise Malformed(f"a {kind} has members of another kind of event")
    return Event(kind, camel_case_in_rpc_03(body, dialect) if kind != MESSAGE else body, path, dialect)


def _result(value: Any, dialect: Dialect) -> tuple[dict[str, Any] | None, Path]:
    """The payload and its path, or None for an error."""
    if type(value) is not dict:
        raise Malformed("a reply is not a JSON object")
    if exact_case(value).get("error") is not None:
        if not is_error(value):
            raise Malformed("a reply's error is empty, or has a result beside it")
        return None, ()
    if not dialect.rpc:
        return value, ()
    if type(value.get("result")) is not dict:
        raise Malformed("a reply holds neither a result nor an error")
    return value["result"], ("result",)
