"""Approvers who come by single sign-on. In each tenant, an issuer and subject is one row of `approvers`, for ever.

    enrolling  ->  active  <->  lapsed        Only an active approver reads or decides.

`enrolling` has no passkey yet, and `lapsed` is no longer confirmed by the provider. Signing in changes neither
`revoked` nor `invited`, which is where the operator puts someone whose passkey is to be replaced.
"""

from dataclasses import dataclass, field
from typing import Any

from ...base.errors import ReceiptsError
from . import accounts, decisions
from .config import DeskLimits, Grant, SignOnSettings
from .notices import Denied
from .store import Database, Row, insert

Claims = dict[str, Any]


@dataclass
class Tokens:
    """What lets the desk ask the provider about a person again."""

    original: Claims  # of the first ID token, which later ones must match
    access: str = field(repr=False)
    refresh: str | None = field(repr=False)


class Disowned(ReceiptsError):
    """The provider no longer honours a person's code or tokens."""


class ProviderFailing(ReceiptsError):
    """The provider could not be asked, or its answer could not be trusted."""


def refused(message: str) -> Denied:
    return Denied(403, "SIGN_ON_REFUSED", message)


def earlier_approvers(database: Database, action_id: str) -> list[Row]:
    return [accounts.approver(database, each) for each in decisions.waiting_approvers(database, action_id)]


def awaiting_a_second(database: Database) -> list[str]:
    """Everyone who comes by sign-on and has approved an action that still waits."""
    query = """SELECT DISTINCT approver FROM actions JOIN reviews ON id = action JOIN approvers ON reference = approver
        WHERE actions.state = 'pending' AND decision = 'approved' AND issuer IS NOT NULL"""
    return [reference for (reference,) in database.execute(query)]


def grant_for(settings: SignOnSettings, claims: Claims, person: Row | None) -> Grant | Denied:
    """The highest authority that the groups give. A person stays in their tenant while any group gives it."""
    named = claims.get(settings.groups_claim)
    groups = named if isinstance(named, list) else [named]
    grants = [grant for group, grant in settings.groups.items() if group in groups]
    grants = [grant for grant in grants if person and grant.tenant == person["tenant"]] or grants
    if named is None:
        return refused(f"Your organisation names no groups for you, in the claim {settings.groups_claim}.")
    if not grants:
        return refused("You are in no group that may use this desk. Ask whoever manages your organisation's groups.")
    if len({grant.tenant for grant in grants}) > 1:
        return refused("Your groups belong to more than one tenant, and an approver has one. Ask the desk's operator.")
    return max(grants, key=lambda grant: grant.authority)


def admit(database: Database, settings: SignOnSettings, claims: Claims, tokens: bytes) -> Row | Denied:
    """After a sign-on. A refusal is returned and not raised, so that what it ends stays ended."""
    query = """SELECT * FROM approvers WHERE issuer = ? AND subject = ?
        ORDER BY state IN ('active', 'enrolling') DESC, rowid DESC"""
    known = database.execute(query, [settings.issuer, claims["sub"]]).fetchall()
    grant, person = grant_for(settings, claims, known[0] if known else None), None
    for each in known:
        if isinstance(grant, Grant) and each["tenant"] == grant.tenant:
            person = each
        else:
            lapse(database, each["reference"])
    if isinstance(grant, Denied):
        return grant
    if person and person["state"] == "revoked":
        return refused("You have been revoked as an approver at this desk. Signing in does not undo that.")
    if person and person["state"] == "invited":
        return refused("Your passkey is being replaced. Open the link from the desk's operator, and then sign in.")
    reference = person["reference"] if person else accounts.new_reference()
    if person is None:
        who = {"reference": reference, "issuer": settings.issuer, "subject": claims["sub"], "label": ""}
        insert(database, "approvers", **who, tenant=grant.tenant, authority=0, state="enrolling", invited_until=0)
    database.execute(
        "UPDATE approvers SET state = ?, label = ?, tokens = ? WHERE reference = ?",
        ["active" if person and person["credential_id"] else "enrolling", _label(claims), tokens, reference],
    )
    set_authority(database, reference, grant.authority)
    return accounts.approver(database, reference)


def set_authority(database: Database, reference: str, authority: int) -> None:
    granting = "UPDATE approvers SET authority = ? WHERE reference = ? AND state != 'revoked'"
    database.execute(granting, [authority, reference])
    decisions.withdraw_unfit(database, reference)


def keep_tokens(database: Database, reference: str, tokens: bytes) -> None:
    database.execute("UPDATE approvers SET tokens = ? WHERE reference = ? AND tokens IS NOT NULL", [tokens, reference])


def lapse(database: Database, reference: str) -> None:
    """Ends the person's sessions, and their approvals that still wait for a second."""
    lapsing = "UPDATE approvers SET state = 'lapsed', tokens = NULL WHERE state IN ('active', 'enrolling')"
    database.execute(f"{lapsing} AND reference = ?", [reference])
    accounts.end_sessions(database, reference)
    decisions.withdraw_unfit(database, reference)


def _label(claims: Claims) -> str:
    """People can often choose their own name at the provider, so their address stands beside it."""
    name, address = _text(claims, "name"), _text(claims, "email") or _text(claims, "preferred_username")
    return f"{name} ({address})" if name and address else name or address or _text(claims, "sub")


def _text(claims: Claims, name: str) -> str:
    value = claims.get(name)
    return "".join(filter(str.isprintable, value[: DeskLimits.name_chars // 2 - 2])) if isinstance(value, str) else ""
