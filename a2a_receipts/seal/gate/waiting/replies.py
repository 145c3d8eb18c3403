"""Answers the calls about waiting tasks, and keeps those tasks moving between calls."""

import asyncio
import time
import uuid
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from ....adapters.aiohttp.server import to_response
from ....base.errors import Malformed
from ....proxy.relay import Relay
from ....runtime.budget import Room
from ....runtime.exchange import Exchange
from ....wire.calls import CANCEL, GET, Call
from ....wire.dialects import DIALECTS
from ....wire.events import TASK, Event
from ....wire.refusals import BUSY, UNAVAILABLE, ErrorKind, error_reply
from ...format import canonical
from ...format.seal import Blocked, content_hash
from ..desk_client import DeskClient
from ..gate import Gate
from ..paths import AgentPaths
from ..requests import Asker, Rewritten, own_call
from . import shown, signing
from .agent import ANSWER_BYTES, AgentCalls
from .life import Life, in_background
from .store import ENDED, KEPT_SECONDS, SENDING, TASK_ID, WAITING, Key, Record, Store, new_task_id

GATE_CLAIM = "a2a.gate"
MOST_WATCHED = MOST_STREAMS = 1024
SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 10.0  # between two looks at a task; otherwise it is a sixtieth of its age

_SWEEP_SECONDS = 60.0
_NOT_FOUND = ErrorKind(-32001, 404, "NOT_FOUND", "TASK_NOT_FOUND")
_NOT_CANCELABLE = ErrorKind(-32002, 400, "FAILED_PRECONDITION", "TASK_NOT_CANCELABLE")


class TaskReplies:
    """`begin` and `ask` raise Blocked if the ledger is unavailable."""

    def __init__(self, gate: Gate, desk: DeskClient, relay: Relay, paths: AgentPaths) -> None:
        self._gate = gate
        self._relay = relay
        self._store = Store(gate.ledger, desk.token, gate.limits)
        self._life = Life(self._store, desk, AgentCalls(gate, relay, paths), gate.limits)
        self._watched: dict[str, Asker] = {}  # by record, with the latest credentials. They are nowhere else.
        self._working = {in_background(self._keep_sweeping())}
        self._streams = 0

    async def aclose(self) -> None:
        for each in self._working:
            each.cancel()
        await asyncio.wait(self._working)
        await self._life.aclose()

    async def begin(
        self, request: web.Request, exchange: Exchange, asker: Asker, sent: Rewritten, parked: Mapping[str, str]
    ) -> web.StreamResponse:
        """Answers the message whose action the desk has just taken."""
        call, task_id = exchange.call, new_task_id()
        key = self._store.key(task_id, asker)
        record = Record(
            task_id=task_id,
            context_id=str(uuid.uuid4()),
            dialect=call.dialect.name,
            tenant=call.tenant,
            message_id=sent.message["messageId"],
            did=exchange.context.caller,
            approval_url=parked["approval_url"],
            expires_at=parked["expires_at"],
            collect_path=urlsplit(parked["collect_url"]).path,
            action=(await asyncio.to_thread(canonical.dumps, sent.action)).decode(),
            deadline=time.time() + KEPT_SECONDS,  # the desk ends it long before, unless that cannot be reached
        )
        is_added = False
        try:
            is_added = await self._store.add(key, record, await self._message_key(exchange, asker, sent))
        finally:
            if not is_added:  # or a person would approve what nothing will run
                await self._life.withdraw(record)
        if is_added:
            return await self._show(request, exchange, key, record, asker)
        if (earlier := await self.show_earlier(request, exchange, asker, sent)) is not None:
            return earlier
        return to_response(BUSY._replace(message="Too many tasks are waiting. A retry may help.").reply(call))

    async def show_earlier(
        self, request: web.Request, exchange: Exchange, asker: Asker, sent: Rewritten
    ) -> web.StreamResponse | None:
        """A caller who missed our reply sends its message again, and must not have the action approved twice."""
        with Room(self._gate.limits, ANSWER_BYTES) as room:
            try:
                message_key = await self._message_key(exchange, asker, sent)
                if not (message_key and (first := await self._store.load(message_key))):
                    return None
                record = await self._store.load(key := self._store.key(first.task_id, asker), room)
            except Blocked as blocked:
                return _unreachable(exchange.call, blocked)
            return await self._show(request, exchange, key, record, asker) if record else None

    async def _message_key(self, exchange: Exchange, asker: Asker, sent: Rewritten) -> Key | None:
        """None for an unknown caller, since anyone who guessed its message would get its task."""
        if asker.is_anonymous and not exchange.context.caller:
            return None
        content = await asyncio.to_thread(content_hash, sent.action)
        message = exchange.call.dialect.name, exchange.context.caller, sent.message["messageId"], content
        return self._store.key(repr(message), asker)

    async def answer(self, request: web.Request, exchange: Exchange, asker: Asker) -> web.StreamResponse:
        """For a call that gets, cancels or subscribes to a task of ours. No such call reaches the agent as it is."""
        with Room(self._gate.limits, ANSWER_BYTES) as room:
            try:
                return await self._answer(request, exchange, asker, room)
            except Blocked as blocked:
                return _unreachable(exchange.call, blocked)

    async def _answer(self, request: web.Request, exchange: Exchange, asker: Asker, room: Room) -> web.StreamResponse:
        call, key = exchange.call, self._store.key(exchange.call.task_id, asker)
        if record := await self._store.load(key, room):
            if call.dialect.states is not DIALECTS[record.dialect].states:
                raise Malformed(f"this task began in {record.dialect}, and is shown only in that encoding")
            record = await (self._life.cancel if call.operation == CANCEL else self._life.advance)(key, record, asker)
        if record is None:
            return to_response(error_reply(call, _NOT_FOUND, "Task not found: none has this id and these credentials."))
        if call.operation == CANCEL and Event(TASK, shown.task_of(record), (), call.dialect).state != "canceled":
            why = "it has ended" if record.stage == ENDED else "its action was approved, and may be running"
            return to_response(error_reply(call, _NOT_CANCELABLE, f"The task cannot be cancelled: {why}."))
        return await self._show(request, exchange, key, record, asker)

    async def ask(self, asker: Asker, method: str, path: str, body: bytes | None) -> bytes:
        """Stands in for the agent when the interceptor fetches a task, to sign it."""
        if not (named := TASK_ID.search(path if body is None else body.decode())):
            return await self._relay.ask(asker.headers, "", method, path, body)
        if (record := await self._store.load(self._store.key(named[0], asker))) is None:
            raise Malformed("the gate no longer has the task")
        return await self._as_got(record)

    async def _show(
        self, request: web.Request, exchange: Exchange, key: Key, record: Record, asker: Asker
    ) -> web.StreamResponse:
        call = exchange.call
        await self._name_speaker(record)
        if call.streams:
            return await signing.stream(self._relay, request, exchange, self._events(call, key, record, asker))
        body = await asyncio.to_thread(shown.encoded, call, TASK, shown.task_of(record))
        response = await signing.reply(self._relay, request, exchange, body)
        self._watch(key, record, asker)  # not before the ledger has the message's claims
        return response

    async def _events(self, call: Call, key: Key, record: Record, asker: Asker) -> AsyncGenerator[bytes]:
        yield b"data: %b\n\n" % await asyncio.to_thread(shown.encoded, call, TASK, shown.task_of(record))
        self._watch(key, record, asker)
        self._streams += 1
        try:
            while not shown.is_at_rest(record) and self._streams <= MOST_STREAMS:
                yield b": waiting\n\n"  # the official Python client gives up after five silent seconds
                await asyncio.sleep(SHORTEST_PAUSE)
                with suppress(Blocked):
                    if (after := await self._life.advance(key, record, self._watched.get(key.name, asker))) is None:
                        return
                    await self._name_speaker(after)
                    for kind, body in _changes(record, after):
                        yield b"data: %b\n\n" % await asyncio.to_thread(shown.encoded, call, kind, body)
                    record = after
        finally:
            self._streams -= 1

    async def _name_speaker(self, record: Record) -> None:
        """The agent's key signs the outcome, so the receipt must say when the words are only the gate's."""
        if record.stage == ENDED:
            context = signing.task_context(self._relay, record.task_id, record.tenant)
            await context.record([{"type": GATE_CLAIM, "detail": record.code}])

    async def _as_got(self, record: Record) -> bytes:
        await self._name_speaker(record)
        call = Call(DIALECTS[record.dialect], GET, "", rpc_id=1)
        return await asyncio.to_thread(shown.encoded, call, TASK, shown.task_of(record))

    def _watch(self, key: Key, record: Record, asker: Asker) -> None:
        """A task for which there is no room moves only when its caller asks."""
        if key.name in self._watched:
            self._watched[key.name] = asker
        elif not shown.is_at_rest(record) and len(self._watched) < MOST_WATCHED:
            self._watched[key.name] = asker
            self._working.add(watching := in_background(self._keep_advancing(key)))
            watching.add_done_callback(self._working.discard)

    async def _keep_advancing(self, key: Key) -> None:
        since = time.monotonic()
        try:
            while True:
                await asyncio.sleep(min(max((time.monotonic() - since) / 60, SHORTEST_PAUSE), LONGEST_PAUSE))
                with suppress(Blocked):
                    if await self._advance_unasked(key):
                        return
        finally:
            del self._watched[key.name]

    async def _advance_unasked(self, key: Key) -> bool:
        """True once nothing is left to do. The end is signed at once, so that the desk can show its receipt."""
        record = await self._store.load(key)
        record = record and await self._life.advance(key, record, self._watched[key.name])
        if record and record.stage == ENDED:
            call, get = own_call(DIALECTS[record.dialect], GET, record.task_id, self._gate.config.upstream)
            body = None if get.envelope is None else canonical.dumps(get.envelope)
            await signing.sign_unasked(self._relay, call, get.path, body, await self._as_got(record))
        return record is None or shown.is_at_rest(record)

    async def _keep_sweeping(self) -> None:
        while True:
            with suppress(Blocked):
                await self._store.sweep()
            await asyncio.sleep(_SWEEP_SECONDS)


def _unreachable(call: Call, blocked: Blocked) -> web.Response:
    """Not the gate's usual refusal, which says that the action was blocked: this one may be running."""
    words = f"The task cannot be reached now ({blocked.code}), and may still be under way. A retry may help."
    return to_response(error_reply(call, UNAVAILABLE, words, reason=blocked.code))


def _changes(before: Record, after: Record) -> list[tuple[str, shown.Json]]:
    """A stream always says that the task works before it shows anything of the agent's."""
    steps = [after.then(SENDING, answer=None)] if before.stage == WAITING and after.answer else []
    if shown.task_of(after) != shown.task_of(before):
        steps.append(after)
    return [event for step in steps for event in shown.updates(step)]
