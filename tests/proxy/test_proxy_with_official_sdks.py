"""The official clients, through the proxy command, against agents on the official SDKs."""

import asyncio
import json
import re
import subprocess
import uuid
from contextlib import asynccontextmanager

import aiohttp
import httpx
import pytest
from a2a import types as t
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict
from support import DID, shared
from support.processes import echo_agent, js_agent, node, proxy_process

from a2a_receipts import Identity, ReceiptRefused, Verifier
from a2a_receipts.adapters.httpx import ReceiptsTransport
from a2a_receipts.format.receipt import PRIOR_SLOT, SLOT

INTERFACES = [(version, binding) for version in ("1.0", "0.3") for binding in ("JSONRPC", "HTTP+JSON")]
every_dialect = pytest.mark.parametrize("interface", INTERFACES, ids="-".join)
both_ways = pytest.mark.parametrize("streaming", [False, True], ids=["blocking", "streaming"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy") / "identity"
    Identity.create(folder, DID)
    return folder


@pytest.fixture(scope="module")
def python_pair(folder):
    with echo_agent() as agent, proxy_process(agent.url, folder) as proxy:
        yield agent, proxy


@pytest.fixture(scope="module")
def js_pair(folder):
    with js_agent() as agent, proxy_process(agent.url, folder) as proxy:
        yield agent, proxy


@asynccontextmanager
async def checking_client(proxy, folder, interface, streaming, *, polling=False):
    """The official client on our transport, which raises unless the receipt fits this request and this outcome."""
    verdicts = []
    transport = ReceiptsTransport(
        Verifier(did_documents=folder), issuer=DID, on_verdict=verdicts.append, allow_messages=True
    )
    async with httpx.AsyncClient(transport=transport, timeout=30) as http:
        card = await A2ACardResolver(http, proxy.url).get_agent_card(http_kwargs={"headers": {"A2A-Version": "1.0"}})
        assert all(each.url.startswith(proxy.url) for each in card.supported_interfaces)
        (chosen,) = [
            each for each in card.supported_interfaces if (each.protocol_version, each.protocol_binding) == interface
        ]
        del card.supported_interfaces[:]
        card.supported_interfaces.append(chosen)
        config = ClientConfig(
            streaming=streaming, polling=polling, httpx_client=http, supported_protocol_bindings=[interface[1]]
        )
        yield ClientFactory(config).create(card), verdicts


def request(text, **ids):
    return t.SendMessageRequest(
        message=t.Message(message_id=str(uuid.uuid4()), role=t.Role.ROLE_USER, parts=[t.Part(text=text)], **ids)
    )


async def last_of(events):
    (*_, last) = [event async for event in events]
    return MessageToDict(getattr(last, last.WhichOneof("payload")))


def task_id(event):
    return event.get("taskId") or event["id"]


async def read_again(client, event):
    return MessageToDict(await client.get_task(t.GetTaskRequest(id=task_id(event))))


def claim_types(receipt):
    return [claim["type"] for claim in receipt["claims"] if claim["type"] in ("a2a.outcome", "a2a.request")]


@every_dialect
@both_ways
async def test_each_way_of_finishing_gets_one_receipt(python_pair, folder, interface, streaming):
    endings = dict.fromkeys(["hello", "chunks", "parts", "replace", "edge", "stamp", "slow 0.05"], "completed")
    async with checking_client(python_pair[1], folder, interface, streaming) as (client, verdicts):
        for text, state in (endings | {"fail": "failed", "reject": "rejected"}).items():
            last = await last_of(client.send_message(request(text)))
            receipt = last["metadata"][SLOT]
            assert verdicts.pop().receipt == receipt, text
            assert (receipt["claims"][0]["detail"], claim_types(receipt)) == (state, ["a2a.outcome", "a2a.request"])
            assert (PRIOR_SLOT in last["metadata"]) == (text == "stamp")
            assert (await read_again(client, last))["metadata"][SLOT] == receipt, text


@every_dialect
@both_ways
@pytest.mark.parametrize("pair", ["python_pair", "js_pair"])
async def test_a_second_turn_is_signed_whole_with_both_requests(request_fixture, pair, folder, interface, streaming):
    async with checking_client(request_fixture(pair)[1], folder, interface, streaming) as (client, verdicts):
        paused = await last_of(client.send_message(request("ask")))
        assert not verdicts and SLOT not in paused.get("metadata", {})
        last = await last_of(
            client.send_message(request("yes", task_id=task_id(paused), context_id=paused["contextId"]))
        )
        assert claim_types(last["metadata"][SLOT]) == ["a2a.outcome", "a2a.request", "a2a.request"]
        whole = await read_again(client, last)
        assert len(whole["artifacts"]) == 2 and whole["metadata"][SLOT] == last["metadata"][SLOT]


@pytest.fixture
def request_fixture(request):
    return request.getfixturevalue


@every_dialect
@both_ways
async def test_a_message_gets_a_reply_receipt(python_pair, folder, interface, streaming):
    async with checking_client(python_pair[1], folder, interface, streaming) as (client, verdicts):
        message = await last_of(client.send_message(request("reply")))
    assert message["parts"] == [{"text": "direct answer"}] and list(message["metadata"]) == [SLOT + "/reply"]
    assert [(each.accepted, each.kind) for each in verdicts] == [(True, "message")]


@every_dialect
@pytest.mark.parametrize("text", ["crash", "orphan"])
async def test_a_stream_that_dies_is_signed_on_the_next_read(python_pair, folder, interface, text):
    async with checking_client(python_pair[1], folder, interface, True) as (client, verdicts):
        events = []
        with pytest.raises((A2AError, ReceiptRefused)):
            async for event in client.send_message(request(text)):
                events.append(event)
        assert not any(verdicts) and SLOT not in str(events)
        task = await read_again(client, MessageToDict(events[0].task))
    receipt = task["metadata"][SLOT]
    assert (receipt["claims"][0]["detail"], claim_types(receipt)) == ("failed", ["a2a.outcome", "a2a.request"])


@every_dialect
@both_ways
async def test_an_error_passes_as_the_sdk_expects_it(python_pair, folder, interface, streaming):
    async with checking_client(python_pair[1], folder, interface, streaming) as (client, verdicts):
        with pytest.raises(A2AError):
            await client.get_task(t.GetTaskRequest(id="no-such-task"))
    assert verdicts == []


@every_dialect
async def test_cancelling_and_subscribing(python_pair, folder, interface):
    async with (
        checking_client(python_pair[1], folder, interface, False, polling=True) as (sender, _),
        checking_client(python_pair[1], folder, interface, True) as (watcher, seen),
    ):
        running = await last_of(sender.send_message(request("slow 30")))
        events = watcher.subscribe(t.SubscribeToTaskRequest(id=running["id"]))
        await anext(events)
        cancelled = MessageToDict(await sender.cancel_task(t.CancelTaskRequest(id=running["id"])))
        receipt = cancelled["metadata"][SLOT]
        assert (await last_of(events))["metadata"][SLOT] == receipt == seen[0].receipt
    assert (receipt["claims"][0]["detail"], claim_types(receipt)) == ("canceled", ["a2a.outcome", "a2a.request"])


@pytest.mark.parametrize("interface", INTERFACES[:2], ids="-".join)
async def test_a_list_is_signed_only_with_its_artifacts(python_pair, folder, interface):
    async with checking_client(python_pair[1], folder, interface, False) as (client, _):
        task = await last_of(client.send_message(request("chunks")))
        for whole in (False, True):
            listed = await client.list_tasks(t.ListTasksRequest(context_id=task["contextId"], include_artifacts=whole))
            assert MessageToDict(listed.tasks[0]).get("metadata", {}).get(SLOT) == (
                task["metadata"][SLOT] if whole else None
            )


@every_dialect
async def test_the_extended_card_leads_to_the_proxy(python_pair, folder, interface):
    async with checking_client(python_pair[1], folder, interface, False) as (client, _):
        card = await client.get_extended_agent_card(t.GetExtendedAgentCardRequest())
    assert card.supported_interfaces and all(
        each.url.startswith(python_pair[1].url) for each in card.supported_interfaces
    )
    assert card.capabilities.extensions[0].params["issuer"] == DID


@pytest.mark.parametrize(("pair", "text"), [("js_pair", "hello"), ("python_pair", "chunks")])
async def test_the_js_client_gets_receipts_that_fit(request_fixture, folder, pair, text):
    proxy = request_fixture(pair)[1]
    done = subprocess.run([*node("client.mjs"), proxy.url, text], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert sorted(
        (each["offered"]["protocolVersion"], each["offered"]["protocolBinding"]) for each in results
    ) == sorted(INTERFACES)
    verifier = Verifier(did_documents=folder)
    for each in results:
        assert each["offered"]["url"].startswith(proxy.url)
        assert await verifier.verify_task(each["sent"]) and await verifier.verify_task(each["fetched"])
        assert each["streamed"] == each["fetched"]["metadata"][SLOT]


def without_what_varies(body):
    """Ids and times differ between two runs of the same call, and protobuf orders free-form members at random."""
    text = re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|20\d\d-[\d:.T+-]+Z?", "x", body)
    return re.sub(r'"metadata":\{"signed-receipts/v1(?:/reply)?":\{.*?"task_id":"(?:x|message:\w+)"\}\},', "", text)


async def test_proxied_traffic_equals_direct_traffic_but_for_receipts(python_pair):
    captures = [json.loads(path.read_text()) for path in sorted(shared("a2a/captures").glob("*.py1.4.json"))]
    calls = [
        each["request"]
        for each in captures
        if "response" in each and not re.search("(?i)card|slow|stamp|list|/tasks\\?", str(each["request"]))
    ]
    assert len(calls) > 30

    async def exchange(server, call):
        async with aiohttp.request(
            call["method"], server.url + call["path"], headers=call["headers"], data=call.get("body")
        ) as reply:
            ours = ("date", "content-length", "a2a-extensions", "x-a2a-extensions", "connection")
            headers = {name.lower(): value for name, value in reply.headers.items() if name.lower() not in ours}
            return reply.status, headers, await reply.text()

    signed = 0
    for call in calls:
        direct, proxied = await asyncio.gather(*(exchange(server, call) for server in python_pair))
        assert proxied[:2] == direct[:2]
        assert without_what_varies(proxied[2]) == without_what_varies(direct[2])
        signed += SLOT in proxied[2]
    assert signed >= 12
