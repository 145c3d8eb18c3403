"""ledger unsigned: the tasks that began and have no receipt, each with the cause."""

import argparse
import json
import sys
import time
from typing import Any

from ..base.encoding import printable, timestamp
from ..ledger import begun
from ..ledger.protocol import Begun
from ..ledger.reader import LedgerReader
from . import ACCEPTED


def unsigned(reader: LedgerReader, args: argparse.Namespace) -> int:
    found = False
    for record in begun.listed(reader.database):
        facts, found = _facts(record), True
        print(json.dumps(facts) if args.json else _in_words(facts))
    if not (found or args.json):
        print("The ledger knows of no task without a receipt. It hears of none while it is down.", file=sys.stderr)
    return ACCEPTED


def _facts(record: Begun) -> dict[str, Any]:
    status = "given up" if record.due == begun.NEVER else "followed" if record.due >= time.time() else "unattended"
    task = record.task
    names = {"issuer": task.issuer, "tenant": task.tenant, "task_id": task.task_id}
    return {"asked_at": timestamp(record.asked_at), "status": status, "cause": record.cause, **names}


def _in_words(facts: dict[str, Any]) -> str:
    # A stranger's text comes last, where it cannot pass for one of the other fields.
    tenant = f" of tenant {printable(facts['tenant'])}" if facts["tenant"] else ""
    task = f"task {printable(facts['task_id'])}{tenant}"
    return f"{facts['asked_at']}  {facts['status']}: {printable(facts['cause'], 300)}  {task}"
