"""Both sides of a call, driven by hand: no socket, no event loop and no key."""

import json

from support import DID
from support.calls import reply, send, task
from yarl import URL

from a2a_receipts import Limits, Verdict
from a2a_receipts.core import needs
from a2a_receipts.core.admission import Admission
from a2a_receipts.core.client import ClientCall
from a2a_receipts.core.conversations import Conversations
from a2a_receipts.core.issuing import Issuer
from a2a_receipts.core.server import ServerCall
from a2a_receipts.format.receipt import SLOT, draft
from a2a_receipts.format.results import Reason
from a2a_receipts.verify.expectations import Expectations
from a2a_receipts.wire.calls import read_call
from a2a_receipts.wire.own_calls import read_own_call

LIMITS = Limits()


def drive(steps, met):
    answer = None
    while True:
        try:
            met.append(need := steps.send(answer))
        except StopIteration as end:
            return end.value
        match need:
            case needs.Compute():
                answer = need.work(*need.arguments)
            case needs.InTime():
                answer = drive(need.steps, met)
            case needs.Sign():
                answer = draft(DID, "card", need.task_id, need.claims)[0] | {"signature": {"kid": f"{DID}#k"}}
            case needs.Keep():
                answer = need.receipt
            case needs.Verify():
                answer = Verdict(Reason.KEY_RESOLVED, "", need.receipt)


def test_what_the_server_signs_the_client_accepts():
    request, met = send(), []
    issuer = Issuer(DID, LIMITS, signs_cheaply=True, names_issuers=False)
    server = ServerCall(read_call(None, "/", request), issuer, LIMITS, can_fetch=False)
    assert drive(server.admit(Admission("refuse", LIMITS, single_use=False, names_issuers=False)), met) is None
    ((_, receipt, _),) = drive(server.receive(server.call.read_reply(reply(task=task())), 0), met)
    assert [type(each) for each in met if type(each) is not needs.Compute] == [needs.InTime, needs.Sign, needs.Keep]

    for text, accepted in (("answer", True), ("forged", False)):
        own = read_own_call(None, "/", json.dumps(request).encode())
        expected = Expectations(DID, allow_messages=False, strict=True)
        client = ClientCall(own, URL("https://agent.example"), expected, Conversations(LIMITS), LIMITS)
        shown = reply(task=task(text) | {"metadata": {SLOT: json.loads(receipt)}})
        drive(client.receive_whole(client.call.read_reply(shown), 0), met)
        assert met[-1].verdict.accepted is accepted
