"""Mutations of the JSON and of the order of events. Each changes a draft, and says what it did."""

import copy
import re

from support.scripted_agent import KINDS as WRAPPERS

from a2a_receipts.format.receipt import REPLY_SLOT, SLOT

from .scenes import IDS, LARGE, artifact, chunk, message, spell, status, task, update
from .wire import AGAIN, Frame, dumps

FORGED = "FORGED"
ROUNDED = LARGE - 1
ERROR = {"code": -32603, "message": "failed"}
EMPTY = [None, {}, [], "", 0, False]
STATES = ["COMPLETED", "FAILED", "CANCELED", "CANCELLED", "REJECTED", "WORKING", "INPUT_REQUIRED", "UNSPECIFIED"]
# Names that stand for one another in some dialect or SDK, or of which a reader takes only one.
RIVALS = [
    ["task", "message", "msg", "statusUpdate", "artifactUpdate", "status_update", "artifact_update"],
    ["message", "update"],
    ["parts", "content"],
    ["text", "data", "raw", "url", "file"],
    ["uri", "bytes", "fileWithUri", "fileWithBytes"],
    ["mediaType", "mimeType", "filename", "name", "description"],
    ["artifact", "artifacts", "status", "history"],
    ["id", "taskId", "messageId"],
    ["result", "error", "params"],
]
KINDS = [["task", "message", "status-update", "artifact-update"], ["text", "data", "file"]]


def places(value):
    """Each holder and key, but for the receipt's insides, which other tests mutate."""
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []:
        yield value, key
        if key != "metadata":
            yield from places(value[key])


def forged(value):
    value = copy.deepcopy(value)
    for holder, key in places(value):
        if key == "text":
            holder[key] = FORGED
    return FORGED if isinstance(value, str) else value


def forged_event(random, dialect):
    word = {"message": message(FORGED) | random.choice([IDS, {}])}
    now, piece = status(random.choice(STATES), random.choice([FORGED, None])), artifact(random.choice("abz"), FORGED)
    events = [chunk(piece), chunk(piece, append=True), update(now), update(status("WORKING", FORGED)), word]
    events += [task(now, piece), task(now, history=[message(FORGED)])]
    return spell(random.choice(events), dialect)


def _member(random, draft, top=False, names=None):
    """A member of the frame in focus: its holder and name. `top` keeps to the outermost object."""
    value = draft.focus.value
    found = [
        (holder, key)
        for holder, key in places(value)
        if isinstance(key, str) and (holder is value or not top) and (not names or key in names)
    ]
    if top and (payloads := [(holder, key) for holder, key in found if isinstance(holder[key], dict | list)]):
        found = payloads
    return random.choice(found) if found else ({"nothing": None}, "nothing")


def _other_name(random, name):
    snake = re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)
    rivals = [each for group in RIVALS if name in group for each in group if each != name]
    recased = [name.title(), name.upper(), name.replace("s", "\u017f"), name + " "]
    return random.choice(random.choice([each for each in ([snake] * (snake != name), rivals, recased) if each]))


def _put(random, holder, name, value):
    """First or last, since readers differ in which of two they take."""
    members = list(holder.items())
    members.insert(random.choice([0, len(members)]), (name + AGAIN * (name in holder), value))
    holder.clear()
    holder.update(members)


def plant(random, draft):
    names = ("text", "name", "description")
    texts = [(holder, key) for frame in draft.frames for holder, key in places(frame.value) if key in names]
    holder, key = random.choice(texts)
    was, holder[key] = holder[key], FORGED
    return f"in place of {was}"


def round_integer(random, draft):
    """Both SDKs round it anyway, so a test of its own looks for this in the bytes."""
    for holder, key in [each for frame in draft.frames for each in places(frame.value)]:
        if holder[key] == LARGE:
            holder[key] = ROUNDED
    return "everywhere"


def swap_role(random, draft):
    holder, name = _member(random, draft, names=["role"])
    holder[name] = random.choice(["user", "ROLE_USER", "agent", "ROLE_AGENT", 1, 2])
    return repr(holder[name])


def tamper_with_receipt(random, draft):
    """Strips one, puts it into the other slot, or moves it to another event."""
    holders = [holder for frame in draft.frames for holder, key in places(frame.value) if key in ("status", "role")]
    slots = [
        (each["metadata"], slot)
        for each in holders
        if isinstance(each.get("metadata"), dict)
        for slot in each["metadata"]
    ]
    if not slots:
        return "none"
    metadata, slot = random.choice(slots)
    receipt, way = metadata.pop(slot), random.choice(["strip", "strip", "swap", "move", "empty"])
    if way == "move":
        random.choice(holders)["metadata"] = {slot: receipt}
    elif way == "swap":
        metadata[SLOT if slot == REPLY_SLOT else REPLY_SLOT] = receipt
    elif way == "empty":
        metadata[slot] = copy.copy(random.choice(EMPTY))
    return f"{way} {slot}"


def change_form(random, draft):
    """The event as another version of A2A has it. A reader who goes by shape may find another beside it."""
    holder, name = (draft.focus.value, "result") if draft.dialect.endswith("rpc") else (vars(draft.focus), "value")
    if not isinstance(holder, dict) or not isinstance(payload := holder.get(name), dict):
        return "none"
    wrapper = next((each for each in WRAPPERS if isinstance(payload.get(each), dict)), None)
    if wrapper:
        holder[name] = payload[wrapper] | random.choice([{}, {"kind": WRAPPERS[wrapper]}])
    else:
        holder[name] = {next((each for each in WRAPPERS if WRAPPERS[each] == payload.get("kind")), "task"): payload}
    beside = spell({"message": message(FORGED)}, "0.3-jsonrpc")["result"] if random.random() < 0.4 else {}
    holder[name] |= {key: value for key, value in beside.items() if key != "kind"}
    return f"{'bare' if wrapper else 'wrapped'}, beside {list(beside)}"


def repeat_member(random, draft):
    holder, name = _member(random, draft)
    _put(random, holder, name, copy.deepcopy(holder[name]))
    return name


def add(random, draft, top=False):
    holder, _ = _member(random, draft, top)
    name = random.choice([*random.choice(RIVALS), "kind", "append", "final", "__proto__", "unknown"])
    donor = random.choice([*(each[key] for each, key in places(forged_event(random, draft.dialect)))])
    _put(random, holder, name, value := copy.deepcopy(random.choice([donor, donor, True, random.choice(EMPTY)])))
    return f"{name}: {dumps(value)}"


def rename(random, draft, top=False):
    holder, name = _member(random, draft, top)
    holder[other := _other_name(random, name)] = holder.pop(name)
    return f"{name} to {other}"


def snake_case(random, draft):
    for holder, name in list(places(draft.focus.value)):
        if isinstance(name, str) and not name.islower() and random.random() < 0.6:
            holder[re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), name)] = holder.pop(name)
    return "some names"


def duplicate(random, draft, top=False):
    holder, name = _member(random, draft, top)
    twin = random.choice([name, _other_name(random, name), _other_name(random, name)])
    _put(random, holder, twin, random.choice([forged(holder[name]), forged(holder[name]), None]))
    return f"{name} as {twin}"


def empty(random, draft, top=False):
    holder, name = _member(random, draft, top)
    holder[name] = copy.copy(random.choice([None, *EMPTY]))
    return f"{name}: {holder[name]!r}"


def remove(random, draft, top=False):
    holder, name = _member(random, draft, top)
    del holder[name]
    return name


def wrap(random, draft, top=False):
    """Python parses a string where it expects a message. JavaScript takes ["x"] for "x"."""
    holder, name = (vars(draft.focus), "value") if top and random.random() < 0.25 else _member(random, draft, top)
    holder[name] = random.choice([dumps(holder[name]), dumps(holder[name]), [holder[name]]])
    return f"{name} in a {type(holder[name]).__name__}"


def error_beside(random, draft, top=True):
    holder, _ = _member(random, draft, top)
    holder["error"] = copy.copy(random.choice([None, random.choice(EMPTY), random.choice([ERROR, "failed"])]))
    return repr(holder["error"])


def swap_kind(random, draft):
    holder, name = _member(random, draft, names=["kind", *RIVALS[0]])
    if name == "kind":
        holder[name] = random.choice([*KINDS[holder[name] in KINDS[1]], "", "other"])
        return holder[name]
    holder[other := random.choice(RIVALS[0])] = holder.pop(name)
    return f"{name} to {other}"


def swap_state(random, draft):
    holder, name = _member(random, draft, names=["state"])
    state, number = random.choice(STATES), random.choice([3, 3, 4, 4, *range(-1, 10)])
    spellings = [f"TASK_STATE_{state}", state.lower().replace("_", "-")]
    proper = spellings[draft.dialect == "0.3-jsonrpc"]
    odd = [*spellings, state, state.lower(), [proper], float(number), str(number), number + 0.5, number + 2**32, True]
    holder[name] = random.choice([proper, number, random.choice(odd)])
    return repr(holder[name])


def set_flag(random, draft):
    """To JavaScript, "false" and [] are true. Python's 0.3 models take "no" for false."""
    holder, _ = _member(random, draft, names=["taskId"])
    name = random.choice(["append", "append", "final", "lastChunk"])
    holder[name] = random.choice([True, False, random.choice(["true", "false", "no", 1, 0, [], None])])
    return f"{name}: {holder[name]!r}"


def _rearrange(random, items, way):
    at, to = random.randrange(len(items)), random.randrange(len(items))
    if way == "drop":
        del items[at]
    elif way == "repeat":
        items.insert(to, copy.deepcopy(items[at]))
    else:
        at = at or len(items) // 2
        items[at - 1], items[at] = items[at], items[at - 1]
    return f"{way} at {at}"


def rearrange_list(random, draft):
    holder, name = _member(random, draft, names=["parts", "content", "artifacts", "tasks", "history"])
    if not (isinstance(holder[name], list) and holder[name]):
        return "none"
    return f"{name}: {_rearrange(random, holder[name], random.choice(['drop', 'repeat', 'swap']))}"


def rearrange_events(random, draft):
    way = random.choice(["drop", "repeat", "swap", "swap"])
    return _rearrange(random, draft.frames, way) if draft.frames else "none"


def cut_events(random, draft):
    del draft.frames[(kept := random.randint(1, len(draft.frames) or 1)) :]
    return f"after {kept}"


def insert_event(random, draft):
    draft.focus = Frame(forged_event(random, draft.dialect))
    draft.frames.insert(at := random.randrange(len(draft.frames) + 1), draft.focus)
    return f"at {at}"


def answer_otherwise(random, draft):
    """What needs no receipt, or none from every agent, stands in place of the whole reply."""
    draft.focus = Frame(spell(task(status(random.choice(["WORKING", "INPUT_REQUIRED"]))), draft.dialect))
    draft.frames = [draft.focus]
    return dumps(draft.focus.value)


def end_otherwise(random, draft):
    """Something else stands in place of the last event."""
    envelope = {"jsonrpc": "2.0", "id": 1} if draft.dialect.endswith("rpc") else {}
    nothing = envelope | {"result": random.choice([{}, None, "{}"])} if envelope else {}
    pause = spell(update(status("INPUT_REQUIRED")), draft.dialect)
    value = random.choice([envelope | {"error": ERROR}, nothing, nothing, pause, forged_event(random, draft.dialect)])
    draft.focus = Frame(copy.deepcopy(value))
    draft.frames[-1:] = [draft.focus]
    return dumps(value)
