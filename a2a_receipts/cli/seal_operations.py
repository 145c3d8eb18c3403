"""a2a-receipts seal decoy, alerts and runs"""

import argparse
import json
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from ..base.encoding import printable
from ..base.errors import ConfigError
from ..ledger.schema import open_database
from ..seal.alerts.alert_store import AlertStore
from ..seal.config import load_gate_config
from ..seal.gate import spending
from ..seal.gate.decoys import mint_decoy
from . import ACCEPTED


def add_commands(subparsers: Any) -> None:
    def command(name: str, act: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        one: argparse.ArgumentParser = subparsers.add_parser(
            name, help=summary, description=summary, allow_abbrev=False
        )
        one.set_defaults(act=act)
        one.add_argument("--json", action="store_true", help="print JSON Lines")
        return one

    decoy = command("decoy", _decoy, "mint a decoy credential to plant; a gate alerts on any use of it")
    decoy.add_argument("--label", required=True, help="where you will plant it; the alert says this")
    decoy.add_argument("--prefix", default="ak_", help="make it start as your real keys do (default: ak_)")
    alerts = command("alerts", _alerts, "list a gate's alerts and concerns, oldest first")
    for one in (decoy, alerts):
        one.add_argument(
            "--gate",
            type=Path,
            default=Path("gate.toml"),
            metavar="TOML",
            help="the gate's settings (default: gate.toml)",
        )
    runs = command("runs", _runs, "list the actions for which Seals were consumed, oldest first")
    runs.add_argument(
        "--ledger", default="receipts.db", metavar="PATH_OR_URL", help="the gate's ledger (default: receipts.db)"
    )
    runs.add_argument("--state", choices=spending.STATES, help="only the runs in this state")


def _decoy(args: argparse.Namespace) -> int:
    path = load_gate_config(args.gate).decoys
    decoy = mint_decoy(path, args.label, args.prefix)
    print(json.dumps({"decoy": decoy, "label": args.label}) if args.json else decoy)
    print(printable(f"It is shown only this once; {path} keeps its hash.", 2000), file=sys.stderr)
    return ACCEPTED


def _alerts(args: argparse.Namespace) -> int:
    if not (path := load_gate_config(args.gate).alerts.store).exists():
        raise ConfigError(f"there are no alerts at {path}; a gate makes that file when it starts")
    for alert in AlertStore(path).listed():
        fate = "waiting" if alert["waiting"] else "sent" if alert["delivered"] else "not sent"
        facts = alert["first_at"], alert["kind"], f"x{alert['count']}", fate, alert["subject"], alert["detail"]
        words = *facts, f"[{alert['severity']}] {alert['title']}."  # last, since scripts read the facts by position
        print(json.dumps(alert) if args.json else printable("  ".join(words), 10_000))
    return ACCEPTED


def _runs(args: argparse.Namespace) -> int:
    with closing(open_database(args.ledger)[0]) as database:
        for run in spending.all_runs(database):
            if args.state in (None, run["state"]):
                seals = ",".join(each["seal_id"] for each in run["seals"])
                words = run["consumed_at"], run["run_id"], run["state"], run["action_type"], run["content_hash"], seals
                line = "  ".join(words) + (f"  asked by {run['caller']}" if "caller" in run else "")
                print(json.dumps(run) if args.json else printable(line, 10_000))
    return ACCEPTED
