"""a2a-receipts proxy"""

import argparse
import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ..ledger.database import resolve_location
from ..proxy.config import ProxyConfig, load_config
from ..proxy.server import MakeGuard, run_proxy
from . import ACCEPTED
from .logs import log_to_stderr
from .trust_options import add_policy_options, add_resolver_options, trust_settings


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--upstream", metavar="URL", help="where the agent listens, such as http://127.0.0.1:9000")
    add("--listen", metavar="HOST:PORT", help="where the proxy listens (default: 127.0.0.1:8080)")
    add("--workers", type=int, metavar="N", help="serve from this many processes, such as one a core (default: 1)")
    add("--identity", type=Path, metavar="DIR", help="the folder made by init (default: identity)")
    add("--public-url", metavar="URL", help="where callers reach the proxy, if not at --listen")
    add("--config", type=Path, metavar="TOML", help="a settings file; flags win over it")
    add("--mode", choices=("observe", "refuse", "require"), help="what to do about incoming receipts (default: refuse)")
    add("--ledger", metavar="PATH_OR_URL", help="an SQLite file or a postgresql:// URL (default: receipts.db)")
    add(
        "--trust-caller",
        dest="trusted_callers",
        action="append",
        metavar="DID",
        help="take only messages that this caller signed; repeatable",
    )
    add("--single-use", action="store_true", default=None, help="let each receipt or signature pass only once")
    add("--follow-headers", type=Path, metavar="FILE", help="your own credential for fetching tasks, as header lines")
    add("--withhold-unsigned", action="store_true", default=None, help="answer with an error if signing fails")
    add("--tsa", metavar="URL", help="have this RFC 3161 authority stamp the ledger's new receipts each minute")
    add("--archive-days", type=float, metavar="N", help="keep requests and answers in the ledger for this long")
    add("--gate", type=Path, metavar="TOML", help="let through only actions that a person has approved with a Seal")
    add("--metrics-listen", metavar="HOST:PORT", help="serve Prometheus metrics here")
    add("--tls-cert", dest="cert_file", type=Path, metavar="PEM", help="serve HTTPS with this certificate chain")
    add("--tls-key", dest="key_file", type=Path, metavar="PEM", help="the certificate's private key")
    add("--log-format", choices=("json", "text"), help="of the lines on standard error (default: json)")
    add_resolver_options(parser)
    add_policy_options(parser)


def run(args: argparse.Namespace) -> int:
    flags = _given({field.name: getattr(args, field.name, None) for field in fields(ProxyConfig)})
    if args.ledger is not None:
        flags["ledger"] = resolve_location(args.ledger)
    tables = {"trust": trust_settings(args), "tls": {"cert_file": args.cert_file, "key_file": args.key_file}}
    flags |= {name: given for name, table in tables.items() if (given := _given(table))}
    config = load_config(args.config, flags)
    if config.identity is None and "A2A_RECEIPTS_KEY" not in os.environ:
        config = replace(config, identity=Path("identity"))
    log_to_stderr(config.log_format, config.log_level)
    run_proxy(config, _gate(config.gate) if config.gate else None)
    return ACCEPTED


def _gate(path: Path) -> MakeGuard:
    """Only a gated proxy loads the Seals' code."""
    from ..seal import Gate
    from ..seal.config import load_gate_config
    from ..seal.gate.guard import GateGuard

    settings = load_gate_config(path)
    return lambda agent, ledger: GateGuard(Gate(settings, ledger, agent=agent.identity, verifier=agent.verifier))


def _given(values: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in values.items() if value is not None}
    return {name: value.absolute() if isinstance(value, Path) else value for name, value in given.items()}
