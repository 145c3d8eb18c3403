"""Evidence files and bundles: all of one is accepted, or none."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from .answer import answer_passages, passages_text
from .basics import MAX_FILE, NoVerdict, Object, Stop, need
from .callers import CALLERS_CLAIMS, check_acknowledgement, check_request_signature
from .documents import Trust
from .exchange import Exchange
from .file import demand_file_shape, transcript_of
from .jsontext import parse
from .log import OTHER_LOG, Undecided, check_log
from .receipts import FILES_WORD, NO_TASK, check_receipt, claims_of
from .request import Request, answering
from .verdicts import Verdict, no_verdict, refuse, stopped, verdict

AS_OF_COMMAND = "a2a-receipts verify FILE --as-of-timestamp --tsa-root PEM"
OF_THE_TASK = ("entry", "receipt")
Cited = tuple[str, str]


def receipts_of(parts: list[Verdict], *roles: str) -> dict[Cited, Object]:
    found = [each["receipt"] for each in parts if each["part"] in roles]
    named = {(each["issuer"], each["content_id"]): each for each in found}
    need(len(named) == len(found), "a receipt is in the file twice")
    return named


def follow_citations(file: Object, parts: list[Verdict]) -> set[Cited]:
    """Gives the cited receipts that the file lacks."""
    answer, receipts = receipts_of(parts, "answer"), receipts_of(parts, *OF_THE_TASK, "upstream")
    waiting = [*answer]
    if "task_id" in file:
        waiting = [
            name for name, each in receipts_of(parts, *OF_THE_TASK).items() if each["task_id"] == file["task_id"]
        ]
        need(waiting, "the file has no receipt for its task")
        need(len({issuer for issuer, _ in waiting}) == 1, "the task's receipts are from different issuers")
        need(answer.keys() <= {*waiting}, "the answer's receipt is not among those of the task that the file names")
    receipts, reached = receipts | answer, {*waiting}
    while waiting:
        for claim in claims_of(receipts[waiting.pop()], "a2a.upstream"):
            issuer, content_id = (
                each if type(each) is str else "" for each in map(claim.get, ("detail", "evidence_sha256"))
            )
            if (cited := (issuer, content_id)) in receipts and cited not in reached:
                waiting.append(cited)
            reached.add(cited)
    need(receipts.keys() <= reached, "a receipt is neither for the task nor cited")
    return reached - receipts.keys()


def listed_parts(file: Object, trust: Trust) -> Iterator[Verdict]:
    listed = [("entry", each["receipt"]) for each in file.get("entries", ())]
    listed += [("receipt", each) for each in file.get("receipts", ())]
    listed += [("upstream", each) for each in file.get("upstream", ())]
    listed += [("checkpoint", file["checkpoint"])] if "checkpoint" in file else []
    for role, receipt in listed:
        found = check_receipt(partial(lambda each: each, receipt), trust) | {"part": role}
        if found["result"] == "VALID" and claims_of(receipt, *CALLERS_CLAIMS.values()):
            refuse(found, "WRONG_KIND", "a caller's signature or acknowledgement is no receipt of an agent's")
        yield found


def is_for_the_task(part: Verdict, file: Object) -> bool:
    """Any other entry is a cited receipt, which answers another request."""
    is_listed = part["part"] in OF_THE_TASK and "receipt" in part
    return part["part"] == "answer" or (is_listed and part["receipt"]["task_id"] == file.get("task_id"))


def stop_at_worst(parts: list[Verdict]) -> None:
    for each in sorted(parts, key=lambda each: each["result"] != "INVALID"):
        need(each["result"] == "VALID", f"{each['part']}: {each['detail']}", each["reason"])


def left_open(file: Object, trust: Trust) -> list[str]:
    has_log = "checkpoint" in file
    notes = {
        "where the request was sent: the file's URL is only its holder's word": "request" in file,
        "the task's content, which the file does not hold": "request" not in file,
        "whether the log holds other receipts for this task": has_log,
        "whether the log was rewritten: that takes a checkpoint that you hold": has_log and not trust.checkpoints,
        f"the file's RFC 3161 timestamps: that takes {AS_OF_COMMAND}": file.get("timestamps"),
        f"the file's did:webvh logs: that takes {AS_OF_COMMAND}": file.get("did_logs"),
    }
    return [note for note, applies in notes.items() if applies]


def judge_parts(file: Object, parts: list[Verdict], trust: Trust) -> Verdict:
    if not all("receipt" in each for each in parts):
        stop_at_worst(parts)
    absent = ["the cited receipts that the file lacks"] if follow_citations(file, parts) else []
    if "checkpoint" in file:
        check_log(file, parts, trust)
    stop_at_worst(parts)
    problems = [(True, one["code"], f"{each['part']}: {one['detail']}") for each in parts for one in each["refusals"]]
    problems += [(bool(trust.checkpoints) and "checkpoint" not in file, "NOT_IN_BUNDLE", "the file has no proofs")]
    main = min(parts, key=lambda each: (each["part"] != "answer", each["receipt"]["task_id"] != file.get("task_id")))
    return verdict("KEY_RESOLVED", main["detail"], problems, absent) | {name: main[name] for name in ("kind", "issuer")}


def content_of(file: Object, parts: list[Verdict], exchange: Exchange | None, trust: Trust) -> Object:
    """The caller's receipts decide nothing: the agent said what it said, whoever asked."""
    ours = {
        each["receipt"]["content_id"]: each["receipt"] for each in parts if each["part"] in (*OF_THE_TASK, "answer")
    }
    shown: Object = {
        "acknowledgements": [check_acknowledgement(each, ours, trust) for each in file.get("acknowledgements", ())]
    }
    if exchange is None:
        return shown
    request, answer = exchange.request, next(each for each in parts if each["part"] == "answer")
    if request.signature is not None:
        shown["caller"] = check_request_signature(request, answer, trust)
    said = answer_passages(exchange.events, answer["receipt"], request.message_id)
    asked = passages_text([request.parts]) if request.digest else None
    return shown | {"asked": asked, "answer": passages_text(said) if said else None}


def verify_evidence(data: bytes, trust: Trust, dialect: str | None = None) -> Verdict:
    try:
        return check_evidence(parse(data, MAX_FILE), trust, dialect)
    except Stop as stop:
        return stopped(stop)


def check_evidence(file: Any, trust: Trust, dialect: str | None, asked: Request | None = None) -> Verdict:
    """A verdict on the whole, with the verdicts on its receipts as `parts`. Only an accepted one shows content."""
    parts: list[Verdict] = []
    notes: list[str] = []
    exchange = None
    try:
        demand_file_shape(file)
        notes = left_open(file, trust)
        trust = replace(trust, bundled=file.get("did_documents", {}) if trust.believes_files else None)
        parts += listed_parts(file, trust)
        if "request" in file:
            request, replies = transcript_of(file)
            need(dialect in (None, request.dialect), f"the request is not in the dialect {dialect}")
            parts.append((exchange := Exchange(request, trust)).check(replies) | {"part": "answer"})
        parts = [answering(each, asked) if is_for_the_task(each, file) else each for each in parts]
        whole = judge_parts(file, parts, trust)
    except Stop as stop:
        whole = stopped(stop)
        if isinstance(stop, Undecided) and not any(each["refusals"] or each["result"] == "INVALID" for each in parts):
            why = stop.args[1]
            whole = no_verdict(NoVerdict(why)) if why == OTHER_LOG else whole | {"needs": why}
        elif isinstance(stop, Undecided):  # what is missing must not hide what is wrong
            faults = [
                f"{each['part']}: {fault['detail']}"
                for each in parts
                for fault in ([each] if each["result"] == "INVALID" else each["refusals"])
            ]
            whole["detail"] = f"{'; '.join(faults)}. Besides, {whole['detail']}"
    whole |= {"asked": None, "answer": None, "caller": None, "acknowledgements": []}
    whole |= content_of(file, parts, exchange, trust) if whole["accepted"] else {}
    callers = [each for each in (whole["caller"], *whole["acknowledgements"]) if each]
    notes += [FILES_WORD for each in callers if FILES_WORD in each["not_checked"]]
    notes = [note for each in parts for note in each["not_checked"] if note != NO_TASK] + whole["not_checked"] + notes
    for each in parts:
        if each["accepted"] and not whole["accepted"]:
            refuse(each, "BUNDLE_NOT_ACCEPTED", "another part of the file does not hold")
    return whole | {"not_checked": [*dict.fromkeys(notes)], "parts": parts}
