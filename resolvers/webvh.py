"""did:webvh: a signed log of a DID's documents, fetched as a did:web's document is."""

import asyncio
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from typing import TYPE_CHECKING, Any

from a2a_receipts.base.errors import ConfigError, Unresolvable
from a2a_receipts.base.limits import Limits
from a2a_receipts.base.lru import Lru
from a2a_receipts.did.history import History
from a2a_receipts.did.log_text import WITNESS_NAME, require_library
from a2a_receipts.did.resolver import DEACTIVATED, Withdrawn, room_for
from a2a_receipts.did.web import WebDid

from .download import Downloader

if TYPE_CHECKING:
    from a2a_receipts.did.log_check import LogCheck

# Logs take turns on one thread, an entry at a time. So a stranger's long log cannot hold the host application's
# threads, and the work on it ends with its deadline.
_CHECKING = ThreadPoolExecutor(1, "did-webvh")


class WebvhResolver:
    """It takes the same arguments as the did:web resolver. The did-webvh library is loaded when a log is first read."""

    name = "did:webvh"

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
        self._latest: Lru[str, History] = Lru(self._limits.cached_documents, self._limits.cached_document_bytes)

    async def resolve(self, did: str) -> dict[str, Any] | None:
        if (history := await self.history(did)) is None:
            return None
        if history.is_deactivated:
            raise Withdrawn(DEACTIVATED)
        return history.versions[-1].document

    async def history(self, did: str) -> History | None:
        """Fetches the log and checks it. A deactivated DID has a history too."""
        if not did.startswith("did:webvh:"):
            return None
        web = WebDid(did)
        checker = await _checker()
        log = await self._downloader.text(web, web.url, self._limits.did_log_bytes)
        if (latest := self._latest.get(did)) and latest.log == log:
            return latest
        check, witness = checker(log, self._limits), None
        await _in_turns(check.entries())
        if check.needs_witnesses:
            url = f"{web.url.rpartition('/')[0]}/{WITNESS_NAME}"
            witness = await self._downloader.text(web, url, self._limits.document_bytes)
        await _in_turns(check.witnesses(witness))
        history = check.history(did)
        # Every beginning of a log is a valid log, so whoever has the host could otherwise undo a revocation.
        if (latest := self._latest.get(did)) and not history.extends(latest):
            raise Unresolvable(f"{web.url}: the log no longer has entry {len(latest.versions)} as it was served before")
        self._latest.put(did, history, room_for(history))
        return history

    async def read_history(self, did: str, log: str, witness: str | None = None) -> History:
        """Checks a saved log, and that it is this DID's. Raises Unresolvable."""
        check = (await _checker())(log, self._limits)
        await _in_turns(check.entries())
        await _in_turns(check.witnesses(witness))
        return check.history(did)


async def _checker() -> "type[LogCheck]":
    return await asyncio.get_running_loop().run_in_executor(_CHECKING, _load_checker)


def _load_checker() -> "type[LogCheck]":
    try:
        require_library()
    except ConfigError as error:
        raise Unresolvable(str(error)) from None
    from a2a_receipts.did.log_check import LogCheck

    return LogCheck


async def _in_turns(steps: Iterator[bool]) -> None:
    while await asyncio.get_running_loop().run_in_executor(_CHECKING, next, steps, False):
        pass
