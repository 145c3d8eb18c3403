"""The messages that the agent has been handed, but has not yet answered with a task.

A push, a subscriber or a cancel can see a task's end before the sender's own reply passes us. Request claims freeze
at signing, so whoever signs first must take the sender's along.
"""

import math
from collections.abc import Callable, Collection
from contextlib import suppress

from ..base.errors import Malformed
from ..ledger.protocol import TaskKey
from ..wire.asked import request_digest
from ..wire.calls import Call
from ..wire.dialects import member, objects
from ..wire.events import Event
from .claims import TaskClaims
from .needs import Compute, Steps, Wait

_Name = tuple[str, str, str]  # the tenant, "message" or "task", and an id


class Sent:
    def __init__(self, call: Call, digest: str, claims: TaskClaims) -> None:
        self.task_id = call.task_id
        self.digest = digest
        self.claims = claims
        self.names: list[_Name] = [(call.tenant, "message", member(call.message, "messageId", str))]
        if call.task_id:
            self.names.append((call.tenant, "task", call.task_id))
        self.listeners: list[Callable[[], None]] = []


class Unanswered:
    def __init__(self) -> None:
        self._named: dict[_Name, dict[Sent, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._named)

    def has_one_for(self, task: TaskKey) -> bool:
        return (task.tenant, "task", task.task_id) in self._named

    def add(self, message: Sent) -> None:
        for name in message.names:
            self._named.setdefault(name, {})[message] = None

    def remove(self, message: Sent) -> None:
        while message.names:
            same = self._named[name := message.names.pop()]
            del same[message]
            if not same:
                del self._named[name]
        while message.listeners:
            message.listeners.pop()()

    def racing(self, task: TaskKey, shown: Event, known: Collection[str]) -> Steps[list[Sent]]:
        """Other calls' messages that the task's history shows the agent took, unless their digests are `known`.

        For a message that only names the task, its own reply will tell, and we wait a moment for that.
        """
        taken: list[Sent] = []
        with suppress(Malformed):
            for message in objects(shown.body, "history"):
                name = task.tenant, "message", member(message, "messageId", str)
                if others := [each for each in self._named.get(name, ()) if each.digest not in known]:
                    digest = yield Compute(math.inf, request_digest, (message, shown.dialect))
                    # Were the same message sent twice at once, we could not tell whose claims belong to this task.
                    matching = [each for each in others if each.digest == digest and each.task_id in ("", task.task_id)]
                    taken += matching if len(matching) == 1 else []
        named = self._named.get((task.tenant, "task", task.task_id), ())
        if awaited := [each.listeners.append for each in named if each not in taken]:
            yield Wait(list(awaited))
        return taken
