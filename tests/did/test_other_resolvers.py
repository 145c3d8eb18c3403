"""did:key, did:jwk, pinned documents and a third party's plug-in."""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from multiformats import multibase, multicodec
from support import ROOT, cli
from support.did_host import receipt_of

from a2a_receipts import Identity, Policy, Verifier
from a2a_receipts.base.encoding import b64url
from a2a_receipts.base.errors import ConfigError
from a2a_receipts.interceptor import issue_receipt
from a2a_receipts.signing.signer import LocalSigner

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
PUBLIC = KEY.public_key().public_bytes_raw()
JWK = {"kty": "OKP", "crv": "Ed25519", "x": b64url(PUBLIC)}


def key_kid(raw, base="base58btc"):
    value = multibase.encode(raw, base)
    return f"did:key:{value}#{value}"


def jwk_kid(jwk, fragment="0"):
    return f"did:jwk:{b64url(json.dumps(jwk).encode())}#{fragment}"


KIDS = {
    "did:key": (key_kid(multicodec.wrap("ed25519-pub", PUBLIC)), "VALID"),
    "did:key in base64url": (key_kid(multicodec.wrap("ed25519-pub", PUBLIC), "base64url"), "VALID"),
    "another key": (key_kid(multicodec.wrap("ed25519-pub", PUBLIC[::-1])), "INVALID"),
    "an agreement key": (key_kid(multicodec.wrap("x25519-pub", PUBLIC)), "INVALID"),
    "a key too long": (key_kid(multicodec.wrap("ed25519-pub", PUBLIC + b"0")), "INVALID"),
    "no multicodec": (key_kid(PUBLIC), "UNVERIFIABLE_KEY"),
    "another base": (key_kid(multicodec.wrap("ed25519-pub", PUBLIC), "base16"), "UNVERIFIABLE_KEY"),
    "did:jwk": (jwk_kid(JWK), "VALID"),
    "for signing": (jwk_kid(JWK | {"use": "sig"}), "VALID"),
    "for encryption": (jwk_kid(JWK | {"use": "enc"}), "INVALID"),
    "another curve": (jwk_kid(JWK | {"crv": "X25519"}), "INVALID"),
    "another fragment": (jwk_kid(JWK, "key-1"), "INVALID"),
    "a private JWK": (jwk_kid(JWK | {"d": b64url(bytes(range(32)))}), "UNVERIFIABLE_KEY"),
    "not an object": (jwk_kid([JWK]), "UNVERIFIABLE_KEY"),
    "not base64url": ("did:jwk:a#0", "UNVERIFIABLE_KEY"),
    "an unknown method": ("did:example:a#0", "UNVERIFIABLE_KEY"),
}


@pytest.mark.parametrize(("kid", "result"), KIDS.values(), ids=KIDS)
async def test_self_certifying_dids(kid, result):
    receipt = issue_receipt(KEY, kid, kid.partition("#")[0], "t", "https://agent.example/card", [])
    verdict = await Verifier(["key", "jwk"], policy=Policy(require_assertion_method=True)).verify(receipt)
    assert (verdict.result, verdict.accepted) == (result, result == "VALID")


@pytest.mark.parametrize("alg", ["Ed25519", "ML-DSA-65"])
async def test_a_did_key_is_valid_but_needs_a_place_on_the_trust_list(tmp_path, alg):
    receipt = await receipt_of(Identity.create(tmp_path, "did:key", alg=alg))
    verdict = await Verifier(policy=Policy(trusted_issuers=[])).verify(receipt)
    assert (verdict.result, verdict.accepted, verdict.key_source) == ("VALID", False, "did:key")


@pytest.mark.parametrize("case", ["did:key", "did:jwk"])
async def test_an_outside_key_signs_under_the_id_that_its_did_fixes(case):
    did = KIDS[case][0].partition("#")[0]
    assert await Verifier().verify(await receipt_of(Identity(did, LocalSigner(KEY))))
    with pytest.raises(ConfigError, match="stands for another key"):
        Identity(did, LocalSigner(Ed25519PrivateKey.generate()))


async def test_pinned_documents_in_each_form(identity, tmp_path):
    (folder := tmp_path / "pinned").mkdir()
    (folder / "map.json").write_text(json.dumps({identity.did: identity.document}))
    (folder / "one.json").write_text("\ufeff" + json.dumps(identity.document, indent=1).replace("\n", "\r\n"))
    (folder / "._one.json").write_bytes(b"\x00\x05\x16\x07")
    stranger = await receipt_of(Identity.create(tmp_path / "stranger", "did:key"))
    for source in (folder, folder / "map.json", folder / "one.json", tmp_path / "identity"):
        verifier = Verifier(did_documents=source)
        verdict = await verifier.verify(await receipt_of(identity))
        assert (verdict.accepted, verdict.key_source) == (True, "pinned documents")
        assert (await verifier.verify(stranger)).result == "UNVERIFIABLE_KEY"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([], "holds no"),
        (["{"], "not JSON"),
        (["[]"], "neither a DID document"),
        (['{"id": "did:web:a"}', '{"id": "did:web:a", "verificationMethod": []}'], "two different documents"),
    ],
)
def test_an_unusable_folder_says_why(tmp_path, files, cause):
    for number, text in enumerate(files):
        (tmp_path / f"{number}.json").write_text(text)
    with pytest.raises(ConfigError, match=cause):
        Verifier(did_documents=tmp_path)


def test_an_installed_plug_in_works_only_when_named_and_takes_over_nothing(tmp_path):
    source = shutil.copytree(ROOT / "examples/resolver_plugin", tmp_path / "source")
    offer = 'directory = "directory_resolver:DirectoryResolver"\n'
    greedy = offer + offer.replace("directory =", "key =") + 'broken = "absent:Resolver"\n'
    (source / "pyproject.toml").write_text((source / "pyproject.toml").read_text().replace(offer, greedy))
    offline = ["--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path / "site", source], check=True
    )
    identity = Identity.create(tmp_path / "identity", "did:example:billing")
    with closing(sqlite3.connect(tmp_path / "directory.db")) as database, database:
        database.execute(
            "CREATE TABLE documents AS SELECT ? did, ? document", (identity.did, json.dumps(identity.document))
        )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "DID_DIRECTORY": str(tmp_path / "directory.db")}
    (receipt := tmp_path / "receipt.json").write_text(json.dumps(asyncio.run(receipt_of(identity))))

    def run(*words):
        return cli(*words, "--json", env=environment)

    verdict = json.loads(run("verify", receipt, "--resolver", "directory").stdout)
    assert (verdict["accepted"], verdict["key_source"]) == (True, "company directory")
    assert run("verify", receipt).returncode == 3
    assert json.loads(run("resolve", KIDS["did:key"][0], "--resolver", "key").stdout)["source"] == "did:key"
    assert "does not load" in run("resolve", identity.did, "--resolver", "broken").stderr


def test_an_unknown_plug_in_lists_those_installed():
    with pytest.raises(ConfigError, match="jwk, key, map, web"):
        Verifier(["wbe"])
