from contextlib import AsyncExitStack

import aiohttp
import pytest
from support.scripted_agent import ScriptedAgent
from support.shells import SHELLS, Caller, serve_behind

from a2a_receipts import Identity, Interceptor, Verifier


@pytest.fixture(params=SHELLS)
def shell(request):
    return request.param


@pytest.fixture
def agent():
    return ScriptedAgent()


@pytest.fixture
def peer(tmp_path):
    """Another agent, whose receipts reach ours."""
    return Identity.create(tmp_path / "peer", "did:web:peer.example")


@pytest.fixture
async def session():
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=20)) as opened:
        yield opened


@pytest.fixture
async def start(shell, agent, identity, peer, session):
    """Puts the agent behind the shell, and gives a caller. Other arguments go to the Interceptor."""
    async with AsyncExitStack() as stack:

        async def start(dialect="1.0-jsonrpc", *, paths=None, policy=None, identity=identity, **options):
            verifier = Verifier(did_documents={peer.did: peer.document}, policy=policy)
            interceptor = Interceptor(identity, verifier=verifier, **options)
            url = await stack.enter_async_context(serve_behind(shell, interceptor, agent, paths))
            caller = Caller(session, url, dialect)
            caller.interceptor = interceptor
            return caller

        yield start
