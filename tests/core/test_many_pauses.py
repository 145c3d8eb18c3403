"""What a client remembers at each pause of a stream: all that was delivered, for no more work than what changed."""

import json
import sys

import pytest
from support import DID
from support.calls import send
from yarl import URL

from a2a_receipts import Limits
from a2a_receipts.core.client import ClientCall
from a2a_receipts.core.conversations import Conversations
from a2a_receipts.core.needs import Compute
from a2a_receipts.verify.expectations import Expectations
from a2a_receipts.wire.dialects import RPC_1
from a2a_receipts.wire.events import ARTIFACT, STATUS, TASK, Event
from a2a_receipts.wire.own_calls import read_own_call

ORIGIN = "https://agent.example"
KEY = ORIGIN, "", "t"


def status(state):
    return Event(STATUS, {"taskId": "t", "status": {"state": f"TASK_STATE_{state}"}}, (), RPC_1)


def artifact(name):
    return {"artifactId": str(name), "parts": [{"text": "x"}]}


def chunk(name, append=False):
    return Event(ARTIFACT, {"taskId": "t", "artifact": artifact(name), "append": append}, (), RPC_1)


def task(state, names=()):
    body = {"id": "t", "status": {"state": f"TASK_STATE_{state}"}, "artifacts": list(map(artifact, names))}
    return Event(TASK, body, (), RPC_1)


PAUSE, WORKING = status("INPUT_REQUIRED"), status("WORKING")


def turn(conversations, **ids):
    """Gives a function that feeds the events of one streaming call."""
    own = read_own_call(None, "/", json.dumps(send(method="SendStreamingMessage", **ids)).encode())
    call = ClientCall(own, URL(ORIGIN), Expectations(DID, allow_messages=False, strict=False), conversations, Limits())

    def feed(*events):
        for event in events:
            for need in call.receive_event(event, 0):
                assert type(need) is Compute
                need.work(*need.arguments)

    return feed


def lines_run(events):
    def count(*_):
        nonlocal lines
        lines += 1
        return count

    lines, feed, before = 0, turn(Conversations(Limits())), sys.gettrace()
    sys.settrace(count)
    try:
        feed(task("WORKING"), *events)
    finally:
        sys.settrace(before)
    return lines


@pytest.mark.parametrize(
    "stream",
    [
        lambda count: [each for name in range(count) for each in (chunk(name), PAUSE)],
        lambda count: [each for name in range(count) for each in (WORKING, chunk(name), PAUSE)],
        lambda count: [*map(chunk, range(count)), *[PAUSE] * count],
        lambda count: [task("INPUT_REQUIRED", range(3))] * count,
    ],
    ids=["artifacts while paused", "artifacts between pauses", "all artifacts first", "whole tasks"],
)
def test_ten_times_the_pauses_take_ten_times_the_work(stream):
    assert lines_run(stream(300)) < 10.5 * lines_run(stream(30))


def parts(delivered):
    return [(name, [run.parts for run in runs]) for name, runs in delivered.items()]


def test_each_pause_remembers_all_the_turns_so_far():
    conversations = Conversations(Limits())
    turn(conversations)(task("WORKING", "ab"), PAUSE, WORKING, chunk("c"), PAUSE)
    second = turn(conversations, taskId="t")
    second(WORKING, chunk("a", append=True), PAUSE)
    at_first_pause = conversations.delivered(KEY)
    second(WORKING, chunk("a", append=True), chunk("d"))
    assert conversations.delivered(KEY) is None
    second(PAUSE, PAUSE)
    assert parts(conversations.delivered(KEY)) == [("a", [1, 2]), ("b", [1]), ("c", [1]), ("d", [1])]
    assert parts(at_first_pause) == [("a", [1, 1]), ("b", [1]), ("c", [1])]


def test_a_whole_task_replaces_what_was_remembered():
    conversations = Conversations(Limits())
    turn(conversations)(task("INPUT_REQUIRED", "abc"))
    turn(conversations, taskId="t")(task("WORKING", "ba"), PAUSE)
    assert parts(conversations.delivered(KEY)) == [("b", [1]), ("a", [1])]


def test_what_is_remembered_stays_within_its_bytes():
    conversations = Conversations(Limits(remembered_bytes=10_000))
    feed = turn(conversations)
    feed(task("WORKING"), *[chunk("a"), PAUSE] * 100)
    assert conversations.delivered(KEY)
    feed(*[each for name in range(13) for each in (chunk(name), PAUSE)])
    assert conversations.delivered(KEY) is None
