"""a2a-receipts demo --approval: a stand-in agent, a gate and a desk on loopback, and you as the approver."""

import asyncio
import json
import os
import socket
import sys
import textwrap
from contextlib import AsyncExitStack, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

from aiohttp import ClientSession, web
from yarl import URL

from ..adapters.aiohttp import receipts_client_middleware
from ..base.encoding import b64url
from ..base.listening import bind
from ..format.claims import SEAL
from ..interceptor import Interceptor
from ..ledger.sql import SqlLedger
from ..proxy.app import RUNNER_OPTIONS, proxy_app
from ..seal import Gate
from ..seal.config import AlertSettings, DeskLink, GateConfig, Issuer, Rule
from ..seal.desk import accounts
from ..seal.desk.config import DeskConfig
from ..seal.desk.machine_routes import REVOCATIONS_PATH
from ..seal.desk.server import serving
from ..seal.format.seal import SLOT, read_seal
from ..seal.gate.guard import GateGuard
from ..signing.identity import Identity
from ..verify.verdict import Verdict
from ..verify.verifier import Verifier
from .call_approval import collect
from .reporting import heading

ACTION = {"type": "refund", "payload": {"order": "A-17", "amount": "12.50", "currency": "EUR"}}

_TENANT, _AUDIENCE, _TOKEN_VARIABLE = "demo", "payments", "A2A_RECEIPTS_DEMO_TOKEN"
_WITHOUT_SEALS = {"expired": "Nobody decided in time", "revoked": "You revoked the approval"}

_say = partial(print, flush=True)


async def approval_demo(folder: Path) -> bool:
    agent, issuer = (Identity.create(folder / name, f"did:web:{name}.example") for name in ("agent", "desk"))
    runs: list[Any] = []
    async with AsyncExitStack() as stack:
        at_desk, at_agent, at_gate = (stack.enter_context(bind("127.0.0.1:0")) for _ in range(3))
        desk = await stack.enter_async_context(serving(DeskConfig(store=folder / "desk.db"), issuer, at_desk))
        token = await desk.run(partial(accounts.new_gate_token, tenant=_TENANT, audience=_AUDIENCE))
        os.environ[_TOKEN_VARIABLE] = token
        stack.callback(os.environ.pop, _TOKEN_VARIABLE)
        _, invitation = await desk.run(lambda database: accounts.invite(database, _TENANT, 2, "You", 3600))

        stand_in = web.Application()
        stand_in.router.add_post("/", partial(_refund, runs))
        await _start(stack, stand_in, at_agent)
        ledger = SqlLedger(folder / "receipts.db")
        interceptor = Interceptor(agent, ledger=ledger)
        stack.callback(interceptor.close)
        gate = Gate(_settings(folder, issuer, _url(at_desk)), ledger, agent=agent)
        await _start(stack, proxy_app(interceptor, _url(at_agent), _url(at_gate), guard=GateGuard(gate)), at_gate)

        _say(f"An agent that makes refunds stands behind a gate at {_url(at_gate)}. The desk is at {desk.origin}.")
        as_expected = await _walk_through(_url(at_gate), agent, f"{desk.origin}/enrol#{invitation}", runs)
        if as_expected and all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout)):  # a script must end
            await _stay_up(desk.origin)
        return as_expected


async def _stay_up(desk: str) -> None:
    with suppress(asyncio.CancelledError):  # which is how Ctrl-C arrives
        _say(f"\nThe desk is still up, and its History shows what became of the action:\n   {desk}/history")
        _say("   Press Ctrl-C to end the demo.")
        await asyncio.Event().wait()


async def _walk_through(gate: str, agent: Identity, invitation: str, runs: list[Any]) -> bool:
    blocked = _refusal((await _send(gate, agent, []))[0])
    _say(f"\n1. A caller asks for {json.dumps(ACTION)}\n   Blocked: {blocked.get('reason')}")
    if "approval_url" not in blocked:
        return False
    _say(f"\n2. Open this invitation in a browser on this machine, and create a passkey:\n   {invitation}")
    _say(f"\n3. Read the parked action, and approve or refuse it:\n   {blocked['approval_url']}")
    _say("   Waiting for you (Ctrl-C ends the demo) ...")
    async with ClientSession() as session:
        collected = await collect(session, URL(blocked["collect_url"]))
    if ending := _WITHOUT_SEALS.get(collected["state"]):
        _say(f"\n{ending}, so the action never ran.")
        return not runs
    seals = collected["seals"]
    seal = read_seal(seals[0]["seal"])
    digest = sha256(seal.core).hexdigest()
    _say(f"\n4. You {collected['state']} it. The caller collects the Seal, and sends the action again.")
    _say(f"   The Seal calls you {seals[0]['approver']}, and its SHA-256 is {digest}")
    reply, verdict = await _send(gate, agent, seals)
    if reason := _refusal(reply).get("reason"):
        _say(f"   Blocked: {reason}. The action never ran.")
        return (collected["state"] == "refused" or reason == "REVOKED") and not runs
    if not (verdict and verdict.receipt):
        return False
    named = [claim["evidence_sha256"] for claim in verdict.receipt["claims"] if claim["type"] == SEAL]
    _say(f"   The agent ran it. Its receipt is {heading(verdict)}, and names the Seal {', '.join(named)}")
    _say(textwrap.indent(json.dumps(verdict.receipt, indent=2), "   "))
    replayed = _refusal((await _send(gate, agent, seals))[0]).get("reason")
    _say(f"\n5. The caller sends the same Seal once more.\n   Blocked: {replayed}. Refunds made: {len(runs)}")
    return runs == [ACTION] and named == [digest] and replayed == "ALREADY_USED"


def _settings(folder: Path, issuer: Identity, desk: str) -> GateConfig:
    key = b64url(issuer.signing_key().signer.public_key)
    link = DeskLink(url=desk, token_env=_TOKEN_VARIABLE)
    return GateConfig(
        audience=_AUDIENCE,
        tenant=_TENANT,
        issuers=[Issuer(did=issuer.did, keys=[key], revocations=desk + REVOCATIONS_PATH)],
        actions={"refund": Rule(tier="medium", min_authority=2, max_age=900, show=["amount", "currency"])},
        desk=link,
        alerts=AlertSettings(store=folder / "alerts.db", webhooks=[link.webhook]),
        decoys=folder / "decoys.jsonl",
    )


def _url(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


async def _start(stack: AsyncExitStack, app: web.Application, listener: socket.socket) -> None:
    runner = web.AppRunner(app, shutdown_timeout=0.5, **RUNNER_OPTIONS)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener).start()


async def _refund(runs: list[Any], request: web.Request) -> web.Response:
    """The agent itself, which knows nothing of Seals or receipts."""
    call = await request.json()
    if call["method"] != "SendMessage":  # the gate asks for a task that does not exist, to check its rpc_path
        return web.json_response({"jsonrpc": "2.0", "id": call["id"], "error": {"code": -32001, "message": "No task"}})
    runs.append(call["params"]["message"]["parts"][0]["data"])
    task = {
        "id": str(uuid4()),
        "contextId": str(uuid4()),
        "status": {"state": "TASK_STATE_COMPLETED"},
        "artifacts": [{"artifactId": "answer", "parts": [{"text": "Refunded"}]}],
    }
    return web.json_response({"jsonrpc": "2.0", "id": call["id"], "result": {"task": task}})


async def _send(gate: str, agent: Identity, seals: list[Any]) -> tuple[Any, Verdict | None]:
    verdicts: list[Verdict] = []
    verifier = Verifier(did_documents={agent.did: agent.document})
    check = receipts_client_middleware(verifier, issuer=agent.did, enforce=False, on_verdict=verdicts.append)
    message = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [{"data": ACTION}], "metadata": {SLOT: seals}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    async with (
        ClientSession(middlewares=[check]) as session,
        session.post(gate, json=call, headers={"A2A-Version": "1.0"}) as response,
    ):
        return await response.json(), verdicts[0] if verdicts else None


def _refusal(reply: Any) -> dict[str, str]:
    return reply["error"]["data"][0]["metadata"] if "error" in reply else {}
