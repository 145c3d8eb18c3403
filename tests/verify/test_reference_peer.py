import base64
import inspect
import json
import sys

import pytest
import rfc8785
from a2a_receipts.vectors.kit import DID, KID, documents, method
from cryptography.hazmat.backends.openssl.backend import backend
from cryptography.hazmat.primitives.asymmetric.ec import SECP256R1, generate_private_key
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.mldsa import MLDSA65PrivateKey
from csoai_openshell_harness import interceptor as reference
from hypothesis import given
from hypothesis import strategies as st
from pqcrypto.sign import ml_dsa_65

from a2a_receipts import interceptor as ours
from a2a_receipts.base.errors import ConfigError, Malformed
from a2a_receipts.format.profile import load_profiles

KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
DOCUMENTS = documents(method(publicKeyHex=KEY.public_key().public_bytes_raw().hex()))

TEXT = st.text(max_size=8) | st.sampled_from(["content_id", "issued_at", ',"issued_at":', "signature", "a\ud83d"])
NUMBERS = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(2**53), 2**53)
VALUES = st.recursive(
    st.none() | st.booleans() | TEXT | NUMBERS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=6,
)


def issue(key=KEY, claims=(), kid=KID):
    return ours.issue_receipt(key, kid, DID, "t-1", "https://agent.example/card", list(claims))


@given(TEXT, st.lists(st.dictionaries(TEXT, VALUES, max_size=3), max_size=3))
def test_random_claims_verify_in_both_directions(task_id, claims):
    for issuer, checker in ((ours, reference), (reference, ours)):
        receipt = json.loads(json.dumps(issuer.issue_receipt(KEY, KID, DID, task_id, task_id, claims)))
        assert checker.verify_receipt_result(receipt, DOCUMENTS.get)[0] == "VALID"
        assert checker.verify_receipt_result(receipt | {"task_id": task_id + "x"}, DOCUMENTS.get)[0] == "INVALID"


def test_names_and_parameters_are_the_references():
    for name in ("VALID", "INVALID", "UNVERIFIABLE_KEY", "SCHEMA", "EXT_URI"):
        assert getattr(ours, name) == getattr(reference, name)
    for name in ("issue_receipt", "verify_receipt", "verify_receipt_result"):
        mine, theirs = (list(inspect.signature(getattr(module, name)).parameters) for module in (ours, reference))
        assert mine == theirs


@pytest.mark.parametrize("resolve", [None, lambda did: None, lambda did: 1 / 0, lambda did: "text", lambda did: {}])
def test_any_failure_to_resolve_is_unverifiable(resolve):
    ok, reason = ours.verify_receipt(issue(), resolve)
    assert ok is False and reason.startswith("UNVERIFIABLE_KEY")


def test_the_boolean_is_true_only_for_valid():
    for receipt, expected in ((issue(), (True, "VALID")), (None, (False, "INVALID"))):
        ok, reason = ours.verify_receipt(receipt, DOCUMENTS.get)
        assert (ok, reason.split()[0]) == expected


@pytest.mark.parametrize("claim", [{"n": 2**53 + 1}, {"n": float("nan")}, {"n": "x" * 2**20}, "text"], ids=range(4))
def test_we_do_not_sign_what_we_would_call_malformed(claim):
    with pytest.raises(Malformed):
        issue(claims=[claim])


@pytest.mark.parametrize("kid", [DID, None, KID + "x" * 8192], ids=range(3))
def test_a_bad_kid_is_not_signed(kid):
    with pytest.raises(ConfigError, match="kid"):
        issue(kid=kid)


def test_a_key_of_another_algorithm_is_refused():
    with pytest.raises(ConfigError, match="Ed25519"):
        issue(generate_private_key(SECP256R1()))


def test_ml_dsa_signatures_cross_with_a_second_implementation():
    receipt = issue(MLDSA65PrivateKey.generate())
    envelope, message = receipt.pop("signature"), rfc8785.dumps(receipt)
    ml_dsa_65.verify(base64.b64decode(envelope["signer_public_key"]), message, base64.b64decode(envelope["sig"]))
    public_key, secret = ml_dsa_65.keygen()
    signature, profile = ml_dsa_65.sign(secret, message), load_profiles()["ML-DSA-65"]
    assert profile.verify(public_key, message, signature)
    assert not profile.verify(public_key, message + b" ", signature)


def test_with_no_ml_dsa_back_end_the_cause_is_named(monkeypatch):
    receipt = issue(MLDSA65PrivateKey.generate())
    monkeypatch.setattr(type(backend), "mldsa_supported", lambda self: False)
    monkeypatch.setitem(sys.modules, "pqcrypto", None)
    result, reason = ours.verify_receipt_result(receipt, DOCUMENTS.get)
    assert result == "INVALID" and reason.startswith("UNSUPPORTED_ALGORITHM") and "pq extra" in reason
    with pytest.raises(ConfigError, match="cannot sign"):
        load_profiles()["ML-DSA-65"].generate()
