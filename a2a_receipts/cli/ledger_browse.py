"""ledger list, show and export. They report what was recorded, and verify nothing."""

import argparse
import csv
import json
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from ..base.encoding import printable, timestamp
from ..base.errors import ConfigError, LedgerUnavailable
from ..base.limits import Limits
from ..format.claims import CALLER, STATEMENTS, claims_of
from ..format.receipt import SHA256_HEX
from ..ledger import archive
from ..ledger.acknowledgements import find_acknowledgements, find_signatures
from ..ledger.feed import Feed
from ..ledger.lineage import Step, find_issued, find_received, name_of, not_found, walk
from ..ledger.reader import Filter, Issued, LedgerReader, Received, damaged, is_a_time, stored_object, stored_receipt
from ..ledger.spans import ISSUED, RECEIVED
from . import ACCEPTED
from .ledger_follow import follow
from .progress import print_lines

_COLUMNS = ("kind", "number", "stored_at", "issuer", "task_id", "state", "result", "reason", "accepted", "content_id")
_AS_RECORDED = "These are verdicts as recorded at the time. To check anew: ledger audit, or ledger bundle and verify."
_FORMULA = re.compile(r"(?:^|(?<=;))(?=[ \"]*[-=+@\uff0b\uff0d\uff1d\uff20])")
_INDENTED_LEVELS = 16


def list_rows(reader: LedgerReader, args: argparse.Namespace) -> int:
    found = False
    for row in _rows(reader, args, received=not args.issued):
        facts, found = _facts(row), True
        print(json.dumps(facts) if args.json else f"{facts['stored_at']}  {_in_words(facts)}")
    if not found:
        print("No receipts match.", file=sys.stderr)
    return ACCEPTED


def show(reader: LedgerReader, args: argparse.Namespace) -> int:
    tops = find_issued(reader, args.name) or find_received(reader, args.name)
    if not (tops or next(_archived(reader, args.name), None)):
        raise not_found(args.name)
    if args.json:
        print_lines(json.dumps(_step_facts(step)) for step in walk(reader, tops))
        print_lines(json.dumps(_step_facts(step) | {"role": role}) for role, step in _callers_steps(reader, tops))
        print_lines(json.dumps(_content_facts(each) | _content(each)) for each in _archived(reader, args.name))
        return ACCEPTED
    print_lines(json.dumps(stored_receipt(row), indent=2) for row in tops)
    print()
    print_lines(map(_branch, walk(reader, tops)))
    print_lines(f"{role}: {_branch(step)}" for role, step in _callers_steps(reader, tops))
    print_lines(["", _AS_RECORDED] if tops else ["It has no receipt yet."])
    for each in _archived(reader, args.name):
        facts = _content_facts(each)
        signed = f"under the receipt {facts['content_id']}" if each.content_id else "not under a receipt"
        heading = f"Archived at {facts['stored_at']} until {facts['expires_at']}, {signed}:"
        print_lines(["", heading, json.dumps(_content(each), indent=2)])
    return ACCEPTED


def export(reader: LedgerReader, args: argparse.Namespace) -> int:
    if args.json and args.format == "csv":
        raise ConfigError("give only one of --json and --format csv")
    if args.follow or args.cursor is not None:
        if args.format == "csv":
            raise ConfigError("--follow and --cursor write JSON Lines; leave out --format csv")
        # Received ones first, since strangers' do not stay, and since a receipt comes before those that cite it.
        sides = [
            side
            for side, unwanted in ((RECEIVED, args.issued or args.caller is not None), (ISSUED, args.received))
            if not unwanted
        ]
        return follow(reader, args, Feed(reader.log_id, (args.cursor or "").strip(), sides, _filter(args)), _facts)
    rows = _rows(reader, args, received=args.received or args.result is not None)
    if args.format == "csv":
        writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
        writer.writerow(_COLUMNS)
        writer.writerows([_cell(value) for value in _facts(row).values()] for row in rows)
        return ACCEPTED
    left_out = 0
    for row in rows:
        if row.receipt is None and isinstance(row, Received):
            left_out += 1
        else:  # in ASCII, since the canonical form leaves raw some characters that terminals obey
            print(json.dumps(stored_object(row, row.receipt), separators=(",", ":")))
    if left_out:
        print(f"Left out: {left_out} of which only the verdict was kept; see ledger list.", file=sys.stderr)
    return ACCEPTED


def _callers_steps(reader: LedgerReader, tops: Sequence[Issued | Received]) -> Iterator[tuple[str, Step]]:
    for receipt in (stored_receipt(row) for row in tops if isinstance(row, Issued)):
        for cited, row in find_signatures(reader, receipt):
            yield "signature", Step(0, cited, row)
        for row in find_acknowledgements(reader, receipt):
            yield "acknowledgement", Step(0, name_of(stored_receipt(row)), row)


def _rows(reader: LedgerReader, args: argparse.Namespace, *, received: bool) -> Iterator[Issued | Received]:
    only, received = _filter(args), received and args.caller is None  # anyone can write such a claim in their own
    return chain(() if args.received else reader.issued(only), reader.received(only) if received else ())


def _filter(args: argparse.Namespace) -> Filter:
    if args.issued and args.result:
        raise ConfigError("only received receipts have a recorded result; ledger audit checks the issued ones")
    if args.issuer is not None and not args.issuer.isprintable():
        raise ConfigError("--issuer takes a DID")
    claims = [tuple(each.split("=", 1)) for each in args.claim]
    if not all(each[0] for each in claims):
        raise ConfigError("--claim takes a claim's type, alone or as in a2a.outcome=failed")
    if args.caller is not None and (args.received or args.result):
        raise ConfigError("--caller finds issued receipts; find the caller's own with --received --issuer")
    claims += [] if args.caller is None else [(CALLER, args.caller)]
    return Filter(args.task, None, args.issuer, args.since, args.until, args.result, args.context, tuple(claims))


def _archived(reader: LedgerReader, name: str) -> Iterator[archive.Archived]:
    under_receipt = archive.read(reader.database, content_id=name) if SHA256_HEX.fullmatch(name) else ()
    return chain(under_receipt, archive.read(reader.database, name))


def _content_facts(kept: archive.Archived) -> dict[str, Any]:
    if not (is_a_time(kept.stored_at) and is_a_time(kept.expires_at)):
        raise LedgerUnavailable(f"entry {kept.number} of the archive is damaged")
    times = {"stored_at": timestamp(kept.stored_at), "expires_at": timestamp(kept.expires_at)}
    return {"kind": "content", **times, "issuer": kept.issuer, "content_id": kept.content_id or None}


def _content(kept: archive.Archived) -> dict[str, Any]:
    """Not read strictly: it lies some levels deeper than it did in the traffic, and an agent may repeat a member."""
    try:
        content = json.loads(kept.content)
        return {name: content[name] for name in ("request", "replies")}
    except (ValueError, LookupError, TypeError, RecursionError):
        raise LedgerUnavailable(f"entry {kept.number} of the archive is damaged") from None


def _facts(row: Issued | Received) -> dict[str, Any]:
    if not is_a_time(row.stored_at):
        raise damaged(row)
    verdict = stored_object(row, row.verdict) if isinstance(row, Received) else {}
    receipt = stored_receipt(row) if isinstance(row, Issued) or row.receipt is not None else None
    outcomes = [each for kind in STATEMENTS for each in claims_of(receipt, kind)] if receipt else []
    return {
        "kind": "issued" if isinstance(row, Issued) else "received",
        "number": row[0],
        "stored_at": timestamp(row.stored_at),
        "issuer": row.issuer if isinstance(row.issuer, str) else None,
        "task_id": (receipt or verdict).get("task_id"),
        "state": outcomes[0].get("detail") if outcomes else None,
        **{name: verdict.get(name) for name in ("result", "reason", "accepted")},
        "content_id": (receipt or verdict).get("content_id"),
    }


def _in_words(facts: dict[str, Any]) -> str:
    text = {name: "-" if value is None else printable(str(value)) for name, value in facts.items()}
    status = text["state"]
    if facts["kind"] == "received":
        status = f"{text['result']}, {'accepted' if facts['accepted'] else 'not accepted'}"
    # A stranger's text comes last, where it cannot pass for one of the other fields.
    return f"{text['kind']} {text['number']}  {status}  {text['content_id']}  {text['issuer']}  task {text['task_id']}"


def _step_facts(step: Step) -> dict[str, Any]:
    place = {"depth": step.depth, "repeated": step.repeated}
    if step.row is None:
        return place | {"kind": "missing", "issuer": step.cited[0], "content_id": step.cited[1]}
    return place | _facts(step.row) | {"receipt": None if step.repeated else stored_receipt(step.row)}


def _branch(step: Step) -> str:
    margin = "   " * min(step.depth - 1, _INDENTED_LEVELS) + "+- " if step.depth else ""
    margin += f"(level {step.depth}) " if step.depth > _INDENTED_LEVELS else ""
    if step.row is None:
        return f"{margin}not in this ledger  {printable(step.cited[1], 64)}  {printable(step.cited[0])}"
    return margin + ("(shown above) " if step.repeated else "") + _in_words(_facts(step.row))


def _cell(value: Any) -> str:
    """Spreadsheets run a cell that starts like a formula. Some split at a semicolon, even within quotes."""
    text = "" if value is None else printable(value, Limits.id_chars) if isinstance(value, str) else json.dumps(value)
    return _FORMULA.sub("'", text)
