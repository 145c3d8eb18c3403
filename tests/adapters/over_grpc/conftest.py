import pytest
from support import DID
from support.grpc_agents import grpc_agent, relay_to

from a2a_receipts import Interceptor


@pytest.fixture(params=["1.0", "0.3"])
def version(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["unary", "stream"])
def streaming(request):
    return request.param


@pytest.fixture
def verdicts():
    return []


@pytest.fixture
def trust(verifier, verdicts):
    return {"verifier": verifier, "issuer": DID, "on_verdict": verdicts.append}


@pytest.fixture
async def agent(identity):
    async with grpc_agent(Interceptor(identity)) as target:
        yield target


@pytest.fixture
async def relay(agent):
    async with relay_to(agent) as running:
        yield running
