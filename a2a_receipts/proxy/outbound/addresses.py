"""Who may dial the outbound proxy, and where each of its paths leads. Pure functions."""

import re
from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import unquote

from multidict import MultiMapping
from yarl import URL

from ...base.errors import ConfigError

_NAMED = re.compile(r"(?:([A-Za-z0-9][\w-]*)=)?(.*)", re.ASCII | re.DOTALL)
_CARD_FILE = re.compile(r"/\.well-known/agent(?:-card)?\.json\Z")
_PATH = re.compile(r"(?:/[\w.~!$&'()*+,;=:@%-]+)*/?", re.ASCII)
# Some server or client would take such a decoded segment for a step up or for several, or would decode it again.
_ESCAPES = re.compile(r"\A[. ]*(?:;|\Z)|[/\\%?#\x00-\x1f]")
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
# A browser adds one of these, and a page cannot remove it. Node's fetch sends only Sec-Fetch-Mode.
_FROM_A_BROWSER = ("Origin", "Sec-Fetch-Site")


class Agent(NamedTuple):
    name: str  # empty for the only agent, which is then served at the root
    url: URL
    issuer: str | None = None

    @property
    def prefix(self) -> str:
        return f"/{self.name}" if self.name else ""

    @property
    def folder(self) -> str:
        return self.url.raw_path.rstrip("/")

    def url_for(self, target: str) -> URL | None:
        """Where a request's path and query lead. None unless that is this agent's URL or lies below it."""
        path, mark, query = target.partition("?")
        rest = below(self.prefix, path)
        if rest is None or not re.fullmatch(r'[!-"$-~]*', query):
            return None
        return URL(f"{self.url.origin()}{self.folder + rest or '/'}{mark}{query}", encoded=True)


def below(folder: str, path: str) -> str | None:
    """The rest of an encoded path, if it stays within the folder however it is read."""
    rest = path.removeprefix(folder)
    if not (path.startswith(folder) and _PATH.fullmatch(rest)):
        return None
    return None if any(_ESCAPES.search(unquote(each)) for each in rest.split("/") if each) else rest


def read_agents(urls: Collection[str], issuers: Collection[str]) -> list[Agent]:
    """From words of the forms [NAME=]URL and [NAME=]DID."""
    named, pins = _by_name(urls, "agents"), _by_name(issuers, "issuers")
    if "" in named and len(named) > 1:
        raise ConfigError("with several agents each needs a name, such as quotes=https://quotes.example")
    if len(named) == 1 and list(pins) == [""]:
        pins = dict.fromkeys(named, pins[""])
    if pins.keys() - named.keys():
        raise ConfigError("each issuer needs the name of one of the agents, such as quotes=did:web:quotes.example")
    return [Agent(name, base_url(_CARD_FILE.sub("", url)), pins.get(name)) for name, url in named.items()]


def _by_name(words: Collection[str], what: str) -> dict[str, str]:
    found = {match[1] or "": match[2] for match in map(_NAMED.fullmatch, words) if match}
    if len(found) < len(words):
        raise ConfigError(f"several {what} need a different name each, written as NAME= before them")
    return found


def base_url(text: str) -> URL:
    try:
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and url.port and not re.search(r"[@?#\s]", text):
            return url
    except ValueError:
        pass
    raise ConfigError("a URL must be like https://agent.example or http://127.0.0.1:8080/a2a, with no user or query")


def own_hosts(public: URL, port: int) -> frozenset[str]:
    """Any other name may be one that a web page's owner has pointed at this machine."""
    hosts = [(public.host_subcomponent, public.port), *((name, port) for name in _LOOPBACK)]
    usual = [str(name) for name, number in hosts if number in (80, 443)]
    return frozenset([*usual, *(f"{name}:{number}" for name, number in hosts)])


def why_forbidden(target: str, headers: MultiMapping[str], hosts: Collection[str]) -> str | None:
    if not target.startswith("/"):
        return "This is not a forward proxy. Give its URL to the client in place of the agent's."
    if ",".join(headers.getall("Host", ())).lower() not in hosts:
        return "The Host header does not name this proxy. If it has another name, start it with --public-url."
    if any(name in headers for name in _FROM_A_BROWSER):
        return "Web pages may not use this proxy."
    return None
