"""Checks an evidence file by playing it to the client that checks live replies. Nothing is sent anywhere.

The verdict is the one on the first reply that is refused, or else on the last. The file's URL is only its holder's
word, so it does not decide who may have signed. A file can therefore be accepted although the live call refused its
issuer.
"""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any, NamedTuple

from multidict import CIMultiDict
from yarl import URL

from ..base.errors import Malformed
from ..format import jsontext
from ..format.results import Reason
from ..runtime.client import Client
from ..verify.binding import ANY_REQUEST, ambiguous, no_receipt
from ..verify.expectations import Expectations
from ..verify.verdict import ReceiptRefused, RefusalCode, Verdict
from ..verify.verifier import Verifier
from ..wire.events import TASK, read_event
from .exchange import AgentError, Answered, Reply, Request, follow
from .transcript import read_transcript

_HOLDERS_WORD = "where the request was sent: the file's URL is only its holder's word"


class Replayed(NamedTuple):
    verdict: Verdict
    answered: Answered | None = None  # only if the verdict is accepted


async def replay(evidence: dict[str, Any], verifier: Verifier, dialect: str | None = None) -> Replayed:
    """Whatever the file's request and replies hold, it returns a verdict."""
    try:
        request, replies = read_transcript(evidence)
        if dialect not in (None, request.read().dialect.name):
            raise Malformed(f"the request is not in the dialect {dialect}")
        player = _Player(replies, verifier)
        answered = await follow(request, player.send)
    except ReceiptRefused as refused:
        return Replayed(refused.verdict)
    except AgentError as error:
        return Replayed(no_receipt(str(error)))
    except Malformed as error:
        return Replayed(Verdict(Reason.MALFORMED, str(error)))
    verdict = answered.verdict
    if player.unread:
        return Replayed(ambiguous(verdict, Malformed("the file holds a reply that the call had no need of")))
    if request.read().sends and ANY_REQUEST in verdict.not_checked:  # the poll was for another tenant
        return Replayed(verdict.refused(RefusalCode.REQUEST_MISMATCH, "nothing ties the polled task to the message"))
    if fetched := replies[0].fetched:
        if all(each.kind != TASK for each in answered.events):  # or whoever drops a chunk would choose what is shown
            task = read_event(jsontext.loads_traffic(fetched.body)[0], request.read().dialect, bare_task=True)
            answered.events.append(replace(task, body=task.body | {"history": []}))
        verdict = verdict.leaving_open("the history in the file's fetched task")
    return Replayed(verdict.leaving_open(_HOLDERS_WORD), answered)


class OneIssuer(Expectations):
    """The file's URL proves nothing, so the policy alone says who may sign. But the verdict names only one signer."""

    _first: str | None = None

    def judge_issuer(self, verdict: Verdict, url: URL, did: str) -> Verdict:
        self._first = self._first or did
        if did == self._first:
            return verdict
        return verdict.refused(RefusalCode.UNEXPECTED_ISSUER, "the file's replies are signed by different issuers")


class _Player:
    def __init__(self, replies: list[Reply], verifier: Verifier) -> None:
        self.unread = sum(2 if reply.fetched else 1 for reply in replies)
        self._replies = iter(replies)
        self._verdicts: list[Verdict] = []
        expected = OneIssuer(None, allow_messages=False, strict=True)
        self._client = Client(
            verifier, expected, enforce=True, on_verdict=self._verdicts.append, verify_cards=False, allow_grpc=True
        )

    async def send(self, request: Request) -> tuple[Reply, list[Verdict]]:
        if (reply := next(self._replies, None)) is None:
            raise ReceiptRefused(no_receipt("the file ends before the agent's answer"))
        has_fetched = False

        async def ask(method: str, path: str, body: bytes | None) -> bytes:
            nonlocal has_fetched
            if reply.fetched is None:
                raise Malformed("the file does not hold it")
            has_fetched = True
            return reply.fetched.body

        async def chunks() -> AsyncIterator[bytes]:
            yield reply.body

        self._verdicts.clear()
        headers = CIMultiDict({"A2A-Version": request.version})
        if not (pending := await self._client.begin(request.method, request.url, headers, request.body, ask)):
            raise Malformed("the request is not an A2A call")
        await pending.check_head(reply.status, CIMultiDict({"Content-Type": reply.content_type}), decoded=True)
        passed = b"".join([chunk async for chunk in pending.checked(chunks())])
        self.unread -= 1 + has_fetched
        return reply._replace(body=passed), self._verdicts
