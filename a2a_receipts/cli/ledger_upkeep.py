"""ledger erase and migrate, the two commands that change a ledger."""

import argparse
import json
from contextlib import closing

from ..ledger import archive, spans
from ..ledger.reader import LedgerReader
from ..ledger.schema import VERSION, open_database, version_of
from . import ACCEPTED
from .progress import Progress


def erase(reader: LedgerReader, args: argparse.Namespace) -> int:
    count = archive.erase(reader.database, task_id=args.task, context_id=args.context)
    words = f"Erased the content of {count} exchange{'' if count == 1 else 's'}. The receipts stay."
    print(json.dumps({"erased": count}) if args.json else words)
    return ACCEPTED


def migrate(reader: LedgerReader, args: argparse.Namespace) -> int:
    before = version_of(reader.database)
    with closing(open_database(args.ledger, migrate=True)[0]) as database:
        behind = reader.size() - spans.covered(database, spans.ISSUED)
        with Progress(behind, "receipts") as progress:
            while spans.extend(database):
                progress.advance(spans.SPAN)
    was = f"went from version {before} to" if before < VERSION else "has version"
    words = f"The ledger {was} {VERSION}, and its search index is up to date."
    print(json.dumps({"from": before, "version": VERSION}) if args.json else words)
    return ACCEPTED
