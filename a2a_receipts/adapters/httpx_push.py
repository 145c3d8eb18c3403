"""A transport for the httpx client with which an agent sends its push notifications."""

import httpx

from ..base.errors import ReceiptsError
from ..push import PushSigner

__all__ = ["SigningTransport"]


class SigningTransport(httpx.AsyncBaseTransport):
    def __init__(self, signer: PushSigner, *, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self._signer = signer
        self._transport = transport or httpx.AsyncHTTPTransport()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        if request.method == "POST":
            try:
                body = await self._signer.sign(await request.aread())
            except ReceiptsError as error:
                raise httpx.TransportError(str(error), request=request) from None
            headers = request.headers.copy()
            headers.pop("Transfer-Encoding", None)
            headers["Content-Length"] = str(len(body))
            request = httpx.Request("POST", request.url, headers=headers, content=body, extensions=request.extensions)
        return await self._transport.handle_async_request(request)

    async def aclose(self) -> None:
        await self._transport.aclose()
