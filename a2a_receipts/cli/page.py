"""Writes out a verifier that needs no installation. See docs/reference/files.md."""

import argparse
import sys
from pathlib import Path

from .. import web
from ..base.encoding import printable
from . import ACCEPTED


def configure(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--module", action="store_true", help="write the page's JavaScript module instead")
    form.add_argument("--python", action="store_true", help="write the one-file Python verifier instead")
    parser.add_argument("--out", type=Path, metavar="FILE", help="the file to write (default: standard output)")


def run(args: argparse.Namespace) -> int:
    content = (
        web.standalone_verifier() if args.python else web.verifier_module() if args.module else web.verifier_page()
    )
    if args.out:
        args.out.write_bytes(content)
        print(f"Wrote {printable(str(args.out))}", file=sys.stderr)
    else:
        sys.stdout.buffer.write(content)
    return ACCEPTED
