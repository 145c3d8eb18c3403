import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from support import listening_socket, program, serve
from support.command_line import run
from support.scripted_agent import CARD, Answer, ScriptedAgent
from support.shells import aiohttp_app

from a2a_receipts import Identity, Interceptor
from a2a_receipts.adapters.aiohttp import receipts_middleware
from a2a_receipts.cli.throwaway_tsa import ThrowawayTsa
from a2a_receipts.signing.keystore import KeyStore


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    program("openssl")
    return ThrowawayTsa(tmp_path_factory.mktemp("tsa") / "tsa")


@pytest.fixture
async def tsa(authority):
    async with authority.serving() as url:
        yield url


async def command(*words, **options):
    return await asyncio.to_thread(run, *words, **options)


class Story:
    """An agent on real TLS that serves its own DID, its caller, and an outsider."""

    def __init__(self, folder, tls, authority, tsa):
        self.folder, self.tls, self.authority, self.tsa = folder, tls, authority, tsa
        self.file, self.running = folder / "answer.json", AsyncExitStack()
        self.online = ["--allow-host", "localhost", "--ca-file", tls.ca_file]

    async def begin(self, method, **options):
        listener = listening_socket()
        did = "did:key" if method == "key" else f"did:{method}:localhost%3A{listener.getsockname()[1]}"
        self.identity, self.keys = Identity.create(self.folder / "identity", did), KeyStore(self.folder / "identity")
        self.url = await self.serve(self.identity, listener, **options)

    async def serve(self, identity, listener=None, **options):
        async def card(body):
            interface = {"url": f"{url}/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
            return None if body else Answer(json.dumps(CARD | {"supportedInterfaces": [interface]}).encode())

        agent, interceptor = ScriptedAgent(), Interceptor(identity, public_url="https://agent.example", **options)
        self.running.callback(interceptor.close)
        agent.override, app = card, aiohttp_app(agent, [receipts_middleware(interceptor)])
        url = await self.running.enter_async_context(serve(app, listener=listener, tls=self.tls.server_context()))
        return url

    def call(self, *more, url=None, text="What do I owe?", stamped=True):
        more = [*more, "--issuer", self.identity.did, "--save", self.file, *(["--tsa", self.tsa] if stamped else [])]
        return command("call", url or self.url, text, *self.online, *more)

    def stamp(self, *keys):
        return command("stamp", self.file, "--tsa", self.tsa, *(keys or self.online))

    async def later(self):
        await asyncio.sleep(1.05)

    async def go_offline(self):
        await self.running.aclose()

    def as_of(self, *more, keys=None):
        flags = ["--as-of-timestamp", "--tsa-root", self.authority.root_file]
        return command("verify", self.file, *flags, *(self.online if keys is None else keys), *more)

    async def verdict(self, *more, keys=None):
        done = await self.as_of("--json", *more, keys=keys)
        return done.code, done.lines[0]

    def read(self):
        return json.loads(self.file.read_text())

    def write(self, evidence):
        self.file.write_text(json.dumps(evidence))


@pytest.fixture
async def story(tmp_path, tls, authority, tsa):
    story = Story(tmp_path, tls, authority, tsa)
    async with story.running:
        yield story
