"""The guarded HTTPS fetch behind did:web and did:webvh, whose hosts strangers choose."""

import asyncio
import re
import socket
import ssl
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from os import PathLike

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from a2a_receipts.base.encoding import printable
from a2a_receipts.base.errors import ConfigError, Malformed, Unresolvable
from a2a_receipts.base.limits import Limits
from a2a_receipts.did.resolver import Withdrawn
from a2a_receipts.did.web import WebDid
from a2a_receipts.format import jsontext
from a2a_receipts.wire.inflate import inflate

from .addresses import is_internal_name, is_ip_literal, is_public

_HEADERS = {
    "Accept": "application/did+json, application/json, */*;q=0.1",
    "Accept-Encoding": "gzip",
    "Cache-Control": "no-cache",
}
_HOST = re.compile(r"[a-z0-9_.-]+(:[0-9]{1,5})?")
# A name server can stall a thread for longer than our deadline. These threads are not the host application's,
# and there are enough that strangers' lookups stalling for a minute each leave some for known DIDs.
_LOOKUPS = ThreadPoolExecutor(512, "did-web-dns")


class Downloader:
    def __init__(
        self, allow_hosts: Iterable[str], ca_file: str | PathLike[str] | None, proxy: str | None, limits: Limits
    ) -> None:
        if isinstance(allow_hosts, str):
            raise ConfigError("allow_hosts takes a list, not one string")
        self._allowed = {host.strip().lower() for host in allow_hosts}
        for host in self._allowed:
            if not _HOST.fullmatch(host):
                raise ConfigError(f"an allowed host is written as host or host:port, not as {printable(host)}")
        self._proxy = None if proxy is None else _proxy_url(proxy)
        self._limits = limits
        self._tls = None if ca_file is None else _tls_context(ca_file)

    async def text(self, web: WebDid, url: str, limit: int) -> str:
        """`url` is on the DID's host. Raises Unresolvable."""
        try:
            async with asyncio.timeout(self._limits.fetch_seconds):
                return jsontext.decode(await self._download(web, url, limit))
        except TimeoutError:
            cause = f"no whole answer came within {self._limits.fetch_seconds:g} seconds"
        except aiohttp.ClientConnectorCertificateError as error:
            problem = getattr(error.certificate_error, "verify_message", "not trusted")
            cause = f"its TLS certificate was refused: {problem}"
        except aiohttp.ClientSSLError:
            cause = "the TLS handshake failed"
        except aiohttp.ClientHttpProxyError as error:
            cause = f"the outbound proxy answered HTTP {error.status}"
        except aiohttp.ClientProxyConnectionError:
            cause = "the outbound proxy could not be reached"
        except aiohttp.ClientConnectorDNSError:
            cause = "the host name was not found"
        except aiohttp.ClientConnectorError:
            cause = "the connection was refused or the host is unreachable"
        except (aiohttp.ClientError, OSError) as error:
            cause = f"the answer broke off or was not HTTP ({type(error).__name__})"
        except Withdrawn as error:
            raise Withdrawn(f"{url}: {error}") from None
        except (Malformed, Unresolvable) as error:
            cause = str(error)
        raise Unresolvable(f"{url}: {cause}")

    async def _download(self, web: WebDid, url: str, limit: int) -> bytes:
        guarded = self._allowed.isdisjoint((web.host, f"{web.host}:{web.port}"))
        if guarded and is_ip_literal(web.host):
            raise Unresolvable(f"a {web.method} must name a host, not an IP address")
        if guarded and self._proxy:
            await _check_before_proxy(web)
        if self._tls is None:
            self._tls = await asyncio.to_thread(_tls_context, None)
        # The connector dials exactly the addresses that the guard returns, so there is no second lookup to poison.
        connector = aiohttp.TCPConnector(
            resolver=_Lookup(guarded and not self._proxy), use_dns_cache=False, ssl=self._tls
        )
        async with (
            aiohttp.ClientSession(connector=connector, headers=_HEADERS, auto_decompress=False) as session,
            session.get(URL(url, encoded=True), allow_redirects=False, proxy=self._proxy) as response,
        ):
            if 300 <= response.status < 400:
                raise Unresolvable(f"it answered with a redirect (HTTP {response.status}), which is not followed")
            if response.status in (404, 410):  # removing the document is how such a DID is deactivated
                raise Withdrawn(f"it answered HTTP {response.status}")
            if response.status != 200:
                raise Unresolvable(f"it answered HTTP {response.status}")
            # Both sizes are capped: an endless body can inflate to nothing, and a small one to gigabytes.
            received = bytearray()
            async for chunk in response.content.iter_any():
                received += chunk
                if len(received) > limit:
                    raise Unresolvable(f"the body is larger than {limit} bytes")
        body = inflate(bytes(received), response.headers.get("Content-Encoding"), limit)
        if body.lstrip().startswith(b"<"):
            raise Unresolvable("the answer is HTML, not JSON")
        return body


class _Lookup(AbstractResolver):
    def __init__(self, public_only: bool) -> None:
        self._public_only = public_only

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        loop = asyncio.get_running_loop()
        found = await loop.run_in_executor(_LOOKUPS, socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        if self._public_only and not all(is_public(str(address[0])) for *_, address in found):
            raise Unresolvable(f"{host} has a loopback, private or link-local address, and is not an allowed host")
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(hostname=host, host=str(address[0]), port=port, family=kind, proto=proto, flags=flags)
            for kind, _, proto, _, address in found
        ]

    async def close(self) -> None:
        """Nothing is held."""


async def _check_before_proxy(web: WebDid) -> None:
    """The proxy does the dialling, so only it can be sure. This refuses what is visibly internal from here."""
    if is_internal_name(web.host):
        raise Unresolvable(f"{web.host} is an internal name, and is not an allowed host")
    with suppress(socket.gaierror):  # behind a proxy, outside names often resolve only there
        await _Lookup(public_only=True).resolve(web.host, web.port)


def _proxy_url(text: str) -> URL:
    with suppress(ValueError):
        if (url := URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise ConfigError("the outbound proxy must be an http:// or https:// URL")  # not quoted: it may hold a password


def _tls_context(ca_file: str | PathLike[str] | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if ca_file is not None:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise ConfigError(f"{ca_file} is not a readable PEM certificate file: {error.strerror}") from None
    return context
