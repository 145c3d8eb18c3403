"""Gives each receipt or task in a file its verdict. Nothing is printed here."""

import logging
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from ..base import telemetry
from ..base.encoding import printable
from ..base.errors import Malformed
from ..evidence.check import Report, Rules, check_file
from ..evidence.file import Evidence, is_evidence
from ..evidence.request import answering
from ..evidence.stream import LATER_TURN, UnreadableEvent, check_stream, values_in
from ..format.results import Reason
from ..ledger.bundle_check import OtherLog
from ..verify.binding import ambiguous
from ..verify.trust import Trust
from ..verify.verdict import RefusalCode, Verdict
from ..verify.verifier import Verifier
from . import strangers
from .evidence_keys import verifier_for
from .opening import Broken, Piece, Stream, open_pieces
from .records import POSITION, Record, parse
from .shapes import TaskList, is_error_reply, is_traffic, strays_in, task_list

_HEADERS = "the HTTP status and headers"
_BETWEEN_EVENTS = "any text between the stream's A2A events: comments, ids, keep-alives and events of other names"
_WHOLE_LIST = "whether the list is complete"
_NEEDS_THE_TASK = "Fetch the finished task with GetTask, and give that."
_NEEDS_ARTIFACTS = "A list shows receipts only if it was asked for with includeArtifacts. Ask for such a list."


class Checked(NamedTuple):
    file: str
    line: int | None  # None for a verdict on the whole file
    item: int | None  # counted from 1, within a JSON array
    verdict: Verdict
    part: str | None = None  # its role in a bundle
    in_held_checkpoint: bool | None = None
    report: Report | None = None  # beside an evidence file's main verdict
    needs: str | None = None  # what to ask for, if the file may be honest and only lacks something


class Unread(NamedTuple):
    """What is none of ours, and so gets no verdict."""

    file: str
    line: int | None
    item: int | None
    error: str


_Place = tuple[str, int, int | None]
Job = tuple[str, Piece, bool]  # a file's name, a piece of it, and whether HTTP headers came first


def keep_verdicts_out_of_the_log() -> None:
    """A client logs each refusal. With no handler at all, that would repeat ours on standard error."""
    if not telemetry.log.hasHandlers():
        telemetry.log.addHandler(logging.NullHandler())


def jobs_in(name: str, file: BinaryIO) -> Iterator[Job]:
    """Gives at least one, so that a file with nothing in it cannot pass."""
    pieces, has_headers = open_pieces(file)
    return ((name, piece, has_headers) for piece in pieces)


async def check_job(verifier: Verifier, job: Job, trust: Trust, rules: Rules) -> list[Checked | Unread]:
    """Gives at least one."""
    file, piece, has_headers = job
    found: list[Checked | Unread]
    if isinstance(piece, Record):
        found = await _check_record(verifier, file, piece, trust, rules)
    elif isinstance(piece, Stream):
        verdict = _by_rules(await _check_stream(verifier, piece, rules.dialect), rules)
        lacks_turns = verdict.issuer and any(each.detail.endswith(LATER_TURN) for each in verdict.refusals)
        needs = _NEEDS_THE_TASK if lacks_turns and len(verdict.refusals) == 1 else None
        found = [Checked(file, piece.line, None, verdict, needs=needs)]
    elif isinstance(piece, Broken):
        found = [Checked(file, piece.line, None, Verdict(Reason.MALFORMED, piece.cause))]
    else:
        found = [Unread(file, None, None, piece.why)]
    for each in found if has_headers else ():
        if isinstance(each, Checked) and each.verdict.receipt:
            each.verdict.not_checked += (_HEADERS,)
    return found


async def _check_record(
    verifier: Verifier, file: str, record: Record, trust: Trust, rules: Rules
) -> list[Checked | Unread]:
    try:
        value = parse(record, verifier.limits.body_bytes)
    except Malformed as error:
        return [Checked(file, record.line, None, Verdict(Reason.MALFORMED, str(error)))]
    found: list[Checked | Unread] = []
    for item, each in enumerate(value, 1) if type(value) is list and value else [(None, value)]:
        place = file, record.line, item
        if is_evidence(each):
            found += await _check_evidence(verifier_for(each, verifier, trust, rules), place, each, rules)
        elif seems := strangers.by_value(each):
            found.append(Unread(*place, strangers.no_verdict(seems)))
        elif not is_traffic(each):
            found.append(Checked(*place, _by_rules(await verifier.verify_value(each), rules)))
        elif (listed := task_list(each)) is None:
            found.append(Checked(*place, _by_rules(await _check(verifier, each, rules.dialect), rules)))
        else:
            found += await _check_list(verifier, place, listed, rules)
    return found


def _by_rules(verdict: Verdict, rules: Rules) -> Verdict:
    """For what is not an evidence file, which must not seem to have passed a check that was never made."""
    if rules.tsa_roots:
        verdict = verdict.refused(RefusalCode.NOT_TIMESTAMPED, "only an evidence file can hold a timestamp")
    if rules.held:
        verdict = verdict.refused(RefusalCode.NOT_IN_BUNDLE, "only a bundle can be compared with a --checkpoint")
    return answering(verdict, rules.asked)


async def _check_evidence(
    verifier: Verifier, place: _Place, evidence: Evidence, rules: Rules
) -> list[Checked | Unread]:
    keep_verdicts_out_of_the_log()
    report = await check_file(evidence, verifier, rules)
    if isinstance(report.undecided, OtherLog):
        return [Unread(*place, str(report.undecided))]

    def needs(role: str | None, verdict: Verdict) -> str | None:
        return str(report.undecided) if report.undecided and (role == "bundle" or verdict.issuer) else None

    return [
        Checked(*place, verdict, role, is_held, report if verdict is report.verdict else None, needs(role, verdict))
        for role, verdict, is_held in report.parts
    ]


async def _check_stream(verifier: Verifier, stream: Stream, dialect: str | None) -> Verdict:
    try:
        verdict = await check_stream(stream.frames, verifier, dialect)
    except UnreadableEvent as error:
        line, cause = stream.starts[error.index], str(error)
        try:
            parse(Record(line, stream.frames[error.index].data), verifier.limits.body_bytes)
        except Malformed as slip:
            cause = POSITION.sub("", str(slip)).rstrip()  # its columns are those of the data, not of the file
        return Verdict(Reason.MALFORMED, f"the event on line {line} cannot be read: {cause}")
    if verdict.receipt is None:
        return verdict
    strays = {name for value in values_in(stream.frames) for name in strays_in(value)}
    return _without(strays, verdict).leaving_open(_BETWEEN_EVENTS)


async def _check_list(verifier: Verifier, place: _Place, listed: TaskList, rules: Rules) -> list[Checked | Unread]:
    tasks, strays = listed
    if not tasks and strays:
        return [Checked(*place, Verdict(Reason.MALFORMED, f"{printable(min(strays))} stands beside an empty list"))]
    found: list[Checked | Unread] = []
    for item, task in enumerate(tasks, 1):
        verdict = _without(strays, await _check(verifier, task, rules.dialect))
        if verdict.receipt:
            verdict = verdict.leaving_open(_WHOLE_LIST)
        needs = _NEEDS_ARTIFACTS if verdict.reason is Reason.NO_RECEIPT and not task.get("artifacts") else None
        found.append(Checked(*place[:2], place[2] or item, _by_rules(verdict, rules), needs=needs))
    return found or [Unread(*place, "this is an empty list of tasks")]


async def _check(verifier: Verifier, value: Any, dialect: str | None) -> Verdict:
    """Nothing passes that the file's next reader could take for something else."""
    if type(value) is not dict:
        return Verdict(Reason.MALFORMED, "a task is a JSON object")
    verdict = await verifier.verify_task(value, dialect=dialect)
    if verdict.receipt is None and is_error_reply(value):
        verdict.detail = "the agent answered with an error, and nobody signs those"
    return _without(strays_in(value), verdict) if verdict.receipt else verdict


def _without(strays: set[str], verdict: Verdict) -> Verdict:
    if strays and verdict.receipt and not verdict.refusals:
        return ambiguous(verdict, Malformed(f"the receipt does not cover the member {printable(min(strays))}"))
    return verdict
