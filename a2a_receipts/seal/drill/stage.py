"""What the drill runs on loopback: the real gate, throwaway issuers with their lists, and the stand-ins."""

import asyncio
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ...base.errors import Malformed
from ...format import jsontext
from ...interceptor import Interceptor
from ...ledger.sql import SqlLedger
from ...proxy.app import RUNNER_OPTIONS, proxy_app
from ...signing.identity import Identity
from ...signing.signer import LocalSigner
from ...verify.verifier import Verifier
from ...wire.dialects import Dialect
from ..config import AlertSettings, DeskLink, GateConfig, Issuer, Rule, Upstream
from ..gate.decoys import mint_decoy
from ..gate.gate import Gate
from ..gate.guard import GateGuard
from ..revocations import sign_revocations
from .stand_ins import StandInAgent, StandInDesk

AUDIENCE, TENANT = "drill-gate", "drill-tenant"
LIST_MAX_AGE = 300
_PINNED, _RESOLVED, _UNRESOLVABLE = "did:example:pinned", "did:example:resolved", "did:example:unresolvable"


def _cast() -> dict[str, Identity]:
    """Everyone who signs in the drill, by role."""

    def new(did: str, key_id: str = "key-1") -> Identity:
        return Identity(did, LocalSigner(Ed25519PrivateKey.generate()), key_id=key_id)

    issuer, agent = new(_PINNED), new("did:example:agent")
    return {
        "issuer": issuer,
        "stolen key": new(_PINNED),
        "impostor": new(_PINNED),
        "issuer's key, other name": Identity(_RESOLVED, issuer.signing_key().signer),
        "resolved issuer": new(_RESOLVED),
        "retired key": new(_RESOLVED, "retired"),
        "expired key": new(_RESOLVED, "expired"),
        "unpublished key": new(_RESOLVED),
        "agent's key": Identity(_RESOLVED, agent.signing_key().signer, key_id="agent"),
        "unresolvable issuer": new(_UNRESOLVABLE),
        "stranger": new("did:example:stranger"),
        "agent": agent,
    }


class Stage:
    def __init__(
        self, registry: Mapping[str, Rule], without_seal: Sequence[str], folder: Path, session: aiohttp.ClientSession
    ) -> None:
        self.registry = registry
        # A registry that declares no such type is lent one.
        self.without_seal = without_seal or [f"balance.read-{secrets.token_hex(4)}"]
        self.decoy = mint_decoy(folder / "decoys.jsonl", "drill", "sk-")
        self.agent, self.desk = StandInAgent(), StandInDesk()
        self.reply = b""  # the gate's latest
        self.cast = _cast()
        self.issuer = self.cast["issuer"]
        self._folder = folder
        self._session = session
        self._sequence = 0
        self.reset_feed()

    def reset_feed(self) -> None:
        """`feed` holds the arguments of the pinned issuer's next list. `serve_list` may spoil it, or withhold it."""
        self._sequence += 1
        self.feed: dict[str, Any] = {"identity": self.issuer, "sequence": self._sequence}
        self.serve_list: Callable[[bytes], bytes | None] = lambda signed: signed

    async def start(self, stack: AsyncExitStack) -> None:
        feeds = web.Application()
        feeds.router.add_get("/{did}", self._revocations)
        agent_url, feeds_url = await _serve(stack, lambda _: self.agent.app), await _serve(stack, lambda _: feeds)
        os.environ[token_env := f"DRILL_DESK_TOKEN_{secrets.token_hex(4)}"] = "token"
        stack.callback(os.environ.pop, token_env)
        pinned = [self.cast[role].signing_key().signer.public_key.hex() for role in ("issuer", "stolen key")]
        config = GateConfig(
            audience=AUDIENCE,
            tenant=TENANT,
            issuers=[
                Issuer(did=did, revocations=f"{feeds_url}/{did}", keys=pinned if did == _PINNED else None)
                for did in (_PINNED, _RESOLVED, _UNRESOLVABLE)
            ],
            actions=self.registry,
            actions_without_seal=self.without_seal,
            desk=DeskLink(url=await _serve(stack, lambda _: self.desk.app), token_env=token_env),
            revocations_max_age=LIST_MAX_AGE,
            upstream=Upstream(rpc_path="/", rest_path="/"),
            alerts=AlertSettings(store=self._folder / "alerts.db"),
            decoys=self._folder / "decoys.jsonl",
        )
        verifier = Verifier(did_documents={_RESOLVED: self._resolved_document()})
        (self._folder / "ledger").mkdir()
        self._ledger = SqlLedger(self._folder / "ledger" / "ledger.db")
        stack.push_async_callback(asyncio.to_thread, self._ledger.close)

        def gated(url: str) -> web.Application:
            interceptor = Interceptor(self.cast["agent"], verifier=verifier, public_url=url, ledger=self._ledger)
            gate = Gate(config, self._ledger, agent=self.cast["agent"], verifier=verifier)
            return proxy_app(interceptor, agent_url, url, guard=GateGuard(gate))

        self._gate_url = await _serve(stack, gated)

    async def call(
        self, method: str, path: str, body: bytes | None, dialect: Dialect, caller: str = "first"
    ) -> tuple[str | None, list[Any]]:
        """A request that reaches the agent late is held against the next call."""
        headers = {"Content-Type": "application/json", "A2A-Version": "0.3" if dialect.legacy else "1.0"}
        headers["Authorization"] = f"Bearer {caller}"
        async with self._session.request(method, self._gate_url + path, data=body, headers=headers) as response:
            self.reply = await response.read()
        reached, self.agent.reached = self.agent.reached, []
        return _reason(response.status, self.reply), reached

    async def close_ledger(self) -> None:
        if (folder := self._folder / "ledger").exists():
            folder.rename(self._folder / "moved")
            await asyncio.to_thread(self._ledger.close)

    def _resolved_document(self) -> dict[str, Any]:
        """This issuer publishes the agent's key as its own, so that only the gate's rule against that key is left."""
        live, agents, retired, expired = (
            self.cast[role].document["verificationMethod"][0]
            for role in ("resolved issuer", "agent's key", "retired key", "expired key")
        )
        ended = retired | {"revoked": True}, expired | {"expires": "2020-01-01T00:00:00Z"}
        return {"id": _RESOLVED, "assertionMethod": [live, agents, *ended]}

    async def _revocations(self, request: web.Request) -> web.Response:
        if (did := request.match_info["did"]) != _PINNED:
            issuer = self.cast["resolved issuer" if did == _RESOLVED else "unresolvable issuer"]
            return web.Response(body=await sign_revocations(issuer, 1))
        body = self.serve_list(await sign_revocations(**self.feed))
        return web.Response(body=body, status=200 if body else 503)


@asynccontextmanager
async def open_stage(registry: Mapping[str, Rule], without_seal: Sequence[str]) -> AsyncIterator[Stage]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="seal-drill-")))
        stage = Stage(registry, without_seal, folder, await stack.enter_async_context(aiohttp.ClientSession()))
        await stage.start(stack)
        yield stage


async def _serve(stack: AsyncExitStack, make_app: Callable[[str], web.Application]) -> str:
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    runner = web.AppRunner(make_app(url), shutdown_timeout=0.5, **RUNNER_OPTIONS)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener).start()
    return url


def _reason(status: int, body: bytes) -> str | None:
    """None for a success, and otherwise the gate's code, from wherever the dialect puts it."""
    try:
        reply = jsontext.loads(body)
        if status == 200 and "error" not in reply:
            return None
        if status == 404 or reply["error"].get("code") == -32001:
            return "TASK_NOT_FOUND"
        data = reply["error"].get("data") or reply["error"]["details"]
        return str((data[0]["metadata"] if isinstance(data, list) else data)["reason"])
    except (Malformed, LookupError, TypeError, AttributeError):
        return f"an error with no reason (HTTP {status})"
