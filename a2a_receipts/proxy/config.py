"""The proxy's settings. docs/proxy.md describes each."""

import os
import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from yarl import URL

from ..base.errors import ConfigError
from ..base.limits import Limits
from ..base.listening import Tls, address_of, is_wildcard, url_of
from ..base.settings import about_file, build, read_with_flags
from ..core.admission import Mode
from ..did.web import as_web
from ..ledger.database import resolve_location
from ..verify.trust import Trust

VERSION = 1
_THIS_MACHINE = {"localhost", "127.0.0.1", "0.0.0.0"}
_MOST_WORKERS = 256  # so that a slip of the hand does not fill the machine


@dataclass(frozen=True, kw_only=True)
class ProxyConfig:
    upstream: str
    listen: str = "127.0.0.1:8080"
    workers: int = 1
    identity: Path | None = None  # without a folder, the key comes from the environment
    public_url: str | None = None
    mode: Mode = "refuse"
    ledger: str = field(default="receipts.db", repr=False)  # a URL may hold a password
    trusted_callers: Sequence[str] | None = None
    single_use: bool = False
    follow_headers: Path | None = None
    withhold_unsigned: bool = False
    archive_days: float | None = None
    tsa: str | None = field(default=None, repr=False)
    gate: Path | None = None
    paths: Sequence[str] | None = None
    upstream_ca_file: Path | None = None
    trust_forwarded_headers: bool = False
    metrics_listen: str | None = None
    log_format: Literal["json", "text"] = "json"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    tls: Tls | None = None
    trust: Trust = field(default_factory=Trust)
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        agent = upstream_origin(self.upstream)
        for host, port in map(address_of, filter(None, (self.listen, self.metrics_listen))):
            if port == agent.port and (host == agent.host or {host, agent.host} <= _THIS_MACHINE):
                raise ConfigError(
                    "the proxy would listen at its upstream's address, and call itself; choose another port"
                )
        if not 1 <= self.workers <= _MOST_WORKERS:
            raise ConfigError(f"workers must be from 1 to {_MOST_WORKERS}")
        if self.workers > 1 and not hasattr(os, "fork"):
            raise ConfigError("several workers need fork, which this system lacks; leave out --workers")
        if self.gate and self.paths is not None:
            raise ConfigError("a gate guards every path, so leave out paths; its own file names the agent's routes")
        if self.public_url is None and is_wildcard(self.listen):
            raise ConfigError(f"callers cannot dial {self.listen}; say where they reach the proxy with --public-url")

    def reachable_at(self, port: int, did: str) -> str:
        """What goes into the card's interfaces. `port` is the one bound, which differs if 0 was asked for."""
        if self.public_url is None and as_web(did) is None:
            raise ConfigError("only a did:web says where the agent's card is; give --public-url")
        return (self.public_url or url_of(self.listen, port, self.tls)).rstrip("/")

    def upstream_tls(self) -> ssl.SSLContext | None:
        try:
            return ssl.create_default_context(cafile=self.upstream_ca_file) if self.upstream_ca_file else None
        except OSError as error:
            raise ConfigError(f"{self.upstream_ca_file} is not a readable PEM file: {error.strerror}") from None


def load_config(path: Path | None, flags: dict[str, Any]) -> ProxyConfig:
    table = read_with_flags(path, VERSION, flags)
    if "upstream" not in table:
        raise ConfigError("say where the agent is, with --upstream URL or with upstream in the --config file")
    with about_file(path) as folder:
        config = build(ProxyConfig, table, folder)
        return replace(config, ledger=resolve_location(config.ledger, folder))


def upstream_origin(upstream: str) -> URL:
    try:
        url = URL(upstream)
        if url.scheme in ("http", "https") and url.host and url.port and url.raw_path_qs == "/" and not url.user:
            return url.origin()
    except ValueError:
        pass
    raise ConfigError("upstream must be like http://127.0.0.1:9000, with no path: each request keeps its own")
