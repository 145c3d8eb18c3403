"""What `desk setup` is to make: its flags, checked and completed before anything is written."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from yarl import URL

from ..base.errors import ConfigError
from ..base.listening import Tls, address_of
from ..proxy.config import ProxyConfig
from ..seal.config import tls_context
from ..seal.desk.config import DeskConfig, require_names
from .call_card import http_url

IDENTITY = "identity"
_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True, kw_only=True)
class Plan:
    desk_folder: Path
    gate_folder: Path
    desk_identity: Path
    agent_identity: Path
    desk_url: str
    desk_listen: str
    desk_tls: Tls | None
    desk_ca_file: Path | None
    gate_url: str
    gate_listen: str
    upstream: str
    rpc_path: str
    tenant: str
    audience: str
    actions: list[str]

    @property
    def desk_url_for_gate(self) -> str:
        """Another program could listen on ::1, which `localhost` also names, and would be sent the gate's token."""
        port = URL(self.desk_url).port
        is_direct = (self.desk_url, self.desk_listen) == (f"http://localhost:{port}", f"{_LOOPBACK}:{port}")
        return f"http://{self.desk_listen}" if is_direct else self.desk_url


def plan_from(args: argparse.Namespace) -> Plan:
    for flag in ("config", "store", "log_format"):
        if getattr(args, flag, None):
            raise ConfigError(f"setup writes new settings under --dir, so it takes no --{flag.replace('_', '-')}")
    for name, value in vars(args).items():
        if isinstance(value, str | Path) and not str(value).isprintable():
            raise ConfigError(f"--{name.replace('_', '-')} holds a character that cannot be printed")
    desk_folder, gate_folder = args.dir / "desk", args.dir / "gate"
    desk, gate = _desk(args), _proxy(args.upstream, args.gate_url)
    taken = {address_of(gate.listen)[1]}
    if (agent := URL(gate.upstream)).host in ("localhost", _LOOPBACK):
        taken.add(agent.port or 0)
    if (port := address_of(desk.listen)[1]) in (0, *taken):
        raise ConfigError(f"the desk needs a fixed port of its own, which {port} is not; choose one with --listen")
    tls_context(args.ca_file)
    plan = Plan(
        desk_folder=desk_folder,
        gate_folder=gate_folder,
        desk_identity=args.identity or desk_folder / IDENTITY,
        agent_identity=args.agent_identity or gate_folder / IDENTITY,
        desk_url=desk.origin(),
        desk_listen=desk.listen,
        desk_tls=desk.tls,
        desk_ca_file=args.ca_file,
        gate_url=gate.public_url or "",
        gate_listen=gate.listen,
        upstream=gate.upstream,
        rpc_path=URL(args.upstream).raw_path,
        tenant=args.tenant,
        audience=args.audience,
        actions=_action_types(args.actions or ["refund"]),
    )
    _require_apart(plan)
    return plan


def did_at(url: str) -> str:
    parts = URL(url)
    return f"did:web:{parts.raw_host}" + ("" if parts.port == 443 else f"%3A{parts.port}")


def _desk(args: argparse.Namespace) -> DeskConfig:
    if bool(args.cert_file) != bool(args.key_file):
        raise ConfigError("give both --tls-cert and --tls-key, or neither")
    tls = Tls(cert_file=args.cert_file, key_file=args.key_file) if args.cert_file else None
    desk = DeskConfig(listen=args.listen or DeskConfig.listen, public_url=getattr(args, "public_url", None), tls=tls)
    url = URL(desk.origin())
    if tls:
        tls.context()
        if url.scheme != "https":
            raise ConfigError("with a certificate, --public-url starts with https://")
    if args.listen or (url.scheme == "https" and not tls):  # in the second case, a front end has the URL's port
        return desk
    host = _LOOPBACK if url.host == "localhost" else "0.0.0.0"
    return DeskConfig(listen=f"{host}:{url.port}", public_url=str(url), tls=tls)


def _proxy(upstream: str, gate_url: str) -> ProxyConfig:
    if not (agent := http_url(upstream)) or agent.query_string:
        raise ConfigError("--upstream is where the agent takes JSON-RPC, such as http://127.0.0.1:9000/rpc")
    url = http_url(gate_url)
    is_local = url is not None and url.scheme == "http" and url.host in ("localhost", _LOOPBACK)
    if not (url and url.raw_path_qs == "/" and ":" not in (url.host or "") and (is_local or url.scheme == "https")):
        raise ConfigError("--gate-url must be like https://agent.example or http://localhost:8080, with no path")
    listen = f"{_LOOPBACK}:{url.port}" if is_local else ProxyConfig.listen
    if agent.host in ("localhost", _LOOPBACK) and agent.port == address_of(listen)[1]:
        raise ConfigError(f"the agent has the gate's port, {agent.port}; move it, or give another in --gate-url")
    return ProxyConfig(upstream=str(agent.origin()), listen=listen, public_url=str(url.origin()))


def _action_types(given: list[str]) -> list[str]:
    for name in given:
        require_names(type=name)
    return list(dict.fromkeys(given))


def _require_apart(plan: Plan) -> None:
    """Whoever can read the desk's key or write its file can approve anything."""
    of_desk = [plan.desk_folder, plan.desk_identity, *([plan.desk_tls.key_file] if plan.desk_tls else [])]
    for secret in of_desk:
        for folder in (plan.gate_folder, plan.agent_identity):
            if secret.resolve().is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(secret.resolve()):
                raise ConfigError(f"{secret} is the desk's and {folder} the gate's, so neither may lie in the other")
