import json

import aiohttp
from support import cli_async
from support.scripted_agent import SLOT, Answer, ScriptedAgent, encode, hello
from support.shells import Caller, evidence, message, request_digest, serve_behind
from support.stores import rows

from a2a_receipts import Identity, Interceptor


async def ask_back(turn):
    turn.status("INPUT_REQUIRED")


async def test_they_are_kept_once_audited_and_left_out_of_a_tasks_bundle(tmp_path):
    identity, ledger = Identity.create(tmp_path / "identity", "did:web:agent.example"), tmp_path / "receipts.db"
    agent, interceptor, sent = ScriptedAgent(), Interceptor(identity, ledger=ledger), [message()]
    async with aiohttp.ClientSession() as session, serve_behind("aiohttp", interceptor, agent) as url:
        caller, agent.script = Caller(session, url), ask_back
        paused = await caller.call("send", message=sent[0])
        assert (await caller.call("get", id=paused["id"]))["metadata"] == paused["metadata"]
        agent.script = hello
        sent.append(message(taskId=paused["id"]))
        done = await caller.call("send", message=sent[1])

        async def chat(_):
            return Answer(encode("message", message(), "1.0-jsonrpc"))

        agent.override = chat
        await caller.call("send", message=message())
    interceptor.close()
    assert evidence(done, "a2a.request") == list(map(request_digest, sent)) and not evidence(done, "a2a.supersedes")
    assert len(rows(ledger, "a2a_issued")) == 3

    trust = "--did-documents", "identity/did.json"
    audit = await cli_async("ledger", "audit", *trust, "--trust-issuer", identity.did, cwd=tmp_path)
    assert audit.returncode == 0, audit.stdout + audit.stderr
    bundle = json.loads((await cli_async("ledger", "bundle", paused["id"], cwd=tmp_path)).stdout)
    assert [each["receipt"] for each in bundle["entries"]] == [done["metadata"][SLOT]]
