"""The official clients ignore `required`. The official servers enforce it, but from their own card and not ours."""

import asyncio
import json
import subprocess

import httpx
import pytest
from a2a import types as t
from a2a.client import ClientConfig, ClientFactory
from support import DID
from support.processes import echo_agent, js_agent, node
from support.shells import serve_proxy

from a2a_receipts import Interceptor, Policy, Verifier
from a2a_receipts.format.receipt import EXT_URI, SLOT
from a2a_receipts.wire.cards import declare_extension


@pytest.mark.parametrize("agent", [echo_agent, js_agent])
async def test_a_caller_who_brings_a_receipt_need_not_name_the_extension(identity, agent):
    verifier = Verifier(did_documents={DID: identity.document}, policy=Policy(trusted_issuers=[DID]))
    metadata = {SLOT: await identity.issue("earlier", [], subject_card="x")}
    message = t.Message(message_id="m", role=t.Role.ROLE_USER, parts=[t.Part(text="hello")], metadata=metadata)
    with agent() as upstream:
        async with (
            serve_proxy(Interceptor(identity, mode="require", verifier=verifier), upstream.url) as url,
            httpx.AsyncClient(timeout=30) as http,
        ):
            card = (await http.get(f"{url}/.well-known/agent-card.json")).json()
            assert {"uri": EXT_URI, "required": True, "params": {"issuer": DID}} in card["capabilities"]["extensions"]
            client = await ClientFactory(ClientConfig(httpx_client=http, streaming=False)).create_from_url(url)
            (reply,) = [each async for each in client.send_message(t.SendMessageRequest(message=message))]
            assert SLOT in reply.task.metadata
            command = [*node("client.mjs"), url, "hello", json.dumps(metadata)]
            done = await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)
            assert done.returncode == 0 and len(done.stdout.splitlines()) == 4, done.stderr


@pytest.mark.parametrize("theirs", [False, True])
@pytest.mark.parametrize("ours", [False, True])
def test_either_the_agent_or_the_mode_makes_it_required(theirs, ours):
    card = {"capabilities": {"extensions": [{"uri": EXT_URI, "required": theirs}]}}
    declare_extension(card, DID, required=ours)
    assert [each["required"] for each in card["capabilities"]["extensions"]] == [theirs or ours]
