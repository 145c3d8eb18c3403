"""Finds receipts in a ledger, and those that they cite. Nothing is verified here."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ..base.encoding import printable
from ..base.errors import ConfigError
from ..base.limits import Limits
from ..format.receipt import SHA256_HEX, Receipt
from ..verify.chain import Cited, cited_by
from .reader import Filter, Issued, LedgerReader, Received, stored_receipt
from .schema import reply_key


class Step(NamedTuple):
    depth: int
    cited: Cited
    row: Issued | Received | None  # None if the ledger lacks it
    repeated: bool = False


def name_of(receipt: Receipt) -> Cited:
    return receipt["issuer"], receipt["content_id"]


def _filters(name: str) -> list[Filter]:
    return [*([Filter(content_id=bytes.fromhex(name))] if SHA256_HEX.fullmatch(name) else []), Filter(task_id=name)]


def find_issued(reader: LedgerReader, name: str) -> list[Issued]:
    """`name` is a content_id, or else a task's id. Once a task has ended, its reply receipts are left out."""
    for only in _filters(name):
        if rows := list(islice(reader.issued(only), Limits.tree_receipts)):
            return [row for row in rows if not reply_key(stored_receipt(row))] or rows
    return []


def find_received(reader: LedgerReader, name: str) -> list[Received]:
    for only in _filters(name):
        if rows := list(islice((row for row in reader.received(only) if row.receipt), Limits.tree_receipts)):
            return rows
    return []


def not_found(name: str) -> ConfigError:
    return ConfigError(f"the ledger has no such receipt for the task or content_id {printable(name)}")


def walk(reader: LedgerReader, tops: Sequence[Issued | Received]) -> Iterator[Step]:
    """Depth first. Only the links of our own and of accepted receipts are followed."""
    ahead = [Step(0, name_of(stored_receipt(row)), row) for row in reversed(tops)]
    followed: set[Cited] = set()
    for _ in range(Limits.tree_receipts):
        if not ahead:
            return
        step = ahead.pop()
        if step.depth:
            step = step._replace(row=_best_copy(reader, step.cited), repeated=step.cited in followed)
        yield step
        if step.row and step.cited not in followed and (isinstance(step.row, Issued) or step.row.accepted):
            followed.add(step.cited)
            ahead += [Step(step.depth + 1, cited, None) for cited in reversed(cited_by(stored_receipt(step.row)))]
    raise ConfigError(f"the upstream tree has more than {Limits.tree_receipts} links")


def _best_copy(reader: LedgerReader, cited: Cited) -> Issued | Received | None:
    """Anyone can make a copy that shares a content_id, so only our own or an accepted one will do."""
    if not SHA256_HEX.fullmatch(cited[1]) or not cited[0].isprintable():
        return None
    only = Filter(issuer=cited[0], content_id=bytes.fromhex(cited[1]))
    accepted = (row for row in reader.received(only) if row.accepted and row.receipt)
    return next(reader.issued(only), None) or next(accepted, None)
