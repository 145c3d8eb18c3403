"""The words of `desk setup`: the settings files that it writes, and the steps that it prints."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path

from yarl import URL

from ..base.encoding import b64url
from ..seal.desk.config import DeskConfig
from ..signing.folder import Stored
from .setup_plan import Plan

TOKEN_VARIABLE, TOKEN_FILE = "DESK_TOKEN", "desk-token"
AUTHORITY = 2
GITIGNORE = "# Keys, tokens and databases stay out of version control.\n*\n!.gitignore\n!*.toml\n"

_PAYLOAD = {"order": "A-17", "amount": "12.50"}


def desk_settings(plan: Plan) -> str:
    folder = plan.desk_folder
    text = f"""\
# The approval desk. Neither the gate nor the agent may be able to read or write this folder.
version = 1

# Where people reach the desk. Passkeys are bound to this host, so changing it means enrolling everyone again.
public_url = {_quoted(plan.desk_url)}
listen = {_quoted(plan.desk_listen)}

# The key that signs Seals, and the file of approvers and decisions.
identity = {_path(plan.desk_identity, folder)}
store = {_path(folder / DeskConfig.store, folder)}

# To tell approvers when an action waits:
# [[alerts.webhooks]]
# url = "https://chat.example/hook"
"""
    if tls := plan.desk_tls:
        text += f"\n[tls]\ncert_file = {_path(tls.cert_file, folder)}\nkey_file = {_path(tls.key_file, folder)}\n"
    return text


def gate_settings(plan: Plan, desk: Stored) -> str:
    keys = [b64url(key.public_key) for key in desk.keys if key.alg == desk.alg and not key.revoked]
    ca_file = f"ca_file = {_path(plan.desk_ca_file, plan.gate_folder)}\n" if plan.desk_ca_file else ""
    rule = f'{{ tier = "medium", min_authority = {AUTHORITY}, max_age = 900 }}'
    actions = "\n".join(f"{_quoted(name)} = {rule}" for name in plan.actions)
    return f"""\
# The gate: what needs a person's approval, and whose approval counts.
version = 1

# The desk's token is for this tenant and audience, and each Seal names both.
tenant = {_quoted(plan.tenant)}
audience = {_quoted(plan.audience)}

# Any type that is not listed is blocked. The tier "critical" takes two people.
# max_age is the number of seconds for which an approval can be used.
# Add show = ["amount"] to put fields of the payload into the desk's lists.
[actions]
{actions}

# Exactly where the agent takes JSON-RPC.
[upstream]
rpc_path = {_quoted(plan.rpc_path)}

# Where actions wait for a person. The token is in this variable, or in the file that {TOKEN_VARIABLE}_FILE names.
[desk]
url = {_quoted(plan.desk_url_for_gate)}
token_env = "{TOKEN_VARIABLE}"
{ca_file}
# The same desk, as the signer of Seals. `a2a-receipts keys list --json` prints its public keys.
[[issuers]]
did = {_quoted(desk.did)}
keys = {json.dumps(keys)}
revocations = {_quoted(plan.desk_url_for_gate + "/revocations.json")}
{ca_file}"""


def proxy_settings(plan: Plan) -> str:
    behind_front_end = """
# Once only your HTTPS front end can reach the proxy, and it sets X-Forwarded-For, this tells callers apart.
# trust_forwarded_headers = true
"""
    return f"""\
# The proxy that holds the gate, and signs the agent's receipts.
version = 1
gate = "gate.toml"

# The agent, which must be reachable only through this proxy.
upstream = {_quoted(plan.upstream)}

# Where callers reach the proxy.
public_url = {_quoted(plan.gate_url)}
listen = {_quoted(plan.gate_listen)}

# The key that signs receipts, and the ledger of receipts and used Seals.
identity = {_path(plan.agent_identity, plan.gate_folder)}
ledger = "receipts.db"
{behind_front_end if _is_https(plan.gate_url) else ""}"""


def next_steps(plan: Plan, agent: Stored, invitation: str, until: str) -> Iterator[str]:
    desk, gate = plan.desk_folder, plan.gate_folder
    yield f"Wrote the desk to {desk}, and its gate to {gate}."
    yield "The .toml files hold no secret; a .gitignore in each folder keeps everything else out of git."
    yield f"Whoever can read {plan.desk_identity} can approve anything, so keep it from the gate and the agent."

    yield f"\n1. Start your agent, so that it takes JSON-RPC at {plan.upstream}{plan.rpc_path}"
    yield "   If you have none yet, docs/guides/approval.md has one to try."
    yield "\n2. Start the desk, in a terminal of its own:"
    yield f"   a2a-receipts desk --config {_word(desk / 'desk.toml')}"
    if _is_https(plan.desk_url) and not plan.desk_tls:
        yield f"   Have your HTTPS front end pass {plan.desk_url} on to http://{plan.desk_listen}"
    yield "\n3. Start the gate, in another:"
    token = f"{TOKEN_VARIABLE}_FILE={_word(gate / TOKEN_FILE)}"
    yield f"   {token} a2a-receipts proxy --config {_word(gate / 'proxy.toml')}"
    if _is_https(plan.gate_url):
        yield f"   Have your HTTPS front end pass {plan.gate_url} on to http://{plan.gate_listen}"
    yield f"\n4. Open this invitation before {until}, and create a passkey. Whoever opens it first is the approver:"
    yield f"   {plan.desk_url}/enrol#{invitation}"

    yield "\n5. Ask for an action, and approve it at the link that this prints. Your agent then really runs it:"
    action = shlex.quote(json.dumps({"type": plan.actions[0], "payload": _PAYLOAD}, ensure_ascii=False))
    document = _word(plan.agent_identity / ("did.jsonl" if agent.history else "did.json"))
    yield f"   a2a-receipts call {shlex.quote(plan.gate_url)} '' --data {action} \\"
    ca_file = f" --ca-file {_word(plan.desk_ca_file)}" if plan.desk_ca_file else ""
    yield f"     --wait-for-approval --issuer {shlex.quote(agent.did)} --did-documents {document}{ca_file}"

    yield "\nTo invite another approver:"
    person = f"--tenant={shlex.quote(plan.tenant)} --authority {AUTHORITY} --label NAME"
    yield f"   a2a-receipts desk invite --config {_word(desk / 'desk.toml')} {person}"


def _is_https(url: str) -> bool:
    return URL(url).scheme == "https"


def _quoted(text: str) -> str:
    """For printable text, JSON's strings are also TOML's."""
    return json.dumps(text, ensure_ascii=False)


def _path(path: Path, folder: Path) -> str:
    """Relative where it lies in the settings' own folder, so that the folder can be moved."""
    whole, base = path.absolute(), folder.absolute()
    return _quoted((whole.relative_to(base) if whole.is_relative_to(base) else whole).as_posix())


def _word(path: Path) -> str:
    return shlex.quote(f"./{path}" if str(path).startswith(("-", "~")) else str(path))
