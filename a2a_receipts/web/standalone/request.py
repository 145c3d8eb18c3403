"""The request that sent a message, and whether a receipt answers it."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote

from .basics import MAX_ID, Object, Stop, matches, need
from .events import EVENTS, SLOT, WRAPPERS
from .jsontext import digest
from .parts import REST_03, REST_1, RPC_03, RPC_1, child, exact_case, is_empty, member, message_parts
from .receipts import claims_of
from .said import digests_of
from .verdicts import Verdict, refuse

SENDING_METHODS = {
    "SendMessage": RPC_1,
    "SendStreamingMessage": RPC_1,
    "message/send": RPC_03,
    "message/stream": RPC_03,
}
PLAIN_URL = re.compile(r"https?://(?:[\w.~-]+|\[[\da-f:.]+\])(?::(\d{1,5}))?(/[^?#\0- \ud800-\udfff]*)?", re.I | re.A)
# The first that fits a path counts. Only those with a verb send a message.
POSTED_ROUTE = re.compile(
    r"/(?:message:(send|stream)|tasks/[^/]+?(:cancel|:subscribe|/pushNotificationConfigs(?:/[^/]+)?)?)/?\Z", re.I
)
TWO_CALLS = "the request could be taken for two different calls"


class Route(NamedTuple):
    dialect: str
    streams: bool
    prefix: str = ""  # in HTTP+JSON, the path before the route and any /v1


@dataclass
class Call:
    dialect: str
    task_id: str
    streams: bool = False
    blocks: bool = False
    digest: str = ""  # of its message; a poll has none


@dataclass(kw_only=True)
class Request(Call):
    message_id: str
    parts: list[Object]
    prefix: str
    address: str
    tenantless: str  # the address, were the prefix to name no tenant
    signature: Any
    may_poll: bool = True


def path_of(url: str) -> str:
    """URL parsers differ, so only the form in which a client saves one is read."""
    with suppress(UnicodeError):
        if (found := PLAIN_URL.fullmatch(url)) and int(found[1] or 0) <= 65535:
            path = unquote(found[2] or "/", errors="strict")
            if not (re.search(r"[/\\]\.\.?([/\\;]|\Z)", path) or re.search("%(?![0-9a-fA-F]{2})", url)):
                return path
    raise Stop("MALFORMED", "the request's url is not a plain one; a2a-receipts verify may read it")


def route_of(path: str, version: str) -> Route | None:
    for spelling in (path, re.sub(r"[/\\]+", "/", re.sub(";[^/]*", "", path)).rstrip("/ \t\r\n")):
        if (found := POSTED_ROUTE.search(spelling)) and any(found.groups()):
            need(found[1], "the request sends no message")
            base, streams = spelling[: found.start()], found[1].casefold() == "stream"
            is_old = base.lower().endswith("/v1") and not version.startswith("1")
            return Route(REST_03, streams, base[:-3]) if is_old else Route(REST_1, streams, base)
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
    route, method = route_of(path_of(url), version), body.get("method")
    rpc = SENDING_METHODS.get(method) if type(method) is str else None
    need(route or rpc, "the request sends no message")
    need(not may_be_push(body.get("result")), TWO_CALLS)
    if route and not (rpc and body.keys() <= {"jsonrpc", "id", "method", "params"}):
        need(not may_be_rpc(body) and (route.dialect == REST_03 or body.get("request") is None), TWO_CALLS)
        return request_of(route, body, may_block=not route.streams)
    need(not may_be_push(body), TWO_CALLS)
    streams, params = "stream" in str(method).lower(), member(exact_case(body), "params", dict)
    request = request_of(Route(str(rpc), streams or bool(route and route.streams)), params, may_block=not streams)
    request.may_poll = route is None
    return request


def asks_to_wait(params: Object, dialect: str) -> bool:
    asked = member(params, "configuration", dict)
    is_old = dialect in (RPC_03, REST_03)
    return bool(member(asked, "blocking", bool) if is_old else not member(asked, "returnImmediately", bool))


def request_of(route: Route, params: Object, *, may_block: bool) -> Request:
    dialect, streams, prefix = route
    message = member(params, "message", dict, "request" if dialect == REST_03 else "")
    for holder in (params, params.get("message"), params.get("request")):
        exact_case(holder if type(holder) is dict else {})
    tenant = prefix.strip("/") or (member(params, "tenant", str) if dialect in (RPC_1, REST_1) else "")
    need(len(tenant) <= MAX_ID, "the tenant is too long")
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
        may_block and asks_to_wait(params, dialect),
        said,
        message_id=message_id,
        parts=parts,
        prefix=prefix,
        address=digest(facts | {"path": prefix.rpartition("/")[2]}),
        tenantless=digest(facts | {"path": ""}),
        signature=child(params.get("metadata"), f"{SLOT}/caller"),
    )


def bind_request(found: Verdict, request: Request) -> Verdict:
    listed = claims_of(receipt := found["receipt"], "a2a.request")
    ours = [each for each in listed if each.get("evidence_sha256") == request.digest]
    if not ours:
        return refuse(found, "REQUEST_MISMATCH", "the receipt does not answer the message that was sent")
    if len(ours) < len(listed):
        found["not_checked"].append("the task's other messages, which this client did not send")
    bases = {str(each.get("address_sha256", "")): each.get("base", "") for each in ours}
    if [*bases] == [""]:
        found["not_checked"].append("the tenant, the ids and the exact large integers of your message")
    elif request.address not in bases:
        # An agent that saw no tenant in the path is right if the prefix dialled is where it says that it lives.
        card_path = re.sub(r"(?is)\A([a-z][a-z\d+.-]*:)?(//[^/?#]*)?|[?#].*", "", receipt["subject_card"])
        home, base = card_path.removesuffix("/.well-known/agent-card.json"), bases.get(request.tenantless)
        if type(base) is not str or request.prefix not in (base, home + base):
            why = "the agent got the message with another tenant, context, task, reference or integer"
            refuse(found, "REQUEST_MISMATCH", why)
    return found
