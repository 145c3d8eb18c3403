"""A client that keeps each exchange. What it records is what its checks read, after any decompression."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from multidict import CIMultiDict
from yarl import URL

from ..base.errors import ConfigError, Malformed
from ..core.needs import Deliver, Need, Verify
from ..format import jsontext
from ..format.claims import PAUSE, claims_of
from ..format.receipt import ACKNOWLEDGE_PATH, Receipt
from ..format.results import Reason
from ..ledger.database import Location
from ..runtime.client import Client
from ..runtime.fetching import Ask
from ..runtime.replies import CheckedReply
from ..signing.identity import Identity
from ..verify.expectations import Expectations
from ..verify.verdict import ReceiptRefused, Verdict
from ..verify.verifier import Verifier
from ..wire.calls import LIST, Call, asked_version
from ..wire.media import is_event_stream
from .exchange import Reply, Request
from .keeper import Drafts, Keeper, keeper_for, report_not_kept
from .kept import Exchange

_NO_CREDENTIAL = ("accept", "content-", "a2a-", "x-a2a-", "host", "user-agent", "connection", "cache-control")
_PIECE_BYTES = 64
_MOST_DRAFTS = 8  # each is the whole stream so far


class KeepingClient(Client):
    """Without `keep` it is a plain Client."""

    def __init__(
        self, verifier: Verifier | None, expected: Expectations, *, keep: Location | None, tsa: str | None, **more: Any
    ) -> None:
        super().__init__(verifier, expected, **more)
        if keep is None and tsa is not None:
            raise ConfigError('tsa stamps what a client keeps, so it needs keep, such as keep="evidence"')
        self._keeper = None if keep is None else keeper_for(keep, tsa, self.limits)
        self._identity: Identity | None = more.get("identity")

    async def begin(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes, ask: Ask
    ) -> CheckedReply | None:
        if self._keeper is None:
            return await super().begin(method, url, headers, body, ask)
        self._keeper.wake()
        recording = _Recording(self._keeper, self._identity)
        pending = await super().begin(method, url, headers, body, partial(recording.ask, ask))
        if pending and pending.call.yields_tasks and pending.call.operation != LIST:
            version = asked_version(headers.get("A2A-Version", ""), url.raw_query_string)
            secrets = [value for name, value in headers.items() if not name.lower().startswith(_NO_CREDENTIAL)]
            request = Request(method, url, version, pending.signed_body or body)
            await recording.begin(pending, request, [*secrets, *url.query.values()])
        return pending


class _Recording:
    def __init__(self, keeper: Keeper, identity: Identity | None) -> None:
        self._keeper, self._identity, self._drafts = keeper, identity, Drafts()
        self._head: tuple[int, str] | None = None
        self._pieces: list[bytes] | None = []  # None once there was no room
        self._size = self._saved_size = self._saves = 0
        self._fetched: Reply | None = None
        self._checked: dict[str, Verdict] = {}
        self._own: list[Verdict] = []
        self._verdict: Verdict | None = None
        self._acknowledgement: Receipt | None = None
        self._has_news = self._was_answered = False

    async def begin(self, pending: CheckedReply, request: Request, credentials: list[str]) -> None:
        self._call: Call = pending.call
        self._request, self._credentials = request, credentials
        if pending.signature:
            self._note_own(pending.signature)
        pending.watch(self)
        if self._call.sends and self._call.task_id:  # the reply may be lost, and the answer be read later
            await self._save()

    async def ask(self, ask: Ask, method: str, path: str, body: bytes | None) -> bytes:
        if acknowledges := body and path.endswith(ACKNOWLEDGE_PATH):
            with suppress(Malformed):  # once it is sent the agent may have it, whatever it answers
                self._acknowledgement = self._note_own(jsontext.loads(body or b""))
        answer = await ask(method, path, body)
        if self._head and not acknowledges:
            self._fetched = Reply(200, "application/json", answer)
        return answer

    def head(self, status: int, content_type: str) -> None:
        self._head, self._streams = (status, content_type), self._call.streams and is_event_stream(content_type)
        self._has_news = self._call.sends and status not in (307, 308)  # those are followed, or else refused
        self._saves = 0

    def read(self, data: bytes) -> None:
        if self._verdict and self._verdict.kind in (None, "pause"):  # the task has gone on
            self._verdict = None
        if self._pieces is not None and self._keeper.take(len(data) + _PIECE_BYTES):
            self._pieces.append(data)
        else:
            self._release()
        self._size += len(data) + _PIECE_BYTES

    async def meet(self, meet: Callable[[Need], Awaitable[Any]], need: Need) -> Any:
        if isinstance(need, Deliver) and not (need.verdict and need.verdict.kind == "progress"):
            self._verdict, self._has_news = need.verdict, True
        try:
            answer = await meet(need)
        except ReceiptRefused as refused:
            self._verdict = refused.verdict
            if isinstance(need, Deliver) and need.always_raise:  # no body will be read
                await self._save()
            raise
        if isinstance(need, Verify) and answer.receipt:
            self._checked.setdefault(answer.receipt["content_id"], answer)
            if answer and claims_of(answer.receipt, PAUSE):  # only a strict client's code is told of those
                self._verdict, self._has_news = answer, True
        return answer

    async def around(self, checked: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """A reader may stop at any event. So the message is stored with the first, and an answer before it is given."""
        waits = True
        try:
            async for piece in checked:
                is_final = self._verdict is not None and self._verdict.kind in ("task", "message")
                if self._has_news and self._size and (is_final or self._saves < _MOST_DRAFTS):
                    await self._save()
                if is_final or not self._streams:  # the reader may never ask for more, and so never reach the end
                    self._release()
                yield piece
        except asyncio.CancelledError:
            waits = False
            raise
        finally:
            try:
                if self._has_news or (self._saves and self._size > self._saved_size and not self._was_answered):
                    await self._save(waits=waits)
            finally:
                self._release()

    async def _save(self, *, waits: bool = True) -> None:
        verdict, self._has_news, self._saved_size = self._verdict, False, self._size
        self._saves, self._was_answered = self._saves + 1, bool(verdict)
        if verdict is None and not self._call.sends:
            return None
        if self._pieces is None:
            self._saves = _MOST_DRAFTS
            return report_not_kept("there was no room for it within kept_bytes", self._call.task_id)
        checked = list(self._checked.values())
        if verdict is not None and verdict.receipt:
            # Each was checked by itself, and is worth no more than the reply that it came in.
            others = (each for each in checked if each.receipt != verdict.receipt)
            checked = [verdict, *(replace(each, refusals=each.refusals or verdict.refusals) for each in others)]
        reply = Reply(*self._head, b"", self._fetched) if self._head else None
        facts = verdict, [*checked, *self._own], self._acknowledgement, self._credentials
        exchange = Exchange(self._call, self._request, reply, *facts)
        return await self._keeper.keep(exchange, list(self._pieces), self._drafts, waits=waits)

    def _release(self) -> None:
        if self._pieces is not None:
            self._keeper.release(self._size)
        self._pieces = None

    def _note_own(self, receipt: Receipt) -> Receipt:
        assert self._identity
        did, document, history = self._identity.did, self._identity.document, self._identity.history
        known = Verdict(Reason.KEY_RESOLVED, "we signed it", receipt, did_document=document, issuer=did)
        self._own.append(replace(known, did_history=history))
        return receipt
