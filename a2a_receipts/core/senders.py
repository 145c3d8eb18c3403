"""Who signed the message that a handler is working on.

Some agents, and some SDKs, take a task's later messages in the coroutine that its first began. Such code must not
take the first caller for the sender of them all.
"""

from dataclasses import dataclass
from weakref import WeakValueDictionary


@dataclass(eq=False, slots=True, weakref_slot=True)
class Sender:
    did: str | None = None


class Senders:
    """By task id alone, since an agent may ignore the tenant. An entry lasts while any handler's code holds it."""

    def __init__(self) -> None:
        self._of_tasks: WeakValueDictionary[str, Sender] = WeakValueDictionary()

    def continued(self, task_id: str, did: str | None) -> Sender:
        """Once someone else has sent a message to the task, the earlier handlers have no caller any more."""
        earlier = self._of_tasks.get(task_id)
        if earlier and earlier.did == did:
            return earlier
        if earlier:
            earlier.did = None
        self._of_tasks[task_id] = sender = Sender(did)
        return sender

    def began(self, task_id: str, sender: Sender) -> None:
        if sender.did and self._of_tasks.setdefault(task_id, sender) is not sender:
            sender.did = None  # another message came before we learned the task's id
