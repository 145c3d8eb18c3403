"""The proxy with its archive on and off. The load, the agent and the database share its cores."""

from functools import partial

from ._load import Bench, in_turn
from ._stress import postgres_cluster
from .traffic import SMALL, ratio_row


def run():
    with postgres_cluster() as postgres, Bench() as bench:
        agent = bench.server("agent")
        for store, options in (("SQLite", dict), ("PostgreSQL", lambda: {"ledger": postgres.new_database()})):
            servers = {
                "on": bench.proxy(agent, "--archive-days=1", **options()),
                "off": bench.proxy(agent, **options()),
            }
            loads = in_turn(
                {name: partial(bench.load, each, "/rpc", SMALL, seconds=2) for name, each in servers.items()}, 5
            )
            rates = [
                (a.requests / a.seconds, b.requests / b.seconds) for a, b in zip(loads["on"], loads["off"], strict=True)
            ]
            yield ratio_row(f"{store}, the proxy's tasks a second, archive on / off", rates, "a second")
