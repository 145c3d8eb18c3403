"""a2a-receipts seal"""

import argparse
import asyncio
import json
import logging
from pathlib import Path

from ..base import telemetry
from ..base.encoding import printable
from ..base.errors import ConfigError, Malformed
from ..base.limits import Limits
from ..format.results import INVALID, UNVERIFIABLE_KEY
from ..seal.config import load_gate_config
from ..seal.drill import drill
from ..seal.drill.kinds import EXTENDED, REGISTRY, STANDARD
from ..seal.format import canonical
from ..seal.format.seal import SealVerdict, verify_seal
from . import ACCEPTED, FAILED, REFUSED, UNVERIFIABLE, seal_operations
from .trust_options import add_resolver_options, trust_from

_ASK_THE_ISSUER = "Do not take this Seal as an approval. Ask its issuer what was decided."
_ADVICE = {
    "ACTION_MISMATCH": "Spacing and the order of members do not count, but spelling does: 100.0 is not 100.",
    "UNTRUSTED_KEY": "Anyone can sign with a key of their own, so only the keys and issuers that you name count.",
    "KEY_UNRESOLVABLE": "This neither proves nor disproves the Seal. Give the issuer's key with --trust-key, "
    "or its DID with --trust-issuer. Get either from the issuer, never from the Seal.",
}


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = "check that a named issuer signed a decision on exactly this action"
    command = commands.add_parser("verify", help=summary, description=summary, allow_abbrev=False)
    command.set_defaults(act=_verify)
    add = command.add_argument
    add("seal", type=Path, metavar="SEAL", help="a file that holds the Seal")
    add("--action", type=Path, required=True, metavar="FILE", help="the action, as JSON")
    add(
        "--trust-key",
        action="append",
        default=[],
        metavar="KEY",
        help="trust this key, in base64url, base64 or hex; repeatable",
    )
    add("--trust-issuer", action="append", default=[], metavar="DID", help="trust this DID's keys; repeatable")
    add("--json", action="store_true", help="print the verdict as JSON")
    add_resolver_options(command)

    summary = "drive a real gate with good and hostile cases, on loopback"
    command = commands.add_parser("drill", help=summary, description=summary, allow_abbrev=False)
    command.set_defaults(act=_drill)
    add = command.add_argument
    add(
        "--registry",
        type=Path,
        metavar="TOML",
        help="drill the actions in this gate's settings; it does not test your deployment",
    )
    add("--extended", action="store_true", help="add our own kinds of case to the standard's")
    add("--json", action="store_true", help="print JSON Lines")

    seal_operations.add_commands(commands)


def run(args: argparse.Namespace) -> int:
    code: int = args.act(args)
    return code


def _verify(args: argparse.Namespace) -> int:
    seal, action = _read(args.seal, Limits.seal_bytes), _read(args.action, Limits.action_bytes)
    try:
        canonical.loads(action)
    except Malformed as error:  # the fault is in the user's file, and says nothing about the Seal
        raise ConfigError(f"{args.action}: {error}") from None
    verifier = trust_from(args).verifier()
    verdict = asyncio.run(
        verify_seal(seal, action, trusted_keys=args.trust_key, trusted_issuers=args.trust_issuer, verifier=verifier)
    )
    print(json.dumps(verdict.to_json()) if args.json else _in_words(args.seal, verdict))
    return _exit_code(verdict)


def _read(path: Path, limit: int) -> bytes:
    """One byte past the limit is enough to be refused for it."""
    with path.open("rb") as file:
        return file.read(limit + 1)


def _exit_code(verdict: SealVerdict) -> int:
    return {INVALID: FAILED, UNVERIFIABLE_KEY: UNVERIFIABLE}.get(verdict.result, ACCEPTED if verdict else REFUSED)


def _in_words(path: Path, verdict: SealVerdict) -> str:
    notes = [f"{code}: {detail}" for code, detail in [(verdict.reason, verdict.detail), *verdict.refusals]]
    notes += [] if verdict else [_ADVICE.get(verdict.reason, _ASK_THE_ISSUER)]
    lines = [f"{path}: {verdict.result}, {'accepted' if verdict else 'not accepted'}", *(f"  {note}" for note in notes)]
    if verdict:
        lines += ["", "Not checked:", *(f"  - {each}" for each in verdict.not_checked)]
    return "\n".join(printable(line, 1000) for line in lines)


def _drill(args: argparse.Namespace) -> int:
    config = load_gate_config(args.registry) if args.registry else None
    registry, without_seal = (config.actions, config.actions_without_seal) if config else (REGISTRY, ())
    if not registry:
        raise ConfigError(f"{args.registry} has no actions to drill")
    kinds = STANDARD + EXTENDED if args.extended else STANDARD

    async def collect() -> list[drill.Outcome]:
        return [outcome async for outcome in drill.outcomes(registry, kinds, without_seal)]

    level = telemetry.log.level
    telemetry.log.setLevel(logging.CRITICAL)  # the gate logs each refusal, and here refusals are the point
    try:
        report = drill.Report(kinds, asyncio.run(collect()))
    finally:
        telemetry.log.setLevel(level)
    for line in map(json.dumps, report.objects()) if args.json else report.lines():
        print(line)
    return FAILED if report.wrong else ACCEPTED
