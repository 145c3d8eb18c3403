"""What the interceptor refuses, withholds and keeps."""

import asyncio

import grpc
import pytest
from a2a import types as t
from a2a.client import ClientCallContext
from a2a.client.errors import A2AClientError, A2AClientTimeoutError
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import GrpcHandler
from a2a.types.a2a_pb2_grpc import A2AServiceStub
from a2a.utils.errors import ExtensionSupportRequiredError, InvalidParamsError
from google.protobuf.json_format import MessageToDict
from google.rpc import error_details_pb2, status_pb2
from support import DID
from support.callers import Speller
from support.grpc_agents import asking, grpc_agent, official, relay_to, request_handler, say, slot, until

from a2a_receipts import Identity, Interceptor, Policy, Verifier, current_task
from a2a_receipts.ledger.protocol import TaskKey

SLOT = "signed-receipts/v1"
BOB = ClientCallContext(service_parameters={"authorization": "bob"})


@pytest.fixture
def other(tmp_path):
    return Identity.create(tmp_path / "other", "did:web:other.example")


def knowing(other):
    return Verifier(did_documents={other.did: other.document}, policy=Policy(trusted_issuers=[other.did]))


def status_of(error):
    while not isinstance(error, grpc.aio.AioRpcError):
        error = error.__cause__
    info, status = error_details_pb2.ErrorInfo(), error.trailing_metadata()["grpc-status-details-bin"]
    status_pb2.Status.FromString(status).details[0].Unpack(info)
    return error.code().name, info.reason, info.metadata["reason"]


class Noting(Speller):
    """Notes what our middleware told it, and waits until it may go on."""

    def __init__(self, *, waits=False):
        self.seen, self.go, self.began = [], asyncio.Event(), asyncio.Event()
        if not waits:
            self.go.set()

    async def execute(self, context, event_queue):
        self.task_id = context.task_id
        self.seen.append((current_task().caller, [bool(each) for each in current_task().verdicts]))
        self.began.set()
        await self.go.wait()
        await super().execute(context, event_queue)


async def test_incoming_receipts_are_judged(identity, other, version, streaming, trust, verdicts):
    executor, receipt = Noting(), await other.issue("t", [{"type": "review", "detail": "passed"}])
    interceptor = Interceptor(identity, mode="require", verifier=knowing(other))
    async with (
        grpc_agent(interceptor, request_handler(executor)) as target,
        official(target, version, streaming, **trust) as client,
    ):
        with pytest.raises((ExtensionSupportRequiredError, A2AClientError)) as missing:
            await say(client, "a")
        with pytest.raises((InvalidParamsError, A2AClientError)) as forged:
            await say(client, "a", metadata={SLOT: receipt | {"task_id": "u"}})
        await say(client, "a", metadata={SLOT: receipt})
    assert status_of(missing.value) == ("FAILED_PRECONDITION", "EXTENSION_SUPPORT_REQUIRED", "NO_RECEIPT")
    assert status_of(forged.value)[:2] == ("INVALID_ARGUMENT", "INVALID_PARAMS")
    assert executor.seen == [(None, [True])] and receipt["content_id"] in str(verdicts[0].receipt["claims"])


async def test_modes_and_requests_that_json_cannot_hold(identity, other):
    forged, nan = await other.issue("t", [{"type": "a", "detail": "b"}]) | {"task_id": "u"}, {"n": float("nan")}
    expected = {"observe": [True, True, True], "refuse": [False, True, False], "require": [False, False, False]}
    for mode, served in expected.items():
        async with (
            grpc_agent(Interceptor(identity, mode=mode, verifier=knowing(other))) as target,
            grpc.aio.insecure_channel(target) as plain,
        ):
            send = A2AServiceStub(plain).SendMessage
            calls = [send(asking("a", each)) for each in ({SLOT: forged}, nan, nan | {SLOT: forged})]
            assert [await each.code() != grpc.StatusCode.INVALID_ARGUMENT for each in calls] == served, mode


async def test_callers_sign(identity, other, version, streaming, trust, verdicts):
    executor = Noting()
    interceptor = Interceptor(identity, verifier=knowing(other), trusted_callers=[other.did])
    async with grpc_agent(interceptor, request_handler(executor)) as target, relay_to(target) as relay:
        async with official(target, version, streaming, **trust) as stranger:
            with pytest.raises(Exception, match="requires a signature"):
                await say(stranger, "a")
        async with official(relay.target, version, streaming, identity=other, strict=True, **trust) as client:
            await say(client, "honest", metadata={"n": 2**60})
            relay.request = lambda sent: sent.ParseFromString(sent.SerializeToString().replace(b"honest", b"forged"))
            with pytest.raises(Exception, match="signature was not accepted"):
                await say(client, "honest")
    assert executor.seen == [(other.did, [])] and other.did in str(verdicts[0].receipt["claims"])


@pytest.mark.parametrize("withholds", [False, True])
async def test_an_outcome_that_cannot_be_stored(identity, version, streaming, withholds, tmp_path, monkeypatch):
    async def fail(need):
        raise OSError("the disk is full")

    interceptor = Interceptor(identity, withhold_unsigned=withholds)
    monkeypatch.setattr(interceptor.ledger, "keep", fail)
    async with grpc_agent(interceptor) as target, official(target, version, streaming, checks=False) as client:
        if not withholds:
            assert slot((await say(client, "a"))[-1]) is None
            return
        with pytest.raises(A2AClientError, match="Get the task") as caught:
            await say(client, "a", held := [])
    assert status_of(caught.value) == ("UNAVAILABLE", "UNAVAILABLE", "WITHHELD") and "COMPLETED" not in str(held)


class Private(GrpcHandler):
    allowed = ("bob",)

    async def GetTask(self, request, context):
        if dict(context.invocation_metadata()).get("authorization") not in self.allowed:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "who is this?")
        assert isinstance(context.peer(), str)
        return await super().GetTask(request, context)


async def stored(interceptor, task_id, tenant=""):
    async def latest():
        return (await interceptor.ledger.recall(TaskKey(DID, tenant, task_id), "")).latest

    return await until(latest)


async def test_a_later_turn_is_fetched_with_the_callers_credential(identity, trust, verdicts):
    async with (
        grpc_agent(Interceptor(identity), servicer=Private(request_handler())) as target,
        official(target, "1.0", True, **trust) as client,
        official(target, "1.0", True, **trust) as later,
    ):
        paused = (await say(client, "a pause", context=BOB))[0].task
        await say(later, "b", context=BOB, task_id=paused.id, context_id=paused.context_id)
    assert [bool(each) for each in verdicts] == [True]


async def test_the_callers_own_interceptors_see_our_fetches(identity, trust, verdicts):
    class AsBob(grpc.aio.UnaryUnaryClientInterceptor):
        async def intercept_unary_unary(self, continuation, details, request):
            seen.append(details.method)
            details.metadata.add("authorization", "bob")
            return await continuation(details, request)

    seen, handler = [], request_handler()

    async def get_task(task_id, context):
        assert context.peer()
        return MessageToDict(await handler.on_get_task(t.GetTaskRequest(id=task_id), ServerCallContext()))

    async with (
        grpc_agent(Interceptor(identity, get_task=get_task), servicer=Private(handler)) as target,
        official(target, "1.0", True, interceptors=[AsBob()], **trust) as client,
    ):
        paused = (await say(client, "a pause"))[0].task
        await say(client, "b", task_id=paused.id, context_id=paused.context_id)
    assert [bool(each) for each in verdicts] == [True] and seen == [b"/lf.a2a.v1.A2AService/GetTask"]


async def test_a_tenants_task_is_followed(identity, tmp_path, trust, verdicts):
    interceptor, request = Interceptor(identity, ledger=tmp_path / "l.db"), asking("a")
    request.tenant = "acme"
    async with grpc_agent(interceptor) as target, official(target, polling=True, **trust) as client:
        (event,) = [each async for each in client.send_message(request)]
        receipt = await stored(interceptor, event.task.id, "acme")
        await client.get_task(t.GetTaskRequest(id=event.task.id, tenant="acme"))
    interceptor.close()
    assert verdicts[0].receipt["content_id"].encode() in receipt


async def test_a_task_that_nobody_reads_is_followed(identity, version, tmp_path, trust, verdicts):
    interceptor, handler = Interceptor(identity, ledger=tmp_path / "l.db", archive_days=1), request_handler()
    async with (
        grpc_agent(interceptor, handler, servicer=Private(handler)) as target,
        official(target, version, polling=True, **trust) as client,
    ):
        task_id = (await say(client, "a", context=BOB))[0].task.id
        receipt = await stored(interceptor, task_id)
        await client.get_task(t.GetTaskRequest(id=task_id), context=BOB)
    interceptor.close()
    assert verdicts[0].receipt["content_id"].encode() in receipt and b"a2a.request" in receipt


async def test_a_caller_who_leaves_at_once_is_outlasted(identity, streaming, tmp_path):
    interceptor, executor = Interceptor(identity, ledger=tmp_path / "l.db"), Noting(waits=True)
    async with grpc_agent(interceptor, request_handler(executor)) as target:
        async with official(target, "1.0", streaming, checks=False) as client:
            calling = asyncio.create_task(say(client, "a"))
            await executor.began.wait()
            calling.cancel()
        await asyncio.sleep(0.1)
        executor.go.set()
        assert b"a2a.request" in await stored(interceptor, executor.task_id)
    interceptor.close()


async def test_the_callers_deadline_stays_a_timeout(agent, streaming, trust):
    async with official(agent, "1.0", streaming, **trust) as client:
        with pytest.raises(A2AClientTimeoutError):
            await say(client, "a hang", context=ClientCallContext(timeout=0.3))


async def test_the_next_process_takes_a_task_over(identity, tmp_path):
    handler, options = request_handler(), {"ledger": tmp_path / "l.db", "follow_headers": {"Authorization": "operator"}}
    servicer, first = Private(handler), Interceptor(identity, **options)
    servicer.allowed = ()
    async with grpc_agent(first, servicer=servicer) as target, official(target, polling=True, checks=False) as client:
        task_id = (await say(client, "a", context=BOB))[0].task.id
    first.close()
    servicer.allowed, second = ("operator",), Interceptor(identity, **options)
    async with grpc_agent(second, servicer=servicer) as target, official(target, checks=False) as client:
        await client.list_tasks(t.ListTasksRequest())
        assert b"a2a.request" in await stored(second, task_id)
    second.close()
