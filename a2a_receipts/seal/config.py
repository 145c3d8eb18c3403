"""The gate's settings and registry of actions. The fields' docstrings are the text of docs/reference/settings.md."""

import json
import re
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from yarl import URL

from ..base.errors import ConfigError
from ..base.settings import about_file, build, read_with_flags
from ..format.did_syntax import require_did
from .format.keys import named_keys

VERSION = 1
DESK_ALERTS_PATH = "/gate/alerts"

# The gate writes these itself, or they would change what the agent takes the request for.
_OWN_HEADERS = re.compile("content-.*|(x-)?a2a-.*|.*method.*|x-(original|rewrite)-url", re.IGNORECASE)
_HEADER_NAME = re.compile("[A-Za-z0-9-]+")
# These hold secrets, which the desk must not show.
_NO_NAME_HEADERS = re.compile("(proxy-)?authorization|cookie", re.IGNORECASE)
_SHOWN_FIELDS, _SHOWN_BYTES = 8, 1024


@dataclass(frozen=True, kw_only=True)
class Rule:
    tier: Literal["low", "medium", "high", "critical"]
    """A critical action needs two approvers, and the others need one."""
    min_authority: int
    """The least authority that each approver needs, from 1."""
    max_age: float
    """The seconds for which a Seal counts after it is issued."""
    show: Sequence[str] = ()
    """Up to 8 payload fields, such as `"payee.name"`, for the desk's lists."""

    def __post_init__(self) -> None:
        if self.min_authority < 1 or not 0 < self.max_age < float("inf"):
            raise ConfigError("an action's min_authority must be at least 1, and its max_age above 0 seconds")
        if len(self.show) > _SHOWN_FIELDS or len(json.dumps(list(self.show))) > _SHOWN_BYTES:
            raise ConfigError(f"an action's show may list {_SHOWN_FIELDS} fields, in {_SHOWN_BYTES} bytes")
        if not all(step for path in self.show for step in path.split(".")):
            raise ConfigError('an action\'s show lists fields of its payload, such as "amount" or "payee.name"')

    @property
    def approvers(self) -> int:
        return 2 if self.tier == "critical" else 1


@dataclass(frozen=True, kw_only=True)
class Issuer:
    did: str
    """An issuer of Seals. The agent's own DID and keys are refused."""
    revocations: str
    """The URL of its signed revocation list. Redirects are not followed."""
    keys: Sequence[str] | None = None
    """Its Ed25519 public keys, each a `public_key` of `keys list --json`. Without them, its DID is resolved."""
    ca_file: Path | None = None
    """The CA of the list's server, instead of the system's."""

    def __post_init__(self) -> None:
        require_did(self.did)
        if self.keys is not None and not named_keys(self.keys):
            raise ConfigError("an issuer's keys must list a key; leave the setting out to resolve its DID")
        _require_url(self.revocations, "an issuer's revocations")


@dataclass(frozen=True, kw_only=True)
class Upstream:
    """The one spelling of each route that the gate sends to the agent."""

    rpc_path: str | None = "/"
    """Where the agent takes JSON-RPC."""
    rest_path: str | None = None
    """The root of its REST routes. Without it, REST is blocked."""
    tenant: str = ""
    """The A2A tenant that calls must name, if the agent has tenants."""
    headers: Sequence[str] = ("Authorization",)
    """The only request headers that reach the agent. No Seal covers them."""

    def __post_init__(self) -> None:
        if not all(path is None or path.startswith("/") for path in (self.rpc_path, self.rest_path)):
            raise ConfigError("rpc_path and rest_path must start with /")
        for name in filter(_OWN_HEADERS.fullmatch, self.headers):
            raise ConfigError(f"the header {name} cannot be passed on: it could change what the agent runs")


@dataclass(frozen=True, kw_only=True)
class Webhook:
    url: str = field(repr=False)
    """It gets each alert as a JSON POST."""
    token_env: str | None = None
    """The environment variable that holds its bearer token."""
    ca_file: Path | None = None
    """Its CA, instead of the system's."""

    def __post_init__(self) -> None:
        _require_url(self.url, "a webhook's url")


@dataclass(frozen=True, kw_only=True)
class DeskLink:
    url: str = field(repr=False)
    """The desk at which actions without a Seal wait for a person."""
    token_env: str
    """The environment variable that holds this gate's token."""
    ca_file: Path | None = None
    """The desk's CA, instead of the system's."""
    name_header: str | None = None
    """The header in which your front end names the caller."""

    def __post_init__(self) -> None:
        _require_url(self.url, "the desk's url")
        if (name := self.name_header) is not None and (
            not _HEADER_NAME.fullmatch(name) or _NO_NAME_HEADERS.fullmatch(name)
        ):
            raise ConfigError("desk.name_header must be a header that holds a name and no secret, such as X-Auth-User")

    @property
    def webhook(self) -> Webhook:
        return Webhook(url=self.url.rstrip("/") + DESK_ALERTS_PATH, token_env=self.token_env, ca_file=self.ca_file)


@dataclass(frozen=True, kw_only=True)
class AlertSettings:
    store: Path = Path("alerts.db")
    """An SQLite file, which processes on one machine may share."""
    webhooks: Sequence[Webhook] = ()
    apprise: Sequence[str] = field(default=(), repr=False)
    """Apprise URLs that get each alert. They need the `alerts` extra."""
    heartbeat: str | None = field(default=None, repr=False)
    """A URL that gets a GET every `watch_every` seconds."""
    watch_every: float = 15.0
    """The seconds between checks of the ledger, the revocation lists and the decoys."""

    def __post_init__(self) -> None:
        if self.heartbeat is not None:
            _require_url(self.heartbeat, "heartbeat")
        if not 0 < self.watch_every <= 3600:
            raise ConfigError("watch_every must be a number of seconds above 0, and at most 3600")


@dataclass(frozen=True, kw_only=True)
class GateConfig:
    audience: str
    """The name that Seals give this gate. Gates with one audience **must share one ledger**, or a Seal works once at
    each."""
    tenant: str
    """The organisation that Seals must name."""
    issuers: Sequence[Issuer]
    actions: Mapping[str, Rule]
    actions_without_seal: Sequence[str] = ()
    """The action types that run without approval."""
    revocations_max_age: float = 300.0
    """The seconds after which a revocation list is stale."""
    upstream: Upstream = Upstream()
    desk: DeskLink | None = None
    alerts: AlertSettings = AlertSettings()
    decoys: Path = Path("decoys.jsonl")
    """The file of decoys' hashes. Give every replica a copy."""

    def __post_init__(self) -> None:
        if not (self.audience and self.tenant and self.issuers):
            raise ConfigError("a gate needs an audience, a tenant and at least one issuer")
        if len({issuer.did for issuer in self.issuers}) != len(self.issuers):
            raise ConfigError("an issuer is listed twice")
        for name in self.actions.keys() & set(self.actions_without_seal):
            raise ConfigError(f"{name} is under both actions and actions_without_seal; keep it in one")
        if not 0 < self.revocations_max_age < float("inf"):
            raise ConfigError("revocations_max_age must be a number of seconds above 0")


def load_gate_config(path: Path) -> GateConfig:
    table = read_with_flags(path, VERSION, {})
    with about_file(path) as folder:
        config = build(GateConfig, table, folder)
    webhooks = (*config.alerts.webhooks, config.desk.webhook) if config.desk else config.alerts.webhooks
    alerts = replace(config.alerts, store=folder / config.alerts.store, webhooks=webhooks)
    return replace(config, alerts=alerts, decoys=folder / config.decoys)


def tls_context(ca_file: Path | None) -> ssl.SSLContext | None:
    try:
        return ssl.create_default_context(cafile=ca_file) if ca_file else None
    except OSError as error:
        raise ConfigError(f"{ca_file} is not a readable PEM file: {error.strerror}") from None


def _require_url(text: str, what: str) -> None:
    try:
        if (url := URL(text)).scheme in ("http", "https") and url.host and url.port:
            return
    except ValueError:
        pass
    raise ConfigError(f"{what} must be an http:// or https:// URL")
