"""Who is who: gates with their tokens, and approvers with their invitations and sessions."""

import re
import secrets
import time
from dataclasses import asdict
from typing import NamedTuple

from ...base.errors import ConfigError
from .config import DeskLimits, Grant, require_names
from .decisions import withdraw_unfit
from .notices import Denied
from .store import Database, Row, first, hashed, insert

MAX_AUTHORITY = DeskLimits.authority
TOKEN_PREFIX = "gate_"

_DATED = re.compile(r"([0-9]{10})-")


class Passkey(NamedTuple):
    credential_id: bytes
    public_key: bytes
    sign_count: int
    transports: str  # with spaces between them


def new_gate_token(database: Database, tenant: str, audience: str) -> str:
    """It replaces that gate's earlier token."""
    require_names(tenant=tenant, audience=audience)
    token = f"{TOKEN_PREFIX}{secrets.token_urlsafe(32)}"
    database.execute("INSERT OR REPLACE INTO gates VALUES (?, ?, ?)", [tenant, audience, hashed(token)])
    return token


def gate_with(database: Database, token: str) -> Row | None:
    return first(database, "SELECT * FROM gates WHERE token = ?", hashed(token))


def new_reference() -> str:
    return f"p-{secrets.token_hex(8)}"


def approver(database: Database, reference: str) -> Row:
    if person := first(database, "SELECT * FROM approvers WHERE reference = ?", reference):
        return person
    raise ConfigError("there is no such approver")


def invite(database: Database, tenant: str, authority: int, label: str, seconds: float) -> tuple[str, str]:
    """The approver's reference, and the invitation's secret."""
    reference, (secret, until) = new_reference(), _new_invitation(seconds)
    person = asdict(Grant(tenant=tenant, authority=authority)) | {"reference": reference, "label": label or reference}
    require_names(label=person["label"])
    insert(database, "approvers", **person, state="invited", invitation=hashed(secret), invited_until=until)
    return reference, secret


def invite_again(database: Database, reference: str, seconds: float) -> str:
    """Ends the passkey of someone who comes by sign-on, and gives the secret with which they enrol another."""
    person, (secret, until) = approver(database, reference), _new_invitation(seconds)
    if person["state"] == "revoked":
        raise ConfigError("this approver is revoked for good")
    if person["issuer"] is None:
        raise ConfigError("this approver does not use single sign-on; revoke them, and make a new invitation")
    database.execute(
        """UPDATE approvers SET state = 'invited', invitation = ?, invited_until = ?, credential_id = NULL,
        public_key = NULL WHERE reference = ?""",
        [hashed(secret), until, reference],
    )
    end_sessions(database, reference)
    withdraw_unfit(database, reference)
    return secret


def invited_with(database: Database, secret: str) -> Row:
    person, dated = (
        first(database, "SELECT * FROM approvers WHERE invitation = ?", hashed(secret)),
        _DATED.match(secret),
    )
    if person and person["state"] != "invited":
        why = "This invitation has been used. If that was you, sign in. If not, tell the desk's operator at once."
    elif person and person["invited_until"] > time.time():
        return person
    elif person or (dated and int(dated[1]) <= time.time()):
        why = "This invitation has expired. Ask the desk's operator for a new one."
    else:
        why = "This desk does not know this invitation. Check that you have the whole link, or ask for a new one."
    raise Denied(403, "BAD_INVITATION", why)


def enrol(database: Database, person: Row, passkey: Passkey, state: str) -> None:
    known = "SELECT 1 FROM approvers WHERE credential_id = ? OR public_key = ?"
    if first(database, known, passkey.credential_id, passkey.public_key):
        raise Denied(409, "ALREADY_ENROLLED", "This passkey is already enrolled.")
    database.execute(
        """UPDATE approvers SET credential_id = ?, public_key = ?, sign_count = ?, transports = ?, state = ?
        WHERE reference = ?""",
        [*passkey, state, person["reference"]],
    )
    end_sessions(database, person["reference"])  # one that was opened only to enrol must not grow into more


def passkeys_in(database: Database, tenant: str) -> list[bytes]:
    """The credential ids of the newest active approvers."""
    query = "SELECT credential_id FROM approvers WHERE tenant = ? AND state = 'active' ORDER BY rowid DESC LIMIT ?"
    return [each for (each,) in database.execute(query, [tenant, DeskLimits.excluded_passkeys])]


def owner_of(database: Database, credential_id: bytes) -> Row:
    """For signing in, which a passkey alone does only for someone who was invited."""
    person = first(database, "SELECT * FROM approvers WHERE credential_id = ? AND state != 'revoked'", credential_id)
    if person and person["issuer"] is not None:
        raise Denied(403, "USE_SIGN_ON", "Sign in with your organisation. Your passkey only confirms your decisions.")
    if person and person["state"] == "active":
        return person
    raise Denied(403, "UNKNOWN_PASSKEY", "This passkey is not enrolled here, or its approver is revoked.")


def start_session(database: Database, person: Row, seconds: float) -> str:
    secret, reference = secrets.token_hex(32), person["reference"]
    insert(database, "sessions", secret=hashed(secret), approver=reference, expires_at=time.time() + seconds)
    older = "SELECT secret FROM sessions WHERE approver = ? ORDER BY expires_at DESC LIMIT -1 OFFSET ?"
    database.execute(f"DELETE FROM sessions WHERE secret IN ({older})", [reference, DeskLimits.sessions_per_approver])
    return secret


def session_of(database: Database, secret: str, or_enrolling: bool = False) -> Row | None:
    query = """SELECT approvers.* FROM sessions JOIN approvers ON reference = approver
        WHERE secret = ? AND expires_at > ? AND (state = 'active' OR (? AND state = 'enrolling'))"""
    return first(database, query, hashed(secret), time.time(), or_enrolling)


def end_session(database: Database, secret: str) -> None:
    database.execute("DELETE FROM sessions WHERE secret = ?", [hashed(secret)])


def end_sessions(database: Database, reference: str) -> None:
    database.execute("DELETE FROM sessions WHERE approver = ?", [reference])


def sweep(database: Database) -> None:
    database.execute("DELETE FROM sessions WHERE expires_at <= ?", [time.time()])
    unused = "DELETE FROM approvers WHERE state = 'invited' AND issuer IS NULL AND invited_until <= ?"
    database.execute(unused, [time.time()])
    database.execute(
        """UPDATE approvers SET tokens = NULL WHERE tokens IS NOT NULL
        AND reference NOT IN (SELECT approver FROM sessions) AND reference NOT IN
        (SELECT approver FROM reviews JOIN actions ON actions.id = action WHERE actions.state = 'pending')"""
    )


def _new_invitation(seconds: float) -> tuple[str, float]:
    """The secret starts with its expiry, so that its holder can be told of that after the desk has forgotten it."""
    until = time.time() + seconds
    return f"{int(until)}-{secrets.token_urlsafe(32)}", until
