"""a2a-receipts outbound"""

import argparse
import asyncio
import logging
import ssl
from functools import partial
from pathlib import Path

from ..base import telemetry
from ..base.errors import ConfigError
from ..base.listening import bind, is_wildcard, raise_open_file_limit, url_of
from ..evidence.recording import KeepingClient
from ..proxy.outbound.addresses import Agent, base_url, read_agents
from ..proxy.outbound.server import Outbound
from ..verify.expectations import Expectations
from ..verify.verdict import Verdict
from . import ACCEPTED
from .identity_folder import open_identity
from .logs import log_to_stderr
from .trust_options import add_policy_options, add_resolver_options, trust_from


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("agents", nargs="+", metavar="[NAME=]URL", help="an agent's base URL; one with a name is served under /NAME/")
    add("--listen", default="127.0.0.1:8081", metavar="HOST:PORT", help="where callers dial (default: %(default)s)")
    add("--public-url", metavar="URL", help="where callers reach the proxy, if not at --listen")
    add(
        "--issuer",
        action="append",
        default=[],
        metavar="[NAME=]DID",
        help="who must sign (default: the did:web of URL); repeatable",
    )
    add("--keep", metavar="FOLDER_OR_LEDGER", help="keep evidence of each exchange here")
    add("--tsa", metavar="URL", help="have this RFC 3161 authority stamp what is kept each minute")
    add("--identity", type=Path, metavar="DIR", help="sign each message with this identity")
    add("--sign", action="store_true", help="sign each message with A2A_RECEIPTS_KEY, or else with the folder identity")
    add("--acknowledge", action="store_true", help="also sign for each accepted answer")
    add("--log-format", choices=("json", "text"), default="json", help="the form of log lines (default: json)")
    add = parser.add_argument_group("options that weaken the checks").add_argument
    add("--no-hold-stream", action="store_true", help="pass on a stream's events before the verdict")
    add(
        "--no-verify-cards",
        action="store_true",
        help="pass on a card's text unchecked; its interfaces are still rewritten",
    )
    add("--no-strict", action="store_true", help="pass on running tasks and unsigned pauses unchecked")
    add("--error-text", action="store_true", help="pass on the unchecked text of the agent's errors")
    add_resolver_options(parser)
    add_policy_options(parser)


def run(args: argparse.Namespace) -> int:
    agents, trust = read_agents(args.agents, args.issuer), trust_from(args)
    if is_wildcard(args.listen) and not args.public_url:
        raise ConfigError("to listen on every address, give --public-url; whoever can reach it can call as you")
    if args.tsa and not args.keep:
        raise ConfigError("--tsa stamps what is kept, so it needs --keep")
    if args.acknowledge and not (args.identity or args.sign):
        raise ConfigError("--acknowledge signs, so it needs --identity or --sign")
    verifier = trust.verifier()
    identity = open_identity(args.identity) if args.identity or args.sign else None
    demands = {"allow_messages": False, "strict": not args.no_strict, "hold_stream": not args.no_hold_stream}
    clients = {
        agent: KeepingClient(
            verifier,
            Expectations(agent.issuer, **demands),
            enforce=True,
            on_verdict=partial(_log_verdict, agent),
            verify_cards=not args.no_verify_cards,
            identity=identity,
            acknowledge=args.acknowledge,
            allow_grpc=True,  # the relay removes it from every card
            keep=args.keep,
            tsa=args.tsa,
        )
        for agent in agents
    }
    tls = ssl.create_default_context()
    if trust.ca_file:
        tls.load_verify_locations(trust.ca_file)
    log_to_stderr(args.log_format, "info")
    raise_open_file_limit()
    with bind(args.listen) as listener:
        public_url = base_url(args.public_url or url_of(args.listen, listener.getsockname()[1]))
        proxy = Outbound(
            clients, public_url, verifier.limits, tls=tls, proxy=trust.outbound_proxy, error_text=args.error_text
        )
        asyncio.run(proxy.serve_until_signalled(listener))
    return ACCEPTED


def _log_verdict(agent: Agent, verdict: Verdict) -> None:
    """The client logs why it refused, but not whose reply."""
    told = verdict.to_json()
    if not verdict:
        telemetry.event(logging.WARNING, "reply_refused", agent=str(agent.url), task_id=told["task_id"])
    else:
        facts = {name: told[name] for name in ("issuer", "task_id", "content_id", "not_checked")}
        telemetry.event(logging.INFO, "reply_accepted", agent=str(agent.url), kind=verdict.kind or "card", **facts)
