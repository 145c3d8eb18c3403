"""Carries one call to its agent, and the checked reply back.

Of a stream's events, only the data is passed on. Metadata, which no receipt covers, passes with an accepted reply. No
host is ever called because a card names it.
"""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from aiohttp import ClientError, ClientResponse, ClientSession, ClientTimeout, web
from multidict import CIMultiDict
from yarl import URL

from ...base import telemetry
from ...base.errors import Malformed, ReceiptsError, cause_of
from ...format import jsontext
from ...runtime.client import Client
from ...runtime.driver import by_size
from ...runtime.fetching import asking_headers
from ...verify.verdict import ReceiptRefused
from ...wire import media
from ...wire.bodies import read_bounded
from ...wire.calls import Call
from ...wire.events import is_error
from ...wire.refusals import Refuse
from ...wire.replies import ReplyReader
from ..headers import as_sent, end_to_end
from .addresses import Agent
from .calls import CARDS, NOT_A_CALL
from .cards import local_card
from .errors import INVALID_REPLY, NO_REPLY, as_event, in_our_words, refusal_of, without_unsigned_text

# A reply must come whole and plain to be checked.
_NOT_FOR_AGENT = re.compile("host|expect|content-length|accept-encoding|if-.*|range", re.IGNORECASE)
# No receipt covers a header, and others could send the caller elsewhere or set a cookie for all of our agents.
_FOR_CALLER = re.compile("content-type|(x-)?a2a-extensions|a2a-version|www-authenticate|retry-after", re.IGNORECASE)
_KEEP_ALIVE_SECONDS = 2.0  # httpx gives up after five seconds of silence
_FAILURES = (ReceiptsError, ClientError, OSError)


def error_response(refusal: Refuse, call: Call | None) -> web.Response:
    status, headers, body = refusal.reply(call)
    return web.Response(status=status, headers=headers, body=body)


class Exchange:
    def __init__(
        self,
        request: web.Request,
        call: Call,
        agent: Agent,
        client: Client,
        session: ClientSession,
        local_url: str,
        *,
        error_text: bool,
    ) -> None:
        self._request, self._call, self._agent = request, call, agent
        self._client, self._session, self._local_url = client, session, local_url
        self._error_text = error_text
        self._limits = limits = client.limits
        self._silence = limits.stream_seconds if call.streams else limits.reply_seconds

    async def carry(self, url: URL, body: bytes) -> web.StreamResponse:
        try:
            response = await self._attempt(url, body)
            if response is None:
                path = url.raw_path[:-1] if url.raw_path.endswith("/") else url.raw_path + "/"
                response = await self._attempt(url.with_path(path, encoded=True, keep_query=True), body)
            if response is None:
                raise Malformed("the agent keeps redirecting")
            return response
        except _FAILURES as error:
            return error_response(self._refusal_for(error), self._call)

    async def _attempt(self, url: URL, body: bytes) -> web.StreamResponse | None:
        """None for the one redirect that the client allows, which adds or drops a closing slash."""
        method, headers = self._request.method, end_to_end(self._request.headers)
        for name in filter(_NOT_FOR_AGENT.fullmatch, self._request.headers):
            headers.popall(name, None)
        headers["Accept-Encoding"] = "identity"
        # Without this header the client would let GET /tasks/1 be another API's, and pass its reply unread.
        version = headers.setdefault("A2A-Version", "")
        pending = await self._client.begin(method, url, headers, body, partial(self._ask, url, headers))
        if not version:
            del headers["A2A-Version"]
        if pending is None and self._call.operation not in CARDS:
            return error_response(NOT_A_CALL, self._call)
        async with await self._send(method, url, headers, (pending and pending.signed_body) or body) as answer:
            chunks: AsyncIterator[bytes] = answer.content.iter_any()
            if pending:
                await pending.check_head(answer.status, answer.headers, decoded=False)
                if answer.status in (307, 308):
                    return None
                chunks = pending.checked(chunks)
            if 300 <= answer.status < 400:
                raise Malformed("the agent answered with a redirect, which is not followed")
            if answer.status < 200:  # the client passes it as an error page, and a caller might not take it for one
                raise Malformed("its HTTP status means neither success nor an error")
            if pending and pending.streams:
                return await self._stream(answer, chunks)
            # To the very end, so that the evidence is kept before the caller has the answer.
            whole = await read_bounded(chunks, self._limits.body_bytes)
        return await by_size(len(whole), self._limits, self._whole, answer, whole)

    async def _send(self, method: str, url: URL, headers: CIMultiDict[str], body: bytes | None) -> ClientResponse:
        timeout = ClientTimeout(connect=self._limits.connect_seconds, sock_read=self._silence)
        return await self._session.request(
            method, url, headers=headers, data=body or None, allow_redirects=False, timeout=timeout
        )

    async def _ask(self, call: URL, headers: CIMultiDict[str], method: str, path: str, body: bytes | None) -> bytes:
        url = call.with_path(path, encoded=True, keep_query=True)
        async with await self._send(method, url, asking_headers(headers), body) as answer:
            return await read_bounded(answer.content.iter_any(), self._limits.body_bytes)

    def _whole(self, answer: ClientResponse, body: bytes) -> web.Response:
        call, headers = self._call, _for_caller(answer)
        content_type = headers.get("Content-Type", "")
        reader = ReplyReader(call, answer.status, content_type, compressed=False, maybe_foreign=False)
        if call.operation not in CARDS:
            if self._error_text or not (answer.status >= 400 or _is_error(body)):
                return web.Response(status=answer.status, headers=headers, body=body)
        elif cards := reader.read_cards(body):
            card = local_card(cards[0], self._agent, self._local_url)
            return web.json_response(
                {"jsonrpc": "2.0", "id": call.rpc_id, "result": card} if call.dialect.rpc else card
            )
        # Always for a card, since a reader that ignores the status could find an address in the error.
        error = in_our_words(body, answer.status).reply(call)
        headers["Content-Type"] = error.headers["Content-Type"]
        return web.Response(
            status=answer.status if answer.status >= 400 else error.status, headers=headers, body=error.body
        )

    async def _stream(self, answer: ClientResponse, chunks: AsyncIterator[bytes]) -> web.StreamResponse:
        """Each chunk is a whole number of events, so a comment or an error can follow any of them."""
        response = web.StreamResponse(status=answer.status, headers=_for_caller(answer))
        content_type = response.headers["Content-Type"]
        await response.prepare(self._request)
        alive = None if media.is_json_lines(content_type) else asyncio.create_task(_keep_alive(response))
        try:
            async for chunk in chunks:
                if not self._error_text:
                    chunk = await by_size(
                        len(chunk), self._limits, without_unsigned_text, chunk, self._call, content_type
                    )
                async with asyncio.timeout(self._silence):
                    await response.write(chunk)
        except _FAILURES as error:
            if self._request.transport and not self._request.transport.is_closing():
                with suppress(OSError):  # the caller may be the one who fell silent
                    async with asyncio.timeout(self._limits.request_seconds):
                        await response.write(as_event(self._refusal_for(error), self._call, content_type))
        finally:
            if alive:
                alive.cancel()
        return response

    def _refusal_for(self, error: Exception) -> Refuse:
        if isinstance(error, ReceiptRefused):
            return refusal_of(error.verdict)
        telemetry.event(logging.WARNING, "call_failed", agent=str(self._agent.url), cause=cause_of(error))
        if isinstance(error, Malformed):
            return Refuse(INVALID_REPLY, f"The agent's reply cannot be passed on: {error}.", {"reason": "MALFORMED"})
        if isinstance(error, ReceiptsError):
            return Refuse(NO_REPLY, "The request could not be signed, so it was not sent.", {"reason": "NOT_SIGNED"})
        message = "The agent could not be reached, or broke off. It may still have acted on the request."
        return Refuse(NO_REPLY, message, {"reason": "NO_REPLY"})


def _is_error(body: bytes) -> bool:
    return is_error(jsontext.loads_traffic(body)[0])


def _for_caller(answer: ClientResponse) -> CIMultiDict[str]:
    return CIMultiDict((name, as_sent(text)) for name, text in answer.headers.items() if _FOR_CALLER.fullmatch(name))


async def _keep_alive(response: web.StreamResponse) -> None:
    """A held stream would otherwise be silent for as long as its task runs."""
    with suppress(ConnectionError):
        while True:
            await asyncio.sleep(_KEEP_ALIVE_SECONDS)
            await response.write(b": waiting\n\n")
