"""Verdicts in words, as JSON and as an exit code. Any text in a receipt or a file name may be a stranger's."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..base.encoding import printable
from ..evidence.check import Report
from ..evidence.stream import LATER_TURN
from ..format.claims import claims_of
from ..format.results import INVALID, UNVERIFIABLE_KEY, Reason
from ..ledger.checkpoint import CHECKPOINT
from ..verify.binding import UNBOUND
from ..verify.chain import Chain, Link, LinkState
from ..verify.verdict import RefusalCode, Verdict
from . import ACCEPTED, FAILED, REFUSED, UNVERIFIABLE, USAGE
from .checking import Checked, Unread
from .records import STANDARD_INPUT

_HEADINGS = {
    ACCEPTED: "VALID, accepted",
    REFUSED: "VALID, but refused",
    UNVERIFIABLE: "UNVERIFIABLE_KEY, not accepted",
    FAILED: "INVALID",
}
_NEEDS_MORE, _NO_VERDICT = "not accepted, more is needed", "no verdict"
_NOT_AS_SIGNED = (RefusalCode.OUTCOME_MISMATCH, RefusalCode.TASK_MISMATCH)
_CHANGED = ": this is not what was signed"
KEY_ADVICE = {
    Reason.DID_UNRESOLVABLE: "This neither proves nor disproves the receipt. "
    "Try again later, or give the issuer's document with --did-documents.",
    Reason.KEY_NOT_IN_DID_DOCUMENT: "The issuer does not publish this key under that id, so anyone could have signed. "
    "If your copy of its DID document is old, get the current one.",
    Reason.KEY_REVOKED: "A revoked key vouches for nothing, whatever date the receipt shows. "
    "Ask the issuer to sign with a current key.",
}
_BUNDLE_ADVICE = (
    "An evidence file does not vouch for its own keys. Give the issuer's document with --did-documents, "
    "fetch it with --resolver web, or believe the file's with --trust-bundle-documents."
)
_OLD_DOCUMENT = (
    "The DID document that you gave has no such signing key. It may be out of date, as after a key rotation: "
    "get the issuer's current one and check again. If that lacks the key too, anyone could have signed."
)
_OWN_DOCUMENT = (
    "A {} is its own document, but with --did-documents nothing else is consulted. Check it without that option."
)
_IS_CHECKPOINT = (
    "This is a ledger's checkpoint, not a task's receipt. To check a bundle by it, give it as --checkpoint."
)
_NO_URL = "If the tenant was in the URL, the body alone cannot match. The evidence file of `call --save` holds both."
_OTHER_RECEIPTS = "the content behind the file's other receipts: only the answer's was compared"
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


class Printed(NamedTuple):
    text: str
    code: int
    heading: str
    not_checked: tuple[str, ...] = ()
    sameness: tuple[str, str] | None = None  # of what has no verdict, whose repeats are not worth printing


def printed(found: Sequence[Checked | Unread], *, as_json: bool) -> list[Printed]:
    """For the results of one job."""
    shown = {_id(each) for each in found if isinstance(each, Checked) and each.report and each.verdict.kind}
    return [_printed(each, shown, as_json=as_json) for each in found]


def _printed(each: Checked | Unread, shown: set[tuple[Any, ...]], *, as_json: bool) -> Printed:
    if isinstance(each, Unread):
        if as_json:
            return Printed(without_verdict(*each), USAGE, _NO_VERDICT)
        words = f"{_place(each)}: {_NO_VERDICT}\n  {printable(each.error, _SENTENCE_CHARS)}"
        return Printed(words, USAGE, _NO_VERDICT, sameness=(each.file, each.error))
    left_open = each.verdict.not_checked
    if each.part and any(item == each.item for item, _ in shown):  # or the answer itself would seem unchecked
        other = () if _id(each) in shown or each.part.endswith("checkpoint") else (_OTHER_RECEIPTS,)
        left_open = (*(note for note in left_open if note != UNBOUND), *other)
    text = in_json(each) if as_json else "\n".join(in_words(each))
    return Printed(text, exit_code(each.verdict), _heading(each), left_open)


def _id(checked: Checked) -> tuple[Any, ...]:
    return checked.item, (checked.verdict.receipt or {}).get("content_id")


def _heading(checked: Checked) -> str:
    return _NEEDS_MORE if checked.needs else heading(checked.verdict)


def without_verdict(file: str, line: int | None, item: int | None, error: str) -> str:
    empty: dict[str, Any] = {"result": None, "reason": None, "accepted": False, "refusals": []}
    return json.dumps(empty | {"error": error, "file": file, "line": line, "item": item})


class Tally:
    """What is kept of verdicts that have been printed."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._codes: set[int] = set()
        self.broken_links: list[Link] = []
        self._not_checked: dict[str, None] = {}
        self._last: tuple[str, str] | None = None

    def add(self, batch: Iterable[Printed]) -> list[str]:
        """Gives the texts to print."""
        texts = []
        for each in batch:
            self.counts[each.heading] += 1
            self._codes.add(each.code)
            self._not_checked.update(dict.fromkeys(each.not_checked))
            if each.sameness is None or each.sameness != self._last:
                texts.append(each.text)
            self._last = each.sameness
        return texts

    @property
    def exit_code(self) -> int:
        links = [UNVERIFIABLE if link.state is LinkState.UNVERIFIABLE else FAILED for link in self.broken_links]
        # Anyone can add an item that gets no verdict, so its code must not hide another's failure.
        found = {*self._codes, *links}
        return next((code for code in (FAILED, UNVERIFIABLE, REFUSED, USAGE) if code in found), ACCEPTED)

    def not_checked(self) -> list[str]:
        title = "Not checked:" if self.counts.total() == 1 else "Not checked, for some or all of these:"
        return [title, *(f"  - {each}" for each in self._not_checked)] if self._not_checked else []

    def summary(self) -> list[str]:
        parts = [
            f"{self.counts[each]} {each}"
            for each in (*_HEADINGS.values(), _NEEDS_MORE, _NO_VERDICT)
            if self.counts[each]
        ]
        lines = [f"{self.counts.total()} checked: {'; '.join(parts)}"] if self.counts.total() > 1 else []
        return lines + ([f"Links that do not hold: {len(self.broken_links)}"] if self.broken_links else [])


def in_words(checked: Checked) -> list[str]:
    verdict = checked.verdict
    notes = causes(verdict)
    if checked.needs and (checked.part or checked.report is not None):
        notes = [printable(checked.needs, _SENTENCE_CHARS)] if checked.part == "bundle" else []
    elif checked.needs:
        lacks_turns = any(each.detail.endswith(LATER_TURN) for each in verdict.refusals)
        notes = [*([f"{RefusalCode.PARTIAL_VIEW}: {LATER_TURN}"] if lacks_turns else notes), checked.needs]
    elif verdict.reason in KEY_ADVICE and not (verdict.refusals or verdict.as_of):  # no retry would lift a refusal
        notes.append(_key_advice(checked))
    elif verdict.next_step and not (verdict.as_of or verdict.reason is Reason.MALFORMED):  # these name their own
        notes.append(verdict.next_step)
    notes += [_NO_URL for each in verdict.refusals if "another tenant" in each.detail and checked.report is None]
    if verdict.issuer and verdict.receipt:
        notes.append(signed_by(verdict))
        notes += [_IS_CHECKPOINT] if not checked.part and claims_of(verdict.receipt, CHECKPOINT) else []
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
    if checked.report and checked.report.grew:
        notes.append("The log grew from each checkpoint that you hold.")
    changed = _CHANGED if any(each.code in _NOT_AS_SIGNED for each in verdict.refusals) else ""
    return [f"{_place(checked)}: {_heading(checked)}{changed}", *(f"  {note}" for note in notes)]


def _key_advice(checked: Checked) -> str:
    verdict = checked.verdict
    if verdict.reason is Reason.KEY_NOT_IN_DID_DOCUMENT and verdict.key_source == "pinned documents":
        return _OLD_DOCUMENT
    if verdict.reason is Reason.DID_UNRESOLVABLE:
        if verdict.detail.startswith(("did:key:", "did:jwk:")) and verdict.detail.endswith("among those given"):
            return _OWN_DOCUMENT.format(verdict.detail[:7])
        if checked.part or (checked.report is not None and verdict.detail.endswith("among those given")):
            return _BUNDLE_ADVICE
    return KEY_ADVICE[verdict.reason]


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
    if checked.needs:
        more["needs"] = checked.needs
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


def _place(checked: Checked | Unread) -> str:
    name = "standard input" if checked.file == STANDARD_INPUT else printable(checked.file, _SENTENCE_CHARS)
    name += (f":{checked.line}" if checked.line else "") + (f", item {checked.item}" if checked.item else "")
    return f"{name}, {checked.part}" if isinstance(checked, Checked) and checked.part else name
