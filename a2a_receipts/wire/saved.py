"""A task met without the call that fetched it: in a file, a push notification or from a hook.

A saved task does not say its dialect. Unless told, we take a lower-case state (or a `kind` with no state) for 0.3
JSON-RPC; `TASK_STATE_CANCELLED`, the status message's `content` or an artifact's `file` part (neither empty) for 0.3
REST, unless in a JSON-RPC reply; and all else for 1.0. A message's own `content` is such a sign too, and so is that of
a message in the history if no artifact has a data part. A 0.3 REST task with data parts or `update` and none of those
signs needs its dialect named, and so does a reply in an unusual form. A push notification is never taken for 0.3 REST.

A saved task is bare, wrapped, or either of those in the object `result`, whatever its dialect; in 0.3 JSON-RPC a
wrapper is an unusual form. A saved message needs a wrapper or its `kind`, and outside 0.3 JSON-RPC it is in the unusual
form `bare` without a wrapper. A saved task is never in that form. Ambiguity in the reply, the wrapper, or the event's
kind, `metadata` and member names leaves no receipt to check, and is `MALFORMED`. So is an object or array named
`tasks`, `status`, `artifacts` or as a wrapper beside `result`. Any other ambiguity leaves the result alone, and is the
refusal `AMBIGUOUS_TASK`.

A file does not say what it holds. So `a2a-receipts verify` and the auditors' verifiers also refuse, as
`AMBIGUOUS_TASK`, an otherwise accepted file whose reply, wrapper or event has a stray member, in any case. That is
`issuer`, `subject_card`, `claims`, `issued_at`, `content_id` or `signature`; or, out of its place, `jsonrpc`, an
event's `kind`, a `metadata` with the task's key, or an object or array named `result`, `tasks`, `status`, `artifacts`,
`artifact`, `history`, `parts` or as a wrapper.
"""

from collections.abc import Iterable
from typing import Any

from ..base.errors import ConfigError, Malformed
from .dialects import DIALECTS, REST_03, REST_1, RPC_03, RPC_1, Dialect, exact_case
from .events import WRAPPERS, Event, Path, holds_payload, read_payload


def read_saved(value: Any, dialect_name: str | None = None) -> Event:
    """Takes a bare task, a wrapped event, or a JSON-RPC reply around either."""
    if dialect_name is not None and dialect_name not in DIALECTS:
        raise ConfigError(f"the dialect must be one of {', '.join(DIALECTS)}")
    path: Path = ()
    if type(value) is dict and type(value.get("result")) is dict:
        if exact_case(value).get("error") is not None or holds_payload({**value, "result": None}):
            raise Malformed("a reply holds more than its result")
        value, path = value["result"], ("result",)
    if type(value) is not dict or not (holds_payload(value) or "kind" in value):
        raise Malformed("this is neither a task nor a reply that holds one")
    wrapped = [body for name, body in value.items() if name in WRAPPERS]
    dialect = DIALECTS[dialect_name] if dialect_name else _guess(wrapped[0] if wrapped else value)
    if path and not dialect_name and dialect is REST_03:  # REST has no such envelope
        dialect = REST_1
    bare_task = not wrapped and value.get("kind") in (None, "task")
    return read_payload(value, path, dialect, bare_task=bare_task)


def dialect_of_stream(values: Iterable[dict[str, Any]], dialect_name: str | None = None) -> Dialect:
    """The first event tells JSON-RPC from REST, and any event may show 0.3 REST."""
    if dialect_name:
        return DIALECTS[dialect_name]
    bodies: list[Any] = []
    for value in values:
        if not (holds_payload(value) or "jsonrpc" in value):  # a keep-alive
            continue
        payload = value.get("result", value)
        body = next((each for name in WRAPPERS if (each := _child(payload, name))), payload)
        if not bodies and value.keys() & {"jsonrpc", "result"}:
            return RPC_03 if _guess(body) is RPC_03 else RPC_1
        bodies.append(body)
    has_data = any(_child(part, "data") is not None for body in bodies for part in _parts(body))
    return REST_03 if any(_guess(body, by_history=not has_data) is REST_03 for body in bodies) else REST_1


def dialect_of_message(params: dict[str, Any], dialect_name: str | None = None) -> Dialect:
    """For a request with no method to go by."""
    if dialect_name:
        return DIALECTS[dialect_name]
    message = params.get("message")
    if "request" in params or _items(message, "content"):
        return REST_03
    kinds = (_child(each, "kind") for each in (message, *_items(message, "parts")))
    return RPC_03 if _child(message, "role") == "user" or any(kinds) else REST_1


def _guess(body: Any, *, by_history: bool = True) -> Dialect:
    """0.3 REST is told from 1.0 only by what 1.0 lacks; without any such sign, the task is read as 1.0.

    Anyone can add a caller's message to the history, so that is a sign only where it changes no artifact's reading.
    """
    status = _child(body, "status")
    state = _child(status, "state")
    if type(state) is str and state in RPC_03.states:
        return RPC_03
    if state is None and _child(body, "kind"):
        return RPC_03
    messages = [_child(status, "message"), *([body] if status is None else [])]
    parts = _parts(body)
    if by_history and not any(_child(part, "data") is not None for part in parts):
        messages += _items(body, "history")
    if (
        state == "TASK_STATE_CANCELLED"
        or any(_items(message, "content") for message in messages)
        or any(_child(part, "file") for part in parts)
    ):
        return REST_03
    return REST_1


def _parts(body: Any) -> list[Any]:
    artifacts = [_child(body, "artifact"), *_items(body, "artifacts")]
    return [part for artifact in artifacts for part in _items(artifact, "parts")]


def _child(holder: Any, name: str) -> Any:
    return holder.get(name) if type(holder) is dict else None


def _items(holder: Any, name: str) -> list[Any]:
    items = _child(holder, name)
    return items if type(items) is list else []
