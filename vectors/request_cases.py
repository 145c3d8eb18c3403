"""Requests, and the a2a.request claim of each. What goes into its address is written out with the case."""

import json

from . import kit
from .kit import digest

FILE = kit.FILE.with_name("requests.json")
HEADER = {"version": 1, "about": "Model-labelled vectors of a2a-receipts. vectors/generate.py explains the members."}
PARTS = [{"text": "hello"}]
MESSAGE = {"messageId": "m-1", "role": "ROLE_USER", "parts": PARTS}


def rpc(message=MESSAGE, method="SendMessage", **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": message, **params}}


def case(name, what, body, url_path="/", base="", parts=PARTS, **address):
    request = digest({"messageId": "m-1", "parts": parts})
    facts = {"ids": [], "integers": "", "messageId": "m-1", "path": "", "request": request, "tenant": ""} | address
    claim = {"type": "a2a.request", "detail": "message", "evidence_sha256": request, "address_sha256": digest(facts)}
    sent = {"path": url_path, "body_text": json.dumps(body), "base": base}
    return {"id": name, "what": what, **sent, "address": facts, "claim": claim | ({"base": base} if base else {})}


def cases():
    yield case("plain", "A first message.", rpc())
    yield case("0.3-jsonrpc", "The same claim.", rpc(MESSAGE | {"role": "user", "kind": "message"}, "message/send"))
    yield case("jsonrpc-path", "A JSON-RPC endpoint's path is not bound.", rpc(), "/acme")
    yield case("tenant", "A tenant in the body.", rpc(tenant="acme"), tenant="acme")
    named = MESSAGE | {"taskId": "t-1", "contextId": "c-1", "referenceTaskIds": ["t-0"]}
    ids = [["contextid", "c-1"], ["referencetaskids", ["t-0"]], ["taskid", "t-1"]]
    yield case("ids", "A later turn.", rpc(named), ids=ids)
    yield case(
        "ids-empty", "These are absent.", rpc(MESSAGE | {"taskId": "", "contextId": None, "referenceTaskIds": []})
    )
    respelled = MESSAGE | {"context_id": "c-1", "ReferenceTaskIDs": ["t-0"]}
    yield case("ids-respelled", "Sorted as sent, and written folded.", rpc(respelled), ids=[ids[1], ids[0]])
    large, exact = MESSAGE | {"parts": [{"data": {"n": 2**53 + 1}}]}, digest([[0, 0, "9007199254740993"]])
    yield case(
        "integer", "Only the address has it exactly.", rpc(large), parts=[{"data": {"n": 2.0**53}}], integers=exact
    )
    rest = {"message": MESSAGE}
    yield case("rest", "No prefix.", rest, "/message:send")
    yield case("rest-tenant", "The last segment of the prefix.", rest, "/a2a/acme/message:send", path="acme")
    yield case("rest-base", "The agent's own prefix is no tenant.", rest, "/a2a/message:send", "/a2a")
    yield case("rest-base-and-tenant", "A tenant after it.", rest, "/a2a/acme/message:send", "/a2a", path="acme")
    old = {"message": kit.edited(MESSAGE, parts=kit.ABSENT, content=PARTS)}
    yield case("0.3-rest", "/v1 belongs to the route.", old, "/acme/v1/message:send", path="acme")
