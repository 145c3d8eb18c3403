"""The proxy's settings. docs/proxy.md describes each."""

import os
import re
import ssl
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from yarl import URL

from ..base.errors import ConfigError, ReceiptsError
from ..base.limits import Limits
from ..base.listening import Tls, address_of, is_wildcard, url_of
from ..base.settings import about_file, build, merged, read_with_flags
from ..core.admission import Mode
from ..ledger.database import resolve_location
from ..verify.trust import Trust
from .variables import read_variables

VERSION = 1
_THIS_MACHINE = {"localhost", "127.0.0.1", "0.0.0.0", "::1", "::"}
_MOST_WORKERS = 256  # so that a slip of the hand does not fill the machine
_AGENT_NAME = re.compile("[a-z0-9]+(-[a-z0-9]+)*")
# With several agents, none may inherit these. A shared credential would go to an agent that it is not for.
_NEVER_SHARED = ("upstream", "identity", "public_url", "ledger", "follow_headers", "gate")


@dataclass(frozen=True, kw_only=True)
class AgentConfig:
    upstream: str = ""
    identity: Path | None = None  # without a folder, the key comes from the environment
    passphrase_file: Path | None = None
    public_url: str | None = None
    strip_prefix: bool | None = None  # by default, the agent's card tells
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
    trust: Trust = field(default_factory=Trust)

    def upstream_tls(self) -> ssl.SSLContext | None:
        try:
            return ssl.create_default_context(cafile=self.upstream_ca_file) if self.upstream_ca_file else None
        except OSError as error:
            raise ConfigError(f"{self.upstream_ca_file} is not a readable PEM file: {error.strerror}") from None


@dataclass(frozen=True, kw_only=True)
class ProxyConfig(AgentConfig):
    """Without `agents`, it is also the settings of its one agent."""

    listen: str = "127.0.0.1:8080"
    workers: int = 1
    metrics_listen: str | None = None
    log_format: Literal["json", "text"] = "json"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    tls: Tls | None = None
    limits: Limits = field(default_factory=Limits)
    agents: Mapping[str, AgentConfig] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 1 <= self.workers <= _MOST_WORKERS:
            raise ConfigError(f"workers must be from 1 to {_MOST_WORKERS}")
        if self.workers > 1 and not hasattr(os, "fork"):
            raise ConfigError("several workers need fork, which this system lacks; leave out --workers")
        own = [_server(*address_of(each)) for each in (self.listen, self.metrics_listen) if each is not None]
        if self.listen == self.metrics_listen and address_of(self.listen)[1]:
            raise ConfigError("metrics_listen must be another address than listen")
        upstreams = {}
        for name, agent in self.served.items():
            with about_agent(name):
                origin = upstream_origin(agent.upstream)
                upstreams[name] = _server(origin.host or "", origin.port or 0)
                if upstreams[name] in own:
                    raise ConfigError(
                        "the proxy would listen at its upstream's address, and call itself; choose another port"
                    )
                if agent.gate and agent.paths is not None:
                    raise ConfigError(
                        "a gate guards every path, so leave out paths; its own file names the agent's routes"
                    )
                if agent.public_url is None and is_wildcard(self.listen):
                    raise ConfigError(
                        f"callers cannot dial {self.listen}; say where they reach the proxy with --public-url"
                    )
        require_distinct(upstreams, "upstream, so each could be made to sign what the other said")

    @property
    def served(self) -> Mapping[str, AgentConfig]:
        """By name. The one agent of a proxy without `agents` has none."""
        return self.agents or {"": self}

    def reachable_at(self, agent: AgentConfig, port: int) -> str:
        """What goes into the card's interfaces. `port` is the one bound, which differs if 0 was asked for."""
        return (agent.public_url or url_of(self.listen, port, self.tls)).rstrip("/")


def load_config(path: Path | None, flags: dict[str, Any]) -> ProxyConfig:
    """A flag wins over a variable, and a variable over the file."""
    table = read_with_flags(path, VERSION, merged(read_variables(ProxyConfig, AgentConfig), flags))
    if "upstream" not in table and not table.get("agents"):
        raise ConfigError(
            "say where the agent is, with --upstream URL, A2A_RECEIPTS_UPSTREAM or upstream in the --config file"
        )
    with about_file(path) as folder:
        if (agents := table.get("agents")) and isinstance(agents, dict):
            table["agents"] = {name: _with_shared(name, own, table) for name, own in agents.items()}
        elif agents:
            raise ConfigError("each agent has a table with its name, as in [agents.quotes]")
        config = build(ProxyConfig, table, folder)
        placed = {
            name: replace(own, ledger=resolve_location(own.ledger, folder)) for name, own in config.agents.items()
        }
        return replace(config, ledger=resolve_location(config.ledger, folder), agents=placed)


def _with_shared(name: str, own: Any, table: dict[str, Any]) -> Any:
    if not _AGENT_NAME.fullmatch(name):
        raise ConfigError(f"an agent's name has only small letters, digits and hyphens, unlike {name!r}")
    if not isinstance(own, dict):
        raise ConfigError("each agent has a table with its name, as in [agents.quotes]")
    for setting in filter(table.__contains__, _NEVER_SHARED):
        raise ConfigError(f"agents cannot share {setting}; set it for each, as in [agents.{name}]")
    for setting in ("upstream", "identity", "public_url"):
        if setting not in own:
            raise ConfigError(f"the setting agents.{name}.{setting} is missing")
    shared = {each.name: table[each.name] for each in fields(AgentConfig) if each.name in table}
    return merged({"ledger": f"receipts-{name}.db", "strip_prefix": True} | shared, own)


@contextmanager
def about_agent(name: str) -> Iterator[None]:
    try:
        yield
    except ReceiptsError as error:
        if not name:
            raise
        raise ConfigError(f"agents.{name}: {error}") from None


def require_distinct(by_agent: Mapping[str, Hashable], what: str) -> None:
    """None is no value, and so equals no other."""
    first: dict[Hashable, str] = {}
    for name, value in by_agent.items():
        if value is not None and first.setdefault(value, name) != name:
            raise ConfigError(f"the agents {first[value]} and {name} have the same {what}")


def _server(host: str, port: int) -> tuple[str, int]:
    return "localhost" if host in _THIS_MACHINE else host, port


def upstream_origin(upstream: str) -> URL:
    try:
        url = URL(upstream)
        if url.scheme in ("http", "https") and url.host and url.port and url.raw_path_qs == "/" and not url.user:
            return url.origin()
    except ValueError:
        pass
    raise ConfigError("upstream must be like http://127.0.0.1:9000, with no path: each request keeps its own")
