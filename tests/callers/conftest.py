import json
from contextlib import AsyncExitStack

import aiohttp
import pytest
from support import DID
from support.callers import Caller
from support.scripted_agent import ScriptedAgent, hello
from support.shells import SHELLS, serve_behind

from a2a_receipts import Identity, Interceptor, Verifier, current_task


@pytest.fixture
def alice(tmp_path):
    return Identity.create(tmp_path / "alice", "did:web:alice.example")


@pytest.fixture
def bob(tmp_path):
    return Identity.create(tmp_path / "bob", "did:web:bob.example")


@pytest.fixture(params=SHELLS)
def shell(request):
    return request.param


@pytest.fixture(params=["aiohttp", "httpx"])
def library(request):
    return request.param


class Scene:
    """A scripted agent that knows Alice's and Bob's keys. `callers` has whom it was told of, for each message."""

    def __init__(self, stack, identity, alice, bob):
        self.stack, self.identity, self.alice = stack, identity, alice
        self.documents = {each.did: each.document for each in (identity, alice, bob)}
        self.agent, self.callers, self.script = ScriptedAgent(), [], hello
        self.agent.script = self._run

    async def _run(self, turn):
        told = self.agent.seen[-1][2].get("a2a-receipts-caller")
        self.callers.append(told if self.shell == "proxy" else current_task().caller)
        await self.script(turn)

    async def start(self, shell="asgi", *, identity=None, policy=None, paths=None, **options):
        verifier = Verifier(did_documents=self.documents, policy=policy)
        self.shell, self.interceptor = shell, Interceptor(identity or self.identity, verifier=verifier, **options)
        self.stack.callback(self.interceptor.close)
        self.url = await self.stack.enter_async_context(serve_behind(shell, self.interceptor, self.agent, paths))
        self.http = await self.stack.enter_async_context(aiohttp.ClientSession())

    def connect(self, library="aiohttp", dialect="1.0-jsonrpc", **options):
        usual = {"verifier": Verifier(did_documents=self.documents), "issuer": DID, "identity": self.alice}
        caller = Caller(library, self.url, dialect, **usual | options)
        self.stack.push_async_callback(caller.close)
        return caller

    async def overheard(self, text="hi", **options):
        """A signed request, as someone on the way saw it."""
        await self.connect(**options).send(text)
        return json.loads(self.agent.seen[-1][3])

    async def post(self, body, path="/rpc", **options):
        """SERVED, or why not."""
        async with self.http.post(self.url + path, json=body, **options) as self.response:
            self.reply = await self.response.json(content_type=None)
        if "error" not in self.reply:
            return "SERVED"
        data = self.reply["error"].get("data") or self.reply["error"]["details"]
        info = data[0] if isinstance(data, list) else {"metadata": data}
        return info["metadata"].get("refusals") or info["metadata"].get("reason") or info["reason"]


@pytest.fixture
async def scene(identity, alice, bob):
    async with AsyncExitStack() as stack:
        yield Scene(stack, identity, alice, bob)
