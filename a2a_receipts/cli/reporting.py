"""Verdicts in words, as JSON and as an exit code. Any text in a receipt or a file name may be a stranger's."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..base.encoding import printable
from ..evidence.check import Report
from ..format.results import INVALID, UNVERIFIABLE_KEY, Reason
from ..verify.chain import Chain, Link, LinkState
from ..verify.verdict import RefusalCode, Verdict
from . import ACCEPTED, FAILED, REFUSED, UNVERIFIABLE
from .checking import Checked
from .records import STANDARD_INPUT

_HEADINGS = {
    ACCEPTED: "VALID, accepted",
    REFUSED: "VALID, but refused",
    UNVERIFIABLE: "UNVERIFIABLE_KEY, not accepted",
    FAILED: "INVALID",
}
KEY_ADVICE = {
    Reason.DID_UNRESOLVABLE: "This neither proves nor disproves the receipt. "
    "Try again later, or give the issuer's document with --did-documents.",
    Reason.KEY_NOT_IN_DID_DOCUMENT: "The issuer does not publish this key under that id, so anyone could have signed.",
    Reason.KEY_REVOKED: "A revoked key vouches for nothing, whatever date the receipt shows.",
}
_BUNDLE_ADVICE = (
    "A bundle does not vouch for its own keys. Give the issuer's document with --did-documents, "
    "fetch it with --resolver web, or believe the bundle's with --trust-bundle-documents."
)
_BROKEN_LINKS = {
    LinkState.MISSING: "it is not among the receipts given",
    LinkState.WRONG_ISSUER: "that receipt is from another issuer",
    LinkState.NOT_ACCEPTED: "no copy of it was accepted",
    LinkState.UNVERIFIABLE: "its key could not be checked",
}
_SENTENCE_CHARS = 1000
_INDENTED_LEVELS = 16  # deeper rows carry a number, or a long chain's output would grow with its square


def exit_code(verdict: Verdict) -> int:
    return {INVALID: FAILED, UNVERIFIABLE_KEY: UNVERIFIABLE}.get(verdict.result, ACCEPTED if verdict else REFUSED)


def heading(verdict: Verdict) -> str:
    return _HEADINGS[exit_code(verdict)]


def causes(verdict: Verdict) -> list[str]:
    failed = [] if verdict.reason is Reason.KEY_RESOLVED else [(str(verdict.reason), verdict.detail)]
    return [printable(f"{code}: {detail}", _SENTENCE_CHARS) for code, detail in (*failed, *verdict.refusals)]


def signed_by(verdict: Verdict) -> str:
    assert verdict.issuer and verdict.receipt
    task_id, issued_at = printable(verdict.receipt["task_id"]), printable(verdict.receipt["issued_at"])
    unfinished = {"pause": f"a pause of task {task_id}", "progress": f"task {task_id} while it ran"}
    subject = (unfinished | {"message": "a message"}).get(verdict.kind or "", f"task {task_id}")
    return f"signed by {printable(verdict.issuer)} for {subject}, dated {issued_at}"


class Tally:
    """What is kept of verdicts that have been printed."""

    def __init__(self) -> None:
        self.counts: Counter[int] = Counter()
        self.broken_links: list[Link] = []
        self._not_checked: dict[str, None] = {}

    def add(self, code: int, not_checked: Iterable[str]) -> None:
        self.counts[code] += 1
        self._not_checked.update(dict.fromkeys(not_checked))

    @property
    def exit_code(self) -> int:
        links = [UNVERIFIABLE if link.state is LinkState.UNVERIFIABLE else FAILED for link in self.broken_links]
        return min({*self.counts, *links} - {ACCEPTED}, default=ACCEPTED)  # 1 outranks 3, and 3 outranks 4

    def not_checked(self) -> list[str]:
        title = "Not checked:" if self.counts.total() == 1 else "Not checked, for some or all of these:"
        return [title, *(f"  - {each}" for each in self._not_checked)] if self._not_checked else []

    def summary(self) -> list[str]:
        parts = [f"{self.counts[code]} {title}" for code, title in _HEADINGS.items() if self.counts[code]]
        lines = [f"{self.counts.total()} checked: {'; '.join(parts)}"] if self.counts.total() > 1 else []
        return lines + ([f"Links that do not hold: {len(self.broken_links)}"] if self.broken_links else [])


def in_words(checked: Checked) -> list[str]:
    verdict = checked.verdict
    notes = causes(verdict)
    if verdict.reason in KEY_ADVICE and not (verdict.refusals or verdict.as_of):  # no retry would lift a refusal
        in_bundle = checked.part and verdict.reason is Reason.DID_UNRESOLVABLE
        notes.append(_BUNDLE_ADVICE if in_bundle else KEY_ADVICE[verdict.reason])
    if verdict.issuer and verdict.receipt:
        notes.append(signed_by(verdict))
    if verdict.as_of:
        notes += verdict.as_of.notes
    if checked.report is not None:
        notes += [*_callers_part(checked.report), *_content(checked.report)]
    if checked.in_held_checkpoint:
        notes.append("It lies in a checkpoint that you held.")
    elif checked.in_held_checkpoint is not None and (
        verdict.reason is Reason.KEY_REVOKED or any(each.code == RefusalCode.KEY_EXPIRED for each in verdict.refusals)
    ):
        notes.append("It lies in no checkpoint that you held.")
    return [f"{_place(checked)}: {heading(verdict)}", *(f"  {note}" for note in notes)]


def _callers_part(report: Report) -> Iterator[str]:
    signatures = [("request", report.caller)] if report.caller is not None else []
    for what, verdict in (*signatures, *(("acknowledgement of the answer", each) for each in report.acknowledgements)):
        if verdict:
            dated = " No timestamp covers that." if verdict.as_of and not verdict.as_of.time else ""
            yield f"The {what} was signed by {printable(verdict.issuer or '')}.{dated}"
            yield from (f"  {note}" for note in (verdict.as_of.notes if verdict.as_of else ()))
        else:
            yield f"Nothing shows who signed the {what}: {'; '.join(causes(verdict))}"


def _content(report: Report) -> Iterator[str]:
    """Each line of it is marked, so that none can pass for one of ours."""
    for title, text in (("Asked:", report.asked), ("Answered:", report.answer)):
        if text is not None:
            yield from (title, *(f"  | {line}" for line in text.rstrip("\n").split("\n")))


def in_json(checked: Checked, links: Sequence[Link] | None = None) -> str:
    verdict = checked.verdict
    more: dict[str, Any] = {"file": checked.file, "line": checked.line, "item": checked.item}
    if checked.part:
        more |= {"part": checked.part, "in_held_checkpoint": checked.in_held_checkpoint}
    if checked.report is not None:
        report, caller = checked.report, checked.report.caller
        more |= {"asked": report.asked, "answer": report.answer, "caller": None if caller is None else caller.to_json()}
        more["acknowledgements"] = [each.to_json() for each in report.acknowledgements]
    if links is not None:
        more["upstream"] = [{"issuer": one.issuer, "content_id": one.content_id, "link": one.state} for one in links]
        # A script that reads only `accepted` must not miss a broken link.
        if broken := sum(link.state is not LinkState.HOLDS for link in links):
            verdict = verdict.refused(
                RefusalCode.BROKEN_LINK, f"of the receipts that it cites, {broken} could not be confirmed"
            )
    return json.dumps(verdict.to_json() | more)


def as_tree(chain: Chain, found: Sequence[Checked]) -> Iterator[str]:
    for depth, shows, repeated in chain.rows():
        margin = "   " * min(depth - 1, _INDENTED_LEVELS) + "+- " if depth else ""
        margin += f"(level {depth}) " if depth > _INDENTED_LEVELS else ""
        if isinstance(shows, Link):
            cited = f"receipt {printable(shows.content_id, 64)} of {printable(shows.issuer)}"
            yield f"{margin}{shows.state} link to {cited}: {_BROKEN_LINKS[shows.state]}"
        elif (verdict := found[shows].verdict) and verdict.receipt:
            name = f"{printable(verdict.issuer or '')}, task {printable(verdict.receipt['task_id'])}"
            yield f"{margin}{name}: {'shown above' if repeated else heading(verdict)} ({_place(found[shows])})"
        else:
            yield from in_words(found[shows])


def _place(checked: Checked) -> str:
    name = "standard input" if checked.file == STANDARD_INPUT else printable(checked.file, _SENTENCE_CHARS)
    name += (f":{checked.line}" if checked.line else "") + (f", item {checked.item}" if checked.item else "")
    return f"{name}, {checked.part}" if checked.part else name
