"""Beside an agent: opens a ServerCall for each A2A request, and meets its needs."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Any, TypeVar
from urllib.parse import unquote

from ..base import telemetry
from ..base.errors import LedgerUnavailable, cause_of
from ..base.limits import Limits
from ..core.admission import Admission
from ..core.following import Unsigned, look
from ..core.issuing import Issuer
from ..core.needs import Begin, Consume, Fetch, Need, Sign, Steps, Verify, Wait
from ..core.server import ServerCall
from ..did.web import as_web
from ..format import jsontext
from ..format.receipt import ACKNOWLEDGE_PATH, PROGRESS_URI
from ..ledger.acknowledgements import store_acknowledgement
from ..ledger.checkpoint import CHECKPOINT_PATH
from ..ledger.protocol import Acknowledge, Keep, Ledger, Recall, Receive, TaskKey
from ..ledger.sql import SqlLedger
from ..signing.document_size import document_text
from ..signing.identity import Identity, sign_receipt
from ..verify.verifier import Verifier
from ..wire.calls import (
    CALLER_HEADER,
    CANCEL,
    CARD,
    EXTENDED_CARD,
    GET,
    PUSH,
    UNKNOWN,
    Call,
    headers_naming_extension,
    may_be_route,
)
from ..wire.cards import RewriteInterfaces
from ..wire.dialects import DIALECTS
from ..wire.paths import Roots, is_under, may_be_under, mounted
from ..wire.refusals import BUSY, TOO_LARGE, UNREADABLE, Reply, error_reply
from ..wire.requests import Unreadable
from ..wire.sniffing import ReceiptFinder
from .acknowledgements import take_acknowledgement
from .archiving import Archiver, report_missing
from .asking_again import AskWith, FollowHeaders, OwnAsking, Way
from .budget import Busy, Room, fetch_room, is_crowded
from .cards import CardExchange, CardWriter
from .checkpoints import Checkpoints
from .context import TaskContext, note
from .driver import drive
from .exchange import Exchange
from .fetching import FetchTask, ask_for_task, fetch_finished, through_hook
from .following import Follower
from .incoming import Incoming, read_request
from .recording import Recording, SendRecording
from .stamping import Schedule
from .task_exchange import TaskExchange
from .withholding import WithholdingExchange

T = TypeVar("T")

# Takes a task's id and the adapter's own request, and gives the whole task as JSON values.
GetTask = Callable[[str, Any], Awaitable[dict[str, Any]]]

_DOT_DOT = re.compile(r"[/\\]\.\.(?![^/\\;\s])")
_DOCUMENT_HEADERS = {
    "Content-Type": "application/json",
    "Cache-Control": "no-cache",
    "Access-Control-Allow-Origin": "*",
}
_LOG_HEADERS = _DOCUMENT_HEADERS | {"Content-Type": "text/jsonl"}
_NO_CHECKPOINT = Reply(503, _DOCUMENT_HEADERS | {"Retry-After": "10"}, b'{"error": "no checkpoint can be made now"}')


class Server:
    def __init__(
        self,
        identity: Identity | None,
        subject_card: str,
        admission: Admission,
        verifier: Verifier,
        callers_verifier: Verifier,
        ledger: Ledger,
        get_task: GetTask | None,
        follow_headers: FollowHeaders | None,
        limits: Limits,
    ) -> None:
        self._identity = identity
        self._subject_card = subject_card
        self._admission = admission
        self.withholds = admission.withholds
        self._verifier = verifier
        self._callers_verifier = callers_verifier
        self._ledger = ledger
        self._get_task = get_task
        self._limits = limits
        self.issuer: Issuer | None = None
        self._cards: CardWriter | None = None
        self._own_routes: dict[str, Callable[[], Awaitable[Reply]]] = {}
        self._follower: Follower | None = None
        self._archiver: Archiver | None = None
        self.stamping: Schedule | None = None
        self._own_asking = OwnAsking(follow_headers, subject_card)
        if identity is None:
            return
        self.issuer = Issuer(
            identity.did,
            limits,
            signs_cheaply=identity.signs_locally,
            names_issuers=verifier.names_its_issuers,
            has_replicas=ledger.durable,
            is_revoked=identity.has_revoked,
        )
        if isinstance(ledger, SqlLedger):
            self._follower = Follower(identity.did, ledger, self._look, self._own_asking, limits)
        self._cards = CardWriter(identity, limits, requires_receipts=admission.mode == "require")
        if (web := as_web(identity.did)) and (identity.history or not web.scid):
            self._own_routes[unquote(web.document_path)] = partial(_document, identity)
        if ledger.durable:
            checkpoints = Checkpoints(identity, subject_card, ledger, limits)
            self._own_routes[CHECKPOINT_PATH] = partial(_checkpoint, checkpoints)

    def archive_with(self, archiver: Archiver) -> None:
        assert self._follower
        self._archiver, self._follower.after_signing = archiver, self._archive_answer

    def follow_with(self, ask: AskWith, *, over_grpc: bool = False) -> None:
        """An adapter calls this as early as it can, so that the tasks which an earlier process left are taken over."""
        self._own_asking.asks[over_grpc] = ask
        if self._follower:
            self._follower.start()
        if self.stamping:
            self.stamping.start()

    def stop_following(self) -> None:
        if self.stamping:
            self.stamping.stop()
        if self._follower:
            self._follower.stop()

    def screen(self, roots: Roots) -> Callable[[str, bool], bool]:
        """A quick test of a decoded path and whether a body follows. Where it is false, `begin` would give None."""

        @lru_cache(256)  # requests to an application's own routes repeat the same few paths
        def concerns(path: str, has_body: bool) -> bool:
            if may_be_route(path) or path.endswith(tuple(self._own_routes)):
                return True
            return has_body and (not roots or may_be_under(roots, path))

        return concerns

    async def begin(
        self, request: Incoming, roots: Roots = (), move: RewriteInterfaces | None = None
    ) -> Exchange | Reply | None:
        """A Reply is sent in the agent's stead, and None means that this is other traffic."""
        if request.method in ("GET", "HEAD"):
            for mount in ("", *request.mounts):
                if own_route := self._own_routes.get(request.path.removeprefix(mount)):
                    return await own_route()
        if (
            request.path.endswith(ACKNOWLEDGE_PATH)
            and (callers := self._admission.callers)
            and (not roots or is_under(mounted(roots, request.mounts), request.path))
        ):
            run, limit = partial(self.run, None), self._limits.unpinned_receipt_bytes
            return await take_acknowledgement(request, callers, run, limit, durable=isinstance(self._ledger, SqlLedger))
        try:
            return await self._open(request, roots, move)
        except Busy:
            request.taken.clear()
            request.release()
            return busy()
        finally:
            if request.room:
                request.room.reading.shrink()

    async def _open(self, request: Incoming, roots: Roots, move: RewriteInterfaces | None) -> Exchange | Reply | None:
        if self.stamping:  # the interceptor may have been closed, or have moved to another event loop
            self.stamping.start()
        try:
            call = await read_request(request, mounted(roots, request.mounts), self._limits)
        except Unreadable as problem:
            if refusal := self._admission.unreadable(problem):
                return refusal.reply(problem.route)
            if self._admission.mode == "refuse" and problem.kind is TOO_LARGE and request.cut_off:
                request.cut_off(ReceiptFinder().found_in)
            return None
        if call is None:
            return None
        if roots and ".." in request.path and _DOT_DOT.search(request.path):
            call.yields_tasks = False  # some servers would route it out of the agent's paths, so it is not for signing
            if self.withholds:
                return error_reply(call, UNREADABLE, "The request's path must not hold '..'.")
        if call.yields_tasks and is_crowded(self._limits):
            raise Busy
        fetch = self._fetcher(request, call)
        call.raw_path, asked_in = request.raw_path, headers_naming_extension(request.headers)
        call.names_extension, call.over_grpc = bool(asked_in), request.over_grpc
        progress = bool(asked_in and headers_naming_extension(request.headers, PROGRESS_URI))
        state = ServerCall(call, self.issuer, self._limits, can_fetch=fetch is not None, signs_progress=progress)
        params = call.params
        if refusal := await self.run(fetch, state.admit(self._admission, relayed=CALLER_HEADER in request.headers)):
            return refusal.reply(call)
        call.params, call.message, call.receipts = {}, {}, []  # the budget no longer counts them
        context = TaskContext(self._ledger, self._limits, state.claims, state.verdicts, state.sender)
        if not self._cards or call.operation in (PUSH, UNKNOWN):
            return Exchange(call, context, [], self._limits)
        if call.operation in (CARD, EXTENDED_CARD):
            return CardExchange(call, context, asked_in, self._limits, self._cards, move)
        if not state.signs:
            return Exchange(call, context, asked_in, self._limits)
        way = None
        if self._follower and call.sends:
            way = Way(request, call, fetch, holds_body=self._get_task is not None)
        leave = partial(self._follower.leave, state, way) if self._follower and way else None
        recording: Recording | None = None
        if self._archiver and leave:
            recording = sent = SendRecording(self._archiver, state)
            try:
                await sent.take_request(request, params, self._subject_card, self._limits)
            except BaseException:
                state.close()
                raise
            leave = partial(sent.close, leave)
        elif self._archiver and call.operation in (GET, CANCEL):
            recording = Recording(self._archiver, state)
        exchange = WithholdingExchange if self.withholds else TaskExchange
        return exchange(state, context, asked_in, self._limits, partial(self.run, fetch, way=way), leave, recording)

    def run(self, fetch: FetchTask | None, steps: Steps[T], way: Way | None = None) -> Awaitable[T]:
        """`fetch` is asked for a task that is known to have ended."""
        return self._drive(fetch and partial(fetch_finished, fetch, self._limits), steps, way)

    def _look(self, unsigned: Unsigned, fetch: FetchTask) -> Awaitable[str | None]:
        assert self.issuer
        return self._drive(fetch, look(self.issuer, unsigned, self._limits), None)

    async def _archive_answer(self, task: TaskKey, fetch: FetchTask) -> None:
        """For a task that has its receipt, unless a caller's reply has brought the answer into the archive."""
        assert self._archiver
        latest = (await self._ledger.recall(task, "")).latest
        dialect = latest and await self._archiver.awaited_dialect(task, jsontext.loads(latest)["content_id"])
        if not dialect or dialect not in DIALECTS:
            return
        call = Call(DIALECTS[dialect], GET, "", task.tenant, task.task_id, names_extension=True)
        state = ServerCall(call, self.issuer, self._limits, can_fetch=False)
        try:
            await self._drive(
                partial(fetch_finished, fetch, self._limits), Recording(self._archiver, state).fetch_answer(), None
            )
        except LedgerUnavailable:
            raise
        except Exception as error:
            report_missing(task.task_id, cause_of(error))

    async def _drive(self, fetch: FetchTask | None, steps: Steps[T], way: Way | None) -> T:
        rooms: list[Room] = []
        try:
            return await drive(steps, partial(self._meet, fetch, way, rooms), self._limits)
        finally:
            for room in rooms:
                room.release()

    async def _meet(self, fetch: FetchTask | None, way: Way | None, rooms: list[Room], need: Need) -> Any:
        match need:
            case Sign() if self._identity:
                return await sign_receipt(self._identity, self._subject_card, need.task_id, need.claims)
            case Keep():
                return await self._ledger.keep(need)
            case Begin():
                begun = self._follower.begin(need.task, way) if self._follower and way else None
                return await note(self._ledger, self._limits, need.task, need.claims, begun)
            case Recall():
                return await self._ledger.recall(need.task, need.outcome)
            case Verify():
                verifier = self._callers_verifier if need.of_caller else self._verifier
                return await verifier.verify_value(need.receipt, need.size)
            case Receive():
                return self._ledger.receive(need.verdict, named=need.named)
            case Consume():
                return await self._ledger.consume(need.tokens)
            case Acknowledge() if isinstance(self._ledger, SqlLedger):
                return await self._ledger.run(partial(store_acknowledgement, need, self._limits))
            case Fetch() if fetch:
                rooms.append(Room(self._limits, self._limits.body_bytes, for_fetches=True))
                token = fetch_room.set(rooms[-1])
                try:
                    return await fetch(need.task_id)
                finally:
                    fetch_room.reset(token)
            case Wait():
                return await _wait(need, self._limits.settle_seconds)
        raise NotImplementedError(type(need).__name__)

    def _fetcher(self, request: Incoming, call: Call) -> FetchTask | None:
        if self._get_task:
            return partial(through_hook, self._get_task, (request.native,))
        return partial(ask_for_task, request.ask, call) if request.ask and call.operation != PUSH else None


def busy() -> Reply:
    """The request's id is not known, so a caller of any dialect gets HTTP 503."""
    telemetry.count("busy_refusals")
    return BUSY.reply(None)


async def _document(identity: Identity) -> Reply:
    if history := identity.history:
        return Reply(200, _LOG_HEADERS, history.log.encode())
    return Reply(200, _DOCUMENT_HEADERS, document_text(identity.document))


async def _checkpoint(checkpoints: Checkpoints) -> Reply:
    checkpoint = await checkpoints.current()
    return Reply(200, _DOCUMENT_HEADERS, checkpoint) if checkpoint else _NO_CHECKPOINT


async def _wait(need: Wait, seconds: float) -> None:
    futures = [asyncio.get_running_loop().create_future() for _ in need.subscriptions]
    for subscribe, future in zip(need.subscriptions, futures, strict=True):
        subscribe(partial(future.set_result, None))
    await asyncio.wait(futures, timeout=seconds)
