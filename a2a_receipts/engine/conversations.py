"""What a client remembers of its unfinished tasks, to hold their receipts to it later."""

from dataclasses import dataclass, field

from ..base.limits import Limits
from ..base.lru import Lru
from ..wire.digests import Run

Key = tuple[str, str, str]  # origin, tenant, task id
Delivered = dict[str, list[Run]]

_ENTRY_BYTES = 200


@dataclass(slots=True)
class Conversation:
    requests: list[str] = field(default_factory=list)  # the digests of our messages
    delivered: Delivered | None = None  # every part so far, if we saw each turn up to the present pause


class Conversations:
    def __init__(self, limits: Limits) -> None:
        self._cap = limits.claims_per_type
        self._known: Lru[Key, Conversation] = Lru(limits.remembered_tasks, limits.remembered_bytes)

    def get(self, key: Key) -> Conversation:
        return self._known.get(key) or Conversation()

    def record(self, key: Key, digest: str | None, delivered: Delivered | None) -> None:
        requests = self.get(key).requests
        # Past the cap, a receipt keeps only the newest.
        if digest and digest not in requests and len(requests) < self._cap - 1:
            requests.append(digest)
        size = sum(len(name) + _ENTRY_BYTES * len(runs) for name, runs in (delivered or {}).items())
        self._known.put(key, Conversation(requests, delivered), size + _ENTRY_BYTES * len(requests))
