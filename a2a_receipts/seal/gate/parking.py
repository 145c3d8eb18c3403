"""The gate's side of parking: hands an action without a Seal to the desk. Whatever happens here, it stays blocked."""

import asyncio
import hmac
import json
import logging
from contextlib import suppress
from dataclasses import asdict
from ipaddress import IPv6Address, IPv6Network
from typing import Any

import aiohttp

from ...base import telemetry
from ...base.environment import variable
from ...base.errors import ConfigError, Malformed, cause_of
from ...base.limits import KIB
from ...format import jsontext
from ...wire.bodies import read_bounded
from ..config import tls_context
from ..format import canonical
from .gate import Gate

PARK_PATH = "/gate/actions"
PARKED = "PARKED"
# What a refusal says, by the value of `desk`.
ADVICE = {
    PARKED: "have it approved at {approval_url} and send it again with the Seals from collect_url",
    "REFUSED_BY_PERSON": "a person has refused it, so it was not parked again",
    "DESK_FULL": "too many actions wait at the desk, so it was not parked; try again later",
    "TOO_LONG_TO_SHOW": "it is too long for a person to read at the desk, so it was not parked",
    "DESK_UNAVAILABLE": "the desk is unavailable, so it may not have been parked; try again later",
}

_LINKS = ("approval_url", "collect_url", "expires_at")
_REPLY_BYTES = 16 * KIB


class Parking:
    def __init__(self, gate: Gate) -> None:
        if (desk := gate.config.desk) is None:
            raise ConfigError("the gate's settings name no [desk]")
        self._gate = gate
        self._url = desk.url.rstrip("/") + PARK_PATH
        self._tls = tls_context(desk.ca_file)
        self._token = (variable(desk.token_env) or "").strip()
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise ConfigError("the environment variable that desk.token_env names holds no token")

    async def park(self, action: Any, *, source: str = "", credentials: str = "") -> dict[str, str]:
        """`desk` is a key of ADVICE, and comes with the links if it is PARKED. Raises Blocked for an unfit action.

        `source` and `credentials` say who asks. The desk gets only a keyed hash of the credentials.
        """
        body = await asyncio.to_thread(self._request, action, source, credentials)
        try:
            status, reply = await self._post(body)
            if status == 200 and all(isinstance(reply.get(name), str) for name in _LINKS):
                return {"desk": PARKED} | {name: reply[name] for name in _LINKS}
            if reply.get("code") in ("REFUSED_BY_PERSON", "DESK_FULL", "TOO_LONG_TO_SHOW"):
                return {"desk": reply["code"]}
            cause = f"HTTP {status}" + (": the token is not this gate's" if status in (401, 403) else "")
        except (aiohttp.ClientError, OSError, Malformed) as error:
            cause = cause_of(error)
        telemetry.event(logging.ERROR, "parking_failed", cause=cause)
        return {"desk": "DESK_UNAVAILABLE"}

    def _request(self, given: Any, source: str, credentials: str) -> bytes:
        (action, rule), config = self._gate.registered(given), self._gate.config
        caller = hmac.digest(self._token.encode(), json.dumps([source, credentials]).encode(), "sha256").hex()
        with suppress(ValueError):  # one machine commonly holds a whole /64
            address = IPv6Address(source)
            source = str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
        request = {"tenant": config.tenant, "audience": config.audience, "source": source, "caller": caller}
        return json.dumps(request | {"action": canonical.dumps(action).decode(), "rule": asdict(rule)}).encode()

    async def _post(self, body: bytes) -> tuple[int, dict[str, Any]]:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        async with (
            asyncio.timeout(self._gate.limits.fetch_seconds),
            aiohttp.ClientSession(headers=headers) as session,
            session.post(self._url, data=body, allow_redirects=False, ssl=self._tls or True) as response,
        ):
            reply = jsontext.loads(await read_bounded(response.content.iter_any(), _REPLY_BYTES))
            return response.status, reply if isinstance(reply, dict) else {}
