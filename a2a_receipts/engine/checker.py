"""A client's settings: whom it expects, and what becomes of each verdict."""

import inspect
from collections.abc import Callable, Mapping

from yarl import URL

from ..base.errors import ConfigError
from ..did.web import as_web
from ..format.did_syntax import require_did
from ..verify.verdict import ReceiptRefused, Verdict
from ..verify.verifier import Verifier
from .admission import report
from .context import TaskContext
from .conversations import Conversations

Origin = tuple[str, str | None, int | None]


def origin(url: URL) -> Origin:
    return url.scheme, url.raw_host, url.port


class ReplyChecker:
    """docs/clients.md describes each argument."""

    def __init__(
        self,
        verifier: Verifier | None,
        issuer: str | Mapping[str, str] | None,
        enforce: bool,
        on_verdict: Callable[[Verdict], object] | None,
        allow_messages: bool,
        verify_cards: bool,
    ) -> None:
        if not isinstance(verifier, Verifier | None):
            raise ConfigError("the first argument is a Verifier; an issuer is given as issuer=...")
        self.verifier = verifier or Verifier()
        self.limits = self.verifier.limits
        self.conversations = Conversations(self.limits)
        self.allow_messages = allow_messages
        self.verify_cards = verify_cards
        self._enforce = enforce
        self._on_verdict = on_verdict
        self._issuer = None if issuer is None or isinstance(issuer, Mapping) else require_did(issuer)
        self._pins = _read_pins(issuer) if isinstance(issuer, Mapping) else {}

    def is_expected(self, url: URL, did: str) -> bool:
        """An issuer that the user pinned, or else a did:web on the origin dialled."""
        if pinned := self._issuer or self._pins.get(origin(url)):
            return did == pinned
        web = as_web(did)
        return web is not None and (web.host, web.port) == (url.raw_host, 443 if url.is_default_port() else url.port)

    async def deliver(self, verdict: Verdict, citing: TaskContext | None = None, *, always_raise: bool = False) -> None:
        report(verdict, "reply")
        if citing:
            citing._ledger.receive(verdict, named=self.verifier.names_its_issuers)
        if self._on_verdict and inspect.isawaitable(handled := self._on_verdict(verdict)):
            await handled
        if not verdict and (self._enforce or always_raise):
            raise ReceiptRefused(verdict)
        if verdict and citing:
            await citing.cite(verdict)


def _read_pins(given: Mapping[str, str]) -> dict[Origin, str]:
    pins: dict[Origin, str] = {}
    for text, did in given.items():
        try:
            url = URL(text)
        except (TypeError, ValueError):
            url = URL()
        if url.scheme not in ("http", "https") or not url.raw_host:
            raise ConfigError("issuer maps an agent's origin, such as https://agent.example, to its DID")
        if pins.setdefault(origin(url), require_did(did)) != did:
            raise ConfigError(f"two issuers are pinned for {url.origin()}; give each agent a client of its own")
    return pins
