"""The response to the proxy's caller."""

import asyncio

from aiohttp import HttpVersion11, web
from multidict import CIMultiDict

from ..base.deadlines import Deadline
from ..runtime.exchange import Exchange
from . import headers as header_rules
from .stalls import cut

_SLICE_BYTES = 512 * 1024


class CallerSink:
    def __init__(self, request: web.Request, patience: float, exchange: Exchange | None) -> None:
        self.response: web.StreamResponse
        self.status = 200
        self.reason: str | None = None
        self.started = False
        self.patience = patience
        self.recompress = False  # the agent compressed its reply, so we do too if reading it undid that
        self._request = request
        self._exchange = exchange
        self._unchanged = False

    def whole(self, headers: CIMultiDict[str], body: bytes) -> web.StreamResponse:
        self.response = web.Response(status=self.status, reason=self.reason, body=body)
        self._dress(headers)
        return self.response

    async def head(self, headers: CIMultiDict[str]) -> None:
        self.response, self.started = web.StreamResponse(status=self.status, reason=self.reason), True
        self._dress(headers)
        if self._request.version < HttpVersion11:  # only closing can end a body of unknown length
            self.response.force_close()
        await self.response.prepare(self._request)

    async def body(self, data: bytes) -> None:
        if self._unchanged:
            return
        # In slices, so that a large reply neither holds the event loop nor is copied whole into the socket's buffer.
        for start in range(0, len(data), _SLICE_BYTES):
            try:
                with Deadline(self.patience):
                    await self.response.write(data[start : start + _SLICE_BYTES])
            except TimeoutError:
                if transport := self._request.transport:
                    cut(transport.get_extra_info("socket"))
                    transport.abort()  # at once, so that the relay does not blame the agent
                raise
            if start:
                await asyncio.sleep(0)

    def _dress(self, headers: CIMultiDict[str]) -> None:
        self.response.headers.extend(headers)
        if self._exchange and self._exchange.new_status:
            self.response.set_status(self._exchange.new_status)
        request = self._request
        if request.method == "GET" and self.response.status == 200 and "If-None-Match" in request.headers:
            self._unchanged = header_rules.matches_etag(request.headers["If-None-Match"], headers.get("ETag"))
        if self._unchanged:
            self.response.set_status(304)
        elif self.recompress and request.method != "HEAD" and "Content-Encoding" not in headers:
            self.response.enable_compression(web.ContentCoding.gzip)
