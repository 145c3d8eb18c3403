"""A running desk's state, and the one thread on which all its work is done."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from aiohttp import web

from ...base import telemetry
from ...base.errors import ConfigError, Malformed, ReceiptsError
from ...base.limits import Limits
from ...format import jsontext
from ...signing.identity import Identity
from ...wire.bodies import read_bounded
from ..format.keys import sealing_key
from . import accounts, notices, retention, revoking
from .config import DeskConfig
from .notifier import Notifier
from .passkeys import Passkeys
from .sign_on import SignOn
from .store import Database, Store

T = TypeVar("T")

SWEEP_SECONDS = 10.0


class Desk:
    def __init__(self, config: DeskConfig, identity: Identity, origin: str) -> None:
        sealing_key(identity)
        self.identity = identity
        self.origin = origin
        self.limits = config.limits
        self.passkeys = Passkeys(origin)
        self.sign_on = SignOn(config.sign_on, origin, self.run) if config.sign_on else None
        self.revocations = revoking.SignedList(identity)
        self._notifier = Notifier(config, origin, self.run)
        self.alert = self._notifier.alert
        self._store = Store(config.store)
        self._thread = ThreadPoolExecutor(1, "a2a-receipts-desk")

    async def run(self, work: Callable[[Database], T]) -> T:
        """In one transaction, off the event loop."""

        def transact() -> T:
            try:
                with self._store.transaction() as database:
                    return work(database)
            except ConfigError as error:  # the identity's folder; neither the caller's fault nor its business
                raise ReceiptsError(str(error)) from None

        return await asyncio.get_running_loop().run_in_executor(self._thread, transact)

    async def running(self, _: web.Application) -> AsyncIterator[None]:
        await self.run(lambda database: database.execute("UPDATE desk SET origin = ?", [self.origin]).rowcount)
        await self.run(self._sweep)
        async with self._notifier.delivering():
            tasks = [asyncio.create_task(self._keep_sweeping())]
            if self.sign_on:
                tasks.append(asyncio.create_task(self.sign_on.watch_waiting_approvals(self.alert)))
            yield
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await asyncio.to_thread(self._thread.shutdown)
        self._store.close()

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            try:
                await self.run(self._sweep)
            except ReceiptsError as error:
                telemetry.event(logging.ERROR, "desk_failing", cause=str(error))

    def _sweep(self, database: Database) -> None:
        retention.sweep(database, self.limits)
        accounts.sweep(database)
        revoking.sweep(database)


async def read_object(request: web.Request, limit: int) -> dict[str, Any]:
    try:
        async with asyncio.timeout(Limits.request_seconds):
            data = await read_bounded(request.content.iter_any(), limit)
    except Malformed:
        raise notices.Denied(413, "TOO_LARGE", f"A request may take {limit} bytes.") from None
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise Malformed("the request's body did not arrive") from None
    if not isinstance(body := await asyncio.to_thread(jsontext.loads, data), dict):
        raise Malformed("the request's body must be a JSON object")
    return body


def bearer_token(request: web.Request) -> str:
    return request.headers.get("Authorization", "").rpartition(" ")[2]
