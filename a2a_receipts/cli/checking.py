"""Gives each receipt or task in a file its verdict. Nothing is printed here."""

import logging
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, NamedTuple

from ..base import telemetry
from ..base.encoding import printable
from ..base.errors import Malformed
from ..evidence.check import Report, Rules, check_file
from ..evidence.file import is_evidence
from ..format import jsontext
from ..format.receipt import SLOT
from ..format.results import Reason
from ..verify.binding import ambiguous, no_receipt
from ..verify.trust import Trust
from ..verify.verdict import RefusalCode, Verdict
from ..verify.verifier import Verifier
from ..wire.events import WRAPPERS
from .evidence_keys import verifier_for
from .records import Record

_TASK_CONTAINERS = {"result", "tasks", "status", "artifacts", "artifact", "history", "parts", *map(str.lower, WRAPPERS)}
_SIGNS_OF_A_RECEIPT = {"issuer", "subject_card", "claims", "issued_at", "content_id", "signature"}
_EVENT_STREAM_FIELDS = (b"data:", b"event:", b"id:", b"retry:", b":")
_FETCH_THE_TASK = "fetch the finished task with GetTask, and give that"
_NOT_READ = {  # by how a file begins
    _EVENT_STREAM_FIELDS: f"this is an event stream, which verify does not read; {_FETCH_THE_TASK}",
    (b"HTTP/",): f"this is an HTTP response; give its body alone or, if that is an event stream, {_FETCH_THE_TASK}",
}
_EMPTY_ARRAY = re.compile(rb"[ \t\r\n]*\[[ \t\r\n]*\][ \t\r\n]*")
_POSITION = re.compile(r"(?<=\(line )\d+(?=, column)")


class Checked(NamedTuple):
    file: str
    line: int | None  # None for a verdict on the whole file
    item: int | None  # counted from 1, within a JSON array
    verdict: Verdict
    part: str | None = None  # its role in a bundle
    in_held_checkpoint: bool | None = None
    report: Report | None = None  # beside an evidence file's main verdict


Job = tuple[str, Record | Checked]  # a file's name, and a record in it or a verdict that needs no more work


def keep_verdicts_out_of_the_log() -> None:
    """A client logs each refusal. With no handler at all, that would repeat ours on standard error."""
    if not telemetry.log.hasHandlers():
        telemetry.log.addHandler(logging.NullHandler())


def jobs_in(file: str, records: Iterable[Record]) -> Iterator[Job]:
    """Gives at least one, so that a file with nothing in it cannot pass."""
    empty = True
    for record in records:
        for openings, detail in _NOT_READ.items() if empty else ():
            if record.text and record.text.lstrip().startswith(openings):
                yield file, Checked(file, record.line, None, Verdict(Reason.MALFORMED, detail))
                return
        if not (record.text and _EMPTY_ARRAY.fullmatch(record.text)):
            empty = False
            yield file, record
    if empty:
        yield file, Checked(file, None, None, no_receipt("the file holds no receipts"))


async def check_job(verifier: Verifier, job: Job, trust: Trust, rules: Rules) -> AsyncIterator[Checked]:
    """Gives at least one verdict."""
    file, record = job
    if isinstance(record, Checked):
        yield record
        return
    try:
        value = _parse(record, verifier.limits.body_bytes)
    except Malformed as error:
        yield Checked(file, record.line, None, Verdict(Reason.MALFORMED, str(error)))
        return
    for item, each in enumerate(value, 1) if type(value) is list and value else [(None, value)]:
        if is_evidence(each):
            keep_verdicts_out_of_the_log()
            report = await check_file(each, verifier_for(each, verifier, trust, rules), rules)
            for role, verdict, is_held in report.parts:
                beside = report if verdict is report.verdict else None
                yield Checked(file, record.line, item, verdict, role, is_held, beside)
            continue
        verdict = await _check(verifier, each, rules.dialect)
        if rules.tsa_roots:
            verdict = verdict.refused(RefusalCode.NOT_TIMESTAMPED, "only an evidence file can hold a timestamp")
        if rules.held:  # or a bare receipt would seem to have passed a check that was never made
            verdict = verdict.refused(RefusalCode.NOT_IN_BUNDLE, "only a bundle can be compared with a --checkpoint")
        yield Checked(file, record.line, item, verdict)


async def _check(verifier: Verifier, value: Any, dialect: str | None) -> Verdict:
    """A file does not say what it holds, so nothing passes that its next reader could take for something else."""
    if type(value) is not dict or not _signs_of_traffic(value):
        return await verifier.verify_value(value)
    if member := _task_array(value):
        advice = f"give the array in its {member} member by itself, as from: jq .{member}"
        return Verdict(Reason.MALFORMED, f"this is a list of tasks, which verify does not read; {advice}")
    verdict = await verifier.verify_task(value, dialect=dialect)
    if verdict.receipt and not verdict.refusals and (strays := _strays(value)):
        return ambiguous(verdict, Malformed(f"the receipt does not cover the member {printable(min(strays))}"))
    return verdict


def _task_array(value: dict[str, Any]) -> str | None:
    result = value.get("result")
    if type(result) is dict and type(result.get("tasks")) is list:
        return "result.tasks"
    if type(value.get("tasks")) is list:
        return "tasks"
    return "result" if type(result) is list and "jsonrpc" in value else None


def _signs_of_traffic(value: dict[str, Any]) -> set[str]:
    """The members by which any reader could take this for A2A traffic, counting those that ignore the case of names.

    A receipt may have members of any name, so one object can be both. Passed as a receipt, it would seem to vouch for
    artifacts that nothing has compared with its claims.
    """
    return {
        spelled
        for spelled, member in value.items()
        if (name := spelled.casefold()) == "jsonrpc"
        or (name in _TASK_CONTAINERS and type(member) in (dict, list))
        or (name == "kind" and member in WRAPPERS.values())
        or (name == "metadata" and type(member) is dict and SLOT in member)
    }


def _strays(value: dict[str, Any], wrappers: tuple[str, ...] = ("result", "task", "message", "msg")) -> set[str]:
    """Anyone can add members to a genuine task or its wrappers. These would pass for a receipt or another payload."""
    found = _signs_of_traffic(value) | {name for name in value if name.casefold() in _SIGNS_OF_A_RECEIPT}
    for wrapper in wrappers:
        if type(value.get(wrapper)) is dict:
            return (found - {wrapper, "jsonrpc"}) | _strays(value[wrapper], wrappers[1:] if wrapper == "result" else ())
    return found - {"kind", "metadata"} - ({"status", "artifacts", "history"} if "status" in value else {"parts"})


def _parse(record: Record, limit: int) -> Any:
    if record.text is None:
        raise Malformed(f"a line or a JSON value is larger than {limit} bytes")
    try:
        return jsontext.loads(record.text.rstrip(b"\r\n"))
    except Malformed as error:  # the parser counts lines from the start of this record
        raise Malformed(_POSITION.sub(lambda line: str(int(line[0]) + record.line - 1), str(error))) from None
