"""Gives each receipt, task, stream or evidence file in a saved file its verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from .basics import MAX_FILE, MAX_RECEIPT_TEXT, NoVerdict, Stop
from .documents import Trust
from .evidence import check_evidence
from .file import is_evidence
from .jsontext import parse
from .opening import Stream, after_headers, pieces_of
from .parts import child
from .receipts import check_receipt
from .records import Line, lines_in
from .request import Request, answering
from .saved import listed_tasks, refuse_strays, signs_of_traffic
from .strangers import is_error_reply, named_as_foreign, seems_to_be
from .streams import LATER_TURN, verify_stream
from .tasks import check_task
from .verdicts import Verdict, no_verdict, refuse, stopped

NEEDS_TASK = "Fetch the finished task with GetTask, and give that."
NEEDS_ARTIFACTS = "A list shows receipts only if it was asked for with includeArtifacts. Ask for such a list."


def outside_bundle(found: Verdict, trust: Trust) -> Verdict:
    """A checkpoint that could not be compared must not seem to have passed."""
    is_unproved = trust.checkpoints and found["result"] == "VALID"
    return refuse(found, "NOT_IN_BUNDLE", "only a bundle has proofs") if is_unproved else found


@dataclass
class FileCheck:
    trust: Trust
    dialect: str | None = None
    request: Request | None = None

    def verdicts(self, file: BinaryIO) -> Iterator[Verdict]:
        """There is at least one. Each has its `line`, and its `item` in an array or a list."""
        lines, number = lines_in(file), 1
        try:
            first, has_headers = after_headers(lines)
            for piece in pieces_of(first, lines):
                number = piece.number
                for found in self.of_piece(piece):
                    found["not_checked"] += ["the HTTP status and headers"] * (has_headers and "receipt" in found)
                    yield {"line": number, "item": None} | found
        except Stop as stop:
            yield {"line": number, "item": None} | stopped(stop)
        except NoVerdict as why:
            yield {"line": None, "item": None} | no_verdict(why)

    def of_piece(self, piece: Line | Stream) -> Iterator[Verdict]:
        if isinstance(piece, Stream):
            found = self.as_asked(verify_stream(piece, self.trust, self.dialect))
            only_lacks_turns = [each["detail"] for each in found["refusals"]] == [LATER_TURN]
            yield found | ({"needs": NEEDS_TASK} if only_lacks_turns else {})
            return
        try:
            value = parse(piece.text.rstrip(b"\r\n"), MAX_FILE, line=piece.number)
        except Stop as stop:
            yield stopped(stop)
            return
        if type(value) is list and value:
            yield from (found | {"item": item} for item, each in enumerate(value, 1) for found in self.of_value(each))
        else:
            yield from self.of_value(value, len(piece.text))

    def of_value(self, value: Any, size: int = 0) -> Iterator[Verdict]:
        if is_evidence(value):
            yield check_evidence(value, self.trust, self.dialect, self.request)
        elif what := named_as_foreign(value):
            yield no_verdict(seems_to_be(what))
        elif listed := listed_tasks(value):
            yield from self.of_list(*listed)
        # A receipt may have members of any name. Passed as one, a task would seem to have been compared.
        elif signs_of_traffic(value) or (is_error_reply(value) and "signature" not in value):
            yield self.as_asked(check_task(value, self.trust, self.dialect))
        elif size > MAX_RECEIPT_TEXT:
            yield stopped(Stop("MALFORMED", f"the text is longer than {MAX_RECEIPT_TEXT} bytes"))
        else:
            yield self.as_asked(check_receipt(lambda: value, self.trust))

    def of_list(self, tasks: list[Any], beside: set[str]) -> Iterator[Verdict]:
        if not tasks and beside:
            yield stopped(Stop("MALFORMED", f"{min(beside)} stands beside an empty list"))
        elif not tasks:
            yield no_verdict(NoVerdict("this is an empty list of tasks"))
        for item, task in enumerate(tasks, 1):
            found = refuse_strays(check_task(task, self.trust, self.dialect), beside)
            found["not_checked"] += ["whether the list is complete"] if "receipt" in found else []
            if found["reason"] == "NO_RECEIPT" and not child(task, "artifacts"):
                found["needs"] = NEEDS_ARTIFACTS
            yield self.as_asked(found) | {"item": item}

    def as_asked(self, found: Verdict) -> Verdict:
        return answering(outside_bundle(found, self.trust), self.request)
