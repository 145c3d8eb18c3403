"""Receipts for push notifications, which go straight from an agent to a webhook, past any middleware or proxy.

Give the signer the interceptor that serves the agent, or one on the same ledger, so that a push and a reply carry the
same receipt. An agent with tenants needs one signer for each.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from .base.errors import ConfigError, ReceiptsError
from .core.server import ServerCall, report_unsigned
from .format import jsontext
from .interceptor import Interceptor
from .runtime.driver import by_size
from .runtime.fetching import through_hook
from .wire.calls import SUBSCRIBE, Call
from .wire.dialects import RPC_03
from .wire.events import Event
from .wire.saved import read_saved
from .wire.splice import Change, set_receipts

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
        if interceptor.identity is None:
            raise ConfigError("signing pushes needs an interceptor with an identity")
        self._server = interceptor.server
        self._limits = interceptor.limits
        self._fetch = get_task and partial(through_hook, get_task, ())
        self._whole_task = whole_task
        self._tenant = tenant

    async def sign(self, body: bytes) -> bytes:
        """The notification to send. It has a receipt if it ends a task and all went well.

        This raises only if the interceptor withholds what is unsigned, and then ReceiptsError.
        """
        sent, failed = await self._signed(body)
        if failed and self._server.withholds:
            raise ReceiptsError("the notification is withheld, because it could not be signed and stored")
        return sent

    async def _signed(self, body: bytes) -> tuple[bytes, bool]:
        try:
            event = await by_size(len(body), self._limits, _read, body)
            changes, state = await self._receipts(event, len(body))
            if changes and changes[0].receipt and self._whole_task and (fetched := state.fetched):
                whole = fetched.body if fetched.dialect is RPC_03 else {"task": fetched.body}
                sent, event = await asyncio.to_thread(_rewritten, whole)
                changes, state = await self._receipts(event, len(sent))
            else:
                sent = body
            sent = await by_size(len(sent), self._limits, set_receipts, sent, changes) if changes else sent
            return sent, state.failed_task is not None
        except Exception as error:
            report_unsigned("", error)
            return body, True

    async def _receipts(self, event: Event, size: int) -> tuple[list[Change], ServerCall]:
        """A push is one event of a subscription. A pause in it could not be tied to the events before it."""
        call, can_fetch = Call(event.dialect, SUBSCRIBE, "", self._tenant), self._fetch is not None
        state = ServerCall(call, self._server.issuer, self._limits, can_fetch=can_fetch, signs_pauses=False)
        return await self._server.run(self._fetch, state.receive([event], size)), state


def _read(body: bytes) -> Event:
    return read_saved(jsontext.loads(body))


def _rewritten(payload: dict[str, Any]) -> tuple[bytes, Event]:
    body = json.dumps(payload).encode()
    return body, _read(body)
