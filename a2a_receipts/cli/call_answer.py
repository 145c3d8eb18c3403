"""Finds what the agent said in an accepted reply, and makes it fit for a terminal."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ..base.encoding import from_base64
from ..evidence.exchange import Answered
from ..wire.dialects import member, objects
from ..wire.events import ARTIFACT, MESSAGE, STATUS, TASK, Event
from ..wire.parts import Part, artifact_parts, message_parts

Passage = list[Part]  # an artifact, a message, or a run of messages

# Controls other than the tab and the line feed, and what reorders or hides text. Joiners stay: scripts need them.
_HARMFUL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)


def passages(answered: Answered) -> list[Passage] | None:
    """None if the agent spoke only in messages that its receipt does not cover."""
    events = answered.events
    dialect = events[0].dialect
    if events[0].kind == MESSAGE:
        return [message_parts(events[0].body, dialect)]
    last = next(each for each in reversed(events) if each.kind in (TASK, STATUS))
    if said := [parts for parts in (*_artifacts(events), message_parts(last.status_message, dialect)) if parts]:
        return said
    return None


def _artifacts(events: list[Event]) -> list[Passage]:
    found: dict[str, Passage] = {}
    for event in events:
        if event.kind == TASK:
            artifacts = objects(event.body, "artifacts")
            found = {member(each, "artifactId", str): [*artifact_parts(each, event.dialect)] for each in artifacts}
        elif event.kind == ARTIFACT:
            artifact = member(event.body, "artifact", dict)
            parts = found.setdefault(member(artifact, "artifactId", str), [])
            if not member(event.body, "append", bool):
                parts.clear()
            parts += artifact_parts(artifact, event.dialect)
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
