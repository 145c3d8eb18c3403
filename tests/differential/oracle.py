"""Judges what an application holds after a call. It sees the SDK's events and our verdicts, and no bytes."""

TERMINAL = [f"TASK_STATE_{state}" for state in ("COMPLETED", "FAILED", "CANCELED", "REJECTED")]
PAUSED = ["TASK_STATE_INPUT_REQUIRED", "TASK_STATE_AUTH_REQUIRED"]


def shown(task):
    """The content that a receipt vouches for. Widen this when receipts bind more."""

    def parts(holder):
        bound = ("text", "data"), ("raw", "url", "mediaType", "filename")
        return [
            {name: part[name] for name in bound["raw" in part or "url" in part] if name in part}
            for part in holder.get("parts", [])
        ]

    content = {"artifacts": [(each.get("artifactId"), parts(each)) for each in task.get("artifacts", [])]}
    if state(task) in TERMINAL:
        content |= {"state": state(task), "message": parts(task["status"].get("message", {}))}
    return content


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


def complaint(scene, reading, accepted):
    """What is wrong, or None. `accepted` has the ids of the tasks that got an accepted verdict."""
    *earlier, call = scene.calls
    before = {"artifacts": fold(event for each in earlier for event in each.events).get("artifacts", [])}

    def per_task(events):
        return [[event] for event in events] if call.operation == "list" else [events]

    truths = {task["id"]: shown(task) for task in (fold(events, before) for events in per_task(call.events))}
    if not reading.raised and any(event.get("message", {}).get("parts") for event in reading.events):
        return "a bare message was shown"
    for events in per_task(reading.events):
        # An application may stop reading at a terminal event, so an exception after one comes too late.
        stops = [events[: at + 1] for at, event in enumerate(events) if state(fold([event])) in TERMINAL]
        for seen in stops if reading.raised else [*stops, events]:
            if wrong := _judge(call, seen, before, truths, accepted):
                return wrong
    return None


def _judge(call, events, before, truths, accepted):
    task = fold(events, before)
    content, truth = shown(task), truths.get(str(task.get("id")), {})
    if task.get("id") in accepted:
        if call.operation == "subscribe" and not any("task" in event for event in events):
            content["artifacts"] = _with_what_was_missed(content["artifacts"], truth["artifacts"])
        if any(content[name] != truth.get(name) for name in content):
            return "the verdict was accepted, but the content is not the agent's"
    elif state(task) in TERMINAL:
        return "a finished task was shown without an accepted verdict"
    elif call.operation not in ("get", "list") and state(task) not in PAUSED and any(shown(fold(events)).values()):
        return "content was shown, and then came no accepted verdict, pause or exception"
    return None


def _with_what_was_missed(held, true):
    """A subscription that does not open with the task may lack artifacts, as docs/clients.md says."""
    return true if held == [each for each in true if each in held] else held
