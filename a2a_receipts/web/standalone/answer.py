"""What the agent said in an accepted reply. A passage is the parts of an artifact, a message or a run of messages."""

import json
from contextlib import suppress
from itertools import groupby
from typing import Any

from .basics import Object, Stop, without
from .events import Event
from .jsontext import Number
from .parts import child, children, member, message_parts, objects
from .receipts import claims_of
from .signatures import from_base64
from .view import Artifact


def shown_status(event: Event) -> Any:
    with suppress(Stop):
        return event.status_message()
    return event.body["status"]


def shown_parts(message: Any, event: Event) -> list[Object]:
    """A message that has no normal form is bound as it stands, but for its metadata."""
    if type(message) is not dict:
        return [{"data": message}]
    with suppress(Stop):
        return event.parts(message_parts, message)
    return [{"data": without(message, "metadata")}]


def artifact_passages(events: list[Event]) -> list[list[Object]]:
    passages: dict[str, list[Object]] = {}
    for event in events:
        if event.kind == "task":
            passages = {
                each.id: each.parts for each in (Artifact(one, event) for one in objects(event.body, "artifacts"))
            }
        elif event.kind == "artifact-update":
            chunk = Artifact(member(event.body, "artifact", dict), event)
            if not (event.body.get("append") and chunk.id in passages):
                passages[chunk.id] = []
            passages[chunk.id] += chunk.parts
    return [*passages.values()]


def spoken_passage(events: list[Event], asked_id: str | None) -> list[Object]:
    """The agent's messages as one passage, since some agents send one for each token."""
    spoken: list[tuple[Any, list[Object]]] = []
    for event in (each for each in events if each.kind != "artifact-update"):
        history = children(event.body, "history") if event.kind == "task" else []
        shown = [
            (child(each, "messageId"), shown_parts(each, event))
            for each in history
            if child(each, "role") != event.user_role
        ]
        latest = event.body if event.kind == "message" else shown_status(event)
        if latest and (item := (latest.get("messageId"), shown_parts(latest, event))) not in shown[-1:]:
            shown.append(item)
        spoken += shown[len(spoken) :] if event.kind == "task" and shown[: len(spoken)] == spoken else shown
    return [part for message_id, parts in spoken if asked_id is None or message_id != asked_id for part in parts]


def answer_passages(events: list[Event], receipt: Object, asked_id: str | None) -> list[list[Object]]:
    """There are none if the agent spoke only in messages that its receipt does not cover."""
    if events[0].kind == "message":
        return [shown_parts(events[0].body, events[0])]
    last = [each for each in events if each.kind in ("task", "status-update")][-1]
    said = [*artifact_passages(events), shown_parts(shown_status(last), last)]
    if not any(said) and claims_of(receipt, "a2a.rules"):
        said.append(spoken_passage(events, asked_id))
    return [parts for parts in said if parts]


def part_text(part: Object) -> str:
    if "text" in part or "data" in part:
        return part["text"] if "text" in part else json.dumps(part["data"], ensure_ascii=False, default=Number.value)
    source = part["url"] if "url" in part else f"{len(from_base64(part['raw']))} bytes"
    return f"[file: {', '.join(filter(None, (part.get('filename'), part.get('mediaType'), source)))}]"


def passages_text(passages: list[list[Object]]) -> str:
    """Text parts run on, and anything else has a line of its own. Nothing in it is escaped."""
    runs = [
        ("" if is_text else "\n").join(map(part_text, run))
        for parts in passages
        for is_text, run in groupby(parts, lambda part: "text" in part)
    ]
    return "\n".join(runs).replace("\r\n", "\n")
