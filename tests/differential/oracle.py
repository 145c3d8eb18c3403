"""Judges what an application holds after a call. It sees the SDK's events and our verdicts, and no bytes."""

import json
from itertools import groupby

from .scenes import HELLO

TERMINAL = [f"TASK_STATE_{state}" for state in ("COMPLETED", "FAILED", "CANCELED", "REJECTED")]
PAUSED = ["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED"]


def parts(holder):
    bound = ("text", "data"), ("raw", "url", "mediaType", "filename")
    found = [
        {name: part[name] for name in bound["raw" in part or "url" in part] if name in part}
        for part in holder.get("parts", [])
    ]
    return json.loads(json.dumps(found), parse_int=float)  # as both SDKs read numbers


def shown(events, before=None):
    """The content that a receipt vouches for. Widen this when receipts bind more."""
    task = fold(events, before)
    labels = ("artifactId", "name", "description")
    content = {
        "artifacts": [(*(each.get(name, "") for name in labels), parts(each)) for each in task.get("artifacts", [])],
        "status": parts(task.get("status", {}).get("message", {})),
        "said": [each for event in events for each in said(event)],
        "messages": [parts(event["message"]) for event in events if parts(event.get("message", {}))],
    }
    return content | ({"state": state(task)} if state(task) in TERMINAL + PAUSED else {})


def said(event):
    """The messages in an event's history and status, but for the caller's own."""
    body = event.get("task") or event.get("statusUpdate") or {}
    found = map(parts, [*body.get("history", []), body.get("status", {}).get("message", {})])
    return [each for each in found if each and each != HELLO["parts"]]


def pieces(events):
    """Every part that was ever on show, those that were replaced included."""
    found = [shown([event]) for event in events]
    lists = [run for each in found for run in (*each["said"], *each["messages"], *(a[-1] for a in each["artifacts"]))]
    return [part for run in lists for part in run]


def state(task):
    return task.get("status", {}).get("state")


def fold(events, task=None):
    """The task that an application builds from events, without asking whether they make sense."""
    task = dict(task or {})
    for event in events:
        match event:
            case {"task": snapshot}:
                task = dict(snapshot)
            case {"statusUpdate": update}:
                task |= {"id": update.get("taskId"), "status": update.get("status", {})}
            case {"artifactUpdate": update}:
                new, held = update.get("artifact", {}), list(task.get("artifacts", []))
                names = [each.get("artifactId") for each in held]
                at = [*names, new.get("artifactId")].index(new.get("artifactId"))
                if update.get("append") and at < len(held):
                    new = held[at] | {"parts": held[at].get("parts", []) + new.get("parts", [])}
                held[at : at + 1] = [new]
                task |= {"id": update.get("taskId"), "artifacts": held}
    return task


def complaint(trial, reading):
    """What is wrong, or None."""
    call = trial.scene.calls[-1]
    if trial.client == "holding" and _has_foreign_parts(reading.events, call.events):
        return "a held stream showed a part that is not the agent's"
    for events in [[event] for event in reading.events] if call.operation == "list" else [reading.events]:
        # An application may stop reading at a message, a pause or an end, so an exception after one comes too late.
        for at, event in enumerate(events, 1):
            is_last = at == len(events) and not reading.raised
            reopens = call.continues and at == 1 and "task" in event  # the task as it waited
            stops = "message" in event or state(fold([event])) in TERMINAL + PAUSED * (not reopens)
            if (is_last or stops) and (wrong := _judge(trial, events[:at], is_last=is_last)):
                return wrong
    return None


def _judge(trial, seen, *, is_last):
    *earlier, call = trial.scene.calls
    task, strict = fold(seen), trial.client == "strict"
    needs_verdict = strict or state(task) in TERMINAL or any("message" in event for event in seen)
    if not any(shown(seen).values()) or not (needs_verdict or _is_checked_quietly(trial, task)):
        return None
    if needs_verdict and not (task.get("id") in trial.accepted if "id" in task else trial.accepted):
        return "content was shown without an accepted verdict"
    true = [each for each in call.events if call.operation != "list" or each["task"]["id"] == task.get("id")]
    if _has_foreign_parts(seen, true):
        return "a part was shown that is not the agent's"
    if "message" in seen[-1] and not is_last:
        return None  # the rest is judged at the next stop
    before = {"artifacts": fold(event for each in earlier for event in each.events).get("artifacts", [])}
    # The agent's own stream may have more than one stop, but must not be cut short at a pause.
    stops = TERMINAL + PAUSED * (not is_last)
    ends = [true[:at] for at in range(1, len(true) + 1) if at == len(true) or state(fold(true[:at])) in stops]
    ends += [true[-1:]] * ("task" in true[-1])  # a closing task stands by itself
    if not any(_agrees(call, seen, shown(seen, before), shown(end, before)) for end in ends):
        return "the content is not what the agent sent"
    return None


def _is_checked_quietly(trial, task):
    """Unless it is strict, a client lets through a polled running task, and an unsigned pause from a stranger."""
    if state(task) in PAUSED:
        return len(trial.scene.calls) > 1 or trial.client == "holding"
    return trial.scene.calls[-1].operation not in ("get", "list")


def _has_foreign_parts(seen, true):
    known = pieces(true)
    return any(part not in known for part in pieces(seen))


def _agrees(call, seen, content, truth):
    if call.operation == "subscribe" and not any("task" in event for event in seen):
        content["artifacts"] = _with_what_was_missed(content["artifacts"], truth["artifacts"])
    if call.operation not in ("send", "stream") and content["said"] in ([], [content["status"]]):
        content["said"] = truth["said"]  # a task that is read again may show no history
    return _once(content) == _once(truth)


def _once(content):
    """Some servers end the history with the status message."""
    return content | {"said": [each for each, _ in groupby(content["said"])]}


def _with_what_was_missed(held, true):
    """A subscription that does not open with the task may lack artifacts."""
    return true if held == [each for each in true if each in held] else held
