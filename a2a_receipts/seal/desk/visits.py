"""A request from the pages. Each is a POST, and passes these checks in this order:

1. It carries no agent's, service's or job's token                 TOKEN_REFUSED, and an alert
2. It comes from the desk's own origin                             CROSS_SITE
3. Unless it enrols or signs in, it has a person's session         SIGNED_OUT
   With sign-on, the provider still vouches for that person        SIGNED_OUT or SIGN_ON_UNAVAILABLE
4. If it decides or revokes, that person's passkey has answered    PASSKEY_REFUSED, and an alert
"""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from aiohttp import web

from ...base.errors import Malformed
from ..format.seal import APPROVED
from . import accounts
from .notices import NO_TENANT, TOKEN_REFUSED, Alert, Denied
from .service import Desk, bearer_token, read_object
from .sign_on import confirm_people
from .store import Database, Row, first
from .views import View
from .visible import action_lines

_SESSION_COOKIE = "desk"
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
        self._cookie_prefix = "__Host-" if self._secure else ""

    def routes(self, steps: Mapping[str, Callable[[Visit], View]], uses_session: bool = True) -> list[web.RouteDef]:
        return [web.post(f"/api/{path}", partial(self._handle, step, uses_session)) for path, step in steps.items()]

    async def _handle(self, step: Callable[[Visit], View], uses_session: bool, request: web.Request) -> web.Response:
        body, desk = await self.read(request), self._desk
        if uses_session:  # Step 3, as far as it is the provider's to say
            acts = "credential" in body
            approves = ascii(body.get("action"))[1:-1] if acts and body.get("decision") == APPROVED else None
            await confirm_people(desk.sign_on, desk.run, self.cookie(request, _SESSION_COOKIE), acts, approves)
        return await self.answer(step, request, body)

    async def read(self, request: web.Request) -> dict[str, Any]:
        await self._refuse_tokens(request, self.cookie(request, _SESSION_COOKIE))
        if request.headers.getall("Origin", []) != [self._desk.origin]:  # Step 2
            raise Denied(403, "CROSS_SITE", f"The desk works only from its own pages, at {self._desk.origin}")
        return await read_object(request, self._desk.limits.request_bytes)

    async def answer(self, step: Callable[[Visit], View], request: web.Request, body: dict[str, Any]) -> web.Response:
        session = self.cookie(request, _SESSION_COOKIE)

        def work(database: Database) -> tuple[Visit, View]:
            visit = Visit(database, body, session)
            return visit, step(visit)

        visit, view = await self._desk.run(work)
        await self._desk.alert(visit.alert)
        if content := view.pop("content", None):
            view["lines"] = await asyncio.to_thread(action_lines, content)
        response = await asyncio.to_thread(web.json_response, view)
        if visit.session != session:
            self.set_cookie(response, _SESSION_COOKIE, visit.session, self._desk.limits.session_seconds)
        return response

    def cookie(self, request: web.Request, name: str) -> str:
        return request.cookies.get(self._cookie_prefix + name, "")

    def set_cookie(self, response: web.Response, name: str, value: str, seconds: float) -> None:
        name, max_age = self._cookie_prefix + name, int(seconds) if value else 0
        response.set_cookie(name, value, max_age=max_age, httponly=True, samesite="Strict", secure=self._secure)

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
