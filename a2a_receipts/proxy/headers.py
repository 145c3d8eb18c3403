"""Which headers cross the proxy, and how they change on the way. Pure functions."""

import re
from functools import lru_cache
from urllib.parse import urlsplit

from multidict import CIMultiDict, MultiMapping
from yarl import URL

from ..wire.calls import CALLER_HEADER
from ..wire.cards import is_on_agent

_HOP_BY_HOP = "connection|keep-alive|proxy-(authenticate|authorization|connection)|te|trailer|transfer-encoding|upgrade"
# CGI-style servers read an underscore as a hyphen.
_ABOUT_THE_CALLER = "forwarded|x[-_]forwarded[-_].*|x[-_]real[-_]ip"
_FOR_ONE_HOP = re.compile(_HOP_BY_HOP, re.IGNORECASE)
# Only we may say who signed, even behind another proxy. Some servers read other marks as a hyphen too.
_WHO_SIGNED = CALLER_HEADER.replace("-", "[^a-z0-9]")
_NOT_FOR_AGENT = re.compile(f"{_HOP_BY_HOP}|host|expect|{_WHO_SIGNED}", re.IGNORECASE)
_NOT_FOR_AGENT_FROM_STRANGER = re.compile(f"{_NOT_FOR_AGENT.pattern}|{_ABOUT_THE_CALLER}", re.IGNORECASE)
# Alt-Svc would lead callers past the proxy.
_NOT_FOR_CALLER = re.compile(f"{_HOP_BY_HOP}|alt-svc", re.IGNORECASE)
_FROM_THE_ROOT = re.compile(r"/(?![/\\])")
_ACCEPTS_GZIP = re.compile(r"(?:^|,)\s*gzip\s*(?:,|$|;\s*q\s*=\s*(?:1|0\.0*[1-9]))", re.IGNORECASE)


def as_sent(text: str) -> str:
    """aiohttp reads bytes that are not UTF-8, but leaves them out when it writes."""
    return text if text.isascii() else text.encode(errors="ignore").decode()


def end_to_end(headers: MultiMapping[str], dropped: re.Pattern[str] = _FOR_ONE_HOP) -> CIMultiDict[str]:
    plain = "".join(headers.values()).isascii()
    kept = CIMultiDict(headers if plain else [(name, as_sent(value)) for name, value in headers.items()])
    if "Connection" in kept:
        for name in ",".join(kept.popall("Connection")).split(","):
            kept.popall(name.strip(), None)
    for name in filter(dropped.fullmatch, headers):
        kept.popall(name, None)
    return kept


def for_agent(headers: MultiMapping[str], peer: str, public: URL, *, trust_forwarded: bool) -> CIMultiDict[str]:
    """What a caller says about its own address counts only when the operator says that the caller is a proxy."""
    kept = end_to_end(headers, _NOT_FOR_AGENT if trust_forwarded else _NOT_FOR_AGENT_FROM_STRANGER)
    ours = _about_this_hop(peer, public)
    if not (trust_forwarded or "Via" in kept):
        kept.extend(ours)
        return kept
    for name, value in ours:
        if name in ("X-Forwarded-Host", "X-Forwarded-Proto"):
            kept.setdefault(name, value)
        else:
            kept[name] = ", ".join([*kept.getall(name, ()), value])
    return kept


@lru_cache(256)
def _about_this_hop(peer: str, public: URL) -> tuple[tuple[str, str], ...]:
    host, node = public.host_port_subcomponent or "", f"[{peer}]" if ":" in peer else peer
    return (
        ("X-Forwarded-For", peer),
        ("Forwarded", f'for="{node}";host="{host}";proto={public.scheme}'),
        ("Via", "1.1 a2a-receipts"),
        ("X-Forwarded-Host", host),
        ("X-Forwarded-Proto", public.scheme),
    )


def for_caller(headers: MultiMapping[str], upstream: URL, public_url: str, dropped: str = "") -> CIMultiDict[str]:
    """`dropped` is the prefix that was taken off the request's path."""
    kept = end_to_end(headers, _NOT_FOR_CALLER)
    if "Location" in kept:
        kept["Location"] = _relocate(kept["Location"], upstream, public_url, dropped)
    return kept


def _relocate(location: str, upstream: URL, public_url: str, dropped: str) -> str:
    if _FROM_THE_ROOT.match(location):
        return location if re.match(f"{re.escape(dropped)}(?![^/?#])", location) else dropped + location
    try:
        parts = urlsplit(location, upstream.scheme)
    except ValueError:
        return location
    # An agent that is told X-Forwarded-Proto may put the caller's scheme before its own Host.
    is_agents = parts.netloc.lower() == upstream.host_port_subcomponent or is_on_agent(parts.geturl(), str(upstream))
    if is_agents and not (location + "/").startswith(public_url + "/"):
        return public_url + parts._replace(scheme="", netloc="").geturl()
    return location


def accepts_gzip(headers: MultiMapping[str]) -> bool:
    return bool(_ACCEPTS_GZIP.search(",".join(headers.getall("Accept-Encoding", ()))))


def matches_etag(if_none_match: str, etag: str | None) -> bool:
    offered = [each.strip().removeprefix("W/") for each in if_none_match.split(",")]
    return etag is not None and etag.removeprefix("W/") in offered
