"""a2a-receipts sign: a receipt for claims of one's own, or for a finished task in a file.

A task's receipt names no request, since a file cannot show which messages the agent answered. A receipt that is already
in the task moves to signed-receipts/v1/prior, and is neither checked nor cited.
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path

from ..base.errors import ConfigError, Malformed
from ..base.limits import Limits
from ..core.claims import view_claims
from ..format import jsontext
from ..format.canonical import canonical
from ..format.claims import Claim, own_claim
from ..interceptor import Interceptor
from ..signing.identity import sign_receipt
from ..wire.dialects import DIALECTS
from ..wire.digests import TaskView
from ..wire.events import TASK, Event
from ..wire.saved import read_saved
from ..wire.splice import Change, set_receipts
from . import ACCEPTED
from .identity_folder import open_identity
from .records import open_input


def configure(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True).add_argument
    subject(
        "task",
        nargs="?",
        metavar="TASK_FILE",
        help="a finished task, or - for standard input; it is printed with its receipt",
    )
    subject("--task-id", metavar="ID", help="print a receipt for this task, holding only your claims")
    add = parser.add_argument
    add("--identity", type=Path, metavar="DIR", help="a folder made by init (default: identity)")
    add(
        "--claim",
        action="append",
        default=[],
        metavar="TYPE=DETAIL",
        help="a claim, which anyone holding the receipt can read; repeatable",
    )
    add("--claims", action="append", default=[], type=Path, metavar="FILE", help="a JSON claim, or a list of them")
    add("--public-url", metavar="URL", help="where the agent is served, if its DID does not say")
    add("--dialect", choices=DIALECTS, help="read the task in this dialect, instead of going by its shape")


def run(args: argparse.Namespace) -> int:
    claims = [*map(_claim_from_flag, args.claim), *(each for path in args.claims for each in _claims_in(path))]
    if args.task is None and not (args.task_id and claims):
        raise ConfigError("give a task id and at least one claim (--claim or --claims), or a task file")
    identity = open_identity(args.identity)
    Interceptor(identity, public_url=args.public_url)  # refuses a URL that an agent could not start with
    card = identity.card_url(args.public_url)
    if args.task is None:
        print(json.dumps(asyncio.run(sign_receipt(identity, card, args.task_id, claims))))
        return ACCEPTED
    try:
        text, task, view = _read_task(args.task, args.dialect)
        claims = view_claims(view, claims)
        receipt = asyncio.run(sign_receipt(identity, card, view.task_id, claims))
        signed = set_receipts(text.encode(), [Change(task, canonical(receipt))]).rstrip() + b"\n"
        _check_size(signed)
        jsontext.loads(signed)  # the receipt adds depth, and no verifier would read a task past the limit
    except Malformed as error:
        raise ConfigError(f"{args.task}: {error}") from None
    sys.stdout.buffer.write(signed)
    return ACCEPTED


def _claim_from_flag(text: str) -> Claim:
    kind, equals, detail = text.partition("=")
    if not (kind.strip() and equals):
        raise ConfigError("--claim takes TYPE=DETAIL, such as review=passed")
    return own_claim({"type": kind.strip(), "detail": detail.strip()})


def _claims_in(path: Path) -> list[Claim]:
    given = jsontext.load_file(path, Limits.receipt_bytes)
    claims = []
    for number, each in enumerate(given if isinstance(given, list) else [given], 1):
        try:
            claims.append(own_claim(each))
        except (ConfigError, Malformed) as error:
            raise ConfigError(f"{path}, claim {number}: {error}") from None
    return claims


def _read_task(name: str, dialect: str | None) -> tuple[str, Event, TaskView]:
    with open_input(name) as file:
        data = file.read(Limits.body_bytes + 1)
    _check_size(data)
    text = jsontext.decode(data).removeprefix("\ufeff")
    task = read_saved(jsontext.loads(text), dialect)
    if task.kind != TASK:
        raise Malformed(f"only a whole task is signed, and this is an event of the kind {task.kind}")
    view = TaskView(Limits.artifacts_per_task)
    view.apply(task)
    if view.outcome is None:
        raise Malformed(f"only a finished task is signed, and this one's state is {view.state}")
    return text, task, view


def _check_size(data: bytes) -> None:
    if len(data) > Limits.body_bytes:
        raise Malformed(f"a task with its receipt may take {Limits.body_bytes} bytes at most")
