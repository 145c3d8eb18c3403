"""Where keys come from and whom to accept, as plain settings: the command line and the proxy's file share them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..base import plugins
from ..base.errors import ConfigError
from ..base.limits import Limits
from ..did.resolver import DEFAULT_RESOLVERS
from ..format.profile import BUILT_IN
from .policy import Policy
from .verifier import Verifier


@dataclass(frozen=True, kw_only=True)
class Trust:
    did_documents: Path | None = None
    """A file or folder of DID documents. With it, nothing else is consulted."""
    resolvers: Sequence[str] | None = None
    """The resolvers to use instead of `web`, `webvh`, `key` and `jwk`."""
    allow_hosts: Sequence[str] | None = None
    """The loopback or private hosts from which documents may be fetched."""
    ca_file: Path | None = None
    """A further CA to trust when fetching documents."""
    outbound_proxy: str | None = None
    """The HTTP proxy through which documents are fetched."""
    trusted_issuers: Sequence[str] | None = None
    """The only DIDs whose receipts are accepted. Without it, anyone's are."""
    algorithms: Sequence[str] | None = None
    """The only algorithms that are accepted."""
    max_age: float | None = None
    """Receipts older than this many seconds are refused."""
    require_assertion_method: bool = False
    """The DID document must list the key under `assertionMethod`."""

    def verifier(self, limits: Limits | None = None) -> Verifier:
        policy = Policy(
            trusted_issuers=self.trusted_issuers,
            algorithms=self.algorithms,
            max_age=self.max_age,
            require_assertion_method=self.require_assertion_method,
        )
        # Naming an algorithm is also how another package's profile is put to use.
        profiles = dict.fromkeys([*BUILT_IN, *(self.algorithms or ())])
        if self.did_documents is not None:
            if self.resolvers or self.allow_hosts or self.ca_file or self.outbound_proxy:
                raise ConfigError(
                    "with pinned DID documents nothing else is consulted, so leave out the resolver settings"
                )
            return Verifier(did_documents=self.did_documents, policy=policy, profiles=profiles, limits=limits)
        resolvers = [
            plugins.load("resolvers", name)(
                allow_hosts=self.allow_hosts or (), ca_file=self.ca_file, proxy=self.outbound_proxy, limits=limits
            )
            if name in ("web", "webvh")
            else name
            for name in (DEFAULT_RESOLVERS if self.resolvers is None else self.resolvers)
        ]
        return Verifier(resolvers, policy=policy, profiles=profiles, limits=limits)
