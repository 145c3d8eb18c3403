"""a2a-receipts verify: joins reading (records.py), checking (checking.py) and printing (reporting.py)."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..base.errors import ConfigError
from ..base.limits import Limits
from ..evidence.check import Rules
from ..format.canonical import canonical
from ..ledger.held import load_held
from ..verify.bulk import Bulk, Checker, with_documents_read
from ..verify.chain import Chain
from ..verify.tokens import load_roots
from ..verify.trust import Trust
from ..verify.verifier import Verifier
from ..wire.dialects import DIALECTS
from . import USAGE, complain
from .checking import Checked, Job, Unread, check_job, jobs_in
from .evidence_keys import names_resolvers
from .given_files import WrongFile, load_request, naming
from .opening import Piece, Stream
from .progress import Progress, add_jobs_option, print_lines
from .records import STANDARD_INPUT, Record, has_more_within, open_input, total_bytes
from .reporting import Printed, Tally, as_tree, in_json, printed, without_verdict
from .trust_options import add_policy_options, add_resolver_options, trust_from

_PAUSE_SECONDS = 0.05  # once a pipe has been silent this long, the verdicts so far are printed

Jobs = Iterable[tuple[Job, int] | None]


class _Options(NamedTuple):
    trust: Trust  # with its documents already read
    rules: Rules
    json: bool


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="*",
        metavar="FILE",
        help="receipts, replies, streams or evidence; - or no file reads standard input",
    )
    add("--request", type=Path, metavar="FILE", help="also check that each receipt answers this request or message")
    add("--json", action="store_true", help="print one verdict a line, as JSON")
    add("--tree", action="store_true", help="also check the receipts' a2a.upstream links, and print them as a tree")
    add("--dialect", choices=DIALECTS, help="read tasks in this dialect, instead of going by their shape")
    add_jobs_option(parser)
    add = parser.add_argument_group("evidence files and bundles").add_argument
    add("--as-of-timestamp", action="store_true", help="judge each key as it stood when the file was stamped")
    add(
        "--tsa-root",
        type=Path,
        action="append",
        default=[],
        metavar="PEM",
        help="trust this timestamp authority; repeatable",
    )
    add(
        "--checkpoint",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="compare with a checkpoint that you kept; repeatable",
    )
    add("--trust-bundle-documents", action="store_true", help="believe the DID documents that the file carries")
    add_resolver_options(parser)
    add_policy_options(parser)


def run(args: argparse.Namespace) -> int:
    try:
        return _run(args)
    except WrongFile as error:
        if args.json:
            print(without_verdict(error.file, None, None, str(error)))
        raise


def _run(args: argparse.Namespace) -> int:
    trust = naming("--did-documents", args.did_documents, lambda _: with_documents_read(trust_from(args)))
    if args.as_of_timestamp != bool(args.tsa_root):
        raise ConfigError("--as-of-timestamp and --tsa-root go together: no authority is trusted unless you name it")
    held = [naming("--checkpoint", path, partial(load_held, trust=trust)) for path in args.checkpoint]
    asked = args.request and naming("--request", args.request, partial(load_request, dialect=args.dialect))
    rules = Rules(held, load_roots(args.tsa_root), args.trust_bundle_documents, args.dialect, asked)
    if rules.believed and names_resolvers(trust):
        raise ConfigError("--trust-bundle-documents is for checking offline, so leave out the resolver settings")
    options, tally = _Options(trust, rules, args.json), Tally()
    names: list[str] = args.files or [STANDARD_INPUT]
    unreadable: list[str] = []
    with Progress(total_bytes(names), "B") as progress:
        jobs = _read_files(names, unreadable, progress)
        if args.tree:
            progress.print(_tree(jobs, options, tally))
        else:
            with Bulk(trust, partial(_printed, options), args.jobs) as bulk:
                for batch in bulk.map(jobs):
                    progress.print(tally.add(each for of_job in batch for each in of_job))
    if args.json:
        print_lines(tally.summary(), sys.stderr)
    elif last := [*tally.not_checked(), *tally.summary()]:
        print_lines(["", *last])
    return USAGE if unreadable else tally.exit_code


def _read_files(names: list[str], unreadable: list[str], progress: Progress) -> Jobs:
    for name in names:
        try:
            with open_input(name) as file:
                flowing, may_pause = True, not file.seekable() or file.isatty()
                if may_pause:
                    yield None
                for job in jobs_in(name, file):
                    size = len(job[1].text or b"") if isinstance(job[1], Record) else _size(job[1])
                    progress.advance(size)
                    yield job, size
                    if may_pause and not (flowing := has_more_within(file, _PAUSE_SECONDS * flowing)):
                        yield None
        except OSError as error:
            advice = "; name the files in it, as `find FOLDER -name '*.json'` lists them" if Path(name).is_dir() else ""
            complain(f"{name}: {error.strerror}{advice}")
            unreadable.append(name)


def _size(piece: Piece) -> int:
    return sum(len(frame.data) for frame in piece.frames) if isinstance(piece, Stream) else 0


async def _printed(options: _Options, verifier: Verifier, job: Job) -> list[Printed]:
    """Worded where it is checked, since text is far cheaper to pass between processes than a verdict."""
    return printed(await check_job(verifier, job, options.trust, options.rules), as_json=options.json)


def _tree(jobs: Jobs, options: _Options, tally: Tally) -> Iterator[str]:
    kept: list[Checked] = []
    kept_bytes = 0

    async def keep(verifier: Verifier, job: Job) -> None:
        nonlocal kept_bytes
        found = await check_job(verifier, job, options.trust, options.rules)
        for checked, words in zip(found, printed(found, as_json=options.json), strict=True):
            texts = tally.add([words])
            if isinstance(checked, Unread):
                print_lines(texts)
                continue
            kept.append(checked)
            kept_bytes += len(canonical(checked.verdict.receipt))
            if len(kept) > Limits.tree_receipts or kept_bytes > Limits.body_bytes:
                raise ConfigError(
                    f"--tree takes at most {Limits.tree_receipts} receipts, of {Limits.body_bytes} bytes in all"
                )

    with closing(Checker(options.trust)) as checker:
        for job, _ in filter(None, jobs):
            checker.run(keep, [job])
    chain = Chain([checked.verdict for checked in kept])
    tally.broken_links = chain.broken
    return map(in_json, kept, chain.links) if options.json else as_tree(chain, kept)
