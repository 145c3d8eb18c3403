"""Finds what was asked and what the agent said in an accepted reply, and makes it fit for a terminal."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

from ..base.encoding import from_base64
from ..base.errors import Malformed
from ..verify.binding import binds_every_answer
from ..wire.dialects import member, objects
from ..wire.events import ARTIFACT, MESSAGE, STATUS, TASK, Event
from ..wire.parts import Part, message_parts
from .exchange import Answered

Passage = list[Part]  # an artifact, a message, or a run of messages

# Controls other than the tab and the line feed, and what reorders or hides text. Joiners stay: scripts need them.
_HARMFUL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)


def asked(answered: Answered) -> Passage:
    call = answered.message.read_whole()
    return message_parts(call.message, call.dialect)


def passages(answered: Answered) -> list[Passage] | None:
    """None if the agent spoke only in messages that its receipt does not cover."""
    events = answered.events
    if events[0].kind == MESSAGE:
        return [_parts(events[0].body, events[0])]
    last = next(each for each in reversed(events) if each.kind in (TASK, STATUS))
    if said := [parts for parts in (*_artifacts(events), _parts(_status_message(last), last)) if parts]:
        return said
    if not (spoken := _spoken(answered)):
        return []
    return [spoken] if answered.verdict.receipt and binds_every_answer(answered.verdict.receipt) else None


def _spoken(answered: Answered) -> Passage:
    """The agent's messages as one passage, since some agents send one for each token.

    A receipt binds their order, but not where the user's messages stand among them. So nothing is chosen by that, or
    whoever could change it could hide a word.
    """
    message = answered.message
    ours = member(message.read_whole().message, "messageId", str) if message.read().sends else object()
    found: list[tuple[Any, Passage]] = []
    for event in answered.events:
        user = event.dialect.user_role
        history = event.body.get("history") if event.kind == TASK else None
        messages = [each for each in history if _get(each, "role") != user] if type(history) is list else []
        latest = event.body if event.kind == MESSAGE else _status_message(event) if event.kind != ARTIFACT else None
        shown = [(_get(each, "messageId"), _parts(each, event)) for each in messages]
        if latest and (item := (_get(latest, "messageId"), _parts(latest, event))) not in shown[-1:]:
            shown.append(item)
        repeats = event.kind == TASK and shown[: len(found)] == found  # a later snapshot begins with what came before
        found += shown[len(found) :] if repeats else shown
    return [part for message_id, parts in found if message_id != ours for part in parts]


def _get(message: Any, name: str) -> Any:
    return message.get(name) if type(message) is dict else None


def _status_message(event: Event) -> Any:
    with suppress(Malformed):
        return event.status_message
    return event.body["status"]


def _parts(message: Any, event: Event) -> Passage:
    """A message that has no normal form is bound as it stands but for its metadata, and is shown so."""
    if type(message) is dict:
        with suppress(Malformed):
            return event.message_parts(message)
        message = {name: value for name, value in message.items() if name != "metadata"}
    return [{"data": message}]


def _artifacts(events: list[Event]) -> list[Passage]:
    found: dict[str, Passage] = {}
    for event in events:
        if event.kind == TASK:
            artifacts = objects(event.body, "artifacts")
            found = {member(each, "artifactId", str): [*event.artifact_parts(each)] for each in artifacts}
        elif event.kind == ARTIFACT:
            artifact = member(event.body, "artifact", dict)
            parts = found.setdefault(member(artifact, "artifactId", str), [])
            if not member(event.body, "append", bool):
                parts.clear()
            parts += event.artifact_parts(artifact)
    return list(found.values())


def as_text(said: list[Passage]) -> str:
    text = "\n".join(line for parts in said for line in _lines(parts)).replace("\r\n", "\n")
    return _HARMFUL.sub(lambda found: ascii(found[0])[1:-1], text)


def _lines(parts: Passage) -> Iterator[str]:
    for is_text, run in groupby(parts, lambda part: "text" in part):
        if is_text:
            yield "".join(part["text"] for part in run)
        else:
            yield from map(_described, run)


def _described(part: dict[str, Any]) -> str:
    if "data" in part:
        return json.dumps(part["data"], ensure_ascii=False)
    source = part["url"] if "url" in part else f"{len(from_base64(part['raw']))} bytes"
    return f"[file: {', '.join(filter(None, (part.get('filename'), part.get('mediaType'), source)))}]"
