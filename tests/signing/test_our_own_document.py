import json
import subprocess
import sys

import pytest
from jwcrypto.jwk import JWK
from support import DID
from support.command_line import run

from a2a_receipts import Identity
from a2a_receipts.did.material import public_jwk, read_material
from a2a_receipts.format.profile import load_profiles
from a2a_receipts.signing.keystore import KeyStore


def form_of(folder):
    done = run("doctor", "--dir", folder, "--did-documents", folder, "--json")
    return done.code, next(line for line in done.lines if line["check"] == "document")


@pytest.mark.parametrize("did", [DID, "did:webvh:agent.example"])
def test_a_document_stays_well_formed_through_a_keys_life(did, tmp_path):
    store = KeyStore(tmp_path)
    store.create(did)
    store.rotate("ML-DSA-65")
    stored = store.revoke("key-1")
    code, finding = form_of(tmp_path)
    assert (code, finding["status"]) == (0, "ok")
    published = [JWK(**method["publicKeyJwk"]) for method in stored.document["verificationMethod"]]
    assert [key["kty"] for key in published] == ["OKP", "AKP"]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        ({"authentication": ["#gone"]}, "#gone not found"),
        ({"service": [{"id": "#home", "type": "Home"}]}, "service.0.serviceEndpoint: Field required"),
        ({"authentication": "#key-1"}, "authentication: Input should be a valid list"),
    ],
)
def test_doctor_warns_of_a_hand_edit_which_a_rotation_keeps(edit, cause, tmp_path):
    (tmp_path / "did.json").write_text(json.dumps(Identity.create(tmp_path, DID).document | edit))
    assert edit.items() <= KeyStore(tmp_path).rotate().document.items()
    code, finding = form_of(tmp_path)
    assert (code, finding["status"]) == (0, "warning") and cause in finding["detail"]


def test_a_plug_ins_key_type_need_not_be_known_to_jwcrypto():
    profile = load_profiles()["ML-DSA-65"]
    profile.alg, profile.jwk, profile.key_size = "New", {"kty": "AKP", "alg": "New"}, 3
    assert read_material({"publicKeyJwk": public_jwk(profile, b"abc")}, {"New": profile}) == [("New", b"abc", None)]


def test_the_libraries_load_only_on_need(tmp_path):
    Identity.create(tmp_path, DID)
    code = """
import sys
import a2a_receipts.adapters.httpx, a2a_receipts.cli.call, a2a_receipts.cli.doctor
assert not {"jwcrypto", "pydid", "pydantic"} & sys.modules.keys()
a2a_receipts.Identity.load(sys.argv[1])
assert not {"pydid", "pydantic"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
