"""Revoking Seals and approvers, and the signed list that tells the gates."""

import asyncio
import time
from typing import Any

from ...did.document import Key, read_keys
from ...format.profile import load_profiles
from ...signing.identity import Identity
from ..format.keys import ALG
from ..revocations import sign_revocations
from .config import DAY
from .notices import Denied
from .store import Database, Row, first

SEAL, APPROVER, KEY = "seal", "approver", "key"
RESIGN_SECONDS = 5.0
REVIEW_IS_REVOKED = """EXISTS (SELECT 1 FROM revoked
    WHERE (kind = 'seal' AND name = reviews.seal_id) OR (kind = 'approver' AND name = reviews.approver))"""


def target(database: Database, kind: str, name: str, by: Row | None = None) -> Row:
    """What would be revoked. Without `by` it is the operator who asks, and who may revoke anything."""
    query = {
        SEAL: "SELECT tenant, expires_at FROM reviews JOIN actions ON id = action WHERE seal_id = ?",
        APPROVER: "SELECT tenant, authority FROM approvers WHERE reference = ?",
    }[kind]
    found = first(database, query, name)
    if found is None or (by and by["tenant"] != found["tenant"]):
        raise Denied(404, "NOT_FOUND", f"There is no such {kind}.")
    if by and kind == APPROVER and by["authority"] < found["authority"]:
        raise Denied(403, "AUTHORITY_TOO_LOW", "You cannot revoke an approver whose authority is above yours.")
    return found


def revoke(database: Database, kind: str, name: str, by: Row | None = None) -> None:
    found = target(database, kind, name, by)
    if kind == APPROVER:
        database.execute("UPDATE approvers SET state = 'revoked', invitation = NULL WHERE reference = ?", [name])
        database.execute("DELETE FROM sessions WHERE approver = ?", [name])
    # A day past its expiry, a Seal has expired by every gate's clock.
    _list(database, kind, name, found["expires_at"] + DAY if kind == SEAL else None)


def sweep(database: Database) -> None:
    if database.execute("DELETE FROM revoked WHERE listed_until < ?", [time.time()]).rowcount:
        database.execute("UPDATE desk SET sequence = sequence + 1")


def _list(database: Database, kind: str, name: str, until: float | None = None) -> None:
    if database.execute("INSERT OR IGNORE INTO revoked VALUES (?, ?, ?)", [kind, name, until]).rowcount:
        database.execute("UPDATE desk SET sequence = sequence + 1")


class SignedList:
    """Anyone may ask for it, so it is signed again only when it has changed or is some seconds old."""

    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self._document: dict[str, Any] | None = None
        self._keys: list[Key] = []
        self._signed: tuple[object, float, bytes] = None, 0.0, b""

    def current(self, database: Database) -> bytes:
        if (document := self._identity.document) is not self._document:
            self._document, self._keys = document, read_keys(document, self._identity.did, load_profiles([ALG])).keys
        for key in self._keys:
            if key.revoked:
                _list(database, KEY, key.public_key.hex())
        (sequence,) = database.execute("SELECT sequence FROM desk").fetchone()
        version = sequence, self._identity.signing_key().kid
        signed_version, signed_at, _ = self._signed
        if version != signed_version or not 0 <= time.time() - signed_at < RESIGN_SECONDS:
            rows = database.execute("SELECT kind, name FROM revoked").fetchall()
            seals, people, keys = ([name for each, name in rows if each == kind] for kind in (SEAL, APPROVER, KEY))
            signing = sign_revocations(
                self._identity, sequence, seal_ids=seals, approvers=people, keys=map(bytes.fromhex, keys)
            )
            self._signed = version, time.time(), asyncio.run(signing)
        return self._signed[2]
