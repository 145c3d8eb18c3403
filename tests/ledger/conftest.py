from contextlib import AsyncExitStack

import aiohttp
import pytest
from support.scripted_agent import ScriptedAgent
from support.shells import Caller, serve_behind

from a2a_receipts import Identity, Interceptor, Verifier


@pytest.fixture
def agent():
    return ScriptedAgent()


@pytest.fixture
def peer(tmp_path):
    return Identity.create(tmp_path / "peer", "did:web:peer.example")


@pytest.fixture
async def session():
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=20)) as opened:
        yield opened


@pytest.fixture
async def replica(agent, identity, peer, session, ledger_location):
    async with AsyncExitStack() as stack:

        async def replica(shell="proxy", *, policy=None, ledger=ledger_location, **options):
            verifier = Verifier(did_documents={peer.did: peer.document}, policy=policy)
            interceptor = Interceptor(identity, verifier=verifier, ledger=ledger, **options)
            stack.callback(interceptor.close)
            caller = Caller(session, await stack.enter_async_context(serve_behind(shell, interceptor, agent)))
            caller.interceptor = interceptor
            return caller

        yield replica
