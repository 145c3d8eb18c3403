"""Who is who: gates with their tokens, and approvers with their invitations and sessions."""

import secrets
import time

from ...base.errors import ConfigError
from .config import DeskLimits
from .notices import Denied
from .store import Database, Row, first, hashed, insert

MAX_AUTHORITY = 10**15 - 1
TOKEN_PREFIX = "gate_"


def new_gate_token(database: Database, tenant: str, audience: str) -> str:
    """It replaces that gate's earlier token."""
    _require_names(tenant=tenant, audience=audience)
    token = f"{TOKEN_PREFIX}{secrets.token_urlsafe(32)}"
    database.execute("INSERT OR REPLACE INTO gates VALUES (?, ?, ?)", [tenant, audience, hashed(token)])
    return token


def gate_with(database: Database, token: str) -> Row | None:
    return first(database, "SELECT * FROM gates WHERE token = ?", hashed(token))


def invite(database: Database, tenant: str, authority: int, label: str, seconds: float) -> tuple[str, str]:
    """The approver's reference, and the invitation's secret."""
    reference, secret = f"p-{secrets.token_hex(8)}", secrets.token_urlsafe(32)
    _require_names(tenant=tenant, label=label or reference)
    if not 1 <= authority <= MAX_AUTHORITY:
        raise ConfigError("an authority is a whole number from 1, of up to 15 digits")
    invitation = {"state": "invited", "invitation": hashed(secret), "invited_until": time.time() + seconds}
    person = {"reference": reference, "tenant": tenant, "authority": authority, "label": label or reference}
    insert(database, "approvers", **person, **invitation)
    return reference, secret


def invited_with(database: Database, secret: str) -> Row:
    query = "SELECT * FROM approvers WHERE invitation = ? AND state = 'invited' AND invited_until > ?"
    if person := first(database, query, hashed(secret), time.time()):
        return person
    raise Denied(403, "BAD_INVITATION", "This invitation is used, expired or unknown. Ask for a new one.")


def enrol(database: Database, person: Row, credential_id: bytes, public_key: bytes, sign_count: int) -> None:
    if first(database, "SELECT 1 FROM approvers WHERE credential_id = ? OR public_key = ?", credential_id, public_key):
        raise Denied(409, "ALREADY_ENROLLED", "This passkey is already enrolled.")
    database.execute(
        """UPDATE approvers SET state = 'active', invitation = NULL, credential_id = ?, public_key = ?, sign_count = ?
        WHERE reference = ?""",
        [credential_id, public_key, sign_count, person["reference"]],
    )


def passkeys_in(database: Database, tenant: str) -> list[bytes]:
    """The credential ids of the newest active approvers."""
    query = "SELECT credential_id FROM approvers WHERE tenant = ? AND state = 'active' ORDER BY rowid DESC LIMIT ?"
    return [each for (each,) in database.execute(query, [tenant, DeskLimits.excluded_passkeys])]


def owner_of(database: Database, credential_id: bytes) -> Row:
    if person := first(database, "SELECT * FROM approvers WHERE credential_id = ? AND state = 'active'", credential_id):
        return person
    raise Denied(403, "UNKNOWN_PASSKEY", "This passkey is not enrolled here, or its approver is revoked.")


def start_session(database: Database, person: Row, seconds: float) -> str:
    secret, reference = secrets.token_hex(32), person["reference"]
    insert(database, "sessions", secret=hashed(secret), approver=reference, expires_at=time.time() + seconds)
    older = "SELECT secret FROM sessions WHERE approver = ? ORDER BY expires_at DESC LIMIT -1 OFFSET ?"
    database.execute(f"DELETE FROM sessions WHERE secret IN ({older})", [reference, DeskLimits.sessions_per_approver])
    return secret


def session_of(database: Database, secret: str) -> Row | None:
    query = """SELECT approvers.* FROM sessions JOIN approvers ON reference = approver
        WHERE secret = ? AND expires_at > ? AND state = 'active'"""
    return first(database, query, hashed(secret), time.time())


def end_session(database: Database, secret: str) -> None:
    database.execute("DELETE FROM sessions WHERE secret = ?", [hashed(secret)])


def sweep(database: Database) -> None:
    database.execute("DELETE FROM sessions WHERE expires_at <= ?", [time.time()])
    database.execute("DELETE FROM approvers WHERE state = 'invited' AND invited_until <= ?", [time.time()])


def _require_names(**names: str) -> None:
    for what, name in names.items():
        if not (name and name == name.strip() and name.isprintable() and len(name) <= DeskLimits.name_chars):
            raise ConfigError(f"the {what} must be 1 to {DeskLimits.name_chars} printable characters, not padded")
