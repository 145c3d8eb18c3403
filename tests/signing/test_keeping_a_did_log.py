"""Our own did:webvh: its folder, who serves its log, and who else can read it."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import time

import aiohttp
import pytest
from a2a_receipts.resolvers.webvh import WebvhResolver
from support import cli, listening_socket, serve
from support.command_line import issue, json_lines, run
from support.did_logs import Log
from support.processes import node
from support.scripted_agent import ScriptedAgent
from support.shells import SHELLS, Caller, aiohttp_app, message, serve_behind

from a2a_receipts import Identity, Interceptor, Limits, ReceiptRefused, Verifier
from a2a_receipts.adapters.aiohttp import receipts_client_middleware, receipts_middleware
from a2a_receipts.base.encoding import timestamp
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.seal.desk.config import DeskConfig
from a2a_receipts.seal.desk.server import serving
from a2a_receipts.signing import keystore
from a2a_receipts.signing.keystore import KeyStore


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "identity"


@pytest.fixture
def identity(folder):
    return Identity.create(folder, "did:webvh:agent.example")


def reason(folder, receipt):
    return run("verify", "-", "--did-documents", folder, "--json", stdin=json.dumps(receipt)).reasons[0]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_commands_keep_a_log_that_didwebvh_ts_resolves(folder, tmp_path):
    command, key, new_key = node("resolve_log.mjs", "didwebvh-ts"), tmp_path / "update.pem", tmp_path / "new.pem"
    assert run("init", "--did", "did:webvh:agent.example%3A8443:team", "--dir", folder, "--update-key", key).code == 0
    assert set(contents(folder)) == {"identity.json", "did.jsonl", "key-1.pem"}
    identity = Identity.load(folder)
    first = issue(identity)
    assert run("keys", "rotate", "--alg", "ML-DSA-65", "--dir", folder, "--update-key", key).code == 0
    assert (reason(folder, first), reason(folder, issue(identity))) == ("KEY_RESOLVED", "KEY_RESOLVED")
    assert run("keys", "replace-update-key", new_key, "--dir", folder, "--update-key", key).code == 0
    assert "not the log's update key" in run("keys", "rotate", "--dir", folder, "--update-key", key).err
    assert run("keys", "revoke", "key-1", "-y", "--dir", folder, "--update-key", new_key).code == 0
    assert reason(folder, first) == "KEY_REVOKED"
    assert run("doctor", "--dir", folder, "--did-documents", folder).code == 0

    versions = identity.history.versions
    assert len(versions) == 4 and versions[-1].time <= time.time()
    for version, at in ((versions[-1], []), (versions[1], [timestamp(versions[1].time).replace("Z", ".5Z")])):
        theirs = json.loads(subprocess.run([*command, folder / "did.jsonl", *at], capture_output=True).stdout)
        assert (theirs["did"], theirs["meta"]["versionId"]) == (identity.did, version.id)
        assert "error" not in theirs["meta"] and version.document.items() <= theirs["doc"].items()


def test_nothing_changes_without_the_right_update_key_and_a_sound_log(identity, folder, tmp_path):
    key, log = (folder / "update-key.pem").rename(tmp_path / "away.pem"), folder / "did.jsonl"
    for option, damage, why in (
        ([], b"", "update-key.pem is missing"),
        (["--update-key", folder / "key-1.pem"], b"", "not the log's update key"),
        (["--update-key", key], log.read_bytes(), "entry 2 of the log is refused"),
        (["--update-key", key], b"{", "entry 3 of the log is unreadable"),
    ):
        log.write_bytes(log.read_bytes() + damage)
        before = contents(folder)
        for action in (["rotate"], ["revoke", "key-1", "-y"], ["replace-update-key", folder / "new.pem"]):
            done = run("keys", *action, "--dir", folder, *option)
            assert done.code == 2 and why in done.err and contents(folder) == before


@pytest.mark.parametrize("writes", range(3))
def test_an_interrupted_revocation_leaves_a_sound_log_and_can_be_repeated(identity, folder, monkeypatch, writes):
    old, replace_file, allowed = issue(identity), keystore.replace_file, iter(range(writes))

    def failing(*args):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        replace_file(*args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(keystore, "replace_file", failing)
        KeyStore(folder).revoke("key-1")
    assert reason(folder, issue(Identity.load(folder))) == "KEY_RESOLVED"
    KeyStore(folder).revoke("key-1")
    assert (reason(folder, old), reason(folder, issue(identity))) == ("KEY_REVOKED", "KEY_RESOLVED")


def test_a_log_too_full_to_rotate_still_takes_a_revocation(identity, folder, monkeypatch):
    monkeypatch.setattr(Limits, "did_log_bytes", len(identity.history.log))
    before = contents(folder)
    assert "kept for revocations" in run("keys", "rotate", "--dir", folder).err and contents(folder) == before
    done = run("keys", "revoke", "key-1", "-y", "--dir", folder)
    assert done.code == 0 and "larger than verifiers fetch" in done.err
    assert identity.has_revoked(f"{identity.did}#key-1")


def test_the_update_key_is_as_protected_as_the_signing_key(folder):
    Identity.create(folder, "did:webvh:agent.example", passphrase="secret")
    KeyStore(folder, "secret").replace_update_key(folder / "new.pem")
    for name in ("update-key.pem", "new.pem"):
        assert b"ENCRYPTED" in (folder / name).read_bytes() and (folder / name).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("did", "update_key", "why"),
    [
        ("did:webvh:agent.example:..", "new.pem", "path segment"),
        ("did:webvh:", "new.pem", "is not a DID"),
        ("did:web:agent.example", "new.pem", "only a new did:webvh"),
        ("did:webvh:agent.example", "taken.pem", "never overwritten"),
        ("did:webvh:agent.example", "nowhere/new.pem", "new.pem: No such file"),
    ],
)
def test_a_refused_init_leaves_nothing(folder, tmp_path, did, update_key, why):
    (taken := tmp_path / "taken.pem").write_text("mine")
    done = run("init", "--did", did, "--dir", folder, "--update-key", tmp_path / update_key)
    assert done.code == 2 and why in done.err
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [taken] and taken.read_text() == "mine"


def test_a_whole_did_webvh_gets_a_plain_document_for_other_tools_to_publish(folder):
    identity = Identity.create(folder, Log().did)
    KeyStore(folder).rotate()
    assert identity.history is None and reason(folder, issue(identity)) == "KEY_RESOLVED"


def test_from_the_environment(identity, folder, monkeypatch):
    monkeypatch.setenv("A2A_RECEIPTS_DID", identity.did)
    monkeypatch.setenv("A2A_RECEIPTS_KEY", (folder / "key-1.pem").read_text())
    monkeypatch.setenv("A2A_RECEIPTS_DOCUMENT", str(folder / "did.jsonl"))
    assert Identity.from_env().history == identity.history
    (folder / "did.jsonl").write_text('{"state": {}, "parameters": {}}')
    with pytest.raises(ConfigError, match="an entry lacks"):
        Identity.from_env()


WITHOUT_THE_EXTRA = """
import asyncio, sys
from a2a_receipts import Identity, Interceptor, Verifier
from a2a_receipts.cli import main
identity = Identity.load(sys.argv[1])
Interceptor(identity)
receipt = asyncio.run(identity.issue("t", []))
assert identity.history and "did_webvh" not in sys.modules
sys.modules["did_webvh"] = None
print(asyncio.run(Verifier().verify(receipt)))
sys.exit(main(["keys", "rotate", "--dir", sys.argv[1]]))
"""


def test_an_agent_needs_no_extra_and_whoever_does_is_told(folder):
    Identity.create(folder, "did:webvh:localhost")
    done = subprocess.run([sys.executable, "-c", WITHOUT_THE_EXTRA, os.fspath(folder)], capture_output=True, text=True)
    assert done.returncode == 2 and done.stdout.startswith("UNVERIFIABLE_KEY"), done.stderr
    assert all('pip install "a2a-receipts[webvh]"' in text for text in (done.stdout, done.stderr))


@pytest.mark.parametrize("shell", SHELLS)
async def test_a_server_without_the_update_key_serves_the_newest_log(identity, folder, tmp_path, shell):
    store = KeyStore(folder, update_key=shutil.move(folder / "update-key.pem", tmp_path / "away.pem"))
    async with serve_behind(shell, Interceptor(Identity.load(folder)), ScriptedAgent()) as url:
        await asyncio.to_thread(store.rotate)
        async with aiohttp.request("GET", f"{url}/.well-known/did.jsonl") as response:
            assert response.content_type == "text/jsonl"
            assert await response.read() == (folder / "did.jsonl").read_bytes()


async def test_the_desk_serves_its_log(identity, tmp_path):
    with listening_socket() as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/.well-known/did.jsonl"
        async with (
            serving(DeskConfig(store=tmp_path / "desk.db"), identity, listener),
            aiohttp.request("GET", url) as response,
        ):
            assert await response.text() == identity.history.log


def test_several_processes_verify_by_a_pinned_log(identity, folder):
    done = cli(
        "verify", "-", "--did-documents", folder, "--jobs", 2, "--json", stdin=json_lines(issue(identity)) * 3000
    )
    assert done.returncode == 0 and done.stdout.count("KEY_RESOLVED") == 3000


async def test_a_client_expects_the_did_webvh_that_the_origin_itself_serves(tmp_path, tls):
    listener = listening_socket()
    place = f"localhost%3A{listener.getsockname()[1]}"
    own, same_host = (Identity.create(tmp_path / name, f"did:webvh:{place}") for name in ("own", "same"))
    other_host = Identity.create(tmp_path / "other", "did:webvh:localhost%3A1")
    middlewares = {each: receipts_middleware(Interceptor(each)) for each in (own, same_host, other_host)}

    @aiohttp.web.middleware
    async def signing(request, handler):
        return await middlewares[own if request.method == "GET" else signer](request, handler)

    async def call(verifier=None, **options):
        verifier = verifier or Verifier([WebvhResolver(allow_hosts=["localhost"], ca_file=tls.ca_file)])
        connector = aiohttp.TCPConnector(ssl=tls.client_context())
        checking = [receipts_client_middleware(verifier, **options)]
        async with aiohttp.ClientSession(connector=connector, middlewares=checking) as session:
            return await Caller(session, url).call("send", message=message())

    async with serve(aiohttp_app(ScriptedAgent(), [signing]), listener=listener, tls=tls.server_context()) as url:
        signer = own
        assert "error" not in await call(strict=True)
        with pytest.raises(ReceiptRefused, match="UNEXPECTED_ISSUER"):
            await call(issuer=same_host.did)
        signer = same_host
        with pytest.raises(ReceiptRefused, match="another DID"):
            await call()
        signer = other_host
        with pytest.raises(ReceiptRefused, match="UNEXPECTED_ISSUER"):
            await call(Verifier(did_documents={other_host.did: other_host.history}))
