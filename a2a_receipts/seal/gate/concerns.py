"""The route by which any agent reaches a person. It asks for no credential, and touches no ledger."""

import asyncio
import time
from hashlib import sha256

from aiohttp import web

from ...base.limits import KIB
from ...proxy.agent import OWN_PREFIX
from ..alerts.alert_store import CONCERN
from ..alerts.alerts import Alerts

CONCERNS_PATH = f"{OWN_PREFIX}/concerns"
CONCERN_BYTES = 4 * KIB
# From one address. Past its burst a concern waits its turn, since the one that matters may come amid a flood.
BURST, PER_SECOND, LONGEST_WAIT_SECONDS = 50, 10, 30
_ADDRESSES = 10_000


async def report_concern(alerts: Alerts, text: str, source: str = "") -> bool:
    """Only the very same text is folded together."""
    data = text.encode(errors="replace")[:CONCERN_BYTES]
    return await alerts.report(CONCERN, sha256(data).hexdigest()[:24], data.decode(errors="ignore"), source)


class ConcernRoute:
    def __init__(self, alerts: Alerts) -> None:
        self._alerts = alerts
        self._paid_up_at: dict[str, float] = {}  # by address, least recently heard first

    async def take(self, method: str, body: bytes, source: str) -> web.Response:
        if method != "POST":
            return _not_stored(405, "POST the concern as the request's body", Allow="POST")
        if len(body) > CONCERN_BYTES:
            return _not_stored(413, f"a concern may take {CONCERN_BYTES} bytes")
        if not (text := body.decode("utf-8-sig", "replace").strip()):
            return _not_stored(400, "the request's body is the concern, and it is empty")
        if (wait := self._turn(source)) is None:
            return _not_stored(429, "too many concerns are waiting; send it again", **{"Retry-After": "5"})
        await asyncio.sleep(wait)
        if not await report_concern(self._alerts, text, source):
            return _not_stored(503, "the concern could not be stored; send it again", **{"Retry-After": "5"})
        return web.json_response({"stored": True}, status=202)

    def _turn(self, source: str) -> float | None:
        now = time.monotonic()
        paid_up_at = max(self._paid_up_at.get(source, now), now) + 1 / PER_SECOND
        if (wait := paid_up_at - now - BURST / PER_SECOND) > LONGEST_WAIT_SECONDS:
            return None
        self._paid_up_at.pop(source, None)
        self._paid_up_at[source] = paid_up_at
        if len(self._paid_up_at) > _ADDRESSES:
            del self._paid_up_at[next(iter(self._paid_up_at))]
        return max(wait, 0)


def _not_stored(status: int, why: str, **headers: str) -> web.Response:
    return web.json_response({"stored": False, "error": why}, status=status, headers=headers)
