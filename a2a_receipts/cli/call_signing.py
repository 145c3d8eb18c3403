"""call --identity: signs the message before it is sent or saved, so that an evidence file holds what the agent got."""

from functools import partial
from pathlib import Path

from aiohttp import ClientSession
from multidict import CIMultiDict
from yarl import URL

from ..base.limits import Limits
from ..evidence.exchange import Request
from ..format.receipt import Receipt
from ..runtime.fetching import Ask, asking_headers
from ..runtime.signing_calls import CallSigner
from ..verify.callers import after_signing
from ..verify.expectations import Expectations
from ..verify.verdict import Verdict
from ..wire.bodies import read_bounded
from ..wire.calls import read_route
from ..wire.own_calls import read_own_call
from . import complain
from .identity_folder import open_identity


class Signing:
    def __init__(self, folder: Path | None, *, acknowledges: bool) -> None:
        self._identity = open_identity(folder)
        self._acknowledges = acknowledges
        self.signature: Receipt | None = None
        self.acknowledgement: Receipt | None = None

    async def sign(
        self, request: Request, agent: str | None, session: ClientSession, headers: CIMultiDict[str]
    ) -> Request:
        expected = Expectations(agent, allow_messages=False, strict=True)
        self._signer = CallSigner(self._identity, expected, Limits(), acknowledges=self._acknowledges)
        self._ask: Ask = partial(_ask, session, headers, request)
        url = request.url
        route = read_route(request.method, url.path, url.raw_query_string, request.version)
        own = read_own_call(route, url.path, request.body)
        assert own and own.asked
        self._call, own.call.raw_path = own.call, url.raw_path
        if not (signed := await self._signer.sign(own.call, own.asked, request.url, request.body, self._ask)):
            complain("the agent's gate is too old to take a signature; sending the message unsigned")
            return request
        self.signature = signed.signature
        return request._replace(body=signed.body)

    async def conclude(self, verdict: Verdict) -> Verdict:
        """For the accepted answer, while the session is open."""
        self.acknowledgement = await self._signer.acknowledge(verdict, self._call, self._ask)
        if self._acknowledges and not self.acknowledgement:
            complain("the answer is not acknowledged; the agent must have a ledger, and accept your signature")
        return after_signing(verdict, self.signature)


async def _ask(
    session: ClientSession, given: CIMultiDict[str], call: Request, method: str, path: str, body: bytes | None
) -> bytes:
    url = URL(f"{call.url.origin()}{path}", encoded=True).with_query(call.url.query)
    async with session.request(method, url, data=body, headers=asking_headers(given), allow_redirects=False) as reply:
        return await read_bounded(reply.content.iter_any(), Limits.body_bytes)
