"""Agent cards: the changes that we make to one, and the form in which the specification signs it."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from ..format.canonical import canonical
from ..format.receipt import EXT_URI
from .dialects import member, objects, spelling

Card = dict[str, Any]
RewriteInterfaces = Callable[[Card], None]

_PROXIED_BINDINGS = ("JSONRPC", "HTTP+JSON")
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
_LISTS = (("supportedInterfaces", "protocolBinding"), ("additionalInterfaces", "transport"))

# The fields of a card that a2a.proto marks neither as required nor as optional. Array indexes are not in the path.
_PLAIN_FIELD = re.compile(
    r"""/supportedInterfaces/tenant
    | /capabilities/extensions (/uri | /description | /required)?
    | /skills/ (examples | inputModes | outputModes)
    | (/skills)? /securityRequirements (/schemes (/[^/]*/list)? )?
    | /securitySchemes (/[^/]*/\w+/ (
        description | bearerFormat | oauth2MetadataUrl
        | flows/\w+/ (refreshUrl | pkceRequired)
        | flows/ (implicit | password) / (authorizationUrl | tokenUrl | scopes)
    ))?""",
    re.VERBOSE,
)
_DEEPEST_FIELD = 6


def specified_payload(card: Card) -> bytes:
    """What section 8.4.1 of A2A 1.0 signs. Unlike the SDKs' payload, it keeps required fields that are empty."""
    unsigned = {name: value for name, value in card.items() if name != "signatures"}
    return canonical(_without_defaults(unsigned, ""), rounding=True)


def _without_defaults(value: Any, path: str) -> Any:
    if type(value) is list:
        return [_without_defaults(each, path) for each in value]
    if type(value) is not dict or path.count("/") >= _DEEPEST_FIELD:
        return value
    # No field has a longer name, and a map's keys may be anything.
    paths = {name: f"{path}/{name[:32].replace('/', ' ')}" for name in value}
    return {
        name: _without_defaults(each, paths[name])
        for name, each in value.items()
        if not ((each is False or each in ("", [], {})) and _PLAIN_FIELD.fullmatch(paths[name]))
    }


def declare_extension(card: Card, issuer: str) -> None:
    capabilities = card["capabilities"] = member(card, "capabilities", dict)
    extensions = capabilities["extensions"] = objects(capabilities, "extensions")
    ours = next((each for each in extensions if each.get("uri") == EXT_URI), None)
    if ours is None:
        extensions.append(ours := {"uri": EXT_URI, "required": False})
    ours["params"] = member(ours, "params", dict) | {"issuer": issuer}


def move_interfaces(card: Card, upstream: str, public_url: str) -> None:
    """Points the card's interfaces at the proxy, and removes those that it does not stand in front of."""
    main = [(member(card, "url", str), member(card, "preferredTransport", str) or "JSONRPC")] if "url" in card else []
    listed = {
        spelling(card, name): [(each, member(each, "url", str), member(each, key, str)) for each in objects(card, name)]
        for name, key in _LISTS
        if spelling(card, name) in card
    }
    offered = main + [(url, binding) for interfaces in listed.values() for _, url, binding in interfaces]
    servers = [server for url, binding in offered if binding.upper() in _PROXIED_BINDINGS and (server := _server(url))]
    # An agent may know itself by a name that we do not. Then its first interface tells which.
    ours = {_server(upstream), _server(public_url)}.intersection(servers) or set(servers[:1])

    def moved(url: str, binding: str) -> str | None:
        if binding.upper() not in _PROXIED_BINDINGS or _server(url) not in ours:
            return None
        if (url + "/").startswith(public_url + "/"):
            return url
        parts = urlsplit(url)
        return public_url + parts.path + (f"?{parts.query}" if parts.query else "")

    for name, interfaces in listed.items():
        card[name] = [each | {"url": new} for each, url, binding in interfaces if (new := moved(url, binding))]
    if not main:
        return
    if url := moved(*main[0]):
        card["url"] = url
    elif others := objects(card, "additionalInterfaces"):
        card["url"], card[spelling(card, "preferredTransport")] = others[0]["url"], others[0]["transport"]
    else:
        del card["url"]
        card.pop(spelling(card, "preferredTransport"), None)


def _server(url: str) -> tuple[str, int] | None:
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
    except (ValueError, KeyError):
        return None
    if not parts.hostname:  # its "path" would run on from our own host name
        return None
    return "localhost" if parts.hostname in _THIS_MACHINE else parts.hostname, port
