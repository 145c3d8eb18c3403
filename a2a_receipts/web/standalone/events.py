"""What an agent sends: a task, a message, an update or an error."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .basics import MAX_ID, Object, Stop, need
from .jsontext import Number
from .parts import REST_03, RPC_03, RPC_1, camel_case, exact_case, member

SLOT, REPLY_SLOT = "signed-receipts/v1", "signed-receipts/v1/reply"
TERMINAL, PAUSED = ("completed", "failed", "canceled", "rejected"), ("input-required", "auth-required")
STATES = ("unknown", "submitted", "working", *TERMINAL[:3], "input-required", "rejected", "auth-required")  # by number
WRAPPERS = {"task": "task", "message": "message", "msg": "message"}
WRAPPERS |= dict.fromkeys(("statusUpdate", "status_update"), "status-update")
WRAPPERS |= dict.fromkeys(("artifactUpdate", "artifact_update"), "artifact-update")
FOREIGN_MEMBERS = {
    "task": ("artifact", "parts", "messageId", "message_id"),
    "message": ("artifact", "artifacts", "status"),
    "status-update": ("artifact", "artifacts", "parts", "messageId", "message_id"),
    "artifact-update": ("artifacts", "parts", "status", "messageId", "message_id"),
}
EVENTS = tuple(FOREIGN_MEMBERS)
PAYLOADS = ("result", "tasks", "status", "artifacts", *WRAPPERS)
FOLDED_PAYLOADS = {name.casefold() for name in (*PAYLOADS, "history")}


class Event(NamedTuple):
    kind: str
    body: Object
    dialect: str
    form: str  # "wrapped" or "bare", if that is not how the dialect gives it

    def parts(self, read: Callable[[Object, str], list[Object]], holder: Object) -> list[Object]:
        """In an unusual form, they may be another version's."""
        try:
            return read(holder, self.dialect)
        except Stop:
            if not self.form:
                raise
            return read(holder, RPC_1 if self.dialect == RPC_03 else RPC_03)

    @property
    def user_role(self) -> str:
        return "user" if self.dialect == RPC_03 else "ROLE_USER"

    @property
    def task_id(self) -> str:
        return id_in(self.body, "id" if self.kind == "task" else "taskId")

    def receipt_in(self, slot: str) -> Any:
        return member(self.body, "metadata", dict).get(slot)

    def status_message(self) -> Any:
        status = member(self.body, "status", dict)
        need(self.dialect == REST_03 or status.get("update") is None, "the status has another dialect's member")
        return member(status, "message", dict, "update" if self.dialect == REST_03 else "")


ERROR = Event("error", {}, "", "")


def id_in(holder: Object, name: str) -> str:
    found: str = member(holder, name, str)
    need(len(found) <= MAX_ID, f"{name} is too long")
    return found


def state_of(event: Event) -> tuple[str, list[Object]]:
    """The state, and its item if the spelling is not the dialect's own."""
    spelled, dialect = exact_case(member(event.body, "status", dict)).get("state"), event.dialect
    if spelled is None:
        return "unknown", []
    names = {"unknown": "unspecified", "canceled": "cancelled" if dialect == REST_03 else "canceled"}
    for number, state in enumerate(STATES):
        constant = "TASK_STATE_" + names.get(state, state).upper().replace("-", "_")
        is_constant = spelled == constant or (isinstance(spelled, Number) and float(spelled.text) == number)
        if spelled == state if dialect == RPC_03 else is_constant:
            return state, []
    letters = re.sub("[-_]", "", spelled.lower()).removeprefix("taskstate") if type(spelled) is str else ""
    meant = {state.replace("-", ""): state for state in STATES} | {"cancelled": "canceled"}
    need(letters in meant, f"the task's state is not one of {dialect}")
    return meant[letters], [{"state": spelled}]


def read_payload(body: Object, dialect: str, *, bare_task: bool) -> Event:
    """`bare_task` is for the calls whose answer is the task itself."""
    kind, form = "task", ""
    if wrappers := [name for name in exact_case(body) if name in WRAPPERS]:
        form = "wrapped" if bare_task or dialect == RPC_03 else ""
        filled = [name for name in wrappers if body[name] is not None]
        need(len(filled) == 1 and body.keys().isdisjoint(("status", "artifacts", "kind")), "this is not one event")
        need(not form or (len(body) == 1 and (not bare_task or "task" in body)), "this is not one event")
        kind, body = WRAPPERS[filled[0]], body[filled[0]]
        need(type(body) is dict and [WRAPPERS[name] for name in wrappers].count(kind) == 1, "this is not one event")
    elif not bare_task:
        named = member(body, "kind", str)
        kind = named or ("task" if "id" in body and type(body.get("status")) is dict else "")
        form = "" if named and dialect == RPC_03 else "bare"
    need(kind in EVENTS and exact_case(body).get("kind") in (None, kind), "the event's kind is unknown, or another's")
    need(body.keys().isdisjoint((*FOREIGN_MEMBERS[kind], *WRAPPERS)), "the event has members of another kind of event")
    return Event(kind, body if kind == "message" else camel_case(body, dialect), dialect, form)


def payloads_in(reply: Object) -> list[Any]:
    """An error has a status and a message too, but as plain values."""
    found = [(name.casefold(), value) for name, value in reply.items() if name.casefold() in FOLDED_PAYLOADS]
    return [value for name, value in found if type(value) in (dict, list) or name not in ("status", "message", "msg")]


def is_error(reply: Object) -> bool:
    is_alone = all(each is None for each in payloads_in(reply))
    return type(error := reply.get("error")) in (dict, str) and bool(error) and is_alone


def shows_payload(value: Any) -> bool:
    """Whether a reader could find a result in what a status or an event's name calls an error."""
    if type(value) is list:
        return any(map(shows_payload, value))
    found = payloads_in(value) if type(value) is dict else [value]
    return any("{" in each if type(each) is str else type(each) in (dict, list) for each in found)


def read_event(reply: Any, dialect: str, *, bare_task: bool = False) -> Event:
    """From a whole reply, or from the data of one event of a stream."""
    need(type(reply) is dict, "a reply is not a JSON object")
    if exact_case(reply).get("error") is not None:
        need(is_error(reply), "an error is empty, or has a result beside it")
        return ERROR
    payload = reply.get("result") if dialect in (RPC_1, RPC_03) else reply
    need(type(payload) is dict, "a reply holds neither a result nor an error")
    return read_payload(payload, dialect, bare_task=bare_task)
