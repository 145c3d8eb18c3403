"""The engine behind every server shell, and the reference interceptor's functions."""

import json
import os
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

from .base.errors import ConfigError
from .base.limits import Limits
from .did.web import as_web
from .engine.admission import Admission, Mode
from .engine.card_signing import CardWriter
from .engine.checkpoints import Checkpoints
from .engine.context import TaskContext
from .engine.exchange import Exchange
from .engine.fetching import FetchTask, ask_for_task
from .engine.notary import Notary
from .engine.request import Incoming, Unreadable, may_be_a2a, read_request
from .engine.stamping import Stamper
from .format.receipt import EXT_URI, SCHEMA
from .format.results import INVALID, UNVERIFIABLE_KEY, VALID
from .ledger.checkpoint import CHECKPOINT_PATH
from .ledger.database import Location
from .ledger.memory import MemoryLedger
from .ledger.protocol import Ledger, TaskKey
from .ledger.sql import SqlLedger
from .signing.identity import Identity
from .verify.compat import issue_receipt, verify_receipt, verify_receipt_result
from .verify.policy import Policy
from .verify.verifier import Verifier
from .wire.calls import CARD, EXTENDED_CARD, PUSH, UNKNOWN, Call, normal_path
from .wire.cards import RewriteInterfaces
from .wire.events import Event
from .wire.refusals import Reply
from .wire.saved import read_saved

__all__ = [
    "EXT_URI",
    "INVALID",
    "SCHEMA",
    "UNVERIFIABLE_KEY",
    "VALID",
    "Interceptor",
    "issue_receipt",
    "verify_receipt",
    "verify_receipt_result",
]

# Takes a task's id and the shell's own request, and gives the whole task as JSON values.
GetTask = Callable[[str, Any], Awaitable[dict[str, Any]]]

_DOCUMENT_HEADERS = {
    "Content-Type": "application/json",
    "Cache-Control": "no-cache",
    "Access-Control-Allow-Origin": "*",
}
_NO_CHECKPOINT = Reply(503, _DOCUMENT_HEADERS | {"Retry-After": "10"}, b'{"error": "no checkpoint can be made now"}')


class Interceptor:
    """Signs an agent's outcomes and checks the receipts that reach it. docs/agents.md describes each argument.

    Without an identity it only checks, which suits an application that just receives push notifications.
    """

    def __init__(
        self,
        identity: Identity | None,
        *,
        mode: Mode = "refuse",
        policy: Policy | None = None,
        verifier: Verifier | None = None,
        public_url: str | None = None,
        get_task: GetTask | None = None,
        ledger: Ledger | Location | None = None,
        single_use: bool = False,
        limits: Limits | None = None,
    ) -> None:
        if not (identity is None or isinstance(identity, Identity)):
            raise ConfigError('an Interceptor takes an Identity, such as Identity.load("identity")')
        if verifier and policy:
            raise ConfigError("give the policy to the verifier, or give no verifier")
        self.identity = identity
        self.verifier = verifier or Verifier(policy=policy, limits=limits)
        self.limits = limits or self.verifier.limits
        self._admission = Admission(self.verifier, mode, self.limits, single_use)
        subject_card = identity.card_url(public_url) if identity else ""
        if isinstance(ledger, str | os.PathLike):
            ledger = SqlLedger(ledger, self.limits)
        if single_use and not (ledger and ledger.durable):
            raise ConfigError('single use needs a durable ledger, such as ledger="receipts.db"')
        self.ledger: Ledger = ledger or MemoryLedger(self.limits)
        self._checkpoints: Checkpoints | None = None
        self._get_task = get_task
        self._notary: Notary | None = None
        self._cards: CardWriter | None = None
        if identity:
            self._notary = Notary(identity, subject_card, self.ledger, self.verifier, self.limits)
            self._cards = CardWriter(identity, self.limits)
            if self.ledger.durable:
                self._checkpoints = Checkpoints(identity, subject_card, self.ledger, self.limits)
        web = as_web(identity.did) if identity else None
        self._document_path = unquote(web.document_path) if web else None

    def close(self) -> None:
        """Stores what is still queued and closes the ledger's connection. It blocks; later use opens it again."""
        self.ledger.close()

    def task(self, task_id: str, *, tenant: str = "") -> TaskContext:
        """For work done outside the request that began it: `with interceptor.task(task_id) as task: ...`."""
        if self.identity is None:
            raise ConfigError("an interceptor without an identity signs no tasks")
        return TaskContext(self.ledger, self.limits, task=TaskKey(self.identity.did, tenant, task_id))

    def screen(self, roots: tuple[str, ...]) -> Callable[[str, bool], bool]:
        """For shells: a test of a path and whether a body follows. Where it is false, `begin` would give None."""

        @lru_cache(256)  # requests to an application's own routes repeat the same few paths
        def concerns(path: str, has_body: bool) -> bool:
            return may_be_a2a(path, has_body, roots) or path in (self._document_path, CHECKPOINT_PATH)

        return concerns

    async def begin(
        self, request: Incoming, roots: tuple[str, ...] = (), move: RewriteInterfaces | None = None
    ) -> Exchange | Reply | None:
        """For shells. A Reply is sent in the agent's stead, and None means that this is other traffic."""
        if request.path == self._document_path and request.method in ("GET", "HEAD") and self.identity:
            return Reply(200, _DOCUMENT_HEADERS, json.dumps(self.identity.document, indent=2).encode())
        if request.path == CHECKPOINT_PATH and request.method in ("GET", "HEAD") and self._checkpoints:
            checkpoint = await self._checkpoints.current()
            return Reply(200, _DOCUMENT_HEADERS, checkpoint) if checkpoint else _NO_CHECKPOINT
        try:
            call = await read_request(request, roots, self.limits)
        except Unreadable as problem:
            return self._admission.unreadable(problem, request)
        if call is None:
            return None
        fetch = self._fetcher(request, call)
        verdicts = await self._admission.verdicts(call, fetch, self.ledger) if call.receipts else ()
        if refusal := self._admission.refusal(call, verdicts):
            return refusal
        exchange = await self._open(request, call, TaskContext(self.ledger, self.limits, verdicts), fetch, move)
        if isinstance(exchange, Reply) or not verdicts:
            return exchange
        with ExitStack() as unless_admitted:
            unless_admitted.callback(exchange.close)
            if refusal := await self._admission.consume(call, verdicts, self.ledger):
                return refusal
            unless_admitted.pop_all()
        return exchange

    async def _open(
        self,
        request: Incoming,
        call: Call,
        context: TaskContext,
        fetch: FetchTask | None,
        move: RewriteInterfaces | None,
    ) -> Exchange | Reply:
        if not (self._notary and self._cards) or call.operation in (PUSH, UNKNOWN):
            return Exchange(call, context, self.limits, [])
        asked_in = [name for name in ("A2A-Extensions", "X-A2A-Extensions") if _asks_for_us(request, name)]
        if call.operation in (CARD, EXTENDED_CARD):
            rewrite = partial(self._cards.rewrite, in_result=call.dialect.rpc, move=move)
            return Exchange(call, context, self.limits, asked_in, rewrite_card=rewrite)
        stamper = Stamper(self._notary, self.limits, call, context, fetch) if call.yields_tasks else None
        if stamper and call.sends and (fault := await stamper.read_message()):
            if refusal := self._admission.unreadable(Unreadable(str(fault), call, suspect=False), request):
                return refusal
            stamper.give_up(fault)
        return Exchange(call, context, self.limits, asked_in, stamper)

    def _fetcher(self, request: Incoming, call: Call) -> FetchTask | None:
        hook, ask, native = self._get_task, request.ask, request.native

        async def through_hook(task_id: str) -> Event:
            assert hook
            return read_saved(await hook(task_id, native))

        if hook:
            return through_hook
        return partial(ask_for_task, ask, call) if ask and call.operation != PUSH else None


def served_at(paths: Iterable[str] | None) -> tuple[str, ...]:
    """Checks a shell's `paths` argument, and gives the roots for `Interceptor.begin`."""
    if paths is None:
        return ()
    roots = [paths] if isinstance(paths, str) else list(paths)
    if not roots or not all(path.startswith("/") for path in roots):
        raise ConfigError("paths must list at least one path, each starting with /")
    return tuple(map(normal_path, roots))


def _asks_for_us(request: Incoming, header: str) -> bool:
    lines = request.headers.getall(header, ())
    return bool(lines) and EXT_URI in map(str.strip, ",".join(lines).split(","))
