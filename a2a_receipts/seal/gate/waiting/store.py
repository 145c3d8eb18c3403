"""Waiting tasks in the ledger, where every gate that shares it finds them.

A record is named and encrypted by a hash of the task's id and its caller, keyed with the gate's token. The ledger holds
neither that token nor a credential. So it does not give the content away, and another caller finds no record at all.
"""

import asyncio
import hmac
import json
import re
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from ....base.errors import LedgerUnavailable
from ....base.limits import Limits
from ....ledger.database import Database
from ....ledger.sql import SqlLedger
from ....runtime.budget import FREE_BYTES, Busy, Room
from ...format.seal import Blocked
from ..requests import Asker

T = TypeVar("T")

TASK_ID = re.compile("parked-[0-9a-f]{32}")
WAITING, SENDING, SENT, ENDED = "waiting", "sending", "sent", "ended"
KEPT_SECONDS = 24 * 3600  # after a task has ended, or could have
MOST_RECORDS = 100_000

_KIND = "seal-task/1"  # the number is the version of the record's body
_OF_KIND = f"a2a_records WHERE kind = '{_KIND}'"
_TURN_BYTES = 16
_QUERIES_AT_ONCE = 32
_COPIES = 8  # of a record, between the ledger and its caller


def new_task_id() -> str:
    return f"parked-{secrets.token_hex(16)}"


def _new_turn() -> str:
    return secrets.token_hex(_TURN_BYTES // 2)


@dataclass(frozen=True, kw_only=True)
class Record:
    task_id: str
    context_id: str
    dialect: str
    tenant: str
    message_id: str  # as the agent gets it
    did: str | None  # of whoever signed the message
    approval_url: str
    expires_at: str
    collect_path: str
    action: str  # in canonical form, until it has been sent
    stage: str = WAITING
    deadline: float  # by when the stage must be over, unless whoever is sending puts it off
    retry_at: float = 0  # after a control was unavailable
    sent_at: float = 0
    agent_task_id: str = ""
    answer: dict[str, Any] | None = None  # the agent's task under our ids, once it has paused or ended
    code: str = ""  # once it has ended: how
    detail: str = ""
    turn: str = field(default_factory=_new_turn)  # a change holds only if nobody else's came first

    def then(self, stage: str, **changes: Any) -> "Record":
        action = self.action if stage in (WAITING, SENDING) else ""
        return replace(self, stage=stage, action=action, turn=_new_turn(), **changes)

    def ended(self, code: str, detail: str = "", answer: dict[str, Any] | None = None) -> "Record":
        return self.then(ENDED, deadline=time.time(), code=code, detail=detail, answer=answer)


class Key(NamedTuple):
    name: str
    box: SecretBox


class Store:
    """Each method that reaches the ledger raises Blocked if that is unavailable."""

    def __init__(self, ledger: SqlLedger, token: str, limits: Limits) -> None:
        self._ledger = ledger
        self._token = token.encode()
        self._limits = limits
        self._slots = asyncio.Semaphore(_QUERIES_AT_ONCE)

    def key(self, task_id: str, asker: Asker) -> Key:
        """A name from the operator's authentication outlasts the caller's credentials, which may be renewed."""
        owner = ["name", asker.name] if asker.name else ["credentials", asker.credentials]
        derived = hmac.digest(self._token, json.dumps([_KIND, task_id, *owner]).encode(), "sha512")
        return Key(derived[:32].hex(), SecretBox(derived[32:]))

    async def add(self, key: Key, record: Record, message_key: Key | None) -> bool:
        """False if there is no room, or if the message has a task already.

        The record under `message_key` serves only to give the task's id, and is never kept longer than the task's own.
        """
        records = [(key, record), *([(message_key, record.ended(""))] if message_key else [])]
        rows = [(_KIND, at.name, _due(each), await asyncio.to_thread(_encrypted, at, each)) for at, each in records]
        name = records[-1][0].name

        def insert(database: Database) -> bool:
            database.execute(f"DELETE FROM {_OF_KIND} AND name = ? AND due <= ?", [name, int(time.time())])
            if database.execute(f"SELECT 1 FROM {_OF_KIND} AND name = ?", [name]):
                return False
            if has_room := bool(database.execute(f"SELECT count(*) FROM {_OF_KIND}")[0][0] < MOST_RECORDS):
                database.insert("a2a_records", rows)
            return has_room

        return await self._run(insert)

    async def load(self, key: Key, room: Room | None = None) -> Record | None:
        """Raises Busy if a large record does not fit into `room`."""
        query, values = f"SELECT body FROM {_OF_KIND} AND name = ? AND due > ?", [key.name, int(time.time())]
        rows = await self._run(lambda database: database.execute(query, values), writes=False)
        body = bytes(rows[0][0]) if rows else b""
        if room and len(body) > FREE_BYTES and not room.held.take(_COPIES * len(body)):
            raise Busy
        return await asyncio.to_thread(_decrypted, key, body) if body else None

    async def swap(self, key: Key, old: Record, new: Record) -> bool:
        """False if the record is no longer `old`."""
        body, unchanged = await asyncio.to_thread(_encrypted, key, new), f"substr(body, 1, {_TURN_BYTES}) = ?"
        update = f"UPDATE a2a_records SET due = ?, body = ? WHERE kind = ? AND name = ? AND {unchanged} RETURNING name"
        values = [_due(new), body, _KIND, key.name, old.turn.encode()]
        return bool(await self._run(lambda database: database.execute(update, values)))

    async def sweep(self) -> None:
        await self._run(lambda database: database.execute(f"DELETE FROM {_OF_KIND} AND due <= ?", [int(time.time())]))

    async def _run(self, work: Callable[[Database], T], *, writes: bool = True) -> T:
        try:
            async with asyncio.timeout(self._limits.signing_seconds), self._slots:
                return await self._ledger.run(work, writes=writes)
        except (LedgerUnavailable, TimeoutError):
            raise Blocked(
                "LEDGER_UNAVAILABLE", "the ledger, which holds the waiting tasks, cannot be reached"
            ) from None


def _due(record: Record) -> int:
    return int(record.deadline) + KEPT_SECONDS


def _encrypted(key: Key, record: Record) -> bytes:
    return record.turn.encode() + key.box.encrypt(json.dumps(vars(record)).encode())


def _decrypted(key: Key, body: bytes) -> Record | None:
    try:
        return Record(**json.loads(key.box.decrypt(body[_TURN_BYTES:])))
    except CryptoError:
        return None
