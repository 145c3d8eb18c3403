"""a2a-receipts stamp: has an authority vouch that an evidence file's receipts and keys exist by now."""

import argparse
import asyncio
from pathlib import Path

from ..base.encoding import printable
from ..dispute import stamp_evidence
from ..evidence.folder import Folder
from ..runtime.authority import Authority, NotStamped
from ..verify.verifier import Verifier
from . import ACCEPTED, FAILED, complain
from .trust_options import add_resolver_options, trust_from


def configure(parser: argparse.ArgumentParser) -> None:
    what = "an evidence file or a folder of them, to change in place"
    parser.add_argument("file", type=Path, metavar="FILE", help=what)
    parser.add_argument("--tsa", required=True, metavar="URL", help="an RFC 3161 timestamp authority")
    add_resolver_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.file.is_dir():
        return _stamp_folder(Folder(args.file), Authority(args.tsa))
    if not stamp(args.file, args.tsa, trust_from(args).verifier()):
        return FAILED
    print(f"Stamped {printable(str(args.file), 1000)}. To check it: verify FILE --as-of-timestamp --tsa-root PEM")
    return ACCEPTED


def stamp(file: Path, tsa: str, verifier: Verifier) -> bool:
    try:
        asyncio.run(stamp_evidence(file, tsa, verifier))
    except NotStamped as error:
        complain(f"{error}. {file} is saved without one; add it later with `a2a-receipts stamp`")
        return False
    return True


def _stamp_folder(folder: Folder, authority: Authority) -> int:
    failed = []

    def report(file: Path, error: Exception) -> None:
        failed.append(file)
        cause = getattr(error, "strerror", None) or str(error).removeprefix(f"{file}: ")
        complain(f"{file} was not stamped: {cause}")

    try:
        count = asyncio.run(folder.stamp_files(folder.every_file(), authority, report))
    except NotStamped as error:
        complain(f"{error}. Nothing is lost; run this again later")
        return FAILED
    print(f"Stamped {count} file{'' if count == 1 else 's'}." if count or failed else "No file needs a timestamp.")
    return FAILED if failed else ACCEPTED
