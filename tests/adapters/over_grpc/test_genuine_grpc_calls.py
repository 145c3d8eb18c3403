"""The official SDK at both ends, with nobody in between."""

import asyncio
from contextlib import nullcontext

import grpc
import httpx
import pytest
from a2a import types as t
from a2a.server.request_handlers import GrpcHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import TaskUpdater
from a2a.types.a2a_pb2_grpc import A2AServiceServicer, A2AServiceStub, add_A2AServiceServicer_to_server
from a2a.utils.errors import TaskNotFoundError
from google.protobuf import json_format
from starlette.applications import Starlette
from support import DID, cli_async, doc_example
from support.callers import Speller
from support.grpc_agents import UNKNOWN_FIELD, asking, card_for, grpc_agent, official, request_handler, say, slot

from a2a_receipts import Interceptor, Limits, Policy, ReceiptRefused, Verifier, current_task
from a2a_receipts.adapters.asgi import ReceiptsMiddleware
from a2a_receipts.adapters.grpc import receipts_channel_factory
from a2a_receipts.adapters.httpx import ReceiptsTransport
from a2a_receipts.dispute import verify_evidence
from a2a_receipts.format.receipt import EXT_URI


@pytest.mark.parametrize("strict", [False, True])
async def test_tasks_pauses_and_messages_are_accepted(agent, version, streaming, strict, trust, verdicts):
    async with official(agent, version, streaming, strict=strict, **trust) as client:
        events = await say(client, "a-b \u2028é\n\ndata:")
        assert slot(await client.get_task(t.GetTaskRequest(id=events[0].task.id))) == slot(events[-1])
        assert (await say(client, "chat"))[0].message.parts[0].text == "no task"
        paused = (await say(client, "a-b pause"))[0].task
        await say(client, "c-d", task_id=paused.id, context_id=paused.context_id)
        with pytest.raises(TaskNotFoundError):
            await client.get_task(t.GetTaskRequest(id="none"))
    assert all(verdicts) and verdicts[0].receipt == slot(events[-1])
    assert [each.kind for each in verdicts] == ["task", "task", "message", *["pause"] * strict, "task"]


async def test_a_running_task_is_watched_and_canceled(agent, version, trust, verdicts):
    async with (
        official(agent, version, polling=True, **trust) as client,
        official(agent, version, True, **trust) as other,
    ):
        task_id = (await say(client, "a hang"))[0].task.id
        watching = other.subscribe(t.SubscribeToTaskRequest(id=task_id))
        await anext(watching)
        canceled = await client.cancel_task(t.CancelTaskRequest(id=task_id))
        assert slot([each async for each in watching][-1]) == slot(canceled) is not None
    assert [each.accepted for each in verdicts] == [True, True]


async def test_lists(agent, trust, verdicts):
    async with official(agent, **trust) as client:
        assert not (await client.list_tasks(t.ListTasksRequest())).tasks
        receipts = {(event := (await say(client, text))[0]).task.id: slot(event) for text in "ab"}
        whole = await client.list_tasks(t.ListTasksRequest(include_artifacts=True))
        bare = await client.list_tasks(t.ListTasksRequest())
    assert {each.id: slot(each) for each in whole.tasks} == receipts
    assert [slot(each) for each in bare.tasks] == [None, None] and [bool(each) for each in verdicts] == [True] * 4


async def test_the_extended_card_is_signed(agent, version, trust, verdicts):
    async with official(agent, version, verify_cards=True, **trust) as client:
        card = await client.get_extended_agent_card(t.GetExtendedAgentCardRequest())
    assert card.capabilities.extensions[0].params["issuer"] == DID and [bool(each) for each in verdicts] == [True]


class Counter(Speller):
    async def execute(self, context, event_queue):
        status = t.TaskStatus(state=t.TaskState.TASK_STATE_WORKING)
        await event_queue.enqueue_event(t.Task(id=context.task_id, context_id=context.context_id, status=status))
        await current_task().add_claim("counter.method", "by hand")
        numbers = {"n": [1, 1.5, -0.0, 2**53, 2**60, 1e21, 1e300, 5e-324], "empty": [{}, [], None, ""]}
        parts = [json_format.ParseDict({"data": numbers}, t.Part()), t.Part(raw=b"\xfb\xff"), t.Part(text="")]
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.add_artifact([*parts, *context.message.parts])
        await updater.complete()


@pytest.mark.parametrize("begins_over", ["grpc", "http"])
async def test_a_task_has_one_receipt_over_grpc_and_http(identity, begins_over, streaming, trust, verdicts):
    interceptor, handler = Interceptor(identity), request_handler(Counter())
    app = ReceiptsMiddleware(Starlette(routes=create_jsonrpc_routes(handler, "/rpc")), interceptor)
    http = httpx.AsyncClient(transport=ReceiptsTransport(transport=httpx.ASGITransport(app), **trust))

    async def rpc(method, params):
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return (await http.post("http://agent/rpc", json=call, headers={"A2A-Version": "1.0"})).json()["result"]

    sent = json_format.MessageToDict(asking("x"))
    sent["message"]["parts"].append({"data": {"n": [7, 2**60, 0.1]}})
    async with http, grpc_agent(interceptor, handler) as target, official(target, "1.0", streaming, **trust) as client:
        if begins_over == "http":
            task_id = (await rpc("SendMessage", sent))["task"]["id"]
        else:
            request = json_format.ParseDict(sent, t.SendMessageRequest())
            events = [each async for each in client.send_message(request)]
            task_id = events[0].task.id
        await rpc("GetTask", {"id": task_id})
        await client.get_task(t.GetTaskRequest(id=task_id))
    assert len(verdicts) == 3 and all(each and each.receipt == verdicts[0].receipt for each in verdicts)
    assert "counter.method" in [each["type"] for each in verdicts[0].receipt["claims"]]


class Newer(A2AServiceServicer):
    """Knows a field that we do not, writes to its context, and answers with the object that it keeps."""

    def __init__(self):
        self.task = t.Task(id="t", context_id="c", status={"state": "TASK_STATE_COMPLETED"}, metadata={"n": 1})
        self.task.artifacts.add(artifact_id="a").parts.add(text="hi").MergeFromString(UNKNOWN_FIELD)

    async def GetTask(self, request, context):
        if request.id != "t":
            context.set_code(grpc.StatusCode.NOT_FOUND)
        return self.task

    async def SendStreamingMessage(self, request, context):
        self.heard = request.SerializeToString()
        await context.send_initial_metadata([("own", "word")])
        await context.write(t.StreamResponse(task=self.task))


async def test_what_is_the_agents_own_survives(identity, verifier):
    servicer, request, metadata = Newer(), asking("x"), [("a2a-extensions", EXT_URI)]
    request.message.MergeFromString(UNKNOWN_FIELD)
    async with (
        grpc_agent(Interceptor(identity), servicer=servicer) as target,
        grpc.aio.insecure_channel(target) as plain,
    ):
        stub = A2AServiceStub(plain)
        call = stub.SendStreamingMessage(request, metadata=metadata)
        (event,) = [each async for each in call]
        assert dict(await call.initial_metadata()) == {"own": "word", "a2a-extensions": EXT_URI}
        task = await (call := stub.GetTask(t.GetTaskRequest(id="t"), metadata=metadata))
        assert dict(await call.initial_metadata()) == {"a2a-extensions": EXT_URI}
        assert await stub.GetTask(t.GetTaskRequest(id="other")).code() == grpc.StatusCode.NOT_FOUND
        assert await stub.CancelTask(t.CancelTaskRequest(id="t")).code() == grpc.StatusCode.UNIMPLEMENTED
    assert UNKNOWN_FIELD in servicer.heard and task == event.task and await verifier.verify(slot(task))
    del task.metadata["signed-receipts/v1"]
    task.metadata.fields.pop("signed-receipts/v1/reply", None)
    assert task == servicer.task and UNKNOWN_FIELD in task.SerializeToString()


@pytest.mark.parametrize("size", [300_000, 1_500_000])
async def test_a_reply_past_the_limits_passes_unsigned_and_is_refused(identity, streaming, size):
    limits, text = Limits(body_bytes=2**20, event_bytes=2**20), "x" * size
    trust = {"verifier": Verifier(did_documents={DID: identity.document}, limits=limits), "issuer": DID}

    class Wordy(Speller):
        async def execute(self, context, event_queue):
            context.get_user_input = lambda: text
            await super().execute(context, event_queue)

    async with (
        grpc_agent(Interceptor(identity, limits=limits), request_handler(Wordy())) as target,
        official(target, "1.0", streaming, enforce=False, **trust) as watching,
        official(target, "1.0", streaming, **trust) as enforcing,
    ):
        events = await say(watching, "a")
        assert any(text.encode() in each.SerializeToString() for each in events)
        assert "COMPLETED" in str(events[-1]) and bool(slot(events[-1])) == (size < 2**20)
        with nullcontext() if size < 2**20 else pytest.raises(ReceiptRefused, match="MALFORMED"):
            await say(enforcing, "a")


async def test_other_services_pass(identity, trust, verdicts):
    async def echo(request, context):
        return request

    class Other(grpc.aio.ServerInterceptor):
        async def intercept_service(self, continuation, details):
            return await continuation(details) or grpc.unary_unary_rpc_method_handler(echo)

    async with (
        grpc_agent(Interceptor(identity), before=[Other()]) as target,
        receipts_channel_factory(grpc.aio.insecure_channel, **trust)(target) as channel,
    ):
        assert await channel.unary_unary("/other.Service/GetTask")(b"\xff") == b"\xff"
    assert verdicts == []


async def test_a_caller_who_leaves_ends_the_servicers_stream(identity):
    ended = asyncio.Event()

    class Watched(GrpcHandler):
        async def SendStreamingMessage(self, request, context):
            try:
                async for each in super().SendStreamingMessage(request, context):
                    yield each
            finally:
                ended.set()

    async with (
        grpc_agent(Interceptor(identity), servicer=Watched(request_handler())) as target,
        grpc.aio.insecure_channel(target) as plain,
    ):
        call = A2AServiceStub(plain).SendStreamingMessage(asking("hang"), metadata=[("a2a-version", "1.0")])
        assert (await call.read()).task.id and call.cancel()
        await asyncio.wait_for(ended.wait(), 10)


async def test_both_sides_can_show_the_exchange_later(identity, version, streaming, trust, tmp_path):
    interceptor = Interceptor(identity, ledger=tmp_path / "l.db", archive_days=1)
    async with (
        grpc_agent(interceptor) as target,
        official(target, version, streaming, keep=tmp_path / "kept", strict=True, **trust) as client,
    ):
        task_id = (await say(client, "hel-lo"))[0].task.id
    interceptor.close()
    (kept,) = (tmp_path / "kept").rglob("*answer*.json")
    bundled = tmp_path / "bundled.json"
    bundled.write_text((await cli_async("ledger", "bundle", task_id, "--ledger", "l.db", cwd=tmp_path)).stdout)
    verifier = Verifier(did_documents={DID: identity.document}, policy=Policy(trusted_issuers=[DID]))
    for file in (kept, bundled):
        report = await verify_evidence(file, verifier)
        assert report and "hel-lo" in str(report.asked) and "hel" in str(report.answer), report


async def test_the_grpc_pages_examples(identity, verifier):
    names = {"interceptor": Interceptor(identity)}
    exec(doc_example("test_the_grpc_pages_examples"), names)
    add_A2AServiceServicer_to_server(GrpcHandler(request_handler()), names["server"])
    target = f"127.0.0.1:{names['server'].add_insecure_port('127.0.0.1:0')}"
    await names["server"].start()
    try:
        names.update(verifier=verifier, card=card_for(target))
        exec(doc_example("test_the_grpc_pages_caller"), names)
        async with names["client"] as client:
            assert slot((await say(client, "a"))[-1])
    finally:
        await names["server"].stop(0)
