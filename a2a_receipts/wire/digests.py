"""Folds an agent's events into one task, and gives the digests that receipts claim for it.

Events fold into one task, in order:

1. A task sets the artifacts and their order. It must still hold what was delivered before it.
2. An artifact update with `append: true` adds parts to that artifact. Without it, the update replaces the artifact in
   its place, or adds a new one at the end.
3. A task or status update with a terminal state ends the stream, and supplies `state` and `statusParts`.
4. After a terminal status update, one finished task may follow. It has the same state and holds every delivered
   artifact unchanged. It is folded and checked by itself, against its own receipt or else the update's.

A stream that continues a task without showing it is partial, and must be completed from the fetched task. That task has
the same state and status parts, and each delivered run of parts equals its artifact, or the tail of it for appends.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ..base.errors import Malformed
from ..format.claims import DETAILS, MESSAGE_REPLY, MESSAGES, OUTCOME, PAUSE, PROGRESS, Claim, claim
from .dialects import PAUSED, TERMINAL, member, objects
from .events import ARTIFACT, ERROR, MESSAGE, TASK, Event, bounded_id
from .hashing import Run, RunningParts, digest, digest_of_strings
from .parts import Part
from .said import Said, message_item, verbatim


class Outcome(NamedTuple):
    task_id: str
    state: str
    digest: str


class TaskView:
    """One task as a reply or a stream shows it. It keeps running hashes, and no content.

    Every method raises Malformed for what two readers could take differently. What honest agents send although the
    specification does not allow it goes into `said`, so that nobody else can put it into their traffic.
    """

    replaced = False  # some delivered parts were overwritten later, and are not in the outcome
    reordered = False  # artifacts were delivered in another order than the task has them
    unusual = False  # it met a form that the first rules refuse
    is_pause = False  # the latest event left the task waiting for its caller
    closed_by: str | None = None  # MESSAGE or ERROR, after which nothing may follow
    closing: "TaskView | None" = None  # the one Task that may follow a terminal status
    _started = _may_close = _opened_paused = False
    _context_id = _interim = ""
    _status_item: dict[str, Any] | None = None

    def __init__(self, max_artifacts: int, task_id: str = "", *, begins: bool = False) -> None:
        """With `begins`, the events answer the message that began the task."""
        self.task_id = task_id
        self.state = "unknown"
        self.whole = False  # it has seen a Task, so no earlier artifact is missing
        self.outcome: Outcome | None = None  # set once the view is terminal; right only if it is also whole
        self.said = Said()
        self._begins = begins
        self._max_artifacts = max_artifacts
        self._status_parts: list[Part] = []
        self._artifacts: dict[str, RunningParts] = {}
        self._changed: dict[str, RunningParts] = {}  # since the last pause
        self._changed_by_pause: dict[str, RunningParts] = {}

    @property
    def runs(self) -> dict[str, Run]:
        return {artifact_id: running.run() for artifact_id, running in self._artifacts.items()}

    @property
    def runs_of_pause(self) -> dict[str, Run]:
        """At a pause, the `runs` that changed since the pause before. A Task changes them all."""
        return {artifact_id: running.run() for artifact_id, running in self._changed_by_pause.items()}

    @property
    def context_id(self) -> str:
        return self._context_id

    @property
    def ended(self) -> bool:
        return bool(self.outcome or self.closed_by)

    @property
    def question(self) -> str:
        """Tells one pause's status message from another's."""
        return digest(self._status_item) if self._status_item else ""

    @property
    def is_empty(self) -> bool:
        return not (self._artifacts or self._status_parts)

    def apply(self, event: Event) -> None:
        kind, is_first = event.kind, not self._started
        if self.outcome or self.closed_by:
            return self._close(event)
        self._started, self.is_pause = True, False
        if kind == ERROR:
            self.closed_by = ERROR
            return
        if "metadata" in event.body:  # the receipt's place
            member(event.body, "metadata", dict)
        if event.form:
            self._say_unusual({"form": event.form})
        if kind == MESSAGE:
            self._take_message(event, is_reply=is_first)
        elif kind == ARTIFACT:
            self._identify(event)
            self._update_artifact(event)
        else:
            self._identify(event)
            self._take_status(event)
            # The stream of a later turn may open with the task as it waited. What follows that is no pause.
            self._opened_paused = is_first and kind == TASK
        if self.state in TERMINAL:
            self._may_close = kind != TASK
            self._conclude()
        elif self.state in PAUSED and (kind == TASK or not self._opened_paused):
            self.is_pause, self._interim = True, self._interim_digest()
            self._changed_by_pause, self._changed = self._changed, {}

    def complete(self, task: Event, earlier: Mapping[str, list[Run]] | None = None) -> None:
        """Makes a terminal view whole from the fetched task, which must agree with all that was delivered.

        `earlier` is everything that the turns before delivered. With it, the task may hold nothing undelivered.
        """
        if task.kind != TASK:
            raise Malformed("the agent did not answer with the task")
        self._identify(task)
        if task.state != self.state or digest(task.message_parts(task.status_message)) != digest(self._status_parts):
            raise Malformed("the fetched task has another status than the stream")
        self._take_artifacts(task, earlier)
        self._conclude()

    def is_kept_by(self, closing: "TaskView") -> bool:
        """A closing task may add to what the stream delivered, but take nothing back."""
        return closing.state == self.state and self.runs.items() <= closing.runs.items()

    def statement(self, *, as_progress: bool = False) -> Claim:
        """The claim that says what kind of reply this is, and binds its main content."""
        if self.closed_by == MESSAGE:
            return claim(MESSAGE_REPLY, "message", self._interim)
        if self.outcome and not as_progress:
            return claim(OUTCOME, self.state, self.outcome.digest)
        if self.is_pause:
            return claim(PAUSE, self.state, self._interim)
        return claim(PROGRESS, self.state, self._interim_digest())

    def further_digests(self, listed: Collection[str], *, of_outcome: bool) -> dict[str, str]:
        """By the type of claim, for a receipt that lists these requests. What is not there gets no claim."""
        found = {}
        if messages := self.said.digest(self._context_id, listed):
            found[MESSAGES] = messages
        if of_outcome:
            artifacts = [each.details(name) for name, each in self._artifacts.items() if each.has_details]
            if (integers := RunningParts(self._status_parts).integers if self._status_parts else "") or artifacts:
                facts = {"artifacts": artifacts, "contextId": self._context_id, "statusIntegers": integers}
                found[DETAILS] = digest(facts)
        return found

    def _say_unusual(self, item: dict[str, Any]) -> None:
        self.unusual = True
        self.said.add(item)

    def _close(self, event: Event) -> None:
        closing = TaskView(self._max_artifacts, self.task_id)
        if self._may_close and event.kind == TASK:
            closing.apply(event)
        if closing.outcome is None:
            raise Malformed("an event follows the last one")
        self.closing, self._may_close = closing, False

    def _identify(self, event: Event) -> None:
        task_id, context_id = event.task_id, bounded_id(member(event.body, "contextId", str))
        if not task_id or self.task_id not in ("", task_id):
            raise Malformed("an event is for another task, or names none")
        if context_id and self._context_id not in ("", context_id):
            raise Malformed("an event is for another context")
        self.task_id, self._context_id = task_id, context_id or self._context_id

    def _take_message(self, event: Event, *, is_reply: bool) -> None:
        item = {name: member(event.body, name, str) for name in ("contextId", "taskId")}
        whole = item | {"message": message_item(event.body, event)}
        if is_reply:
            self.closed_by, self._context_id, self._interim = MESSAGE, item["contextId"], digest(whole)
        else:
            self._say_unusual(whole)

    def _take_status(self, event: Event) -> None:
        self.state, spelling = event.state_and_spelling
        if self._status_item:  # as in the agent's own store, it now moves into the history
            self.said.add(self._status_item)
        if spelling:
            self._say_unusual({"state": spelling})
        try:
            message = event.status_message
            self._status_item = message_item(message, event) if message else None
            if message and self.state in TERMINAL:
                self._status_parts = event.message_parts(message)
        except Malformed:
            if self.state in TERMINAL:
                raise
            self._status_item = verbatim(event.body["status"])
        if event.kind == TASK:
            self._take_artifacts(event, None)
            if "history" in event.body:
                self.said.add_history(event, self._status_item)

    def _update_artifact(self, event: Event) -> None:
        artifact = member(event.body, "artifact", dict)
        artifact_id, append = bounded_id(member(artifact, "artifactId", str)), member(event.body, "append", bool)
        parts, labels, known = event.artifact_parts(artifact), _labels(artifact), self._artifacts.get(artifact_id)
        if append and known:
            known.extend(parts)
            if any(new not in ("", old) for new, old in zip(labels, known.labels, strict=True)):
                self.said.add({"relabelled": artifact_id, "labels": list(labels)})  # SDKs differ on which wins
        else:
            if known:
                self.replaced = True
                self.said.add({"replaced": known.digest(), **known.details(artifact_id)})
            if is_new := append and (self.whole or self._begins):
                self._say_unusual({"appended": artifact_id})
            known = self._artifacts[artifact_id] = RunningParts(parts, from_start=is_new or not append, labels=labels)
            self._check_count(len(self._artifacts))
        self._changed[artifact_id] = known

    def _take_artifacts(self, task: Event, earlier: Mapping[str, list[Run]] | None) -> None:
        delivered = {**(earlier or {}), **join_runs(earlier or {}, self.runs)} if earlier or self._artifacts else {}
        artifacts, before, self._artifacts = objects(task.body, "artifacts"), self._artifacts, {}
        self._check_count(len(artifacts))
        for artifact in artifacts:
            artifact_id, parts = bounded_id(member(artifact, "artifactId", str)), task.artifact_parts(artifact)
            if artifact_id in self._artifacts:
                raise Malformed("two artifacts have the same id")
            runs = delivered.get(artifact_id)
            if earlier is not None and not (runs and runs[0].from_start):
                raise Malformed("the task holds parts that no turn delivered")
            if runs and not _ends_with(parts, runs):
                raise Malformed("the parts that were delivered differ from the task's")
            self._artifacts[artifact_id] = RunningParts(parts, labels=_labels(artifact))
        self.whole, self._changed = True, dict(self._artifacts)
        if delivered:
            self._compare_with_delivered(delivered, before)

    def _compare_with_delivered(self, delivered: dict[str, list[Run]], before: dict[str, RunningParts]) -> None:
        if not delivered.keys() <= self._artifacts.keys():
            raise Malformed("an artifact that was delivered is not in the task")
        self.reordered |= not self._has_in_order([name for name, runs in delivered.items() if runs[0].from_start])
        if not self._has_in_order(begun := [name for name, each in before.items() if each.from_start]):
            self.said.add({"order": begun})
        for name, each in before.items():
            if each.details(name) != self._artifacts[name].details(name):
                self.said.add({"delivered": each.details(name)})

    def _has_in_order(self, names: list[str]) -> bool:
        return names == list(filter(set(names).__contains__, self._artifacts))

    def _check_count(self, artifacts: int) -> None:
        if artifacts > self._max_artifacts:
            raise Malformed(f"the task has more than {self._max_artifacts} artifacts")

    def _interim_digest(self) -> str:
        """Each pause of a stream builds on the one before, so that many pauses take linear time."""
        artifacts = [
            {"sha256": each.digest(), "append": not each.from_start, **each.details(name)}
            for name, each in self._changed.items()
        ]
        facts = {"contextId": self._context_id, "previous": self._interim, "state": self.state}
        return digest(facts | {"artifacts": artifacts, "status": self._status_item})

    def _conclude(self) -> None:
        summary = {
            "artifacts": [{"artifactId": name, "sha256": each.digest()} for name, each in self._artifacts.items()],
            "contextId": self._context_id,
            "state": self.state,
            "statusParts": self._status_parts,
        }
        hashed = digest(summary) if self._status_parts else digest_of_strings(summary)
        self.outcome = Outcome(self.task_id, self.state, hashed)


def join_runs(earlier: Mapping[str, list[Run]], later: Mapping[str, Run]) -> dict[str, list[Run]]:
    """The runs of the artifacts in `later`, each after those that it continues."""
    return {name: [run] if run.from_start else [*earlier.get(name, []), run] for name, run in later.items()}


def _labels(artifact: dict[str, Any]) -> tuple[Any, Any]:
    name, description = artifact.get("name"), artifact.get("description")
    return "" if name is None else name, "" if description is None else description


def _ends_with(parts: list[Part], runs: list[Run]) -> bool:
    end = len(parts)
    for run in reversed(runs):
        if run.parts > end or RunningParts(parts[end - run.parts : end]).digest() != run.digest:
            return False
        end -= run.parts
    return end == 0 or not runs[0].from_start
