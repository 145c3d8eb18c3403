"""The routes by which a signed-in person reads, decides and revokes. visits.py lists the checks that they pass."""

from aiohttp import web

from ...base.errors import Malformed
from ..format.seal import APPROVED, REFUSED
from . import action_views, decisions, parked, retention, revoking, runs, views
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
            "counts": lambda visit: views.counts(visit.database, visit.person()),
            "show": self._show,
            "status": self._status,
            "decide/options": self._decide_options,
            "decide": self._decide,
            "revoke/preview": self._revoke_preview,
            "revoke/options": self._revoke_options,
            "revoke": self._revoke,
        }
        return [*EntryRoutes(self._desk).routes(), *Visits(self._desk).routes(steps)]

    def _list(self, visit: Visit) -> View:
        person, page = visit.person(), visit.body.get("page", 0)
        if type(page) is not int or not 0 <= page < 10**6:
            raise Malformed("page must be a small whole number")
        name = visit.text("name", *views.LISTS)
        only = None if visit.body.get("only") is None else visit.text("only", *views.ONLY)
        return views.listing(visit.database, person, self._desk.limits, name, page, only)

    def _action(self, visit: Visit) -> tuple[Row, Row]:
        person = visit.person()
        return person, parked.find(visit.database, person["tenant"], visit.text("action"))

    def _show(self, visit: Visit) -> View:
        person, action = self._action(visit)
        if action["state"] == "pending":
            decisions.note_shown(visit.database, person, action)
        view = action_views.page_view(visit.database, action, person, self._desk.limits)
        content = None if view["erased"] else parked.content_of(visit.database, action)
        return view | {"content": content, "receipt": runs.receipt_of(visit.database, action["id"])}

    def _status(self, visit: Visit) -> View:
        """For a page that is open. It has no content, so it does not count as a showing."""
        person, action = self._action(visit)
        return action_views.page_view(visit.database, action, person, self._desk.limits)

    def _decision(self, visit: Visit) -> tuple[Row, Row, Purpose]:
        (person, action), decision = self._action(visit), visit.text("decision", APPROVED, REFUSED)
        if obstacle := decisions.obstacle(visit.database, person, action, decision):
            raise obstacle
        purpose = "decide", person["reference"], action["id"], action["content_hash"], decision, _reason(visit)
        return person, action, purpose

    def _decide_options(self, visit: Visit) -> View:
        person, _, purpose = self._decision(visit)
        return {"options": self._passkeys.request_options(purpose, person)}

    def _decide(self, visit: Visit) -> View:
        person, action, purpose = self._decision(visit)
        self._passkeys.check_assertion(visit.database, person, purpose, visit.body.get("credential"))  # Step 4
        if visit.text("decision") == APPROVED:
            visit.alert = decisions.approve(visit.database, self._desk.identity, person, action)
        else:
            visit.alert = decisions.refuse(visit.database, self._desk.identity, person, action, _reason(visit))
        retention.erase_content(visit.database, self._desk.limits)
        return {}

    def _revoke_preview(self, visit: Visit) -> View:
        person, _ = self._revocation(visit)
        return views.revocation_preview(visit.database, person, visit.text("kind"), visit.text("name"))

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


def _reason(visit: Visit) -> str:
    given = visit.body.get("reason")
    return "" if given is None else decisions.read_reason(given, visit.text("decision"))
