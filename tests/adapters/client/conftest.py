import pytest
from support import DID
from support.callers import DIALECTS, Caller, codes, signing_agent, speller_app
from support.intermediary import SLOT, intermediary

from a2a_receipts import Identity, ReceiptRefused, Verifier


@pytest.fixture(scope="session")
def signer(tmp_path_factory):
    return Identity.create(tmp_path_factory.mktemp("signer") / "identity", DID)


@pytest.fixture(scope="session")
def trust(signer):
    """The client's arguments for trusting the agent."""
    return {"verifier": Verifier(did_documents={DID: signer.document}), "issuer": DID}


@pytest.fixture(scope="session")
def agent(signer):
    with signing_agent(speller_app, signer) as url:
        yield url


@pytest.fixture
async def between(agent):
    async with intermediary(agent) as running:
        yield running


@pytest.fixture(params=["aiohttp", "httpx"])
def library(request):
    return request.param


@pytest.fixture(params=DIALECTS)
def dialect(request):
    return request.param


@pytest.fixture(params=["send", "stream"])
def operation(request):
    return request.param


@pytest.fixture
async def connect(library, between, trust):
    callers = []

    def make(dialect="1.0-jsonrpc", url=between.url, **options):
        callers.append(Caller(library, url, dialect, **trust | options))
        return callers[-1]

    yield make
    for each in callers:
        await each.close()


@pytest.fixture
async def caller(connect, dialect):
    return connect(dialect)


@pytest.fixture
def refused():
    async def check(caller, call, code):
        """The call raises, gives one verdict, and never hands the caller's code the event with the receipt."""
        caller.verdicts.clear()
        with pytest.raises(ReceiptRefused) as caught:
            await call
        assert code in codes(caught.value.verdict), caught.value
        assert [each for each in caller.verdicts if not each] == [caught.value.verdict]
        assert SLOT.encode() not in caller.received
        return caught.value.verdict

    return check
