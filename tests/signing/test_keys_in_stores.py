import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA65PrivateKey
from support import DID, command_line, doc_example, serve
from support.calls import reply, send, task
from support.key_stores import MODULE, SECRET, Kms, Token, Vault, vault_server
from support.processes import proxy_process
from support.scripted_agent import ScriptedAgent
from support.sealing import sealing_scene
from support.shells import serve_behind

from a2a_receipts import Identity, Interceptor, Limits, Verifier
from a2a_receipts.base.errors import ReceiptsError
from a2a_receipts.format.receipt import SLOT
from a2a_receipts.proxy.app import proxy_app

STORES = "token", "vault", "kms"


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield
    assert [path for path in folder.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()] == []


@pytest.fixture(scope="session")
def served_vault(tmp_path_factory):
    with vault_server(tmp_path_factory.mktemp("vault")) as served:
        yield served


@pytest.fixture
def vault(served_vault, tmp_path, monkeypatch):
    return Vault(served_vault, tmp_path, monkeypatch)


@pytest.fixture
def token(tmp_path, monkeypatch):
    return Token(tmp_path, monkeypatch)


@pytest.fixture
def kms(monkeypatch):
    with Kms(monkeypatch) as stub:
        yield stub
        stub.shutdown()


@pytest.fixture(params=STORES)
def store(request):
    return request.getfixturevalue(request.param)


def run(*args, code=0, **options):
    done = command_line.run(*args, **options)
    assert done.code == code and SECRET not in done.out + done.err, done
    return done


def init(uri, *flags, did=DID):
    run("init", "--did", did, "--signer", uri, *flags)
    return Identity.load("identity")


def issue(identity, claims=1):
    return identity.issue("t", [{"type": "note", "detail": f"{number:01000}"} for number in range(claims)])


def signed():
    return run("sign", "--task-id", "t", "--claim", "a=b").out


def reason(receipt):
    return command_line.run("verify", "-", "--json", "--did-documents", "identity", stdin=receipt).reasons[0]


def statuses():
    return [key["status"] for key in run("keys", "list", "--json").lines]


def naming(store, name, flag="--signer"):
    return [] if store.makes_keys else [flag, store.uri(name)]


@pytest.mark.parametrize(
    ("store", "did"), [("vault", DID), *((name, "did:webvh:agent.example") for name in STORES)], indirect=["store"]
)
def test_a_keys_whole_life(store, did):
    agent = init(store.uri(), *(naming(store, "update", "--update-key") if "webvh" in did else []), did=did)
    first = signed()
    run("keys", "rotate", "--prepare", *naming(store, "second"))
    assert statuses() == ["active", "prepared"]
    run("keys", "rotate")
    second = signed()
    assert "key-1" in run("keys", "revoke", "key-2", "--yes", *naming(store, "third")).out
    assert statuses() == ["retired", "revoked", "active"]
    third = json.dumps(asyncio.run(issue(agent)))
    assert [*map(reason, (first, second, third))] == ["KEY_RESOLVED", "KEY_REVOKED", "KEY_RESOLVED"]
    assert "warning" not in run("doctor", "--did-documents", "identity").out
    assert sorted(os.listdir("identity")) == ["did.jsonl" if "webvh" in did else "did.json", "identity.json"]


def test_a_file_identity_moves_into_a_store_and_only_then_changes_its_version(vault):
    def version():
        return json.loads(Path("identity/identity.json").read_text())["version"]

    run("init", "--did", DID)
    run("keys", "rotate")
    earlier = signed()
    assert version() == 1
    run("keys", "rotate", "--signer", vault.uri())
    assert (version(), reason(earlier), reason(signed())) == (2, "KEY_RESOLVED", "KEY_RESOLVED")
    assert not Path("identity/key-3.pem").exists()


def test_the_update_key_moves_between_a_file_and_a_store(vault):
    init(vault.uri(), "--update-key", "first.pem", did="did:webvh:agent.example")
    run("keys", "replace-update-key", vault.uri(), "--update-key", "first.pem", code=2)
    run("keys", "replace-update-key", vault.uri("log"), "--update-key", "first.pem")
    assert "used that key" in run("keys", "rotate", "--signer", vault.uri("log"), code=2).err
    assert "no such key" in run("keys", "rotate", "--update-key", vault.uri("typo"), code=2).err
    run("keys", "replace-update-key", "identity/update-key.pem")
    run("keys", "revoke", "key-1", "--yes")
    run("doctor", "--did-documents", "identity")


def test_a_revocation_does_not_wait_for_a_store_that_is_down(store):
    agent, earlier = init(store.uri()), signed()
    with store.down():
        assert "the key store failed" in run("doctor", "--did-documents", "identity", code=1).out
        run("keys", "rotate", *naming(store, "second"), code=2)
        assert statuses() == ["active"]
        assert "no key took over" in run("keys", "revoke", "key-1", "--yes", code=1).err
    assert reason(earlier) == "KEY_REVOKED" and agent.document["verificationMethod"][0]["revoked"]
    with pytest.raises(ReceiptsError, match="revoked"):
        asyncio.run(issue(agent))
    assert "used that key" in run("keys", "rotate", "--signer", store.uri(), code=2).err
    assert "key-1 stays revoked" in run("keys", "rotate", *naming(store, "second")).out
    assert reason(json.dumps(asyncio.run(issue(agent)))) == "KEY_RESOLVED"


async def test_a_proxy_with_workers_starts_in_an_outage_and_recovers(store):
    identity = init(store.uri())
    verifier = Verifier(did_documents={DID: identity.document})

    async def handle(request):
        text = (await request.json())["params"]["message"]["parts"][0]["text"]
        return web.json_response(reply(task=task(task_id=text)))

    async def receipt_for(name):
        async with aiohttp.request("POST", proxy.url, json=send(name), headers={"A2A-Version": "1.0"}) as response:
            return (await response.json())["result"]["task"].get("metadata", {}).get(SLOT)

    (agent := web.Application()).router.add_post("/", handle)
    async with serve(agent) as url:
        (outage := ExitStack()).enter_context(store.down())
        with proxy_process(url, Path("identity").absolute(), "--workers", "2") as proxy:
            assert await receipt_for("early") is None
            outage.close()
            receipts = await asyncio.gather(*(receipt_for(f"t{number}") for number in range(12)))
            assert all([await verifier.verify(receipt) for receipt in receipts])
            proxy.process.terminate()
            assert await asyncio.to_thread(proxy.process.wait) == 0
            assert "the key store failed" in proxy.output and SECRET not in proxy.output


@pytest.mark.parametrize("kind", ["aiohttp", "asgi"])
async def test_the_middlewares_sign_cards_and_answers(vault, kind):
    async with serve_behind(kind, Interceptor(init(vault.uri())), ScriptedAgent()) as url:
        async with aiohttp.request("POST", f"{url}/rpc", json=send(), headers={"A2A-Version": "1.0"}) as response:
            answer = await response.text()
        async with aiohttp.request("GET", f"{url}/.well-known/agent-card.json") as response:
            assert (await response.json())["signatures"]
    assert await asyncio.to_thread(reason, answer) == "KEY_RESOLVED"


async def test_the_desk_keeps_an_approval_open_through_an_outage(vault, identity, tmp_path, monkeypatch):
    pytest.importorskip("webauthn")
    from support.desks import Office

    async with sealing_scene(tmp_path, identity) as scene:
        run("keys", "rotate", "--dir", tmp_path / "issuer", "--signer", vault.uri())
        office = await Office(scene, monkeypatch).open()
        person, parked = await office.person(), await office.ask()
        with vault.down():
            assert await person.decide(parked) == "DESK_UNAVAILABLE"
        await person.decide(parked)
        assert len(await office.seals(parked)) == 1
        assert (await office.get(f"{office.url}/revocations.json"))[0] == 200


def test_a_process_that_has_signed_can_fork(store):
    init(store.uri())
    script = """
import asyncio, os, a2a_receipts
identity = a2a_receipts.Identity.load("identity")
async def sign():
    await asyncio.gather(*(identity.issue(f"{os.getpid()} {n}", []) for n in range(20)))
asyncio.run(sign())
child = os.fork()
asyncio.run(sign())
assert not child or os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)


async def test_the_proxys_readiness_follows_the_store(vault):
    identity = init(vault.uri())
    async with serve(web.Application()) as agent, serve(proxy_app(Interceptor(identity), agent, agent)) as url:

        async def is_signing():
            async with aiohttp.request("GET", f"{url}/_receipts/ready") as response:
                assert response.status == 200
                return (await response.json())["signing"]

        with vault.down(), pytest.raises(ReceiptsError, match="refused the token"):
            await issue(identity)
        assert not await is_signing()
        await issue(identity)
        assert await is_signing()


async def test_signatures_are_asked_for_at_once_and_off_the_loop(kms):
    identity, meeting = init(kms.uri()), threading.Barrier(Limits.store_calls + 1, timeout=30)
    kms.before_signing = meeting.wait
    receipts = asyncio.gather(*(issue(identity) for _ in range(Limits.store_calls)))
    await asyncio.to_thread(meeting.wait)
    assert len(await receipts) == Limits.store_calls


async def test_a_frozen_vault_is_given_up_and_then_used_again(vault, monkeypatch):
    identity = init(vault.uri())
    vault.server.process.send_signal(signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(Limits, "store_seconds", 0.2)
            with pytest.raises(ReceiptsError, match=r"did not sign within 0\.2 s|did not answer in time"):
                await issue(identity)
        assert identity.signing_key().signer.failing
    finally:
        vault.server.process.send_signal(signal.SIGCONT)
    assert await issue(identity) and not identity.signing_key().signer.failing


async def test_later_callers_wait_less_for_a_stalled_store(kms, monkeypatch):
    identity, release = init(kms.uri()), threading.Event()
    await issue(identity)
    kms.before_signing = release.wait
    with monkeypatch.context() as patch:
        patch.setattr(Limits, "store_seconds", 0.2)
        patch.setattr(Limits, "stalled_store_seconds", 0.1)
        for seconds in (0.2, 0.1):
            with pytest.raises(ReceiptsError, match=f"within {seconds} s"):
                await issue(identity)
    release.set()
    assert await issue(identity)


def test_a_module_that_hangs_is_ended(token, monkeypatch):
    identity, settings = init(token.uri()), token.settings.read_text()
    token.settings.unlink()
    os.mkfifo(token.settings)  # the module waits to read it
    with monkeypatch.context() as patch, pytest.raises(ReceiptsError, match="did not answer in time"):
        patch.setattr(Limits, "store_seconds", 0.2)
        identity.signing_key().signer.probe()
    token.settings.unlink()
    token.settings.write_text(settings)
    assert asyncio.run(issue(identity))


async def test_a_token_that_is_pulled_and_put_back(token):
    identity = init(token.uri())
    await issue(identity)
    identity.signing_key().signer._store._idle[0].kill()
    assert await issue(identity)
    with token.down(), pytest.raises(ReceiptsError, match="no token fits"):
        await issue(identity)
    assert await issue(identity, claims=200)


async def test_a_wrong_pin_is_tried_once(token, monkeypatch):
    identity, started, start = init(token.uri()), [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *args, **options: started.append(args) or start(*args, **options))
    token.pin_file.write_text(f"not-{SECRET}")
    errors = await asyncio.gather(*(issue(identity) for _ in range(20)), return_exceptions=True)
    assert len(started) == 1 and all("refused the PIN" in str(error) for error in errors)
    token.pin_file.write_text(SECRET)
    assert await issue(identity) and SECRET not in str(started)


def test_a_generated_key_cannot_be_read_from_the_token(token):
    init(token.uri())
    script = f"""
from pkcs11 import lib, Attribute as A, ObjectClass as O
key = lib("{MODULE}").get_token(token_label="agents").open(user_pin="{SECRET}").get_key(O.PRIVATE_KEY)
assert key[A.ALWAYS_SENSITIVE] and key[A.NEVER_EXTRACTABLE] and key[A.PRIVATE]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_existing_key_is_used_and_relative_paths_hold_elsewhere(token, monkeypatch):
    did = init(token.uri("two%20words").replace(str(token.pin_file), "file:../pin"), did="did:key").did
    shutil.move("identity", "elsewhere")
    assert init(token.uri("two%20words"), did="did:key").did == did
    monkeypatch.chdir("elsewhere")
    run("sign", "--identity", ".", "--task-id", "t", "--claim", "a=b", "--public-url", "https://agent.example")


async def test_a_rotation_inside_vault_changes_nothing_and_signing_needs_one_permission(vault):
    identity = init(vault.uri())
    vault.root.secrets.transit.rotate_key("quotes", mount_point=vault.mount)
    policy = f'path "{vault.mount}/sign/quotes" {{ capabilities = ["update"] }}'
    vault.root.sys.create_or_update_policy(vault.mount, policy)
    vault.token_file.write_text(vault.root.auth.token.create(policies=[vault.mount])["auth"]["client_token"])
    assert await Verifier(did_documents={DID: identity.document}).verify(await issue(identity))


def test_a_vault_key_of_another_type_is_refused(vault):
    vault.root.secrets.transit.create_key("quotes", key_type="ecdsa-p256", mount_point=vault.mount)
    assert "ed25519" in run("init", "--did", DID, "--signer", vault.uri(), code=2).err


def test_a_token_that_is_no_header_is_not_quoted(vault):
    vault.token_file.write_text(f"{SECRET}\nsecond line")
    assert "InvalidHeader" in run("init", "--did", DID, "--signer", vault.uri(), code=2).err


async def test_a_signature_by_another_key_does_not_go_out(kms):
    identity = init(kms.uri())
    kms.keys = dict.fromkeys(kms.keys, Ed25519PrivateKey.generate())
    with pytest.raises(ReceiptsError, match="does not fit the published key"):
        await issue(identity)


def test_aws_signs_a_large_receipt_only_with_ml_dsa(kms):
    assert "4096 bytes" in run("init", "--did", DID, "--signer", kms.uri()).err
    identity = Identity.load("identity")
    assert identity.signing_key().signer.sign_now(bytes(4096))
    kms.requests.clear()
    with pytest.raises(ReceiptsError, match=r"at most 4096 bytes with Ed25519, and this takes \d+; rotate"):
        asyncio.run(issue(identity, claims=5))
    assert kms.requests == []
    assert "--signer" in run("keys", "rotate", code=2).err
    assert run("keys", "rotate", "--signer", kms.uri("large", MLDSA65PrivateKey)).err == ""
    assert reason(json.dumps(asyncio.run(issue(identity, claims=100)))) == "KEY_RESOLVED"


@pytest.mark.parametrize(
    ("uri", "problem"),
    [
        ("", "starts with"),
        (SECRET, "starts with"),
        ("gcpkms://key", "awskms, hashivault, pkcs11"),
        (f"hashivault://{SECRET}@host/key", "VAULT_ADDR"),
        ("hashivault://../sys", "VAULT_ADDR"),
        ("awskms://host/key", "three slashes"),
        ("pkcs11:object=k", "is written"),
        (f"pkcs11:object=k?module-path={MODULE}&pin-value={SECRET}", "must not hold the PIN"),
        (f"pkcs11:object=k;{SECRET}?module-path={MODULE}", "each of these once"),
        (f"pkcs11:object=k?module-path={MODULE}&pin-source={SECRET}", "cannot be read"),
        ("pkcs11:object=k?module-path=./missing.so", "does not load"),
        (f"pkcs11:token=other;object=k?module-path={MODULE}", "no token fits"),
        (f"pkcs11:object=k?module-path={MODULE}", "needs a PIN"),
    ],
)
def test_a_bad_uri_is_explained_and_leaves_nothing(token, uri, problem):
    assert problem in run("init", "--did", DID, "--signer", uri, code=2).err
    assert os.listdir() == []


def test_a_pin_in_a_stray_argument_is_not_shown():
    assert "pin-value=***" in run("init", "--did", DID, f"pkcs11:object=k?pin-value={SECRET}", code=2).err


def shell(code):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-euc", code], env=os.environ | {"PATH": path}, check=True)


def test_the_vault_example(vault):
    shell(doc_example("test_the_vault_example"))
    assert statuses() == ["retired", "active"]


def test_the_hsm_example(token):
    shell(doc_example("test_the_hsm_example").replace("/run/secrets/pin", str(token.pin_file)))
    assert statuses() == ["active"]


def test_the_aws_example(kms):
    kms.uri("1234abcd-12ab-34cd-56ef-1234567890ab", MLDSA65PrivateKey)
    shell(doc_example("test_the_aws_example"))
    assert statuses() == ["active"]
