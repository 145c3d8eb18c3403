"""What may be put before the proxy's relay, to decide which requests reach the agent and in what form."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from aiohttp import web

from .relay import Relay


class Guard(Protocol):
    paths: Sequence[str]  # where the agent serves A2A

    def watching(self, relay: Relay) -> AbstractAsyncContextManager[object]:
        """Entered for as long as the proxy runs."""

    async def screen(self, request: web.Request) -> web.Response | None:
        """Sees each request to the proxy's own routes, and may answer it instead."""

    async def handle(self, request: web.Request, relay: Relay) -> web.StreamResponse:
        """Answers every other request. Only what it gives to `relay.forward` reaches the agent."""
