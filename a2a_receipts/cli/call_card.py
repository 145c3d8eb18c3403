"""Reads an agent's card, and words a message for one of its interfaces. Anyone on the way may have written the card."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

from aiohttp import ClientSession
from yarl import URL

from ..base.errors import Malformed, ReceiptsError
from ..base.limits import Limits
from ..evidence.exchange import Request, written
from ..format import jsontext
from ..format.receipt import CARD_PATH
from ..verify.card_keys import CardKeys
from ..verify.cards import verify_card_by_keys
from ..verify.verdict import Verdict
from ..wire.bodies import read_bounded
from ..wire.cards import declared_issuer
from ..wire.dialects import REST_03, REST_1, RPC_03, RPC_1, Dialect, member, objects

_CARDS = (CARD_PATH, "/.well-known/agent.json")
_REDIRECTS = 5
_DIALECTS = {("JSONRPC", "1"): RPC_1, ("HTTP+JSON", "1"): REST_1, ("JSONRPC", "0"): RPC_03, ("HTTP+JSON", "0"): REST_03}


class CallFailed(ReceiptsError):
    """There is no reply to judge."""


class CardRefused(CallFailed):
    def __init__(self, verdict: Verdict) -> None:
        super().__init__(f"nothing was sent, because the agent's card is {verdict}")
        self.verdict = verdict


class Interface(NamedTuple):
    url: URL
    dialect: Dialect
    tenant: str
    streams: bool
    issuer: str  # the card's word


def http_url(text: str, base: URL | None = None) -> URL | None:
    """None unless it is an HTTP URL without a user or a password."""
    try:
        url = base.join(URL(text)) if base else URL(text)
        usable = url.scheme in ("http", "https") and url.host and url.port and not (url.user or url.password)
    except ValueError:
        return None
    return url.with_fragment(None) if usable else None


def same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.raw_host, one.port) == (other.scheme, other.raw_host, other.port)


async def find_interface(session: ClientSession, named: URL, keys: CardKeys | None = None) -> Interface:
    """The card's first that we speak, on the origin that the user named if there is one."""
    try:
        url, card = await _read_card(session, named)
        if keys and not (verdict := await verify_card_by_keys(card, keys)):
            raise CardRefused(verdict)
        offered = list(_interfaces(card, url))
    except Malformed as error:
        raise CallFailed(f"the agent's card cannot be read: {error}") from None
    if not offered:
        raise CallFailed("the agent's card offers no JSON-RPC or HTTP+JSON interface of A2A 1.0 or 0.3")
    return next((each for each in offered if same_origin(each.url, named)), offered[0])


async def _read_card(session: ClientSession, named: URL) -> tuple[URL, Any]:
    base = named.path.removesuffix(CARD_PATH).rstrip("/")
    is_own = base.endswith(".json")
    places = [named] if is_own else [named.with_path(base + path).with_query(named.query) for path in _CARDS]
    for url in places:
        status, body = await _get(session, url)
        if status == 200:
            return url, jsontext.loads(body)
        if status in (401, 403):
            raise CallFailed(f"the agent's card needs credentials (HTTP {status}); give them with --header")
    tried = " or ".join(str(url.with_query(None)) for url in places)
    raise CallFailed(f"there is no agent card at {tried} (HTTP {status}); give the agent's base URL, or its card's")


async def _get(session: ClientSession, url: URL) -> tuple[int, bytes]:
    for _ in range(_REDIRECTS):
        async with session.get(url, headers={"A2A-Version": "1.0"}, allow_redirects=False) as response:
            if response.status == 200:
                return 200, await read_bounded(response.content.iter_any(), Limits.body_bytes)
            location = response.headers.get("Location")
            if not (response.status // 100 == 3 and location and (moved := http_url(location, url))):
                return response.status, b""
        if not same_origin(moved, url):
            raise CallFailed(f"the card has moved to {moved.origin()}; if that is the agent you mean, call it there")
        url = moved
    raise CallFailed("the card's URL keeps redirecting")


def _interfaces(card: Any, base: URL) -> Iterator[Interface]:
    if type(card) is not dict:
        raise Malformed("it is not a JSON object")
    streams = member(card, "capabilities", dict).get("streaming") is not False
    offered = [
        (each, member(each, "protocolBinding", str), member(each, "protocolVersion", str) or "1.0")
        for each in objects(card, "supportedInterfaces")
    ]
    offered.append((card, member(card, "preferredTransport", str) or "JSONRPC", "0.3"))
    offered += [(each, member(each, "transport", str), "0.3") for each in objects(card, "additionalInterfaces")]
    for each, binding, version in offered:
        dialect = _DIALECTS.get((binding.upper(), version.partition(".")[0]))
        if dialect and (text := member(each, "url", str)) and (url := http_url(text, base)):
            yield Interface(
                url, dialect, "" if dialect.legacy else member(each, "tenant", str), streams, declared_issuer(card)
            )


def message_request(to: Interface, text: str, data: Sequence[Any], ids: dict[str, str], *, stream: bool) -> Request:
    dialect = to.dialect
    parts = [{"text": text}] if text or not data else []
    parts += [_data_part(value, dialect) for value in data]
    message: dict[str, Any] = {"messageId": str(uuid.uuid4()), "role": dialect.user_role, **ids}
    if dialect is RPC_03:
        message["kind"] = "message"
        parts = [{"kind": "text" if "text" in part else "data", **part} for part in parts]
    message["content" if dialect is REST_03 else "parts"] = parts
    params: dict[str, Any] = {"message": message}
    if dialect.legacy and not stream:
        params["configuration"] = {"blocking": True}
    version, verb = "0.3" if dialect.legacy else "1.0", "stream" if stream else "send"
    if dialect.rpc:
        method = f"message/{verb}" if dialect.legacy else "SendStreamingMessage" if stream else "SendMessage"
        params |= {"tenant": to.tenant} if to.tenant else {}
        return Request(
            "POST", to.url, version, written({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        )
    prefix = "/v1" if dialect.legacy else f"/{quote(to.tenant, safe='', errors='replace')}".rstrip("/")
    url = URL(f"{to.url.origin()}{to.url.raw_path.rstrip('/')}{prefix}/message:{verb}").with_query(to.url.query)
    return Request("POST", url, version, written(params))


def _data_part(value: Any, dialect: Dialect) -> dict[str, Any]:
    if not dialect.legacy:
        return {"data": value}
    marked = {} if type(value) is dict else {"metadata": {"data_part_compat": True}}  # 0.3 carries only objects
    value = {"value": value} if marked else value
    return {"data": {"data": value} if dialect is REST_03 else value, **marked}
