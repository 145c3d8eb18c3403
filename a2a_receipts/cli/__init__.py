"""The a2a-receipts command. Each subcommand is a module with `configure(parser)` and `run(args)`, loaded on need."""

import argparse
import io
import os
import re
import sys
from collections.abc import Container, Sequence
from importlib import import_module
from typing import NoReturn

from ..base.encoding import printable
from ..base.errors import ReceiptsError

ACCEPTED, FAILED, USAGE, UNVERIFIABLE, REFUSED = range(5)

_COMMANDS = {
    "demo": "watch an agent sign and a caller verify, on loopback",
    "init": "make an identity: a private key and its DID document",
    "sign": "sign a finished task, or claims of your own",
    "call": "send an agent a message, and show its answer with the verdict",
    "verify": "check receipts, tasks, replies or evidence files",
    "stamp": "have a timestamp authority vouch for an evidence file's age",
    "keys": "list, rotate or revoke an identity's keys",
    "resolve": "show which keys a DID resolves to",
    "doctor": "compare an identity with what its DID really serves",
    "proxy": "put receipts in front of any A2A agent",
    "outbound": "check the replies of named agents, for a caller in any language",
    "ledger": "find, export, prove and audit the receipts that an agent has kept",
    "seal": "check a person's approval of an action, and drill and operate the gate",
    "desk": "run the approval desk, where people issue Seals",
    "page": "write out the verifier page, or the single-file Python verifier",
    "conformance": "run conformance vectors",
}
EXIT_CODES = {
    ACCEPTED: "done, or accepted",
    FAILED: "INVALID, or a failed check or call",
    USAGE: "wrong usage, or a file that gets no verdict",
    UNVERIFIABLE: "UNVERIFIABLE_KEY",
    REFUSED: "VALID but refused",
}
_PASSWORDS = (
    re.compile(r"\A(?>.*?:/)([^:]*:.*)@", re.DOTALL),
    re.compile(r"(?:password|pin-value)\s*=(.*?)(?:: No such file or directory)?\Z", re.DOTALL),
)


def _masked(message: str) -> str:
    """It may quote a database's URL that was put in the wrong place.

    A password can hold any character, so all that could belong to one is hidden: up to the last @, or to the end.
    """
    edges = [edge for pattern in _PASSWORDS if (found := pattern.search(message)) for edge in found.span(1)]
    return f"{message[: min(edges)]}***{message[max(edges) :]}" if edges else message


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(_masked(message))


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import PackageNotFoundError, version  # slow to import

        try:
            print(f"a2a-receipts {version('a2a-receipts')}")
        except PackageNotFoundError:
            parser.error("this copy is not installed, so it has no version")
        parser.exit()


def complain(problem: str) -> None:
    print(f"a2a-receipts: {printable(_masked(problem), 2000)}", file=sys.stderr)


def _with_keys_attached(words: Sequence[str]) -> list[str]:
    """One base64url key in 64 starts with a hyphen, and argparse would take it for an option."""
    joined: list[str] = []
    for word in words:
        if joined[-1:] == ["--trust-key"] and re.fullmatch(r"-[\w-]{42}=?", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def build_parser(loaded: Container[str] = _COMMANDS) -> argparse.ArgumentParser:
    """Only the commands in `loaded` are imported, and so only they have their options."""
    codes = "exit codes: " + "; ".join(f"{code} {meaning}" for code, meaning in EXIT_CODES.items())
    parser = _Parser("a2a-receipts", description="Signed receipts for A2A agents.", epilog=codes)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in loaded:
            module = import_module(f".{name}", __name__)
            command.set_defaults(run=module.run)
            module.configure(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = _with_keys_attached(sys.argv[1:] if argv is None else argv)
    args = build_parser(words[:1]).parse_args(words or ["--help"])
    if isinstance(sys.stdout, io.TextIOWrapper):  # a receipt may hold letters that the terminal lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code: int = args.run(args)
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail again
        return USAGE
    except (ReceiptsError, OSError) as error:
        named = isinstance(error, OSError) and error.filename is not None and f"{error.filename}: {error.strerror}"
        complain(named or str(error))
        return USAGE
    except KeyboardInterrupt:
        return 130
