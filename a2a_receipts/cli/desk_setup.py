"""a2a-receipts desk setup: writes a desk and a gate that match, all of it or nothing."""

import argparse
import os
import shutil
import time
from contextlib import ExitStack, closing
from pathlib import Path

from ..base.atomic import create_file
from ..base.encoding import timestamp
from ..base.errors import ConfigError
from ..seal.desk import accounts, require_extra
from ..seal.desk.config import DeskConfig, DeskLimits
from ..seal.desk.store import Store
from ..seal.format.keys import ALG
from ..signing.folder import Stored
from ..signing.keystore import KeyStore
from . import setup_texts as texts
from .setup_plan import IDENTITY, Plan, did_at, plan_from


def set_up(args: argparse.Namespace) -> None:
    require_extra()
    plan = plan_from(args)
    with ExitStack() as undo:
        agent, invitation = _write(plan, args.label, undo)
        # The invitation is shown only here, so a set-up that cannot be printed is undone too.
        for line in texts.next_steps(plan, agent, invitation, timestamp(time.time() + DeskLimits.invitation_seconds)):
            print(line, flush=True)
        undo.pop_all()


def _write(plan: Plan, label: str, undo: ExitStack) -> tuple[Stored, str]:
    """Gives the agent's identity and the invitation's secret. `undo` removes whatever was made, and nothing else."""

    def write(path: Path, text: str, mode: int = 0o644) -> None:
        if os.path.lexists(path):
            raise ConfigError(f"{path} already exists, and setup overwrites nothing; choose another folder with --dir")
        create_file(path, text.encode(), mode)
        undo.callback(path.unlink)

    for folder in (plan.desk_folder, plan.gate_folder):
        _make_folder(folder, undo, 0o700)
    write(plan.desk_folder / "desk.toml", texts.desk_settings(plan))
    write(plan.gate_folder / "proxy.toml", texts.proxy_settings(plan))
    for folder in (plan.desk_folder, plan.gate_folder):
        write(folder / ".gitignore", texts.GITIGNORE)

    desk = _identity(plan.desk_identity, plan.desk_folder, did_at(plan.desk_url), undo)
    agent = _identity(plan.agent_identity, plan.gate_folder, did_at(plan.gate_url), undo)
    if desk.alg != ALG:
        raise ConfigError(f"Seals are signed with {ALG}, and the key in {plan.desk_identity} is {desk.alg}")
    if desk.did == agent.did or {key.public_key for key in desk.keys} & {key.public_key for key in agent.keys}:
        raise ConfigError(
            "the desk and the agent need a DID and a key each, or the agent could approve its own actions"
        )
    write(plan.gate_folder / "gate.toml", texts.gate_settings(plan, desk))

    write(path := plan.desk_folder / DeskConfig.store, "", 0o600)
    with closing(Store(path)) as store, store.transaction() as database:
        token = accounts.new_gate_token(database, plan.tenant, plan.audience)
        _, invitation = accounts.invite(database, plan.tenant, texts.AUTHORITY, label, DeskLimits.invitation_seconds)
    write(plan.gate_folder / texts.TOKEN_FILE, f"{token}\n", 0o600)
    return agent, invitation


def _identity(folder: Path, home: Path, did: str, undo: ExitStack) -> Stored:
    """One is made only in `home`, where git ignores it. So a mistyped --identity does not pass for a new one."""
    if os.path.lexists(folder) or folder != home / IDENTITY:
        return KeyStore(folder).read()
    folder.mkdir()
    undo.callback(shutil.rmtree, folder)
    return KeyStore(folder).create(did)


def _make_folder(folder: Path, undo: ExitStack, mode: int = 0o777) -> None:
    if folder.is_dir():
        return
    if os.path.lexists(folder):
        raise ConfigError(f"{folder} is not a folder; choose another place with --dir")
    _make_folder(folder.parent, undo)
    folder.mkdir(mode)
    undo.callback(folder.rmdir)
