"""a2a-receipts ledger: its options. The work is in the ledger_*.py files beside this one."""

import argparse
from importlib import import_module
from pathlib import Path

from ..base.encoding import from_timestamp
from ..format.results import INVALID, UNVERIFIABLE_KEY, VALID
from ..ledger.reader import LedgerReader
from .progress import add_jobs_option
from .trust_options import add_policy_options, add_resolver_options

_NAME = "a task's id, or a receipt's content_id"


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    where = "an SQLite file or a postgresql:// URL (default: receipts.db)"

    def action(name: str, act: str, summary: str) -> argparse.ArgumentParser:
        one = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        one.set_defaults(act=act)
        one.add_argument("--ledger", default="receipts.db", metavar="PATH_OR_URL", help=where)
        one.add_argument("--json", action="store_true", help="print JSON, if the command does not already")
        return one

    _add_filters(action("list", "browse.list_rows", "list issued and received receipts"))

    show = action("show", "browse.show", "print a receipt, its upstream tree and archived content")
    show.add_argument("name", metavar="ID", help=_NAME)

    export = action("export", "browse.export", "write out receipts; by default the issued ones")
    export.add_argument(
        "--format", choices=("jsonl", "csv"), default="jsonl", help="the form of the output (default: jsonl)"
    )
    export.add_argument("--follow", action="store_true", help="keep printing new receipts, each with a cursor")
    export.add_argument("--cursor", help="resume after this cursor; an empty one means the start")
    _add_filters(export)

    erase = action("erase", "upkeep.erase", "erase archived content; the receipts stay")
    what = erase.add_mutually_exclusive_group(required=True).add_argument
    what("--task", metavar="ID", help="erase this task's content")
    what("--context", metavar="ID", help="erase this whole context's content")
    what("--expired", action="store_true", help="erase what is past its retention period")

    action("migrate", "upkeep.migrate", "upgrade the ledger and its search index now")

    action("unsigned", "unsigned.unsigned", "list the tasks that began and have no receipt, and why")

    _add_signer(action("checkpoint", "evidence.checkpoint", "sign the log's size and root"))

    prove = action("prove", "evidence.prove", "give inclusion and consistency proofs")
    prove.add_argument("name", nargs="?", metavar="ID", help=_NAME)
    _add_earlier(prove)
    prove.add_argument(
        "--to", type=Path, metavar="CHECKPOINT", help="prove against this checkpoint, not the present log"
    )

    bundle = action("bundle", "evidence.bundle", "put a task's evidence in one file")
    bundle.add_argument("name", metavar="ID", help=_NAME)
    _add_signer(bundle)
    _add_earlier(bundle)
    bundle.add_argument("--no-content", action="store_true", help="leave out the archived request and replies")

    stamp = action("stamp", "evidence.stamp", "get one timestamp for all the receipts that have none")
    stamp.add_argument("--tsa", required=True, metavar="URL", help="an RFC 3161 timestamp authority")
    _add_signer(stamp)

    audit = action("audit", "audit.audit", "check every entry of the log")
    add = audit.add_argument
    add(
        "--checkpoint",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="compare with a checkpoint that you kept; repeatable",
    )
    add("--tenant", action="append", metavar="NAME", help="entries may be filed only under these tenants, or none")
    add_jobs_option(audit)
    add_resolver_options(audit)
    add_policy_options(audit)

    copy = action("copy", "evidence.copy", "copy the whole ledger into an empty one")
    copy.add_argument("--to", required=True, metavar="PATH_OR_URL", help="the empty ledger")


def run(args: argparse.Namespace) -> int:
    module, _, name = args.act.partition(".")  # loaded on need, so that a search does not wait for the auditing code
    act = getattr(import_module(f".ledger_{module}", __package__), name)
    with LedgerReader(args.ledger) as reader:
        code: int = act(reader, args)
        return code


def _add_filters(parser: argparse.ArgumentParser) -> None:
    filters = parser.add_argument_group("filter options")
    side = filters.add_mutually_exclusive_group().add_argument
    side("--issued", action="store_true", help="only the receipts that this agent signed")
    side("--received", action="store_true", help="only those that it was shown")
    add = filters.add_argument
    add("--task", metavar="ID", help="only those for this task")
    add("--context", metavar="ID", help="only those with this contextId")
    add("--caller", metavar="DID", help="only those whose request this caller signed")
    claim = "only those with a claim of this type, and this detail or evidence_sha256; repeatable"
    add("--claim", action="append", default=[], metavar="TYPE[=VALUE]", help=claim)
    add("--issuer", metavar="DID", help="only those from this issuer")
    add(
        "--result",
        type=str.upper,
        choices=(VALID, INVALID, UNVERIFIABLE_KEY),
        help="only received ones with this result",
    )
    add("--since", type=_time, metavar="TIME", help="only those stored since this ISO 8601 time, by default UTC")
    add("--until", type=_time, metavar="TIME", help="only those stored before this time")


def _add_signer(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("checkpoint options").add_argument
    add("--identity", type=Path, metavar="DIR", help="the identity that signs the checkpoint (default: identity)")
    add("--public-url", metavar="URL", help="where the agent is served (default: as in its receipts)")


def _add_earlier(parser: argparse.ArgumentParser) -> None:
    summary = "prove that the log grew from this checkpoint; repeatable"
    parser.add_argument(
        "--from", dest="held", type=Path, action="append", default=[], metavar="CHECKPOINT", help=summary
    )


def _time(text: str) -> float:
    try:
        return from_timestamp(text.strip())
    except ValueError:
        raise argparse.ArgumentTypeError("takes a date or time such as 2026-01-31 or 2026-01-31T12:00:00Z") from None
