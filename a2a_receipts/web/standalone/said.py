"""The items behind the a2a.messages claim, and the exact integers that a digest of parts rounds."""

from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from typing import Any

from .basics import MAX_HEARD, Object, Stop, need
from .events import Event
from .jsontext import Number, canonical, digest, in_utf16, is_inexact
from .parts import RPC_03, child, member, message_parts


def large_numbers(value: Any) -> Iterator[str]:
    if type(value) is dict:
        value = [value[name] for name in sorted(value, key=in_utf16)]
    if type(value) is list:
        for each in value:
            yield from large_numbers(each)
    elif isinstance(value, Number) and abs(float(value.text)) >= 2**53:
        yield value.text


class Growing:
    """An array's digest, as items are added."""

    def __init__(self) -> None:
        self.length, self.hash = 0, sha256(b"[")

    def add(self, item: Any) -> None:
        self.hash.update(b"," * bool(self.length) + canonical(item, rounding=True))
        self.length += 1

    def digest(self) -> str:
        (closed := self.hash.copy()).update(b"]")
        return closed.hexdigest()


class PartList:
    def __init__(self, parts: list[Object]) -> None:
        self.parts: list[Object] = []
        self.hashed, self.inexact = Growing(), Growing()
        self.extend(parts)

    def extend(self, parts: list[Object]) -> None:
        for part in parts:
            self.hashed.add(part)
            for place, text in enumerate(large_numbers(part.get("data"))):
                if is_inexact(text):
                    self.inexact.add([len(self.parts), place, text])
            self.parts.append(part)

    def digests(self) -> Object:
        return {"sha256": self.hashed.digest(), "integers": self.inexact.digest() if self.inexact.length else ""}


def digests_of(parts: list[Object]) -> Object:
    return PartList(parts).digests()


def verbatim(value: Any) -> Object:
    integers = digests_of([{"data": value}])["integers"]
    return {"verbatim": value} | ({"integers": integers} if integers else {})


def item_of(message: Any, event: Event) -> Object:
    if type(message) is dict:
        with suppress(Stop):
            item = {"messageId": member(message, "messageId", str)} | digests_of(event.parts(message_parts, message))
            role = message.get("role")
            return item if role == ("agent" if event.dialect == RPC_03 else "ROLE_AGENT") else item | {"role": role}
        message = {name: value for name, value in message.items() if name != "metadata"}
    return verbatim(message)


class Said(Growing):
    def __init__(self) -> None:
        super().__init__()
        self.heard: set[str] = set()  # the request digests of the caller's messages in a history

    def add_history(self, task: Event, status_item: Object | None) -> None:
        """Some servers end the history with the status message, which is bound elsewhere."""
        history = task.body.get("history")
        messages = history if type(history) is list else [] if history is None else [history]
        for place, message in enumerate(messages, 1):
            with suppress(Stop):
                if child(message, "role") == task.user_role and len(self.heard) < MAX_HEARD:
                    parts = message_parts(message, task.dialect)
                    need(not digests_of(parts)["integers"], "its request digest would round them")
                    self.heard.add(digest({"messageId": member(message, "messageId", str), "parts": parts}))
                    continue
            item = item_of(message, task)
            if place < len(messages) or digest(item) != digest(status_item):
                self.add(item)

    def claimed(self, context_id: str, listed: list[str]) -> str | None:
        """For a receipt that lists these requests. None if nothing is left to bind."""
        if not ((unlisted := sorted(self.heard.difference(listed))) or self.length):
            return None
        return digest({"contextId": context_id, "said": self.digest(), "unlisted": unlisted})
