"""The digests behind the a2a.request and a2a.outcome claims. See docs/format.md."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from ..base.errors import Malformed
from ..format.canonical import canonical, canonical_of_strings
from .dialects import TERMINAL, Dialect, member, objects
from .events import ARTIFACT, ERROR, MESSAGE, TASK, Event, bounded_id
from .parts import Part, artifact_parts, message_parts, written_parts


class Outcome(NamedTuple):
    task_id: str
    state: str
    digest: str


class Run(NamedTuple):
    """Consecutive parts of one artifact, as one stream delivered them."""

    parts: int
    digest: str
    from_start: bool


def request_digest(message: dict[str, Any], dialect: Dialect) -> str:
    message_id, parts = member(message, "messageId", str), message_parts(message, dialect)
    return sha256(b'{"messageId":%b,"parts":%b}' % (canonical_of_strings(message_id), written_parts(parts))).hexdigest()


def _digest(parts: list[Part]) -> str:
    return sha256(written_parts(parts)).hexdigest()


class _RunningParts:
    """The digest of a list of parts that arrives in pieces."""

    __slots__ = ("_from_start", "_hash", "_parts")

    def __init__(self, parts: list[Part], *, from_start: bool) -> None:
        self._from_start = from_start
        self._parts = len(parts)
        self._hash = sha256(memoryview(written_parts(parts))[:-1])

    def extend(self, parts: list[Part]) -> None:
        if parts:
            self._hash.update(b"," if self._parts else b"")
            self._hash.update(memoryview(written_parts(parts))[1:-1])
            self._parts += len(parts)

    def digest(self) -> str:
        closed = self._hash.copy()
        closed.update(b"]")
        return closed.hexdigest()

    def run(self) -> Run:
        return Run(self._parts, self.digest(), self._from_start)


class TaskView:
    """One task as a reply or a stream shows it. It keeps one running hash for each artifact, and no content.

    Every method raises Malformed for what two readers could take differently.
    """

    def __init__(self, max_artifacts: int, task_id: str = "") -> None:
        self.task_id = task_id
        self.state = "unknown"
        self.whole = False  # it has seen a Task, so no earlier artifact is missing
        self.replaced = False  # some delivered parts were overwritten later, and are not in the outcome
        self.reordered = False  # artifacts were delivered in another order than the task has them
        self.closed_by: str | None = None  # MESSAGE or ERROR, after which nothing may follow
        self.outcome: Outcome | None = None  # set once the view is terminal; right only if it is also whole
        self.restated: Outcome | None = None  # that of the one Task which may follow a terminal status
        self._max_artifacts = max_artifacts
        self._started = False
        self._may_restate = False
        self._context_id = ""
        self._status_parts: list[Part] = []
        self._artifacts: dict[str, _RunningParts] = {}

    @property
    def runs(self) -> dict[str, Run]:
        return {artifact_id: running.run() for artifact_id, running in self._artifacts.items()}

    @property
    def has_every_start(self) -> bool:
        return all(run.from_start for run in self.runs.values())

    @property
    def ended(self) -> bool:
        return bool(self.outcome or self.closed_by)

    def apply(self, event: Event) -> None:
        if self.outcome or self.closed_by:
            return self._restate(event)
        if event.kind == ERROR or (event.kind == MESSAGE and not self._started):
            self.closed_by = event.kind
            return
        if event.kind == MESSAGE:
            raise Malformed("a message stands among a task's events")
        self._started = True
        self._identify(event)
        if "metadata" in event.body:  # the receipt's place
            member(event.body, "metadata", dict)
        if event.kind == ARTIFACT:
            self._update_artifact(event)
            return
        if event.kind == TASK:
            self._take_snapshot(event, {})
        self.state = event.state
        if self.state in TERMINAL:
            self._status_parts = message_parts(message, event.dialect) if (message := event.status_message) else []
            self._may_restate = event.kind != TASK
            self._conclude()

    def complete(self, task: Event, earlier: Mapping[str, list[Run]] | None = None) -> None:
        """Makes a terminal view whole from the fetched task, which must agree with all that was delivered.

        `earlier` is everything that the turns before delivered. With it, the task may hold nothing undelivered.
        """
        if task.kind != TASK:
            raise Malformed("the agent did not answer with the task")
        self._identify(task)
        status_parts = message_parts(task.status_message, task.dialect)
        if task.state != self.state or _digest(status_parts) != _digest(self._status_parts):
            raise Malformed("the fetched task has another status than the stream")
        self._take_snapshot(task, earlier or {}, nothing_else=earlier is not None)
        self._conclude()

    def _restate(self, event: Event) -> None:
        closing = TaskView(self._max_artifacts, self.task_id)
        if self._may_restate and event.kind == TASK:
            closing.apply(event)
        if closing.outcome is None:
            raise Malformed("an event follows the last one")
        self.restated, self._may_restate = closing.outcome, False

    def _identify(self, event: Event) -> None:
        task_id, context_id = event.task_id, bounded_id(member(event.body, "contextId", str))
        if not task_id or self.task_id not in ("", task_id):
            raise Malformed("an event is for another task, or names none")
        if context_id and self._context_id not in ("", context_id):
            raise Malformed("an event is for another context")
        self.task_id, self._context_id = task_id, context_id or self._context_id

    def _update_artifact(self, event: Event) -> None:
        artifact = member(event.body, "artifact", dict)
        artifact_id, append = bounded_id(member(artifact, "artifactId", str)), member(event.body, "append", bool)
        known = artifact_id in self._artifacts
        if append and not known and self.whole:
            raise Malformed("a chunk is appended to an artifact that was never started")
        parts = artifact_parts(artifact, event.dialect)
        if append and known:
            self._artifacts[artifact_id].extend(parts)
        else:
            self.replaced |= known
            self._artifacts[artifact_id] = _RunningParts(parts, from_start=not append)
            self._check_count(len(self._artifacts))

    def _take_snapshot(self, task: Event, earlier: Mapping[str, list[Run]], *, nothing_else: bool = False) -> None:
        delivered = join_runs(earlier, self.runs) if earlier or self._artifacts else {}
        artifacts, self._artifacts = objects(task.body, "artifacts"), {}
        self._check_count(len(artifacts))
        begun = dict.fromkeys(name for name, runs in delivered.items() if runs[0].from_start) if delivered else {}
        for artifact in artifacts:
            artifact_id = bounded_id(member(artifact, "artifactId", str))
            parts = artifact_parts(artifact, task.dialect)
            if artifact_id in self._artifacts:
                raise Malformed("two artifacts have the same id")
            runs = delivered.pop(artifact_id, [])
            if nothing_else and not (runs and runs[0].from_start):
                raise Malformed("the task holds parts that no turn delivered")
            if runs and not _ends_with(parts, runs):
                raise Malformed("the parts that were delivered differ from the task's")
            self._artifacts[artifact_id] = _RunningParts(parts, from_start=True)
        if delivered:
            raise Malformed("an artifact that was delivered is not in the task")
        self.whole = True
        self.reordered |= bool(begun) and list(begun) != [name for name in self._artifacts if name in begun]

    def _check_count(self, artifacts: int) -> None:
        if artifacts > self._max_artifacts:
            raise Malformed(f"the task has more than {self._max_artifacts} artifacts")

    def _conclude(self) -> None:
        summary = {
            "artifacts": [{"artifactId": name, "sha256": each.digest()} for name, each in self._artifacts.items()],
            "contextId": self._context_id,
            "state": self.state,
            "statusParts": self._status_parts,
        }
        written = canonical(summary, rounding=True) if self._status_parts else canonical_of_strings(summary)
        self.outcome = Outcome(self.task_id, self.state, sha256(written).hexdigest())


def join_runs(earlier: Mapping[str, list[Run]], later: Mapping[str, Run]) -> dict[str, list[Run]]:
    joined = dict(earlier)
    for artifact_id, run in later.items():
        joined[artifact_id] = [run] if run.from_start else [*earlier.get(artifact_id, []), run]
    return joined


def _ends_with(parts: list[Part], runs: list[Run]) -> bool:
    end = len(parts)
    for run in reversed(runs):
        if run.parts > end or _digest(parts[end - run.parts : end]) != run.digest:
            return False
        end -= run.parts
    return end == 0 or not runs[0].from_start
