"""The gate's settings file, which holds the registry of actions. docs/seals.md describes it."""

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
    min_authority: int
    max_age: float  # seconds
    show: Sequence[str] = ()  # dotted paths in the payload, for the desk's lists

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
    revocations: str  # the URL of its signed list
    keys: Sequence[str] | None = None  # without them, its DID is resolved
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        require_did(self.did)
        if self.keys is not None and not named_keys(self.keys):
            raise ConfigError("an issuer's keys must list a key; leave the setting out to resolve its DID")
        _require_url(self.revocations, "an issuer's revocations")


@dataclass(frozen=True, kw_only=True)
class Upstream:
    """The one spelling of each route that the gate sends to the agent."""

    rpc_path: str | None = "/"
    rest_path: str | None = None
    tenant: str = ""  # the A2A tenant that calls must name, if the agent has tenants
    headers: Sequence[str] = ("Authorization",)

    def __post_init__(self) -> None:
        if not all(path is None or path.startswith("/") for path in (self.rpc_path, self.rest_path)):
            raise ConfigError("rpc_path and rest_path must start with /")
        for name in filter(_OWN_HEADERS.fullmatch, self.headers):
            raise ConfigError(f"the header {name} cannot be passed on: it could change what the agent runs")


@dataclass(frozen=True, kw_only=True)
class Webhook:
    url: str = field(repr=False)
    token_env: str | None = None  # the environment variable that holds its bearer token
    ca_file: Path | None = None

    def __post_init__(self) -> None:
        _require_url(self.url, "a webhook's url")


@dataclass(frozen=True, kw_only=True)
class DeskLink:
    url: str = field(repr=False)
    token_env: str  # the environment variable that holds this gate's token
    ca_file: Path | None = None
    name_header: str | None = None  # in which the operator's front end names the caller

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
    webhooks: Sequence[Webhook] = ()
    apprise: Sequence[str] = field(default=(), repr=False)
    heartbeat: str | None = field(default=None, repr=False)
    watch_every: float = 15.0  # seconds

    def __post_init__(self) -> None:
        if self.heartbeat is not None:
            _require_url(self.heartbeat, "heartbeat")
        if not 0 < self.watch_every <= 3600:
            raise ConfigError("watch_every must be a number of seconds above 0, and at most 3600")


@dataclass(frozen=True, kw_only=True)
class GateConfig:
    audience: str
    tenant: str
    issuers: Sequence[Issuer]
    actions: Mapping[str, Rule]
    actions_without_seal: Sequence[str] = ()
    revocations_max_age: float = 300.0
    upstream: Upstream = Upstream()
    desk: DeskLink | None = None
    alerts: AlertSettings = AlertSettings()
    decoys: Path = Path("decoys.jsonl")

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
