"""Rotation, revocation and where a private key can live."""

import fcntl
import itertools
import json
import os
import stat
import subprocess
import tempfile
import textwrap
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pydid
import pytest
from aiohttp import ClientSession, web
from Cryptodome.IO import PEM
from Cryptodome.Util.asn1 import DerSequence
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from csoai_openshell_harness import interceptor as reference
from support import DID, doc_example, program, serve
from support.did_host import receipt_of

from a2a_receipts import Identity, Interceptor, ReceiptsError, Verifier
from a2a_receipts.adapters.aiohttp import receipts_middleware
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.signing.keystore import KeyStore
from a2a_receipts.signing.signer import LocalSigner

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to make files of another user")


@pytest.fixture
def store(identity, tmp_path):
    return KeyStore(tmp_path / "identity")


async def reason(store, receipt):
    return (await Verifier(did_documents=store.folder).verify(receipt)).reason


async def test_the_reference_and_pydid_read_what_we_publish_through_a_keys_life(identity, store):
    receipts = [await receipt_of(identity)]
    for alg in ("ML-DSA-65", "Ed25519"):
        store.rotate(alg)
        receipts.append(await receipt_of(identity))
    assert [await reason(store, receipt) for receipt in receipts] == ["KEY_RESOLVED"] * 3

    def by_reference():
        return [reference.verify_receipt_result(each, lambda did: identity.document)[0] for each in receipts[::2]]

    assert by_reference() == ["VALID", "VALID"]
    store.revoke("key-1")
    assert by_reference() == ["INVALID", "VALID"]
    assert [await reason(store, receipt) for receipt in receipts] == ["KEY_REVOKED", "KEY_RESOLVED", "KEY_RESOLVED"]
    read = pydid.deserialize_document(identity.document, strict=True)
    assert read.dereference(f"{DID}#key-3").public_key_jwk["crv"] == "Ed25519"
    assert list(map(str, read.assertion_method)) == [f"{DID}#key-2", f"{DID}#key-3"]


async def test_a_running_agent_signs_and_publishes_by_the_folders_state(identity, store):
    async def answer(request):
        task = {"id": (await request.json())["id"], "contextId": "c", "status": {"state": "TASK_STATE_COMPLETED"}}
        return web.json_response({"jsonrpc": "2.0", "id": task["id"], "result": {"task": task}})

    app = web.Application(middlewares=[receipts_middleware(Interceptor(identity))])
    app.router.add_post("/", answer)
    receipts = []
    async with serve(app) as url, ClientSession(url, headers={"A2A-Version": "1.0"}) as session:
        for name, change in (("a", store.read), ("b", store.rotate), ("c", lambda: store.revoke("key-2"))):
            change()
            message = {"messageId": name, "role": "ROLE_USER", "parts": [{"text": "hi"}]}
            call = {"jsonrpc": "2.0", "id": name, "method": "SendMessage", "params": {"message": message}}
            reply = await (await session.post("/", json=call)).json()
            receipts.append(reply["result"]["task"]["metadata"]["signed-receipts/v1"])
        served = await (await session.get("/.well-known/did.json")).json(content_type=None)
    assert [receipt["signature"]["kid"][-1] for receipt in receipts] == ["1", "2", "3"]
    verifier = Verifier(did_documents={DID: served})
    assert [(await verifier.verify(receipt)).result for receipt in receipts] == ["VALID", "INVALID", "VALID"]


def failing_at(step, monkeypatch):
    """Makes the file operation with that number fail."""
    steps = itertools.count()
    for real in (os.fsync, os.fchmod, os.link, os.replace):

        def operation(*args, real=real):
            if next(steps) == step:
                raise OSError(28, "No space left on device")
            return real(*args)

        monkeypatch.setattr(os, real.__name__, operation)


CHANGES = {
    "rotate": lambda store: store.rotate(),
    "prepare": lambda store: store.rotate(prepare=True),
    "revoke": lambda store: store.revoke("key-1"),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
async def test_a_failure_at_any_step_leaves_a_folder_that_signs_and_can_try_again(tmp_path, change):
    for step in itertools.count():
        store = KeyStore(tmp_path / str(step))
        running = Identity.create(store.folder, DID)
        with pytest.MonkeyPatch.context() as patch:
            failing_at(step, patch)
            try:
                change(store)
                break
            except ConfigError as error:
                assert "No space left" in str(error)
        for identity in (running, Identity.load(store.folder)):
            assert await reason(store, await receipt_of(identity)) == "KEY_RESOLVED"
        assert list(store.folder.glob(".*")) == []
        assert change(store).keys[0].revoked == (change is CHANGES["revoke"])
    assert step >= 12


def test_a_failed_creation_leaves_nothing_in_the_way(tmp_path):
    for step in range(12):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(ConfigError, match="No space left"):
            failing_at(step, patch)
            KeyStore(tmp_path).create(DID)
        assert list(tmp_path.iterdir()) == []


def test_concurrent_rotations_lose_no_key_and_no_revocation(store):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: CHANGES[name](store), ["rotate", "revoke", "rotate", "rotate", "rotate"]))
    stored = store.read()
    assert [key.revoked for key in stored.keys] == [True] + [False] * (len(stored.keys) - 1)
    assert len(stored.keys) == len(list(store.folder.glob("*.pem"))) >= 5


async def test_a_prepared_key_is_not_trusted_after_a_theft(store):
    assert store.rotate(prepare=True).prepared == store.rotate(prepare=True).prepared == "key-2"
    thief = Identity(DID, store.signer(store.read()._replace(active="key-2")), key_id="key-2")
    stored = store.revoke("key-1")
    assert (stored.active, stored.prepared) == ("key-3", None)
    assert await reason(store, await receipt_of(thief)) == "KEY_REVOKED"
    store.rotate(prepare=True)
    assert store.revoke("key-4").prepared is None


def test_an_interrupted_revocation_does_not_forget_the_prepared_key(tmp_path):
    for step in range(16):
        store = KeyStore(tmp_path / str(step))
        store.create(DID)
        store.rotate(prepare=True)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(ConfigError, match="No space left"):
            failing_at(step, patch)
            store.revoke("key-1")
        Identity.load(store.folder).signing_key()
        assert [key.revoked for key in store.revoke("key-1").keys[:2]] == [True, True]


def test_a_lost_private_key_can_be_revoked_and_its_successor_is_never_open_to_others(store, monkeypatch):
    store.key_path("key-1").unlink()
    modes, fchmod = [], os.fchmod
    monkeypatch.setattr(os, "fchmod", lambda file, mode: (modes.append(mode), fchmod(file, mode)))
    assert store.revoke("key-1").active == "key-2"
    assert modes[0] == 0o600  # whoever opens the file while it is empty can read what is written later
    assert stat.S_IMODE(store.key_path("key-2").stat().st_mode) == 0o600


def test_a_linked_document_and_the_operators_own_members_are_kept(store, tmp_path):
    hosted, service = tmp_path / "hosted.json", [{"id": "#a2a", "type": "A2A", "serviceEndpoint": "https://a.example"}]
    hosted.write_text(json.dumps(store.read().document | {"service": service}).replace(f"{DID}#", "#"))
    store.document_path.unlink()
    store.document_path.symlink_to(hosted)
    store.revoke("key-1")
    document = json.loads(hosted.read_text())
    assert (document["service"], document["assertionMethod"]) == (service, [f"{DID}#key-2"])
    assert document["verificationMethod"][0]["revoked"] is True


def test_an_identity_knows_which_of_its_keys_are_revoked(identity, store):
    def revoked(identity):
        return [number for number in range(1, 6) if identity.has_revoked(f"{DID}#key-{number}")]

    store.rotate("ML-DSA-65")
    store.rotate("Ed25519")
    assert revoked(identity) == []
    stored = store.revoke("key-2")
    assert revoked(identity) == [2]
    assert revoked(Identity(DID, store.signer(stored), key_id="key-3", document=stored.document)) == [2]
    assert revoked(Identity(DID, store.signer(stored), key_id="key-3")) == []
    assert not any(map(identity.has_revoked, ["did:web:other.example#key-2", f"{DID}#other", ""]))


async def test_a_key_revoked_by_hand_stops_signing(identity, store):
    document = store.read().document
    document["verificationMethod"][0]["revoked"] = True
    store.document_path.write_text(json.dumps(document))
    with pytest.raises(ConfigError, match="revoked"):
        await receipt_of(identity)
    assert identity.document == document


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"version": 3}', "version 3"), ("[]", "not a JSON object"), ("{}", "has no version"), ("", "not JSON")],
)
def test_an_unknown_folder_format_is_refused(store, text, cause):
    (store.folder / "identity.json").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        Identity.load(store.folder)


@pytest.mark.parametrize(
    ("name", "spelled"),
    [
        *(("version", each) for each in ("1.0", '"1"', "true", "null", "[1]")),
        *((each, "1") for each in ("did", "active_key", "alg", "prepared_key")),
    ],
)
def test_a_member_of_the_wrong_type_is_named_with_its_value(store, name, spelled):
    path = store.folder / "identity.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {name: json.loads(spelled)}))
    with pytest.raises(ConfigError, match=f"identity.json: {name} must be") as raised:
        Identity.load(store.folder)
    assert str(raised.value).endswith(f", not {spelled}")


async def test_a_passphrase_carries_over_to_the_next_key(tmp_path):
    running = Identity.create(tmp_path, DID, passphrase="pässword")
    for wrong, cause in ((None, "set A2A_RECEIPTS_PASSPHRASE"), ("other", "does not open")):
        with pytest.raises(ConfigError, match=cause):
            KeyStore(tmp_path, wrong).rotate()
    assert KeyStore(tmp_path, "pässword").rotate().active == "key-2"
    assert "ENCRYPTED" in (tmp_path / "key-2.pem").read_text()
    assert (await receipt_of(running))["signature"]["kid"] == f"{DID}#key-2"


def work_factor(path):
    member = PEM.decode(path.read_text())[0]
    for position in (0, 1, 0, 1):  # the scheme, its parameters, the derivation, its parameters
        member = DerSequence().decode(member)[position]
    return [each for each in DerSequence().decode(member) if isinstance(each, int)][:3]


@pytest.mark.parametrize("alg", ["Ed25519", "ML-DSA-65"])
def test_an_old_key_file_opens_and_its_successor_has_the_current_work_factor(tmp_path, alg):
    store = KeyStore(tmp_path, "pässword")
    store.create(DID, alg)
    first, secret = store.key_path("key-1"), "pässword".encode()
    assert work_factor(first) == [2**14, 8, 5]
    key = serialization.load_pem_private_key(first.read_bytes(), secret)
    as_before = serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(secret)
    first.write_bytes(key.private_bytes(serialization.Encoding.PEM, *as_before))
    assert work_factor(first)[0] == 2048
    running = Identity.load(tmp_path, passphrase="pässword")
    store.rotate()
    assert work_factor(store.key_path("key-2")) == [2**14, 8, 5]
    assert running.signing_key().kid == f"{DID}#key-2"


def test_openssl_opens_an_encrypted_key(tmp_path):
    Identity.create(tmp_path, DID, passphrase="secret")
    command = [program("openssl"), "pkey", "-in", tmp_path / "key-1.pem", "-passin", "pass:secret", "-pubout"]
    public_key = serialization.load_pem_public_key(subprocess.check_output(command))
    assert public_key.public_bytes_raw() == KeyStore(tmp_path).read().keys[0].public_key


def test_a_key_that_does_not_open_costs_a_running_agent_one_attempt(tmp_path, monkeypatch):
    running, attempts = Identity.create(tmp_path, DID), []
    store = KeyStore(tmp_path)
    store.rotate()
    plain = store.key_path("key-2").read_bytes()
    store.key_path("key-2").write_bytes(plain.replace(b"PRIVATE", b"SPOILED"))
    load = serialization.load_pem_private_key
    monkeypatch.setattr(serialization, "load_pem_private_key", lambda *args: attempts.append(1) or load(*args))
    for _ in range(3):
        with pytest.raises(ConfigError, match="not a supported private key"):
            running.signing_key()
    assert len(attempts) == 1
    store.key_path("key-2").write_bytes(plain)
    assert running.signing_key().kid == f"{DID}#key-2"


def test_a_writer_waits_for_the_lock_that_the_first_release_takes(store):
    with ThreadPoolExecutor(1) as pool:
        fcntl.flock(folder := os.open(store.folder, os.O_RDONLY), fcntl.LOCK_EX)
        try:
            rotation = pool.submit(store.rotate)
            with pytest.raises(TimeoutError):
                rotation.result(0.5)
        finally:
            os.close(folder)
        assert rotation.result().active == "key-2"


def test_a_stray_passphrase_does_not_lock_the_agent_out(store):
    KeyStore(store.folder, "meant for another folder").rotate()
    assert Identity.load(store.folder).signing_key().kid == f"{DID}#key-2"


@pytest.mark.parametrize(
    "typed", [str, str.strip, lambda pem: pem.replace("\n", "\r\n"), lambda pem: textwrap.indent(pem, "    ")]
)
async def test_a_key_from_the_environment_keeps_earlier_keys_published(identity, store, monkeypatch, typed):
    old = await receipt_of(identity)
    store.rotate()
    key = typed(store.key_path("key-2").read_text())
    for name, value in {"DID": DID, "KEY": key, "KEY_ID": "key-2", "DOCUMENT": store.document_path}.items():
        monkeypatch.setenv(f"A2A_RECEIPTS_{name}", str(value))
    loaded = Identity.from_env()
    verifier = Verifier(did_documents={DID: loaded.document})
    assert await verifier.verify(old) and await verifier.verify(await receipt_of(loaded))
    monkeypatch.setenv("A2A_RECEIPTS_KEY_ID", "key-1")
    with pytest.raises(ConfigError, match="would be INVALID"):
        Identity.from_env()


def test_a_broken_key_in_the_environment_is_not_quoted(monkeypatch):
    monkeypatch.setenv("A2A_RECEIPTS_DID", DID)
    monkeypatch.setenv("A2A_RECEIPTS_KEY", "secret")
    with pytest.raises(ConfigError, match=r"^A2A_RECEIPTS_KEY is not a supported private key in PEM$"):
        Identity.from_env()


@pytest.mark.parametrize("variable", ["DID", "KEY_ID", "DOCUMENT"])
def test_a_key_put_in_the_wrong_variable_is_not_quoted(store, monkeypatch, variable):
    pem = store.key_path("key-1").read_text()
    for name, value in ({"DID": DID, "KEY": pem} | {variable: pem}).items():
        monkeypatch.setenv(f"A2A_RECEIPTS_{name}", value)
    with pytest.raises(ConfigError, match=f"(?i){variable}") as caught:
        Identity.from_env()
    assert pem.splitlines()[1][-20:] not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "url",
    [
        *["", "agent.example", "ftp://a.example", "https://", "https://a.example:0", "https://a.example:x"],
        *["https://a.example?", "https://a.example/#", "https://me@a.example", "https://:secret@a.example"],
        *[" https://a.example", "https://a.example\n", "https://a.example/b c", "https://[::1"],
    ],
)
def test_a_public_url_that_no_card_can_be_under_is_refused(identity, url):
    with pytest.raises(ConfigError, match="public URL must be like"):
        identity.card_url(url)


@pytest.mark.parametrize("url", ["https://a.example", "http://[::1]:8000/@agent"])
def test_the_card_is_under_the_public_url(identity, url):
    assert identity.card_url(url) == identity.card_url(url + "/") == url + "/.well-known/agent-card.json"


@as_root
def test_a_rotation_by_root_leaves_the_key_to_the_agents_user(store):
    os.chown(store.key_path("key-1"), 54321, 54322)
    store.key_path("key-1").chmod(0o640)
    store.rotate()
    made = store.key_path("key-2").stat()
    assert (made.st_uid, made.st_gid, stat.S_IMODE(made.st_mode)) == (54321, 54322, 0o640)


@as_root
def test_a_user_who_cannot_hand_the_key_over_changes_nothing():
    with tempfile.TemporaryDirectory() as name:
        store = KeyStore(name)
        store.create(DID)
        Path(name).chmod(0o777)
        os.chown(store.key_path("key-1"), 54321, 0)
        store.key_path("key-1").chmod(0o640)
        store.rotate()  # as root, which also loads every module that the other user could not read
        before = {path: path.read_bytes() for path in Path(name).iterdir()}
        os.seteuid(54322)
        try:
            with pytest.raises(ConfigError, match="run this as that user"):
                store.rotate()
        finally:
            os.seteuid(0)
        assert {path: path.read_bytes() for path in Path(name).iterdir()} == before


def test_an_access_list_carries_over_before_the_mode_opens_the_key_to_the_group(store, monkeypatch):
    """The calls are stood in for, since not every file system has access lists."""
    store.key_path("key-1").chmod(0o640)  # beside a list, the group's bits are only its mask
    lists, given = {(store.key_path("key-1"), "system.posix_acl_access"): b"one more reader"}, []

    def give(descriptor, name, value):
        given.append((os.fstat(descriptor).st_ino, stat.S_IMODE(os.fstat(descriptor).st_mode), name, value))

    monkeypatch.setattr(os, "getxattr", lambda *where: lists.get(where), raising=False)
    monkeypatch.setattr(os, "setxattr", give, raising=False)
    store.rotate()
    assert given == [(store.key_path("key-2").stat().st_ino, 0o600, "system.posix_acl_access", b"one more reader")]


async def test_a_signer_of_ones_own_is_checked():
    example = {}
    exec(doc_example("test_a_signer_of_ones_own_is_checked"), example)
    key, other = (LocalSigner(Ed25519PrivateKey.generate()) for _ in range(2))
    identity = Identity(DID, example["OwnSigner"](key, key.public_key))
    assert await Verifier(did_documents={DID: identity.document}).verify(await receipt_of(identity))
    with pytest.raises(ReceiptsError, match="does not fit its public key"):
        await receipt_of(Identity(DID, example["OwnSigner"](other, key.public_key)))
