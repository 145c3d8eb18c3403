"""The routes behind the pages. Each is a POST, and passes these checks in this order:

1. It carries no agent's, service's or job's token                 TOKEN_REFUSED, and an alert
2. It comes from the desk's own origin                             CROSS_SITE
3. Unless it enrols or signs in, it has a person's session         SIGNED_OUT
4. If it decides or revokes, that person's passkey has answered    PASSKEY_REFUSED, and an alert
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web

from ...base.errors import Malformed
from ..format.seal import APPROVED, REFUSED
from . import accounts, decisions, parked, revoking, views
from .notices import NO_TENANT, REVOKED, TOKEN_REFUSED, Alert, Denied
from .passkeys import Purpose, credential_id_of
from .service import Desk, bearer_token, read_object
from .store import Database, Row, first
from .views import View
from .visible import action_lines

_TOKEN_HEADERS = ("Authorization", "X-API-Key")
_SIGN_IN: Purpose = ("sign-in",)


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


class PeopleRoutes:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._passkeys = desk.passkeys
        self._secure = desk.origin.startswith("https:")
        self._cookie = "__Host-desk" if self._secure else "desk"

    def routes(self) -> list[web.RouteDef]:
        steps: dict[str, Callable[[Visit], View]] = {
            "me": lambda visit: views.person_view(visit.person()),
            "enrol/options": self._enrol_options,
            "enrol": self._enrol,
            "sign-in/options": lambda _: {"options": self._passkeys.request_options(_SIGN_IN)},
            "sign-in": self._sign_in,
            "sign-out": self._sign_out,
            "list": self._list,
            "show": self._show,
            "decide/options": self._decide_options,
            "decide": self._decide,
            "revoke/options": self._revoke_options,
            "revoke": self._revoke,
        }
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

    def _enrol_options(self, visit: Visit) -> View:
        person = accounts.invited_with(visit.database, visit.text("invitation"))
        options = self._passkeys.creation_options(person, accounts.passkeys_in(visit.database, person["tenant"]))
        return {"options": options, "person": views.person_view(person)}

    def _enrol(self, visit: Visit) -> View:
        person = accounts.invited_with(visit.database, visit.text("invitation"))
        accounts.enrol(visit.database, person, *self._passkeys.check_creation(person, visit.body.get("credential")))
        return self._admit(visit, person)

    def _sign_in(self, visit: Visit) -> View:
        person = accounts.owner_of(visit.database, credential_id_of(answer := visit.body.get("credential")))
        self._passkeys.check_assertion(visit.database, person, _SIGN_IN, answer)
        return self._admit(visit, person)

    def _admit(self, visit: Visit, person: Row) -> View:
        accounts.end_session(visit.database, visit.session)
        visit.session = accounts.start_session(visit.database, person, self._desk.limits.session_seconds)
        return {}

    def _sign_out(self, visit: Visit) -> View:
        accounts.end_session(visit.database, visit.session)
        visit.session = ""
        return {}

    def _list(self, visit: Visit) -> View:
        person, page = visit.person(), visit.body.get("page", 0)
        if type(page) is not int or not 0 <= page < 10**6:
            raise Malformed("page must be a small whole number")
        return views.listing(visit.database, person, visit.text("name", *views.LISTS), page)

    def _show(self, visit: Visit) -> View:
        person = visit.person()
        action = parked.find(visit.database, person["tenant"], visit.text("action"))
        if content := parked.content_of(visit.database, action):
            decisions.note_shown(visit.database, person, action)
        return views.action_view(visit.database, person, action) | {"content": content}

    def _decision(self, visit: Visit) -> tuple[Row, Row, Purpose]:
        person, decision = visit.person(), visit.text("decision", APPROVED, REFUSED)
        action = parked.find(visit.database, person["tenant"], visit.text("action"))
        if obstacle := decisions.obstacle(visit.database, person, action, decision):
            raise obstacle
        return person, action, ("decide", person["reference"], action["id"], action["content_hash"], decision)

    def _decide_options(self, visit: Visit) -> View:
        person, _, purpose = self._decision(visit)
        return {"options": self._passkeys.request_options(purpose, person)}

    def _decide(self, visit: Visit) -> View:
        person, action, purpose = self._decision(visit)
        self._passkeys.check_assertion(visit.database, person, purpose, visit.body.get("credential"))  # Step 4
        visit.alert = decisions.decide(visit.database, self._desk.identity, person, action, visit.text("decision"))
        return {}

    def _revocation(self, visit: Visit) -> tuple[Row, Purpose]:
        person, kind, name = visit.person(), visit.text("kind", revoking.SEAL, revoking.APPROVER), visit.text("name")
        revoking.target(visit.database, kind, name, person)
        return person, ("revoke", person["reference"], kind, name)

    def _revoke_options(self, visit: Visit) -> View:
        person, purpose = self._revocation(visit)
        return {"options": self._passkeys.request_options(purpose, person)}

    def _revoke(self, visit: Visit) -> View:
        (person, purpose), kind, name = self._revocation(visit), visit.text("kind"), visit.text("name")
        self._passkeys.check_assertion(visit.database, person, purpose, visit.body.get("credential"))  # Step 4
        revoking.revoke(visit.database, kind, name, person)
        visit.alert = Alert(person["tenant"], REVOKED, f"{kind} {name}", f"Revoked by {person['reference']}.")
        return {}
