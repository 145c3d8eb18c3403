"""The routes for gates and callers. None of them can decide anything."""

import asyncio
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web

from ...base.encoding import timestamp
from ...base.errors import Malformed
from ...base.settings import build
from ...did.web import as_web
from ...format import jsontext
from ...signing.document_size import document_text
from ..config import DESK_ALERTS_PATH
from ..gate.parking import PARK_PATH
from . import accounts, intake, notices, parked, runs
from .notices import Delivered, Denied
from .service import Desk, bearer_token, read_object
from .store import Row

T = TypeVar("T")

REVOCATIONS_PATH = "/revocations.json"

_STATUS = {"approved": 200, "pending": 202, "refused": 403, "expired": 410, "revoked": 410}
_PUBLIC = {"Access-Control-Allow-Origin": "*"}


class MachineRoutes:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk

    def routes(self) -> list[web.RouteDef]:
        at_home = as_web(self._desk.identity.did)
        if at_home and at_home.scid and not self._desk.identity.history:  # other tools keep and publish its log
            at_home = None
        return [
            web.post(PARK_PATH, self._park),
            web.post("/gate/runs", self._take_run),
            web.post(DESK_ALERTS_PATH, self._take_alert),
            web.get("/collect/{secret}", self._collect),
            web.delete("/collect/{secret}", self._cancel),
            web.get(REVOCATIONS_PATH, self._revocations),
            web.get(at_home.document_path if at_home else "/.well-known/did.json", self._document),
        ]

    async def _gate(self, request: web.Request) -> Row:
        if gate := await self._desk.run(partial(accounts.gate_with, token=bearer_token(request))):
            return gate
        raise Denied(401, "BAD_TOKEN", "This is not a gate's token. Make one with: a2a-receipts desk token")

    async def _park(self, request: web.Request) -> web.Response:
        desk, gate = self._desk, await self._gate(request)
        asked = build(intake.Request, await read_object(request, desk.limits.parking_bytes), Path())
        if (asked.tenant, asked.audience) != (gate["tenant"], gate["audience"]):
            raise Denied(403, "WRONG_GATE", "This token is for another tenant or audience.")
        parked_with = _known_members(intake.ParkedWith, jsontext.loads(request.headers.get("Parked-With", "{}")))
        checked = await asyncio.to_thread(intake.check, asked, parked_with)
        parking = partial(intake.park, token=bearer_token(request), checked=checked, limits=desk.limits)
        try:
            action, secret, alert = await desk.run(parking)
        except Denied as denied:
            await desk.alert(denied.alert, asked.source)
            if isinstance(denied, intake.RefusedByPerson) and denied.reason:
                reply = {"code": denied.code, "error": str(denied), "reason": denied.reason}
                return web.json_response(reply, status=denied.status)
            denied.alert = None  # it is raised, and names the caller instead of the gate
            raise
        await desk.alert(alert, asked.source)
        await desk.alert(notices.now_parked(action), asked.source)
        links = {"approval_url": f"/actions/{action['id']}", "collect_url": f"/collect/{secret}"}
        links = {name: desk.origin + path for name, path in links.items()}
        return web.json_response(links | {"expires_at": timestamp(action["expires_at"])})

    async def _take_run(self, request: web.Request) -> web.Response:
        gate, body = await self._gate(request), await read_object(request, runs.REPORT_BYTES)
        if body.get("run_version") != 1:
            raise Malformed("this release reads reports of version 1")
        await self._desk.run(partial(runs.keep, gate=gate, report=_known_members(runs.Report, body)))
        return web.json_response({"stored": True})

    async def _take_alert(self, request: web.Request) -> web.Response:
        desk, gate = self._desk, await self._gate(request)
        body = await read_object(request, desk.limits.request_bytes)
        if body.get("alert_version") != 1:
            raise Malformed("this release reads alerts of version 1")
        alert = _known_members(Delivered, body)
        await desk.run(partial(notices.keep_delivered, gate=gate, alert=alert, limits=desk.limits))
        return web.json_response({"stored": True})

    async def _collect(self, request: web.Request) -> web.Response:
        found = await self._desk.run(partial(parked.collect, secret=request.match_info["secret"]))
        headers = {"Retry-After": "2"} if found["state"] == "pending" else {}
        return web.json_response(found, status=_STATUS[found["state"]], headers=headers)

    async def _cancel(self, request: web.Request) -> web.Response:
        await self._desk.run(partial(parked.cancel, secret=request.match_info["secret"]))
        return web.Response(status=204)

    async def _revocations(self, _: web.Request) -> web.Response:
        signed = await self._desk.run(self._desk.revocations.current)
        return web.Response(body=signed, content_type="application/json", headers=_PUBLIC)

    async def _document(self, _: web.Request) -> web.Response:
        if history := await self._desk.run(lambda _: self._desk.identity.history):
            return web.Response(body=history.log.encode(), content_type="text/jsonl", headers=_PUBLIC)
        text = await self._desk.run(lambda _: document_text(self._desk.identity.document))
        return web.json_response(body=text, headers=_PUBLIC)


def _known_members(kind: type[T], sent: Any) -> T:
    """A later gate may send more than this desk knows."""
    if not isinstance(sent, dict):
        raise Malformed("a JSON object was expected")
    known = {each.name for each in fields(kind)}  # type: ignore[arg-type]
    return build(kind, {name: value for name, value in sent.items() if name in known and value is not None}, Path())
