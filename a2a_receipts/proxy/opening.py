"""Turns the settings into agents, and refuses any two that share what would let one speak for the other."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ..base.environment import read_secret
from ..base.errors import ConfigError
from ..base.listening import address_of
from ..did.web import as_web
from ..interceptor import Interceptor
from ..ledger.database import connect
from ..ledger.schema import open_database
from ..ledger.sql import SqlLedger
from ..signing.identity import Identity
from .agent import Agent
from .config import AgentConfig, ProxyConfig, about_agent, require_distinct
from .guard import Guard
from .places import Place

# Each worker makes its own guard.
MakeGuard = Callable[[Interceptor, SqlLedger], Guard]

_SAME_LEDGER = "ledger; a checkpoint vouches for a whole log, so give each its own"


@dataclass(frozen=True)
class Opened:
    """Workers inherit it, so one can be replaced even while the ledger is down."""

    identity: Identity
    public_url: str
    ledger: SqlLedger
    interceptor: Interceptor
    make_agent: Callable[[], Agent]


def open_agents(config: ProxyConfig, port: int, guards: Mapping[str, MakeGuard]) -> dict[str, Opened]:
    require_distinct({name: own.ledger for name, own in config.served.items()}, _SAME_LEDGER)
    agents = {}
    for name, own in config.served.items():
        with about_agent(name):
            agents[name] = _open(config, name, own, port, guards.get(name))
    if config.agents:
        places = {name: Place(each.public_url, each.identity.did) for name, each in agents.items()}
        require_distinct({name: (each.host, each.segments) for name, each in places.items()}, "public host and path")
        require_distinct({name: each.identity.did for name, each in agents.items()}, "DID")
        require_distinct({name: each.document for name, each in places.items()}, "address for a DID document")
        require_distinct({name: each.ledger.log_id for name, each in agents.items()}, _SAME_LEDGER)
    return agents


def check_agents(config: ProxyConfig, guards: Mapping[str, MakeGuard]) -> dict[str, Opened]:
    """Opens the agents as a start would, but on throwaway ledgers. Their own are only read."""
    logs = {}
    for name, own in config.served.items():
        with about_agent(name):
            logs[name] = _log_id(own.ledger) or own.ledger
    require_distinct(logs, _SAME_LEDGER)
    with TemporaryDirectory() as folder:
        moved = {name: replace(own, ledger=f"{folder}/{name}.db") for name, own in config.agents.items()}
        trial = replace(config, ledger=f"{folder}/receipts.db", agents=moved)
        agents = open_agents(trial, address_of(config.listen)[1], guards)
        for each in agents.values():
            each.make_agent()
            each.identity.signing_key()
            each.interceptor.close()
    return agents


def _log_id(location: str) -> str | None:
    """None for a ledger that a start would make."""
    if "://" not in location:
        path = Path(location)
        if not all(os.access(each, os.W_OK) for each in (path.parent, path if path.exists() else path.parent)):
            raise ConfigError(f"the ledger {path} cannot be opened: it or its folder is missing or not writable")
        if not path.exists():
            return None
    with closing(connect(location)) as database:
        if not database.has_table("a2a_meta"):
            return None
    database, log_id = open_database(location)
    database.close()
    return log_id


def _open(config: ProxyConfig, name: str, own: AgentConfig, port: int, make_guard: MakeGuard | None) -> Opened:
    passphrase = read_secret(own.passphrase_file, "passphrase_file") if own.passphrase_file else None
    identity = Identity.load(own.identity, passphrase=passphrase) if own.identity else Identity.from_env()
    public_url, upstream_tls = config.reachable_at(own, port), own.upstream_tls()
    verifier, ledger = own.trust.verifier(config.limits), SqlLedger(own.ledger, config.limits)
    interceptor = Interceptor(
        identity,
        mode=own.mode,
        verifier=verifier,
        public_url=own.public_url if as_web(identity.did) else public_url,  # no other DID says where its card is
        ledger=ledger,
        trusted_callers=own.trusted_callers,
        single_use=own.single_use,
        follow_headers=own.follow_headers,
        withhold_unsigned=own.withhold_unsigned,
        archive_days=own.archive_days,
        tsa=own.tsa,
    )

    def make_agent() -> Agent:
        with about_agent(name):
            return Agent(
                interceptor,
                own.upstream,
                public_url,
                name=name,
                paths=own.paths,
                upstream_tls=upstream_tls,
                trust_forwarded=own.trust_forwarded_headers,
                strip_prefix=own.strip_prefix,
                guard=make_guard(interceptor, ledger) if make_guard else None,
            )

    return Opened(identity, public_url, ledger, interceptor, make_agent)
