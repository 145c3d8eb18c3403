"""Callers' signatures with their requests, and acknowledgements with the receipts that they name."""

import json

from . import kit
from .kit import ABSENT, GOOD, digest, edited
from .request_cases import HEADER, MESSAGE, PARTS, rpc

__all__ = ["FILE", "HEADER", "cases"]

FILE = kit.FILE.with_name("callers.json")
SLOT = "signed-receipts/v1/caller"
CALLER, AGENT = kit.DID, kit.OTHER_DID  # the caller has the kit's usual key
REQUEST = digest({"messageId": "m-1", "parts": PARTS})
OUTCOME = {"type": "a2a.outcome", "detail": "completed", "evidence_sha256": digest("an outcome")}


def asks(agent=AGENT, request=REQUEST, **address):
    facts = {"ids": [], "integers": "", "messageId": "m-1", "path": "", "request": request, "tenant": ""} | address
    return {"type": "a2a.asks", "detail": agent, "evidence_sha256": request, "address_sha256": digest(facts)}


def signature(*claims):
    return kit.receipt(task_id="request:" + "0" * 32, claims=list(claims or [asks()]))


def signed(name, what, body=None, receipt=None, *, path="/", base="", home="", refusals=(), outcome=GOOD, **more):
    receipt, body = receipt or signature(), body or rpc()
    if "params" in body:
        body = body | {"params": body["params"] | {"metadata": {SLOT: receipt}}}
    else:
        body = body | {"metadata": {SLOT: receipt}}
    where = {"kind": "request", "agent": AGENT, "path": path, "base": base, "home": home}
    return kit.case(name, what, outcome, json.dumps(body), member="body", refusals=refusals, **where, **more)


def signatures():
    other = {"refusals": ["REQUEST_MISMATCH"]}
    yield signed("signed", "A first message.")
    yield signed(
        "0.3-jsonrpc", "The same signature.", rpc(MESSAGE | {"role": "user", "kind": "message"}, "message/send")
    )
    yield signed("rest", "The same signature.", {"message": MESSAGE}, path="/message:send")
    old = {"message": edited(MESSAGE, parts=ABSENT, content=PARTS)}
    yield signed("0.3-rest", "The same signature.", old, path="/v1/message:send")
    yield signed("streamed", "The method is not bound.", rpc(method="SendStreamingMessage"))
    yield signed("further-claim", "Other claims are ignored.", None, signature(asks(), {"type": "note", "detail": ""}))
    yield signed("other-text", "A copy.", rpc(MESSAGE | {"parts": [{"text": "pay"}]}), **other)
    yield signed("other-id", "A copy.", rpc(MESSAGE | {"messageId": "m-2"}), **other)
    yield signed("other-task", "A copy.", rpc(MESSAGE | {"taskId": "t-1"}), **other)
    yield signed("other-tenant", "A copy.", rpc(tenant="acme"), **other)
    yield signed("ambiguous", "A part has two contents.", rpc(MESSAGE | {"parts": [{"text": "", "url": ""}]}), **other)
    yield signed("no-address", "The address is due.", None, signature(edited(asks(), address_sha256=ABSENT)), **other)
    rounded = signature(asks(request=digest({"messageId": "m-1", "parts": [{"data": 2.0**53}]})))
    yield signed("integer", "Signed as 2^53.", rpc(MESSAGE | {"parts": [{"data": 2**53}]}), rounded)
    yield signed("other-integer", "The same double.", rpc(MESSAGE | {"parts": [{"data": 2**53 + 1}]}), rounded, **other)
    rest, prefixed = {"message": MESSAGE}, signature(asks(path="a2a"))
    yield signed("prefix", "The agent knows no prefix.", rest, prefixed, path="/a2a/message:send")
    yield signed("own-prefix", "The agent knows it.", rest, prefixed, path="/a2a/message:send", base="/a2a")
    yield signed("dropped-prefix", "A gateway dropped it.", rest, prefixed, path="/message:send", home="/a2a")
    yield signed("dropped-tenant", "Nothing explains that.", rest, prefixed, path="/message:send", **other)
    yield signed("added-tenant", "A copy.", rest, prefixed, path="/a2a/acme/message:send", base="/a2a", **other)
    yield signed("other-agent", "A copy.", None, signature(asks("did:web:third.example")), refusals=["AGENT_MISMATCH"])
    wrong = {"refusals": ["WRONG_KIND"]}
    answered = asks() | {"type": "a2a.request"}
    yield signed("a-tasks-receipt", "It names the same request.", None, signature(OUTCOME, answered), **wrong)
    yield signed("beside-an-outcome", "Two statements.", None, signature(asks(), OUTCOME), **wrong)
    yield signed("two-agents", "Two statements.", None, signature(asks(), asks("did:web:third.example")), **wrong)
    forged = kit.receipt(kit.STRANGER, claims=[asks()])
    yield signed("forged", "Another key under the caller's name.", None, forged, outcome=kit.NOT_LISTED)


def answer(caller=CALLER):
    cites = {"type": "a2a.caller", "detail": caller, "evidence_sha256": signature()["content_id"]}
    return kit.receipt(kit.STRANGER, f"{AGENT}#k1", issuer=AGENT, claims=[OUTCOME, cites])


def acknowledging(name, what, receipt, refusals=(), *, task_id="t-1", beside=(), **changes):
    claim = {"type": "a2a.acknowledges", "detail": AGENT, "evidence_sha256": receipt["content_id"]} | changes
    given = kit.receipt(task_id=task_id, claims=[claim, *beside])
    return kit.case(name, what, GOOD, given, refusals=refusals, kind="acknowledgement", acknowledged=receipt)


def acknowledgements():
    other = ["ANSWER_MISMATCH"]
    yield acknowledging("acknowledged", "By the caller whom the receipt cites.", answer())
    yield acknowledging("other-receipt", "Another content_id.", answer(), other, evidence_sha256=digest("another"))
    yield acknowledging("other-issuer", "Another agent.", answer(), other, detail="did:web:third.example")
    yield acknowledging("other-task-id", "Another task.", answer(), other, task_id="t-2")
    yield acknowledging("bystander", "The receipt cites someone else.", answer("did:web:third.example"), other)
    yield acknowledging("a-citation", "It only cites the receipt.", answer(), ["WRONG_KIND"], type="a2a.upstream")
    yield acknowledging("also-asks", "Two statements.", answer(), ["WRONG_KIND"], beside=[asks()])


def cases():
    return [*signatures(), *acknowledgements()]
