"""The requests that a gated agent may get. Each is taken apart and written anew, so nothing rides along. Pure."""

import re
import uuid
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from urllib.parse import quote

from multidict import CIMultiDict

from ...base.errors import Malformed
from ...format.receipt import CALLER_SLOT
from ...format.receipt import SLOT as RECEIPT_SLOT
from ...wire.calls import CANCEL, CARD, EXTENDED_CARD, GET, SEND, STREAM, SUBSCRIBE, Call
from ...wire.dialects import REST_03, RPC_03, Dialect, member, objects, snake_case
from ..config import Upstream
from ..format import canonical
from ..format.seal import SLOT

WAIT_SLOT = "human-seal/wait"  # true in a message's metadata asks for a task that waits for approval

# Ids must reach the agent, so they are held to what cannot carry an instruction's punctuation or leave a path.
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}")
_REST_ROUTES = {
    SEND: "/message:send",
    STREAM: "/message:stream",
    GET: "/tasks/{id}",
    CANCEL: "/tasks/{id}:cancel",
    SUBSCRIBE: "/tasks/{id}:subscribe",
    EXTENDED_CARD: "/extendedAgentCard",
}
_CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
# These only shape the reply, so they may be asked for. They are not passed on.
_DROPPED = ("historyLength", "acceptedOutputModes")


class Asker(NamedTuple):
    """Whom a request comes from."""

    source: str
    credentials: str  # the headers of theirs that are passed on
    name: str | None  # from the operator's own authentication
    headers: CIMultiDict[str]  # all that the agent gets

    @property
    def is_anonymous(self) -> bool:
        return not self.name and self.credentials == "[]"


class Rewritten(NamedTuple):
    path: str  # encoded
    envelope: dict[str, Any] | None  # the body; in a send, its message still lacks the part
    action: Any = None
    seals: Any = None
    waits: bool = False

    @property
    def message(self) -> dict[str, Any]:
        assert self.envelope
        message: dict[str, Any] = self.envelope.get("params", self.envelope)["message"]
        return message


def rewrite(call: Call, path: str, body: bytes, upstream: Upstream) -> Rewritten:
    """`call` is what the interceptor read in this path and body. Raises Malformed for whatever is not understood."""
    if call.operation == CARD and path in _CARD_PATHS and not body:
        return Rewritten(path, None)
    if call.operation not in _REST_ROUTES:
        raise Malformed("a gated agent takes only messages, reading, cancelling and subscribing to tasks, and cards")
    written = canonical.with_spellings(body) if body.strip() else {}
    dialect = call.dialect
    if dialect.legacy and upstream.tenant:
        raise Malformed("A2A 0.3 cannot name this agent's tenant")
    if path != (expected := _path(call, upstream, _id)):
        raise Malformed(f"this call is taken only at {expected}, by the paths in the gate's upstream settings")
    given = member(written, "params", dict) if dialect.rpc else written
    if member(given, "tenant", str) not in ((upstream.tenant,) if dialect.rpc else ("", upstream.tenant)):
        raise Malformed("the call does not name this gate's tenant")
    params: dict[str, Any] = {"tenant": upstream.tenant} if upstream.tenant and dialect.rpc else {}
    action = None
    metadata: dict[str, Any] = {}
    if call.sends:
        _only(given, "the request", "tenant", "message", "configuration", "metadata")
        _only(member(given, "metadata", dict), "the request's metadata", RECEIPT_SLOT, CALLER_SLOT)
        params["message"], action, metadata = _message(call, member(given, "message", dict))
        if configuration := _configuration(member(given, "configuration", dict)):
            params["configuration"] = configuration
    else:
        _only(given, "the request", "tenant", "id", "name", *_DROPPED)
        if call.operation != EXTENDED_CARD and dialect.rpc:
            params["id"] = _id(call.task_id)
    asked = action, metadata.get(SLOT), member(metadata, WAIT_SLOT, bool)
    if not dialect.rpc:
        return Rewritten(quote(path, safe="/:"), params if call.sends else None, *asked)
    _only(written, "the call", "jsonrpc", "id", "method", "params")
    rpc_id = call.rpc_id if type(call.rpc_id) is int and abs(call.rpc_id) < 2**53 else _id(call.rpc_id)
    envelope = {"jsonrpc": "2.0", "id": rpc_id, "method": written["method"], "params": params}
    return Rewritten(quote(path), envelope, *asked)


def own_call(dialect: Dialect, operation: str, named: str, upstream: Upstream) -> tuple[Call, Rewritten]:
    """A call that the gate makes for a waiting task. `named` is the id of the message to send, or else of the task."""
    call = Call(dialect, operation, "", task_id="" if operation == SEND else named)
    params: dict[str, Any] = {"tenant": upstream.tenant} if upstream.tenant and dialect.rpc else {}
    if call.sends:
        params["message"] = _bare_message(dialect, named)
        params["configuration"] = {"blocking": False} if dialect.legacy else {"returnImmediately": True}
    elif dialect.rpc:
        params["id"] = named
    path = quote(_path(call, upstream, lambda _: "\0"), safe="/:").replace("%00", quote(named, safe=""))
    if dialect.rpc:
        return call, Rewritten(path, {"jsonrpc": "2.0", "id": 1, "method": call.rpc_method, "params": params})
    return call, Rewritten(path, None if operation == GET else params)


def check_http(call: Call, method: str, query_names: Iterable[str], coding: str) -> None:
    if call.dialect.rpc and method != "POST":
        raise Malformed("JSON-RPC calls are posted")
    if coding.strip().lower() not in ("", "identity"):
        raise Malformed("a gated agent takes no compressed request")
    _only(dict.fromkeys(query_names, True), "the query", "A2A-Version", "historyLength")


def body_with(rewritten: Rewritten, call: Call, verified_action: bytes) -> bytes:
    """The send that reaches the agent. Its one part holds the verified bytes themselves."""
    data = canonical.with_spellings(verified_action)
    part = {"data": {"data": data} if call.dialect is REST_03 else data}
    part |= {"kind": "data"} if call.dialect is RPC_03 else {}
    rewritten.message["content" if call.dialect is REST_03 else "parts"] = [part]
    return canonical.dumps(rewritten.envelope)


def _path(call: Call, upstream: Upstream, written: Callable[[str], str]) -> str:
    root = upstream.rpc_path if call.dialect.rpc else upstream.rest_path
    if root is None:
        raise Malformed("this gate does not take calls in this binding")
    if call.dialect.rpc:
        return root
    route = "/card" if call.dialect.legacy and call.operation == EXTENDED_CARD else _REST_ROUTES[call.operation]
    prefix = "/v1" if call.dialect.legacy else f"/{upstream.tenant}" if upstream.tenant else ""
    return root.rstrip("/") + prefix + (route.format(id=written(call.task_id)) if "{id}" in route else route)


def _message(call: Call, message: dict[str, Any]) -> tuple[dict[str, Any], Any, dict[str, Any]]:
    parts_name = "content" if call.dialect is REST_03 else "parts"
    _only(message, "the message", "messageId", "role", "kind", "metadata", parts_name)
    metadata, parts = member(message, "metadata", dict), objects(message, parts_name)
    _only(metadata, "the message's metadata", SLOT, WAIT_SLOT, RECEIPT_SLOT)
    if len(parts) != 1 or "data" not in parts[0] or parts[0].get("kind") not in (None, "data"):
        raise Malformed("a gated message has exactly one part, whose data is the action")
    _only(parts[0], "the part", "data", "kind", "mediaType")
    action = member(parts[0], "data", dict)
    if call.dialect is REST_03:
        _only(action, "the part's data", "data")
        action = member(action, "data", dict)
    return _bare_message(call.dialect, _wordless(member(message, "messageId", str))), action, metadata


def _bare_message(dialect: Dialect, message_id: str) -> dict[str, Any]:
    return {"messageId": message_id, "role": dialect.user_role} | ({"kind": "message"} if dialect is RPC_03 else {})


def _configuration(given: dict[str, Any]) -> dict[str, bool]:
    flags = ("blocking", "returnImmediately")
    _only(given, "the configuration", *flags, *_DROPPED)
    return {name: member(given, name, bool) for name in flags if name in given or snake_case(name) in given}


def _only(holder: dict[str, Any], what: str, *names: str) -> None:
    """SDKs write empty values for what they leave unset, and those carry nothing."""
    allowed = {*names, *map(snake_case, names)}
    if any(name not in allowed and value not in (None, "", [], {}) for name, value in holder.items()):
        raise Malformed(f"{what} may hold only {', '.join(names)}")


def _wordless(message_id: str) -> str:
    """An agent may show its model the whole message, so an id that could spell something is replaced."""
    if not message_id:
        raise Malformed("a message needs a messageId")
    return message_id if _UUID.fullmatch(message_id) else str(uuid.uuid5(uuid.NAMESPACE_OID, ascii(message_id)))


def _id(value: Any) -> str:
    if not (isinstance(value, str) and _ID.fullmatch(value)):
        raise Malformed("an id must be up to 128 letters, digits, dots, hyphens and underscores")
    return value
