"""a2a-receipts proxy"""

import argparse
import os
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from yarl import URL

from ..base.encoding import printable
from ..base.environment import is_set
from ..interceptor import Interceptor
from ..ledger.database import resolve_location
from ..ledger.sql import SqlLedger
from ..proxy.config import ProxyConfig, load_config, require_distinct
from ..proxy.opening import MakeGuard, check_agents
from ..proxy.server import run_proxy
from ..proxy.variables import CONFIG_VARIABLE
from ..verify.expectations import Expectations
from . import ACCEPTED
from .logs import log_to_stderr
from .trust_options import add_policy_options, add_resolver_options, trust_settings

SETTINGS_GROUP = "settings"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", type=Path, metavar="TOML", help="a settings file; flags and A2A_RECEIPTS_* variables win over it")
    add(
        "--check",
        action="store_true",
        help="check the settings, keys and ledger, and exit; it changes nothing, and does not call the agent",
    )
    add = parser.add_argument_group(SETTINGS_GROUP).add_argument
    add("--upstream", metavar="URL", help="where the agent listens, such as http://127.0.0.1:9000")
    add("--listen", metavar="HOST:PORT", help="where the proxy listens (default: 127.0.0.1:8080)")
    add("--workers", type=int, metavar="N", help="serve from this many processes, such as one a core (default: 1)")
    add("--identity", type=Path, metavar="DIR", help="the folder made by init (default: identity)")
    add("--public-url", metavar="URL", help="where callers reach the proxy, if not at --listen")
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
    add("--follow-headers", type=Path, metavar="FILE", help="header lines with your own credential for fetching tasks")
    add("--withhold-unsigned", action="store_true", default=None, help="answer with an error if signing fails")
    add("--tsa", metavar="URL", help="have this RFC 3161 authority stamp the ledger's new receipts each minute")
    add("--archive-days", type=float, metavar="N", help="keep requests and answers in the ledger for this long")
    add("--gate", type=Path, metavar="TOML", help="let through only actions that a person has approved with a Seal")
    add("--metrics-listen", metavar="HOST:PORT", help="serve Prometheus metrics here")
    add("--tls-cert", dest="cert_file", type=Path, metavar="PEM", help="serve HTTPS with this certificate chain")
    add("--tls-key", dest="key_file", type=Path, metavar="PEM", help="the certificate's private key")
    add("--log-format", choices=("json", "text"), help="the form of log lines (default: json)")
    add_resolver_options(parser)
    add_policy_options(parser)


def run(args: argparse.Namespace) -> int:
    flags = _given({field.name: getattr(args, field.name, None) for field in fields(ProxyConfig)})
    if args.ledger is not None:
        flags["ledger"] = resolve_location(args.ledger)
    tables = {"trust": trust_settings(args), "tls": {"cert_file": args.cert_file, "key_file": args.key_file}}
    flags |= {name: given for name, table in tables.items() if (given := _given(table))}
    log_to_stderr(args.log_format or "json", "info")  # until the settings say otherwise
    named = os.environ.get(CONFIG_VARIABLE)
    config = load_config(args.config or (Path(named) if named else None), flags)
    if config.identity is None and not is_set("A2A_RECEIPTS_KEY"):
        config = replace(config, identity=Path("identity"))
    log_to_stderr(config.log_format, config.log_level)
    if args.check:
        _check(config)
    else:
        run_proxy(config, _gates(config))
    return ACCEPTED


def _check(config: ProxyConfig) -> None:
    if config.tls:
        config.tls.context()
    with TemporaryDirectory() as folder:
        agents = check_agents(config, _gates(config, Path(folder)))
    for name, own in config.served.items():
        did, url = agents[name].identity.did, agents[name].public_url
        ledger = "in PostgreSQL" if "://" in own.ledger else own.ledger
        facts = f"{url} leads to {own.upstream}, signed as {did}; mode {own.mode}, ledger {ledger}"
        print(printable(f"{name or 'agent'}: {facts}", 4000))
        if not agents[name].identity.signs_locally:
            print("  Its key is in a key store, which was not asked. `a2a-receipts doctor` tries it.")
        if not Expectations(None, allow_messages=False, strict=True).is_at_home(URL(url), did):
            print("  The DID does not name this URL, so callers who dial it should name the issuer that they expect.")
    print(f"The settings are usable. The proxy would listen on {config.listen}.")


def _gates(config: ProxyConfig, scratch: Path | None = None) -> dict[str, MakeGuard]:
    """Only a gated proxy loads the Seals' code. With `scratch`, the stores of alerts are made there."""
    if not (files := {name: own.gate for name, own in config.served.items() if own.gate}):
        return {}
    from ..seal import Gate
    from ..seal.config import GateConfig, load_gate_config
    from ..seal.gate.guard import GateGuard

    def guard(settings: GateConfig, agent: Interceptor, ledger: SqlLedger) -> GateGuard:
        if scratch:
            settings = replace(settings, alerts=replace(settings.alerts, store=scratch / "alerts.db"))
        return GateGuard(Gate(settings, ledger, agent=agent.identity, verifier=agent.verifier))

    gates = {name: load_gate_config(path) for name, path in files.items()}
    audiences = {name: (gate.tenant, gate.audience) for name, gate in gates.items()}
    require_distinct(audiences, "audience in their gates, so one Seal could be spent at each")
    stores = {name: gate.alerts.store.resolve() for name, gate in gates.items()}
    require_distinct(stores, "alerts.store in their gates, so one's alerts could go to the other's people")
    return {name: partial(guard, gate) for name, gate in gates.items()}


def _given(values: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in values.items() if value is not None}
    return {name: value.absolute() if isinstance(value, Path) else value for name, value in given.items()}
