import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web
from support import DID, listening_socket, serve
from support.callers import Caller, signing_agent, speller_app
from support.intermediary import intermediary
from yarl import URL

from a2a_receipts import Identity, Verifier
from a2a_receipts.evidence.recording import KeepingClient
from a2a_receipts.proxy.outbound.addresses import read_agents
from a2a_receipts.proxy.outbound.server import Outbound
from a2a_receipts.verify.expectations import Expectations


@pytest.fixture(scope="module")
def signer_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outbound") / "identity"
    Identity.create(folder, DID)
    return folder


@pytest.fixture(scope="module")
def speller(signer_folder):
    with signing_agent(speller_app, Identity.load(signer_folder)) as url:
        yield url


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def between(stack, speller):
    return await stack.enter_async_context(intermediary(speller))


@pytest.fixture
async def http(stack):
    return await stack.enter_async_context(aiohttp.ClientSession())


@pytest.fixture
def outbound(stack, signer_folder):
    """Serves the proxy before these agents, and gives its URL."""

    async def start(*urls, issuers=None, hold_stream=True, verify_cards=True, limits=None, **more):
        verifier, listener, stop = (
            Verifier(did_documents=signer_folder, limits=limits),
            listening_socket(),
            asyncio.Event(),
        )
        options = {"enforce": True, "on_verdict": None, "verify_cards": verify_cards, "keep": None, "tsa": None}
        options["allow_grpc"] = True  # as the command does
        demands = {"allow_messages": False, "strict": True, "hold_stream": hold_stream}
        agents = read_agents(urls, [DID] if issuers is None else issuers)
        clients = {each: KeepingClient(verifier, Expectations(each.issuer, **demands), **options) for each in agents}
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(Outbound(clients, URL(url), verifier.limits, **more).serve(listener, stop))
        stack.push_async_callback(asyncio.wait_for, serving, 30)
        stack.callback(stop.set)
        return url

    return start


@pytest.fixture
def plain_caller(stack):
    """Speaks a dialect, and checks nothing."""

    async def connect(url, dialect="1.0-jsonrpc"):
        caller = Caller("aiohttp", url, dialect)
        await caller.close()
        caller.http = await stack.enter_async_context(aiohttp.ClientSession())
        return caller

    return connect


@pytest.fixture
def answering(stack):
    """Serves an agent that gives each request what `answer(request)` makes. Gives its URL and the requests."""

    async def start(answer):
        async def handle(request):
            seen.append(request)
            return await made if asyncio.iscoroutine(made := answer(request)) else made

        seen, app = [], web.Application()
        app.router.add_route("*", "/{path:.*}", handle)
        return await stack.enter_async_context(serve(app)), seen

    return start
