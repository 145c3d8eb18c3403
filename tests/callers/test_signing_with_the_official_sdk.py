"""The SDK's client, and the call command, sign for the SDK's server."""

import json
import uuid

import httpx
import pytest
from a2a import types as t
from a2a.client import ClientConfig, ClientFactory
from support import COMMAND, DID, callers, cli_async, free_port, listening_socket
from support.intermediary import intermediary
from support.processes import running
from support.shells import serve_asgi, serve_proxy

from a2a_receipts import Interceptor, Verifier, current_task
from a2a_receipts.adapters.asgi import ReceiptsMiddleware
from a2a_receipts.adapters.httpx import ReceiptsTransport
from a2a_receipts.ledger.acknowledgements import find_acknowledgements
from a2a_receipts.ledger.reader import LedgerReader


@pytest.mark.parametrize("form", ["middleware", "proxy"])
@pytest.mark.parametrize("text", ["a task", "chat"])
@pytest.mark.parametrize("streaming", [False, True], ids=["blocking", "streaming"])
@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_the_executor_knows_its_caller(scene, monkeypatch, tmp_path, version, binding, streaming, text, form):
    told, verdicts, execute = [], [], callers.Speller.execute

    async def noting(self, context, event_queue):
        headers = context.call_context.state["headers"]
        told.append(headers["a2a-receipts-caller"] if form == "proxy" else current_task().caller)
        await execute(self, context, event_queue)

    monkeypatch.setattr(callers.Speller, "execute", noting)
    verifier, ledger, alice = Verifier(did_documents=scene.documents), tmp_path / "ledger.db", scene.alice
    interceptor = Interceptor(
        scene.identity, verifier=verifier, ledger=ledger, trusted_callers=[alice.did], single_use=True
    )
    scene.stack.callback(interceptor.close)
    app = callers.speller_app(0)
    url = await scene.stack.enter_async_context(
        serve_asgi(app if form == "proxy" else ReceiptsMiddleware(app, interceptor))
    )
    if form == "proxy":
        url = await scene.stack.enter_async_context(serve_proxy(interceptor, url))
    card = t.AgentCard(name="Speller", capabilities={"streaming": True})
    endpoint = url + "/rpc" * (binding == "JSONRPC")
    card.supported_interfaces.add(url=endpoint, protocol_binding=binding, protocol_version=version)
    inner = httpx.AsyncHTTPTransport(verify=callers.TRUSTS_NOBODY)
    options = {"identity": alice, "acknowledge": True, "on_verdict": verdicts.append, "transport": inner}
    async with httpx.AsyncClient(transport=ReceiptsTransport(verifier, issuer=DID, strict=True, **options)) as http:
        config = ClientConfig(streaming=streaming, httpx_client=http, supported_protocol_bindings=[binding])
        message = t.Message(message_id=str(uuid.uuid4()), role=t.Role.ROLE_USER, parts=[t.Part(text=text)])
        request = t.SendMessageRequest(message=message, metadata={"trace": "kept"})
        assert [each async for each in ClientFactory(config).create(card).send_message(request)]
    (verdict,) = verdicts
    assert verdict and told == [alice.did]
    with LedgerReader(ledger) as reader:
        assert [row.issuer for row in find_acknowledgements(reader, verdict.receipt)] == [alice.did]


async def test_the_commands_sign_require_and_save_what_was_sent(scene, tmp_path):
    (tmp_path / "keys.json").write_text(json.dumps(scene.documents))
    upstream = await scene.stack.enter_async_context(
        serve_asgi(callers.speller_app((listener := listening_socket()).getsockname()[1]), listener)
    )
    between, port = await scene.stack.enter_async_context(intermediary(upstream)), free_port()
    keys = "--did-documents", "keys.json"
    flags = "--upstream", between.url, "--listen", f"127.0.0.1:{port}", "--trust-caller", scene.alice.did, *keys
    proxy = scene.stack.enter_context(running([*COMMAND, "proxy", *flags, "--single-use"], port, cwd=tmp_path))

    async def call(*more):
        return await cli_async("call", proxy.url, "hello", "--issuer", DID, *keys, *more, cwd=tmp_path)

    done = await call("--identity", "alice", "--acknowledge", "--stream", "--json", "--save", "saved.json")
    assert (done.returncode, done.stderr) == (0, "")
    sent = json.loads(await between.requests[-1].read())
    signature = sent["params"]["metadata"]["signed-receipts/v1/caller"]
    assert signature["signature"]["sig"] in (tmp_path / "saved.json").read_text()
    assert (await cli_async("verify", "saved.json", *keys, cwd=tmp_path)).returncode == 0
    shown = (await cli_async("ledger", "show", json.loads(done.stdout)["task"], cwd=tmp_path)).stdout
    assert f"\nsignature: received 0  VALID, accepted  {signature['content_id']}" in shown
    assert "\nacknowledgement: received" in shown
    for more, code, words in [
        ((), 1, "requires a signature"),
        (("--identity", "bob"), 1, "UNTRUSTED_ISSUER"),
        (("--identity", "nowhere"), 2, "nowhere"),
        (("--acknowledge",), 2, "needs --identity"),
    ]:
        done = await call(*more)
        assert done.returncode == code and words in done.stderr
