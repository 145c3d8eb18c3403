"""The proxy's settings. The fields' docstrings are the text of docs/reference/settings.md."""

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
    """The agent's origin, with no path. It is required."""
    identity: Path | None = None
    """The identity's folder. The default is the key in the environment, or else `identity`."""
    passphrase_file: Path | None = None
    """A file that holds the key's passphrase."""
    public_url: str | None = None
    """Where callers reach the proxy. The default is `listen`, unless that is a wildcard address."""
    strip_prefix: bool | None = None
    """Whether to remove the path of `public_url` from requests. By default, the agent's card decides."""
    mode: Mode = "refuse"
    """What happens to [incoming receipts](agents.md)."""
    ledger: str = field(default="receipts.db", repr=False)  # a URL may hold a password
    """An SQLite file or a `postgresql://` URL."""
    trusted_callers: Sequence[str] | None = None
    """Only messages that one of these DIDs signed are let through."""
    single_use: bool = False
    """Each incoming receipt or signature passes only once. It needs trusted issuers or callers, and not `observe`."""
    follow_headers: Path | None = None
    """A file of header lines with your own credential, for fetching tasks after a restart."""
    withhold_unsigned: bool = False
    """An answer that cannot be signed and stored is replaced by an error."""
    archive_days: float | None = None
    """Requests and answers are kept in the ledger for this many days."""
    tsa: str | None = field(default=None, repr=False)
    """The URL of an RFC 3161 authority that timestamps new receipts."""
    gate: Path | None = None
    """A gate's settings file. It cannot be combined with `paths`."""
    paths: Sequence[str] | None = None
    """Where A2A is served. Set it if the agent serves other JSON, or has REST routes under a prefix."""
    upstream_ca_file: Path | None = None
    """The CA of an `https` upstream, instead of the system's."""
    trust_forwarded_headers: bool = False
    """Callers' `Forwarded` and `X-Forwarded-*` headers are kept. Set it only if every caller is your own load
    balancer."""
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
    """The host and port to serve."""
    workers: int = 1
    """The number of processes, up to 256. Windows allows only one."""
    metrics_listen: str | None = None
    """The host and port for [metrics](telemetry.md)."""
    log_format: Literal["json", "text"] = "json"
    """The form of log lines."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The lowest level that is logged."""
    tls: Tls | None = None
    limits: Limits = field(default_factory=Limits)
    """A table of [limits](limits.md)."""
    agents: Mapping[str, AgentConfig] = field(default_factory=dict)
    """The settings of one of [several agents](proxy.md)."""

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
