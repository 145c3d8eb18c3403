"""One admitted call: runs the servicer, and takes each of its replies through the exchange."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable
from contextlib import aclosing, nullcontext
from typing import Any

import grpc
from google.protobuf import json_format
from google.protobuf.message import Message
from multidict import CIMultiDict

from ...base.limits import Limits
from ...format.receipt import EXT_URI
from ...runtime.driver import by_size
from ...runtime.exchange import Exchange, Headers
from .contexts import CallContext, refuse
from .methods import Method, copy_of, size_of, with_slots

END = object()


class ServedCall:
    """The servicer works in an asyncio task of its own, which can outlast a caller who leaves."""

    def __init__(self, method: Method, exchange: Exchange | None, context: Any, limits: Limits) -> None:
        self._method = method
        self._exchange = exchange
        self._context = CallContext(context, self._write)
        self._context.echo = [(name.lower(), EXT_URI) for name in exchange.echo_headers] if exchange else []
        self._limits = limits
        self._replies: asyncio.Queue[Any] = asyncio.Queue()
        self._taken = asyncio.Event()
        self._edited: list[bytes] = []
        self._has_left = False

    def start(self, work: Callable[[], Awaitable[Any]]) -> None:
        self._work = asyncio.create_task(self._in_exchange(work))
        self._work.add_done_callback(self._ended)

    async def run(self, work: Callable[[], Awaitable[Any]]) -> Any:
        self.start(work)
        await self.next_reply()
        return self._work.result()

    async def next_reply(self) -> Any:
        """The servicer goes on only now, so that a status of its own cannot overtake a reply."""
        self._taken.set()
        if (reply := await self._replies.get()) is END:
            self._work.result()
        await self._context.send_echo()
        return reply

    def leave(self) -> asyncio.Task[Any] | None:
        """Gives the servicer's task if it must go on, since the ledger has yet to hear which task it began."""
        self._has_left = True
        self._taken.set()
        if not self._work.done() and self._exchange and self._exchange.outlasts_caller:
            if self._exchange.call.streams:  # whose first event names the task
                asyncio.get_running_loop().call_later(self._limits.signing_seconds, self._work.cancel)
            return self._work
        self._work.cancel()
        return None

    async def _in_exchange(self, work: Callable[[], Awaitable[Any]]) -> Any:
        with self._exchange or nullcontext():
            return await work()

    def _ended(self, work: asyncio.Task[Any]) -> None:
        if not work.cancelled():
            work.exception()  # next_reply raises it, unless the caller has left
        elif self._exchange:  # perhaps before it began
            self._exchange.close()
        self._replies.put_nowait(END)

    async def answer(self, serve: Any, request: Any) -> Any:
        exchange, headers = self._exchange, CIMultiDict({"Content-Type": "application/json"})
        reply = await serve(request, self._context)
        if not (exchange and exchange.edits) or self._context.code() not in (None, grpc.StatusCode.OK):
            return reply
        if self._method.gives_card:
            return await self._card(exchange, headers, reply)
        shown = await by_size(size_of(reply), self._limits, self._method.reply, reply)
        edited = await exchange.rewrite(200, headers, shown)
        return reply if edited == shown else await self._as_edited(reply, edited)

    async def relay(self, serve: Any, request: Any) -> None:
        if exchange := self._exchange:
            await exchange.start(200, CIMultiDict({"Content-Type": "text/event-stream"}), self)
        if inspect.isasyncgenfunction(serve):
            async with aclosing(serve(request, self._context)) as replies:
                async for reply in replies:
                    await self._write(reply)
        else:
            await serve(request, self._context)
        if exchange:
            await exchange.finish()

    async def head(self, headers: Headers) -> None:
        """gRPC has sent no head that could be changed."""

    async def body(self, data: bytes) -> None:
        self._edited.append(data)

    async def _write(self, reply: Any) -> None:
        if (exchange := self._exchange) and exchange.edits:
            shown = await by_size(size_of(reply), self._limits, self._method.reply, reply)
            await exchange.write(b"data: %b\n\n" % shown)
            edited = b"".join(self._edited).partition(b"data: ")[2].rstrip()
            self._edited.clear()
            reply = reply if edited == shown else await self._as_edited(reply, edited)
        if not self._has_left:
            self._taken.clear()
            self._replies.put_nowait(reply)
            await self._taken.wait()
        elif not (exchange and exchange.outlasts_caller):
            raise asyncio.CancelledError

    async def _as_edited(self, reply: Message, edited: bytes) -> Message:
        value = await by_size(len(edited), self._limits, json.loads, edited)
        if "error" in value:
            await refuse(self._context, edited)
        return with_slots(reply, self._method.payload(value))

    async def _card(self, exchange: Exchange, headers: Headers, reply: Any) -> Any:
        # Declared here, since protobuf would drop the runtime's "required": false from the card that was signed.
        card = copy_of(reply)
        if all(each.uri != EXT_URI for each in card.capabilities.extensions):
            card.capabilities.extensions.add(uri=EXT_URI)
        shown = self._method.reply(card)
        if (edited := await exchange.rewrite(200, headers, shown)) == shown:
            return reply
        signed = json_format.ParseDict(self._method.payload(json.loads(edited)), type(card)())
        for own, new in zip(card.capabilities.extensions, signed.capabilities.extensions, strict=True):
            if own.uri == EXT_URI:
                own.CopyFrom(new)
        del card.signatures[:]
        card.signatures.extend(signed.signatures)
        return card
