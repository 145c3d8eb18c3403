"""Marking a passage as covered is a security claim. Every place in real files is changed, to try to break it."""

import json
import os
from copy import deepcopy
from random import Random

import pytest
from support import ROOT
from support.command_line import issue
from support.saved_calls import SavedCalls, asking, in_tokens, said
from support.scripted_agent import DIALECTS, hello
from support.verifiers import by_javascript

from a2a_receipts.format.receipt import REPLY_SLOT, SLOT

ROUNDS = int(os.environ.get("MUTATIONS", 1000))
FORGED = "Mallory"
WORDS = ("text", "name", "description")
LARGE = 2**70 + 1


def parts_of_every_kind(dialect):
    data, url = {"b": [1, 2.5], "a": "data"}, "https://files.example/b"
    if dialect.startswith("1.0"):
        return [{"data": data}, {"data": {"n": LARGE}}, {"raw": "aGk=", "filename": "a.txt"}, {"url": url}]
    if dialect == "0.3-rest":
        files = [{"fileWithBytes": "aGk=", "name": "a.txt"}, {"fileWithUri": url}]
        return [{"data": {"data": data}}, {"data": {"data": {"n": LARGE}}}, *({"file": each} for each in files)]
    files = [{"bytes": "aGk=", "name": "a.txt"}, {"uri": url}]
    return [{"data": data}, {"data": {"n": LARGE}}, *({"file": each} for each in files)]


def with_everything(dialect):
    def message(text):
        return said(text) | {"role": "agent" if dialect == "0.3-jsonrpc" else "ROLE_AGENT", "metadata": {"m": "note"}}

    async def script(turn):
        turn.task["history"].append(message("thinking"))
        turn._tell("statusUpdate", {"status": {"state": "TASK_STATE_WORKING", "message": message("thinking")}})
        turn.chunk("draft")
        turn.task["artifacts"].clear()
        turn.chunk("Paid ")
        turn.chunk("100", append=True)
        parts = [{"text": "labelled", "filename": "label", "metadata": {"p": "note"}}, *parts_of_every_kind(dialect)]
        artifact = {"artifactId": "a2", "name": "invoice", "description": "for May", "parts": parts, "more": "unknown"}
        turn.task["artifacts"].append(artifact)
        turn._tell("artifactUpdate", {"artifact": artifact})
        status = {"state": "TASK_STATE_COMPLETED", "message": message("done"), "timestamp": "2026-01-01T00:00:00Z"}
        turn.task["status"] = status
        turn._tell("statusUpdate", {"status": status})
        turn.raw(None)

    return script


async def with_pauses(turn):
    turn.chunk("Checking")
    for question in ("Which account?", "Are you sure?"):
        turn._tell("statusUpdate", {"status": {"state": "TASK_STATE_AUTH_REQUIRED", "message": said(question)}})
        turn.status("WORKING")
        turn.chunk(f" step {len(question)}", append=True)
    turn.status("COMPLETED")


class Calls(SavedCalls):
    async def record_scripts(self, agent, url):
        take = agent._take  # it reads only text, and keeps no role

        def take_whole(message):
            task_id = take(message | {"parts": [{"text": ""}]})
            agent.tasks[task_id]["history"][-1] = message
            return task_id

        agent._take = take_whole
        for how, flags in (("whole", []), ("stream", ["--stream"])):
            scripts = {"everything": with_everything(agent.dialect), "tokens": in_tokens, "pause": asking}
            for name, agent.script in scripts.items():
                more = ["--data", json.dumps({"account": LARGE})] * (name == "everything")
                task_id = await self.save(f"{agent.dialect} {name} {how}", url, *flags, *more)
            agent.script, agent.opens_with_task = hello, False
            await self.save(f"{agent.dialect} resumed {how}", url, *flags, "--task", task_id)
            agent.opens_with_task = True
        agent.script = with_pauses
        await self.save(f"{agent.dialect} pauses stream", url, "--stream")
        agent.event = ("message", said("No task"))
        await self.save(f"{agent.dialect} message", url)


def by_first_rules(value, identity):
    """The same traffic, with the only claims that the first release made."""
    if type(value) is list:
        return [by_first_rules(each, identity) for each in value]
    if type(value) is not dict:
        return value
    if SLOT not in value:
        return {name: by_first_rules(each, identity) for name, each in value.items()}
    kept = [each for each in value[SLOT]["claims"] if each["type"] in ("a2a.outcome", "a2a.request")]
    claims = [{name: each[name] for name in ("type", "detail", "evidence_sha256")} for each in kept]
    return {SLOT: issue(identity, value[SLOT]["task_id"], claims)}


def text_of(value):
    if "stream" not in value:
        return json.dumps(value)
    return "".join(f"data: {json.dumps(each)}\n\n" for each in value["stream"])


class Corpus:
    """By name: evidence files, and the tasks and streams in them as they would be saved alone."""

    def __init__(self, folder):
        calls = Calls(folder)
        self.documents, self.files = calls.documents, {}
        for name, file in calls.files.items():
            file = {"version": 1} | {member: file[member] for member in ("format", "request", "replies")}
            self.add(name, file)
            if "everything" in name or "resumed" in name:
                self.add(f"{name}, first rules", by_first_rules(file, calls.identity))

    def add(self, name, file):
        reply = file["replies"][-1]
        self.files[f"{name}, evidence"] = file
        self.files[f"{name}, alone"] = {"stream": reply["events"]} if "events" in reply else reply["body"]

    def verdicts(self, values):
        jobs = [{"kind": "file", "text": text_of(each), "options": {"didDocuments": self.documents}} for each in values]
        return [(each["verdicts"] or [None])[0] for each in by_javascript(jobs)]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return Corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module")
def honest(corpus):
    return dict(zip(corpus.files, corpus.verdicts(corpus.files.values()), strict=True))


def places_in(value, path=()):
    members = value.items() if type(value) is dict else enumerate(value) if type(value) is list else ()
    for name, inner in members:
        if name not in (SLOT, REPLY_SLOT):
            yield (*path, name), inner
            yield from places_in(inner, (*path, name))


def forgeries(value):
    """What could stand in this value's place."""
    if type(value) is str:
        return [value + FORGED, "TWFsbG9yeQ=="] if value == "aGk=" else [value + FORGED]
    if type(value) in (int, float):
        return [value + 1, float(value)]
    if type(value) is dict:
        message = said(FORGED) | {"content": []}
        added = [{"text": FORGED}, {"name": FORGED}, {"filename": FORGED}, {"message": message}, {"history": [message]}]
        return [FORGED, dict(reversed(value.items())), *(value | each for each in added)]
    if type(value) is list and value:
        copies = [json.loads(json.dumps(each).replace('"text": "', f'"text": "{FORGED}')) for each in value]
        inserted = [[*value[:at], copy, *value[at:]] for at, copy in enumerate(copies)]
        return [FORGED, value[::-1], value + value[-1:], *inserted]
    return [not value]


def edited(file, path, new=None):
    holder = file = deepcopy(file)
    for name in path[:-1]:
        holder = holder[name]
    if new is None:
        del holder[path[-1]]
    else:
        holder[path[-1]] = new
    return file


def edits_of(file):
    return [(path, new) for path, value in places_in(file) for new in (None, *forgeries(value))]


def covered(verdict, *labels):
    chosen = [each for each in verdict["passages"] if each["covered"] and (not labels or each["label"] in labels)]
    return [(each["label"], each["text"]) for each in chosen]


def fault(before, after, new):
    """What is wrong with the marks on an edited file, if anything."""
    if not (after and after["accepted"]):
        return after and covered(after) and "something is covered in a file that is not accepted"
    # A task that is read again may show none of its messages, and the verdict says so. A caller's may always be absent.
    droppable = ["Caller's message"]
    if "that the reply shows all of the agent's messages" in after["not_checked"]:
        droppable += ["Earlier message", "Messages"]
    if not set(covered(after)) <= set(covered(before)):
        return "new text is covered"
    kept = [[each for each in covered(verdict) if each[0] not in droppable] for verdict in (before, after)]
    if kept[0] != kept[1]:
        return "covered text was changed"
    if FORGED in json.dumps(new) and FORGED not in json.dumps([after["passages"], after["uncovered"]]):
        return "the forgery is accepted, and is not shown as uncovered"


@pytest.mark.parametrize("dialect", [*DIALECTS, "official"])
def test_no_covered_passage_can_be_changed_and_no_change_is_covered(corpus, honest, dialect):
    names = [name for name in corpus.files if name.startswith(dialect) and honest[name]["accepted"]]
    edits = [(name, *edit) for name in names for edit in edits_of(corpus.files[name])]
    edits = Random(17).sample(edits, min(len(edits), ROUNDS // 4))
    verdicts = corpus.verdicts(edited(corpus.files[name], path, new) for name, path, new in edits)
    faults = [
        f"{found}: {name} {path} {json.dumps(new)[:80]}"
        for (name, path, new), after in zip(edits, verdicts, strict=True)
        if (found := fault(honest[name], after, new))
    ]
    assert not faults, f"{len(faults)} of {len(edits)}:\n" + "\n".join(faults[:40])
    assert 0.1 < sum(bool(each and each["accepted"]) for each in verdicts) / len(edits) < 0.9


def reworded(value, words):
    if type(value) is list:
        return [reworded(each, words) for each in value]
    if type(value) is dict:
        return {
            name: each + FORGED if name in WORDS and each == words else reworded(each, words)
            for name, each in value.items()
        }
    return value


def test_words_are_covered_exactly_if_changing_them_fails_the_check(corpus, honest):
    edits = [
        (name, words)
        for name, file in corpus.files.items()
        if honest[name]["accepted"]
        for words in sorted({each for path, each in places_in(file) if path[-1] in WORDS and each})
    ]
    verdicts = corpus.verdicts(reworded(corpus.files[name], words) for name, words in edits)
    marks = [any(words in text for _, text in covered(honest[name])) for name, words in edits]
    assert [edit for edit, mark, after in zip(edits, marks, verdicts, strict=True) if mark == after["accepted"]] == []
    assert set(marks) == {True, False}


def test_no_signature_that_the_platform_cannot_check_looks_like_tampering(corpus, honest):
    names = [name for name in corpus.files if honest[name]["accepted"]]
    job = {"kind": "file", "options": {"didDocuments": corpus.documents}}
    jobs = [job | {"text": text_of(corpus.files[name]), "signatures": count} for name in names for count in (0, 1)]
    reports = by_javascript(jobs)
    for report in reports:
        (verdict,) = report["verdicts"]
        found = report["exit_code"], verdict["standing"], [each["code"] for each in verdict["next"]]
        assert found == ((2, "none", ["NO_ALGORITHM"]) if report["lacked"] else (0, "accepted", []))
        assert not (report["lacked"] and covered(verdict))
    assert {each["lacked"] for each in reports[1::2]} == {True, False}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_all_that_was_said_is_shown_and_the_rules_decide_what_is_covered(honest, dialect):
    def marks(name):
        return [(each["label"], each["text"], each["covered"]) for each in honest[f"{dialect} {name}"]["passages"]]

    data, large = 'labelled\n{"a": "data", "b": [1, 2.5]}', f'{{"n": {LARGE}}}'
    files = "[file: a.txt, 2 bytes]\n[file: https://files.example/b]"
    assert marks("everything stream, evidence") == [
        ("Request", f'Pay 100\n{{"account": {LARGE}}}', True),
        ("Earlier message", "thinking", True),
        ("Replaced artifact", "draft", True),
        ("Artifact", "Paid 100", True),
        ("Artifact's name", "invoice", True),
        ("Artifact's description", "for May", True),
        ("Artifact", f"{data}\n{large}\n{files}", True),
        ("Status message", "done", True),
    ]
    assert marks("everything stream, first rules, evidence") == [
        ("Request", "Pay 100", True),
        ("Request", f'{{"account": {LARGE}}}', False),
        ("Earlier message", "thinking", False),
        ("Replaced artifact", "draft", False),
        ("Artifact", "Paid 100", True),
        ("Artifact's name", "invoice", False),
        ("Artifact's description", "for May", False),
        ("Artifact", data, True),
        ("Artifact", large, False),
        ("Artifact", files, True),
        ("Status message", "done", True),
    ]
    assert marks("tokens stream, evidence")[1:] == [("Messages", "Send 250", True)]
    uncovered = {each["text"] for each in honest[f"{dialect} everything whole, alone"]["uncovered"]}
    assert {"note", "label", "unknown", "2026-01-01T00:00:00Z"} <= uncovered
    assert not uncovered & {"invoice", "100", "thinking", "a.txt"}


def test_a_task_that_the_first_release_signed():
    task, documents = (
        json.loads((ROOT / f"tests/released/v1/{name}.json").read_text()) for name in ("task", "documents")
    )
    edits = edits_of(task)
    texts = [json.dumps(each) for each in (task, *(edited(task, *edit) for edit in edits))]
    reports = by_javascript([{"kind": "file", "text": each, "options": {"didDocuments": documents}} for each in texts])
    before, *after = ((each["verdicts"] or [None])[0] for each in reports)
    assert covered(before, "Artifact")
    assert [found for (_, new), each in zip(edits, after, strict=True) if (found := fault(before, each, new))] == []
