import asyncio
import json
from pathlib import Path

import aiohttp
import pytest
from support import COMMAND, DID, free_port
from support.calls import send
from support.command_line import run
from support.processes import running
from support.scripted_agent import CARD, Answer, ScriptedAgent
from support.shells import serve_behind

from a2a_receipts import Identity, Interceptor, Verifier

SIGN = "sign", "--task-id", "t", "--claim", "a=b"
KEYS = "--did-documents", "source"


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Identity.create("source", DID)
    run("keys", "rotate", "--dir", "source")
    monkeypatch.setenv("A2A_RECEIPTS_KEY", Path("source/key-2.pem").read_text())
    for name, value in {"DID": DID, "KEY_ID": "key-2", "DOCUMENT": "source/did.json"}.items():
        monkeypatch.setenv(f"A2A_RECEIPTS_{name}", value)


def test_it_signs_unless_a_folder_is_named():
    Identity.create("identity", "did:web:other.example")
    assert run("verify", *KEYS, stdin=run(*SIGN).out).code == 0
    assert run(*SIGN, "--identity", "identity").lines[0]["issuer"] == "did:web:other.example"


def test_its_keys_are_listed_and_examined_but_not_changed():
    assert [key["status"] for key in run("keys", "list", "--json").lines] == ["retired", "active"]
    assert run("doctor", *KEYS).code == 0
    Identity.create("unrelated", DID)
    assert run("doctor", "--did-documents", "unrelated").code == 1
    for words in (["rotate"], ["revoke", "key-1", "--yes"]):
        done = run("keys", *words)
        assert done.code == 2 and "cannot change A2A_RECEIPTS_KEY" in done.err


async def test_it_signs_a_call_only_on_request_and_signs_a_checkpoint():
    identity, behind = Identity.from_env(), ScriptedAgent()
    agent = Interceptor(identity, ledger="receipts.db", verifier=Verifier(did_documents={DID: identity.document}))
    interface = {"url": "/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}

    async def card(body):
        return None if body else Answer(json.dumps(CARD | {"supportedInterfaces": [interface]}).encode())

    behind.override = card
    async with serve_behind("aiohttp", agent, behind) as url:
        for flags in ([], ["--sign"]):
            done = await asyncio.to_thread(run, "call", url, "hi", "--issuer", DID, *KEYS, "--save", "f.json", *flags)
            assert done.code == 0, done
            assert ("a2a.asks" in Path("f.json").read_text()) == bool(flags)
        port = free_port()
        with running(
            [*COMMAND, "outbound", url, "--listen", f"127.0.0.1:{port}", "--sign", "--issuer", DID, *KEYS], port
        ) as outbound:
            async with aiohttp.request("POST", f"{outbound.url}/rpc", json=send(), headers={"A2A-Version": "1.0"}):
                assert [b"a2a.asks" in body for method, *_, body in behind.seen if method == "POST"] == [
                    False,
                    True,
                    True,
                ]
    checkpoint = await asyncio.to_thread(run, "ledger", "checkpoint")
    assert checkpoint.lines[0]["signature"]["kid"] == f"{DID}#key-2"


async def test_a_desk_without_a_folder_uses_it():
    pytest.importorskip("webauthn")
    port = free_port()
    with running([*COMMAND, "desk", "--listen", f"127.0.0.1:{port}"], port) as desk:
        async with aiohttp.request("GET", f"{desk.url}/.well-known/did.json") as response:
            assert await response.json() == json.loads(Path("source/did.json").read_text())
