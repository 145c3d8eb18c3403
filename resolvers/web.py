"""did:web over HTTPS, for DIDs that strangers choose."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

from a2a_receipts.base.errors import Malformed, Unresolvable
from a2a_receipts.base.limits import Limits
from a2a_receipts.did.web import WebDid
from a2a_receipts.format import jsontext

from .download import Downloader


class WebResolver:
    """`allow_hosts` are "host" or "host:port" that may have private addresses. `ca_file` adds to the system's CAs."""

    name = "did:web"

    def __init__(
        self,
        *,
        allow_hosts: Iterable[str] = (),
        ca_file: str | PathLike[str] | None = None,
        proxy: str | None = None,
        limits: Limits | None = None,
    ) -> None:
        self._limits = limits or Limits()
        self._downloader = Downloader(allow_hosts, ca_file, proxy, self._limits)

    async def resolve(self, did: str) -> dict[str, Any] | None:
        if not did.startswith("did:web:"):
            return None
        web = WebDid(did)
        try:
            document = jsontext.loads(await self._downloader.text(web, web.url, self._limits.document_bytes))
        except Malformed as error:
            raise Unresolvable(f"{web.url}: {error}") from None
        if not isinstance(document, dict):
            raise Unresolvable(f"{web.url}: the answer is not a JSON object")
        return document
