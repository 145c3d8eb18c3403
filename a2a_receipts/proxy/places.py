"""Which agent a request is for, and under which path that agent knows it. Pure."""

from collections.abc import Mapping
from typing import Generic, TypeVar
from urllib.parse import unquote, urlsplit

from yarl import URL

from ..base.errors import Malformed
from ..did.web import as_web
from ..format import jsontext
from ..wire.dialects import objects

T = TypeVar("T")


class Place:
    """Where callers reach an agent, and where its DID sends them for its document."""

    def __init__(self, public_url: str, did: str) -> None:
        url, web = URL(public_url), as_web(did)
        self.host = host_name(url.host_port_subcomponent or "")
        self.prefix = url.raw_path.rstrip("/")
        self.segments = tuple(map(unquote, self.prefix.split("/")))
        self.document = (web.host, unquote(web.document_path)) if web else None
        self.document_path = web.document_path if web else None
        self.short_document_path = self.below(web.document_path) if web else None

    def below(self, raw_path: str) -> str | None:
        """The rest of a path that starts with the prefix, still encoded. An encoded slash divides nothing."""
        parts = raw_path.split("/", count := len(self.segments))
        return "/" + "".join(parts[count:]) if tuple(map(unquote, parts[:count])) == self.segments else None

    def is_unknown_to(self, card: bytes) -> bool:
        """Whether an agent's own card puts none of its interfaces under the prefix. Raises ValueError or Malformed."""
        if type(value := jsontext.loads(card)) is not dict or not value.keys() & {"name", "url", "capabilities"}:
            raise Malformed("this is not an agent card")
        listed = [*objects(value, "supportedInterfaces"), *objects(value, "additionalInterfaces")]
        urls = [url for each in (value, *listed) if type(url := each.get("url")) is str]
        return not any(self.below(urlsplit(url).path) for url in urls)


class Places(Generic[T]):
    """The Host header only chooses among the agents. What is signed comes from the chosen one's settings."""

    def __init__(self, agents: Mapping[Place, T]) -> None:
        self._documents = {place.document: agent for place, agent in agents.items()}
        self._hosts: dict[str, list[tuple[Place, T]]] = {}
        for place in sorted(agents, key=lambda each: -len(each.segments)):
            self._hosts.setdefault(place.host, []).append((place, agents[place]))

    def find(self, host_header: str, raw_path: str) -> T | None:
        # A document comes first: the agent under whose prefix it lies could otherwise publish keys for another.
        host, path = host_name(host_header), unquote(raw_path)
        if (host, path) not in self._documents and len(self._hosts) == 1:
            (host,) = self._hosts  # a gateway need not pass on what tells nothing
        if (host, path) in self._documents:
            return self._documents[host, path]
        there = self._hosts.get(host, [])
        return next((agent for place, agent in there if len(there) == 1 or place.below(raw_path)), None)


def host_name(authority: str) -> str:
    """Without the port, which a gateway changes."""
    host, colon, port = authority.lower().rpartition(":")
    return (host if colon and "]" not in port else authority.lower()).removesuffix(".")
