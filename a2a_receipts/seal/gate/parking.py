"""The gate's side of parking: hands an action without a Seal to the desk. Whatever happens here, it stays blocked."""

import asyncio
import hmac
import json
import logging
import secrets
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv6Address, IPv6Network
from typing import Any

from multidict import MultiMapping

from ...base import telemetry
from ...base.encoding import printable
from ...base.errors import ConfigError
from ..format import canonical
from .desk_client import DeskUnreachable, cause_of_status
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
_NAME_CHARS = 200


def advice_on(parked: Mapping[str, str]) -> str:
    """What `Parking.park` gave, in words: an SDK shows its caller only an error's message."""
    advice = ADVICE[parked["desk"]].format_map(parked)
    if reason := parked.get("refusal_reason"):
        return f'{advice}; the reason given is "{printable(reason, 1000)}"'
    return advice


class Parking:
    def __init__(self, gate: Gate) -> None:
        if gate.desk is None or gate.config.desk is None:
            raise ConfigError("the gate's settings name no [desk]")
        self._gate = gate
        self._name_header = gate.config.desk.name_header
        self.desk = gate.desk

    def name_in(self, headers: MultiMapping[str], *, trusted: bool) -> str | None:
        """The caller's name, if every request comes through the operator's front end, which is what `trusted` says.

        A front end that adds its header to the caller's own leaves two values, or a list, and so names nobody.
        """
        names = headers.getall(self._name_header, []) if trusted and self._name_header else []
        name = names[0].strip() if len(names) == 1 else ""
        return name if 0 < len(name) <= _NAME_CHARS and name.isprintable() and "," not in name else None

    async def park(
        self,
        action: Any,
        *,
        source: str = "",
        credentials: str = "",
        did: str | None = None,
        name: str | None = None,
        apart: bool = False,
    ) -> dict[str, str]:
        """`desk` is a key of ADVICE, and comes with the links if it is PARKED. Raises Blocked for an unfit action.

        The rest says who asks. `did` and `name` must be verified. Of `credentials` the desk gets only a keyed hash.
        An action that is parked `apart` is shared with no other request, so no other can collect its Seals.
        """
        body, show = await asyncio.to_thread(self._request, action, source, credentials, name, apart)
        # A desk of an earlier release refuses unknown members in the body, and ignores a header.
        parked_with = json.dumps({"reports": True, "did": did, "name": name, "show": show})
        try:
            status, reply = await self.desk.call("POST", PARK_PATH, body, {"Parked-With": parked_with})
            if status == 200 and all(isinstance(reply.get(link), str) for link in _LINKS):
                return {"desk": PARKED} | {link: reply[link] for link in _LINKS}
            if reply.get("code") == "REFUSED_BY_PERSON" and isinstance(reason := reply.get("reason"), str) and reason:
                return {"desk": reply["code"], "refusal_reason": reason}
            if reply.get("code") in ("REFUSED_BY_PERSON", "DESK_FULL", "TOO_LONG_TO_SHOW"):
                return {"desk": reply["code"]}
            cause = cause_of_status(status)
        except DeskUnreachable as error:
            cause = str(error)
        telemetry.event(logging.ERROR, "parking_failed", cause=cause)
        return {"desk": "DESK_UNAVAILABLE"}

    def _request(
        self, given: Any, source: str, credentials: str, name: str | None, apart: bool
    ) -> tuple[bytes, list[str]]:
        (action, rule), config = self._gate.registered(given), self._gate.config
        # Two people behind one front end may differ in nothing but their names.
        who = [source, credentials, name] if name else [source, credentials]
        caller = hmac.digest(self.desk.token.encode(), json.dumps(who).encode(), "sha256").hex()
        if apart:  # the desk shows one mark for all that agree up to the slash
            caller += f"/{secrets.token_hex(16)}"
        with suppress(ValueError):  # one machine commonly holds a whole /64
            address = IPv6Address(source)
            source = str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False))
        request = {"tenant": config.tenant, "audience": config.audience, "source": source, "caller": caller}
        terms = {"tier": rule.tier, "min_authority": rule.min_authority, "max_age": rule.max_age}
        body = json.dumps(request | {"action": canonical.dumps(action).decode(), "rule": terms})
        return body.encode(), list(rule.show)
