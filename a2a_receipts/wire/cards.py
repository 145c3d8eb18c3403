"""Agent cards: the changes that we make to one, and the form in which the specification signs it.

Real cards are often odd. A URL that is relative or has no scheme is read against the upstream. A transport keeps its
name, however it is spelled. `capabilities` and `extensions` of the wrong type are converted, to make room for our
extension. Any other member of the wrong type is passed on, except an interface without a URL.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote, urljoin, urlsplit

from ..base.errors import Malformed
from ..format.canonical import canonical
from ..format.receipt import EXT_URI
from .dialects import snake_case

T = TypeVar("T")
Card = dict[str, Any]
RewriteInterfaces = Callable[[Card], None]

# JSONRPC and HTTP+JSON, and what agents call them, such as "json-rpc 2.0" or "REST".
_PROXIED_BINDING = re.compile(r"(?:json|rpc|https?|rest(?:ful)?|sse|api|a2a|v?\d|[\W_])*+", re.IGNORECASE)
_STARTS_WITH_HOST = re.compile(r"(?:[\w.-]+:\d+|\[[\w:]+\](?::\d+)?|localhost|[\w-]+(?:\.[\w-]+)+)(?:/|\Z)")
_DEFAULT_PORTS = {"http": 80, "https": 443}
_THIS_MACHINE = (
    "localhost",
    "127.0.0.1",
    "::1",
    "0:0:0:0:0:0:0:1",
    "::ffff:127.0.0.1",
    "0.0.0.0",
    "::",
    "0:0:0:0:0:0:0:0",
)
_LISTS = ("supportedInterfaces", "supported_interfaces", "additionalInterfaces", "additional_interfaces")
_BINDING_NAMES = ("protocolBinding", "protocol_binding", "transport", "preferredTransport", "preferred_transport")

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


class CardWithheld(Malformed):
    """The message says why, and is shown to the caller, so it names no address."""


def card_spelling(holder: dict[str, Any], name: str) -> str:
    """The name under which `holder` has a member. It may have both spellings, if they agree."""
    other = snake_case(name)
    if name not in holder:
        return other if other in holder else name
    if other != name and holder.get(other, holder[name]) != holder[name]:
        raise Malformed(f"{name} is given in two spellings, with different values")
    return name


def card_member(holder: dict[str, Any], name: str, kind: type[T]) -> T:
    """A member that is missing, null or of another type reads as empty."""
    value = holder.get(card_spelling(holder, name))
    return value if type(value) is kind else kind()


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


def declare_extension(card: Card, issuer: str, *, required: bool = False) -> None:
    """An agent that declares the extension as required by itself keeps that."""
    if type(names := card.get("capabilities")) is list:
        card["capabilities"] = {name: True for name in names if type(name) is str}
    capabilities = card["capabilities"] = card_member(card, "capabilities", dict)
    extensions = capabilities["extensions"] = _as_list(capabilities.get("extensions"))
    ours = next((each for each in extensions if type(each) is dict and each.get("uri") == EXT_URI), None)
    if ours is None:
        extensions.append(ours := {"uri": EXT_URI, "required": False})
    if required:
        ours["required"] = True
    ours["params"] = card_member(ours, "params", dict) | {"issuer": issuer}


def declared_issuer(card: Card) -> str:
    extensions = card_member(card_member(card, "capabilities", dict), "extensions", list)
    ours = next((each for each in extensions if type(each) is dict and each.get("uri") == EXT_URI), {})
    return card_member(card_member(ours, "params", dict), "issuer", str)


def has_interface(card: Card) -> bool:
    return any(map(_url, (card, *_listed(card, *_LISTS))))


def offers_grpc(card: Card) -> bool:
    return any(map(_is_grpc, (card, *_listed(card, *_LISTS))))


def demote_grpc(card: Card, *, remove: bool = False) -> None:
    """A client takes the first interface that it speaks, so only one that insists on gRPC gets it afterwards."""
    for name in card.keys() & _LISTS:
        if any(map(_is_grpc, listed := _listed(card, name))):
            card[name] = [each for each in sorted(listed, key=_is_grpc) if not (remove and _is_grpc(each))]
    if not _is_grpc(card):
        return
    additional = "additional_interfaces" if "additional_interfaces" in card else "additionalInterfaces"
    others = _listed(card, additional)
    http = next((each for each in others if not _is_grpc(each)), None)
    if http and not remove and not any(map(_is_grpc, others)):
        card[additional] = [*others, {"url": card.get("url"), "transport": "GRPC"}]
    if http or remove:
        for name in ("url", *_BINDING_NAMES):
            card.pop(name, None)
    if http:
        card.update(url=http.get("url"), preferredTransport=http.get("transport") or "JSONRPC")


def _is_grpc(interface: dict[str, Any]) -> bool:
    return any("grpc" in str(interface.get(name)).casefold() for name in _BINDING_NAMES)


def assume_root(card: Card) -> None:
    """An agent whose card gives no address is taken to be at its server's root, unless it says that it has none."""
    if not has_interface(card) and card.get("supportedInterfaces") != []:
        for interface in _listed(card, *_LISTS) or [card]:
            interface["url"] = "/"


def move_interfaces(card: Card, upstream: str, public_url: str) -> None:
    """Points the card's interfaces at the proxy, and removes those that it does not stand in front of.

    Wherever else the card has the agent's address, it gets the proxy's too.
    """

    def address(interface: dict[str, Any]) -> str:
        """Empty for an interface that no proxy of ours could serve."""
        names = ("preferredTransport",) if interface is card else ("protocolBinding", "transport")
        binding = next(filter(None, (interface.get(card_spelling(interface, name)) for name in names)), "")
        return _absolute(_url(interface), upstream) if _PROXIED_BINDING.fullmatch(str(binding)) else ""

    agent, proxy = _server(upstream), _server(public_url)
    servers = [server for each in (card, *_listed(card, *_LISTS)) if (server := _server(address(each)))]
    # An agent may know itself by a name that we do not. Then its first interface tells which.
    ours = {agent, proxy}.intersection(servers) or set(servers[:1])

    def moved(interface: dict[str, Any]) -> str | None:
        if _server(url := address(interface)) not in ours:
            return None
        if (url + "/").startswith(public_url + "/"):
            return url
        parts = urlsplit(url)
        return public_url + parts.path + (f"?{parts.query}" if parts.query else "")

    for name in card.keys() & _LISTS:
        if kept := [each | {"url": new} for each in _listed(card, name) if (new := moved(each))]:
            card[name] = kept
        elif card[name] is not None:
            card[name] = []
    if url := moved(card):
        card["url"] = url
    elif "url" in card:
        for name in ("url", "preferredTransport", "preferred_transport"):
            card.pop(name, None)
        for other in _listed(card, "additionalInterfaces", "additional_interfaces")[:1]:
            card["url"] = other["url"]
            card["preferredTransport"] = other.get("transport") or other.get("protocolBinding") or "JSONRPC"
    # A name on port 443 is a public one, whose other paths, such as a token endpoint, may not be the agent's.
    private = {each for each in ours - {proxy} if each and each[1] != 443}
    hidden = _replace_address(card, _addresses(_names_of_agent(upstream) | private, public_url), public_url)
    card.clear()
    card.update(hidden)


def is_on_agent(url: str, upstream: str) -> bool:
    """Whether an absolute URL that the agent wrote names its own server."""
    return _server(url) in _names_of_agent(upstream)


def _names_of_agent(upstream: str) -> set[tuple[str, int]]:
    """Wherever the agent runs, "this machine" is to it its own."""
    agent = _server(upstream)
    assert agent
    return {agent, ("localhost", agent[1])}


def _as_list(value: Any) -> list[Any]:
    return value if type(value) is list else [value] if value and type(value) in (dict, str) else []


def _listed(card: Card, *names: str) -> list[dict[str, Any]]:
    return [each for name in names for each in _as_list(card.get(name)) if type(each) is dict]


def _url(interface: dict[str, Any]) -> str:
    return card_member(interface, "url", str).strip()


def _absolute(url: str, upstream: str) -> str:
    if _STARTS_WITH_HOST.match(url):
        url = "//" + url
    try:
        return url if not url or urlsplit(url).scheme else urljoin(upstream, url)
    except ValueError:
        return ""


def _server(url: str) -> tuple[str, int] | None:
    try:
        parts = urlsplit(url)
        port = parts.port or _DEFAULT_PORTS[parts.scheme]
    except (ValueError, KeyError):
        return None
    if not parts.hostname:  # its "path" would run on from our own host name
        return None
    return "localhost" if parts.hostname in _THIS_MACHINE else parts.hostname, port


def _addresses(servers: set[tuple[str, int]], public_url: str) -> re.Pattern[str]:
    """Finds the servers in text, with or without a scheme, and percent-encoded as in another URL's query."""
    colon, slashes, end = "(?::|%3A)", r"(?://|%2F%2F)(?:[^\s/?#@]{1,256}@)?", r"(?![\w-]|\.\w|(?::|%3A)\d)"
    found = [re.escape(public_url) + end]  # which may itself start with one of them
    for host, port in sorted(servers):
        names = [f"[{name}]" if ":" in name else name for name in (_THIS_MACHINE if host == "localhost" else [host])]
        hosts = "|".join(re.escape(each) for name in names for each in (name, quote(name)))
        found.append(rf"(?:(?:(?:http|ws|grpc)s?{colon})?{slashes}|(?<![\w.-]))(?:{hosts}){colon}{port}(?!\d)")
        found += [f"{s}{colon}{slashes}(?:{hosts}){end}" for s, default in _DEFAULT_PORTS.items() if port == default]
    return re.compile("|".join(found), re.IGNORECASE)


def _replace_address(value: Any, addresses: re.Pattern[str], public_url: str) -> Any:
    def replace(each: Any) -> Any:
        if type(each) is str:
            return addresses.sub(lambda old: encoded if "%3a" in old[0].lower() else public_url, each)
        if type(each) is dict:
            return {replace(name): replace(inner) for name, inner in each.items()}
        return list(map(replace, each)) if type(each) is list else each

    encoded = quote(public_url, safe="")
    return replace(value)
