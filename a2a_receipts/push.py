"""Receipts for push notifications, which go straight from an agent to a webhook, past any middleware or proxy."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

from .base.errors import ConfigError, Malformed
from .engine.fetching import fetch_finished
from .engine.offload import by_size
from .engine.stamping import PartialView, report_unsigned
from .format import jsontext
from .interceptor import Interceptor
from .wire.dialects import RPC_03
from .wire.digests import TaskView
from .wire.events import Event
from .wire.saved import read_saved
from .wire.splice import set_receipts

__all__ = ["PushSigner"]


class PushSigner:
    """`get_task(task_id)` gives the whole task as JSON values; a final status update cannot be signed without it.

    With `whole_task`, that task is sent in the update's stead, so that the receiver can check it without asking.
    """

    def __init__(
        self,
        interceptor: Interceptor,
        get_task: Callable[[str], Awaitable[dict[str, Any]]] | None = None,
        *,
        whole_task: bool = False,
        tenant: str = "",
    ) -> None:
        if interceptor._notary is None:
            raise ConfigError("signing pushes needs an interceptor with an identity")
        self._notary = interceptor._notary
        self._limits = interceptor.limits
        self._get_task = get_task
        self._whole_task = whole_task
        self._tenant = tenant

    async def sign(self, body: bytes) -> bytes:
        """The notification to send. It has a receipt if it ends a task and all went well; this never raises."""
        view = TaskView(self._limits.artifacts_per_task)
        try:
            event = await by_size(len(body), self._limits, _read, body)
        except Malformed as error:
            report_unsigned("", error)
            return body
        receipt, sent = None, body
        try:
            await by_size(len(body), self._limits, view.apply, event)
            if view.outcome:
                async with asyncio.timeout(self._limits.signing_seconds):
                    task = event if view.whole else await self._complete(view)
                    receipt = await self._notary.receipt_for(self._tenant, view.outcome, task, [])
                if self._whole_task and task is not event:
                    whole = task.body if task.dialect is RPC_03 else {"task": task.body}
                    sent, event = await asyncio.to_thread(_rewritten, whole)
        except Exception as error:
            report_unsigned(view.task_id, error)
        if receipt is None and not event.is_occupied:
            return body
        return await by_size(len(sent), self._limits, set_receipts, sent, [(event, receipt)])

    async def _complete(self, view: TaskView) -> Event:
        if (get_task := self._get_task) is None:
            raise PartialView("a status update is not the whole task, and there is no get_task to fetch it")

        async def fetch(task_id: str) -> Event:
            return read_saved(await get_task(task_id))

        task = await fetch_finished(fetch, view.task_id)
        await asyncio.to_thread(view.complete, task)
        return task


def _read(body: bytes) -> Event:
    return read_saved(jsontext.loads(body))


def _rewritten(payload: dict[str, Any]) -> tuple[bytes, Event]:
    body = json.dumps(payload).encode()
    return body, _read(body)
