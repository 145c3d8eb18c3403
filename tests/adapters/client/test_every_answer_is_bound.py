"""Messages, pauses, history, labels, exact integers and a request's address, through both clients."""

import json
import uuid

import pytest
from aiohttp import web
from support import serve
from support.callers import speller_app
from support.intermediary import SLOT, intermediary, unwrap
from support.scripted_agent import encode
from support.shells import serve_asgi, serve_proxy

from a2a_receipts import Interceptor, Limits, ReceiptRefused, Verifier
from a2a_receipts.adapters.aiohttp import receipts_middleware

REPLY_SLOT = SLOT + "/reply"
NOT_ALL = "that the reply shows all of the agent's messages"


def said(text, message_id=None):
    return {"messageId": message_id or str(uuid.uuid4()), "role": "ROLE_AGENT", "parts": [{"text": text}]}


class Talker:
    """Answers as Microsoft Agent Framework does: token by token in statuses, which move into the history."""

    def __init__(self):
        self.tokens = [said(text, "same") for text in ("Pay ", "1", "0", "0")]
        self.state, self.last, self.artifacts, self.keeps = "COMPLETED", None, [], True
        self.task, self.instead = {}, None

    async def answer(self, request):
        if self.instead:
            return await self.instead(request)
        body = await request.json() if request.body_exists else {}
        dialect = "1.0-jsonrpc" if "jsonrpc" in body else "1.0-rest"
        params = body.get("params", body)
        if "message" not in params:
            kept = self.task["history"][-params.get("historyLength", 99) :] if self.keeps else []
            return web.json_response(body=encode("task", self.task | {"history": kept}, dialect, bare=True))
        ids = {"id": params["message"].get("taskId") or str(uuid.uuid4()), "contextId": "c"}
        status = {"state": f"TASK_STATE_{self.state}"} | ({"message": said(self.last)} if self.last else {})
        self.task = ids | {"status": status, "artifacts": self.artifacts, "history": [params["message"], *self.tokens]}
        if "tream" not in body.get("method", request.path):
            return web.json_response(body=encode("task", self.task, dialect))
        about, working = {"taskId": ids["id"], "contextId": "c"}, {"state": "TASK_STATE_WORKING"}
        events = [
            ("task", ids | {"status": working, "history": [params["message"]]}),
            *(("statusUpdate", about | {"status": working | {"message": each}}) for each in self.tokens),
            *(("artifactUpdate", about | {"artifact": each}) for each in self.artifacts),
            ("statusUpdate", about | {"status": status}),
        ]
        text = b"".join(b"data: %b\n\n" % encode(*each, dialect) for each in events)
        return web.Response(body=text, content_type="text/event-stream")


@pytest.fixture
def talker():
    return Talker()


@pytest.fixture
async def talking(signer, talker, connect):
    """A function like `connect`, whose callers reach the talker through their `between`."""
    app = web.Application(middlewares=[receipts_middleware(Interceptor(signer))])
    app.router.add_route("*", "/{path:.*}", talker.answer)
    async with serve(app) as url, intermediary(url) as between:

        def make(dialect="1.0-jsonrpc", **options):
            caller = connect(dialect, url=between.url, **options)
            caller.between = between
            return caller

        yield make


def replace(old, new):
    def edit(reply):
        assert old in reply.encode()
        reply.raw = reply.encode().replace(old, new)

    return edit


def strip(reply):
    reply.last.pop("metadata")


async def test_an_answer_in_history_or_statuses(talking, operation, refused):
    def drop(count):
        if operation == "stream":
            return lambda reply: reply.drop(*reply.events[-1 - count : -1])
        return lambda reply: reply.last.update(history=reply.last["history"][:-count])

    def add_as_the_caller(reply):
        unwrap(reply.events[0])[1]["history"].append(said("Pay 900") | {"role": "ROLE_USER"})

    caller = talking()
    await caller.send("how much?", operation)
    (verdict,) = caller.verdicts
    assert verdict.accepted and verdict.kind == "task" and not any("history" in each for each in verdict.not_checked)
    for edit in (replace(b'"text": "1"', b'"text": "9"'), drop(1), drop(4), add_as_the_caller):
        caller.between.tamper(edit)
        await refused(caller, caller.send("how much?", operation), "OUTCOME_MISMATCH")


async def test_a_streamed_task_has_the_same_receipt_when_it_is_fetched(talking, trust):
    caller = talking()
    events = await caller.send("how much?", "stream")
    (task,) = await caller.call("get", id=events[0]["id"])
    assert task["metadata"] == events[-1]["metadata"] and list(task["metadata"]) == [SLOT]
    assert await trust["verifier"].verify_task(task)


async def test_a_view_of_the_last_messages_gets_a_supplement(talking, talker, trust, refused):
    caller = talking()
    task_id, read = await caller.begin("how much?"), caller.call
    (short,), (again,) = [await read("get", id=task_id, historyLength=2) for _ in range(2)]
    assert short["metadata"][SLOT] == caller.verdicts[0].receipt and short["metadata"] == again["metadata"]
    assert NOT_ALL in caller.verdicts[-1].not_checked and await trust["verifier"].verify_task(short)
    for edit in (replace(b'"text": "0"', b'"text": "9"'), lambda reply: reply.last["metadata"].pop(REPLY_SLOT)):
        caller.between.tamper(edit)
        await refused(caller, read("get", id=task_id, historyLength=2), "OUTCOME_MISMATCH")
    talker.keeps = False
    assert list((await read("get", id=task_id))[0]["metadata"]) == [SLOT] and NOT_ALL in caller.verdicts[-1].not_checked


async def test_labels_and_exact_integers(talking, talker, trust, operation, refused):
    parts = [{"data": {"account": 9007199254740993}}]
    talker.artifacts = [{"artifactId": "a", "name": "approved", "description": "final", "parts": parts}]
    caller = talking()
    await caller.send("a", operation)
    for old, new in ((b"approved", b"rejected"), (b'"final"', b"null"), (b"740993", b"740992")):
        caller.between.tamper(replace(old, new))
        await refused(caller, caller.send("a", operation), "OUTCOME_MISMATCH")
    (task,) = await caller.send("a")
    task["artifacts"][0]["parts"][0]["data"]["account"] *= 1.0
    assert "rounding" in str(await trust["verifier"].verify_task(task))


async def test_a_requests_address(talking, refused):
    caller = talking()
    request = caller.message("a", contextId="ours", referenceTaskIds=["one"]) | {"tenant": "acme"}
    request["message"]["parts"].append({"data": 9007199254740993})
    await caller.call("send", **request)
    for old, new in [
        (b"acme", b"rival"),
        (b"ours", b"theirs"),
        (b'"one"', b'"two"'),
        (b"740993", b"740992"),
        (b'"role"', b'"reference_task_ids": ["more"], "role"'),
    ]:
        caller.between.edit_request = lambda body, old=old, new=new: body.replace(old, new)
        await refused(caller, caller.call("send", **request), "REQUEST_MISMATCH")


async def test_a_tenant_in_the_path(talking, refused):
    strict, lenient = talking("1.0-rest", strict=True), talking("1.0-rest")

    def send(caller, dialled, reached):
        caller.between.edit_path = lambda path: path.replace(dialled, reached, 1)
        return caller.fetch(**caller.request("send", caller.message("a")) | {"path": f"{dialled}/message:send"})

    await send(strict, "/acme", "/acme")
    await refused(lenient, send(lenient, "/acme", "/rival"), "REQUEST_MISMATCH")
    await refused(lenient, send(lenient, "", "/rival"), "REQUEST_MISMATCH")
    await refused(strict, send(strict, "/acme", ""), "REQUEST_MISMATCH")
    await send(lenient, "/gateway", "")
    assert any("tenant" in each for each in lenient.verdicts[-1].not_checked)


async def test_a_message_reply(caller, connect, between, operation, refused):
    await caller.send("chat", operation)
    assert [(each.accepted, each.kind) for each in caller.verdicts] == [(True, "message")]
    old, lenient = bytes(caller.received), connect(caller.dialect, allow_messages=True)
    for edit, code in [
        (replace(b"no task", b"forged"), "OUTCOME_MISMATCH"),
        (lambda reply: setattr(reply, "raw", old), "REQUEST_MISMATCH"),
        (strip, "NO_RECEIPT"),  # by now the agent has shown that it signs them
    ]:
        for each in (caller, lenient):
            between.tamper(edit)
            await refused(each, each.send("chat", operation), code)
    between.tamper(strip)
    assert await connect(caller.dialect, allow_messages=True).send("chat", operation)


async def test_an_honest_pause_is_told_only_to_a_strict_client(caller, connect, operation):
    strict = connect(caller.dialect, strict=True)
    for each in (caller, strict):
        task_id = await each.begin("a pause", operation)
        assert SLOT not in (await each.call("get", id=task_id))[0]["metadata"]
        await each.send("b pause", operation, taskId=task_id)
    assert caller.verdicts == [] and [(each.accepted, each.kind) for each in strict.verdicts] == [(True, "pause")] * 3
    assert not any(claim["type"] == "a2a.outcome" for claim in strict.verdicts[0].receipt["claims"])


async def test_an_edited_stripped_or_old_pause(talking, talker, operation, refused):
    talker.state, talker.last = "INPUT_REQUIRED", "Shall I pay 100?"
    caller, strict = talking(), talking(strict=True)
    caller.between.tamper(strip)
    await caller.send("a", operation)  # a released agent would answer so
    caller.between.tamper(strip)
    await refused(strict, strict.send("a", operation), "NO_RECEIPT")
    task_id, old = await caller.begin("a", operation), bytes(caller.received)
    for edit, code in [
        (replace(b"pay 100", b"pay 900"), "OUTCOME_MISMATCH"),
        (replace(b'"text": "1"', b'"text": "9"'), "OUTCOME_MISMATCH"),
        (lambda reply: setattr(reply, "raw", old), "REQUEST_MISMATCH"),
        (strip, "NO_RECEIPT"),
    ]:
        caller.between.tamper(edit)
        await refused(caller, caller.send("b", operation, taskId=task_id), code)
        assert b"Shall I" not in caller.received


async def test_a_running_task_is_signed_for_a_strict_client(talking, talker, refused):
    talker.state, strict, caller = "WORKING", talking(strict=True), talking()
    task_id = await strict.begin("a", wait=False)
    await strict.call("get", id=task_id)
    assert [(each.accepted, each.kind) for each in strict.verdicts] == [(True, "progress")] * 2
    assert "metadata" not in (await caller.call("get", id=task_id))[0]
    for edit, code in ((replace(b'"text": "1"', b'"text": "9"'), "OUTCOME_MISMATCH"), (strip, "NO_RECEIPT")):
        strict.between.tamper(edit)
        await refused(strict, strict.call("get", id=task_id), code)


async def test_a_held_stream_shows_nothing_before_its_verdict(talking, talker, signer, refused):
    caller = talking(hold_stream=True)
    assert len(await caller.send("a", "stream")) == 6
    caller.between.tamper(replace(b'"text": "1"', b'"text": "9"'))
    await refused(caller, caller.send("a", "stream"), "OUTCOME_MISMATCH")
    assert caller.received == b""
    limits = Limits(body_bytes=600)
    small = talking(hold_stream=True, verifier=Verifier(did_documents={signer.did: signer.document}, limits=limits))
    assert "600 bytes" in (await refused(small, small.send("a", "stream"), "MALFORMED")).detail


async def test_an_unsigned_pause_opens_no_way_for_a_message_or_a_held_stream(talking, talker, refused):
    def add_a_message(reply):
        strip(reply)
        reply.events.insert(1, json.loads(encode("message", said("forged"), "1.0-jsonrpc")))

    talker.state = "INPUT_REQUIRED"
    for caller, edit in ((talking(), add_a_message), (talking(hold_stream=True), strip)):
        caller.between.tamper(edit)
        await refused(caller, caller.send("a", "stream"), "NO_RECEIPT")
        assert b"forged" not in caller.received


async def test_a_stream_cut_after_it_repeats_the_old_question(talking, talker):
    async def reopen(request):
        events = [
            ("task", talker.task),
            ("task", talker.task | {"status": talker.task["status"] | {"message": said("900?")}}),
        ]
        text = b"".join(b"data: %b\n\n" % encode(*each, "1.0-jsonrpc") for each in events)
        return web.Response(body=text, content_type="text/event-stream")

    talker.state, talker.last, caller = "INPUT_REQUIRED", "100?", talking(strict=True)
    task_id, talker.instead = await caller.begin("a"), reopen
    caller.between.tamper(lambda reply: reply.events.pop())
    with pytest.raises(ReceiptRefused, match="repeating the question"):
        await caller.send("b", "stream", taskId=task_id)


async def test_nothing_may_stand_beside_an_unexpected_wrapper(connect, between, refused):
    result = {"task": {"id": "t", "status": {"state": "working"}}, "messageId": "x", "parts": [{"text": "forged"}]}
    caller = connect("0.3-jsonrpc", strict=True)
    between.tamper(lambda reply: reply.events[0].update(result=result))
    await refused(caller, caller.send("a"), "MALFORMED")


async def test_nobody_else_can_put_an_unusual_form_into_a_stream(caller, between, refused):
    def append_at_first(reply):
        unwrap(reply.chunks[0])[1]["append"] = True

    def shout(reply):
        reply.last["status"]["state"] = "COMPLETED"

    for edit in (append_at_first, shout):
        between.tamper(edit)
        await refused(caller, caller.send("a-b", "stream"), "OUTCOME_MISMATCH")


async def test_a_later_turn_that_reaches_a_replica_with_another_ledger(connect, signer, dialect):
    async with (
        serve_asgi(speller_app(0)) as bare,
        serve_proxy(Interceptor(signer), bare) as first,
        serve_proxy(Interceptor(signer), bare) as second,
        intermediary(first) as balancer,
    ):
        caller = connect(dialect, url=balancer.url, strict=True)
        task_id = await caller.begin("a pause")
        balancer.upstream = second
        await caller.send("b", "stream", taskId=task_id)
    assert [(each.accepted, each.kind) for each in caller.verdicts] == [(True, "pause"), (True, "task")]
