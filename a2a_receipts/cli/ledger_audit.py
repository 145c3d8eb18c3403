"""ledger audit: prints findings as they come, then a summary."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from ..base.encoding import printable
from ..format.results import UNVERIFIABLE_KEY
from ..ledger import entries
from ..ledger.audit import Audit
from ..ledger.held import load_held
from ..ledger.reader import LedgerReader
from ..verify.bulk import with_documents_read
from . import ACCEPTED, FAILED, REFUSED, UNVERIFIABLE
from .progress import Progress, print_lines
from .trust_options import trust_from

_SHOWN_OF_EACH_KIND = 20
_EXIT_CODES = {UNVERIFIABLE_KEY: UNVERIFIABLE, entries.REFUSED: REFUSED}
_HEADINGS = {
    ACCEPTED: "The audit passed.",
    FAILED: "The audit FAILED.",
    UNVERIFIABLE: "The audit did not pass: a key could not be had. Try again later, or use --did-documents.",
    REFUSED: "The audit did not pass: some receipts are VALID, but refused.",
}


def audit(reader: LedgerReader, args: argparse.Namespace) -> int:
    trust = with_documents_read(trust_from(args))
    job = Audit(reader, trust, [load_held(path, trust) for path in args.checkpoint], args.tenant)
    with Progress(job.rows, " receipts") as progress:
        for finding in job.run(args.jobs, progress.advance):
            if args.json:
                facts = {"finding": finding.code, "position": finding.position, "detail": finding.detail}
                progress.print([json.dumps(facts)])
            elif job.findings[finding.code] <= _SHOWN_OF_EACH_KIND:
                place = "" if finding.position is None else f"entry {finding.position}: "
                progress.print([printable(f"{place}{finding.code}: {finding.detail}", 1000)])
    code = min((_EXIT_CODES.get(each, FAILED) for each in job.findings), default=ACCEPTED)
    print_lines([json.dumps(job.summary())] if args.json else _in_words(job.summary(), code))
    return code


def _in_words(summary: dict[str, Any], code: int) -> Iterator[str]:
    def counted(name: str) -> str:
        return ", ".join(f"{count} {what}" for what, count in sorted(summary[name].items()))

    if summary["findings"]:
        more = " (--json lists them all)" if max(summary["findings"].values()) > _SHOWN_OF_EACH_KIND else ""
        yield f"\nFindings: {counted('findings')}{more}"
    yield _HEADINGS[code]
    yield printable(f"Log {summary['log_id']} of {', '.join(summary['issuers']) or 'no issuer'}", 1000)
    yield f"Entries: {summary['size']}" + (f" ({counted('results')})" if summary["results"] else "")
    if summary["unsigned_tasks"]:
        counts = f"{summary['unsigned_tasks']} ({summary['given_up_tasks']} given up)"
        yield f"Tasks that began and have no receipt: {counts}. `a2a-receipts ledger unsigned` says why."
    if summary["held_size"]:
        yield f"The first {summary['held_size']} are as they were in a checkpoint that you held."
    inside, outside = summary["revoked_in_held_checkpoint"], summary["revoked_outside_held_checkpoint"]
    if inside or outside:
        yield f"Under a revoked key, and so INVALID: {inside + outside}"
        yield f"  - {inside} in a checkpoint that you held (positions below {summary['held_size']})"
        yield f"  - {outside} in none"
    if summary["notes"]:
        yield "Notes, which do not fail the audit:"
        yield from (f"  - {each['note']}: {each['detail']}" for each in summary["notes"])
    yield "Not checked:"
    yield from (f"  - {each}" for each in summary["not_checked"])
