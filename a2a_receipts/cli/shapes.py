"""What a JSON value could pass for. A file does not say what it holds, so its next reader goes by its members."""

from typing import Any, NamedTuple

from ..format.receipt import SLOT
from ..wire.events import STATUS, WRAPPERS, is_error

_TASK_CONTAINERS = {"result", "tasks", "status", "artifacts", "artifact", "history", "parts", *map(str.lower, WRAPPERS)}
_SIGNS_OF_A_RECEIPT = {"issuer", "subject_card", "claims", "issued_at", "content_id", "signature"}


class TaskList(NamedTuple):
    tasks: list[Any]
    strays: set[str]  # the members beside them that could pass for a payload or a receipt


def is_error_reply(value: dict[str, Any]) -> bool:
    return type(value.get("error")) is dict and is_error(value)


def is_traffic(value: dict[str, Any]) -> bool:
    """A receipt may have members of any name, so one object can be both. Passed as a receipt, it would seem to vouch
    for artifacts that nothing has compared with its claims.
    """
    return bool(_signs_of_traffic(value)) or ("signature" not in value and is_error_reply(value))


def task_list(value: dict[str, Any]) -> TaskList | None:
    result = value.get("result")
    if type(result) is dict and type(result.get("tasks")) is list:
        return TaskList(result["tasks"], _beside(value, "result", "jsonrpc") | _beside(result, "tasks"))
    if type(value.get("tasks")) is list:
        return TaskList(value["tasks"], _beside(value, "tasks"))
    if type(result) is list and "jsonrpc" in value:
        return TaskList(result, _beside(value, "result", "jsonrpc"))
    return None


def strays_in(value: dict[str, Any], wrapped_in: str = "") -> set[str]:
    """Anyone can add members to a genuine task or its wrappers. These would pass for a receipt, a payload or an id."""
    found = _signs(value)
    for wrapper in {"": ("result", *WRAPPERS), "result": tuple(WRAPPERS)}.get(wrapped_in, ()):
        if type(value.get(wrapper)) is dict:
            return (found - {wrapper, "jsonrpc"}) | strays_in(value[wrapper], wrapper)
    if STATUS in (WRAPPERS.get(wrapped_in), value.get("kind")):
        own = {"status"}
    elif "status" in value:
        own = {"status", "artifacts", "history"}
        ids = {name for name in value if name.casefold() in ("taskid", "task_id")}
        found |= {name for name in ids if value[name] not in (value.get("id"), None, "")}
    else:
        own = {"artifact" if "artifact" in value else "parts"}
    return found - {"kind", "metadata"} - own


def _beside(value: dict[str, Any], *own: str) -> set[str]:
    errors = {name for name, member in value.items() if name.casefold() == "error" and member is not None}
    return (_signs(value) | errors) - {*own}


def _signs(value: dict[str, Any]) -> set[str]:
    return _signs_of_traffic(value) | {name for name in value if name.casefold() in _SIGNS_OF_A_RECEIPT}


def _signs_of_traffic(value: dict[str, Any]) -> set[str]:
    """The members by which any reader could take this for A2A traffic, even one that ignores the case of names."""
    return {
        spelled
        for spelled, member in value.items()
        if (name := spelled.casefold()) == "jsonrpc"
        or (name in _TASK_CONTAINERS and type(member) in (dict, list))
        or (name == "kind" and member in WRAPPERS.values())
        or (name == "metadata" and type(member) is dict and SLOT in member)
    }
