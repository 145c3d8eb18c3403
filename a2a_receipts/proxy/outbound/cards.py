"""The card that a caller is shown: every interface in it leads to the outbound proxy."""

import re
from typing import Any
from urllib.parse import quote

from yarl import URL

from ...format.receipt import EXT_URI
from ...wire.cards import Card, CardWithheld, assume_root, card_member, move_interfaces
from ...wire.dialects import snake_case
from .addresses import Agent, below

_LISTS = ("supportedInterfaces", "additionalInterfaces")
_ADDRESSES = ("url", "preferredTransport", *_LISTS)
_ABOUT_AN_INTERFACE = ("protocolBinding", "protocolVersion", "transport", "tenant")


def local_card(card: Any, agent: Agent, local_url: str) -> Card:
    """Its signatures would no longer fit, and a push would go around the proxy, so it offers neither."""
    if type(card) is not dict:
        raise CardWithheld("it is not a JSON object")
    shown = _without(card, *_ADDRESSES, "signatures") | _local_addresses(card, agent, local_url)
    capabilities = _without(card_member(card, "capabilities", dict), "pushNotifications")
    for extension in card_member(capabilities, "extensions", list):
        if type(extension) is dict and extension.get("uri") == EXT_URI:
            extension["required"] = False  # the proxy asks for it, and some clients refuse what they do not know
    return _without(shown, "capabilities") | {"capabilities": capabilities | {"pushNotifications": False}}


def _local_addresses(card: Card, agent: Agent, local_url: str) -> Card:
    origin = str(agent.url.origin())
    given = {name: card[each] for name in _ADDRESSES for each in (snake_case(name), name) if each in card}
    assume_root(given)
    move_interfaces(given, origin, origin)  # leaves the HTTP interfaces of one server, under the name that we dial

    def moved(interface: dict[str, Any]) -> dict[str, Any] | None:
        url, tenant = URL(card_member(interface, "url", str), encoded=True), card_member(interface, "tenant", str)
        rest = below(agent.folder, url.raw_path) if url.absolute else None
        # A client puts the tenant into its path, which must not lead it to another of our agents.
        if rest is None or (tenant and below("", f"/{quote(tenant, errors='replace')}") is None):
            return None
        rest = "" if rest == "/" and not agent.folder else rest
        about = {name: value for name in _ABOUT_AN_INTERFACE if (value := card_member(interface, name, str))}
        return about | {"url": local_url + rest + (f"?{url.raw_query_string}" if url.raw_query_string else "")}

    local: Card = {name: list(filter(None, map(moved, given[name] or []))) for name in _LISTS if name in given}
    main = moved({"url": given.get("url"), "transport": given.get("preferredTransport")})
    if main := main or next(iter(local.get("additionalInterfaces", ())), None):
        local |= {"url": main["url"], "preferredTransport": main.get("transport", "JSONRPC")}
    if not any(local.values()):
        raise CardWithheld("it has no JSON-RPC or HTTP+JSON interface under the URL that the proxy was given")
    return local


def _without(holder: dict[str, Any], *names: str) -> dict[str, Any]:
    """In any spelling, since some readers ignore case and some take snake case."""
    dropped = {name.casefold() for name in names}
    return {name: value for name, value in holder.items() if re.sub("[-_]", "", name.casefold()) not in dropped}
