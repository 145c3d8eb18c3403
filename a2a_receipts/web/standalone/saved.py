"""Finds the one event in a saved task or reply, and tells its dialect."""

from typing import Any

from .basics import Object, need, without
from .events import EVENTS, PAYLOADS, SLOT, STATES, WRAPPERS, Event, read_payload
from .parts import REST_03, REST_1, RPC_03, RPC_1, child, children, exact_case, is_empty
from .verdicts import Verdict, refuse

TRAFFIC = {name.casefold() for name in (*PAYLOADS, "artifact", "history", "parts")}
SIGNS_OF_A_RECEIPT = ("issuer", "subject_card", "claims", "issued_at", "content_id", "signature")


def holds_payload(holder: Object) -> bool:
    return any(type(holder.get(name)) in (dict, list) for name in PAYLOADS)


def artifacts_parts(body: Any) -> list[Any]:
    return [
        part for each in (child(body, "artifact"), *children(body, "artifacts")) for part in children(each, "parts")
    ]


def guess_dialect(body: Any, *, is_reply: bool, by_history: bool = True) -> str:
    state = child(status := child(body, "status"), "state")
    if state in STATES or (state is None and not is_empty(child(body, "kind"))):
        return RPC_03
    has_file = any(not is_empty(child(part, "file")) for part in artifacts_parts(body))
    has_content = children(body if status is None else child(status, "message"), "content")
    if by_history and all(child(part, "data") is None for part in artifacts_parts(body)):
        has_content = has_content or [each for each in children(body, "history") if children(each, "content")]
    return REST_03 if not is_reply and (state == "TASK_STATE_CANCELLED" or has_content or has_file) else REST_1


def dialect_of_stream(values: list[Object]) -> str:
    """The first event tells JSON-RPC from REST, and any event may show 0.3 REST. A keep-alive tells nothing."""
    values = [each for each in values if holds_payload(each) or "jsonrpc" in each]
    bodies = [
        next((each for name in WRAPPERS if not is_empty(each := child(payload, name))), payload)
        for payload in (value.get("result", value) for value in values)
    ]
    if values and values[0].keys() & {"jsonrpc", "result"}:
        return RPC_03 if guess_dialect(bodies[0], is_reply=True) == RPC_03 else RPC_1
    by_history = all(child(part, "data") is None for body in bodies for part in artifacts_parts(body))
    is_old = any(guess_dialect(body, is_reply=False, by_history=by_history) == REST_03 for body in bodies)
    return REST_03 if is_old else REST_1


def read_saved(saved: Any, dialect: str | None) -> Event:
    body = saved
    if is_reply := type(child(saved, "result")) is dict:
        has_more = exact_case(saved).get("error") is not None or holds_payload(without(saved, "result"))
        need(not has_more, "a reply holds more than its result")
        body = saved["result"]
    need(type(body) is dict and (holds_payload(body) or "kind" in body), "this is neither a task nor a reply with one")
    wrappers = [name for name in exact_case(body) if name in WRAPPERS]
    dialect = dialect or guess_dialect(body[wrappers[0]] if wrappers else body, is_reply=is_reply)
    return read_payload(body, dialect, bare_task=not wrappers and body.get("kind") in (None, "task"))


def signs_of_traffic(holder: Object) -> set[str]:
    """The members by which any reader, even one that ignores case, could take this for A2A traffic."""
    return {
        spelled
        for spelled, value in holder.items()
        if (name := spelled.casefold()) == "jsonrpc"
        or (name in TRAFFIC and type(value) in (dict, list))
        or (name == "kind" and value in EVENTS)
        or (name == "metadata" and type(value) is dict and SLOT in value)
    }


def signs_in(holder: Object) -> set[str]:
    return signs_of_traffic(holder) | {name for name in holder if name.casefold() in SIGNS_OF_A_RECEIPT}


def strays(holder: Object, wrapped_in: str = "") -> set[str]:
    """Members that anyone could have added, and that would pass for a receipt's, a second payload or a second id."""
    found = signs_in(holder)
    for name in {"": ("result", *WRAPPERS), "result": (*WRAPPERS,)}.get(wrapped_in, ()):
        if type(holder.get(name)) is dict:
            return (found - {name, "jsonrpc"}) | strays(holder[name], name)
    if "status-update" in (WRAPPERS.get(wrapped_in), holder.get("kind")):
        own = {"status"}
    elif "status" in holder:
        own = {"status", "artifacts", "history"}
        ids = {name for name in holder if name.casefold() in ("taskid", "task_id")}
        found |= {name for name in ids if holder[name] not in (holder.get("id"), None, "")}
    else:
        own = {"artifact" if "artifact" in holder else "parts"}
    return found - {"kind", "metadata"} - own


def refuse_strays(found: Verdict, added: set[str]) -> Verdict:
    applies = added and found["accepted"]
    return refuse(found, "AMBIGUOUS_TASK", f"the receipt does not cover the member {min(added)}") if applies else found


def listed_tasks(value: Object) -> tuple[list[Any], set[str]] | None:
    """A list's tasks, and the members beside them that could pass for a payload or a receipt."""

    def beside(holder: Object, *own: str) -> set[str]:
        errors = {name for name, each in holder.items() if name.casefold() == "error" and each is not None}
        return (signs_in(holder) | errors) - {*own}

    result, envelope = value.get("result"), beside(value, "result", "jsonrpc")
    if type(result) is dict and type(result.get("tasks")) is list:
        return result["tasks"], envelope | beside(result, "tasks")
    if type(value.get("tasks")) is list:
        return value["tasks"], beside(value, "tasks")
    return (result, envelope) if type(result) is list and "jsonrpc" in value else None
