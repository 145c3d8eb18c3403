"""ledger export --follow and --cursor: one line for each receipt, with the cursor to go on from."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from typing import Any

from ..base.errors import LedgerUnavailable
from ..ledger.feed import Feed, Gap
from ..ledger.reader import Issued, LedgerReader, Received, stored_receipt
from . import ACCEPTED, complain

Facts = Callable[[Issued | Received], dict[str, Any]]

_POLL_SECONDS = 0.25
_SILENCE_SECONDS = 60.0


def follow(reader: LedgerReader, args: argparse.Namespace, feed: Feed, facts: Facts) -> int:
    is_down = False
    while True:
        try:
            if is_down:
                reader.reopen()
            reader.database.allow_silence(_SILENCE_SECONDS)
            for each in feed.news(reader):
                line = {"cursor": feed.cursor} | _line(each, facts)
                sys.stdout.write(json.dumps(line, separators=(",", ":")) + "\n")
                sys.stdout.flush()
            is_down = False
        except LedgerUnavailable as error:
            if not args.follow:
                raise
            if not is_down:
                complain(f"{error}; waiting for it to come back")
            is_down = True
        if not args.follow:
            return ACCEPTED
        time.sleep(_POLL_SECONDS)


def _line(each: Issued | Received | Gap, facts: Facts) -> dict[str, Any]:
    if isinstance(each, Gap):
        return {"kind": "gap", **each._asdict()}
    try:
        return facts(each) | {"receipt": None if each.receipt is None else stored_receipt(each)}
    except LedgerUnavailable as error:  # one damaged row must not hold up all that follows it
        return {"kind": "damaged", "detail": str(error)}
