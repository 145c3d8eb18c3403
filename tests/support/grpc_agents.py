"""The official SDK's gRPC server and client, with our interceptors, and a relay that tampers between them."""

import asyncio
import uuid
from contextlib import asynccontextmanager

import grpc
import httpx
from a2a import types as t
from a2a.client import ClientConfig, ClientFactory
from a2a.compat.v0_3 import a2a_v0_3_pb2_grpc
from a2a.compat.v0_3.grpc_handler import CompatGrpcHandler
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import a2a_pb2_grpc
from google.protobuf import descriptor_pool, json_format, message_factory

from a2a_receipts.adapters.grpc import ReceiptsServerInterceptor, receipts_channel_factory

from .callers import TRUSTS_NOBODY, Speller

NO_HTTP = httpx.AsyncClient(verify=TRUSTS_NOBODY)  # or each factory would make one
UNKNOWN_FIELD = b"\xfa\x3e\x06secret"  # number 1007


def card_for(target, version="1.0"):
    card = t.AgentCard(name="Speller", version="1")
    card.capabilities.streaming = card.capabilities.extended_agent_card = True
    card.supported_interfaces.add(url=target, protocol_binding="GRPC", protocol_version=version)
    return card


def request_handler(executor=None):
    card = card_for("agent.example:443")
    card.supported_interfaces.extend(card_for("agent.example:443", "0.3").supported_interfaces)
    return DefaultRequestHandler(executor or Speller(), InMemoryTaskStore(), card, extended_agent_card=card)


@asynccontextmanager
async def listening(server):
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        await server.stop(0)


def grpc_agent(interceptor, handler=None, *, servicer=None, before=()):
    handler = handler or request_handler()
    server = grpc.aio.server(interceptors=[*before, *([ReceiptsServerInterceptor(interceptor)] if interceptor else [])])
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(servicer or GrpcHandler(handler), server)
    a2a_v0_3_pb2_grpc.add_A2AServiceServicer_to_server(CompatGrpcHandler(handler), server)
    return listening(server)


def official(target, version="1.0", streaming=False, *, polling=False, checks=True, **options):
    factory = receipts_channel_factory(grpc.aio.insecure_channel, **options) if checks else grpc.aio.insecure_channel
    config = ClientConfig(
        streaming=streaming,
        polling=polling,
        httpx_client=NO_HTTP,
        grpc_channel_factory=factory,
        supported_protocol_bindings=["GRPC"],
    )
    return ClientFactory(config).create(card_for(target, version))


def asking(text, metadata=None, **members):
    message = t.Message(message_id=str(uuid.uuid4()), role=t.Role.ROLE_USER, parts=[t.Part(text=text)], **members)
    return t.SendMessageRequest(message=message, metadata=metadata)


async def say(client, text, held=None, context=None, **members):
    """`held` gets what the application is given, even if the call then raises."""
    held = [] if held is None else held
    async for event in client.send_message(asking(text, **members), context=context):
        held.append(event)
    return held


def slot(event, name="signed-receipts/v1"):
    holder = getattr(event, event.WhichOneof("payload")) if isinstance(event, t.StreamResponse) else event
    return json_format.MessageToDict(holder.metadata).get(name)


async def until(is_so):
    async with asyncio.timeout(20):
        while not (found := await is_so()):
            await asyncio.sleep(0.05)
    return found


class Relay(grpc.GenericRpcHandler):
    """`request` changes a message in place. `replies` changes the list of them, where a status code ends the call."""

    def __init__(self, channel):
        self._channel = channel
        self.request = self.replies = lambda _: None

    def service(self, details):
        described = descriptor_pool.Default().FindMethodByName(details.method[1:].replace("/", "."))
        sent, answered = map(message_factory.GetMessageClass, (described.input_type, described.output_type))
        onward = self._channel.unary_stream(details.method, sent.SerializeToString, answered.FromString)

        async def relay(request, context):
            self.request(request)
            try:
                replies = [each async for each in onward(request, metadata=context.invocation_metadata())]
            except grpc.aio.AioRpcError as error:
                await context.abort(error.code(), error.details(), tuple(error.trailing_metadata()))
            self.replies(replies)
            for each in replies:
                if isinstance(each, grpc.StatusCode):
                    await context.abort(each, "the relay says so")
                yield each if type(each) is bytes else each.SerializeToString()

        return grpc.unary_stream_rpc_method_handler(relay, sent.FromString)


@asynccontextmanager
async def relay_to(target):
    async with grpc.aio.insecure_channel(target) as channel:
        relay = Relay(channel)
        async with listening(grpc.aio.server(handlers=[relay])) as relay.target:
            yield relay
