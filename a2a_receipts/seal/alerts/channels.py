"""The ways by which an alert reaches a person. A channel's name is a hash, since its URL may hold a secret."""

import asyncio
from hashlib import sha256
from typing import Any, Protocol

import aiohttp

from ...base.encoding import printable
from ...base.environment import variable
from ...base.errors import ConfigError
from ..config import AlertSettings, Webhook, tls_context
from .alert_store import CONCERN

# Chat services make mentions, links and markup of these, even in plain text. Their full-width forms are inert.
_INERT = {ord(char): ord(char) + 0xFEE0 for char in "<>@[]&*_~`\\:"}
_SHOWN_CHARS = 1000


class Channel(Protocol):
    name: str

    async def send(self, alert: dict[str, Any]) -> bool: ...


class WebhookChannel:
    def __init__(self, webhook: Webhook) -> None:
        self.name = _name("webhook", webhook.url)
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
        detail = printable(alert["detail"], _SHOWN_CHARS)
        if alert["kind"] == CONCERN:
            detail = f'A caller wrote, unverified: "{detail.translate(_INERT)}"'
        facts = [f"{name}: {printable(str(alert[name]))}" for name in ("count", "first_at", "source", "id")]
        title = printable(f"a2a-receipts: {alert['kind'].replace('_', ' ')} {alert['subject']}".strip())
        body = "\n".join([detail, *facts])
        return bool(await asyncio.to_thread(self._apprise.notify, body, title, "warning", body_format="text"))


def open_channels(settings: AlertSettings) -> list[Channel]:
    channels: list[Channel] = [*map(WebhookChannel, settings.webhooks), *map(AppriseChannel, settings.apprise)]
    return list({channel.name: channel for channel in channels}.values())


def _name(kind: str, url: str) -> str:
    return f"{kind}-{sha256(url.encode()).hexdigest()[:12]}"
