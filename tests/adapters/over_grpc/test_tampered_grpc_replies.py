"""What the official SDK's application ends up holding when a relay changes the agent's replies."""

import random
from contextlib import suppress

import grpc
import pytest
from a2a import types as t
from a2a.client.errors import A2AClientError
from a2a.types.a2a_pb2_grpc import A2AServiceStub
from a2a.utils.errors import A2AError
from support import DID
from support.grpc_agents import UNKNOWN_FIELD, asking, grpc_agent, official, say, slot

from a2a_receipts import ReceiptRefused
from a2a_receipts.adapters.grpc import receipts_channel_factory

SLOT = "signed-receipts/v1"


def messages_in(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            inner = value.values() if field.message_type.GetOptions().map_entry else value
            for each in [value] if hasattr(value, "DESCRIPTOR") else inner:
                yield from messages_in(each)


def named(replies, name):
    return [each for reply in replies for each in messages_in(reply) if name == each.DESCRIPTOR.name]


def last(replies):
    return getattr(replies[-1], replies[-1].WhichOneof("payload"))


def first_part(replies):
    return named(replies, "Artifact")[0].parts[0]


def only_unknown_content(replies):
    named(replies, "Artifact")[0].parts.add().MergeFromString(UNKNOWN_FIELD)


def merged_twice(replies):
    """protobuf merges a field that is given twice."""
    more = type(replies[-1])()
    more.task.artifacts.add(artifact_id="more").parts.add(text="forged")
    replies[-1] = replies[-1].SerializeToString() + more.SerializeToString()


EDITS = {
    "text": lambda replies: setattr(first_part(replies), "text", "forged"),
    "one more part": lambda replies: named(replies, "Artifact")[0].parts.add(text="forged"),
    "no receipt": lambda replies: last(replies).ClearField("metadata"),
    "failed": lambda replies: setattr(last(replies).status, "state", 4),
    "running": lambda replies: setattr(last(replies).status, "state", 2),
    "unknown state": lambda replies: setattr(last(replies).status, "state", 99),
    "NaN": lambda replies: last(replies).metadata.update({"n": float("nan")}),
    "no such time": lambda replies: setattr(last(replies).status.timestamp, "seconds", 2**60),
    "empty": lambda replies: replies[-1].Clear(),
    "not protobuf": lambda replies: replies.__setitem__(-1, b"\xff"),
    "unknown content": only_unknown_content,
    "merged": merged_twice,
}


def has_ended(events):
    return any(status.state in (3, 4, 5, 7) for status in named(events, "TaskStatus"))


@pytest.mark.parametrize("hold_stream", [False, True])
async def test_a_changed_outcome_never_arrives(relay, version, streaming, hold_stream, trust):
    async with official(relay.target, version, streaming, hold_stream=hold_stream, **trust) as client:
        for name, relay.replies in EDITS.items():
            with pytest.raises(ReceiptRefused):
                await say(client, "a-b", held := [])
                pytest.fail(f"{name} was accepted")
            assert not has_ended(held) and not (held and (hold_stream or not streaming)), name


@pytest.mark.parametrize(
    "edit",
    [
        lambda replies: replies.pop(),
        lambda replies: replies.pop(-2),
        lambda replies: replies.append(replies[-2]),
        lambda replies: replies.insert(-1, grpc.StatusCode.INTERNAL),
        lambda replies: replies.clear(),
    ],
    ids=["no end", "a chunk less", "a chunk after the end", "an error after content", "nothing"],
)
async def test_a_changed_stream_is_refused(relay, version, edit, trust):
    relay.replies = edit
    async with official(relay.target, version, True, **trust) as client:
        with pytest.raises(ReceiptRefused):
            await say(client, "a-b", held := [])
    assert not has_ended(held)


async def test_an_error_before_content_is_the_agents_own(relay, version, streaming, trust, verdicts):
    relay.replies = lambda replies: replies.insert(int(streaming), grpc.StatusCode.PERMISSION_DENIED)
    async with official(relay.target, version, streaming, **trust) as client:
        with pytest.raises(A2AClientError, match="PERMISSION_DENIED"):
            await say(client, "a")
    assert verdicts == []


async def test_unknown_fields_do_not_reach_the_application(relay, streaming, trust):
    def everywhere(replies):
        for each in [each for reply in replies for each in messages_in(reply)]:
            each.MergeFromString(UNKNOWN_FIELD)

    relay.replies = everywhere
    async with official(relay.target, "1.0", streaming, **trust) as client:
        events = await say(client, "a-b")
    assert slot(events[-1]) and not any(b"secret" in each.SerializeToString() for each in events)


async def test_a_changed_request_or_another_task_is_noticed(relay, version, streaming, trust):
    async with official(relay.target, version, streaming, **trust) as client:
        one, other = [(await say(client, text))[0].task.id for text in "ab"]
        relay.request = lambda request: request.ParseFromString(
            request.SerializeToString().replace(one.encode(), other.encode()).replace(b"honest", b"forged")
        )
        with pytest.raises(ReceiptRefused):
            await client.get_task(t.GetTaskRequest(id=one))
        with pytest.raises(ReceiptRefused, match="REQUEST_MISMATCH"):
            await say(client, "honest")


async def test_messages_pauses_lists_and_cards_are_bound(relay, streaming, trust):
    async with official(relay.target, "1.0", streaming, strict=True, verify_cards=True, **trust) as client:
        await say(client, "a")
        relay.replies = lambda replies: setattr(named(replies, "Part")[0], "text", "forged")
        for call in (say(client, "chat"), say(client, "a pause")):
            with pytest.raises(ReceiptRefused):
                await call
        relay.replies = EDITS["text"]
        with pytest.raises(ReceiptRefused):
            await client.list_tasks(t.ListTasksRequest(include_artifacts=True))
        relay.replies = lambda replies: setattr(replies[0].supported_interfaces[0], "url", "elsewhere.example")
        with pytest.raises(ReceiptRefused, match="BAD_SIGNATURE"):
            await client.get_extended_agent_card(t.GetExtendedAgentCardRequest())


async def test_no_changed_byte_changes_what_is_accepted(relay, version, streaming, trust):
    chance, accepted = random.Random(0), 0

    def change_a_byte(replies):
        data = bytearray(replies[at := chance.randrange(len(replies))].SerializeToString())
        data[chance.randrange(min(len(data), 260))] ^= 1 << chance.randrange(8)
        replies[at] = bytes(data)

    relay.replies = change_a_byte
    async with official(relay.target, version, streaming, strict=True, **trust) as client:
        for _ in range(16):
            with suppress(ReceiptRefused, A2AError, ValueError):
                events = await say(client, "ab-cd")
                assert [part.text for each in named(events, "Artifact") for part in each.parts] == ["ab", "cd"]
                assert named(events, "TaskStatus")[-1].state == t.TaskState.TASK_STATE_COMPLETED
                accepted += 1
    assert accepted < 16


async def test_without_enforcing_all_arrives_with_a_verdict(relay, streaming, trust, verdicts):
    async with official(relay.target, "1.0", streaming, enforce=False, **trust) as client:
        count = len(await say(client, "a-b"))
        for name in ("text", "NaN", "unknown content"):
            relay.replies = EDITS[name]
            assert len(await say(client, "a-b")) == count
    assert [bool(each) for each in verdicts] == [True, False, False, False]


async def test_the_issuer_must_be_the_targets(agent, verifier):
    for pins in (None, {"https://127.0.0.1": DID}):
        async with official(agent, verifier=verifier, issuer=pins) as client:
            with pytest.raises(ReceiptRefused, match="UNEXPECTED_ISSUER"):
                await say(client, "a")
    async with official(f"dns:///{agent}", verifier=verifier, issuer={f"https://{agent}": DID}) as client:
        assert await say(client, "a")


@pytest.mark.parametrize(
    ("target", "accepted"),
    [("agent.example", True), ("agent.example:443", True), ("agent.example:1", False), ("xds:///agent.example", False)],
)
async def test_an_unpinned_issuer_is_the_did_web_dialled(agent, verifier, target, accepted):
    verdicts, options = [], {"enforce": False, "verifier": verifier}
    factory = receipts_channel_factory(
        lambda _, **more: grpc.aio.insecure_channel(agent, **more), on_verdict=verdicts.append, **options
    )
    async with factory(target) as channel:
        await A2AServiceStub(channel).SendMessage(asking("a"), metadata=[("a2a-version", "1.0")])
    assert [bool(each) for each in verdicts] == [accepted]


async def test_an_agent_without_receipts_is_refused(version, streaming, trust):
    async with grpc_agent(None) as target, official(target, version, streaming, **trust) as client:
        with pytest.raises(ReceiptRefused, match="NO_RECEIPT"):
            await say(client, "a")


async def test_a_call_that_cannot_be_checked_is_not_sent(agent, trust):
    async with official(agent, "0.3", **trust) as client:
        for task_id in ("a/b", "a:cancel", "..", ""):
            with pytest.raises(ReceiptRefused, match="one task"):
                await client.get_task(t.GetTaskRequest(id=task_id))
    async with receipts_channel_factory(grpc.aio.insecure_channel, **trust)(agent) as channel:
        for path in ("/lf.a2a.v1.A2AService/GetTask", "/lf.a2a.v2.A2AService/GetTask", "/a2a.v1.A2AService/ListTasks"):
            with pytest.raises(ReceiptRefused, match="MALFORMED"):
                await channel.unary_unary(path)(b"")
