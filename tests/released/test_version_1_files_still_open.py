"""See README.md. A failure here means that a release would lose its users' files: mend the code, never the files."""

import asyncio
import json
import shutil
import time
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from support import DID, serve
from support.command_line import run
from support.scripted_agent import SLOT, ScriptedAgent
from support.shells import Caller, evidence, message, receipt_of, request_digest, serve_behind

from a2a_receipts import Identity, Interceptor, Policy, Verifier
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.proxy.config import load_config
from a2a_receipts.seal import Blocked, Gate
from a2a_receipts.seal.config import load_gate_config
from a2a_receipts.seal.gate.decoys import Decoys
from a2a_receipts.seal.revocations import read_revocations

FROZEN = Path(__file__).with_name("v1")
PINNED = "--did-documents", "documents.json", "--json"
LEDGER = "--ledger", "ledger.sqlite"
MADE_AT, YEAR = 1_798_219_400, 365 * 24 * 3600


@pytest.fixture(autouse=True, params=[0, 50], ids=["when made", "50 years on"])
def copy(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FROZEN, tmp_path / "copy"))
    monkeypatch.delenv("A2A_RECEIPTS_PASSPHRASE", raising=False)
    now, gmtime = time.time, time.gmtime
    shift = MADE_AT + request.param * YEAR - now()
    monkeypatch.setattr(time, "time", lambda: now() + shift)
    monkeypatch.setattr(time, "gmtime", lambda seconds=None: gmtime(time.time() if seconds is None else seconds))


def read(name):
    return json.loads(Path(name).read_bytes())


def columns(done, *names):
    assert done.code == 0, done.err + done.out
    return [tuple(line[name] for name in names) for line in done.lines]


def test_the_files_are_as_they_were_frozen():
    files = sorted((path.relative_to(FROZEN).as_posix(), path) for path in FROZEN.rglob("*") if path.is_file())
    digest = sha256(b"".join(name.encode() + path.read_bytes() for name, path in files)).hexdigest()
    assert digest == "71e415b63250f02e3f651ce8a15a5f4d91680c7c6460a6fc95c6cb3fbe417608"


def test_the_identity_keeps_its_history_and_can_rotate():
    assert columns(run("keys", "list", "--json"), "status") == [("revoked",), ("retired",), ("active",)]
    assert run("keys", "rotate").code == 0
    Path("new.json").write_text(run("sign", "--task-id", "new", "--claim", "note=new").out)
    assert read("new.json")["signature"]["kid"] == f"{DID}#key-4"
    receipts = "revoked-receipt.json", "rotated-receipt.json", "task.json", "new.json"
    assert run("verify", *receipts, "--did-documents", "identity", "--json").reasons == [
        "KEY_REVOKED",
        *["KEY_RESOLVED"] * 3,
    ]


async def test_the_protected_identity_opens_with_its_passphrase_alone():
    with pytest.raises(ConfigError, match="passphrase"):
        Identity.load("protected", passphrase="another")
    identity = Identity.load("protected", passphrase="public test passphrase")
    verifier = Verifier(did_documents={"did:web:protected.example": read("protected/did.json")})
    assert await verifier.verify(await identity.issue("t", []))


def test_the_task_and_the_bundle_verify():
    assert columns(run("verify", "task.json", *PINNED), "task_id", "accepted") == [("task-2", True)]
    parts = columns(run("verify", "bundle.json", "--checkpoint", "checkpoint.json", *PINNED), "part", "accepted")
    assert parts == [("checkpoint", True), ("entry", True), ("upstream", True)]


def test_the_ledger_holds_what_it_did(ledger_location):
    assert run("ledger", "copy", *LEDGER, "--to", ledger_location).code == 0
    for ledger in (LEDGER, ("--ledger", ledger_location)):
        listed = columns(run("ledger", "list", *ledger, "--json"), "kind", "task_id", "result")
        assert listed == [("issued", "task-1", None), ("issued", "task-2", None), ("received", "peer-task", "VALID")]
        assert run("ledger", "export", *ledger).lines[1] == receipt_of(read("task.json"))
        assert columns(run("ledger", "audit", *ledger, "--checkpoint", "checkpoint.json", *PINNED), "passed") == [
            (True,)
        ]
        assert columns(run("seal", "runs", *ledger, "--json"), "action_type", "state") == [("refund", "answered")]
        remade = json.loads(run("ledger", "bundle", "task-2", *ledger, "--from", "checkpoint.json").out)
        assert all(remade[name] == read("bundle.json")[name] for name in ("entries", "upstream", "consistency"))


async def test_an_agent_carries_on_with_the_ledger():
    agent, frozen = ScriptedAgent(), read("task.json")
    agent.tasks["task-2"] = {name: each for name, each in frozen.items() if name != "metadata"}
    agent.tasks["task-3"] = {"id": "task-3", "contextId": "context-1", "artifacts": [], "history": []}
    verifier = Verifier(did_documents="documents.json", policy=Policy(trusted_issuers=["did:web:peer.example"]))
    interceptor = Interceptor(Identity.load("identity"), verifier=verifier, ledger="ledger.sqlite", single_use=True)
    with closing(interceptor):
        async with serve_behind("aiohttp", interceptor, agent) as url, aiohttp.ClientSession() as session:
            caller, last = Caller(session, url), message(taskId="task-3")
            assert receipt_of(await caller.call("get", id="task-2")) == receipt_of(frozen)
            requests = evidence(await caller.call("send", message=last), "a2a.request")
            assert requests == [request_digest(message("three", messageId="m-3")), request_digest(last)]
            replayed = await caller.call("send", message=message(metadata={SLOT: read("upstream-receipt.json")}))
            assert "ALREADY_USED" in json.dumps(replayed["error"])
    audit = await asyncio.to_thread(run, "ledger", "audit", *LEDGER, "--checkpoint", "checkpoint.json", *PINNED)
    assert columns(audit, "passed") == [(True,)]
    assert [each["task_id"] for each in run("ledger", "export", *LEDGER).lines] == ["task-1", "task-2", "task-3"]


def test_the_seal_and_the_revocation_list_verify():
    trust = "--trust-issuer", "did:web:desk.example", *PINNED
    assert run("seal", "verify", "seal-used.json", "--action", "action.json", *trust).code == 0
    listed = read_revocations(Path("revocations.json").read_bytes())
    assert (listed.issuer, listed.sequence, listed.approvers, len(listed.keys)) == (
        "did:web:desk.example",
        7,
        {"p9"},
        1,
    )
    assert listed.seal_ids == {read("seal-revoked.json")["seal_id"]}


async def test_a_gate_remembers_which_seal_was_used():
    async def attempt(name):
        seals = [{"approver": "p1", "seal": Path(f"seal-{name}.json").read_text()}]
        try:
            return await gate.run(Path("action.json").read_bytes(), seals, lambda action: asyncio.sleep(0, action))
        except Blocked as blocked:
            return blocked.code

    async def feed(_):
        return web.Response(body=Path("revocations.json").read_bytes())

    app, settings = web.Application(), Path("gate.toml")
    app.router.add_get("/revocations.json", feed)
    async with serve(app) as url:
        settings.write_text(settings.read_text().replace("http://127.0.0.1:9001", url))
        async with Gate(settings, "ledger.sqlite") as gate:
            outcomes = [await attempt(name) for name in ("used", "revoked", "unused", "unused")]
    assert outcomes == ["ALREADY_USED", "REVOKED", read("action.json"), "ALREADY_USED"]
    alerts = columns(run("seal", "alerts", "--json"), "kind", "detail")
    assert alerts[0] == ("concern", "A sample concern.") and alerts[1][0] == "approval_refused" and len(alerts) > 2


def test_the_settings_mean_what_they_did():
    here, proxy = Path.cwd(), load_config(Path("proxy.toml"), {})
    assert (proxy.upstream, proxy.public_url) == ("http://127.0.0.1:9000", "https://agent.example")
    assert (proxy.identity, Path(proxy.ledger)) == (here / "identity", here / "ledger.sqlite")
    assert (proxy.mode, proxy.single_use, proxy.workers) == ("refuse", True, 2)
    assert (proxy.limits.body_bytes, proxy.limits.signing_seconds) == (2**20, 2.5)
    assert proxy.trust.verifier().policy.trusted_issuers == {"did:web:peer.example"}
    gate = load_gate_config(proxy.gate)
    assert (gate.audience, gate.tenant, gate.upstream.rpc_path) == ("payments", "acme", "/rpc")
    rules = {name: (rule.approvers, rule.min_authority, rule.max_age) for name, rule in gate.actions.items()}
    assert rules == {"refund": (1, 2, 4e9), "wire": (2, 3, 600)}
    assert Decoys(gate.decoys).found_in([Path("decoy.txt").read_bytes()]) == {"a fixture"}
