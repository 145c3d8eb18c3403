"""The request that sent a message or read a task, and whether a receipt answers it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

from .basics import MAX_ID, Object, Stop, matches, need, without
from .events import EVENTS, SLOT, WRAPPERS
from .jsontext import digest
from .parts import REST_03, REST_1, RPC_03, RPC_1, child, children, exact_case, is_empty, member, message_parts
from .receipts import claims_of
from .said import digests_of
from .verdicts import Verdict, refuse

OPERATIONS, SENDING = ("send", "stream", "get", "cancel", "subscribe"), ("send", "stream")
METHODS = {
    name: (dialect, operation)
    for dialect, names in (
        (RPC_1, "SendMessage SendStreamingMessage GetTask CancelTask SubscribeToTask"),
        (RPC_03, "message/send message/stream tasks/get tasks/cancel tasks/resubscribe"),
    )
    for name, operation in zip(names.split(), OPERATIONS, strict=True)
}
PLAIN_URL = re.compile(r"https?://(?:[\w.~-]+|\[[\da-f:.]+\])(?::(\d{1,5}))?(/[^?#\0- \ud800-\udfff]*)?", re.I | re.A)
ROUTE = re.compile(
    r"/(?:message:(send|stream)|tasks/([^/]+?)(?::(cancel|subscribe)|(/pushNotificationConfigs(?:/[^/]+)?))?)/?\Z", re.I
)
NO_CALL = "the request neither sends a message nor reads a task"
ANY_REQUEST = "which request the task answers"
OTHER_TURNS = "the task's other messages, which this client did not send"
OTHER_ADDRESS = "the agent got the message with another tenant, context, task, reference or integer"
TWO_CALLS = "the request could be taken for two different calls"


class Route(NamedTuple):
    dialect: str
    operation: str
    task_id: str = ""  # of a call that reads one
    prefix: str = ""  # in HTTP+JSON, the path before the route and any /v1


@dataclass
class Call:
    dialect: str
    task_id: str
    streams: bool = False
    blocks: bool = False
    digest: str = ""  # of its message, if it sends one


@dataclass(kw_only=True)
class Request(Call):
    message_id: str | None = None
    parts: list[Object] = field(default_factory=list)
    prefix: str = ""
    address: str = ""
    tenantless: str = ""  # the address, were the prefix to name no tenant
    signature: Any = None
    may_poll: bool = True


def path_of(url: str) -> str:
    """URL parsers differ, so only the form in which a client saves one is read."""
    with suppress(UnicodeError):
        if (found := PLAIN_URL.fullmatch(url)) and int(found[1] or 0) <= 65535:
            path = unquote(found[2] or "/", errors="strict")
            if not (re.search(r"[/\\]\.\.?([/\\;]|\Z)", path) or re.search("%(?![0-9a-fA-F]{2})", url)):
                return path
    raise Stop("MALFORMED", "the request's url is not a plain one; a2a-receipts verify may read it")


def route_of(path: str, version: str, *, has_body: bool) -> Route | None:
    is_posted = has_body or bool(re.search("(?i):(send|stream|cancel)/?$", path))
    for spelling in (path, re.sub(r"[/\\]+", "/", re.sub(";[^/]*", "", path)).rstrip("/ \t\r\n")):
        if found := ROUTE.search(spelling):
            need(not found[4], NO_CALL)
            base, operation = spelling[: found.start()], (found[1] or found[3] or "get").casefold()
            is_old = base.lower().endswith("/v1") and not version.startswith("1")
            if operation == "subscribe" or is_posted != (operation == "get"):
                return Route(REST_03 if is_old else REST_1, operation, found[2] or "", base[:-3] if is_old else base)
    return None


def has(holder: Any, *names: str) -> bool:
    return type(holder) is dict and any(name in holder for name in names)


def may_be_push(body: Any) -> bool:
    wrapped = [child(body, name) for name in WRAPPERS]
    carriers = [*wrapped, child(body, "request")]
    return (
        any(has(each, "status", "artifact", "artifacts", "parts") for each in wrapped)
        or any(has(each, "messageId", "message_id") for each in carriers)
        or any(has(child(each, "metadata"), SLOT) for each in (body, *carriers))
        or has(child(body, "status"), "state")
        or child(body, "kind") in EVENTS
    )


def may_be_rpc(body: Object) -> bool:
    folded = {name.casefold(): value for name, value in body.items()}
    has_method = matches(".*(Message|AgentCard)|.*Task.*|(message|tasks|agent)/.*", folded.get("method"))
    return "jsonrpc" in folded or has_method or has(folded.get("params"), "message")


def read_request(url: str, version: str, body: Object) -> Request:
    route, method = route_of(path_of(url), version, has_body=bool(body)), body.get("method")
    dialect, operation = METHODS.get(method if type(method) is str else "", ("", ""))
    need((body or route.task_id) if route else operation, NO_CALL)
    need(not may_be_push(body.get("result")), TWO_CALLS)
    is_only_rpc = operation in SENDING and body.keys() <= {"jsonrpc", "id", "method", "params"}
    if route and (route.task_id or not is_only_rpc):
        has_two_messages = route.dialect == REST_1 and body.get("request") is not None
        has_twin = may_be_push(body | {"metadata": None}) if route.task_id else has_two_messages
        need(not (may_be_rpc(body) or has_twin), TWO_CALLS)
        return request_of(route, body)
    need(not may_be_push(body), TWO_CALLS)
    params = member(exact_case(body), "params", dict)
    task_id = "" if operation in SENDING else member(params, "id", str)
    need(task_id or operation in SENDING, NO_CALL)
    request = request_of(Route(dialect, operation, task_id), params)
    request.streams |= route is not None and route.operation == "stream"
    request.may_poll = route is None
    return request


def saved_request(body: Any, dialect: str | None) -> Request:
    """From a request's body or its bare message. With no URL, a tenant can stand only in the body."""
    need(type(body) is dict, "it is not a JSON object")
    body = without(body, "configuration")  # how the reply was to be sent is no part of what was asked
    if type(body.get("params")) is dict:
        body["params"] = without(body["params"], "configuration")
    if "jsonrpc" in body:
        request = read_request("https://saved.invalid", "", body)
        params = body["params"] if request.digest and has(body, "params") else {}
    else:
        params = body if has(body, "message", "request") else {"message": body}
        need(not (may_be_rpc(params) or may_be_push(params.get("result"))), TWO_CALLS)
        request = request_of(Route(dialect or dialect_of_message(params), "send"), params)
    is_sent = any(has(child(params, name), "parts", "content") for name in ("message", "request"))
    need(is_sent, "it sends no message")
    return request


def dialect_of_message(params: Object) -> str:
    if "request" in params or children(message := params.get("message"), "content"):
        return REST_03
    has_kind = any(not is_empty(child(each, "kind")) for each in (message, *children(message, "parts")))
    return RPC_03 if child(message, "role") == "user" or has_kind else REST_1


def asks_to_wait(params: Object, dialect: str) -> bool:
    asked = member(params, "configuration", dict)
    is_old = dialect in (RPC_03, REST_03)
    return bool(member(asked, "blocking", bool) if is_old else not member(asked, "returnImmediately", bool))


def request_of(route: Route, params: Object) -> Request:
    dialect, operation, task_id, prefix = route
    streams = operation in ("stream", "subscribe")
    message = member(params, "message", dict, "request" if dialect == REST_03 else "")
    for holder in (params, params.get("message"), params.get("request")):
        exact_case(holder if type(holder) is dict else {})
    tenant = prefix.strip("/") or (member(params, "tenant", str) if dialect in (RPC_1, REST_1) else "")
    need(len(tenant) <= MAX_ID, "the tenant is too long")
    if task_id:
        return Request(dialect, task_id, streams)
    message_id, parts = member(message, "messageId", str), message_parts(message, dialect)
    given = [[name.casefold().replace("_", ""), message[name]] for name in sorted(message)]
    facts = {
        "ids": [
            each
            for each in given
            if each[0] in ("contextid", "taskid", "referencetaskids") and each[1] not in (None, "", [])
        ],
        "integers": digests_of(parts)["integers"],
        "messageId": message_id,
        "request": (said := digest({"messageId": message_id, "parts": parts})),
        "tenant": "" if is_empty(params.get("tenant")) else params["tenant"],
    }
    return Request(
        dialect,
        member(message, "taskId", str),
        streams,
        operation == "send" and asks_to_wait(params, dialect),
        said,
        message_id=message_id,
        parts=parts,
        prefix=prefix,
        address=digest(facts | {"path": prefix.rpartition("/")[2]}),
        tenantless=digest(facts | {"path": ""}),
        signature=child(params.get("metadata"), f"{SLOT}/caller"),
    )


def bind_request(found: Verdict, request: Request) -> Verdict:
    if not request.digest:
        found["not_checked"].append(ANY_REQUEST)
        return found
    listed = claims_of(receipt := found["receipt"], "a2a.request")
    ours = [each for each in listed if each.get("evidence_sha256") == request.digest]
    if not ours:
        return refuse(found, "REQUEST_MISMATCH", "the receipt does not answer the message that was sent")
    if len(ours) < len(listed):
        found["not_checked"].append(OTHER_TURNS)
    bases = {str(each.get("address_sha256", "")): each.get("base", "") for each in ours}
    if [*bases] == [""]:
        found["not_checked"].append("the tenant, the ids and the exact large integers of your message")
    elif request.address not in bases:
        # An agent that saw no tenant in the path is right if the prefix dialled is where it says that it lives.
        card_path = re.sub(r"(?is)\A([a-z][a-z\d+.-]*:)?(//[^/?#]*)?|[?#].*", "", receipt["subject_card"])
        home, base = card_path.removesuffix("/.well-known/agent-card.json"), bases.get(request.tenantless)
        if type(base) is not str or request.prefix not in (base, home + base):
            refuse(found, "REQUEST_MISMATCH", OTHER_ADDRESS)
    return found


def answering(found: Verdict, request: Request | None) -> Verdict:
    """Holds a receipt to a request that was saved apart from it."""
    if request is None or found["result"] != "VALID":
        return found
    found["not_checked"] = [each for each in found["not_checked"] if each != ANY_REQUEST]
    return bind_request(found, request)
