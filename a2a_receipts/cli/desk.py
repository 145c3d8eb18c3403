"""a2a-receipts desk, and its invite, token, list and revoke"""

import argparse
import json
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
from .identity_folder import is_in_environment, open_identity
from .logs import log_to_stderr

_DEFAULT_CONFIG = Path("desk.toml")
_LISTS = {
    "approvers": "SELECT reference, tenant, authority, state, label FROM approvers ORDER BY tenant, label",
    "alerts": """SELECT strftime('%Y-%m-%dT%H:%M:%SZ', last_at, 'unixepoch') AS last_at, tenant, audience, kind,
        subject, detail, source, count FROM alerts ORDER BY alerts.last_at""",
    "gates": "SELECT tenant, audience FROM gates ORDER BY 1, 2",
    "seals": """SELECT seal_id, strftime('%Y-%m-%dT%H:%M:%SZ', decided_at, 'unixepoch') AS decided_at, tenant, audience,
        type, decision, approver, content_hash FROM reviews JOIN actions ON id = action WHERE seal_id IS NOT NULL
        ORDER BY reviews.decided_at""",
}


def configure(parser: argparse.ArgumentParser) -> None:
    _add_shared_options(parser)
    add = parser.add_argument
    add("--listen", metavar="HOST:PORT", help="where the desk listens (default: 127.0.0.1:8090)")
    add("--identity", type=Path, metavar="DIR", help="the desk's own folder, made by init (default: desk-identity)")
    add("--tls-cert", dest="cert_file", type=Path, metavar="PEM", help="serve HTTPS with this certificate chain")
    add("--tls-key", dest="key_file", type=Path, metavar="PEM", help="the certificate's private key")
    add("--log-format", choices=("json", "text"), help="of the lines on standard error (default: json)")
    parser.set_defaults(act=_serve)
    commands = parser.add_subparsers(metavar="[COMMAND]", help="without one, the desk runs")

    def command(name: str, act: Callable[..., None], summary: str) -> argparse.ArgumentParser:
        one = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        one.set_defaults(act=act)
        _add_shared_options(one)
        return one

    invite = command("invite", _invite, "print a one-time link with which a person enrols a passkey")
    invite.add_argument("--tenant", required=True, help="whose actions the person will see")
    invite.add_argument("--authority", required=True, type=int, help="from 1; compared with an action's min_authority")
    invite.add_argument("--label", default="", help="who it is; this stays at the desk, and is in no Seal")
    token = command("token", _token, "print a new token for a gate, which replaces its old one")
    token.add_argument("--tenant", required=True, help="as in the gate's settings")
    token.add_argument("--audience", required=True, help="as in the gate's settings")
    listing = command("list", _list, "list approvers, alerts, gates or Seals, of all tenants")
    listing.add_argument("what", choices=tuple(_LISTS))
    listing.add_argument("--json", action="store_true", help="print one JSON object a line")
    revoke = command("revoke", _revoke, "revoke a Seal, or an approver or their invitation, for good")
    which = revoke.add_mutually_exclusive_group(required=True)
    which.add_argument("--seal", metavar="SEAL_ID")
    which.add_argument("--approver", metavar="REFERENCE")


def _add_shared_options(parser: argparse.ArgumentParser) -> None:
    """They may stand before the command or after it."""
    for flag, kind, metavar, summary in (
        ("--config", Path, "TOML", "a settings file; flags win over it (default: desk.toml, if there is one)"),
        ("--store", Path, "FILE", "the desk's SQLite file (default: desk.db)"),
        ("--public-url", str, "URL", "where people reach the desk (default: http://localhost:PORT)"),
    ):
        parser.add_argument(flag, type=kind, metavar=metavar, help=summary, default=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    flags = _given(args, "listen", "public_url", "identity", "store", "log_format")
    if tls := _given(args, "cert_file", "key_file"):
        flags["tls"] = tls
    path = getattr(args, "config", _DEFAULT_CONFIG if _DEFAULT_CONFIG.exists() else None)
    args.act(args, load_desk_config(path, flags))
    return ACCEPTED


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
        raise ConfigError(f"the desk needs an identity of its own; make one with: {making}")
    identity = open_identity(folder)
    log_to_stderr(config.log_format, "info")
    run_desk(config, identity)


def _invite(args: argparse.Namespace, config: DeskConfig) -> None:
    seconds = config.limits.invitation_seconds
    with _opened(config, create=True) as database:
        reference, secret = accounts.invite(database, args.tenant, args.authority, args.label, seconds)
        (last_served,) = database.execute("SELECT origin FROM desk").fetchone()
    print(f"{last_served if last_served and not config.public_url else config.origin()}/enrol#{secret}")
    _tell(f"Whoever opens this first, before {timestamp(time.time() + seconds)}, becomes the approver {reference}.")


def _token(args: argparse.Namespace, config: DeskConfig) -> None:
    with _opened(config, create=True) as database:
        token = accounts.new_gate_token(database, args.tenant, args.audience)
    print(token)
    _tell("It is shown only this once, and any earlier token of this gate no longer works.")


def _list(args: argparse.Namespace, config: DeskConfig) -> None:
    with _opened(config) as database:
        rows = database.execute(_LISTS[args.what]).fetchall()
    for row in rows:
        print(json.dumps(dict(row)) if args.json else printable("  ".join(map(str, row)), 2000))


def _revoke(args: argparse.Namespace, config: DeskConfig) -> None:
    kind, name = (revoking.APPROVER, args.approver) if args.seal is None else (revoking.SEAL, args.seal)
    with _opened(config) as database:
        revoking.revoke(database, kind, printable(name.strip()))
    print(f"Revoked the {kind} {printable(name.strip())}")
