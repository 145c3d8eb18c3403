"""A request from the pages. Each is a POST, and passes these checks in this order:

1. It carries no agent's, service's or job's token                 TOKEN_REFUSED, and an alert
2. It comes from the desk's own origin                             CROSS_SITE
3. Unless it enrols or signs in, it has a person's session         SIGNED_OUT
4. If it decides or revokes, that person's passkey has answered    PASSKEY_REFUSED, and an alert
"""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from aiohttp import web

from ...base.errors import Malformed
from . import accounts
from .notices import NO_TENANT, TOKEN_REFUSED, Alert, Denied
from .service import Desk, bearer_token, read_object
from .store import Database, Row, first
from .views import View
from .visible import action_lines

_TOKEN_HEADERS = ("Authorization", "X-API-Key")


class Visit:
    """One request, inside its transaction."""

    def __init__(self, database: Database, body: dict[str, Any], session: str) -> None:
        self.database = database
        self.body = body
        self.session = session
        self.alert: Alert | None = None

    def person(self) -> Row:
        """Step 3."""
        if person := accounts.session_of(self.database, self.session):
            return person
        raise Denied(401, "SIGNED_OUT", "Sign in first.")

    def text(self, name: str, *choices: str) -> str:
        if not isinstance(value := self.body.get(name), str) or (choices and value not in choices):
            raise Malformed(f"{name} must be {' or '.join(choices) or 'text'}")
        return value


class Visits:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._secure = desk.origin.startswith("https:")
        self._cookie = "__Host-desk" if self._secure else "desk"

    def routes(self, steps: Mapping[str, Callable[[Visit], View]]) -> list[web.RouteDef]:
        return [web.post(f"/api/{path}", partial(self._handle, step)) for path, step in steps.items()]

    async def _handle(self, step: Callable[[Visit], View], request: web.Request) -> web.Response:
        session = request.cookies.get(self._cookie, "")
        await self._refuse_tokens(request, session)
        if request.headers.getall("Origin", []) != [self._desk.origin]:  # Step 2
            raise Denied(403, "CROSS_SITE", f"The desk works only from its own pages, at {self._desk.origin}")
        body = await read_object(request, self._desk.limits.request_bytes)

        def work(database: Database) -> tuple[Visit, View]:
            visit = Visit(database, body, session)
            return visit, step(visit)

        visit, view = await self._desk.run(work)
        await self._desk.alert(visit.alert)
        if content := view.pop("content", None):
            view["lines"] = await asyncio.to_thread(action_lines, content)
        response = await asyncio.to_thread(web.json_response, view)
        if visit.session != session:
            seconds = int(self._desk.limits.session_seconds) if visit.session else 0
            response.set_cookie(
                self._cookie, visit.session, max_age=seconds, httponly=True, samesite="Strict", secure=self._secure
            )
        return response

    async def _refuse_tokens(self, request: web.Request, session: str) -> None:
        """Step 1. A good session beside the token changes nothing."""
        tokens = [request.headers[name] for name in _TOKEN_HEADERS if name in request.headers]
        tokens += request.query.getall("access_token", [])
        if session.startswith(accounts.TOKEN_PREFIX):
            tokens.append(session)
        if not tokens:
            return
        try:
            action_id = str((await read_object(request, self._desk.limits.request_bytes)).get("action"))
        except (Denied, Malformed):
            action_id = ""

        def alerts(database: Database) -> list[Alert]:
            """One for each tenant whose gate, action or session it was."""
            gates = (accounts.gate_with(database, token) for token in (bearer_token(request), *tokens))
            gate = next(filter(None, gates), None)
            aimed_at = first(database, "SELECT tenant FROM actions WHERE id = ?", ascii(action_id)[1:-1])
            whose = {row["tenant"]: "a token" for row in (aimed_at, accounts.session_of(database, session)) if row}
            if gate:
                whose[gate["tenant"]] = f"the token of the gate {gate['audience']}"
            return [
                Alert(tenant, TOKEN_REFUSED, f"{token} at {request.path}", "Only a signed-in person may do this.")
                for tenant, token in (whose or {NO_TENANT: "a token"}).items()
            ]

        for alert in await self._desk.run(alerts):
            await self._desk.alert(alert, request.remote or "")
        raise Denied(403, "TOKEN_REFUSED", "Agent, service and job tokens are refused here.")
