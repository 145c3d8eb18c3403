"""Asking the agent for a whole task."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from multidict import CIMultiDict, MultiMapping

from ..base.errors import Malformed
from ..base.limits import Limits
from ..base.threads import to_its_end
from ..format import jsontext
from ..wire.calls import Call
from ..wire.dialects import TERMINAL
from ..wire.events import TASK, Event, read_event
from ..wire.saved import read_saved
from .budget import fetch_room

# Sends a method, an encoded path and a body to the agent, with the caller's credentials, and gives the reply's body.
Ask = Callable[[str, str, bytes | None], Awaitable[bytes]]
FetchTask = Callable[[str], Awaitable[Event]]

# Of the caller's headers, these describe its own request and do not go along when we ask.
_NOT_FOR_ASKING = re.compile(
    "accept.*|content-.*|if-.*|.*idempotency-key|expect|last-event-id|range|transfer-encoding", re.IGNORECASE
)
# An agent may announce the end a moment before its store has it.
_DELAYS = (0.05, 0.2, 0.5)


class NotFound(Malformed):
    """Another replica of the agent may not know the task yet."""


def asking_headers(caller: MultiMapping[str]) -> CIMultiDict[str]:
    headers = CIMultiDict([(name, value) for name, value in caller.items() if not _NOT_FOR_ASKING.fullmatch(name)])
    headers.update({"Accept": "*/*", "Accept-Encoding": "identity", "Content-Type": "application/json"})
    return headers


async def ask_for_task(ask: Ask, call: Call, task_id: str) -> Event:
    if room := fetch_room.get():
        room.release()  # of an earlier attempt
    body = await ask(*call.get_task_request(task_id))
    if room:
        await room.wait_to_read([body])
    reply, _ = await to_its_end(jsontext.loads_traffic, body)
    if (task := read_event(reply, call.dialect, bare_task=True)).kind != TASK or not task.task_id:
        error = reply.get("error") if type(reply) is dict else None
        code = error.get("code") if type(error) is dict else None
        raise NotFound(f"the agent answered with an error{f' (code {code})' if type(code) is int else ''}")
    return task


async def through_hook(get_task: Callable[..., Awaitable[Any]], arguments: tuple[Any, ...], task_id: str) -> Event:
    return read_saved(await get_task(task_id, *arguments))


async def fetch_finished(fetch: FetchTask, limits: Limits, task_id: str) -> Event:
    async with asyncio.timeout(limits.signing_seconds):
        for delay in _DELAYS:
            with suppress(NotFound):
                if (task := await fetch(task_id)).state in TERMINAL:
                    return task
            await asyncio.sleep(delay)
        return await fetch(task_id)
