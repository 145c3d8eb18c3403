"""A waiting task as its caller sees it, in each dialect. Pure."""

import json
import uuid
from collections.abc import Iterator
from typing import Any

from ....base.errors import Malformed
from ....base.limits import Limits
from ....wire.calls import CANCEL, GET, Call
from ....wire.dialects import DIALECTS, PAUSED, REST_03, RPC_03, TERMINAL, Dialect, member, objects
from ....wire.digests import TaskView
from ....wire.events import ARTIFACT, MESSAGE, STATUS, TASK, Event, read_payload
from .store import ENDED, WAITING, Record

Json = dict[str, Any]

RELAYED = "RELAYED"  # the outcome is the agent's own
_SENT = "The action was approved and sent to the agent"
_CHECK = "Check whether it took effect before you ask again."
# What the gate says when it ends a task itself. Any other code is that of a check which blocked the action.
_ENDINGS = {
    "CANCELED": ("canceled", "The action did not run, because you cancelled the task."),
    "REFUSED_BY_PERSON": ("rejected", "The action did not run, because a person refused it.{}"),
    "REVOKED": ("rejected", "The action did not run, because its approval was revoked."),
    "APPROVAL_EXPIRED": ("failed", "The action did not run, because the time for approving and running it is over."),
    "NO_LONGER_PARKED": ("failed", "The action did not run, because the desk no longer has it. Send it again."),
    "AGENT_ERROR": ("failed", f"{_SENT}, which answered with an error: {{}}. {_CHECK}"),
    "OUTCOME_UNKNOWN": ("failed", f"The action was approved, and may or may not have run: {{}}. {_CHECK}"),
}
_BLOCKED = ("rejected", "The action was approved but did not run, because a check blocked it: {}.")
_WRAPPERS = {TASK: "task", STATUS: "statusUpdate", ARTIFACT: "artifactUpdate"}
_IDS = ("taskId", "contextId", "task_id", "context_id")


def task_of(record: Record) -> Json:
    if record.answer:
        return record.answer
    if record.stage == WAITING:
        words = f"The gate holds this action until a person approves it at {record.approval_url}"
        status = _status(record, "auth-required", words, approval_url=record.approval_url, expires_at=record.expires_at)
    elif record.stage == ENDED:
        state, words = _ENDINGS.get(record.code, _BLOCKED)
        status = _status(record, state, f"From the gate ({record.code}): {words.format(record.detail)}")
    else:
        status = _status(record, "working")
    return {"id": record.task_id, "contextId": record.context_id, "status": status}


def is_at_rest(record: Record) -> bool:
    """It has ended, or the agent waits for an answer that no gate lets through."""
    return record.stage == ENDED or record.answer is not None


def renamed(record: Record, event: Event) -> Json | None:
    """The agent's task or message under our ids, or None while it is running. Raises Malformed."""
    if event.kind == MESSAGE:
        task: Json = {"status": _status(record, "completed") | {"message": _within(record, event.body)}}
    elif event.kind != TASK:
        raise Malformed("it is neither a task nor a message")
    elif event.state in TERMINAL | PAUSED:
        task = {name: event.body[name] for name in ("artifacts", "metadata") if event.body.get(name)}
        task["status"] = {name: value for name, value in event.body["status"].items() if name != "update"}
        if event.status_message:
            task["status"]["message"] = _within(record, event.status_message)
        if history := objects(event.body, "history"):
            task["history"] = [_within(record, each) for each in history]
    else:
        return None
    task |= {"id": record.task_id, "contextId": record.context_id}
    TaskView(Limits.artifacts_per_task).apply(read_payload(task, (), event.dialect, bare_task=True))
    return task


def updates(record: Record) -> Iterator[tuple[str, Json]]:
    """The events that bring a stream, which has shown nothing of the agent's yet, up to this record."""
    task, dialect = task_of(record), DIALECTS[record.dialect]
    ids = {"taskId": record.task_id, "contextId": record.context_id}

    def status_update(status: Json, *, final: bool) -> Json:
        return ids | {"status": status} | ({"final": final} if dialect.legacy else {})

    last_words = member(task["status"], "message", dict)
    for message in objects(task, "history"):  # some agents answer only there
        if message.get("role") == dialect.agent_role and message != last_words:
            yield STATUS, status_update(_status(record, "working") | {"message": message}, final=False)
    for artifact in objects(task, "artifacts"):
        yield ARTIFACT, ids | {"artifact": artifact, "lastChunk": True}
    metadata = {"metadata": task["metadata"]} if "metadata" in task else {}
    yield STATUS, status_update(task["status"], final=is_at_rest(record)) | metadata


def encoded(call: Call, kind: str, body: Json) -> bytes:
    """A reply to this call, or one event of its stream."""
    if call.dialect is RPC_03:
        body = body | {"kind": kind}
    elif call.operation not in (GET, CANCEL):
        body = {_WRAPPERS[kind]: body}
    return json.dumps({"jsonrpc": "2.0", "id": call.rpc_id, "result": body} if call.dialect.rpc else body).encode()


def _status(record: Record, state: str, words: str = "", **data: str) -> Json:
    dialect = DIALECTS[record.dialect]
    status: Json = {"state": next(k for k, meant in dialect.states.items() if meant == state and isinstance(k, str))}
    if words:
        parts = [_part(dialect, "text", words), *([_part(dialect, "data", data)] if data else [])]
        # The same state always gives the same message, and so the same receipt.
        message = {"messageId": str(uuid.uuid5(uuid.NAMESPACE_OID, record.task_id + state)), "role": dialect.agent_role}
        status["message"] = _within(record, message | {"content" if dialect is REST_03 else "parts": parts})
    return status


def _part(dialect: Dialect, kind: str, value: Any) -> Json:
    if dialect is RPC_03:
        return {"kind": kind, kind: value}
    return {kind: {"data": value} if dialect is REST_03 and kind == "data" else value}


def _within(record: Record, message: Json) -> Json:
    kept = {name: value for name, value in message.items() if name not in _IDS}
    kind = {"kind": MESSAGE} if record.dialect == RPC_03.name else {}
    return kept | kind | {"taskId": record.task_id, "contextId": record.context_id}
