"""A2A's gRPC methods as HTTP calls: 1.0 as JSON-RPC, and 0.3 as HTTP+JSON, whose bodies are the same messages."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import unquote

from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.message import Message
from multidict import CIMultiDict

from ...base.errors import Malformed
from ...format.receipt import CALLER_SLOT, PRIOR_SLOT, REPLY_SLOT, SLOT

Metadata = Iterable[tuple[str, str | bytes]]

_SERVICE, _SERVICE_03 = "lf.a2a.v1.A2AService", "a2a.v1.A2AService"
_ROUTES_03 = {
    "SendMessage": ("POST", "/v1/message:send"),
    "SendStreamingMessage": ("POST", "/v1/message:stream"),
    "GetTask": ("GET", "/v1/{}"),
    "CancelTask": ("POST", "/v1/{}:cancel"),
    "TaskSubscription": ("GET", "/v1/{}:subscribe"),
    "GetAgentCard": ("GET", "/v1/card"),
}
_PUSH_CONFIG = re.compile("(?:Create|Get|List|Delete)TaskPushNotificationConfigs?")
_READ_1 = re.compile("Send(?:Streaming)?Message|(?:Get|Cancel|SubscribeTo)Task|ListTasks|GetExtendedAgentCard")
# Any other name would read as another route.
_TASK_NAME = re.compile(r"tasks/(?!\.\.?\Z)[^/\n]+(?<!:cancel)(?<!:subscribe)", re.IGNORECASE)
_EVENT_FIELDS = ("task", "tasks", "message", "msg", "status_update", "artifact_update")
# What the runtime is shown of a reply that JSON cannot hold, such as one with NaN. It refuses to read this.
_NO_JSON = b'{"result": NaN}'


class HttpRequest(NamedTuple):
    method: str
    path: str  # decoded
    body: bytes


class Method(NamedTuple):
    service: str
    name: str

    @property
    def is_legacy(self) -> bool:
        return self.service == _SERVICE_03

    @property
    def gives_card(self) -> bool:
        return self.name.endswith("AgentCard")

    @property
    def path(self) -> str:
        return f"/{self.service}/{self.name}"

    def headers(self, metadata: Metadata | None) -> CIMultiDict[str]:
        """The service tells the version, whatever the caller says."""
        headers = CIMultiDict((name, each.hex() if isinstance(each, bytes) else each) for name, each in metadata or ())
        headers["A2A-Version"] = "0.3" if self.is_legacy else "1.0"
        for name in ("Content-Type", "Content-Encoding"):
            headers.popall(name, None)
        return headers

    def request(self, message: Any) -> HttpRequest:
        """Raises Malformed."""
        if _PUSH_CONFIG.fullmatch(self.name):  # none of them holds a receipt or gives a task
            return _rpc("GetTaskPushNotificationConfig", {})
        if self.service == _SERVICE and _READ_1.fullmatch(self.name):
            return _rpc(self.name, _as_json(message))
        if not (self.is_legacy and self.name in _ROUTES_03):
            raise Malformed("it is no method of A2A 1.0 or 0.3")
        (method, route), value = _ROUTES_03[self.name], _as_json(message)
        if "{}" in route and not _TASK_NAME.fullmatch(value.get("name", "")):
            raise Malformed("it does not name one task")
        return HttpRequest(method, route.format(value.get("name")), _text(value) if method == "POST" else b"")

    def reply(self, message: Any) -> bytes:
        """One line."""
        try:
            value = _as_json(message)
        except Malformed:
            return _NO_JSON
        return _text(value if self.is_legacy else {"jsonrpc": "2.0", "id": 1, "result": value})

    def payload(self, value: dict[str, Any]) -> dict[str, Any]:
        """The message in a request's or a reply's JSON."""
        return value if self.is_legacy else value["params" if "method" in value else "result"]

    def message_types(self) -> tuple[type[Message], type[Message]]:
        """Of the request and the reply. The application's generated code has registered them."""
        described = descriptor_pool.Default().FindMethodByName(f"{self.service}.{self.name}")
        request, reply = map(message_factory.GetMessageClass, (described.input_type, described.output_type))
        return request, reply


def read_method(path: str | bytes) -> Method | None:
    """None for another service's."""
    service, _, name = (path.decode("latin-1") if isinstance(path, bytes) else path).lstrip("/").rpartition("/")
    return Method(service, name) if service.rpartition(".")[2] == "A2AService" else None


def read_asking(path: str, body: bytes | None) -> tuple[Method, Message]:
    """The runtime's own request for a task. Its other requests, as for the public card, have no gRPC method."""
    if body and (call := json.loads(body)).get("method") == "GetTask":
        method, fields = Method(_SERVICE, "GetTask"), call["params"]
    elif found := re.search(r"/v1/(tasks/[^/]+)\Z", path):
        method, fields = Method(_SERVICE_03, "GetTask"), {"name": unquote(found[1])}
    else:
        raise Malformed("this cannot be asked over gRPC")
    return method, method.message_types()[0](**fields)


def size_of(message: Any) -> int:
    """As a measure of work. protobuf's JSON is written in Python, many times slower than we read ours."""
    return 16 * message.ByteSize() if isinstance(message, Message) else 0


def with_slots(message: Message, edited: dict[str, Any]) -> Message:
    """A copy that has the receipts of its edited JSON. All else, unknown fields too, stays as it was."""
    changed: Message = copy_of(message)
    _set_slots(changed, edited)
    return changed


def copy_of(message: Message) -> Any:
    """An agent may answer with the very object that its store holds."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def _set_slots(message: Any, edited: dict[str, Any]) -> None:
    if "metadata" in message.DESCRIPTOR.fields_by_name:
        metadata = edited.get("metadata", {})
        for slot in (SLOT, REPLY_SLOT, PRIOR_SLOT, CALLER_SLOT):
            if slot in message.metadata:
                del message.metadata[slot]
            if slot in metadata:
                message.metadata[slot] = metadata[slot]
        return
    for field, inner in message.ListFields():
        if field.name in _EVENT_FIELDS:
            value = edited[field.json_name]
            for each in zip(inner, value, strict=True) if type(value) is list else [(inner, value)]:
                _set_slots(*each)


def _as_json(message: Any) -> dict[str, Any]:
    """It leaves unknown fields out."""
    if not isinstance(message, Message):
        raise Malformed("it is not a protobuf message")
    try:
        return json_format.MessageToDict(message)
    except (json_format.Error, ValueError, RecursionError):
        raise Malformed("it holds a value that JSON cannot, such as NaN") from None


def _rpc(name: str, params: dict[str, Any]) -> HttpRequest:
    return HttpRequest("POST", "/", _text({"jsonrpc": "2.0", "id": 1, "method": name, "params": params}))


def _text(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
