"""a2a-receipts desk, and the commands that manage it"""

import argparse
import difflib
import json
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from ..base.encoding import printable, timestamp
from ..base.errors import ConfigError
from ..seal.desk import accounts, require_extra, revoking
from ..seal.desk.config import DeskConfig, load_desk_config
from ..seal.desk.store import Database, Store
from . import ACCEPTED
from .desk_lists import LISTS, as_text, entries
from .identity_folder import is_in_environment, open_identity
from .logs import log_to_stderr

_DEFAULT_CONFIG = Path("desk.toml")
_CONFIG_FROM_SETUP = Path("desk", "desk.toml")
_NAMES_SHOWN = 20


def configure(parser: argparse.ArgumentParser) -> None:
    _add_shared_options(parser)
    add = parser.add_argument
    add("--listen", metavar="HOST:PORT", help="where the desk listens (default: 127.0.0.1:8090)")
    add("--identity", type=Path, metavar="DIR", help="the desk's own folder, made by init (default: desk-identity)")
    add("--tls-cert", dest="cert_file", type=Path, metavar="PEM", help="serve HTTPS with this certificate chain")
    add("--tls-key", dest="key_file", type=Path, metavar="PEM", help="the certificate's private key")
    add("--log-format", choices=("json", "text"), help="the form of log lines (default: json)")
    parser.set_defaults(act=_serve)
    commands = parser.add_subparsers(metavar="[COMMAND]", help="without one, the desk runs")

    def command(name: str, act: Callable[..., None], summary: str) -> argparse.ArgumentParser:
        one = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        one.set_defaults(act=act)
        _add_shared_options(one)
        return one

    summary = "write matching settings and keys for a desk and a gate"
    _add_setup_options(commands.add_parser("setup", help=summary, description=summary, allow_abbrev=False))
    invite = command("invite", _invite, "print a one-time link for enrolling a passkey")
    invite.add_argument("--tenant", required=True, help="whose actions the person will see")
    invite.add_argument(
        "--authority", required=True, type=int, help="their authority, from 1, which is compared with min_authority"
    )
    invite.add_argument("--label", default="", help="their name, which stays at the desk and is in no Seal")
    again = command("replace-passkey", _replace_passkey, "end a sign-on approver's passkey, and invite them anew")
    again.add_argument("--approver", required=True, metavar="REFERENCE", help="the approver, as desk list shows them")
    token = command("token", _token, "print a new token for a gate, which replaces its old one")
    token.add_argument("--tenant", required=True, help="the gate's tenant")
    token.add_argument("--audience", required=True, help="the gate's audience")
    listing = command("list", _list, "list the records of all tenants")
    listing.add_argument("what", choices=tuple(LISTS), help="what to list")
    listing.add_argument("--json", action="store_true", help="print every detail as JSON Lines")
    revoke = command("revoke", _revoke, "revoke a Seal, or an approver or their invitation, for good")
    which = revoke.add_mutually_exclusive_group(required=True)
    which.add_argument("--seal", metavar="SEAL_ID", help="the Seal's id")
    which.add_argument("--approver", metavar="REFERENCE", help="the approver, as desk list shows them")


def _add_setup_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(act=None)
    add = parser.add_argument
    add("--upstream", required=True, metavar="URL", help="exactly where your agent takes JSON-RPC")
    add(
        "--action",
        dest="actions",
        action="append",
        metavar="TYPE",
        help="an action that needs approval; repeatable (default: refund)",
    )
    add("--dir", type=Path, default=Path(), help="where to write the folders desk and gate (default: here)")
    add("--tenant", default="main", help="your organisation, as Seals name it (default: main)")
    add("--audience", default="agent", help="the gate, as Seals name it (default: agent)")
    add("--label", default="First approver", help="who gets the first invitation")
    add(
        "--gate-url",
        default="http://localhost:8080",
        metavar="URL",
        help="where callers reach the gate (default: %(default)s)",
    )
    add("--agent-identity", type=Path, metavar="DIR", help="the agent's existing identity")
    add("--ca-file", type=Path, metavar="PEM", help="the desk's private CA, for the gate to trust")
    # These are also flags of `desk` itself, whose values a default here would wipe out.
    for flag, name, kind, metavar, summary in (
        ("--public-url", "public_url", str, "URL", "where people reach the desk (default: http://localhost:8090)"),
        ("--listen", "listen", str, "HOST:PORT", "where the desk listens, if its URL does not tell"),
        ("--identity", "identity", Path, "DIR", "the desk's existing identity"),
        ("--tls-cert", "cert_file", Path, "PEM", "the desk's certificate chain, if it serves HTTPS itself"),
        ("--tls-key", "key_file", Path, "PEM", "the certificate's private key"),
    ):
        add(flag, dest=name, type=kind, metavar=metavar, help=summary, default=argparse.SUPPRESS)


def _add_shared_options(parser: argparse.ArgumentParser) -> None:
    """They may stand before the command or after it."""
    shared = parser.add_argument_group("desk options")
    for flag, kind, metavar, summary in (
        ("--config", Path, "TOML", "a settings file; flags win over it (default: desk.toml, if there is one)"),
        ("--store", Path, "FILE", "the desk's SQLite file (default: desk.db)"),
        ("--public-url", str, "URL", "where people reach the desk (default: http://localhost:PORT)"),
    ):
        shared.add_argument(flag, type=kind, metavar=metavar, help=summary, default=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    if args.act is None:  # setup, which reads no settings
        from .desk_setup import set_up

        set_up(args)
        return ACCEPTED
    flags = _given(args, "listen", "public_url", "identity", "store", "log_format")
    if tls := _given(args, "cert_file", "key_file"):
        flags["tls"] = tls
    args.act(args, load_desk_config(_settings_file(args), flags))
    return ACCEPTED


def _settings_file(args: argparse.Namespace) -> Path | None:
    """Beside the folders that setup wrote, a command means that desk, and must not start a second one."""
    if "config" in args:
        return Path(args.config)
    if _DEFAULT_CONFIG.exists():
        return _DEFAULT_CONFIG
    has_own = _given(args, "store", "identity") or DeskConfig.store.exists() or DeskConfig.identity.exists()
    return _CONFIG_FROM_SETUP if not has_own and _CONFIG_FROM_SETUP.is_file() else None


def _given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    given = {name: value for name in names if (value := getattr(args, name, None)) is not None}
    return {name: value.absolute() if isinstance(value, Path) else value for name, value in given.items()}


@contextmanager
def _opened(config: DeskConfig, *, create: bool = False) -> Iterator[Database]:
    if not config.store.exists():
        if not create:
            raise ConfigError(f"there is no desk at {config.store}; name its file with --store or --config")
        _tell(f"Starting a new desk in {config.store}")
    with closing(Store(config.store)) as store, store.transaction() as database:
        yield database


def _tell(text: str) -> None:
    print(printable(text, 2000), file=sys.stderr)


def _serve(args: argparse.Namespace, config: DeskConfig) -> None:
    require_extra()
    from ..seal.desk.server import run_desk

    # The desk's folder comes first even if it is not named, since the key in the environment may be the agent's.
    unnamed = args.identity is None and config.identity.name == DeskConfig.identity.name
    folder = None if unnamed and not config.identity.exists() else config.identity
    if not (config.identity.exists() or is_in_environment(folder)):
        making = f"a2a-receipts init --did did:web:YOUR.DESK --dir {config.identity}"
        raise ConfigError(f"the desk needs an identity of its own; use `desk setup`, or make one with: {making}")
    identity = open_identity(folder)
    log_to_stderr(config.log_format, "info")
    run_desk(config, identity)


def _invite(args: argparse.Namespace, config: DeskConfig) -> None:
    seconds = config.limits.invitation_seconds
    with _opened(config, create=True) as database:
        known, has_gate = _tenants(database, config), bool(_audiences(database, args.tenant))
        reference, secret = accounts.invite(database, args.tenant, args.authority, args.label, seconds)
        link = _invitation_link(database, config, secret)
    print(link)
    _tell(f"Whoever opens this first, before {timestamp(time.time() + seconds)}, becomes the approver {reference}.")
    # Only a warning: scripts invite people to a new tenant before they make its gate's token.
    if not has_gate and (others := [each for each in known if each != args.tenant]):
        _tell(f'Warning: no gate has the tenant "{args.tenant}", so this person will see no actions until one does.')
        _tell(_instead(args.tenant, others, "The desk's other tenants"))
        named = [word for flag, path in _given(args, "config", "store").items() for word in (f"--{flag}", str(path))]
        _tell(f"To withdraw the invitation: a2a-receipts desk revoke {shlex.join([*named, '--approver', reference])}")


def _replace_passkey(args: argparse.Namespace, config: DeskConfig) -> None:
    seconds = config.limits.invitation_seconds
    with _opened(config) as database:
        secret = accounts.invite_again(database, printable(args.approver.strip()), seconds)
        link = _invitation_link(database, config, secret)
    print(link)
    _tell(f"Their old passkey no longer works. This link enrols a new one, before {timestamp(time.time() + seconds)}.")


def _invitation_link(database: Database, config: DeskConfig, secret: str) -> str:
    (last_served,) = database.execute("SELECT origin FROM desk").fetchone()
    return f"{last_served if last_served and not config.public_url else config.origin()}/enrol#{secret}"


def _token(args: argparse.Namespace, config: DeskConfig) -> None:
    with _opened(config, create=True) as database:
        tenants, audiences = _tenants(database, config), _audiences(database, args.tenant)
        token = accounts.new_gate_token(database, args.tenant, args.audience)
    print(token)
    if args.audience in audiences:
        _tell("It is shown only this once, and the earlier token of this gate no longer works.")
        return
    _tell("It is shown only this once. This is a new gate, so it replaces no earlier token.")
    if audiences:
        _tell(_instead(args.audience, audiences, "This tenant's other audiences"))
    elif tenants and args.tenant not in tenants:
        _tell(f'Warning: the tenant "{args.tenant}" is new, so nobody can approve its actions yet.')
        _tell(_instead(args.tenant, tenants, "The desk's other tenants"))


def _tenants(database: Database, config: DeskConfig) -> list[str]:
    query = "SELECT tenant FROM gates UNION SELECT tenant FROM approvers WHERE state != 'revoked'"
    of_groups = {grant.tenant for grant in config.sign_on.groups.values()} if config.sign_on else set()
    return sorted({tenant for (tenant,) in database.execute(query)} | of_groups)


def _audiences(database: Database, tenant: str) -> list[str]:
    query = "SELECT audience FROM gates WHERE tenant = ? ORDER BY 1"
    return [audience for (audience,) in database.execute(query, [printable(tenant, len(tenant))])]


def _instead(given: str, known: list[str], heading: str) -> str:
    by_folded = {name.casefold(): name for name in known}
    guess = [
        f'Did you mean "{by_folded[each]}"? ' for each in difflib.get_close_matches(given.casefold(), by_folded, 1)
    ]
    more = f" and {len(known) - _NAMES_SHOWN} more" if len(known) > _NAMES_SHOWN else ""
    return f"{''.join(guess)}{heading}: {', '.join(known[:_NAMES_SHOWN])}{more}."


def _list(args: argparse.Namespace, config: DeskConfig) -> None:
    with _opened(config) as database:
        listed = list(entries(database, args.what))  # a slow reader of our output must not keep the file locked
    for entry in listed:
        print(json.dumps(entry) if args.json else as_text(entry, args.what))


def _revoke(args: argparse.Namespace, config: DeskConfig) -> None:
    kind, name = (revoking.APPROVER, args.approver) if args.seal is None else (revoking.SEAL, args.seal)
    with _opened(config) as database:
        too_late = revoking.revoke(database, kind, printable(name.strip()))
    print(f"Revoked the {kind} {printable(name.strip())}", *too_late, sep="\n")
