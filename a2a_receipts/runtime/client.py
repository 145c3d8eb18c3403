"""Beside a caller: opens a ClientCall for each A2A request, and meets its needs."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from multidict import CIMultiDict
from yarl import URL

from ..base.errors import ConfigError, Malformed
from ..core.client import ClientCall
from ..core.conversations import Conversations
from ..core.needs import Deliver, Fetch, Need, Verify, VerifyCard
from ..format.receipt import PROGRESS_URI
from ..format.results import Reason
from ..signing.identity import Identity
from ..verify.card_keys import CardKeys, JwkSet
from ..verify.cards import verify_card, verify_card_by_keys
from ..verify.expectations import Expectations
from ..verify.verdict import ReceiptRefused, Verdict, report
from ..verify.verifier import Verifier
from ..wire.calls import CARD, EXTENDED_CARD, LIST, add_extension, asked_version, read_route
from ..wire.own_calls import read_own_call
from .context import TaskContext, current
from .driver import by_size
from .fetching import Ask, FetchTask, ask_for_task, fetch_finished
from .replies import CheckedReply
from .screening import MovedCards, ScreenedCard
from .signing_calls import CallSigner


class Client:
    """docs/reference/clients.md describes each argument."""

    def __init__(
        self,
        verifier: Verifier | None,
        expected: Expectations,
        *,
        enforce: bool,
        on_verdict: Callable[[Verdict], object] | None,
        verify_cards: bool | JwkSet,
        identity: Identity | None = None,
        acknowledge: bool = False,
        allow_grpc: bool = False,
    ) -> None:
        if not isinstance(verifier, Verifier | None):
            raise ConfigError("the first argument is a Verifier; an issuer is given as issuer=...")
        self._verifier = verifier or Verifier()
        self.limits = self._verifier.limits
        self._expected = expected
        self._conversations = Conversations(self.limits)
        self._enforce = enforce
        self._on_verdict = on_verdict
        self._screens_cards = enforce and not allow_grpc
        self._card_keys = None if isinstance(verify_cards, int | None) else CardKeys(verify_cards)
        self._verify_cards = bool(verify_cards)
        self._moved_cards = MovedCards(self.limits)
        self._signer = None
        if identity is not None or acknowledge:
            self._signer = CallSigner(identity, expected, self.limits, acknowledges=acknowledge)

    async def begin(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes, ask: Ask
    ) -> CheckedReply | None:
        """None for other traffic. Asks for the extension in `headers`."""
        route = read_route(method, url.path, url.raw_query_string, headers.get("A2A-Version", ""))
        if route is None and method == "GET" and not body:
            route = self._moved_cards.route(url)
        try:
            own = await by_size(len(body), self.limits, read_own_call, route, url.path, body)
        except Malformed as error:
            await self.cannot_check(error)
            return None
        if own is None:
            return None
        call = own.call
        is_card = call.operation in (CARD, EXTENDED_CARD)
        if not (call.yields_tasks or (is_card and (self._verify_cards or self._screens_cards))):
            return None
        if call.operation != CARD or self._screens_cards:
            add_extension(headers, call.dialect.extension_header)
        if self._expected.strict and call.yields_tasks and not call.streams:
            add_extension(headers, call.dialect.extension_header, PROGRESS_URI)
        call.raw_path = url.raw_path
        signed = None
        if self._signer and own.asked:
            signed = await self._signer.sign(call, own.asked, url, body, ask)
        state = ClientCall(own, url, self._expected, self._conversations, self.limits)
        # The task that makes the call cites its receipt, wherever the reply comes to be read.
        meet = partial(self._meet, partial(ask_for_task, ask, call), current.get())
        if self._signer and call.operation not in (LIST, CARD, EXTENDED_CARD):
            meet = partial(self._signer.meet_with, meet, signed and signed.signature, call, ask)
        says_a2a = "A2A-Version" in headers or bool(asked_version("", url.raw_query_string))
        if is_card and self._screens_cards:
            return ScreenedCard(
                state,
                url,
                meet,
                self.limits,
                self._expected,
                self._moved_cards,
                verifies=self._verify_cards,
                says_a2a=says_a2a,
            )
        pending = CheckedReply(state, url, meet, self.limits, says_a2a=says_a2a)
        pending.signed_body, pending.signature = signed or (None, None)
        return pending

    async def cannot_check(self, error: Malformed) -> None:
        """For an A2A request that is not understood. An enforcing client raises, and so does not send it."""
        verdict = Verdict(Reason.MALFORMED, f"no reply to this request can be checked: {error}")
        await self._deliver(Deliver(verdict), None)

    async def _meet(self, fetch: FetchTask, citing: TaskContext | None, need: Need) -> Any:
        match need:
            case Verify():
                return await self._verifier.verify_value(need.receipt, need.size)
            case Deliver():
                return await self._deliver(need, citing if need.cite else None)
            case Fetch():
                return await fetch_finished(fetch, self.limits, need.task_id)
            case VerifyCard() if self._card_keys:
                return await verify_card_by_keys(need.card, self._card_keys)
            case VerifyCard():
                return await verify_card(need.card, self._verifier, need.is_expected)
        raise NotImplementedError(type(need).__name__)

    async def _deliver(self, need: Deliver, citing: TaskContext | None) -> None:
        verdict = need.verdict
        report(verdict, "reply")
        if citing:
            citing.ledger.receive(verdict, named=self._verifier.names_its_issuers)
        if self._on_verdict and inspect.isawaitable(handled := self._on_verdict(verdict)):
            await handled
        if not verdict and (self._enforce or need.always_raise):
            raise ReceiptRefused(verdict)
        if verdict and citing:
            await citing.cite(verdict)
