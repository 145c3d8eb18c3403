"""call --wait-for-approval: finds a parked action's links in a gate's refusal, and collects its Seals from the desk."""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp import ClientConnectionError, ClientSession, ClientSSLError
from yarl import URL

from ..base.errors import Malformed
from ..base.limits import KIB, Limits
from ..evidence.exchange import Reply
from ..format import jsontext
from ..wire.bodies import read_bounded
from ..wire.dialects import member, objects
from .call_card import CallFailed, http_url, same_origin

_POLL_SECONDS = 0.5
_REPLY_BYTES = 2 * Limits.seals_per_action * Limits.seal_bytes + 64 * KIB  # Seals travel as escaped text
_ENDINGS = {
    "refused": "a person refused the action",
    "expired": "the action expired at the desk",
    "revoked": "the action's approval was revoked",
}


class Parked(NamedTuple):
    approval_url: URL
    collect_url: URL


def parked_by(refusal: Reply) -> Parked | None:
    """Nobody signs a refusal. So its links must be a desk's, and the one that we dial on the origin that is shown."""
    with suppress(Malformed):
        for facts in _facts(jsontext.loads(refusal.body)):
            shown, dialled = (http_url(member(facts, name, str)) for name in Parked._fields)
            if shown and dialled and same_origin(shown, dialled):
                return Parked(shown, dialled) if shown.scheme == "https" or shown.host == "localhost" else None
    return None


def _facts(reply: Any) -> list[dict[str, Any]]:
    """Wherever one of the four dialects keeps an error's metadata."""
    if type(reply) is not dict:
        return []
    error = member(reply, "error", dict) or reply
    if type(data := error.get("data")) is dict:
        return [data]
    return [member(each, "metadata", dict) for name in ("data", "details") for each in objects(error, name)]


async def collect(session: ClientSession, url: URL) -> dict[str, Any]:
    """The desk's reply once the action is no longer pending. A desk that is restarting is waited for."""
    has_answered = False
    while True:
        try:
            async with session.get(url, allow_redirects=False) as response:
                has_answered = True
                if response.status == 404:
                    raise CallFailed("the desk no longer has the action; send it again")
                if response.status in (200, 403, 410):
                    reply = jsontext.loads(await read_bounded(response.content.iter_any(), _REPLY_BYTES))
                    return reply if type(reply) is dict else {}
                if response.status != 202 and response.status < 500:
                    raise CallFailed(f"the desk answered HTTP {response.status}")
        except ClientSSLError:
            raise CallFailed(f"the certificate of {url.origin()} is not trusted; give its CA with --ca-file") from None
        except ClientConnectionError:
            if not has_answered:
                raise CallFailed(f"the desk at {url.origin()} cannot be reached from here") from None
        await asyncio.sleep(_POLL_SECONDS)


def approving_seals(collected: dict[str, Any]) -> list[dict[str, Any]]:
    if (state := member(collected, "state", str)) == "approved":
        return objects(collected, "seals")
    reason = member(collected, "reason", str)
    ending = _ENDINGS.get(state, "the desk's reply cannot be understood")
    raise CallFailed(f"{ending}, so it was not sent again" + (f". Their reason: {reason}" if reason else ""))
