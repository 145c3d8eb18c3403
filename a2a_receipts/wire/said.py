"""All that a reply shows beside its outcome, in order: what stands behind the a2a.messages claim.

A message's item is `{messageId, sha256: digest(parts), integers: integers(parts)}`. It also has `role`, as written or
null, unless that is exactly `agent` in 0.3 JSON-RPC or `ROLE_AGENT` elsewhere. For a message that is ambiguous or no
object, the item is `{"verbatim": the message without its metadata}`. For an unfinished status whose message is of the
wrong type or in the wrong member, it is `{"verbatim": the status}`. A verbatim item also has `integers`, as of one data
part with that value, unless that is `""`.

A status message that is absent, null or `{}` has no item. A message is ambiguous if its `messageId`, its parts or the
case of a name is. A finished task's status message with ambiguous parts makes the task so.

`a2a.messages` is `digest({contextId, said: digest(items), unlisted})`, and there is no claim if both lists are empty.
`items` has these, in the order in which the reply shows them. Within one event, the order is that of the list.

1. The item of an unusual wrapper, if the event has one.
2. When a status or a task follows an earlier status, the item of the earlier one's message.
3. The item of any other unusual form, such as a state's spelling.
4. For a chunk that replaces an artifact, the old details with `"replaced": its sha256`. For an append with another name
   or description that is not `""`, `{"relabelled": artifactId, "labels": [name, description]}`.
5. For a task, shown or fetched, that follows delivered artifacts: `{"order": their ids}` if those that were delivered
   from their start came in another order, and then `{"delivered": details}` for each whose details differ from the
   task's.
6. For a task that is shown, the items of its `history`, which counts as a list of one if it is neither a list nor null.
   The last is left out if it equals the item of the task's status message.

A history message is the caller's if its `role` is exactly `user` in 0.3 JSON-RPC or `ROLE_USER` elsewhere, it is not
ambiguous, its `integers` is `""`, and fewer than 1,000 different ones came before it. Its parts are read in that
dialect only, even in an unusual form. It then has no item. `unlisted` is the sorted set of such messages' request
digests that the receipt does not list as `a2a.request`.

So an agent that moves each status message into its history has the same digest streamed and fetched.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from ..base.errors import Malformed
from ..format.canonical import canonical
from .asked import parts_digest
from .dialects import member
from .events import Event
from .hashing import RunningList, RunningParts, digest
from .parts import message_parts

_MOST_HEARD = 1000


def message_item(message: Any, event: Event) -> dict[str, Any]:
    """A message that has no normal form is bound as it stands, so that no reader can be shown another."""
    if type(message) is dict:
        with suppress(Malformed):
            message_id, parts = member(message, "messageId", str), RunningParts(event.message_parts(message))
            item = {"messageId": message_id, "sha256": parts.digest(), "integers": parts.integers}
            role = message.get("role")
            return item if role == event.dialect.agent_role else item | {"role": role}
        message = {name: value for name, value in message.items() if name != "metadata"}
    return verbatim(message)


def verbatim(value: Any) -> dict[str, Any]:
    integers = RunningParts([{"data": value}]).integers
    return {"verbatim": value} | ({"integers": integers} if integers else {})


class Said:
    __slots__ = ("_items", "heard")

    def __init__(self) -> None:
        self._items: RunningList | None = None
        self.heard: dict[str, None] = {}  # the request digests of the caller's messages in the history

    def __bool__(self) -> bool:
        return self._items is not None

    def add(self, item: dict[str, Any]) -> None:
        self._items = self._items or RunningList()
        self._items.add(canonical(item, rounding=True))

    def add_history(self, task: Event, status_item: dict[str, Any] | None) -> None:
        """Some servers end the history with the status message, which is bound elsewhere."""
        history = task.body.get("history")
        messages = history if type(history) is list else [] if history is None else [history]
        for place, message in enumerate(messages, 1):
            if not self._hear(message, task):
                item = message_item(message, task)
                if place < len(messages) or item != status_item:
                    self.add(item)

    def digest(self, context_id: str, listed: Collection[str]) -> str | None:
        """`listed` are the request digests that the receipt has anyway. None if nothing is left to bind."""
        unlisted = self.heard.keys() - listed
        if not (self._items or unlisted):
            return None
        said = (self._items or RunningList()).digest()
        return digest({"contextId": context_id, "said": said, "unlisted": sorted(unlisted)})

    def _hear(self, message: Any, task: Event) -> bool:
        role = message.get("role") if type(message) is dict else None
        if role != task.dialect.user_role or len(self.heard) >= _MOST_HEARD:
            return False
        try:
            parts = message_parts(message, task.dialect)
            if any("data" in part for part in parts) and RunningParts(parts).integers:  # the digest would round them
                return False
            self.heard[parts_digest(message, parts)] = None
        except Malformed:
            return False
        return True
