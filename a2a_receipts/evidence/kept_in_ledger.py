"""A client's evidence in a ledger: content in the archive, and each receipt among the received ones, for good."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ..base.errors import Malformed
from ..base.limits import Limits
from ..format import jsontext
from ..ledger import archive
from ..ledger.database import Database
from ..ledger.protocol import TaskKey
from ..ledger.received import keep_received
from ..ledger.schema import hashed, scope_of
from ..ledger.sql import SqlLedger
from ..runtime.stamping import LedgerStamps
from ..wire.transcript import written
from .file import Evidence
from .kept import Kept, Place

_FOR_GOOD = archive.retention_seconds(36_500)


class InLedger:
    def __init__(self, ledger: SqlLedger, limits: Limits) -> None:
        self._ledger, self._limits = ledger, limits
        self.stamps = LedgerStamps(ledger)

    async def has(self, place: Place, name: bytes) -> bool:
        is_there = "SELECT 1 FROM a2a_archive WHERE name = ?"
        return bool(await self._ledger.run(lambda database: database.execute(is_there, [name]), writes=False))

    async def newest(self, place: Place, skipping: int) -> Evidence | None:
        select = """SELECT content FROM a2a_archive WHERE number =
            (SELECT number FROM a2a_archive WHERE task = ? AND scope = ? ORDER BY number + 0 DESC LIMIT 1 OFFSET ?)"""
        values = hashed(place.task_id), scope_of(place.origin, place.tenant), skipping
        for (content,) in await self._ledger.run(lambda database: database.execute(select, values), writes=False):
            with suppress(Malformed, TypeError, ValueError):
                return dict(await asyncio.to_thread(jsontext.loads, content))
            return {}
        return None

    async def put(self, kept: Kept, replacing: Sequence[bytes]) -> None:
        content = await asyncio.to_thread(written, {name: kept.evidence[name] for name in ("request", "replies")})
        # Until an answer is accepted, the origin is all that is known of the agent.
        task = TaskKey(kept.place.origin, kept.place.tenant, kept.place.task_id)
        entry = archive.Entry(task, kept.place.context_id, kept.content_id, content, name=kept.name)
        await self._ledger.run(partial(self._store, kept, entry, replacing))

    def _store(self, kept: Kept, entry: archive.Entry, replacing: Sequence[bytes], database: Database) -> None:
        database.where_in("DELETE FROM a2a_archive WHERE name IN", replacing)
        archive.store(database, entry, _FOR_GOOD)
        keep_received(database, kept.checked, int(time.time()), self._limits)
