"""Beside a caller who has an identity: signs its messages, and acknowledges the answers.

Reading, cancelling and subscribing are not signed. A request is signed for the pinned issuer. Without a pin, it is
signed for the issuer in the nearest card, which is remembered for `document_seconds`, or else for the host's did:web.

An acknowledgement is posted after `on_verdict` has returned and before the caller's code gets the outcome. It has
`fetch_seconds` to be stored, and the next read of the task tries again. A task in a list is not acknowledged.
"""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from yarl import URL

from ..base import telemetry
from ..base.errors import ConfigError, Malformed, cause_of
from ..base.limits import KIB, Limits
from ..base.lru import Lru
from ..core.needs import Deliver, Need
from ..format import jsontext
from ..format.claims import ACKNOWLEDGES, ASKS, claim
from ..format.did_syntax import DID
from ..format.receipt import ACKNOWLEDGE_PATH, CARD_PATH, Receipt, written
from ..signing.identity import Identity, sign_receipt
from ..verify.callers import after_signing, names_caller
from ..verify.expectations import Expectations
from ..verify.verdict import Verdict
from ..wire.asked import Asked
from ..wire.calls import Call
from ..wire.cards import declared_issuer
from ..wire.splice import set_signature
from .driver import by_size
from .fetching import Ask

_NAMES_A_PAYLOAD = re.compile(rb'"payload"\s*:')  # as each message that a gate lets through does
_BLOCKED = -31092  # the code of a gate's refusal
_CARD_DEPTH = 4  # the folders of an endpoint's path in which its card is sought


class Signed(NamedTuple):
    body: bytes
    signature: Receipt


class CallSigner:
    def __init__(
        self, identity: Identity | None, expected: Expectations, limits: Limits, *, acknowledges: bool
    ) -> None:
        if not isinstance(identity, Identity):
            raise ConfigError('a client signs and acknowledges with an identity, such as Identity.load("identity")')
        self._identity = identity
        self._expected = expected
        self._limits = limits
        self._acknowledges = acknowledges
        self._learned: Lru[tuple[str, str, str], tuple[float, str]] = Lru(limits.cached_documents)
        self._acknowledged: Lru[str, bool] = Lru(limits.remembered_tasks)

    async def sign(self, call: Call, asked: Asked, url: URL, body: bytes, ask: Ask) -> Signed | None:
        """None for the one kind of agent that would refuse any signature. Raises if the key cannot sign."""
        probe = partial(self._kind_of_agent, call, ask)
        if _NAMES_A_PAYLOAD.search(body) and await self._learn("kind", call, url, probe) == "old gate":
            telemetry.event(logging.WARNING, "request_not_signed", cause="the agent's gate is too old for signatures")
            return None
        agent = self._expected.pinned(url) or await self._learn("did", call, url, partial(self._did, call, url, ask))
        asks = claim(ASKS, agent or _host_did(url), asked.digest) | {"address_sha256": asked.address}
        card, name = f"{url.origin()}{CARD_PATH}", f"request:{secrets.token_hex(16)}"
        signature = await sign_receipt(self._identity, card, name, [asks])
        try:
            signed = await by_size(len(body), self._limits, set_signature, body, call.dialect.rpc, written(signature))
        except Malformed as error:
            raise ConfigError(f"the request cannot be signed, so it was not sent: {error}") from None
        return Signed(signed, signature)

    async def meet_with(
        self, meet: Callable[[Need], Awaitable[Any]], signature: Receipt | None, call: Call, ask: Ask, need: Need
    ) -> Any:
        """Meets a call's needs through `meet`, and acknowledges an outcome once the caller's code has not objected."""
        if not isinstance(need, Deliver):
            return await meet(need)
        await meet(need._replace(verdict=after_signing(need.verdict, signature)))
        if need.verdict.kind in ("task", "message"):
            await self.acknowledge(need.verdict, call, ask)
        return None

    async def acknowledge(self, verdict: Verdict, call: Call, ask: Ask) -> Receipt | None:
        """Gives the acknowledgement if the agent has now kept it. A failure never costs the caller its answer."""
        receipt = verdict.receipt
        if not (self._acknowledges and verdict and receipt and names_caller(receipt, self._identity.did)):
            return None
        if self._acknowledged.get(receipt["content_id"]):
            return None
        try:
            async with asyncio.timeout(self._limits.fetch_seconds):
                claims = [claim(ACKNOWLEDGES, receipt["issuer"], receipt["content_id"])]
                made = await sign_receipt(self._identity, receipt["subject_card"], receipt["task_id"], claims)
                reply = _small_object(await ask("POST", _acknowledge_path(call), written(made)))
            if reply.get("acknowledged") is not True:
                raise Malformed(f"the agent did not keep it: {_error_member(reply, 'message') or 'it gave no reason'}")
        except Exception as error:
            facts = {"content_id": receipt["content_id"], "cause": cause_of(error)[:300]}
            telemetry.event(logging.WARNING, "not_acknowledged", **facts)
            return None
        self._acknowledged.put(receipt["content_id"], True)
        return made

    async def _learn(self, what: str, call: Call, url: URL, find: Callable[[], Awaitable[str]]) -> str:
        """Empty if the agent cannot be asked. The call itself will then say what is wrong."""
        key = what, str(url.origin()), call.base
        if (known := self._learned.get(key)) and known[0] > time.monotonic():
            return known[1]
        try:
            async with asyncio.timeout(self._limits.fetch_seconds):
                found = await find()
        except Exception:
            return ""
        lasts = self._limits.document_seconds if found else self._limits.failure_seconds
        self._learned.put(key, (time.monotonic() + lasts, found))
        return found

    async def _did(self, call: Call, url: URL, ask: Ask) -> str:
        """From the nearest card that names a DID which we would accept here without a pin."""
        folders = ["", *accumulate(re.findall("/[^/]+", call.raw_base())[:_CARD_DEPTH])]
        for folder in reversed(folders):
            did = declared_issuer(_small_object(await ask("GET", folder + CARD_PATH, None)))
            if DID.fullmatch(did) and self._expected.is_at_home(url, did):
                return did
        return ""

    async def _kind_of_agent(self, call: Call, ask: Ask) -> str:
        """A gate of the first release blocks all that it does not know: a signature, and so this route too."""
        reply = _small_object(await ask("GET", _acknowledge_path(call), None))
        return "old gate" if _error_member(reply, "code") == _BLOCKED else "other"


def _acknowledge_path(call: Call) -> str:
    return call.raw_base().rstrip("/") + ACKNOWLEDGE_PATH


def _host_did(url: URL) -> str:
    return f"did:web:{url.raw_host}" + ("" if url.is_default_port() else f"%3A{url.port}")


def _small_object(body: bytes) -> dict[str, Any]:
    try:
        value = jsontext.loads(body) if len(body) <= 512 * KIB else None
    except Malformed:
        return {}
    return value if type(value) is dict else {}


def _error_member(reply: dict[str, Any], name: str) -> Any:
    return reply["error"].get(name) if type(reply.get("error")) is dict else None
