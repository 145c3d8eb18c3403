"""Verdicts in words and as JSON. Any text in a file may be a stranger's."""

from collections.abc import Iterator
from typing import Any

from .basics import without
from .verdicts import Verdict

KINDS = {"message": "a message", "pause": "an unfinished task", "progress": "an unfinished task"}


def printable(text: str) -> str:
    return text.encode("unicode_escape").decode()


def legible(text: str) -> str:
    return "".join(each if each.isprintable() or each == "\t" else printable(each) for each in text)


def causes(found: Verdict) -> list[str]:
    return [f"{each['code']}: {each['detail']}" for each in found["refusals"]]


def callers_part(found: Verdict) -> Iterator[str]:
    signatures = [("request", found["caller"])] if found.get("caller") else []
    for what, each in signatures + [
        ("acknowledgement of the answer", each) for each in found.get("acknowledgements", ())
    ]:
        why = "; ".join(causes(each)) or f"{each['reason']}: {each['detail']}"
        yield (
            f"the {what} was signed by {each['issuer']}"
            if each["accepted"]
            else f"nothing shows who signed the {what}: {why}"
        )


def place_of(found: Verdict) -> str:
    line, item = f":{found['line']}" if found["line"] else "", f", item {found['item']}" if found["item"] else ""
    return printable(found["file"] + line + item)


def describe(found: Verdict) -> str:
    if found["result"] is None:
        return f"{place_of(found)}: no verdict\n  {legible(found['error'])}"
    if "needs" in found:
        notes = [*causes(found), found["needs"], *found["advice"]]
        return "\n  ".join([f"{place_of(found)}: not accepted, more is needed", *map(printable, notes)])
    decision = "accepted" if found["accepted"] else "but refused" if found["result"] == "VALID" else "not accepted"
    if any(each["code"] in ("OUTCOME_MISMATCH", "TASK_MISMATCH") for each in found["refusals"]):
        decision += ": this is not what was signed"
    notes = [f"{found['reason']}: {found['detail']}"]
    notes += [f"this is {KINDS[found['kind']]}, not an outcome"] if found["kind"] in KINDS else []
    notes = [*map(printable, (*notes, *causes(found), *found["advice"], *callers_part(found)))]
    for title, text in (("Asked:", found.get("asked")), ("Answered:", found.get("answer"))):
        if text is not None:  # each line is marked, so that none can pass for one of ours
            notes += [title, *(f"  | {legible(line)}" for line in text.rstrip("\n").split("\n"))]
    notes += [f"not checked: {each}" for each in found["not_checked"]]
    return "\n  ".join([f"{place_of(found)}: {found['result']}, {decision}", *notes])


def without_receipts(value: Any) -> Any:
    if type(value) is dict:
        return {name: without_receipts(each) for name, each in without(value, "receipt").items()}
    return [*map(without_receipts, value)] if type(value) is list else value
