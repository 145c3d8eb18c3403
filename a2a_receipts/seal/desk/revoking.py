"""Revoking Seals and approvers, and the signed list that tells the gates."""

import asyncio
import time
from typing import Any, NamedTuple

from ...did.document import Key, read_keys
from ...format.profile import load_profiles
from ...signing.identity import Identity
from ..format.keys import ALG
from ..revocations import sign_revocations
from . import runs
from .config import DAY
from .notices import Denied
from .store import Database, Row, first

SEAL, APPROVER, KEY = "seal", "approver", "key"
TWIN = "twin"  # beside SEAL and APPROVER, what an approval can be revoked for
RESIGN_SECONDS = 5.0

_APPROVALS = "FROM reviews JOIN actions ON id = action WHERE decision = 'approved'"
# An approval that waits for a second, or whose Seal could still be spent as far as the desk knows.
_IN_FORCE = f"""{_APPROVALS} AND state IN ('pending', 'approved') AND expires_at > :now AND revoked_for IS NULL
    AND NOT {runs.SEAL_IS_USED}"""
_OF = {SEAL: "seal_id = :name", APPROVER: "approver = :name", TWIN: "action = :name"}


class Effect(NamedTuple):
    """What revoking would do to approvals."""

    waiting_approvals: int
    unused_seals: int
    maybe_used: int  # of the unused ones: a caller holds them, and a gate's report may be late or never come
    already_ran: int


def target(database: Database, kind: str, name: str, by: Row | None = None) -> Row:
    """What would be revoked. Without `by` it is the operator who asks, and who may revoke anything."""
    query = {
        SEAL: "SELECT tenant, expires_at, approver FROM reviews JOIN actions ON id = action WHERE seal_id = ?",
        APPROVER: "SELECT tenant, authority, reference AS approver FROM approvers WHERE reference = ?",
    }[kind]
    found = first(database, query, name)
    if found is None or (by and by["tenant"] != found["tenant"]):
        raise Denied(404, "NOT_FOUND", f"There is no such {kind}.")
    if by and kind == APPROVER and by["authority"] < found["authority"]:
        raise Denied(403, "AUTHORITY_TOO_LOW", "You cannot revoke an approver whose authority is above yours.")
    if by and kind == SEAL and (too_late := _too_late(database, name)):
        raise Denied(409, "ALREADY_RAN", too_late)
    return found


def effect(database: Database, kind: str, name: str) -> Effect:
    values, its = {"name": name, "now": time.time()}, _OF[kind]
    in_force = database.execute(f"SELECT seal_id, collected {_IN_FORCE} AND {its}", values).fetchall()
    (ran,) = database.execute(f"SELECT count(*) {_APPROVALS} AND {runs.SEAL_IS_USED} AND {its}", values).fetchone()
    sealed = [row for row in in_force if row["seal_id"]]
    return Effect(len(in_force) - len(sealed), len(sealed), sum(row["collected"] for row in sealed), ran)


def cannot_undo(database: Database, kind: str, name: str) -> list[str]:
    """Sentences on what has run, or may have."""
    found, sentences = effect(database, kind, name), []
    if kind == SEAL and (too_late := _too_late(database, name)):
        sentences.append(too_late)
    elif found.already_ran:
        sentences.append(
            f"Already ran; revoking cannot undo it: {found.already_ran} of the actions that they approved."
        )
    if found.maybe_used:
        seal = "this approval" if kind == SEAL else f"{found.maybe_used} of their unexpired approvals"
        sentences.append(f"A caller holds {seal}, and no use has been reported. Revoking cannot undo a use.")
    return sentences


def revoke(database: Database, kind: str, name: str, by: Row | None = None) -> list[str]:
    """Gives the sentences of `cannot_undo`."""
    found = target(database, kind, name, by)
    sentences = cannot_undo(database, kind, name)
    for review in _note_revoked(database, kind, name, by):
        _list_seals_of(database, review["action"])
    if kind == APPROVER:
        database.execute(
            """UPDATE approvers SET state = 'revoked', invitation = NULL, tokens = NULL, revoked_by = ?, revoked_at = ?
            WHERE reference = ? AND state != 'revoked'""",
            [by and by["reference"], time.time(), name],
        )
        database.execute("DELETE FROM sessions WHERE approver = ?", [name])
        _list(database, APPROVER, name)
    else:
        _list_seal(database, name, found["expires_at"])
    return sentences


def revoke_twin(database: Database, action_id: str, by: Row) -> bool:
    """Revokes the Seals of an approved action, and says whether any was still in force."""
    _list_seals_of(database, action_id)
    return bool(_note_revoked(database, TWIN, action_id, by))


def _too_late(database: Database, seal_id: str) -> str | None:
    states = {state for (state,) in database.execute("SELECT state FROM runs WHERE seal_id = ?", [seal_id])}
    if not states:
        return None
    return f"Already {'ran' if runs.ANSWERED in states else 'sent to the agent'}; revoking cannot undo it."


def _note_revoked(database: Database, cause: str, name: str, by: Row | None) -> list[Row]:
    """An approval that has run or lapsed is not marked, since revoking changes nothing about it."""
    values = {"name": name, "now": time.time()}
    query = f"SELECT action, approver {_IN_FORCE} AND {_OF[cause]}"
    reviews = database.execute(query, values).fetchall()
    database.executemany(
        "UPDATE reviews SET revoked_for = ?, revoked_by = ?, revoked_at = ? WHERE action = ? AND approver = ?",
        [(cause, by and by["reference"], values["now"], row["action"], row["approver"]) for row in reviews],
    )
    return reviews


def _list_seals_of(database: Database, action_id: str) -> None:
    """All of them: one that was left could be paired with a twin's, and a reported use binds no other ledger."""
    query = f"SELECT seal_id, expires_at {_APPROVALS} AND action = ? AND seal_id IS NOT NULL AND expires_at > ?"
    for seal_id, expires_at in database.execute(query, [action_id, time.time() - DAY]).fetchall():
        _list_seal(database, seal_id, expires_at)


def _list_seal(database: Database, seal_id: str, expires_at: float) -> None:
    """A day past its expiry, a Seal has expired by every gate's clock."""
    _list(database, SEAL, seal_id, expires_at + DAY)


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
