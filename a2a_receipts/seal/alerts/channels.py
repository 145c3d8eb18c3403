"""The ways by which an alert reaches a person. A channel's name is a hash, since its URL may hold a secret."""

import asyncio
import re
from hashlib import sha256
from typing import Any, Protocol

import aiohttp

from ...base.encoding import printable
from ...base.environment import variable
from ...base.errors import ConfigError
from ..config import DESK_ALERTS_PATH, AlertSettings, Webhook, tls_context
from .alert_store import CONCERN
from .wording import CRITICAL, ROUTINE, SERIOUS

# Chat services make mentions, links and markup of these, even in plain text. Their full-width forms are inert.
_INERT = {ord(char): ord(char) + 0xFEE0 for char in "<>@[]&*_~`\\:"}
_IN_NAMES = re.compile("(?<=[a-z0-9])[_:](?=[a-z0-9])", re.IGNORECASE)  # harmless, as in did:web or 09:30
_SHOWN_CHARS = 1000
_APPRISE_TYPES = {CRITICAL: "failure", SERIOUS: "failure", ROUTINE: "info"}


class Channel(Protocol):
    name: str
    is_desk: bool  # it shows alerts and pages nobody, so no flood is kept from it

    async def send(self, alert: dict[str, Any]) -> bool: ...


class WebhookChannel:
    def __init__(self, webhook: Webhook) -> None:
        self.name = _name("webhook", webhook.url)
        self.is_desk = webhook.url.endswith(DESK_ALERTS_PATH)
        self._url = webhook.url
        self._tls = tls_context(webhook.ca_file)
        self._headers = {}
        if webhook.token_env is not None:
            token = (variable(webhook.token_env) or "").strip()
            if not (token and token.isascii() and token.isprintable()):
                raise ConfigError("the environment variable that a webhook's token_env names holds no token")
            self._headers["Authorization"] = f"Bearer {token}"

    async def send(self, alert: dict[str, Any]) -> bool:
        async with (
            aiohttp.ClientSession(headers=self._headers) as session,
            session.post(self._url, json=alert, allow_redirects=False, ssl=self._tls or True) as response,
        ):
            return 200 <= response.status < 300


class AppriseChannel:
    is_desk = False

    def __init__(self, url: str) -> None:
        try:
            import apprise
        except ImportError:
            raise ConfigError("alerts through Apprise need the alerts extra") from None
        self.name = _name("apprise", url)
        self._apprise = apprise.Apprise()
        if not self._apprise.add(url):
            raise ConfigError("Apprise does not understand one of the URLs in alerts.apprise")

    async def send(self, alert: dict[str, Any]) -> bool:
        severity = alert["severity"]
        title = alert["title"] if severity == ROUTINE else f"{severity.capitalize()}: {alert['title']}"
        kind = _APPRISE_TYPES.get(severity, "warning")
        return bool(await asyncio.to_thread(self._apprise.notify, _message(alert), title, kind, body_format="text"))


def open_channels(settings: AlertSettings) -> list[Channel]:
    channels: list[Channel] = [*map(WebhookChannel, settings.webhooks), *map(AppriseChannel, settings.apprise)]
    return list({channel.name: channel for channel in channels}.values())


def _message(alert: dict[str, Any]) -> str:
    """The link comes early, since some services cut a message short."""
    opening = _inert(alert["summary"])
    if alert["kind"] == CONCERN and alert["subject"]:
        opening = f'A caller wrote, unverified: "{printable(alert["detail"], _SHOWN_CHARS).translate(_INERT)}"'
    when = f"{alert['count']} times since {alert['first_at']}" if alert["count"] > 1 else f"At {alert['first_at']}"
    source = alert["source"] and f", from the address {_inert(alert['source'])}"
    tenant = alert["tenant"] and f", in the tenant {_inert(alert['tenant'])}"
    advice = alert["advice"] and f"What to do: {alert['advice']}"
    return "\n".join(
        filter(None, [opening, alert["link"], advice, f"{when}{source}{tenant} (a2a-receipts {alert['id']})"])
    )


def _inert(text: str) -> str:
    text = printable(text, _SHOWN_CHARS)
    return "".join(char if _IN_NAMES.match(text, at) else char.translate(_INERT) for at, char in enumerate(text))


def _name(kind: str, url: str) -> str:
    return f"{kind}-{sha256(url.encode()).hexdigest()[:12]}"
