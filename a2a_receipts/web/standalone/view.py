"""Folds an agent's events into one task, and gives what a receipt must claim for it."""

from dataclasses import dataclass, field

from .basics import MAX_ARTIFACTS, Object, Stop, need
from .events import ERROR, PAUSED, TERMINAL, Event, id_in, state_of
from .jsontext import digest
from .parts import artifact_parts, member, message_parts, objects
from .said import PartList, Said, digests_of, item_of, verbatim


class Artifact(PartList):
    def __init__(self, given: Object, event: Event) -> None:
        super().__init__(event.parts(artifact_parts, given))
        self.id, self.is_from_start = id_in(given, "artifactId"), True
        self.labels = {name: "" if given.get(name) is None else given[name] for name in ("name", "description")}

    def details(self) -> Object:
        return {"artifactId": self.id, "integers": self.digests()["integers"]} | self.labels

    def is_kept_in(self, whole: "Artifact | None") -> bool:
        if whole is None or (before := len(whole.parts) - len(self.parts)) < 0 or (before and self.is_from_start):
            return False
        return digest(whole.parts[before:]) == self.hashed.digest()


@dataclass
class View:
    task_id: str = ""
    begins: bool = False  # the events answer the message that began the task
    kind: str = "progress"  # "pause" while it waits; "task", "message" or "error" once nothing more may follow
    state: str = "unknown"
    is_whole: bool = False  # it has seen a Task, so no earlier artifact is missing
    is_unusual: bool = False  # it met a form that the first rules refuse
    is_reordered: bool = False
    has_replaced: bool = False
    closing: "View | None" = None  # of the one Task that may follow a terminal status
    said: Said = field(default_factory=Said)
    artifacts: dict[str, Artifact] = field(default_factory=dict)
    changed: dict[str, Artifact] = field(default_factory=dict)  # since the last pause
    status_parts: list[Object] = field(default_factory=list)
    status_item: Object | None = None
    context_id: str = ""
    interim: str = ""
    has_begun: bool = False
    just_opened: bool = False
    may_close: bool = False

    @property
    def has_ended(self) -> bool:
        return self.kind not in ("pause", "progress")

    def apply(self, event: Event) -> None:
        if self.has_ended:
            return self.close(event)
        is_first, self.has_begun = not self.has_begun, True
        self.kind = "error" if event is ERROR else "progress"
        if event is ERROR:
            return
        member(event.body, "metadata", dict)
        if event.form:
            self.say_unusual({"form": event.form})
        if event.kind == "message":
            self.take_message(event, is_reply=is_first)
        elif event.kind == "artifact-update":
            self.take_chunk(event)
        else:
            self.take_status(event)
            # A later turn's stream may open with the task as it waited. What follows that is no pause.
            self.just_opened = is_first and event.kind == "task"
        if self.state in TERMINAL:
            self.kind, self.may_close = "task", event.kind != "task"
        elif self.state in PAUSED and (event.kind == "task" or not self.just_opened):
            self.kind, self.interim, self.changed = "pause", self.interim_digest(), {}

    def complete(self, task: Event) -> None:
        """Makes a finished view whole from the fetched task, which must agree with all that was delivered."""
        self.identify(task)
        fetched = state_of(task)[0], digest(task.parts(message_parts, task.status_message()))
        need(fetched == (self.state, digest(self.status_parts)), "the fetched task has another status than the stream")
        self.take_artifacts(task)

    def is_kept_by(self, closing: "View") -> bool:
        """A closing task may add to what the stream delivered, but take nothing back."""
        kept = (
            each.is_from_start and each.is_kept_in(closing.artifacts.get(each.id)) for each in self.artifacts.values()
        )
        return closing.state == self.state and all(kept)

    def statement(self) -> tuple[str, str]:
        """The detail and the digest of the claim that says what kind of reply this is."""
        if self.kind == "progress":
            return self.state, self.interim_digest()
        if self.kind != "task":
            return "message" if self.kind == "message" else self.state, self.interim
        hashes = [{"artifactId": each.id, "sha256": each.hashed.digest()} for each in self.artifacts.values()]
        facts = {"artifacts": hashes, "contextId": self.context_id, "state": self.state}
        return self.state, digest(facts | {"statusParts": self.status_parts})

    def further_digests(self, listed: list[str]) -> list[str | None]:
        """For a2a.messages and a2a.details, in a receipt that lists these requests."""
        details = None
        if self.kind == "task":
            every, integers = map(Artifact.details, self.artifacts.values()), digests_of(self.status_parts)["integers"]
            detailed = [each for each in every if (each["name"], each["description"], each["integers"]) != ("", "", "")]
            if detailed or integers:
                details = digest({"artifacts": detailed, "contextId": self.context_id, "statusIntegers": integers})
        return [self.said.claimed(self.context_id, listed), details]

    def say_unusual(self, item: Object) -> None:
        self.is_unusual = True
        self.said.add(item)

    def close(self, event: Event) -> None:
        closing = View(self.task_id)
        if self.may_close and event.kind == "task":
            closing.apply(event)
        need(closing.kind == "task", "an event follows the last one")
        self.closing, self.may_close = closing, False

    def identify(self, event: Event) -> None:
        task_id, context_id = event.task_id, id_in(event.body, "contextId") or self.context_id
        need(task_id and self.task_id in ("", task_id), "an event is for another task, or names none")
        need(self.context_id in ("", context_id), "an event is for another context")
        self.task_id, self.context_id = task_id, context_id

    def take_message(self, event: Event, *, is_reply: bool) -> None:
        whole = {name: member(event.body, name, str) for name in ("contextId", "taskId")}
        whole["message"] = item_of(event.body, event)
        if is_reply:
            self.kind, self.context_id, self.interim = "message", whole["contextId"], digest(whole)
        else:
            self.say_unusual(whole)

    def take_status(self, event: Event) -> None:
        self.identify(event)
        self.state, respelled = state_of(event)
        if self.status_item:  # as in the agent's store, it moves into the history
            self.said.add(self.status_item)
        for item in respelled:
            self.say_unusual(item)
        if self.state in TERMINAL:
            self.status_parts = event.parts(message_parts, event.status_message())
        try:
            self.status_item = item_of(message, event) if (message := event.status_message()) else None
        except Stop:
            self.status_item = verbatim(event.body["status"])
        if event.kind == "task":
            self.take_artifacts(event)
            self.said.add_history(event, self.status_item)

    def take_chunk(self, event: Event) -> None:
        self.identify(event)
        appends, chunk = member(event.body, "append", bool), Artifact(member(event.body, "artifact", dict), event)
        known = self.artifacts.get(chunk.id)
        if appends and known:
            known.extend(chunk.parts)
            if any(label != "" and digest(label) != digest(known.labels[name]) for name, label in chunk.labels.items()):
                self.said.add({"relabelled": chunk.id, "labels": [*chunk.labels.values()]})
        else:
            if known:
                self.has_replaced = True
                self.said.add({"replaced": known.hashed.digest()} | known.details())
            chunk.is_from_start = not appends or self.is_whole or self.begins
            if appends and chunk.is_from_start:
                self.say_unusual({"appended": chunk.id})
            self.artifacts[chunk.id] = chunk
            need(len(self.artifacts) <= MAX_ARTIFACTS, "the task has too many artifacts")
        self.changed[chunk.id] = self.artifacts[chunk.id]

    def take_artifacts(self, task: Event) -> None:
        need(len(listed := objects(task.body, "artifacts")) <= MAX_ARTIFACTS, "the task has too many artifacts")
        whole = {each.id: each for each in (Artifact(given, task) for given in listed)}
        need(len(whole) == len(listed), "two artifacts share an id")
        delivered = self.artifacts.values()
        need(all(each.is_kept_in(whole.get(each.id)) for each in delivered), "the task lacks parts that were delivered")
        begun = dict.fromkeys(each.id for each in delivered if each.is_from_start)
        if [*begun] != [name for name in whole if name in begun]:
            self.is_reordered = True
            self.said.add({"order": [*begun]})
        for each in delivered:
            if digest(each.details()) != digest(whole[each.id].details()):
                self.said.add({"delivered": each.details()})
        self.artifacts, self.changed, self.is_whole = whole, dict(whole), True

    def interim_digest(self) -> str:
        shown = [each.details() | each.digests() | {"append": not each.is_from_start} for each in self.changed.values()]
        facts = {"contextId": self.context_id, "previous": self.interim, "state": self.state}
        return digest(facts | {"artifacts": shown, "status": self.status_item})
