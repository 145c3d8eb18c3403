"""What a client remembers of its unfinished tasks, to hold their receipts to it later."""

from collections.abc import Set
from dataclasses import dataclass, field

from ..base.limits import Limits
from ..base.lru import Lru
from ..wire.digests import Run

Key = tuple[str, str, str]  # origin, tenant, task id
Delivered = dict[str, list[Run]]

_ENTRY_BYTES = 200


@dataclass(slots=True)
class Conversation:
    """Messages stand here as their digests."""

    taken: list[str] = field(default_factory=list)  # our messages that were answered with the task
    in_doubt: list[str] = field(default_factory=list)  # those that were sent, but met an error or silence
    awaits_answer: bool = False  # the agent asked for input, and no reply has shown that it got any
    delivered: Delivered | None = None  # every part so far, if we saw each turn up to the present pause

    def was_misheard(self, listed: list[str], ours: Set[str], state: str) -> bool:
        """Whether a message in doubt, which a receipt does not list, may have reached the agent with other words.

        An error proves nothing, since anyone on the way can make one. So the receipt must show that nothing came in
        the message's stead: no stranger's message after the first, and no question answered by nobody that we know.
        """
        if set(self.in_doubt).issubset(listed):
            return False
        unexplained = self.awaits_answer and state == "completed" and set(self.in_doubt).isdisjoint(listed)
        return unexplained or not {*ours, *self.in_doubt}.issuperset(listed[1:])


class Conversations:
    def __init__(self, limits: Limits) -> None:
        self._cap = limits.claims_per_type - 1  # past it, a receipt keeps only the newest
        self._known: Lru[Key, Conversation] = Lru(limits.remembered_tasks, limits.remembered_bytes)

    def get(self, key: Key) -> Conversation:
        return self._known.get(key) or Conversation()

    def sending(self, key: Key, digest: str) -> None:
        known = self.get(key)
        if digest not in known.taken and digest not in known.in_doubt:
            known.in_doubt = [*known.in_doubt[: self._cap], digest]
        self._put(key, known)

    def saw(self, key: Key, state: str, answering: str | None, delivered: Delivered | None) -> None:
        """`answering` is our message to which the task was the reply, if it was one."""
        known = self.get(key)
        if answering in known.in_doubt:
            known.in_doubt.remove(answering)
        if answering and answering not in known.taken and len(known.taken) < self._cap:
            known.taken.append(answering)
        known.awaits_answer = state == "input-required" or (known.awaits_answer and not answering)
        known.delivered = delivered
        self._put(key, known)

    def _put(self, key: Key, known: Conversation) -> None:
        size = sum(len(name) + _ENTRY_BYTES * len(runs) for name, runs in (known.delivered or {}).items())
        self._known.put(key, known, size + _ENTRY_BYTES * (len(known.taken) + len(known.in_doubt)))
