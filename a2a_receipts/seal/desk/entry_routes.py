"""The routes by which a person enrols, signs in and signs out."""

import re
from collections.abc import Callable

from aiohttp import web

from . import accounts, members, views
from .notices import Alert, Denied
from .passkeys import Purpose, credential_id_of
from .service import Desk
from .sign_on import SignOn
from .store import Row
from .views import View
from .visits import Visit, Visits

APPROVER_JOINED = "approver_joined"

_SIGN_IN: Purpose = ("sign-in",)
_TRIP_COOKIE = "desk-sign-on"
_OWN_PAGE = re.compile(r"(/[\w-]{1,64}){1,3}(\?[\w=&-]{1,200})?", re.ASCII)


class EntryRoutes:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._passkeys = desk.passkeys
        self._visits = Visits(desk)

    def routes(self) -> list[web.RouteDef]:
        with_session = {
            "me": lambda visit: views.person_view(visit.person()),
            "enrol/options": self._enrol_options,
            "enrol": self._enrol,
        }
        # These use no session that the browser may still have, so they work while the provider does not.
        without: dict[str, Callable[[Visit], View]] = {
            "sign-in/ways": lambda _: {"sign_on": self._desk.sign_on is not None},
            "sign-in/options": lambda _: {"options": self._passkeys.request_options(_SIGN_IN)},
            "sign-in": self._sign_in,
            "sign-out": self._sign_out,
        }
        return [
            *self._visits.routes(with_session),
            *self._visits.routes(without, uses_session=False),
            web.post("/api/sign-on/start", self._start_sign_on),
            web.post("/api/sign-on/finish", self._finish_sign_on),
        ]

    def _enrolling(self, visit: Visit) -> Row:
        """A sign-on enrols a person's first passkey. Any other takes an invitation."""
        if "invitation" in visit.body:
            return accounts.invited_with(visit.database, visit.text("invitation"))
        if not (person := accounts.session_of(visit.database, visit.session, or_enrolling=True)):
            raise Denied(401, "SIGNED_OUT", "Sign in again, and then create your passkey.")
        if person["state"] != "enrolling":
            raise Denied(409, "ALREADY_ENROLLED", "You have a passkey. If you have lost it, ask the desk's operator.")
        return person

    def _enrol_options(self, visit: Visit) -> View:
        person = self._enrolling(visit)
        options = self._passkeys.creation_options(person, accounts.passkeys_in(visit.database, person["tenant"]))
        return {"options": options, "person": views.person_view(person)}

    def _enrol(self, visit: Visit) -> View:
        person = self._enrolling(visit)
        passkey = self._passkeys.check_creation(person, visit.body.get("credential"))
        if person["state"] == "invited" and person["issuer"] is not None:  # a link is no way round the sign-on
            accounts.enrol(visit.database, person, passkey, "lapsed")
            return self._sign_out(visit)
        accounts.enrol(visit.database, person, passkey, "active")
        if person["state"] == "enrolling":
            detail = f"They signed in, enrolled a passkey, and have authority {person['authority']}."
            visit.alert = Alert(person["tenant"], APPROVER_JOINED, person["reference"], detail)
        return self._admit(visit, person, self._desk.limits.session_seconds)

    def _sign_in(self, visit: Visit) -> View:
        person = accounts.owner_of(visit.database, credential_id_of(answer := visit.body.get("credential")))
        self._passkeys.check_assertion(visit.database, person, _SIGN_IN, answer)
        return self._admit(visit, person, self._desk.limits.session_seconds)

    def _admit(self, visit: Visit, person: Row, seconds: float) -> View:
        accounts.end_session(visit.database, visit.session)
        visit.session = accounts.start_session(visit.database, person, seconds)
        return {}

    def _sign_out(self, visit: Visit) -> View:
        accounts.end_session(visit.database, visit.session)
        visit.session = ""
        return {}

    def _sign_on(self) -> SignOn:
        if self._desk.sign_on:
            return self._desk.sign_on
        raise members.refused("This desk does not use single sign-on. Sign in with a passkey.")

    async def _start_sign_on(self, request: web.Request) -> web.Response:
        wanted = (await self._visits.read(request)).get("return_to")
        leads_on = (
            isinstance(wanted, str) and _OWN_PAGE.fullmatch(wanted) and not wanted.startswith(("/sign", "/enrol"))
        )
        url, trip = await self._sign_on().start(str(wanted) if leads_on else "/")
        response = web.json_response({"url": url})
        self._visits.set_cookie(response, _TRIP_COOKIE, trip, self._desk.limits.sign_on_seconds)
        return response

    async def _finish_sign_on(self, request: web.Request) -> web.Response:
        """The provider sends the browser to a page, which calls this. So a SameSite=Strict cookie comes along."""
        body, sign_on, limits = await self._visits.read(request), self._sign_on(), self._desk.limits
        trip = self._visits.cookie(request, _TRIP_COOKIE)
        claims, tokens, return_to = await sign_on.finish(trip, str(body.get("query")))
        refusals: list[Denied] = []

        def enter(visit: Visit) -> View:
            if isinstance(person := members.admit(visit.database, sign_on.settings, claims, tokens), Denied):
                refusals.append(person)
                return {}
            needs_passkey = person["state"] == "enrolling"
            self._admit(visit, person, limits.sign_on_seconds if needs_passkey else limits.session_seconds)
            return {"return_to": return_to, "needs_passkey": needs_passkey}

        response = await self._visits.answer(enter, request, body)
        if refusals:
            raise refusals[0]
        self._visits.set_cookie(response, _TRIP_COOKIE, "", 0)
        return response
