"""A reply passes as an error, as an unfinished task or under an accepted receipt. Nothing else does."""

import json

import pytest
from support.intermediary import SLOT, unwrap

from a2a_receipts import ReceiptRefused

ERROR = {"jsonrpc": "2.0", "id": 1, "error": {"code": -32603, "message": "broken"}}
UNANSWERED = "a message of yours that got no answer, and that the receipt does not list"


def forge(reply):
    reply.parts[-1]["text"] = "forged"


def raw(body, status=200):
    return lambda reply: vars(reply).update(status=status, raw=body, headers={"Content-Type": "application/json"})


def an_error(caller):
    return raw(json.dumps(ERROR).encode(), 200 if caller.rpc else 500)


async def test_a_task_inside_a_string(connect, between, refused):
    caller = connect()
    task = json.dumps({"task": (await caller.send("a"))[0] | {"metadata": {}}})
    for status in (200, 500):
        for error in (None, False, 0, "", {}, ERROR["error"]):
            between.tamper(
                raw(json.dumps({"jsonrpc": "2.0", "id": 1, "error": error, "result": task}).encode(), status)
            )
            await refused(caller, caller.send("a"), "MALFORMED")
    caller = connect("0.3-rest")
    between.tamper(raw(json.dumps(task).encode()))
    await refused(caller, caller.call("get", id="another"), "MALFORMED")


async def test_an_error_with_the_status_of_a_success(connect, between, refused):
    caller = connect("1.0-rest")
    between.tamper(raw(json.dumps(ERROR).encode()))
    await refused(caller, caller.send("a"), "MALFORMED")


@pytest.mark.parametrize("names", [[], ["error"], ["error "], ["error\t"], ["Error"], ["error", "message"]])
async def test_chunks_that_end_in_anything_like_an_error(caller, between, names):
    for data in ("{}", "broken", json.dumps(ERROR)):

        def end_in_error(reply, data=data):
            forge(reply)
            reply.events.pop()
            reply.raw = reply.encode() + "".join([*(f"event: {n}\n" for n in names), f"data: {data}\n\n"]).encode()

        between.tamper(end_in_error)
        with pytest.raises(ReceiptRefused):
            await caller.send("a-b", "stream")


async def test_the_agents_own_error_arrives_before_the_refusal(connect, between):
    def fail(reply):
        reply.events[-1] = ERROR

    caller = connect()
    between.tamper(fail)
    with pytest.raises(ReceiptRefused, match="ended with an error"):
        await caller.send("a", "stream")
    assert b"broken" in caller.received


async def test_a_task_with_content_and_no_state(caller, between, refused):
    task_id = await caller.begin("a")
    between.tamper(lambda reply: (forge(reply), reply.last.pop("status"), reply.last.pop("metadata")))
    await refused(caller, caller.call("get", id=task_id), "NO_RECEIPT")


async def test_an_edited_later_turn_whose_reply_became_an_error(caller, between, operation, refused):
    task_id = await caller.begin("a pause")
    between.edit_request = lambda body: body.replace(b"alice", b"mallory")
    between.tamper(an_error(caller))
    await caller.send("pay alice", operation, taskId=task_id)
    await refused(caller, caller.poll(task_id, "completed"), "REQUEST_MISMATCH")


@pytest.mark.parametrize("dialect", ["1.0-jsonrpc", "0.3-jsonrpc"])  # the SDK's REST routes refuse it themselves
async def test_a_later_turn_edited_so_that_the_agents_middleware_cannot_read_it(caller, between, refused):
    task_id = await caller.begin("a pause")
    between.edit_request = lambda body: body.replace(b'"pay alice"', b'"pay alice", "text": "pay mallory"')
    between.tamper(an_error(caller))
    await caller.send("pay alice", taskId=task_id)
    await refused(caller, caller.poll(task_id, "completed"), "REQUEST_MISMATCH")


async def test_a_later_turn_whose_reply_was_only_lost(caller, between):
    task_id = await caller.begin("a pause")
    between.tamper(an_error(caller))
    await caller.send("b", taskId=task_id)
    await caller.poll(task_id, "completed")
    (verdict,) = caller.verdicts
    assert verdict.accepted and not any("message" in each for each in verdict.not_checked)


@pytest.mark.parametrize("then", ["answers again", "cancels", "had finished"])
async def test_a_message_that_the_agent_refused_does_not_spoil_the_task(caller, between, then):
    task_id = await caller.begin("a pause")
    if then == "had finished":
        await caller.send("b", taskId=task_id)
    between.edit_request = lambda body: b"{}"
    between.tamper(an_error(caller))
    await caller.send("refused", taskId=task_id)
    if then != "had finished":
        await (caller.call("cancel", id=task_id) if then == "cancels" else caller.send("b", taskId=task_id))
    await caller.call("get", id=task_id)
    assert [each.accepted for each in caller.verdicts] == [True, True]
    assert UNANSWERED in caller.verdicts[-1].not_checked


async def test_reading_a_refused_task_again_fares_no_better(caller, between, refused):
    between.edit_request = lambda body: body.replace(b"alice", b"mallory")
    verdict = await refused(caller, caller.send("pay alice"), "REQUEST_MISMATCH")
    await refused(caller, caller.call("get", id=verdict.receipt["task_id"]), "REQUEST_MISMATCH")


@pytest.mark.parametrize("began_here", [True, False])
async def test_artifacts_swapped_on_a_later_turn(caller, connect, between, refused, began_here):
    def swap(reply):
        reply.events[-2], reply.events[-3] = reply.events[-3], reply.events[-2]

    task_id = await (caller if began_here else connect(caller.dialect)).begin("a pause")
    between.tamper(swap)
    await refused(caller, caller.send("b c", "stream", taskId=task_id), "OUTCOME_MISMATCH")


async def test_events_that_some_readers_would_miss_are_handed_on_so_that_none_does(caller, between):
    between.tamper(lambda reply: setattr(reply, "raw", b"\xef\xbb\xbf" + reply.encode().rstrip()))
    events = await caller.send("a", "stream")
    assert caller.received.startswith(b"data: ") and caller.received.endswith(b"}\n\n")
    assert caller.verdicts[-1].receipt == unwrap(events[-1])[1]["metadata"][SLOT]


async def test_a_keep_alive_cannot_carry_an_event(caller, between, refused):
    def smuggle(reply):
        genuine = reply.encode()
        forge(reply)
        reply.raw = b"event: ping\ndata: %b\n\n%b" % (json.dumps(reply.chunks[0]).encode(), genuine)

    between.tamper(smuggle)
    await refused(caller, caller.send("a", "stream"), "MALFORMED")
