"""The routes by which a person enrols, signs in and signs out."""

from aiohttp import web

from . import accounts, views
from .passkeys import Purpose, credential_id_of
from .service import Desk
from .store import Row
from .views import View
from .visits import Visit, Visits

_SIGN_IN: Purpose = ("sign-in",)


class EntryRoutes:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._passkeys = desk.passkeys

    def routes(self) -> list[web.RouteDef]:
        return Visits(self._desk).routes(
            {
                "me": lambda visit: views.person_view(visit.person()),
                "enrol/options": self._enrol_options,
                "enrol": self._enrol,
                "sign-in/options": lambda _: {"options": self._passkeys.request_options(_SIGN_IN)},
                "sign-in": self._sign_in,
                "sign-out": self._sign_out,
            }
        )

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
