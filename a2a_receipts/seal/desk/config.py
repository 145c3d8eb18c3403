"""The desk's settings. The fields' docstrings are the text of docs/reference/settings.md."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

from yarl import URL

from ...base.errors import ConfigError
from ...base.limits import KIB, Limits
from ...base.listening import Tls, address_of
from ...base.settings import about_file, build, read_with_flags
from ..config import Webhook

VERSION = 1
HOUR, DAY = 3600.0, 24 * 3600.0

_LOOPBACK = ("127.0.0.1", "::1", "localhost")
# A passkey belongs to a host's name, never to an address.
_HOST_NAME = re.compile(r"([a-z0-9-]+\.)*[a-z][a-z0-9-]*")


@dataclass(frozen=True, kw_only=True)
class DeskLimits:
    request_bytes: ClassVar[int] = 64 * KIB
    parking_bytes: ClassVar[int] = 2 * Limits.action_bytes + 64 * KIB  # the action travels as escaped text
    action_lines: ClassVar[int] = 5000
    action_marks: ClassVar[int] = 20_000  # stretches of an action that are boxed or underlined
    excluded_passkeys: ClassVar[int] = 64  # Chromium refuses a longer list
    name_chars: ClassVar[int] = 200
    authority: ClassVar[int] = 10**15 - 1
    provider_bytes: ClassVar[int] = 1024 * KIB  # of each reply from the sign-on provider
    provider_seconds: ClassVar[float] = 10
    sign_on_seconds: ClassVar[int] = 600  # to come back from the provider, and again to enrol a first passkey
    groups_seconds: ClassVar[float] = 60  # for which the provider's word on a person's groups lets them read
    challenge_seconds: ClassVar[int] = 300
    seal_seconds: ClassVar[float] = DAY
    sessions_per_approver: ClassVar[int] = 20
    page_rows: ClassVar[int] = 50

    parked_per_gate: int = 500
    """The actions that may wait from one gate."""
    parked_per_source: int = 50
    """The actions that may wait from one caller."""
    parked_seconds: float = HOUR
    """How long an action waits."""
    refused_seconds: float = HOUR
    """How long a refused action cannot be parked again."""
    invitation_seconds: float = DAY
    """How long an invitation lasts."""
    session_seconds: float = 8 * HOUR
    """How long an approver stays signed in."""
    history_seconds: float = 90 * DAY
    """How long an ended action's record is kept."""
    content_seconds: float = 30 * DAY
    """How long its content is kept. With 0, it is erased at once."""
    alerts_per_kind: int = 1000
    """The alerts of one kind that are kept for each gate."""

    def __post_init__(self) -> None:
        for each in fields(self):
            value, may_be_zero = getattr(self, each.name), each.name == "content_seconds"
            if not (0 < value <= 10**9 or (may_be_zero and value == 0)):
                least = "0 or more" if may_be_zero else "above 0"
                raise ConfigError(f"the limit {each.name} must be {least}, and at most a billion")


@dataclass(frozen=True, kw_only=True)
class TenantChannels:
    webhooks: Sequence[Webhook] = ()
    apprise: Sequence[str] = field(default=(), repr=False)


@dataclass(frozen=True, kw_only=True)
class Channels:
    store: Path = Path("desk-alerts.db")
    """The SQLite file for alerts."""
    webhooks: Sequence[Webhook] = ()
    """Webhooks, written as for the gate."""
    apprise: Sequence[str] = field(default=(), repr=False)
    """Apprise URLs that are told of alerts and waiting actions."""
    tenants: Mapping[str, TenantChannels] = field(default_factory=dict)
    """One tenant's own `webhooks` and `apprise`."""


@dataclass(frozen=True, kw_only=True)
class Grant:
    """What a group's members are at the desk."""

    tenant: str
    """The tenant for which this group's members approve."""
    authority: int
    """Their authority, from 1."""

    def __post_init__(self) -> None:
        require_names(tenant=self.tenant)
        if not 1 <= self.authority <= DeskLimits.authority:
            raise ConfigError("an authority is a whole number from 1, of up to 15 digits")


@dataclass(frozen=True, kw_only=True)
class SignOnSettings:
    issuer: str
    """The OpenID Connect provider's URL, exactly as the provider spells it."""
    client_id: str
    """The desk's id at the provider."""
    client_secret_env: str
    """The environment variable that holds the client secret."""
    groups: Mapping[str, Grant]
    groups_claim: str = "groups"
    """The claim that lists a person's groups."""
    ca_file: Path | None = None
    """The provider's CA, instead of the system's."""

    def __post_init__(self) -> None:
        if not is_protected(self.issuer) or set(self.issuer) & set("?#"):
            raise ConfigError("sign_on.issuer must be an https:// URL with no query, or an http:// one on localhost")
        if not (self.client_id and self.groups_claim and self.groups):
            raise ConfigError("sign_on needs a client_id, and at least one group under [sign_on.groups]")


@dataclass(frozen=True, kw_only=True)
class DeskConfig:
    listen: str = "127.0.0.1:8090"
    """The host and port to serve."""
    public_url: str | None = None
    """Where people reach the desk: HTTPS, a host name and no path. The default is localhost. **Passkeys are bound to
    this host.**"""
    identity: Path = Path("desk-identity")
    """The folder of the desk's own Ed25519 identity."""
    store: Path = Path("desk.db")
    """The desk's SQLite file."""
    log_format: Literal["json", "text"] = "json"
    """The form of log lines."""
    tls: Tls | None = None
    """A table, written as for the proxy."""
    alerts: Channels = Channels()
    sign_on: SignOnSettings | None = None
    limits: DeskLimits = DeskLimits()

    def __post_init__(self) -> None:
        self.origin()

    def origin(self, port: int | None = None) -> str:
        """As a browser spells it. `port` is the one bound, which differs if 0 was asked for."""
        host, asked = address_of(self.listen)
        if self.public_url is None and host not in _LOOPBACK:
            raise ConfigError("say where people reach the desk, with --public-url https://HOST")
        try:
            url = URL(self.public_url or f"{'https' if self.tls else 'http'}://localhost:{port or asked}")
            secure = url.scheme == "https" or (url.scheme, url.raw_host) == ("http", "localhost")
            if secure and _HOST_NAME.fullmatch(url.raw_host or "") and url.raw_path_qs == "/" and not url.user:
                return str(url.origin())
        except ValueError:
            pass
        raise ConfigError("passkeys need a public URL like https://desk.example or http://localhost:8090, with no path")


def require_names(**names: str) -> None:
    for what, name in names.items():
        if not (name and name == name.strip() and name.isprintable() and len(name) <= DeskLimits.name_chars):
            raise ConfigError(f"the {what} must be 1 to {DeskLimits.name_chars} printable characters, not padded")


def is_protected(text: str) -> bool:
    """Whether what is sent to this URL travels under TLS, or stays on this machine."""
    try:
        url = URL(text)
        local = url.scheme == "http" and url.host in _LOOPBACK
        return bool(url.host and url.port and not url.user and (local or url.scheme == "https"))
    except ValueError:
        return False


def load_desk_config(path: Path | None, flags: dict[str, Any]) -> DeskConfig:
    table = read_with_flags(path, VERSION, flags)
    with about_file(path) as folder:
        config = build(DeskConfig, table, folder)
    alerts = replace(config.alerts, store=folder / config.alerts.store)
    return replace(config, identity=folder / config.identity, store=folder / config.store, alerts=alerts)
