"""The Seal issuers that a gate was given: their keys, and their revocation lists as of now."""

import asyncio
import time

import aiohttp

from ...base.errors import ConfigError, Malformed
from ...base.limits import Limits
from ...did.document import read_keys
from ...signing.identity import Identity
from ...verify.policy import CLOCK_SKEW_SECONDS
from ...verify.verifier import Verifier
from ...wire.bodies import read_bounded
from ..config import GateConfig, Issuer, tls_context
from ..format.keys import named_keys
from ..format.seal import Blocked, check_issuers_key
from ..revocations import Revocations, read_revocations

_ALLOW_IT = "allow its host with --allow-host"
# By what the cause says.
_NEXT_STEPS = {
    "not an allowed host": _ALLOW_IT,
    "not an IP address": _ALLOW_IT,
    "TLS certificate": "name your own CA with --ca-file",
    "among those given": "add its document to --did-documents",
    "not a trusted issuer": "add it with --trust-issuer",
    "no resolver": "name a resolver for it with --resolver",
}
_SERVE_IT = "check that its DID document is served and that this machine can reach it"


class Issuers:
    def __init__(self, config: GateConfig, verifier: Verifier, agent: Identity | None, limits: Limits) -> None:
        self._issuers = {issuer.did: issuer for issuer in config.issuers}
        self._tls = {issuer.did: tls_context(issuer.ca_file) for issuer in config.issuers}
        self._max_age = config.revocations_max_age
        self._verifier = verifier
        self._agent = agent
        self._limits = limits
        pinned = named_keys(key for issuer in config.issuers for key in issuer.keys or ())
        if agent and (agent.did in self._issuers or pinned & self._agents_keys()):
            raise ConfigError("the agent's own identity cannot issue Seals: it would approve its own actions")

    async def check_key(self, did: str | None, public_key: bytes) -> None:
        if did is None or (issuer := self._issuers.get(did)) is None:
            raise Blocked("UNTRUSTED_KEY", "the issuer is not one of this gate's")
        if public_key in self._agents_keys():
            raise Blocked("UNTRUSTED_KEY", "the agent's own key approves nothing")
        if issuer.keys is None:
            await self._check_published(did, public_key)
        elif public_key not in named_keys(issuer.keys):
            raise Blocked("UNTRUSTED_KEY", "the signing key is not one of the issuer's")

    async def _check_published(self, did: str, public_key: bytes) -> None:
        try:
            await check_issuers_key(self._verifier, did, public_key)
        except Blocked as blocked:
            if blocked.code != "KEY_UNRESOLVABLE":
                raise
            step = next((step for sign, step in _NEXT_STEPS.items() if sign in blocked.detail), _SERVE_IT)
            raise Blocked(
                blocked.code, f"{blocked.detail}; {step}, or list the issuer's keys in the gate's file"
            ) from None

    async def revocations(self, did: str) -> Revocations:
        """Fetched anew each time: approvals come at a person's pace, and a revocation should count at once."""
        try:
            listed = await asyncio.to_thread(read_revocations, await self._download(self._issuers[did]))
            if listed.issuer != did:
                raise Malformed("it is another issuer's")
            await self.check_key(did, listed.signed_by)
            if (
                not -CLOCK_SKEW_SECONDS <= time.time() - listed.issued_at <= self._max_age
                or listed.expires_at <= time.time()
            ):
                raise Malformed("it is stale")
            return listed
        except aiohttp.ClientConnectorCertificateError:
            cause = "its server's TLS certificate was refused; name your own CA as the issuer's ca_file"
        except (aiohttp.ClientError, OSError):
            cause = "it cannot be reached"
        except Malformed as error:
            cause = str(error)
        except Blocked as error:
            cause = f"its key does not count ({error if error.code == 'KEY_UNRESOLVABLE' else error.code})"
        raise Blocked("REVOCATIONS_UNAVAILABLE", f"the revocation list of {did} cannot be used: {cause}")

    async def _download(self, issuer: Issuer) -> bytes:
        async with (
            asyncio.timeout(self._limits.fetch_seconds),
            aiohttp.ClientSession(headers={"Cache-Control": "no-cache"}) as session,
            session.get(issuer.revocations, allow_redirects=False, ssl=self._tls[issuer.did] or True) as response,
        ):
            if response.status != 200:
                raise Malformed(f"its server answered HTTP {response.status}")
            return await read_bounded(response.content.iter_any(), Limits.revocation_list_bytes)

    def _agents_keys(self) -> set[bytes]:
        """Read each time, since the agent may rotate."""
        if self._agent is None:
            return set()
        return {
            key.public_key for key in read_keys(self._agent.document, self._agent.did, self._verifier.profiles).keys
        }
