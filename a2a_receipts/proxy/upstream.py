"""The proxy's connections to its agent. pyproject.toml bounds the versions of aiohttp for which this is tested.

aiohttp's public client session is too slow for a proxy.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import aiohttp
from aiohttp.http import HttpProcessingError, StreamWriter
from multidict import CIMultiDict, MultiMapping
from yarl import URL

from ..base.limits import KIB
from ..base.listening import HEADER_BYTES

_NO_DEFAULT_HEADERS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
# Shorter than the usual servers' own (five seconds), so that we never reuse a connection as the agent closes it.
_KEEP_ALIVE_SECONDS = 2.0
_ONE_WRITE_BYTES = 32 * KIB


class Answer(NamedTuple):
    status: int
    reason: str | None
    headers: MultiMapping[str]
    content: aiohttp.StreamReader
    release: Callable[[], object]  # closes the connection too, unless the content has all arrived


class Upstream:
    def __init__(self, origin: URL, tls: ssl.SSLContext | None, connect_seconds: float) -> None:
        self._origin = str(origin)
        self._loop = asyncio.get_running_loop()
        self._timeout = aiohttp.ClientTimeout(connect=connect_seconds)
        self._connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, ssl=tls or True)
        self._address = aiohttp.ClientRequest("POST", origin, loop=self._loop)
        self._session = aiohttp.ClientSession(
            connector=self._connector,
            cookie_jar=aiohttp.DummyCookieJar(),  # one caller's cookies must never reach the agent with another's call
            skip_auto_headers=_NO_DEFAULT_HEADERS,
            auto_decompress=False,
            max_field_size=HEADER_BYTES,
            timeout=self._timeout,
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def send(
        self, method: str, target: str, headers: CIMultiDict[str], body: bytes | AsyncIterator[bytes] | None
    ) -> Answer:
        """`target` is an encoded path and query. Redirects are not followed."""
        if method == "POST" and type(body) is bytes and len(body) <= _ONE_WRITE_BYTES:
            return await self._post(target, headers, body)
        url = URL(self._origin + target, encoded=True)
        response = await self._session.request(method, url, headers=headers, data=body, allow_redirects=False)
        return Answer(response.status, response.reason, response.headers, response.content, response.release)

    async def _post(self, target: str, headers: CIMultiDict[str], body: bytes) -> Answer:
        """The usual call, without the session's cookies, redirects and retries, which cost a fifth of its time."""
        connection = await self._connector.connect(self._address, [], self._timeout)
        try:
            protocol = connection.protocol
            assert protocol is not None
            protocol.set_response_params(read_until_eof=True, auto_decompress=False, max_field_size=HEADER_BYTES)
            sent = CIMultiDict(Host=self._address.headers["Host"])
            sent.extend(headers)
            sent["Content-Length"] = str(len(body))
            writer = StreamWriter(protocol, self._loop)
            await writer.write_headers(f"POST {target} HTTP/1.1", sent)
            await writer.write_eof(body)
            while (reply := await protocol.read())[0].code < 200:
                if reply[0].code == 101:
                    raise aiohttp.ClientError("the agent switched protocols unasked")
        except BaseException as error:
            connection.close()
            if isinstance(error, HttpProcessingError):
                raise aiohttp.ClientError("the agent's answer is not HTTP") from error
            raise
        head, content = reply
        return Answer(head.code, head.reason, head.headers, content, connection.release)
