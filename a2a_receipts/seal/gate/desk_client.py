"""Calls from a gate to its desk, with the gate's token."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import aiohttp

from ...base.environment import variable
from ...base.errors import ConfigError, Malformed, ReceiptsError, cause_of
from ...base.limits import KIB, Limits
from ...format import jsontext
from ...wire.bodies import read_bounded
from ..config import DeskLink, tls_context


class DeskUnreachable(ReceiptsError):
    """No whole answer came, so the desk may or may not have acted."""


class DeskClient:
    def __init__(self, link: DeskLink, limits: Limits) -> None:
        self._url = link.url.rstrip("/")
        self._tls = tls_context(link.ca_file)
        self._limits = limits
        self.token = (variable(link.token_env) or "").strip()
        if not (self.token and self.token.isascii() and self.token.isprintable()):
            raise ConfigError(
                "the environment variable that desk.token_env names holds no token; set it, or name the token's file "
                "in a variable of the same name with _FILE added"
            )

    async def call(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        most_bytes: int = 16 * KIB,
    ) -> tuple[int, dict[str, Any]]:
        """Gives the status and the reply, which is empty unless it is a JSON object."""
        sent = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json", **(headers or {})}
        try:
            async with (
                asyncio.timeout(self._limits.fetch_seconds),
                aiohttp.ClientSession(headers=sent) as http,
                http.request(method, self._url + path, data=body, allow_redirects=False, ssl=self._tls or True) as got,
            ):
                text = await read_bounded(got.content.iter_any(), most_bytes)
        except (aiohttp.ClientError, OSError, Malformed) as error:
            raise DeskUnreachable(cause_of(error)) from None
        with suppress(Malformed):
            if isinstance(reply := jsontext.loads(text), dict):
                return got.status, reply
        return got.status, {}


def cause_of_status(status: int) -> str:
    return f"HTTP {status}" + (": the token is not this gate's" if status in (401, 403) else "")
