"""Finds out whether the agent serves A2A where the gate's settings say, so that no Seal is spent on a 404.

The probe asks for a task that does not exist. Nothing that could be taken for a message is sent.

At start, the gate stops only if every configured path is wrong and the agent answers at one that its card gives. An
agent that is down, or wants credentials, is probed again before the first Seal is spent, with that caller's headers.
If its answer settles nothing even then, the action goes ahead. A path that has proved right is not probed again.
"""

import asyncio
import json
import logging
import re
import uuid
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import aiohttp
from multidict import CIMultiDict

from ...base import telemetry
from ...base.encoding import printable
from ...base.errors import ConfigError, Malformed
from ...base.limits import KIB, Limits
from ...format import jsontext
from ...proxy.relay import Relay
from ...wire.bodies import read_bounded
from ...wire.cards import card_member
from ...wire.dialects import REST_03, REST_1, RPC_03, RPC_1, Dialect
from ..config import GateConfig
from ..format.seal import Blocked

Headers = CIMultiDict[str]

_CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_NO_SUCH_TASK = re.compile(rb"task.?not.?found|-32001", re.IGNORECASE)
_ANSWER_BYTES = 1024 * KIB
_START_SECONDS = 3.0


class Found(Enum):
    RIGHT = auto()
    WRONG = auto()
    UNTOLD = auto()  # the agent wants other credentials, or fails at the probe
    AWAY = auto()


class AgentPaths:
    def __init__(self, config: GateConfig, limits: Limits) -> None:
        self._config = config
        self._limits = limits
        self._right: set[str] = set()  # the routes on which the agent has answered

    async def check_at_start(self, relay: Relay) -> None:
        """Raises ConfigError if every path is wrong and the agent serves elsewhere. A mere doubt is logged."""
        if self._config.desk and self._config.desk.name_header and not relay.trust_forwarded:
            raise ConfigError(
                "desk.name_header needs the proxy's trust_forwarded_headers, which says that every request comes "
                "through your own front end; otherwise a caller could name itself"
            )
        bindings = [pair for pair in ((RPC_1, RPC_03), (REST_1, REST_03)) if self._root(pair[0]) is not None]
        headers: Headers = CIMultiDict()
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_SECONDS):
                card = await self._card(relay, headers)
                wrong = []
                for new, old in bindings:
                    # A REST agent may serve either version alone. JSON-RPC has one path for both.
                    found = [await self._probe(relay, each, headers) for each in ([new] if new.rpc else [new, old])]
                    if set(found) == {Found.WRONG}:
                        wrong.append(new)
                causes = [self._correction(each, card) for each in wrong]
                if len(wrong) == len(bindings) and any([await self._is_elsewhere(relay, each, card) for each in wrong]):
                    raise ConfigError("; ".join(causes))
                for cause in causes:
                    telemetry.event(logging.ERROR, "agent_path_wrong", cause=cause)

    async def require(self, relay: Relay, dialect: Dialect, headers: Headers) -> None:
        """Raises Blocked unless the path is right, or the agent will not tell even with the caller's `headers`."""
        if self._route(dialect) in self._right:
            return
        found = await self._probe(relay, dialect, headers)
        if found is Found.WRONG:
            raise Blocked("AGENT_PATH_WRONG", self._correction(dialect, await self._card(relay, headers)))
        if found is Found.AWAY:
            raise Blocked("AGENT_UNAVAILABLE", "the agent does not answer, so its path cannot be checked")

    async def _is_elsewhere(self, relay: Relay, dialect: Dialect, card: dict[str, Any]) -> bool:
        """A 404 or a redirect proves nothing alone: a gateway or a login may give one for every path."""
        for path in filter(lambda path: path.startswith("/"), _paths_in(card, dialect)):
            upstream = replace(self._config.upstream, **{"rpc_path" if dialect.rpc else "rest_path": path})
            there = AgentPaths(replace(self._config, upstream=upstream), self._limits)
            if await there._probe(relay, dialect, CIMultiDict()) in (Found.RIGHT, Found.UNTOLD):
                return True
        return False

    async def _probe(self, relay: Relay, dialect: Dialect, given: Headers) -> Found:
        route, headers = self._route(dialect), given.copy()
        headers["A2A-Version"] = "0.3" if dialect.legacy else "1.0"
        found = await (self._probe_rpc if dialect.rpc else self._probe_rest)(relay, dialect, headers)
        if found is Found.RIGHT:
            self._right.add(route)
        return found

    async def _probe_rpc(self, relay: Relay, dialect: Dialect, headers: Headers) -> Found:
        tenant = self._config.upstream.tenant
        params = {"id": str(uuid.uuid4())} | ({"tenant": tenant} if tenant else {})
        call = {"jsonrpc": "2.0", "id": 1, "method": "tasks/get" if dialect.legacy else "GetTask", "params": params}
        headers["Content-Type"] = "application/json"
        status, body = await self._ask(relay, "POST", self._route(dialect), headers, json.dumps(call).encode())
        if status not in (401, 403) and "jsonrpc" in _object_in(body):
            return Found.RIGHT
        if status == 404 and (await self._ask(relay, "OPTIONS", self._route(dialect), headers))[0] == 405:
            return Found.UNTOLD  # the route is there, so the 404 was for the task
        return Found.WRONG if status == 405 else _by_status(status)

    async def _probe_rest(self, relay: Relay, dialect: Dialect, headers: Headers) -> Found:
        """The right path answers 404 too, so unless that names the task, the route for messages is asked about."""
        route = self._route(dialect)
        status, body = await self._ask(relay, "GET", f"{route}/tasks/{uuid.uuid4()}", headers)
        if _NO_SUCH_TASK.search(body):
            return Found.RIGHT
        if status == 404:
            status, _ = await self._ask(relay, "OPTIONS", f"{route}/message:send", headers)
            if status in (200, 204, 405):
                return Found.RIGHT
        if self._route(REST_1 if dialect.legacy else REST_03) in self._right:
            return _by_status(status)  # this server does tell, so it lacks this version
        # Some servers answer 404 for another method too, and then the card has the last word.
        if status == 404 and self._root(dialect) in _paths_in(await self._card(relay, headers), dialect):
            return Found.UNTOLD
        return _by_status(status)

    async def _card(self, relay: Relay, headers: Headers) -> dict[str, Any]:
        for path in _CARD_PATHS:
            status, body = await self._ask(relay, "GET", path, headers)
            if status == 200 and (card := _object_in(body)):
                return card
        return {}

    async def _ask(
        self, relay: Relay, method: str, path: str, headers: Headers, body: bytes | None = None
    ) -> tuple[int, bytes]:
        """No answer counts as a 503."""
        status = 503
        with suppress(aiohttp.ClientError, OSError, Malformed):
            async with asyncio.timeout(self._limits.fetch_seconds):
                answer = await relay.send(method, quote(path, safe="/:"), headers, body)
                try:
                    status = answer.status
                    return status, await read_bounded(answer.content.iter_any(), _ANSWER_BYTES)
                finally:
                    answer.release()
        return status, b""

    def _root(self, dialect: Dialect) -> str | None:
        upstream = self._config.upstream
        return upstream.rpc_path if dialect.rpc else upstream.rest_path and _as_root(upstream.rest_path)

    def _route(self, dialect: Dialect) -> str:
        root, tenant = self._root(dialect) or "/", self._config.upstream.tenant
        if dialect.rpc:
            return root
        return root.rstrip("/") + ("/v1" if dialect.legacy else f"/{tenant}" if tenant else "")

    def _correction(self, dialect: Dialect, card: dict[str, Any]) -> str:
        setting, binding = ("rpc_path", "JSON-RPC") if dialect.rpc else ("rest_path", f"REST {dialect.name[:3]}")
        root = self._root(dialect)
        problem = f'the agent takes no {binding} calls at the gate\'s upstream.{setting}, which is "{root}"'
        if others := [path for path in _paths_in(card, dialect) if path != root]:
            return f'{problem}; going by its card, set {setting} = "{printable(others[0])}"'
        return f"{problem}; set it to the exact path that the agent serves, with or without a closing slash"


def _by_status(status: int) -> Found:
    if status == 404 or 300 <= status < 400:
        return Found.WRONG
    return Found.AWAY if status in (502, 503, 504) else Found.UNTOLD


def _object_in(body: bytes) -> dict[str, Any]:
    with suppress(Malformed):
        if isinstance(value := jsontext.loads_traffic(body)[0], dict):
            return value
    return {}


def _as_root(path: str) -> str:
    return path.rstrip("/") or "/"


def _paths_in(card: dict[str, Any], dialect: Dialect) -> list[str]:
    """Where the card puts this dialect's binding."""
    paths = []
    with suppress(Malformed, ValueError):
        listed = [
            each for name in ("supportedInterfaces", "additionalInterfaces") for each in card_member(card, name, list)
        ]
        for interface in (each for each in (card, *listed) if isinstance(each, dict)):
            names = ("protocolBinding", "transport", "preferredTransport")
            binding = "".join(card_member(interface, name, str) for name in names).upper() or "JSONRPC"
            url = card_member(interface, "url", str)
            if url and "GRPC" not in binding and ("RPC" in binding) == dialect.rpc:
                path = unquote(urlsplit(url).path) or "/"
                paths.append(path if dialect.rpc else _as_root(path))
    return paths
