"""The routes by which a signed-in person reads, decides and revokes. visits.py lists the checks that they pass."""

from aiohttp import web

from ...base.errors import Malformed
from ..format.seal import APPROVED, REFUSED
from . import decisions, parked, revoking, views
from .entry_routes import EntryRoutes
from .notices import REVOKED, Alert
from .passkeys import Purpose
from .service import Desk
from .store import Row
from .views import View
from .visits import Visit, Visits


class PeopleRoutes:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._passkeys = desk.passkeys

    def routes(self) -> list[web.RouteDef]:
        steps = {
            "list": self._list,
            "show": self._show,
            "decide/options": self._decide_options,
            "decide": self._decide,
            "revoke/options": self._revoke_options,
            "revoke": self._revoke,
        }
        return [*EntryRoutes(self._desk).routes(), *Visits(self._desk).routes(steps)]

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
