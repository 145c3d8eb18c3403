"""What a DID resolver supplies, and what is done once for all of them: limits, errors and reading the keys."""

import asyncio
import inspect
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from ..base import plugins
from ..base.encoding import printable
from ..base.errors import ConfigError, Malformed, ReceiptsError, Unresolvable
from ..base.limits import Limits
from ..format import jsontext
from ..format.canonical import canonical
from ..format.profile import Profile
from .document import KeySet, read_keys
from .history import History

DEFAULT_RESOLVERS = ("web", "webvh", "key", "jwk")
DEACTIVATED = "its controller has deactivated it"
_BYTES_PER_VALUE = 128


class Withdrawn(Unresolvable):
    """The DID is deactivated, so no earlier copy of its document may be used either."""


class Resolver(Protocol):
    """May also have a `name` for verdicts, and `offline = True` if it answers at once without any network.

    Offline resolvers are asked first and every time. The others' answers are cached.
    A resolver with `async history(did) -> History | None` is asked that first, and then `resolve` only after None.
    """

    async def resolve(self, did: str) -> dict[str, Any] | None:
        """The DID's document, or None to leave the DID to the next resolver. Raises when it tried and failed."""


@dataclass(slots=True)
class Resolution:
    document: dict[str, Any]
    keys: KeySet
    source: str
    fetched_at: float | None = None  # None from an offline resolver
    size: int = 0  # an estimate of the memory that it holds
    history: History | None = None

    @property
    def is_deactivated(self) -> bool:
        return self.history is not None and self.history.is_deactivated


class Resolvers:
    def __init__(self, resolvers: Iterable[str | Resolver], profiles: Mapping[str, Profile], limits: Limits) -> None:
        if isinstance(resolvers, str):
            raise ConfigError("resolvers takes a list, not one string")
        loaded = [load_resolver(each, limits) if isinstance(each, str) else each for each in resolvers]
        if not all(hasattr(each, "resolve") for each in loaded):
            raise ConfigError("a resolver is a plug-in's name, or an object with an async resolve(did) method")
        self._offline = [each for each in loaded if getattr(each, "offline", False)]
        self._online = [each for each in loaded if not getattr(each, "offline", False)]
        self.can_fetch = bool(self._online)
        self._profiles = profiles
        self._limits = limits

    async def look_up(self, did: str) -> Resolution | None:
        if (answer := await _first_answer(self._offline, did)) is None:
            return None
        document, source, history = answer
        return Resolution(document, self._keys(document, did, history), source, history=history)

    async def fetch(self, did: str) -> Resolution:
        started = time.time()
        if (answer := await _first_answer(self._online, did)) is None:
            raise Unresolvable("no resolver in use handles this DID")
        return await asyncio.to_thread(self._read, did, *answer, started)

    def _read(self, did: str, answer: Any, source: str, history: History | None, fetched_at: float) -> Resolution:
        try:
            text = canonical(answer, rounding=True)
        except Malformed as error:
            raise Unresolvable(f"the DID document is unreadable: {error}") from None
        if len(text) > self._limits.document_bytes:
            raise Unresolvable(f"the DID document is larger than {self._limits.document_bytes} bytes")
        document = jsontext.loads(text)  # our own copy, which the resolver cannot change
        keys = self._keys(document, did, history)
        # Parsed, a document of tiny values or relative ids takes many times the room of its text.
        values = sum(text.count(mark) for mark in b"{[,:") + len(keys.keys) + len(keys.skipped)
        ids = sum(len(key.id) for key in keys.keys) + sum(len(method_id) for method_id, _ in keys.skipped)
        size = len(text) + ids + values * _BYTES_PER_VALUE + (room_for(history) if history else 0)
        return Resolution(document, keys, source, fetched_at, size, history)

    def _keys(self, document: Any, did: str, history: History | None) -> KeySet:
        keys = read_keys(document, did, self._profiles)
        return KeySet([], []) if history and history.is_deactivated else keys


def room_for(history: History) -> int:
    """An estimate of the memory that it holds, as text and parsed."""
    values = sum(map(history.log.count, "{[,"))
    return 2 * len(history.log) + len(history.witness or "") + values * _BYTES_PER_VALUE


def load_resolver(name: str, limits: Limits) -> Resolver:
    make = plugins.load("resolvers", name)
    try:
        resolver: Resolver = make(limits=limits)
    except ReceiptsError:
        raise
    except Exception as error:
        raise ConfigError(f"the resolver {name!r} does not start: {type(error).__name__}: {error}") from error
    return resolver


async def _first_answer(resolvers: list[Resolver], did: str) -> tuple[Any, str, History | None] | None:
    for resolver in resolvers:
        try:
            ask = getattr(resolver, "history", None)
            history = await ask(did) if ask and inspect.iscoroutinefunction(ask) else None
            document = history.versions[-1].document if history else await resolver.resolve(did)
        except ReceiptsError as error:
            kind = Withdrawn if isinstance(error, Withdrawn) else Unresolvable
            raise kind(printable(str(error), 400) or "the resolver gave no reason") from None
        except Exception as error:
            raise Unresolvable(printable(f"the resolver failed with {type(error).__name__}: {error}")) from error
        if document is not None:
            return document, getattr(resolver, "name", None) or type(resolver).__name__, history
    return None
