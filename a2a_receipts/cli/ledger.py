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

    def action(name: str, act: str, summary: str, json: str) -> argparse.ArgumentParser:
        one = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        one.set_defaults(act=act)
        one.add_argument("--ledger", default="receipts.db", metavar="PATH_OR_URL", help="default: receipts.db")
        one.add_argument("--json", action="store_true", help=json)
        return one

    lines, always = "print one JSON object a line", "changes nothing: the output is JSON anyway"
    _add_filters(action("list", "browse.list_rows", "list issued and received receipts", lines))

    show = action("show", "browse.show", "print a receipt, its upstream tree and archived content", lines)
    show.add_argument("name", metavar="ID", help=_NAME)

    export = action("export", "browse.export", "write out receipts; by default the issued ones", "the default")
    export.add_argument("--format", choices=("jsonl", "csv"), default="jsonl", help="default: jsonl, a receipt a line")
    export.add_argument("--follow", action="store_true", help="go on as new ones are stored, each with a cursor")
    export.add_argument("--cursor", help="go on after the line that had this cursor; an empty one is the start")
    _add_filters(export)

    erase = action("erase", "upkeep.erase", "erase archived content; the receipts stay", lines)
    what = erase.add_mutually_exclusive_group(required=True).add_argument
    what("--task", metavar="ID", help="that of this task")
    what("--context", metavar="ID", help="that of every task in this context")
    what("--expired", action="store_true", help="only what is past its retention period")

    action("migrate", "upkeep.migrate", "bring the ledger and its search index up to date now", lines)

    action("unsigned", "unsigned.unsigned", "list the tasks that began and have no receipt, and why", lines)

    _add_signer(action("checkpoint", "evidence.checkpoint", "sign the log's size and root", always))

    prove = action("prove", "evidence.prove", "give inclusion and consistency proofs", always)
    prove.add_argument("name", nargs="?", metavar="ID", help=f"prove that the log includes it: {_NAME}")
    _add_earlier(prove)
    prove.add_argument("--to", type=Path, metavar="CHECKPOINT", help="prove against this, not the present log")

    bundle = action("bundle", "evidence.bundle", "put a task's evidence in one file", always)
    bundle.add_argument("name", metavar="ID", help=_NAME)
    _add_signer(bundle)
    _add_earlier(bundle)
    bundle.add_argument("--no-content", action="store_true", help="leave out the archived request and replies")

    stamp = action("stamp", "evidence.stamp", "get one timestamp for all the receipts that have none", lines)
    stamp.add_argument("--tsa", required=True, metavar="URL", help="an RFC 3161 timestamp authority")
    _add_signer(stamp)

    audit = action("audit", "audit.audit", "check every entry of the log", lines)
    add = audit.add_argument
    add("--checkpoint", type=Path, action="append", default=[], metavar="FILE", help="one that you kept; repeatable")
    add("--tenant", action="append", metavar="NAME", help="entries may be filed only under these tenants, or none")
    add_jobs_option(audit)
    add_resolver_options(audit)
    add_policy_options(audit)

    copy = action("copy", "evidence.copy", "copy the whole ledger into an empty one", lines)
    copy.add_argument("--to", required=True, metavar="PATH_OR_URL")


def run(args: argparse.Namespace) -> int:
    module, _, name = args.act.partition(".")  # loaded on need, so that a search does not wait for the auditing code
    act = getattr(import_module(f".ledger_{module}", __package__), name)
    with LedgerReader(args.ledger) as reader:
        code: int = act(reader, args)
        return code


def _add_filters(parser: argparse.ArgumentParser) -> None:
    side = parser.add_mutually_exclusive_group().add_argument
    side("--issued", action="store_true", help="only the receipts that this agent signed")
    side("--received", action="store_true", help="only those that it was shown")
    add = parser.add_argument
    add("--task", metavar="ID")
    add("--context", metavar="ID", help="the contextId of the task or message")
    add("--caller", metavar="DID", help="who signed the request that the receipt answers")
    claim = "has a claim of this type, with this detail or evidence_sha256; repeatable"
    add("--claim", action="append", default=[], metavar="TYPE[=VALUE]", help=claim)
    add("--issuer", metavar="DID")
    add("--result", type=str.upper, choices=(VALID, INVALID, UNVERIFIABLE_KEY), help="received ones with this result")
    add("--since", type=_time, metavar="TIME", help="stored at or after this ISO 8601 date or time; UTC by default")
    add("--until", type=_time, metavar="TIME", help="stored before it")


def _add_signer(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--identity", type=Path, metavar="DIR", help="signs it (default: identity)")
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
