"""What a client demands of every agent that it calls. See docs/reference/clients.md."""

from collections.abc import Mapping
from urllib.parse import unquote

from yarl import URL

from ..base.encoding import printable
from ..base.errors import ConfigError
from ..base.limits import Limits
from ..base.lru import Lru
from ..did.web import as_web
from ..format.did_syntax import require_did
from ..wire.paths import loose_path
from .verdict import RefusalCode, Verdict


class Expectations:
    def __init__(
        self, issuer: str | Mapping[str, str] | None, *, allow_messages: bool, strict: bool, hold_stream: bool = False
    ) -> None:
        self.allow_messages = allow_messages
        self.strict = strict
        self.hold_stream = hold_stream
        self._signing: Lru[object, bool] = Lru(Limits.cached_documents)  # who has shown that they sign every answer
        self._issuer = None if issuer is None or isinstance(issuer, Mapping) else require_did(issuer)
        self._pins = _read_pins(issuer) if isinstance(issuer, Mapping) else {}

    def may_speak_for(self, url: URL, did: str) -> bool:
        """An issuer that the user pinned, or else a did:web or did:webvh on the origin dialled.

        Any SCID will do, since the DID resolves only if that origin serves the log which the SCID stands for.
        A saved log does not show this, so a caller that judges by one must have the issuer pinned.
        """
        if pinned := self.pinned(url):
            return did == pinned
        web = as_web(did)
        return web is not None and (web.host, web.port) == (url.raw_host, 443 if url.is_default_port() else url.port)

    def is_at_home(self, url: URL, did: str) -> bool:
        """Whether even a strict client takes this issuer for the URL's."""
        return self.may_speak_for(url, did) and _lies_above(did, url)

    def judge_issuer(self, verdict: Verdict, url: URL, did: str) -> Verdict:
        if not self.may_speak_for(url, did):
            if pinned := self.pinned(url):
                why = f"{did} signed, but you expected {pinned}"
            else:
                why = f"{did} is neither an issuer that you named nor a did:web or did:webvh on {url.origin()}"
            return verdict.refused(RefusalCode.UNEXPECTED_ISSUER, why)
        if self.pinned(url) or _lies_above(did, url):
            return verdict
        path = printable(url.raw_path)
        if not self.strict:
            return verdict.leaving_open(f"that {did} speaks for {path}: it has the same host, but another path")
        why = f'{did} has another path than {path}. If it is the agent that you mean, pin it with issuer="{did}"'
        return verdict.refused(RefusalCode.UNEXPECTED_ISSUER, why)

    def saw_signing(self, url: URL, endpoint: str, did: str) -> None:
        web = as_web(did)
        self._signing.put(self.pinned(url) or (_origin(url), endpoint if web is None or web.folder else None), True)

    def demands_signatures(self, url: URL, endpoint: str) -> bool:
        """Whether a pause or a message from this endpoint must be signed."""
        names = (self.pinned(url), (_origin(url), endpoint), (_origin(url), None))
        return self.strict or any(map(self._signing.get, names))

    def pinned(self, url: URL) -> str | None:
        if self._issuer or not (pins := self._pins.get(_origin(url))):
            return self._issuer
        if len(set(pins.values())) == 1:  # an origin's only issuer speaks for all of it
            return next(iter(pins.values()))
        return pins.get(max((folder for folder in pins if _is_under(folder, url)), key=len, default="?"))


def _lies_above(did: str, url: URL) -> bool:
    web = as_web(did)
    return web is not None and _is_under(unquote(web.folder), url)


def _is_under(folder: str, url: URL) -> bool:
    """Servers differ on dot segments, so the path must be under the folder both with them resolved and without."""
    return all(f"{path}/".startswith(f"{folder}/") for path in (url.path, loose_path(url.path)))


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.raw_host, url.port


def _read_pins(given: Mapping[str, str]) -> dict[object, dict[str, str]]:
    pins: dict[object, dict[str, str]] = {}
    for text, did in given.items():
        try:
            url = URL(text)
        except (TypeError, ValueError):
            url = URL()
        if url.scheme not in ("http", "https") or not url.raw_host:
            raise ConfigError("issuer maps an agent's origin, such as https://agent.example, to its DID")
        if pins.setdefault(_origin(url), {}).setdefault(url.path.rstrip("/"), require_did(did)) != did:
            raise ConfigError(f"two issuers are pinned for {url.origin()}; give each agent's own URL, with its path")
    return pins
