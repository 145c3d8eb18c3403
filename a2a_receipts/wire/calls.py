"""What a request asks of an agent, whichever dialect it is in."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any
from urllib.parse import parse_qs, quote, unquote

from multidict import CIMultiDict, MultiMapping

from ..base.errors import Malformed
from ..format.receipt import CALLER_SLOT, EXT_URI, SLOT
from .dialects import REST_03, REST_1, RPC_03, RPC_1, Dialect, exact_case, member, objects
from .events import WRAPPERS, Event, bounded_id, read_event, read_payload, read_task_list
from .paths import loose_path

SEND, STREAM, GET, CANCEL, SUBSCRIBE, LIST = "send", "stream", "get", "cancel", "subscribe", "list"
CARD, EXTENDED_CARD, PUSH_CONFIG, UNKNOWN = "card", "extended card", "push config", "unknown"
PUSH = "push"  # a notification that we receive, rather than a call
OUTDATED = "outdated"  # a message in A2A 0.1, whose tasks we cannot read
CALLER_HEADER = "A2A-Receipts-Caller"  # from our proxy to its agent
_SENDING, _STREAMING = {SEND, STREAM}, {STREAM, SUBSCRIBE}
_YIELDING_TASKS = {SEND, STREAM, GET, CANCEL, SUBSCRIBE, LIST}

_METHODS = {
    "SendMessage": (RPC_1, SEND),
    "SendStreamingMessage": (RPC_1, STREAM),
    "GetTask": (RPC_1, GET),
    "CancelTask": (RPC_1, CANCEL),
    "SubscribeToTask": (RPC_1, SUBSCRIBE),
    "ListTasks": (RPC_1, LIST),
    "GetExtendedAgentCard": (RPC_1, EXTENDED_CARD),
    "ListTaskPushNotificationConfigs": (RPC_1, PUSH_CONFIG),
    **{f"{verb}TaskPushNotificationConfig": (RPC_1, PUSH_CONFIG) for verb in ("Create", "Get", "Delete")},
    "message/send": (RPC_03, SEND),
    "message/stream": (RPC_03, STREAM),
    "tasks/get": (RPC_03, GET),
    "tasks/cancel": (RPC_03, CANCEL),
    "tasks/resubscribe": (RPC_03, SUBSCRIBE),
    "agent/getAuthenticatedExtendedCard": (RPC_03, EXTENDED_CARD),
    **{f"tasks/pushNotificationConfig/{verb}": (RPC_03, PUSH_CONFIG) for verb in ("set", "get", "list", "delete")},
}
_SENDING_METHODS = [name for name, (_, operation) in _METHODS.items() if operation in _SENDING]
_A2A_01_METHODS = ("tasks/send", "tasks/sendSubscribe")
_RPC_MEMBERS = {"jsonrpc", "id", "method", "params"}
_CARRIERS = (*WRAPPERS, "request")
_PUSH_MEMBERS = frozenset((*_CARRIERS, "metadata", "status", "kind"))

# Some servers route without regard to case or a closing slash, so neither hides a call from us.
_ROUTE = re.compile(
    r"/(?:message:(?P<send>send)|message:(?P<stream>stream)|(?P<list>tasks)|(?P<extended>extendedAgentCard|(?<=/v1/)card)"
    r"|tasks/(?P<id>[^/]+?)(?::(?P<verb>cancel|subscribe)|(?P<config>/pushNotificationConfigs(?:/[^/]+)?))?"
    r"|(?P<card>\.well-known/agent(?:-card)?\.json|agent/authenticatedExtendedCard))/?\Z",
    re.IGNORECASE,
)
# No spelling of a decoded path matches _ROUTE without one of these words.
may_be_route = re.compile("message:|tasks|card|well-known", re.IGNORECASE).search


@dataclass(slots=True)
class Call:
    dialect: Dialect
    operation: str
    base: str  # the JSON-RPC endpoint, or the path up to the REST route
    tenant: str = ""
    task_id: str = ""  # the task that the request names, if any
    rpc_id: Any = None
    params: dict[str, Any] = field(default_factory=dict)
    message: dict[str, Any] = field(default_factory=dict)
    receipts: list[Any] = field(default_factory=list)  # forwarded in the request's metadata or its message's
    signature: Any = None  # the caller's receipt for its message
    lists_artifacts: bool = False
    size: int = 0  # of the body
    prefix: str = ""  # in HTTP+JSON, the path before the route and any /v1
    root: str = ""  # the part of that where A2A is known to be served; the rest is the tenant
    raw_path: str = ""  # as it was sent
    names_extension: bool = False  # the caller asks for receipts
    over_grpc: bool = False  # and put into this dialect by the adapter
    sends: bool = field(init=False)
    streams: bool = field(init=False)
    yields_tasks: bool = field(init=False)
    may_be_foreign: bool = field(init=False)  # any application may have a route such as GET /tasks/1

    def __post_init__(self) -> None:
        self.sends = self.operation in _SENDING
        self.streams = self.operation in _STREAMING
        self.yields_tasks = self.operation in _YIELDING_TASKS
        self.may_be_foreign = not self.dialect.rpc and self.operation in (GET, LIST, EXTENDED_CARD)

    @property
    def begins(self) -> bool:
        """Whether its message starts a task, before which nothing can have come."""
        return self.sends and not self.task_id

    @property
    def rpc_method(self) -> str:
        return next(name for name, meaning in _METHODS.items() if meaning == (self.dialect, self.operation))

    def read_reply(self, value: Any) -> list[Event]:
        if self.operation == LIST and self.dialect is REST_03 and type(value) is list:  # 0.3 gives a bare array
            tasks = enumerate(objects({"tasks": value}, "tasks"))
            return [read_payload(task, (index,), REST_03, bare_task=True) for index, task in tasks]
        if self.operation == LIST:
            return read_task_list(value, self.dialect)
        return [read_event(value, self.dialect, bare_task=self.operation in (GET, CANCEL))]

    def shows_whole_tasks(self, events: list[Event]) -> bool:
        """A list leaves artifacts out unless asked, and an agent may ignore the asking."""
        return self.operation != LIST or (self.lists_artifacts and any(each.body.get("artifacts") for each in events))

    def get_task_request(self, task_id: str) -> tuple[str, str, bytes | None]:
        """The method, encoded path and body that fetch a task from the same endpoint."""
        if not self.dialect.rpc:
            return "GET", f"{self.raw_base()}/tasks/{quote(task_id, safe='')}", None
        method = "tasks/get" if self.dialect.legacy else "GetTask"
        params = {"id": task_id} | ({"tenant": self.tenant} if self.tenant else {})
        body = {"jsonrpc": "2.0", "id": "a2a-receipts", "method": method, "params": params}
        return "POST", self.raw_base(), json.dumps(body).encode()

    def raw_base(self) -> str:
        """An encoded slash, as in an ARN, must stay one."""
        starts = accumulate(re.findall("/[^/]*", self.raw_path))
        return next((each for each in starts if unquote(each) == self.base), quote(self.base))


def add_extension(headers: CIMultiDict[str], name: str, uri: str = EXT_URI) -> None:
    if uri not in (listed := _extensions(headers, name)):
        headers[name] = ", ".join([*listed, uri])


def headers_naming_extension(headers: MultiMapping[str], uri: str = EXT_URI) -> list[str]:
    given = filter(headers.__contains__, ("A2A-Extensions", "X-A2A-Extensions"))
    return [name for name in given if uri in _extensions(headers, name)]


def _extensions(headers: MultiMapping[str], name: str) -> list[str]:
    return [uri.strip() for line in headers.getall(name, ()) for uri in line.split(",") if uri.strip()]


def asked_version(header: str, query: str) -> str:
    """A caller may give A2A-Version in the query instead of a header. `query` is still encoded."""
    return header or (parse_qs(query).get("A2A-Version", [""])[-1] if query else "")


def read_route(method: str, path: str, query: str, version: str, roots: Sequence[str] = ()) -> Call | None:
    """The REST call or card fetch that a method and decoded path stand for. `roots` are where A2A is served."""
    if not may_be_route(path):
        return None
    return _route(method, path, query, version, roots) or _route(method, loose_path(path), query, version, roots)


def read_escaped_route(method: str, raw_path: str, query: str, version: str, roots: Sequence[str] = ()) -> Call | None:
    """For a path as it was sent, where a task's id may hold an encoded slash."""
    parent, _, last = raw_path.rpartition("/")
    if "%2f" not in last.lower():
        return None
    last = unquote(last).replace("%", "%25").replace("/", "%2F")
    if call := _route(method, f"{unquote(parent)}/{last}", query, version, roots):
        call.task_id = unquote(call.task_id)
    return call


def _route(method: str, path: str, query: str, version: str, roots: Sequence[str]) -> Call | None:
    if not (match := _ROUTE.search(path)):
        return None
    if match["card"]:
        return Call(REST_1, CARD, "") if method in ("GET", "HEAD") else None
    base = path[: match.start()]
    legacy = base.lower().endswith("/v1") and not asked_version(version, query).startswith("1")
    operation, methods = _rest_operation(match)
    if method not in methods:
        return None
    # What stands between the root and the route is the tenant.
    prefix = base[:-3] if legacy else base
    root = max((len(root) for root in roots if (prefix.lower() + "/").startswith(root + "/")), default=0)
    call = Call(REST_03 if legacy else REST_1, operation, base, prefix[root:].strip("/"), match["id"] or "")
    call.prefix, call.root = prefix, prefix[:root]
    if operation == LIST:
        asked = parse_qs(query)
        call.lists_artifacts = asked.get("includeArtifacts", []) + asked.get("include_artifacts", []) == ["true"]
    return call


def _rest_operation(match: re.Match[str]) -> tuple[str, tuple[str, ...]]:
    if match["send"] or match["stream"]:
        return SEND if match["send"] else STREAM, ("POST",)
    if match["config"]:
        return PUSH_CONFIG, ("GET", "POST", "DELETE")
    if match["verb"]:
        return (CANCEL, ("POST",)) if match["verb"].lower() == "cancel" else (SUBSCRIBE, ("GET", "POST"))
    return LIST if match["list"] else EXTENDED_CARD if match["extended"] else GET, ("GET",)


def read_call(route: Call | None, path: str, body: Any) -> Call | None:
    """Completes a route with its parsed body, or finds a JSON-RPC call or a push in it. None is other traffic."""
    if route is None and type(body) is dict and body.keys() == _RPC_MEMBERS:
        return _rpc_call(path, body)
    if type(body) is list and any(map(_is_rpc, body)):
        raise Malformed("A2A has no batches")
    if type(body) is not dict:
        if route is not None and (body is not None or route.sends):
            raise Malformed("the request is not a JSON object")
        return route
    result = body.get("result")
    enveloped = type(result) is dict and _is_push(result)  # some agents push whole JSON-RPC replies
    if enveloped and not (route or _is_push(body) or _has(_folded(body), "method", "params")):
        return _push(path, body, body["result"])
    if route and route.sends and body.keys() <= _RPC_MEMBERS and body.get("method") in _SENDING_METHODS:
        call = _rpc_call(path, body)  # no HTTP+JSON agent would find a message in this
        call.streams |= route.streams
        return call
    if enveloped or _is_rpc(body):
        if enveloped or route is not None or _is_push(body):
            raise Malformed("the request could be taken for two different calls")
        return _rpc_call(path, body)
    if route is None:
        if any(_has_slot(_folded(each)) for each in (body, *body.values()) if type(each) is dict):
            _demand_exact_case(body, *body.values())
        return _push(path, body, body) if _is_push(body) else None
    if not route.sends and _is_push({**body, "metadata": None}):
        raise Malformed("the request could be taken for two different calls")
    return _with_params(route, body)


def _is_rpc(body: Any) -> bool:
    if type(body) is not dict:
        return False
    if "jsonrpc" in body:
        return True
    body = _folded(body)
    method, params = body.get("method"), body.get("params")
    return "jsonrpc" in body or (type(method) is str and method in _METHODS) or _has(params, "message")


def _folded(holder: dict[str, Any]) -> dict[str, Any]:
    return {name.casefold(): value for name, value in holder.items()}


def _demand_exact_case(*holders: Any) -> None:
    for holder in holders:
        exact_case(holder)


def _push(path: str, body: dict[str, Any], payload: dict[str, Any]) -> Call:
    holders = [payload, *map(payload.get, _CARRIERS)]
    _demand_exact_case(body, *holders)
    return Call(REST_1, PUSH, path, params=body, receipts=_receipts_in(*holders))


def _is_push(body: dict[str, Any]) -> bool:
    if body.keys().isdisjoint(_PUSH_MEMBERS):
        return False
    signs = ("status", "artifact", "artifacts", "parts", "messageId", "message_id")
    if any(_has(body.get(name), *signs) for name in WRAPPERS):
        return True
    if any(_has_slot(body.get(name)) or _has(body.get(name), "messageId", "message_id") for name in _CARRIERS):
        return True
    return _has_slot(body) or _has(body.get("status"), "state") or body.get("kind") in tuple(WRAPPERS.values())


def _has(holder: Any, *names: str) -> bool:
    return type(holder) is dict and not holder.keys().isdisjoint(names)


def _has_slot(holder: Any) -> bool:
    return type(holder) is dict and _has(holder.get("metadata"), SLOT)


def _receipts_in(*holders: Any) -> list[Any]:
    return [
        holder["metadata"][SLOT] for holder in holders if _has_slot(holder) and holder["metadata"][SLOT] is not None
    ]


def _rpc_call(path: str, body: dict[str, Any]) -> Call:
    exact_case(body)
    method, params = body.get("method"), body.get("params") or {}
    if type(method) is str and method in _METHODS:
        return _with_params(Call(*_METHODS[method], path, rpc_id=body.get("id")), member(body, "params", dict))
    if method in _A2A_01_METHODS and _has(params, "message"):
        return Call(RPC_03, OUTDATED, path, rpc_id=body.get("id"), receipts=_receipts_in(params, params["message"]))
    # Perhaps another protocol altogether, so nothing is demanded of its shape.
    call = Call(RPC_1, UNKNOWN, path, rpc_id=body.get("id") if "jsonrpc" in body else None)
    if type(params) is dict:
        call.receipts = _receipts_in(params, params.get("message"))
    return call


def _with_params(call: Call, params: dict[str, Any]) -> Call:
    if call.dialect is REST_1 and call.sends and params.get("request") is not None:
        raise Malformed("an agent of A2A 0.3 would take the member request for the message")
    call.params = params
    call.message = member(params, "message", dict, "request" if call.dialect is REST_03 else None)
    # The caller's headers choose the dialect that we read, and the agent may read another.
    for holder in (params, params.get("message"), params.get("request")):
        if type(holder) is dict and "metadata" in exact_case(holder):
            call.receipts += _receipts_in(holder)
    if "tenant" in params and not call.dialect.legacy:
        call.tenant = call.tenant or member(params, "tenant", str)
    if call.sends:
        call.task_id = member(call.message, "taskId", str)
        call.signature = params["metadata"].get(CALLER_SLOT) if type(params.get("metadata")) is dict else None
    elif call.dialect.rpc and call.operation in (GET, CANCEL, SUBSCRIBE):
        call.task_id = member(params, "id", str)
    elif call.dialect.rpc and call.operation == LIST:
        call.lists_artifacts = member(params, "includeArtifacts", bool)
    bounded_id(call.tenant)
    return call
